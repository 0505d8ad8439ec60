"""A/B tests: each arm's metrics, its paired comparison with the first (reference) arm, and recommendations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from ..data.labels import normalize_label
from ..deduplication import compute_duplicate_key
from ..errors import InputError
from ..records import Run, Verdict
from .error_analysis import (
    compute_confusion_matrix,
    compute_non_label_probability,
    count_error_causes,
    count_predicted_labels,
    find_top_non_label_tokens,
)
from .metrics import get_gold_passage_ids, is_correct, predict_majority_baseline
from .statistics import (
    SIGNIFICANCE_LEVEL,
    ConfidenceInterval,
    DiscordantCounts,
    MetricSamples,
    apply_holm_correction,
    bootstrap_metrics,
)

MAX_NON_LABEL_PROBABILITY = 0.5
RECOMMENDATIONS_BY_CAUSE = {
    "not retrieved": "no gold passage was retrieved. Try other retrieval settings, such as k1 or b",
    "not read": "a gold passage was retrieved but was not in a prompt. Try passages=5",
    "misjudged": "the prompts contained the required evidence. Try another template or model",
}


@dataclass(frozen=True)
class Arm:
    run: Run  # uniquely named, and restricted to the compared claims, in the same order for all arms
    metric_intervals: dict[str, ConfidenceInterval]

    @property
    def name(self) -> str:
        return self.run.name

    def serialize_metrics(self) -> dict[str, Any]:
        return {"name": self.name} | {name: asdict(interval) for name, interval in self.metric_intervals.items()}

    def to_dict(self) -> dict[str, Any]:
        return self.serialize_metrics() | {
            "label_counts": count_predicted_labels(self.run),
            "recalls": compute_confusion_matrix(self.run).recalls,
            "causes": count_error_causes(self.run),
            "outside_label_words": compute_non_label_probability(self.run),
            "preferred_words": find_top_non_label_tokens(self.run),
            "tokens": self.run.tokens,
            "seconds": self.run.seconds,
        }


@dataclass(frozen=True)
class LabelFlip:
    """A claim whose predicted label differs between the reference arm (`before`) and another arm (`after`)."""

    id: str
    text: str
    gold_label: str | None
    before: str
    after: str
    outcome: str  # "fixed", "broken" or "still wrong"


@dataclass(frozen=True)
class Contrast:
    """The paired comparison of `arm` with the reference arm `against`. Field names are JSON keys.

    Each `*_gap` is the arm's metric minus the reference arm's.
    """

    arm: str
    against: str
    sentence: str = ""  # the conclusion, for display
    evidence_f_gap: ConfidenceInterval | None = None  # None without gold evidence
    # The remaining fields are unset in an evidence-only comparison.
    fixed: int | None = None
    broken: int | None = None
    accuracy_gap: ConfidenceInterval | None = None
    log_loss_gap: ConfidenceInterval | None = None
    p_value: float | None = None
    adjusted_p_value: float | None = None
    significant: bool | None = None
    claims_needed: int | None = None
    flips: tuple[LabelFlip, ...] = field(default=(), repr=False)

    @property
    def is_worse(self) -> bool:
        """Whether the arm is significantly worse in accuracy, log-loss or evidence F."""
        has_lower_accuracy = self.significant and self.accuracy_gap and self.accuracy_gap.value < 0
        has_higher_loss = self.log_loss_gap and round(self.log_loss_gap.low, 3) > 0
        has_lower_f = self.evidence_f_gap and round(self.evidence_f_gap.high, 3) < 0
        return bool(has_lower_accuracy or has_higher_loss or has_lower_f)


@dataclass(frozen=True)
class Comparison:
    """The result of an A/B test. `contrasts` has one item for each arm after the first."""

    runs: tuple[Run, ...]  # the unmodified input runs
    arms: tuple[Arm, ...] = field(repr=False)
    contrasts: tuple[Contrast, ...] = field(repr=False)
    baseline: Arm = field(repr=False)  # the majority baseline; it has no metrics in an evidence-only comparison
    notes: tuple[str, ...] = ()

    @property
    def claim_count(self) -> int:
        return len(self.arms[0].run.verdicts)

    @property
    def labels(self) -> list[str]:
        return list(dict.fromkeys(label for arm in self.arms for label in count_predicted_labels(arm.run)))

    def to_dict(self) -> dict[str, Any]:
        return {
            "claims": self.claim_count,
            "notes": list(self.notes),
            "arms": [arm.to_dict() for arm in self.arms],
            "baseline": self.baseline.serialize_metrics(),
            "contrasts": [asdict(contrast) for contrast in self.contrasts],
        }


def compare_runs(runs: Sequence[Run], seed: int = 0) -> Comparison:
    """Compare `runs` on the labelled claims that they have in common.

    Args:
        runs: The arms; the first is the reference. If any run is evidence-only, only evidence is compared.
        seed: The seed of the bootstrap.

    Returns:
        The metrics of each arm, the majority baseline, and each later arm's contrast with the first.

    Raises:
        InputError: There are fewer than two runs, or no common claim has gold data.
    """
    if len(runs) < 2:
        raise InputError(f"A comparison needs two or more arms, got {len(runs)}. Add a template, config file or run.")
    with_labels = all(run.labels for run in runs)
    aligned = _align_runs(runs if with_labels else [_remove_labels(run) for run in runs], with_labels)
    _, group_ids = np.unique(
        [compute_duplicate_key(verdict.text) for verdict in aligned[0].verdicts], return_inverse=True
    )
    samples = [bootstrap_metrics(run.verdicts, group_ids, seed) for run in aligned]
    if with_labels:
        contrasts = _compare_labels(aligned, samples, group_ids)
        baseline_run = _build_baseline_run(aligned)
        baseline = _build_arm(baseline_run, bootstrap_metrics(baseline_run.verdicts, group_ids, seed))
    else:
        contrasts = _compare_evidence(aligned, samples)
        baseline = Arm(aligned[0], {})
    arms = tuple(map(_build_arm, aligned, samples))
    return Comparison(tuple(runs), arms, tuple(contrasts), baseline, tuple(_generate_notes(runs, group_ids)))


def _build_arm(run: Run, samples: MetricSamples) -> Arm:
    return Arm(run, {name: ConfidenceInterval.from_samples(values) for name, values in samples.items()})


def _build_baseline_run(runs: Sequence[Run]) -> Run:
    """Return the majority baseline of the training labels, or of the gold labels if no run has training data."""
    gold_counts = Counter(str(verdict.gold_label) for verdict in runs[0].verdicts)
    counts = next((run.train_label_counts for run in runs if run.train_label_counts), gold_counts)
    verdicts = predict_majority_baseline(runs[0].verdicts, counts)
    return Run(f"always {verdicts[0].label}", runs[0].labels, verdicts)


def _remove_labels(run: Run) -> Run:
    return replace(run, labels=(), verdicts=tuple(replace(item, label="", probabilities={}) for item in run.verdicts))


def _align_runs(runs: Sequence[Run], with_labels: bool) -> list[Run]:
    """Restrict `runs` to their common claims with gold data, in the first run's order, and make their names unique."""
    # The key includes the text, because auto-generated ids are equal across unrelated files.
    indexes = [{(verdict.id, compute_duplicate_key(verdict.text)): verdict for verdict in run.verdicts} for run in runs]
    common_keys = [key for key in indexes[0] if all(key in index for index in indexes)]
    run_names = ", ".join(run.name for run in runs)
    if not common_keys:
        raise InputError(f"The runs {run_names} have no claims in common. Run them on the same claims.")
    rows = [_merge_gold([index[key] for index in indexes]) for key in common_keys]
    rows = [row for row in rows if (row[0].gold_label is not None if with_labels else row[0].gold)]
    if not rows:
        gold_kind = "labels" if with_labels else "evidence"
        raise InputError(
            f"The common claims of {run_names} have no gold {gold_kind}. Use claims with gold {gold_kind}."
        )
    aligned = []
    name_counts: Counter[str] = Counter()
    for run, verdicts in zip(runs, zip(*rows, strict=True), strict=True):
        name_counts[run.name] += 1
        name = run.name if name_counts[run.name] == 1 else f"{run.name} ({name_counts[run.name]})"
        aligned.append(replace(run, name=name, verdicts=verdicts))
    return aligned


