"""Protect user data from `--out`: the work directory's own files, and an output that the user has edited."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from ..errors import FileWriteError, InputError
from ..file_io import compute_file_hash, compute_hash, create_write_error, open_atomic_path, write_text_atomically
from ..progress import logger, use_quiet_mode

RESERVED_NAMES = ("cache", "checksums", "inputs", "latest.json", "pins.json", "runs", "templates")


class OutputGuard:
    """Records the checksum of each output in `workdir`, to detect later edits."""

    def __init__(self, workdir: Path) -> None:
        self._workdir = workdir

    def validate_path(self, path: Path) -> None:
        """Raise `InputError` if `path` is a reserved file of the work directory, or is in a reserved directory."""
        for name in RESERVED_NAMES:
            if _normalize_path(path).is_relative_to(_normalize_path(self._workdir / name)):
                raise InputError(f"{path}: claimsift stores its data in {self._workdir / name}. Choose another output.")

    @contextmanager
    def preserve_edits(self, path: Path) -> Iterator[None]:
        """Wrap a write to `path`. An existing file that claimsift did not write is first copied to STEM.N.SUFFIX."""
        checksum_path = self._workdir / "checksums" / compute_hash(str(path.resolve()))
        old_checksum = _compute_checksum(path)
        is_edited = old_checksum is not None and old_checksum != _read_checksum(checksum_path)
        backup_path = _create_backup(path) if is_edited else None
        try:
            yield
        finally:
            new_checksum = _compute_checksum(path)
            if backup_path and new_checksum == old_checksum:  # The write failed, or it changed nothing.
                backup_path.unlink()
            elif backup_path:
                with use_quiet_mode(False):  # The user must learn where the data is.
                    logger.warning("%s differed from what claimsift last wrote. It is kept as %s.", path, backup_path)
        with suppress(FileWriteError):  # A missing checksum only causes an unnecessary backup.
            write_text_atomically(checksum_path, new_checksum or "")


def _normalize_path(path: Path) -> Path:
    """Resolve links and ignore case, as the default file systems of macOS and Windows do."""
    return Path(str(path.resolve()).casefold())


def _compute_checksum(path: Path) -> str | None:
    try:
        return compute_file_hash(path) if path.is_file() else None
    except OSError as error:
        raise create_write_error(path, error) from error


def _read_checksum(checksum_path: Path) -> str | None:
    try:
        return checksum_path.read_text("ascii", errors="replace")
    except OSError:
        return None


def _create_backup(path: Path) -> Path:
    """Copy `path`, with its permissions and modification time, to the first unused numbered name."""
    candidates = (path.with_name(f"{path.stem}.{number}{path.suffix}") for number in count(1))
    backup_path = next(candidate for candidate in candidates if not candidate.exists())
    with open_atomic_path(backup_path) as temporary_path:
        shutil.copyfile(path, temporary_path)
    with suppress(OSError):  # The file system has no permission bits.
        shutil.copystat(path, backup_path)
    return backup_path
