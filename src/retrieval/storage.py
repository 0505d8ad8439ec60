"""Serialization of retrieval artifacts as named arrays, and the interface of the cache that stores them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Protocol, Self, TypeVar

import numpy as np

ArrayDict = dict[str, np.ndarray]
Record = TypeVar("Record")


class ArtifactCache(Protocol):
    """Persistent entries, identified by a name and the cache's key. Exceptions from `build` propagate."""

    @property
    def key(self) -> str:
        """A hash of everything that the entries depend on."""

    def extend_key(self, *parts: object) -> Self:
        """Return a cache whose key also covers the JSON-serializable `parts`."""

    def has_entry(self, name: str) -> bool:
        """Return whether the entry `name` exists."""

    def get_or_build_arrays(self, name: str, build: Callable[[], ArrayDict]) -> ArrayDict:
        """Return the arrays of the entry `name`. On a cache miss, call `build` and store its result."""

    def get_or_build_record(self, name: str, kind: type[Record], build: Callable[[], Record], /) -> Record:
        """Return the entry `name` as the dataclass `kind`. On a cache miss, call `build` and store its result."""


def pack_strings(name: str, strings: Sequence[str]) -> ArrayDict:
    """Serialize `strings` as concatenated UTF-8 bytes and offsets, which load without per-string allocations."""
    data, lengths = bytearray(), [np.zeros(1, np.int64)]
    for start in range(0, len(strings), 50_000):
        encoded = list(map(str.encode, strings[start : start + 50_000]))
        data += b"".join(encoded)
        lengths.append(np.fromiter(map(len, encoded), np.int64, len(encoded)))
    return {f"{name}.data": np.frombuffer(data, np.uint8), f"{name}.offsets": np.concatenate(lengths).cumsum()}


class StringArray:
    """A read-only view of the strings that `pack_strings` serialized under `name`."""

    def __init__(self, arrays: ArrayDict, name: str) -> None:
        self._data, self._offsets = arrays[f"{name}.data"], arrays[f"{name}.offsets"]

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __getitem__(self, index: int) -> str:
        return str(self._data.data[self._offsets[index] : self._offsets[index + 1]], "utf-8")

    def __iter__(self) -> Iterator[str]:
        data = self._data.tobytes()
        return (data[start:end].decode() for start, end in pairwise(self._offsets.tolist()))
