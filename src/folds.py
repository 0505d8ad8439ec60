"""Seeded sampling and cross-validation folds. Both ignore file order, and duplicate claims share a fold."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from copy import deepcopy
from dataclasses import astuple, dataclass
from typing import Generic, TypeVar

from .errors import InputError
from .file_io import compute_hash
from .records import Claim, Demonstration

Stage = TypeVar("Stage")
Example = TypeVar("Example", Claim, Demonstration)


class Folds:
    """Assigns each train claim a fold by a hash of its text, so that adding a claim reassigns no other."""

    def __init__(self, claims: Iterable[Claim], count: int, seed: int) -> None:
        self._folds = {
            claim.duplicate_key: int(compute_hash(seed, claim.duplicate_key), 16) % count for claim in claims
        }
        self.fold_numbers = sorted(set(self._folds.values()))

    def get_fold(self, claim: Claim | Demonstration) -> int | None:
        """Return the fold of a train claim or its duplicate, and None for any other claim."""
        return self._folds.get(claim.duplicate_key)

    def __getitem__(self, train_claim: Claim) -> int:
        return self._folds[train_claim.duplicate_key]


@dataclass(frozen=True)
class TrainingSet:
    """The labelled claims, in a seeded order that is independent of their order in the files."""

    claims: list[Claim]
    also_fit: list[Claim]  # They train the retriever and the classifier, but are never demonstrations.
    folds: Folds

    @classmethod
    def from_claims(
        cls, claims: Sequence[Claim], also_fit: Sequence[Claim] = (), *, folds: int, seed: int
    ) -> "TrainingSet":
        return cls(
            shuffle_claims(claims, seed), shuffle_claims(also_fit, seed), Folds([*claims, *also_fit], folds, seed)
        )

    @property
    def all_claims(self) -> list[Claim]:
        return self.claims + self.also_fit

    @property
    def label_counts(self) -> dict[str, int]:
        return dict(Counter(claim.label for claim in self.claims if claim.label))

    @property
    def key(self) -> str:
        """A hash of the claims and their folds."""
        claims = [(astuple(claim), self.folds[claim]) for claim in self.all_claims]
        return compute_hash(claims, len(self.claims))


class PerFold(Generic[Stage]):
    """Cross-fits `stage`: one copy is fitted without each fold, and one on all folds, for new claims."""

    def __init__(self, stage: Stage, folds: Folds) -> None:
        self._folds = folds
        self._copies = {fold: _clone_stage(stage) for fold in [*folds.fold_numbers, None]}

    def fit(self, train: Sequence[Example], fit_stage: Callable[[Stage, list[Example]], object]) -> None:
        folds = [self._folds.get_fold(example) for example in train]
        for held_out_fold, stage in self._copies.items():
            fit_stage(stage, [example for example, fold in zip(train, folds, strict=True) if fold != held_out_fold])

    def get_stage(self, claim: Claim) -> Stage:
        return self._copies[self._folds.get_fold(claim)]

    def group_claims_by_fold(self, claims: Iterable[Claim]) -> list[tuple[Stage, list[Claim]]]:
        claims_by_fold = defaultdict(list)
        for claim in claims:
            claims_by_fold[self._folds.get_fold(claim)].append(claim)
        return [(self._copies[fold], fold_claims) for fold, fold_claims in claims_by_fold.items()]


def _clone_stage(stage: Stage) -> Stage:
    """Return a deep copy. There is no shallow fallback, because shared state would leak gold between folds."""
    name = type(stage).__name__
    try:
        clone = deepcopy(stage)
    except Exception as error:
        raise InputError(
            f"{name} cannot be deep-copied for each fold ({error}). Create the uncopyable object in {name}.fit, "
            "or keep it in a module-level variable that holds no training data."
        ) from error
    if clone is stage:
        raise InputError(f"deepcopy returns the same {name}, so all folds would share it. Return a new instance.")
    return clone


def shuffle_claims(claims: Iterable[Claim], seed: int) -> list[Claim]:
    return sorted(claims, key=lambda claim: _compute_sort_key(claim, seed))


def sample_claims(claims: Sequence[Claim], size: int | None, seed: int) -> list[Claim]:
    """Return a sample stratified by label, in input order. A larger sample contains every smaller one."""
    label_totals = Counter(claim.label for claim in claims)
    label_counts: Counter[str | None] = Counter()
    quantiles = {}  # By index: the claim's relative position among the shuffled claims of its label.
    for index, claim in sorted(enumerate(claims), key=lambda pair: _compute_sort_key(pair[1], seed)):
        quantiles[index] = label_counts[claim.label] / label_totals[claim.label]
        label_counts[claim.label] += 1
    selected_indices = set(sorted(quantiles, key=quantiles.__getitem__)[:size])
    return [claim for index, claim in enumerate(claims) if index in selected_indices]


def _compute_sort_key(claim: Claim, seed: int) -> tuple[str, str]:
    return compute_hash(seed, claim.duplicate_key), claim.id
