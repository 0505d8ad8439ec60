"""Evidence, classification and calibration metrics of predictions and runs.

The metrics use NumPy only: the CLI must start without importing scikit-learn, and the bootstrap recomputes them
thousands of times. The tests compare them with scikit-learn's.
"""

import math
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self

import numpy as np

from ..data.labels import normalize_label
from ..errors import InputError
from ..records import Claim, Prediction, Run, Verdict

Scores = dict[str, Any]  # JSON-serializable values by metric name; metrics that do not apply are omitted
PredictionPairs = Sequence[tuple[Prediction, Claim]]
OfficialScorer = Callable[[PredictionPairs, bool], Scores]  # the flag is False for evidence-only predictions
CONFIDENCE_BIN_COUNT = 10
METRIC_TITLES = {
    "evidence_f": "Evidence F-score (F)",
    "accuracy": "Accuracy (A)",
    "harmonic_mean": "Harmonic mean (H)",
    "macro_f1": "Macro-F1",
    "mcc": "MCC",
    "log_loss": "Log-loss",
    "answered_accuracy": "Accuracy excluding abstentions",
    "document_mrr": "Document MRR",
    "fever_score": "FEVER score",
    "evidence_f1": "Evidence F1",
    "abstract_f1": "Abstract F1",
    "abstract_label_only_f1": "Abstract label only F1",
    "sentence_f1": "Sentence F1",
    "sentence_selection_f1": "Sentence selection F1",
    "roc_auc": "ROC-AUC",
    "pr_auc": "PR-AUC",
}


def deduplicate_labels(labels: Iterable[str | None]) -> tuple[str, ...]:
    """Return the distinct labels, in the order and spelling of their first occurrence."""
    spellings: dict[str, str] = {}
    for label in dict.fromkeys(labels):
        if label is not None:
            spellings.setdefault(normalize_label(label), label)
    return tuple(spellings.values())


def encode_labels(values: Iterable[str | None], labels: Sequence[str]) -> np.ndarray:
    """Return the index of each value in `labels`. None is encoded as `len(labels)`."""
    indices = {normalize_label(label): index for index, label in enumerate(labels)}
    return np.array([len(labels) if value is None else indices[normalize_label(value)] for value in values], dtype=int)


@dataclass(frozen=True)
class ConfusionMatrix:
    """Claim counts by gold label (rows) and predicted label (columns)."""

    labels: tuple[str, ...]
    counts: np.ndarray  # (labels, labels + 1); the last column counts claims without a prediction

    @classmethod
    def from_labels(
        cls, gold: Sequence[str | None], predicted: Sequence[str | None], label_order: Sequence[str] = ()
    ) -> Self:
        labels = deduplicate_labels([*label_order, *gold, *predicted])
        return cls.from_indices(encode_labels(gold, labels), encode_labels(predicted, labels), labels)

    @classmethod
    def from_indices(cls, gold: np.ndarray, predicted: np.ndarray, labels: tuple[str, ...]) -> Self:
        row_count, column_count = len(labels), len(labels) + 1
        counts = np.bincount(gold * column_count + predicted, minlength=row_count * column_count)
        return cls(labels, counts.reshape(row_count, column_count))

    @property
    def square_counts(self) -> np.ndarray:
        return self.counts[:, :-1]

    @property
    def gold_counts(self) -> np.ndarray:
        return self.counts.sum(axis=1)

    @property
    def row_normalized(self) -> np.ndarray:
        return self.square_counts / np.maximum(self.gold_counts[:, None], 1)

    @property
    def recalls(self) -> dict[str, float]:
        """The recall of each label that occurs in the gold labels."""
        rows = zip(self.labels, self.counts.diagonal(), self.gold_counts, strict=True)
        return {label: float(correct / total) for label, correct, total in rows if total}

    @property
    def accuracy(self) -> float:
        return safe_divide(self.counts.trace(), self.counts.sum())

    @property
    def macro_f1(self) -> float:
        """The mean F1 of the labels that are gold or predicted at least once."""
        denominators = self.gold_counts + self.square_counts.sum(axis=0)
        is_present = denominators > 0
        return float(np.mean(2 * self.counts.diagonal()[is_present] / denominators[is_present]))

    @property
    def mcc(self) -> float:
        """The Matthews correlation coefficient."""
        counts = self.counts.astype(float)
        total, gold, predicted = counts.sum(), counts.sum(axis=1), counts.sum(axis=0)
        covariance = counts.trace() * total - gold @ predicted[:-1]
        return safe_divide(covariance, math.sqrt((total**2 - gold @ gold) * (total**2 - predicted @ predicted)))


