"""A sparse BM25 index with precomputed weights in each term's postings list."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain, count

import numpy as np
from scipy import sparse

from ..progress import track_progress
from .analysis import Analyzer, split_words
from .storage import ArrayDict, StringArray, pack_strings

CHUNK_SIZE = 20_000
_TERMINATOR = "\0"

Query = Mapping[str, float]  # term -> weight


class BM25:
    def __init__(self, arrays: ArrayDict, name: str) -> None:
        self._sorted_terms = StringArray(arrays, f"{name}.terms")
        self._offsets, self._rows, self._weights = (arrays[f"{name}.{key}"] for key in ("offsets", "rows", "weights"))
        self.row_count = int(arrays[f"{name}.row_count"][0])
        self._get_postings = lru_cache(maxsize=200_000)(self._find_postings)

    @staticmethod
    def build_arrays(texts: Sequence[str], analyzer: Analyzer, name: str, k1: float, b: float) -> ArrayDict:
        terms, counts = _count_terms(texts, analyzer)
        lengths = np.asarray(counts.sum(axis=0), np.float32)
        saturation = (k1 * (1 - b + b * lengths / (lengths.mean() or 1)))[counts.indices]
        weights = counts.data.astype(np.float32)
        weights *= (k1 + 1) / (weights + saturation)
        frequencies = np.diff(counts.indptr)
        weights *= np.repeat(_compute_idf(frequencies, len(texts)).astype(np.float32), frequencies)
        postings = {f"{name}.offsets": counts.indptr, f"{name}.rows": counts.indices, f"{name}.weights": weights}
        return pack_strings(f"{name}.terms", terms) | postings | {f"{name}.row_count": np.array([len(texts)])}

    def get_idf(self, term: str) -> float:
        return float(_compute_idf(len(self._get_postings(term)[0]), self.row_count))

    def score_all_rows(self, query: Query) -> np.ndarray:
        scores = np.zeros(self.row_count, np.float32)
        for term, query_weight in query.items():
            rows, weights = self._get_postings(term)
            np.add.at(scores, rows, weights * np.float32(query_weight))
        return scores

    def score_rows(self, query: Query, requested_rows: np.ndarray) -> np.ndarray:
        scores = np.zeros(len(requested_rows), np.float32)
        requested_rows = requested_rows.astype(self._rows.dtype)
        for term, query_weight in query.items():
            rows, weights = self._get_postings(term)
            if len(rows):
                indices = np.minimum(rows.searchsorted(requested_rows), len(rows) - 1)
                scores += np.where(rows[indices] == requested_rows, weights[indices], 0) * np.float32(query_weight)
        return scores

    def _find_postings(self, term: str) -> tuple[np.ndarray, np.ndarray]:
        index = bisect_left(self._sorted_terms, term)
        is_indexed = index < len(self._sorted_terms) and self._sorted_terms[index] == term
        span = slice(*self._offsets[index : index + 2]) if is_indexed else slice(0)
        return self._rows[span], self._weights[span]


def get_top_k_indices(scores: np.ndarray, k: int) -> np.ndarray:
    """Return the indices of the `k` highest positive `scores`, descending, with ties in index order."""
    # The k-th highest score of a subset is a lower bound that excludes most indices from the sort.
    subset = scores[:: max(1, len(scores) // (k * 40))]
    lower_bound = np.partition(subset, -k)[-k] if len(subset) > k else 0
    indices = np.flatnonzero(scores >= lower_bound if lower_bound > 0 else scores > 0)
    if len(indices) > k:
        indices = indices[scores[indices] >= np.partition(scores[indices], -k)[-k]]
    return indices[np.argsort(-scores[indices], kind="stable")[:k]]


def build_incidence_matrix(columns: np.ndarray, row_ends: np.ndarray, column_count: int) -> sparse.csr_array:
    """Return a matrix whose row i has a 1 at each of `columns[row_ends[i - 1] : row_ends[i]]`."""
    offsets = np.r_[0, row_ends].astype(np.int32)
    return sparse.csr_array((np.ones(len(columns), np.float32), columns, offsets), (len(row_ends), column_count))


def _compute_idf(document_frequency: np.ndarray | int, row_count: int) -> np.ndarray:
    """Return Lucene's IDF, which is positive for every `document_frequency`."""
    return np.log1p((row_count - document_frequency + 0.5) / (document_frequency + 0.5))


def _count_terms(texts: Sequence[str], analyzer: Analyzer) -> tuple[list[str], sparse.csr_array]:
    """Return the sorted terms and their (terms, texts) counts, computed as (terms, words) @ (words, texts)."""
    word_ids: dict[str, int] = defaultdict(count().__next__)
    terminator_id = word_ids[_TERMINATOR]
    starts = range(0, len(texts), CHUNK_SIZE)
    chunks = (texts[start : start + CHUNK_SIZE] for start in track_progress(starts, "Indexing", len(starts), "chunks"))
    occurrences = np.concatenate([_encode_words(chunk, word_ids) for chunk in chunks])
    text_words = build_incidence_matrix(occurrences, np.flatnonzero(occurrences == terminator_id) + 1, len(word_ids))

    terms_by_word = list(map(analyzer.analyze_word, word_ids))
    terms = sorted(set(chain.from_iterable(terms_by_word)))
    term_ids = dict(zip(terms, count()))
    columns = np.fromiter(map(term_ids.__getitem__, chain.from_iterable(terms_by_word)), np.int32)
    word_terms = build_incidence_matrix(columns, np.cumsum(list(map(len, terms_by_word))), len(terms))
    return terms, (text_words @ word_terms).T.tocsr()


def _encode_words(texts: Sequence[str], word_ids: dict[str, int]) -> np.ndarray:
    """Return the word ids of `texts`, joined with `_TERMINATOR` to avoid a Python loop over words."""
    escaped_texts = [text.replace(_TERMINATOR, " ") for text in texts]
    words = split_words(f" {_TERMINATOR} ".join([*escaped_texts, ""]))
    return np.fromiter(map(word_ids.__getitem__, words), np.int32, len(words))
