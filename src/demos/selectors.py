"""Selectors choose which labelled claims a prompt shows. The template decides how they are shown."""

import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import chain, zip_longest
from math import log
from typing import Protocol

import numpy as np
from rank_bm25 import BM25Plus

from ..records import Claim, Demonstration

ExtractTerms = Callable[[str], list[str]]

DIVERSITY_POOL_SIZE = 50
REDUNDANCY_PENALTY = 2


class Selector(Protocol):
    """Chooses each claim's demonstrations. Pass an instance as `Verifier(selector=...)`."""

    def fit(self, demonstrations: Sequence[Demonstration]) -> object:
        """Index the available demonstrations. A separate copy of the selector is fitted without each fold of train.

        Args:
            demonstrations: The labelled train claims, each with the texts of its gold passages.
        """

    def select(self, claim: Claim, count: int) -> Sequence[Demonstration]:
        """Choose demonstrations for one claim.

        Args:
            claim: The claim, without its label and gold evidence.
            count: The `demonstrations` setting.

        Returns:
            Demonstrations that `fit` received, in prompt order: the last is next to the claim. Any other result
            makes the calling command raise `InputError`.
        """


class SimilarSelector:
    """Selects the nearest train claims by BM25. The other built-in selectors override only `choose_indices`."""

    USES_SIMILARITY = True

    def __init__(self, extract_terms: ExtractTerms, seed: int) -> None:
        self._extract_terms, self._seed = extract_terms, seed

    def fit(self, demonstrations: Sequence[Demonstration]) -> None:
        self._demonstrations = demonstrations
        self._terms = [self._extract_terms(demonstration.text) or [""] for demonstration in demonstrations]
        # Okapi's idf is zero or negative in a small collection; that of BM25Plus is always positive.
        self._index = BM25Plus(self._terms, delta=0) if demonstrations else None

    def select(self, claim: Claim, count: int) -> list[Demonstration]:
        if not (self._index and count):
            return []
        terms = list(dict.fromkeys(self._extract_terms(claim.text)))
        scores = self._index.get_scores(terms)
        ranking = np.argsort(-scores, kind="stable").tolist()
        total_idf = sum(self._index.idf.get(term, log(len(self._demonstrations) + 1)) for term in terms)
        closeness = np.minimum(scores / total_idf, 1) if self.USES_SIMILARITY and total_idf else np.ones(len(scores))
        return [
            replace(self._demonstrations[index], similarity=float(scores[index]), closeness=float(closeness[index]))
            for index in reversed(self.choose_indices(claim, ranking, scores, count))
        ]

    def choose_indices(self, claim: Claim, ranking: list[int], scores: np.ndarray, count: int) -> list[int]:
        """Return `count` demonstration indices, best first. `ranking` holds all indices by descending `scores`."""
        return ranking[:count]

    def _interleave_labels(self, indices: Iterable[int], count: int) -> list[int]:
        return interleave_labels(self._demonstrations, indices)[:count]


class BalancedSelector(SimilarSelector):
    """Selects the nearest train claim of each label, round-robin."""

    def choose_indices(self, claim: Claim, ranking: list[int], scores: np.ndarray, count: int) -> list[int]:
        return sorted(self._interleave_labels(ranking, count), key=lambda index: -scores[index])


class DiverseSelector(SimilarSelector):
    """Selects by maximal marginal relevance: similar to the claim, and dissimilar to those already selected."""

    def choose_indices(self, claim: Claim, ranking: list[int], scores: np.ndarray, count: int) -> list[int]:
        pool = ranking[: max(count, DIVERSITY_POOL_SIZE)]
        terms = {index: set(self._terms[index]) for index in pool}
        max_score = float(scores.max(initial=1e-9))
        selected: list[int] = []

        def compute_marginal_relevance(index: int) -> float:
            jaccard = [len(terms[index] & terms[other]) / len(terms[index] | terms[other]) for other in selected]
            return float(scores[index]) / max_score - REDUNDANCY_PENALTY * max(jaccard, default=0)

        while pool and len(selected) < count:
            selected.append(max(pool, key=compute_marginal_relevance))
            pool.remove(selected[-1])
        return selected


class RandomSelector(SimilarSelector):
    """Draws a sample that is seeded by the claim's text."""

    USES_SIMILARITY = False

    def choose_indices(self, claim: Claim, ranking: list[int], scores: np.ndarray, count: int) -> list[int]:
        return random.Random(f"{self._seed} {claim.duplicate_key}").sample(
            range(len(ranking)), min(count, len(ranking))
        )


class FixedSelector(SimilarSelector):
    """Selects the same demonstrations for every claim, round-robin over the labels."""

    USES_SIMILARITY = False

    def choose_indices(self, claim: Claim, ranking: list[int], scores: np.ndarray, count: int) -> list[int]:
        return self._interleave_labels(range(len(ranking)), count)


SELECTORS = {
    "similar": SimilarSelector,
    "balanced": BalancedSelector,
    "diverse": DiverseSelector,
    "random": RandomSelector,
    "fixed": FixedSelector,
}


def interleave_labels(demonstrations: Sequence[Demonstration], indices: Iterable[int]) -> list[int]:
    """Reorder `indices` round-robin: the first of each label, then the second of each, and so on."""
    indices_by_label = defaultdict(list)
    for index in indices:
        indices_by_label[demonstrations[index].label].append(index)
    return [index for index in chain.from_iterable(zip_longest(*indices_by_label.values())) if index is not None]
