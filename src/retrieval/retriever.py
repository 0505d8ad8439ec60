"""The retriever protocols, cross-fitting of custom retrievers, evidence from a predictions file, and gold tracing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from ..data.predictions import read_predictions
from ..deduplication import compute_duplicate_key
from ..errors import InputError
from ..folds import PerFold, TrainingSet
from ..records import Claim, GoldPassage, Passage, Ranking, RetrievalReport
from .corpus import Corpus, add_context_windows

CANDIDATE_COUNT = 300  # a gold passage below this rank counts as not retrieved


@dataclass(frozen=True)
class TrainingClaim:
    text: str
    gold_rows: np.ndarray
    fold: int


class Retriever(Protocol):
    """A custom retrieval stage, passed as `Verifier(retriever=...)`. Exceptions from its methods propagate."""

    def fit(self, corpus: Corpus, train: Sequence[Claim]) -> object:
        """Fit the retriever. Called on one copy per fold, and on one for new claims. The return value is ignored.

        Args:
            corpus: The indexed passages.
            train: The train claims outside the copy's fold, with labels and gold evidence. May be empty.
        """

    def retrieve(self, claims: Sequence[Claim]) -> Sequence[Ranking]:
        """Rank passages for each claim, for example with `Ranking.of(corpus.search(claim.text, 10), cite=3)`.

        Args:
            claims: Claims without labels or gold evidence.

        Returns:
            One `Ranking` per claim, in the order of `claims`. Otherwise the pipeline raises `InputError`.
        """


class CrossFittedRetriever(Protocol):
    """The pipeline's retriever: it ranks a train claim without using any claim of the same fold."""

    corpus: Corpus
    report: RetrievalReport  # available after `fit`

    def fit(self, train: TrainingSet) -> None:
        """Fit on `train`, unless already fitted on it. Raises `InputError` for invalid data or settings."""

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        """Return one ranking per claim, in the order of `claims`."""


class PerFoldRetriever:
    """Cross-fits a `Retriever` by fitting one copy per fold."""

    def __init__(self, corpus: Corpus, retriever: Retriever, name: str) -> None:
        self.corpus, self._retriever, self._name = corpus, retriever, name
        self.report = RetrievalReport("other", f"{name} ranks.", len(corpus))
        self._train_key = ""

    def fit(self, train: TrainingSet) -> None:
        if self._train_key != train.key:
            copies = PerFold(self._retriever, train.folds)
            copies.fit(train.all_claims, lambda retriever, claims: retriever.fit(self.corpus, claims))
            self._copies, self._train_key = copies, train.key

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        rankings: dict[Claim, Ranking] = {}
        for retriever, fold_claims in self._copies.group_claims_by_fold(claims):
            results = list(retriever.retrieve(fold_claims))
            if len(results) != len(fold_claims) or not all(isinstance(result, Ranking) for result in results):
                types = sorted({type(result).__name__ for result in results})
                raise InputError(
                    f"{self._name}.retrieve must return one Ranking for each claim (see Ranking.of). Expected "
                    f"{len(fold_claims)}, got {len(results)} of types {types}."
                )
            rankings |= zip(fold_claims, results, strict=True)
        return [rankings[claim] for claim in claims]


class PredictionsFileRetriever:
    """A `Retriever` that looks up each claim in the file by text, or by id if the prediction has no text."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def fit(self, corpus: Corpus, train: Sequence[Claim]) -> None:
        predictions = read_predictions(self._path)
        passages = corpus.find([id for prediction in predictions for id in prediction.evidences])
        self._rankings: dict[tuple[str | None, str | None], Ranking] = {}
        for prediction in predictions:
            if unknown_ids := [id for id in prediction.evidences if id not in passages]:
                raise InputError(
                    f"{self._path}, claim {prediction.id}: evidence id {unknown_ids[0]!r} is not in the corpus. "
                    "Set `evidence` to the corpus that these predictions refer to."
                )
            ranking = Ranking.of(passages[id] for id in dict.fromkeys(prediction.evidences))
            text_key = compute_duplicate_key(prediction.text) if prediction.text else None
            self._rankings[prediction.id, text_key] = ranking
            self._rankings.setdefault((None, text_key), ranking)

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        return [self._get_ranking(claim) for claim in claims]

    def _get_ranking(self, claim: Claim) -> Ranking:
        for key in ((claim.id, claim.duplicate_key), (claim.id, None), (None, claim.duplicate_key)):
            if key in self._rankings:
                return self._rankings[key]
        raise InputError(
            f"{self._path}: has no evidence for claim {claim.id}. `evidence_from` must cover every claim, "
            "including the train claims unless `calibration_claims` is 0."
        )


def validate_gold_ids(corpus: Corpus, claims: Sequence[Claim], claims_source: object, corpus_source: object) -> None:
    """Raise `InputError`, naming both sources, if a claim has a gold passage that is not in `corpus`."""
    rows = corpus.get_row_indices([id for claim in claims for id in claim.evidences])
    for claim in claims:
        if unknown_ids := [id for id in claim.evidences if id not in rows]:
            raise InputError(
                f"{claims_source}, claim {claim.id}: its evidence {unknown_ids[0]!r} is not in {corpus_source}. "
                "Pass the corpus that these claims were labelled on, or remove that id."
            )


def retrieve_evidence(
    retriever: CrossFittedRetriever | None, claims: Sequence[Claim], context_count: int = 0
) -> list[Ranking]:
    """Return each claim's ranking. A claim's own passages replace retrieval."""
    queries = [claim for claim in claims if not claim.passages]
    rankings = iter(retrieve_and_trace(retriever, queries, context_count) if retriever and queries else [])
    return [
        Ranking.from_user_passages(claim.passages) if claim.passages else next(rankings, Ranking()) for claim in claims
    ]


def retrieve_and_trace(
    retriever: CrossFittedRetriever, claims: Sequence[Claim], context_count: int = 0
) -> list[Ranking]:
    """Rank `claims` and trace their gold passages. The top `context_count` candidates get context windows."""
    corpus, rankings = retriever.corpus, []
    rows = corpus.get_row_indices([id for claim in claims for id in claim.evidences])
    for claim, ranking in zip(claims, retriever.retrieve([claim.remove_gold() for claim in claims]), strict=True):
        gold = tuple(_trace_gold_passage(corpus[rows[id]], rows[id], ranking) for id in claim.evidences)
        rankings.append(replace(add_context_windows(corpus, ranking, context_count), gold=gold))
    return rankings


def _trace_gold_passage(passage: Passage, row: int, ranking: Ranking) -> GoldPassage:
    ranks = {candidate.passage.id: candidate.rank for candidate in ranking.candidates}
    rank = ranks.get(passage.id) or (ranking.rows.index(row) + 1 if row in ranking.rows else None)
    bm25_rank = ranking.bm25_rows.index(row) + 1 if row in ranking.bm25_rows else None
    if passage.id in ranking.evidences:
        return GoldPassage(passage, "cited", rank, bm25_rank)
    return GoldPassage(passage, "ranked too low" if rank else "not retrieved", rank, bm25_rank)
