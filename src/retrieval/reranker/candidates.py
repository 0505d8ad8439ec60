"""Search with query expansion, candidate generation by rank fusion, and the shortlist's linear prefilter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ..bm25 import Query, get_top_k_indices
from ..corpus import Corpus, Hits
from .embeddings import EncodedTexts, TextEncoder
from .train_neighbors import NeighborSimilarities, TrainNeighborIndex

FUSION_TOP_K, FUSION_RANK_OFFSET = 600, 30
NEGATIVE_SAMPLING_RATE = 0.15
SEARCH_TOP_K, FEEDBACK_PASSAGE_COUNT, FEEDBACK_TERM_COUNT = 400, 10, 20


@dataclass(frozen=True)
class SearchResult:
    text: str
    query: Query
    hits: Hits
    expanded_query: Query
    expanded_hits: Hits
    rankings: list[np.ndarray]  # corpus rows by BM25, by the expanded query and by embedding similarity


@dataclass(frozen=True)
class CandidateBatch:
    """One claim and its candidate passages: the input of every feature function."""

    corpus: Corpus
    encoder: TextEncoder
    neighbor_index: TrainNeighborIndex  # excludes the claim's fold
    search: SearchResult
    claim: EncodedTexts
    neighbors: NeighborSimilarities
    rows: np.ndarray


def generate_candidates(
    corpus: Corpus, encoder: TextEncoder, index: TrainNeighborIndex, searches: Sequence[SearchResult], use_gold: bool
) -> Iterator[CandidateBatch]:
    """Fuse each claim's search rankings and, if `use_gold`, the gold evidence of its train neighbors."""
    claims = encoder.encode_texts([search.text for search in searches])
    gold_matrix = index.gold_matrix[:, index.get_columns(index.gold_rows)]
    similarities = index.compute_similarities(claims, [search.hits.rows for search in searches])
    for claim_index, (search, neighbors) in enumerate(zip(searches, similarities, strict=True)):
        votes = [neighbors.ridge @ gold_matrix, np.sqrt(neighbors.evidence**2 @ gold_matrix)] if use_gold else []
        gold_rankings = [index.gold_rows[get_top_k_indices(scores, FUSION_TOP_K)] for scores in votes]
        rows = _fuse_rankings([*search.rankings, *gold_rankings])
        yield CandidateBatch(corpus, encoder, index, search, claims[[claim_index]], neighbors, rows)


def _fuse_rankings(rankings: Sequence[np.ndarray]) -> np.ndarray:
    """Merge `rankings` of corpus rows by reciprocal rank fusion."""
    rows, indices = np.unique(np.concatenate(rankings), return_inverse=True)
    scores = np.concatenate([1 / (FUSION_RANK_OFFSET + np.arange(len(ranking))) for ranking in rankings])
    return rows[get_top_k_indices(np.bincount(indices, scores), FUSION_TOP_K)]


def fit_prefilter(features: Sequence[np.ndarray], targets: Sequence[np.ndarray], seed: int) -> np.ndarray:
    """Return logistic regression weights, given each claim's (candidates, features) matrix and gold mask."""
    from sklearn.linear_model import LogisticRegression

    rng = np.random.default_rng(seed)
    masks = [is_gold | (rng.random(len(is_gold)) < NEGATIVE_SAMPLING_RATE) for is_gold in targets]
    x = np.concatenate([matrix[mask] for matrix, mask in zip(features, masks, strict=True)]).astype(np.float64)
    y = np.concatenate(targets)[np.concatenate(masks)]
    if y.all() or not y.any():  # with one class, zero weights preserve the fused order
        return np.zeros(x.shape[1])
    std = x.std(axis=0) + 1e-6
    return LogisticRegression(solver="newton-cholesky").fit((x - x.mean(axis=0)) / std, y).coef_[0] / std


def search_passages(corpus: Corpus, encoder: TextEncoder, text: str) -> SearchResult:
    query = corpus.build_query(text)
    hits = corpus.search_rows(query, SEARCH_TOP_K)
    expanded_query = _expand_query(corpus, query, hits)
    expanded_hits = corpus.search_rows(expanded_query, SEARCH_TOP_K)
    rankings = [hits.rows, expanded_hits.rows, encoder.find_nearest_rows(text, SEARCH_TOP_K)]
    return SearchResult(text, query, hits, expanded_query, expanded_hits, rankings)


def _expand_query(corpus: Corpus, query: Query, hits: Hits) -> Query:
    """Apply pseudo-relevance feedback: add terms that occur in several of the top `hits`."""
    counts: Counter[str] = Counter()
    for row in hits.rows[:FEEDBACK_PASSAGE_COUNT]:
        counts.update(corpus.build_query(corpus.get_indexed_text(row)).keys())
    terms = [term for term in counts if counts[term] > 1]
    terms.sort(key=lambda term: -counts[term] * corpus.index.get_idf(term))
    feedback = {term: counts[term] / FEEDBACK_PASSAGE_COUNT for term in terms[:FEEDBACK_TERM_COUNT]}
    return {term: query.get(term, 0) + feedback.get(term, 0) for term in {**query, **feedback}}
