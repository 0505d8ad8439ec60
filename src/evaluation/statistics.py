"""Bootstrap confidence intervals and significance tests.

Duplicate claims are not independent, so every function takes `group_ids`, which maps each claim to its group of
duplicates, and treats a group as one observation.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist
from typing import Self

import numpy as np

from ..records import Verdict
from .metrics import (
    ConfusionMatrix,
    compute_evidence_f,
    compute_harmonic_mean,
    compute_log_loss,
    deduplicate_labels,
    encode_labels,
    get_gold_passage_ids,
    safe_divide,
)

RESAMPLE_COUNT = 2000
INTERVAL_PERCENTILES = (2.5, 97.5)
SIGNIFICANCE_LEVEL = 0.05
STATISTICAL_POWER = 0.8

MetricSamples = dict[str, np.ndarray]  # by metric name: the point estimate, then one value per resample


@dataclass(frozen=True)
class ConfidenceInterval:
    """A point estimate with its 95% percentile bootstrap interval."""

    value: float
    low: float
    high: float

    @classmethod
    def from_samples(cls, samples: np.ndarray) -> Self:
        """`samples[0]` is the point estimate, and `samples[1:]` are the values on the resamples."""
        low, high = np.percentile(samples[1:], INTERVAL_PERCENTILES)
        return cls(float(samples[0]), float(low), float(high))

    def format_bounds(self, format_spec: str) -> str:
        return f"[{self.low:{format_spec}}, {self.high:{format_spec}}]"

    def __format__(self, format_spec: str) -> str:
        return f"{self.value:{format_spec}} {self.format_bounds(format_spec)}"


def generate_resamples(group_ids: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    """Yield all row indices, then the row indices of `RESAMPLE_COUNT` cluster bootstrap resamples."""
    generator = np.random.default_rng(seed)
    rows, group_count = np.arange(len(group_ids)), group_ids.max() + 1
    yield rows
    for _ in range(RESAMPLE_COUNT):
        draw_counts = np.bincount(generator.integers(group_count, size=group_count), minlength=group_count)
        yield rows.repeat(draw_counts[group_ids])


def bootstrap_metrics(verdicts: Sequence[Verdict], group_ids: np.ndarray, seed: int) -> MetricSamples:
    """Return the samples of F, accuracy, macro-F1, H and log-loss, where they apply.

    Either all `verdicts` have a label and a gold label, or none has a label. The resamples depend only on
    `group_ids` and `seed`, so the samples of two runs on the same claims are paired.
    """
    f_scores = np.array([compute_evidence_f(item.evidences, get_gold_passage_ids(item)) for item in verdicts])
    has_gold_evidence = np.array([bool(verdict.gold) for verdict in verdicts])
    verdicts = [verdict for verdict in verdicts if verdict.label]
    gold_labels = [verdict.gold_label for verdict in verdicts]
    predicted_labels = [verdict.label for verdict in verdicts]
    labels = deduplicate_labels([*gold_labels, *predicted_labels])
    gold, predicted = encode_labels(gold_labels, labels), encode_labels(predicted_labels, labels)
    losses = np.array([compute_log_loss(verdict) for verdict in verdicts if verdict.probabilities])

    def score_rows(rows: np.ndarray) -> dict[str, float]:
        scores = {}
        if has_gold_evidence.any():
            scores["evidence_f"] = safe_divide(f_scores[rows].sum(), has_gold_evidence[rows].sum())
        if labels:
            confusion = ConfusionMatrix.from_indices(gold[rows], predicted[rows], labels)
            scores |= {"accuracy": confusion.accuracy, "macro_f1": confusion.macro_f1}
            if "evidence_f" in scores:
                scores["harmonic_mean"] = compute_harmonic_mean(scores["evidence_f"], confusion.accuracy)
        if len(losses):
            scores["log_loss"] = losses[rows].mean()
        return scores

    samples = [score_rows(rows) for rows in generate_resamples(group_ids, seed)]
    return {name: np.array([sample[name] for sample in samples]) for name in samples[0]}


@dataclass(frozen=True)
class DiscordantCounts:
    """The numbers of claim groups on which an arm is more and less accurate than the reference arm."""

    better: int
    worse: int
    total: int

    @classmethod
    def from_differences(cls, differences: np.ndarray, group_ids: np.ndarray) -> Self:
        """`differences` has one value per claim: 1 if the arm fixes it, -1 if the arm breaks it, otherwise 0."""
        group_sums = np.bincount(group_ids, weights=differences)
        return cls(int((group_sums > 0).sum()), int((group_sums < 0).sum()), len(group_sums))

    def compute_p_value(self) -> float:
        """Return the p-value of the exact two-sided McNemar test."""
        from scipy import stats  # too slow to import at CLI start-up

        discordant_count = self.better + self.worse
        return float(stats.binomtest(self.better, discordant_count).pvalue) if discordant_count else 1.0

    def estimate_sample_size(self, alpha: float) -> int | None:
        """Return the claim count that detects the observed difference with `STATISTICAL_POWER`; None if it is 0.

        Uses Connor's formula (Biometrics 43, 1987), with a continuity correction because the test is exact.
        The result is rounded up to two significant digits.
        """
        difference = abs(self.better - self.worse) / self.total
        if not difference:
            return None
        discordance = (self.better + self.worse) / self.total
        z_alpha, z_power = map(NormalDist().inv_cdf, (1 - alpha / 2, STATISTICAL_POWER))
        numerator = z_alpha * math.sqrt(discordance) + z_power * math.sqrt(discordance - difference**2)
        sample_size = max(numerator**2 / difference**2 + 2 / difference, self.total + 1)
        step = 10 ** max(math.floor(math.log10(sample_size)) - 1, 0)
        return math.ceil(sample_size / step) * step


def apply_holm_correction(p_values: Sequence[float]) -> list[float]:
    """Return Holm-adjusted `p_values`, in the same order, to control the family-wise error rate."""
    order = np.argsort(p_values)
    adjusted = np.maximum.accumulate(np.take(p_values, order) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)[np.argsort(order)].tolist()
