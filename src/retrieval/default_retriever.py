"""The default retriever, and the choice of how many passages to cite.

The reranker ranks if its out-of-fold F on the train claims exceeds BM25's. Otherwise BM25 does.
"""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from ..folds import TrainingSet
from ..progress import track_progress
from ..records import Candidate, Claim, Ranking, RetrievalReport
from .corpus import Corpus, Hits
from .retriever import CANDIDATE_COUNT, TrainingClaim
from .storage import ArrayDict, ArtifactCache

if TYPE_CHECKING:
    from .reranker.ensemble import Ensemble

TRACED_CANDIDATE_COUNT = 20
MIN_IDF_COVERAGE = 0.2  # a ranking is a weak match if no cited passage reaches this
RECALL_CUTOFFS = (1, 3, 5, 10, 20, 50, 100, 200, 300)
MAX_EVIDENCE_COUNT, DEFAULT_EVIDENCE_COUNT = 8, 3
MIN_RERANKER_CLAIMS = 30
MAX_TRAINING_CLAIMS = 3_000  # the train-neighbor kernel matrix is quadratic in the claim count


class DefaultRetriever:
    """Cross-fits internally, so that all folds use one index and new claims use the rerankers of every fold.

    The key of `cache` must cover the corpus, the code, and the settings and custom features of `reranker`.
    """

    def __init__(self, corpus: Corpus, reranker: "Ensemble | None", cache: ArtifactCache) -> None:
        self.corpus, self.reranker = corpus, reranker
        self._cache = cache
        self._fitted_key: object = None

    def fit(self, train: TrainingSet) -> None:
        self._folds = train.folds
        if self._fitted_key == (train_key := _build_train_key(train)):
            return
        self._fitted_key, cache = None, self._cache.extend_key(train_key)
        self.claims = build_training_claims(self.corpus, train)
        self._reranked: dict[tuple[str, int | None], Hits] = {}
        bm25_hits = _get_or_build_hits(cache, "hits", lambda: [self._search_bm25(claim.text) for claim in self.claims])
        self._bm25_rows = [hits.rows for hits in bm25_hits]
        self._fit_evidence_counts([*train.folds.fold_numbers, None])
        if (
            self.reranker
            and len(self.claims) >= MIN_RERANKER_CLAIMS
            and len({claim.fold for claim in self.claims}) >= 3
        ):
            self.reranker.fit(self.claims, self._bm25_rows, cache)
            keys = [(claim.text, claim.fold) for claim in self.claims]
            self._reranked |= zip(keys, _get_or_build_hits(cache, "rankings", lambda: self._rerank(keys)), strict=True)
        self.report = cache.get_or_build_record("retrieval", RetrievalReport, self._build_report)
        self._fitted_key = train_key

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        keys = [(claim.text, self._folds.get_fold(claim)) for claim in claims]
        reranked = self._rerank(keys) if self.report.ranker == "transformer" else [None] * len(keys)
        progress = track_progress(zip(keys, reranked, strict=True), "Searching", len(keys), "claims")
        return [self._build_ranking(text, fold, hits) for (text, fold), hits in progress]

    def is_trained(self, train: TrainingSet) -> bool:
        return self._cache.extend_key(_build_train_key(train)).has_entry("retrieval")

    def _search_bm25(self, text: str) -> Hits:
        return self.corpus.search_rows(self.corpus.build_query(text), CANDIDATE_COUNT)

    def _fit_evidence_counts(self, folds: Sequence[int | None]) -> None:
        """Estimate BM25's best evidence count and the mean gold count from the claims outside each fold."""
        self._bm25_f = list(map(compute_f_by_count, self._bm25_rows, [claim.gold_rows for claim in self.claims]))
        self._bm25_counts, self._gold_counts = {}, {}
        for fold in folds:
            indices = [index for index, claim in enumerate(self.claims) if claim.fold != fold]
            self._bm25_counts[fold] = select_fixed_count([self._bm25_f[index] for index in indices])
            self._gold_counts[fold] = fmean([len(self.claims[index].gold_rows) for index in indices] or [0])

    def _build_report(self) -> RetrievalReport:
        if not self.claims:
            return RetrievalReport("bm25", "No train claims have gold evidence, so BM25 ranks.", len(self.corpus))
        bm25_f = fmean(f[self._bm25_counts[claim.fold] - 1] for f, claim in zip(self._bm25_f, self.claims, strict=True))
        recall = {k: self._compute_recall(rows[:k] for rows in self._bm25_rows) for k in RECALL_CUTOFFS}
        report = RetrievalReport("bm25", "The reranker is off, so BM25 ranks.", len(self.corpus), bm25_f, None, recall)
        if not self.reranker:
            return report
        if not self._reranked:
            reason = f"The reranker needs {MIN_RERANKER_CLAIMS} train claims with gold evidence, so BM25 ranks."
            return replace(report, reason=reason)

        reranked, f_scores = self._rerank([(claim.text, claim.fold) for claim in self.claims]), []
        for hits, claim in zip(reranked, self.claims, strict=True):
            evidence_count = select_evidence_count(hits.scores, self._gold_counts[claim.fold])
            f_scores.append(compute_f_by_count(hits.rows, claim.gold_rows)[evidence_count - 1])
        reranker_f = fmean(f_scores)
        return replace(
            report,
            ranker="transformer" if reranker_f > bm25_f else "bm25",
            reason=f"Held-out F is {reranker_f:.3f} with the reranker and {bm25_f:.3f} with BM25, "
            f"so {'the reranker' if reranker_f > bm25_f else 'BM25'} ranks.",
            reranker_f=reranker_f,
            candidate_recall=self._compute_recall(hits.rows for hits in reranked),
            curves=tuple(self.reranker.iter_training_curves()),
        )

    def _compute_recall(self, rankings: Iterable[np.ndarray]) -> float:
        return fmean(np.isin(claim.gold_rows, rows).mean() for rows, claim in zip(rankings, self.claims, strict=True))

    def _rerank(self, keys: Sequence[tuple[str, int | None]]) -> Sequence[Hits]:
        """Return the memoized hits for each (claim text, fold) in `keys`."""
        assert self.reranker
        texts_by_fold = defaultdict(list)
        for text, fold in dict.fromkeys(keys):
            if (text, fold) not in self._reranked:
                texts_by_fold[fold].append(text)
        missing_keys = [(text, fold) for fold, texts in texts_by_fold.items() for text in texts]
        hits = chain.from_iterable(map(self.reranker.rank_passages, texts_by_fold.values(), texts_by_fold))
        self._reranked |= zip(missing_keys, track_progress(hits, "Reranking", len(missing_keys), "claims"), strict=True)
        return [self._reranked[key] for key in keys]

    def _build_ranking(self, text: str, fold: int | None, reranked: Hits | None) -> Ranking:
        query, bm25_rows = self.corpus.build_query(text), self._search_bm25(text).rows
        if reranked:
            rows, probabilities = reranked.rows, reranked.scores.tolist()
            evidence_count = select_evidence_count(reranked.scores, self._gold_counts[fold])
        else:
            rows, probabilities, evidence_count = bm25_rows, [None] * TRACED_CANDIDATE_COUNT, self._bm25_counts[fold]
        bm25_ranks = {row: rank for rank, row in enumerate(bm25_rows.tolist(), 1)}
        bm25_scores = self.corpus.score_rows(query, rows[:TRACED_CANDIDATE_COUNT]).tolist()
        candidates = tuple(
            Candidate(self.corpus[row], rank, bm25_ranks.get(row), score, probability, is_cited=rank <= evidence_count)
            for rank, (row, score, probability) in enumerate(zip(rows, bm25_scores, probabilities, strict=False), 1)
        )
        weak_match = all(self.corpus.get_idf_coverage(query, row) < MIN_IDF_COVERAGE for row in rows[:evidence_count])
        return Ranking(candidates, weak_match, rows=array("i", rows.tolist()), bm25_rows=array("i", bm25_rows.tolist()))


