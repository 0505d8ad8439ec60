"""The on-disk cache of the work directory: checksummed entries, rebuilt if missing or corrupt; listing; pruning."""

import re
import time
import zlib
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from string import digits
from typing import TypeVar

import numpy as np
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from ..errors import FileWriteError, InputError
from ..file_io import HASH_LENGTH, compute_hash, create_file_lock, open_atomic_path, update_last_used_time
from ..progress import logger

ArrayDict = dict[str, np.ndarray]
Record = TypeVar("Record")
SECONDS_PER_DAY = 86_400
_KEY_PATTERN = "[0-9a-f]" * HASH_LENGTH
_CACHE_FILE_PATTERNS = (
    f"*-{_KEY_PATTERN}.safetensors",
    f"documents/*-{_KEY_PATTERN}.safetensors",
    f"scores/{_KEY_PATTERN}/*.json",
    ".*.partial.*",
)


@dataclass(frozen=True)
class Cache:
    """A directory of safetensors files, each identified by an entry name and by `key`."""

    directory: Path
    key: str = ""  # a hash of the content, settings and code that the entries depend on
    use_locks: bool = True  # False avoids one lock file per entry, for entries that are cheap to build
    is_persistent: bool = True  # False reads and writes no file, for entries that have no reliable key

    def extend_key(self, *dependencies: object) -> "Cache":
        """Return a cache in the same directory whose key also covers the JSON-serializable `dependencies`."""
        return replace(self, key=compute_hash(self.key, *dependencies))

    def has_entry(self, name: str) -> bool:
        return self.is_persistent and self._get_path(name).exists()

    def get_or_build_arrays(self, name: str, build: Callable[[], ArrayDict]) -> ArrayDict:
        """Return the entry `name`. On a cache miss, call `build` and store its result."""
        with create_file_lock(self._get_path(name)) if self.use_locks and self.is_persistent else nullcontext():
            cached = self.read_arrays(name)
            return self.write_arrays(name, build()) if cached is None else cached

    def get_or_build_record(self, name: str, record_type: type[Record], build: Callable[[], Record]) -> Record:
        """Return the entry `name`, stored as JSON. On a cache miss, call `build` and store its result."""
        adapter = _get_type_adapter(record_type)  # type: ignore[arg-type]
        entry = self.get_or_build_arrays(name, lambda: {"json": np.frombuffer(adapter.dump_json(build()), np.uint8)})
        return adapter.validate_json(entry["json"].tobytes())

    def read_arrays(self, name: str) -> ArrayDict | None:
        """Return the entry `name`, or None if it is missing or corrupt."""
        if not self.has_entry(name):
            return None
        path = self._get_path(name)
        entry = _load_arrays(path)
        if entry is None:
            logger.warning("Cache file %s is damaged and will be rebuilt.", path)
        update_last_used_time(path)
        return entry

    def write_arrays(self, name: str, arrays: ArrayDict) -> ArrayDict:
        """Store `arrays` as the entry `name`, and return them in the contiguous layout that a cache hit returns."""
        entry = {array_name: np.ascontiguousarray(array) for array_name, array in arrays.items()}
        if self.is_persistent:
            _save_arrays(self._get_path(name), entry)
        return entry

    def _get_path(self, name: str) -> Path:
        return self.directory / f"{name}-{self.key}.safetensors"


@cache
def _get_type_adapter(record_type: type) -> TypeAdapter:
    return TypeAdapter(record_type)


def _save_arrays(path: Path, arrays: ArrayDict) -> None:
    with open_atomic_path(path) as temporary_path:
        try:
            save_file(arrays | {"checksum": np.array([_compute_checksum(arrays)])}, temporary_path)
        except SafetensorError as error:
            # safetensors reports the error code only in its message. On Windows it is a `winerror`, the 4th argument.
            match = re.search(r"\(os error (\d+)\)", str(error))
            code = int(match[1]) if match else None
            raise OSError(code, str(error), None, code) from error


def _load_arrays(path: Path) -> ArrayDict | None:
    """Return the arrays in `path`, or None if the file cannot be parsed or its checksum does not match."""
    try:
        arrays = load_file(path)
        stored_checksum = arrays.pop("checksum").tolist()
    except (SafetensorError, KeyError):
        return None
    return arrays if stored_checksum == [_compute_checksum(arrays)] else None


def _compute_checksum(arrays: ArrayDict) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name} {array.dtype} {array.shape}".encode(), checksum)
        checksum = zlib.crc32(array.data, checksum)
    return checksum


@dataclass(frozen=True)
class CacheFile:
    path: Path
    kind: str  # the subdirectory, or the entry name without its fold number; "unfinished" for a temporary file
    size_bytes: int
    last_used_time: float  # seconds since the epoch


def list_cache_files(workdir: Path) -> tuple[CacheFile, ...]:
    """Return the cache files in `workdir`. They are matched by name, since `cache/` may also contain user files."""
    directory = workdir / "cache"
    files = []
    for pattern in _CACHE_FILE_PATTERNS:
        for path in directory.glob(pattern):
            name = path.relative_to(directory).parts[0]
            kind = "unfinished" if name.startswith(".") else name.rsplit("-", 1)[0].rstrip(digits)
            status = path.lstat()
            files.append(CacheFile(path, kind, status.st_size, status.st_mtime))
    return tuple(files)


def prune_cache(workdir: Path, days: float) -> tuple[CacheFile, ...]:
    """Delete and return the cache files in `workdir` that have been unused for at least `days` days."""
    if not isinstance(days, int | float) or not days >= 0:  # `not >=` also rejects NaN
        raise InputError(f"--days must be a non-negative number, got {days!r}. 0 deletes the whole cache.")
    cutoff_time = time.time() - days * SECONDS_PER_DAY
    stale_files = tuple(file for file in list_cache_files(workdir) if file.last_used_time <= cutoff_time)
    for file in stale_files:
        try:
            file.path.unlink(missing_ok=True)
        except OSError as error:
            raise FileWriteError(f"Cannot delete {file.path}: {error.strerror}. Check its permissions.") from error
    return stale_files
