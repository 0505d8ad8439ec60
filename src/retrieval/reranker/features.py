"""The features of claim-candidate pairs, and the Transformer's input arrays.

To add a feature, write a function that yields columns with one value per candidate, and list it at the end of the file.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ...errors import InputError
from ..bm25 import Query
from ..corpus import Hits
from .candidates import CandidateBatch
from .embeddings import PAD_ID, EncodedTexts, normalize_l2

Columns = Iterator[np.ndarray]
Feature = Callable[[CandidateBatch, EncodedTexts], Columns]
TextFeature = Callable[[str, str], float]  # (claim text, passage text) -> value

SHORTLIST_SIZE, MAX_CLAIM_TERMS = 64, 20
CENTROID_TOP_K, NEAREST_CLAIM_COUNT, NEAREST_GOLD_COUNT, PREFIX_TERM_COUNT = 10, 10, 5, 3
MIN_SOFT_MATCH_COSINE = 0.25


class RerankerInputs(NamedTuple):
    """Zero-padded arrays for one claim. Stacking adds a leading claim axis."""

    features: np.ndarray  # (SHORTLIST_SIZE, features)
    matches: np.ndarray  # (SHORTLIST_SIZE, MAX_CLAIM_TERMS, channels)
    claim_terms: np.ndarray  # (MAX_CLAIM_TERMS, channels); channel 0 is the padding mask
    relations: np.ndarray  # (SHORTLIST_SIZE, SHORTLIST_SIZE, channels)
    mask: np.ndarray  # (SHORTLIST_SIZE,), False for padding


class FeatureSet:
    """The built-in features outside the groups in `without_features`, plus `custom_features`."""

    def __init__(self, without_features: Sequence[str], custom_features: Sequence[TextFeature]) -> None:
        groups = dict.fromkeys(group for group, _ in PREFILTER_FEATURES + SHORTLIST_FEATURES)
        if unknown := [group for group in without_features if group not in groups]:
            raise InputError(f"without_features has unknown group {unknown[0]!r}. Allowed: {', '.join(groups)}.")
        self.groups = [group for group in groups if group not in without_features]
        self.prefilter = [feature for group, feature in PREFILTER_FEATURES if group in self.groups]
        self.shortlist = [feature for group, feature in SHORTLIST_FEATURES if group in self.groups]
        self.shortlist += [partial(_compute_custom_feature, feature) for feature in custom_features]
        if not self.prefilter:
            raise InputError(
                f"without_features={'+'.join(without_features)} removes every prefilter feature. "
                f"Keep at least one of {', '.join(dict(PREFILTER_FEATURES))}."
            )

    def build_inputs(self, batch: CandidateBatch, passages: EncodedTexts, prefilter: np.ndarray) -> RerankerInputs:
        """Build the inputs for the shortlist `batch`, reusing its `prefilter` feature matrix."""
        matches, claim_terms = _compute_term_channels(batch, passages)
        relations = [passages.vectors @ passages.vectors.T, (passages.tfidf @ passages.tfidf.T).toarray()]
        if "memory" in self.groups:
            gold_matrix = batch.neighbor_index.gold_matrix[:, batch.neighbor_index.get_columns(batch.rows)]
            relations.append((gold_matrix.T @ gold_matrix).sign().toarray())  # co-citation
        if "terms" not in self.groups:
            matches = [np.zeros_like(matches[0])]
        return RerankerInputs(
            _stack_and_pad([*prefilter.T, *compute_columns(self.shortlist, batch, passages)], SHORTLIST_SIZE),
            _stack_and_pad(matches, SHORTLIST_SIZE, MAX_CLAIM_TERMS),
            _stack_and_pad(claim_terms, MAX_CLAIM_TERMS),
            _stack_and_pad(relations, SHORTLIST_SIZE, SHORTLIST_SIZE),
            np.arange(SHORTLIST_SIZE) < len(batch.rows),
        )


def compute_columns(features: Sequence[Feature], batch: CandidateBatch, passages: EncodedTexts) -> list[np.ndarray]:
    columns = [column for feature in features for column in feature(batch, passages)]
    return [np.broadcast_to(column, len(batch.rows)).astype(np.float32) for column in columns]


def compute_bm25(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    scores, relative_scores, log_ranks = _score_candidates(batch, batch.search.query, batch.search.hits)
    yield from (np.log1p(scores), relative_scores, log_ranks)


def compute_term_overlap(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    claim, incidence = batch.claim.tfidf.toarray()[0], passages.tfidf.sign()
    yield passages.tfidf @ claim  # cosine similarity
    yield incidence @ claim / (claim.sum() or 1)  # claim coverage
    yield np.log1p(incidence @ np.sign(claim))  # match count
    yield incidence @ batch.encoder.idf / np.maximum(np.diff(incidence.indptr), 1)  # mean IDF


def compute_expanded_bm25(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    yield from _score_candidates(batch, batch.search.expanded_query, batch.search.expanded_hits)[1:]


def compute_embedding_similarity(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    cosine, centroid = passages.vectors @ batch.claim.vectors[0], passages.vectors[:CENTROID_TOP_K].sum(axis=0)
    yield from (cosine, cosine - cosine.max(initial=0), passages.vectors @ normalize_l2(centroid))


def get_surface_counts(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    yield from passages.surface_counts.T
    yield batch.claim.surface_counts[0, 0]  # claim length


def compute_neighbor_votes(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    """Yield similarity-weighted counts of the train claims for which the passage is gold, or a hard negative."""
    index, neighbors = batch.neighbor_index, batch.neighbors
    columns, uniform = index.get_columns(batch.rows), np.ones_like(neighbors.mean)
    kernels = [neighbors.lexical**3, neighbors.embedding**2, neighbors.profile**2, neighbors.evidence**2]
    ridge, *votes, gold_count = (np.stack([neighbors.ridge, *kernels, uniform]) @ index.gold_matrix)[:, columns]
    negative_votes, negative_count = (np.stack([neighbors.mean**2, uniform]) @ index.negative_matrix)[:, columns]
    yield from (ridge, *np.sqrt(votes), np.log1p(gold_count), np.sqrt(negative_votes), np.log1p(negative_count))


def compute_max_neighbor_similarity(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    yield from (batch.neighbors.lexical.max(), batch.neighbors.embedding.max(), batch.neighbors.profile.max())


def compute_neighbor_evidence_similarity(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    weighted_claim = normalize_l2(batch.claim.tfidf.toarray()[0] * batch.neighbor_index.term_recall)
    yield passages.tfidf @ normalize_l2(batch.neighbors.ridge @ batch.neighbor_index.evidence_tfidf)
    yield passages.vectors @ batch.neighbors.predicted_vector
    yield passages.tfidf @ weighted_claim
    yield passages.tfidf.sign() @ weighted_claim / (weighted_claim.sum() or 1)
    yield passages.tfidf @ batch.neighbor_index.term_prior


def compute_passage_coverage(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    """Yield the IDF-weighted fraction of passage terms that match the claim, and the mean match of the first terms."""
    _, exact, soft = _match_terms(batch, passages)
    matches, idf = np.maximum(soft, exact).max(axis=1, initial=0), batch.encoder.idf[passages.term_ids]
    yield (matches * idf).sum(axis=1) / np.maximum(idf.sum(axis=1), 1e-6)
    yield matches[:, :PREFIX_TERM_COUNT].mean(axis=1)


def compute_ngram_overlap(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    return batch.encoder.compute_ngram_overlaps(batch.search.text, list(map(batch.corpus.get_indexed_text, batch.rows)))


def compute_hubness(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    """Yield statistics of the passage's similarity to all train claims, which identify unspecific passages."""
    claim, train_claims = batch.claim, batch.neighbor_index.claims
    for to_claim, to_train in (
        (passages.vectors @ claim.vectors.T, passages.vectors @ train_claims.vectors.T),
        ((passages.tfidf @ claim.tfidf.T).toarray(), (train_claims.tfidf @ passages.tfidf.T).T.toarray()),
    ):
        top = np.sort(to_train, axis=1)[:, -NEAREST_CLAIM_COUNT:]
        yield from (to_train.mean(axis=1), top.mean(axis=1), top[:, -1], np.log1p((to_train > to_claim).sum(axis=1)))


