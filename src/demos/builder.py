"""Build each claim's demonstrations from train: the shared examples, then the selector's choices."""

import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from statistics import median

from ..errors import InputError
from ..folds import PerFold, TrainingSet
from ..progress import logger
from ..records import Claim, Demonstration, Passage
from .selectors import ExtractTerms, Selector, interleave_labels


class DemonstrationBuilder:
    """Cross-fits `selector`, so that a train claim or its duplicate gets no selected claim from its own fold."""

    def __init__(
        self, selector: Selector, extract_terms: ExtractTerms, *, count: int, example_count: int, seed: int
    ) -> None:
        self._selector, self._extract_terms = selector, extract_terms
        self._count, self._example_count, self._seed = count, example_count, seed
        self._override: Sequence[Demonstration] | None = None

    def fit(self, train: TrainingSet, gold_passages: Mapping[str, Passage], labels: Collection[str]) -> None:
        """Choose `examples` and fit the selector, on the train claims whose label is in `labels`."""
        claims = [claim for claim in train.claims if claim.label in labels]
        available = self._build_demonstrations(claims, gold_passages)
        if train.claims and not available:
            logger.warning("The template has no word for any label in train, so its prompts contain no demonstrations.")
        # Reversed, because a calibration sample is drawn from the start of train's seeded order.
        self.examples = select_shared_examples(available[::-1], self._example_count, self._seed)
        example_ids = {example.id for example in self.examples}
        selectable = [demonstration for demonstration in available if demonstration.id not in example_ids]
        self._selectors = PerFold(self._selector, train.folds)
        self._selectors.fit(selectable, lambda selector, demonstrations: selector.fit(demonstrations))

    def copy_with(self, demonstrations: Sequence[Demonstration]) -> "DemonstrationBuilder":
        """Return a copy that uses `demonstrations` instead of the selector's choices."""
        builder = copy(self)
        builder._override = demonstrations
        return builder

    def select(self, claim: Claim) -> tuple[Demonstration, ...]:
        examples = [example for example in self.examples if example.duplicate_key != claim.duplicate_key]
        if self._override is not None:
            return *examples, *self._override
        selected = list(self._selectors.get_stage(claim).select(claim, self._count))
        if not all(isinstance(demonstration, Demonstration) for demonstration in selected):
            raise InputError(f"{type(self._selector).__name__}.select must return demonstrations that fit received.")
        return *examples, *(
            demonstration for demonstration in selected if demonstration.duplicate_key != claim.duplicate_key
        )

    def _build_demonstrations(
        self, claims: Iterable[Claim], gold_passages: Mapping[str, Passage]
    ) -> list[Demonstration]:
        """Deduplicate `claims`. The most similar gold passage comes first, since a prompt may show only one."""
        demonstrations: dict[str, Demonstration] = {}
        for claim in claims:
            terms = set(self._extract_terms(claim.text))
            passages = claim.passages or [gold_passages[id] for id in claim.evidences if id in gold_passages]
            texts = [passage.text_with_title for passage in passages]
            texts.sort(key=lambda text: -len(terms.intersection(self._extract_terms(text))))
            demonstration = Demonstration(claim.id, claim.text, str(claim.label), evidence=tuple(texts))
            demonstrations.setdefault(claim.duplicate_key, demonstration)
        return list(demonstrations.values())


def select_shared_examples(available: Sequence[Demonstration], count: int, seed: int) -> list[Demonstration]:
    """Return up to `count` examples, balanced across labels, preferring short ones, in a seeded order.

    They take at most a quarter of `available` and half of any label, which leaves enough claims for calibration.
    """
    lengths = [len(example.text) + sum(map(len, example.evidence[:1])) for example in available]
    median_length = median([0, *lengths])
    short_first = sorted(range(len(available)), key=lambda index: lengths[index] > median_length)
    indices_by_label = defaultdict(list)
    for index in short_first:
        indices_by_label[available[index].label].append(index)
    eligible = {index for indices in indices_by_label.values() for index in indices[: len(indices) // 2]}
    selected = interleave_labels(available, filter(eligible.__contains__, short_first))
    selected = selected[: min(count, len(available) // 4)]
    random.Random(seed).shuffle(selected)
    return [replace(available[index], shared=True) for index in selected]
