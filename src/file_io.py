"""Atomic writes, file locks and content hashes."""

import errno
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from .errors import DiskFullError, FileWriteError

HASH_LENGTH = 24  # hexadecimal digits


@contextmanager
def open_atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that atomically replaces `path` if the block succeeds.

    The temporary file is in the directory of `path`, because a rename within one directory is the only atomic
    operation on a Google Drive mount. An existing file keeps its permission bits.

    Raises:
        FileWriteError: The block or the rename raised an `OSError`. `path` is unchanged.
    """
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:12]}.partial{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with suppress(OSError):  # `path` is new, or the file system has no permission bits
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    except OSError as error:
        raise create_write_error(path, error) from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def create_write_error(path: Path, error: OSError) -> FileWriteError:
    """Return the exception for a failed write to `path`, with the suggested fix that applies to `error`."""
    message = f"Cannot write {path}: {error.strerror or error}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return DiskFullError(f"{message} Free disk space, or use a path on another disk.")
    if isinstance(error, PermissionError):
        return FileWriteError(
            f"{message} Close the file if it is open in another program, such as Excel, "
            "and check the permissions of the file and its directory."
        )
    return FileWriteError(f"{message} Check the path, or use a different one.")


def write_text_atomically(path: Path, text: str) -> None:
    """Write `text` to `path` atomically, as UTF-8 and without newline translation."""
    with open_atomic_path(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def update_last_used_time(path: Path) -> None:
    """Set the modification time of `path` to now. Cache pruning reads it as the time of last use."""
    with suppress(OSError):  # a read-only work directory is still usable
        os.utime(path)


def create_file_lock(path: Path) -> FileLock:
    """Return an inter-process lock for `path`.

    The lock file is in the system's temporary directory, because Google Drive mounts do not support locking.
    """
    lock_name = f"claimsift-{compute_hash(str(path.resolve()))}.lock"
    return FileLock(Path(tempfile.gettempdir(), lock_name), mode=0o666)


def compute_hash(*values: object) -> str:
    """Return the truncated SHA-256 digest of the JSON-serializable `values`."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:HASH_LENGTH]


def compute_file_hash(path: Path) -> str:
    """Return the hexadecimal SHA-256 digest of the content of `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