def compute_gold_similarity(batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    index = batch.neighbor_index
    cosines = np.where(batch.rows[:, None] == index.gold_rows, 0, passages.vectors @ index.gold_vectors.T)
    yield np.sort(cosines, axis=1)[:, -NEAREST_GOLD_COUNT:].mean(axis=1)


def _compute_custom_feature(feature: TextFeature, batch: CandidateBatch, passages: EncodedTexts) -> Columns:
    column = np.array([feature(batch.search.text, batch.corpus.get_indexed_text(row)) for row in batch.rows])
    if column.ndim != 1 or column.dtype.kind not in "biuf" or not np.isfinite(column).all():
        name = getattr(feature, "__name__", type(feature).__name__)
        raise InputError(f"Feature {name} must return one finite number. For claim {batch.search.text!r}: {column}")
    yield column


def _score_candidates(batch: CandidateBatch, query: Query, hits: Hits) -> tuple[np.ndarray, ...]:
    """Return each candidate's score for `query`, its ratio to the maximum, and its log rank among `hits`."""
    scores = batch.corpus.score_rows(query, batch.rows)
    return scores, scores / scores.max(initial=1e-6), np.log1p((-hits.scores).searchsorted(-scores - 1e-4))


def _match_terms(batch: CandidateBatch, passages: EncodedTexts) -> tuple[np.ndarray, ...]:
    """Return the claim's highest-IDF term ids, then exact and soft matches (candidates, claim terms, passage terms)."""
    ids = np.array([id for id in dict.fromkeys(batch.claim.term_ids[0].tolist()) if id != PAD_ID], int)
    ids = ids[np.sort(np.argsort(-batch.encoder.idf[ids], kind="stable")[:MAX_CLAIM_TERMS])]
    exact, unit_embeddings = passages.term_ids[:, None, :] == ids[:, None], batch.encoder.unit_embeddings
    cosines = (unit_embeddings[passages.term_ids] @ unit_embeddings[ids].T).transpose(0, 2, 1)
    return ids, exact, np.where(exact, 0, cosines)


def _compute_term_channels(batch: CandidateBatch, passages: EncodedTexts) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the channels of shape (candidates, claim terms), then those of shape (claim terms,)."""
    ids, exact, soft = _match_terms(batch, passages)
    embeddings, unit_embeddings = batch.encoder.embeddings[ids], batch.encoder.unit_embeddings[ids]
    has_term = np.asarray(exact.any(axis=2))
    has_bigram = np.zeros_like(has_term)
    has_bigram[:, :-1] = (exact[:, :-1, :-1] & exact[:, 1:, 1:]).any(axis=2)
    position = np.where(has_term, 1 / np.sqrt(1 + exact.argmax(axis=2)), 0)  # an early match is often the subject
    soft_count = np.log1p((soft > MIN_SOFT_MATCH_COSINE).sum(axis=2)) / 2
    matches = [has_term, has_bigram, position, soft.max(axis=2), soft_count, passages.vectors @ unit_embeddings.T]
    norms = np.linalg.norm(embeddings, axis=1)
    claim_terms = [
        np.ones(len(ids)),
        2 * batch.encoder.idf[ids] / batch.encoder.idf.max(),
        norms / norms.max(initial=1e-6),
        unit_embeddings @ normalize_l2(embeddings.sum(axis=0)),
        has_term.sum(axis=0) / SHORTLIST_SIZE,
        2 * batch.neighbor_index.term_recall[ids],
    ]
    return matches, claim_terms


def _stack_and_pad(channels: Sequence[np.ndarray], *shape: int) -> np.ndarray:
    stacked = np.stack(channels, axis=-1)
    padded = np.zeros((*shape, len(channels)), np.float32)
    padded[tuple(map(slice, stacked.shape))] = stacked
    return padded


# (group, feature) pairs. The setting `without_features` names groups; "memory" is the train-neighbor features.
PREFILTER_FEATURES: list[tuple[str, Feature]] = [  # computed for every candidate
    ("lexical", compute_bm25),
    ("lexical", compute_term_overlap),
    ("expansion", compute_expanded_bm25),
    ("embedding", compute_embedding_similarity),
    ("shape", get_surface_counts),
    ("memory", compute_neighbor_votes),
    ("memory", compute_max_neighbor_similarity),
    ("memory", compute_neighbor_evidence_similarity),
]
SHORTLIST_FEATURES: list[tuple[str, Feature]] = [  # more expensive, so computed for the shortlist only
    ("terms", compute_passage_coverage),
    ("ngrams", compute_ngram_overlap),
    ("memory", compute_hubness),
    ("memory", compute_gold_similarity),
]
