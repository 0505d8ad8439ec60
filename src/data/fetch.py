"""Download and verify the course's data files."""

import errno
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import FileWriteError, InputError
from ..file_io import compute_file_hash, create_write_error
from .corpus import read_course_corpus

_BASE_URL = "https://raw.githubusercontent.com/drcarenhan/COMP90042_2024/eae17547dca7a0481da380d47a9c5b8d1e87f8ec/data"
_DRIVE_FILE_ID = "1JlUzRufknsHzKzvrEjgw8D3n_IRpjzo6"
_WRITE_ERROR_CODES = (errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EROFS)
_DOWNLOAD_OPTIONS: dict[str, Any] = {"use_cookies": False, "resume": True, "retries": 3, "timeout": 30}  # seconds


@dataclass(frozen=True)
class RemoteFile:
    """A file's URL and the expected values that verify its content."""

    name: str
    url: str
    sha256: str | None = None
    passage_count: int | None = None  # verifies the corpus, which has no published hash
    browser_url: str | None = None  # for a manual download, if different from `url`


def _build_file(name: str, sha256: str) -> RemoteFile:
    return RemoteFile(name, f"{_BASE_URL}/{name}", sha256)


COURSE_FILES = {
    "train": _build_file("train-claims.json", "dabdcd3364fcda2b7963aa616e6a025df5779bfa7f7accc89f8ba49361f93604"),
    "dev": _build_file("dev-claims.json", "ea9976e861095c5856a13773d15cf149c9b961d4afaf36be2e8b22d2e1ec1fe4"),
    "test": _build_file(
        "test-claims-unlabelled.json", "18f6d181fe9d7724fb09e4c39f7cc7fee42b4b98b0dda3bc1c9d052e3006267f"
    ),
    "evidence": RemoteFile(
        "evidence.json",
        f"https://drive.google.com/uc?id={_DRIVE_FILE_ID}",
        passage_count=1_208_827,
        browser_url=f"https://drive.google.com/file/d/{_DRIVE_FILE_ID}/view",
    ),
}


def fetch_course_files(
    output_directory: Path, remote_files: Mapping[str, RemoteFile] = COURSE_FILES
) -> dict[str, Path]:
    """Download the missing `remote_files` to `output_directory`, verify all of them, and return their paths by key.

    Raises:
        InputError: A download or a verification failed. Every file is attempted, and the message lists all failures.
        FileWriteError: `output_directory` is not writable or its disk is full.
    """
    paths = {key: output_directory / remote.name for key, remote in remote_files.items()}
    failures = []
    for key, remote in remote_files.items():
        try:
            _fetch_file(remote, paths[key])
        except FileWriteError:  # a manual download would fail too
            raise
        except InputError as error:
            url = remote.browser_url or remote.url
            failures.append(f"{error}\n  Download it from {url}\n  and save it as {paths[key]}")
    if failures:
        raise InputError("\n".join([*failures, "Then run the same command again to verify the files."]))
    return paths


def _fetch_file(remote: RemoteFile, path: Path) -> None:
    import gdown

    if path.is_file():  # never overwritten: it may be a user's file with the same name
        if reason := _find_verification_error(remote, path):
            raise InputError(f"{path}: already exists, but {reason}. Move or delete it to download it again.")
        return
    temporary_path = path.with_name(f".{path.name}.download")  # constant, so that an interrupted download resumes
    log_messages = {"start": f"Downloading {remote.name}\n", "output": ""}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise create_write_error(path, error) from error
    try:
        gdown.download(remote.url, str(temporary_path), log_messages=log_messages, **_DOWNLOAD_OPTIONS)
    except (OSError, gdown.exceptions.DownloadError) as error:  # the exceptions of `requests` subclass OSError
        if isinstance(error, OSError) and error.errno in _WRITE_ERROR_CODES:
            raise create_write_error(path, error) from error
        raise InputError(f"{remote.name}: the download failed. {' '.join(str(error).split())}") from error
    if reason := _find_verification_error(remote, temporary_path):
        temporary_path.unlink()
        raise InputError(f"{remote.name}: the download was discarded, because {reason}.")
    try:
        temporary_path.replace(path)
    except OSError as error:
        raise create_write_error(path, error) from error


def _find_verification_error(remote: RemoteFile, path: Path) -> str | None:
    with path.open("rb") as file:
        if file.read(1024).lstrip().startswith(b"<"):
            return "it contains HTML, not JSON"
    if remote.sha256 and compute_file_hash(path) != remote.sha256:
        return f"its SHA-256 is not the expected {remote.sha256}"
    if remote.passage_count:
        try:
            passage_count = len(read_course_corpus(path) or ())
        except InputError:
            return "it is not a complete JSON corpus"
        if passage_count != remote.passage_count:
            return f"it has {passage_count:,} passages, not {remote.passage_count:,}"
    return None
