"""Train neighbors: the similarity of a claim to train claims, and statistics of their gold evidence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from ..bm25 import build_incidence_matrix
from .embeddings import EncodedPassages, EncodedTexts, normalize_l2

NEGATIVE_TOP_K = 20  # a BM25 hit up to this rank that is not gold is a hard negative
PROFILE_TOP_K = 50  # a claim's retrieval profile is its BM25 hits up to this rank, discounted by rank
RIDGE_PENALTY = 1.0


@dataclass(frozen=True)
class NeighborSimilarities:
    """One claim's similarity to each train claim."""

    lexical: np.ndarray
    embedding: np.ndarray
    profile: np.ndarray
    mean: np.ndarray  # of the three kernels above
    ridge: np.ndarray  # kernel ridge regression weights for `mean`
    evidence: np.ndarray  # TF-IDF similarity to the train claim's gold passages
    predicted_vector: np.ndarray  # the ridge prediction of the claim's evidence embedding


class TrainNeighborIndex:
    def fit(
        self, claims: EncodedTexts, hits: Sequence[np.ndarray], gold: Sequence[np.ndarray], passages: EncodedPassages
    ) -> Self:
        """Index `claims`. `hits` and `gold` contain each claim's BM25 rows and gold rows."""
        self.claims = claims
        self._profile_rows = np.unique(np.concatenate([rows[:PROFILE_TOP_K] for rows in hits]))
        self._profiles = self._build_profiles(hits)
        kernel = np.mean(self._compute_kernels(claims, self._profiles), axis=0)
        self._inverse_kernel = np.linalg.inv(kernel + RIDGE_PENALTY * np.eye(len(gold), dtype=np.float32))

        negatives = list(map(np.setdiff1d, [rows[:NEGATIVE_TOP_K] for rows in hits], gold))
        self.gold_rows = np.unique(np.concatenate(gold))
        self.labeled_rows = np.union1d(self.gold_rows, np.concatenate(negatives))
        self.gold_matrix = _build_row_matrix(gold, self.labeled_rows)  # (claims, labeled rows + 1)
        self.negative_matrix = _build_row_matrix(negatives, self.labeled_rows)
        labeled, gold_matrix = passages[self.labeled_rows], self.gold_matrix[:, :-1]
        mean_gold = sparse.diags_array(1 / gold_matrix.sum(axis=1)) @ gold_matrix
        self.evidence_tfidf, self._evidence_vectors = mean_gold @ labeled.tfidf, mean_gold @ labeled.vectors

        # Term recall: P(term in evidence | term in claim), smoothed toward the mean over terms.
        in_claim = claims.tfidf.sign()
        in_both = in_claim.multiply(mean_gold @ labeled.tfidf.sign()).sum(axis=0)
        self.term_recall = (in_both + 2 * in_both.sum() / max(in_claim.sum(), 1) * 0.7) / (in_claim.sum(axis=0) + 2)

        # Term prior: claim-independent ridge weights that separate gold passages from hard negatives.
        is_gold = np.isin(self.labeled_rows, self.gold_rows)
        self.gold_vectors = labeled.vectors[is_gold]
        self.term_prior = lsqr(labeled.tfidf, is_gold - is_gold.mean(), damp=2.0, iter_lim=20)[0].astype(np.float32)
        return self

    def get_columns(self, rows: np.ndarray) -> np.ndarray:
        """Map corpus `rows` to columns of `gold_matrix` and `negative_matrix`."""
        return _find_columns(rows, self.labeled_rows)

    def compute_similarities(self, claims: EncodedTexts, hits: Sequence[np.ndarray]) -> list[NeighborSimilarities]:
        kernels = self._compute_kernels(claims, self._build_profiles(hits))
        mean = np.mean(kernels, axis=0)
        ridge = mean @ self._inverse_kernel
        evidence = (claims.tfidf @ self.evidence_tfidf.T).toarray()
        predicted_vectors = normalize_l2(ridge @ self._evidence_vectors)
        return list(map(NeighborSimilarities, *kernels, mean, ridge, evidence, predicted_vectors))

    def _compute_kernels(self, claims: EncodedTexts, profiles: sparse.csr_array) -> list[np.ndarray]:
        lexical, profile = claims.tfidf @ self.claims.tfidf.T, profiles @ self._profiles.T
        return [lexical.toarray(), (claims.vectors @ self.claims.vectors.T) ** 3, profile.toarray()]

    def _build_profiles(self, hits: Sequence[np.ndarray]) -> sparse.csr_array:
        discounts = normalize_l2(1 / np.sqrt(np.arange(PROFILE_TOP_K, dtype=np.float32) + 3))
        profiles = _build_row_matrix([rows[:PROFILE_TOP_K] for rows in hits], self._profile_rows)
        profiles.data = np.concatenate([discounts[: len(rows)] for rows in hits])
        return profiles[:, :-1]


def _find_columns(rows: np.ndarray, sorted_rows: np.ndarray) -> np.ndarray:
    """Return the index of each of `rows` in `sorted_rows`, or `len(sorted_rows)` if it is absent."""
    indices = sorted_rows.searchsorted(rows)
    return np.where(np.r_[sorted_rows, -1][indices] == rows, indices, len(sorted_rows))


def _build_row_matrix(rows_by_claim: Sequence[np.ndarray], sorted_rows: np.ndarray) -> sparse.csr_array:
    columns = _find_columns(np.concatenate(rows_by_claim), sorted_rows)
    return build_incidence_matrix(columns, np.cumsum(list(map(len, rows_by_claim))), len(sorted_rows) + 1)