def _build_train_key(train: TrainingSet) -> object:
    """Return the cache key part for `train`. It omits labels, so that editing a label does not retrain."""
    return [(claim.text, claim.evidences, train.folds[claim]) for claim in train.all_claims]


def _get_or_build_hits(cache: ArtifactCache, name: str, build: Callable[[], Sequence[Hits]]) -> list[Hits]:
    def build_arrays() -> ArrayDict:
        results = build()
        return {
            "rows": np.concatenate([np.zeros(0, int), *(hits.rows for hits in results)]),
            "scores": np.concatenate([np.zeros(0, np.float32), *(hits.scores for hits in results)]),
            "ends": np.array([(len(hits.rows), len(hits.scores)) for hits in results], int).reshape(-1, 2).cumsum(0),
        }

    arrays = cache.get_or_build_arrays(name, build_arrays)
    row_ends, score_ends = arrays["ends"].T
    return list(map(Hits, np.split(arrays["rows"], row_ends)[:-1], np.split(arrays["scores"], score_ends)[:-1]))


def select_evidence_count(probabilities: np.ndarray, mean_gold_count: float) -> int:
    """Return the count >= 1 that maximizes expected F = 2 * hits / (cited + gold), for descending `probabilities`."""
    hits = np.cumsum(probabilities[:MAX_EVIDENCE_COUNT])
    gold_count = (mean_gold_count + probabilities.sum()) / 2  # average of the train mean and the model's estimate
    return 1 + int(np.argmax(hits / (np.arange(1, len(hits) + 1) + gold_count))) if len(hits) else 1


def compute_f_by_count(rows: np.ndarray, gold_rows: np.ndarray) -> np.ndarray:
    """Return the F-score of citing the first 1, 2, ... `MAX_EVIDENCE_COUNT` of `rows`."""
    counts = np.minimum(np.arange(1, MAX_EVIDENCE_COUNT + 1), len(rows))
    return 2 * np.r_[0, np.cumsum(np.isin(rows[:MAX_EVIDENCE_COUNT], gold_rows))][counts] / (counts + len(gold_rows))


def select_fixed_count(f_scores: Sequence[np.ndarray]) -> int:
    """Return the count with the highest mean in `f_scores`, (claims, counts), for rankings without probabilities."""
    return 1 + int(np.argmax(np.mean(f_scores, axis=0))) if len(f_scores) else DEFAULT_EVIDENCE_COUNT


def build_training_claims(corpus: Corpus, train: TrainingSet) -> list[TrainingClaim]:
    """Return the claims with gold evidence. Duplicates are merged into one claim with the union of their evidence."""
    rows = corpus.get_row_indices([id for claim in train.all_claims for id in claim.evidences])
    merged: dict[str, tuple[str, list[int], int]] = {}
    for claim in train.all_claims:
        if claim.evidences:
            _, gold_rows, _ = merged.setdefault(claim.duplicate_key, (claim.text, [], train.folds[claim]))
            gold_rows.extend(rows[id] for id in claim.evidences)
    return [TrainingClaim(text, np.unique(gold_rows), fold) for text, gold_rows, fold in merged.values()][
        :MAX_TRAINING_CLAIMS
    ]