def _merge_gold(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Give all `verdicts` on one claim the first available gold data, in case it was edited between the runs."""
    gold_label = next((verdict.gold_label for verdict in verdicts if verdict.gold_label is not None), None)
    reference = next((verdict for verdict in verdicts if verdict.gold), verdicts[0])
    merged = []
    for verdict in verdicts:
        has_evidence = verdict.candidates or verdict.evidences
        is_gold_different = set(get_gold_passage_ids(verdict)) != set(get_gold_passage_ids(reference))
        gold = reference.gold if has_evidence and is_gold_different else verdict.gold
        merged.append(replace(verdict, gold_label=gold_label, gold=gold))
    return merged


def _generate_notes(runs: Sequence[Run], group_ids: np.ndarray) -> Iterator[str]:
    claim_count, group_count = len(group_ids), group_ids.max() + 1
    if any(len(run.verdicts) != claim_count for run in runs):
        sizes = ", ".join(f"{run.name} has {len(run.verdicts):,}" for run in runs)
        yield (
            f"Compared on the {claim_count:,} labelled claims that the runs have in common ({sizes}). "
            "Tokens and seconds are totals of the complete runs."
        )
    if group_count < claim_count:
        yield f"Duplicate claims count once in the statistics: {group_count:,} of the {claim_count:,} are distinct."
    for run in runs:
        if run.unread_count:
            yield f"{run.name}: {run.unread_count:,} of the claims are unread. Its model cannot represent their text."


def _compare_labels(runs: Sequence[Run], samples: Sequence[MetricSamples], group_ids: np.ndarray) -> Iterator[Contrast]:
    reference, *others = runs
    correct = np.array([list(map(is_correct, run.verdicts)) for run in runs], dtype=int)  # (arms, claims)
    differences = correct[1:] - correct[0]
    counts = [DiscordantCounts.from_differences(row, group_ids) for row in differences]
    p_values = [arm_counts.compute_p_value() for arm_counts in counts]
    adjusted_p_values = apply_holm_correction(p_values)
    for index, run in enumerate(others):
        intervals = _compute_differences(samples[index + 1], samples[0])
        significant = adjusted_p_values[index] < SIGNIFICANCE_LEVEL
        contrast = Contrast(
            arm=run.name,
            against=reference.name,
            evidence_f_gap=intervals.get("evidence_f"),
            fixed=int((differences[index] > 0).sum()),
            broken=int((differences[index] < 0).sum()),
            accuracy_gap=intervals["accuracy"],
            log_loss_gap=intervals.get("log_loss"),
            p_value=p_values[index],
            adjusted_p_value=adjusted_p_values[index],
            significant=significant,
            claims_needed=None if significant else counts[index].estimate_sample_size(SIGNIFICANCE_LEVEL / len(others)),
            flips=tuple(_find_flips(reference, run)),
        )
        sentence = f"{run.name} against {reference.name}: {_describe_accuracy(contrast, counts[index])}."
        for title, interval in (("log-loss", contrast.log_loss_gap), ("evidence F", contrast.evidence_f_gap)):
            if description := _describe_difference(title, interval):
                sentence += f" Its {description}."
        yield replace(contrast, sentence=sentence)


def _compare_evidence(runs: Sequence[Run], samples: Sequence[MetricSamples]) -> Iterator[Contrast]:
    for run, run_samples in zip(runs[1:], samples[1:], strict=True):
        interval = _compute_differences(run_samples, samples[0]).get("evidence_f")
        description = _describe_difference("evidence F", interval) or "no detectable difference in evidence F"
        yield Contrast(run.name, runs[0].name, f"{run.name} against {runs[0].name}: {description}.", interval)


def _compute_differences(samples: MetricSamples, reference: MetricSamples) -> dict[str, ConfidenceInterval]:
    common_names = samples.keys() & reference.keys()
    return {name: ConfidenceInterval.from_samples(samples[name] - reference[name]) for name in common_names}


def _find_flips(reference: Run, run: Run) -> Iterator[LabelFlip]:
    for before, after in zip(reference.verdicts, run.verdicts, strict=True):
        if normalize_label(before.label) != normalize_label(after.label):
            flip_outcome = "fixed" if is_correct(after) else "broken" if is_correct(before) else "still wrong"
            yield LabelFlip(before.id, before.text, before.gold_label, before.label, after.label, flip_outcome)


def _describe_accuracy(contrast: Contrast, counts: DiscordantCounts) -> str:
    if contrast.significant:
        direction = "more" if counts.better > counts.worse else "less"
        return (
            f"significantly {direction} accurate ({contrast.fixed:,} fixed, {contrast.broken:,} broken, "
            f"adjusted p = {contrast.adjusted_p_value:.2g})"
        )
    if not contrast.flips:
        return "no detectable difference; all predicted labels are equal"
    if contrast.claims_needed is None:
        return "no detectable difference; it fixes as many distinct claims as it breaks"
    return f"no detectable difference; a difference of this size requires about {contrast.claims_needed:,} claims"


def _describe_difference(metric_title: str, interval: ConfidenceInterval | None) -> str:
    """Return "" if `interval` contains 0. The wording is tentative, as it has no multiple-comparison correction."""
    if interval is None or round(interval.low, 3) <= 0 <= round(interval.high, 3):
        return ""
    return f"{metric_title} appears {'lower' if interval.value < 0 else 'higher'}, by {abs(interval.value):.3f}"


def generate_recommendations(comparison: Comparison) -> Iterator[str]:
    """Yield suggestions for the next experiment. An evidence-only comparison has none."""
    if not comparison.labels:
        return
    for arm in comparison.arms:
        probability = compute_non_label_probability(arm.run)
        if probability is not None and probability > MAX_NON_LABEL_PROBABILITY:
            tokens = ", ".join(map(repr, find_top_non_label_tokens(arm.run)))
            yield (
                f"{arm.name}: {probability:.0%} of the probability mass is outside the label words. The top non-label "
                f"tokens are {tokens}. Use them as label words, or end the prompt where the answer should begin."
            )
    best_arm = max(comparison.arms, key=lambda arm: arm.metric_intervals["accuracy"].value)
    if best_arm.metric_intervals["accuracy"].low <= comparison.baseline.metric_intervals["accuracy"].value:
        yield (
            f"No arm is significantly more accurate than “{comparison.baseline.name}”. "
            "Try `claimsift tune`, or more training claims."
        )
    if any(contrast.significant for contrast in comparison.contrasts):
        yield from _generate_error_recommendations(best_arm)
    else:
        arms_with_loss = [arm for arm in comparison.arms if "log_loss" in arm.metric_intervals]
        best_arm = min(arms_with_loss, key=lambda arm: arm.metric_intervals["log_loss"].value, default=best_arm)
        yield from _generate_error_recommendations(best_arm)
        yield "No accuracy difference is significant. Select by log-loss, or increase the sample size with --limit."


def _generate_error_recommendations(arm: Arm) -> Iterator[str]:
    predicted_counts = count_predicted_labels(arm.run)
    gold_labels = compute_confusion_matrix(arm.run).recalls
    if unpredicted_labels := [label for label in gold_labels if not predicted_counts.get(label)]:
        yield f"{arm.name} never predicts {' or '.join(unpredicted_labels)}. Try objective=macro-f1."
    cause_counts = Counter(count_error_causes(arm.run))
    for cause, count in cause_counts.most_common(1):
        if cause in RECOMMENDATIONS_BY_CAUSE:
            recommendation = RECOMMENDATIONS_BY_CAUSE[cause]
            yield f"In {count:,} of the {cause_counts.total():,} errors of {arm.name}, {recommendation}."