@dataclass(frozen=True)
class ConfidenceBin:
    claim_count: int
    mean_confidence: float
    accuracy: float


def score_predictions(
    predictions: Sequence[Prediction],
    gold: Sequence[Claim],
    *,
    subset: bool = False,
    official_scorer: OfficialScorer | None = None,
) -> Scores:
    """Score `predictions` against the claims in `gold` with the same ids.

    F is averaged over claims with gold evidence, and label metrics over claims with a gold label. An abstention
    is scored by its most probable label, except in `answered_accuracy`.

    Args:
        predictions: Predicted labels, evidence, or both.
        gold: Claims with gold labels, gold evidence, or both.
        subset: Skip gold claims without a prediction. By default they count as incorrect and as `missing`.
        official_scorer: Computes additional dataset-specific metrics.

    Returns:
        The applicable metrics, and the counts `claims` and `missing`.

    Raises:
        InputError: No claim is left to score, or no metric applies.
    """
    by_id = {prediction.id: prediction for prediction in predictions}
    pairs = [(by_id.get(claim.id, Prediction(claim.id)), claim) for claim in gold if claim.id in by_id or not subset]
    if not pairs:
        raise InputError("No prediction has the id of a gold claim. Pass the gold claims that were predicted.")
    with_labels = not predictions or any(item.label is not None or item.abstained for item in predictions)
    scores = _score_pairs(pairs, with_labels)
    if not scores:
        raise InputError("The gold claims have no labels or evidence to score the predictions. Pass labelled claims.")
    if official_scorer:
        scores |= official_scorer(pairs, with_labels)
    return scores | {"claims": len(pairs), "missing": sum(claim.id not in by_id for _, claim in pairs)}


def score_run(run: Run) -> Scores:
    """Score `run` against the gold labels and evidence in its verdicts. Return `{}` if no metric applies."""
    pairs = [_build_pair(verdict) for verdict in run.verdicts if verdict.gold_label is not None or verdict.gold]
    scores = _score_pairs(pairs, with_labels=bool(run.labels))
    if not scores:
        return {}
    if not run.labels and any(item.passage.document for verdict in run.verdicts for item in verdict.candidates):
        scores["document_mrr"] = compute_document_mrr(run.verdicts)
    if verdicts := [verdict for verdict in get_labelled_verdicts(run) if verdict.probabilities]:
        scores["log_loss"] = fmean(map(compute_log_loss, verdicts))
        scores["calibration_error"] = compute_calibration_error(verdicts)
        if any(run.train_label_counts.values()):
            baseline = predict_majority_baseline(verdicts, run.train_label_counts)
            scores["majority_accuracy"] = fmean(map(is_correct, baseline))
            scores["prior_log_loss"] = fmean(map(compute_log_loss, baseline))
    return scores | {"claims": len(pairs)}


def get_labelled_verdicts(run: Run) -> list[Verdict]:
    """Return the verdicts that have both a predicted label and a gold label."""
    return [verdict for verdict in run.verdicts if verdict.label and verdict.gold_label is not None]


def is_correct(verdict: Verdict) -> bool:
    return verdict.gold_label is not None and normalize_label(verdict.label) == normalize_label(verdict.gold_label)


def get_majority_label(label_frequencies: Mapping[str, int]) -> str:
    return max(label_frequencies, key=label_frequencies.__getitem__)


def predict_majority_baseline(verdicts: Iterable[Verdict], label_frequencies: Mapping[str, int]) -> tuple[Verdict, ...]:
    """Return verdicts on the same claims with the majority label, and the class prior as probabilities."""
    total = sum(label_frequencies.values())
    prior = {label: count / total for label, count in label_frequencies.items()}
    label = get_majority_label(label_frequencies)
    return tuple(Verdict(item.id, item.text, label, prior, gold_label=item.gold_label) for item in verdicts)


def get_gold_passage_ids(verdict: Verdict) -> tuple[str, ...]:
    return tuple(gold.passage.id for gold in verdict.gold)


def get_document_id(passage_id: str) -> str:
    return passage_id.rsplit(":", 1)[0]


def compute_evidence_f(predicted_ids: Collection[str], gold_ids: Collection[str]) -> float:
    """Return one claim's F-score. As in the course's scorer, a duplicate in `predicted_ids` lowers precision."""
    match_count = sum(passage_id in predicted_ids for passage_id in gold_ids)
    return compute_harmonic_mean(safe_divide(match_count, len(predicted_ids)), safe_divide(match_count, len(gold_ids)))


