"""Pack token sequences without padding, so that each shared prefix is computed once.

Sorted order is a depth-first traversal of the sequences' prefix tree. Only the suffix after a sequence's common prefix
with its predecessor is new, and those suffixes are concatenated into batches.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from os.path import commonprefix

from ..scoring import Tokens


@dataclass(frozen=True)
class Segment:
    """The rows of a batch that hold positions `start` to `end` of one sequence."""

    rows: slice
    start: int
    end: int


@dataclass
class Batch:
    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    segments: list[Segment] = field(default_factory=list)
    last_rows: dict[Tokens, int] = field(default_factory=dict)  # of the sequences that end in this batch
    cached_tokens: Tokens = ()  # the tokens in the key-value cache after this batch

    def append_segment(self, sequence: Tokens, start: int, end: int) -> None:
        first_row = len(self.tokens)
        self.tokens += sequence[start:end]
        self.positions += range(start, end)
        self.segments.append(Segment(slice(first_row, len(self.tokens)), start, end))
        self.cached_tokens = sequence[:end]
        if end == len(sequence):
            self.last_rows[sequence] = len(self.tokens) - 1


def iter_prefix_lengths(sequences: Iterable[Tokens], previous: Tokens = ()) -> Iterator[tuple[Tokens, int]]:
    """Yield the sorted distinct `sequences`, each with the length of the prefix that it reuses from its predecessor."""
    for sequence in sorted(set(sequences)):
        yield sequence, len(commonprefix([previous, sequence[:-1]]))  # noqa: RUF071 (tokens, not paths)
        previous = sequence


def count_unshared_tokens(sequences: Iterable[Tokens]) -> int:
    """Return the number of tokens that are computed when `sequences` are packed."""
    return sum(len(sequence) - start for sequence, start in iter_prefix_lengths(sequences))


def pack_sequences(sequences: Iterable[Tokens], max_batch_tokens: int, cached_tokens: Tokens = ()) -> Iterator[Batch]:
    """Yield batches that continue from `cached_tokens`. They must run in order, since a suffix may span several."""
    batch = Batch()
    for sequence, start in iter_prefix_lengths(sequences, cached_tokens):
        while start < len(sequence):
            end = min(len(sequence), start + max_batch_tokens - len(batch.tokens))
            batch.append_segment(sequence, start, end)
            start = end
            if len(batch.tokens) == max_batch_tokens:
                yield batch
                batch = Batch()
    if batch.tokens:
        yield batch