def compute_document_mrr(verdicts: Sequence[Verdict]) -> float:
    """Return the mean reciprocal rank of the first gold document, over the claims with gold evidence."""
    reciprocal_ranks = [_compute_reciprocal_rank(verdict) for verdict in verdicts if verdict.gold]
    return safe_divide(sum(reciprocal_ranks), len(reciprocal_ranks))


def compute_log_loss(verdict: Verdict) -> float:
    """Return the negative log-probability of the gold label, clipped as in scikit-learn to stay finite."""
    probability = get_label_probability(verdict.gold_label or "", verdict.probabilities)
    return -math.log(max(probability, sys.float_info.epsilon))


def compute_confidence_bins(verdicts: Sequence[Verdict]) -> list[ConfidenceBin]:
    """Group labelled `verdicts` into equal-width confidence bins, and return the non-empty bins."""
    confidences = np.array([verdict.confidence for verdict in verdicts])
    correct = np.array([is_correct(verdict) for verdict in verdicts])
    bin_indices = np.digitize(confidences, np.linspace(0, 1, CONFIDENCE_BIN_COUNT + 1)[1:-1], right=True)
    masks = [bin_indices == index for index in np.unique(bin_indices)]
    return [ConfidenceBin(int(mask.sum()), confidences[mask].mean(), correct[mask].mean()) for mask in masks]


def compute_calibration_error(verdicts: Sequence[Verdict]) -> float:
    """Return the expected calibration error (ECE) of the predicted label's probability."""
    bins = compute_confidence_bins(verdicts)
    return float(sum(item.claim_count * abs(item.mean_confidence - item.accuracy) for item in bins) / len(verdicts))


def _compute_reciprocal_rank(verdict: Verdict) -> float:
    passage_ids = get_gold_passage_ids(verdict)
    gold_ids = {*passage_ids, *map(get_document_id, passage_ids)}
    # A passage without a document counts as a separate document.
    document_ids = dict.fromkeys(item.passage.document or item.passage.id for item in verdict.candidates)
    return next((1 / rank for rank, document_id in enumerate(document_ids, 1) if document_id in gold_ids), 0.0)


def _build_pair(verdict: Verdict) -> tuple[Prediction, Claim]:
    return (
        Prediction(verdict.id, label=verdict.label, evidences=verdict.evidences, abstained=verdict.abstained),
        Claim(verdict.id, verdict.text, verdict.gold_label, get_gold_passage_ids(verdict)),
    )


def _score_pairs(pairs: PredictionPairs, with_labels: bool) -> Scores:
    scores: Scores = {}
    f_scores = [compute_evidence_f(item.evidences, claim.evidences) for item, claim in pairs if claim.evidences]
    if f_scores:
        scores["evidence_f"] = fmean(f_scores)
    pairs = [(prediction, claim) for prediction, claim in pairs if claim.label is not None]
    if not with_labels or not pairs:
        return scores
    confusion = _build_confusion_matrix(pairs)
    scores["accuracy"] = confusion.accuracy
    if f_scores:
        scores["harmonic_mean"] = compute_harmonic_mean(scores["evidence_f"], confusion.accuracy)
    scores |= {"macro_f1": confusion.macro_f1, "mcc": confusion.mcc}
    if any(prediction.abstained for prediction, _ in pairs):
        answered = [(item, claim) for item, claim in pairs if item.label is not None and not item.abstained]
        scores["coverage"] = len(answered) / len(pairs)
        if answered:
            scores["answered_accuracy"] = _build_confusion_matrix(answered).accuracy
    return scores


def _build_confusion_matrix(pairs: PredictionPairs) -> ConfusionMatrix:
    return ConfusionMatrix.from_labels([claim.label for _, claim in pairs], [item.label for item, _ in pairs])


def get_metric_title(metric_name: str) -> str:
    return METRIC_TITLES.get(metric_name, metric_name.replace("_", " ").capitalize())


def safe_divide(numerator: float, denominator: float) -> float:
    """Return the quotient, or 0 if `denominator` is 0, as the reference scorers do."""
    return float(numerator / denominator) if denominator else 0.0


def compute_harmonic_mean(first: float, second: float) -> float:
    return safe_divide(2 * first * second, first + second)


def get_label_probability(label: str, probabilities: Mapping[str, float]) -> float:
    """Return the total probability of all spellings of `label`."""
    key = normalize_label(label)
    return sum(probability for name, probability in probabilities.items() if normalize_label(name) == key)
