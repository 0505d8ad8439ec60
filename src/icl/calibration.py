"""Fit the map from label-word logits to label probabilities, and apply it.

This module chooses between the learned classifier and, for jobs without enough train claims, the zero-shot
aggregation. It imports `zero_shot` only in the second case.
"""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from ..config import DEFAULT_PASSAGE_COUNT, Settings
from ..data.labels import is_not_enough_info
from ..errors import InputError
from ..folds import TrainingSet, sample_claims
from ..progress import logger
from ..records import Calibration, Claim, Demonstration, ScoredPrompt, Stance
from . import classifier
from .classifier import TrainingRow
from .features import LabelProbabilities
from .prompt_scoring import PromptScorer
from .stances import compute_stances

MIN_CLASSIFIER_CLAIMS = 32  # Distinct train claims.
MIN_CALIBRATION_CLAIMS = 16
MIN_ANSWERED_CLAIMS = 10  # For an estimate of the accuracy above a confidence threshold.
CLAIMS_PER_OFF_TOPIC_ROW = 8


def has_enough_claims(claims: Sequence[Claim], labels: Collection[str], settings: Settings) -> bool:
    """Return whether the train claims suffice to fit the classifier: there are enough, and they cover `labels`."""
    return (
        len({claim.duplicate_key for claim in claims}) >= MIN_CLASSIFIER_CLAIMS
        and {claim.label for claim in claims} >= set(labels)
        and (settings.calibration_claims is None or settings.calibration_claims >= MIN_CALIBRATION_CLAIMS)
    )


def predict_probabilities(
    calibration: Calibration, prompts: Sequence[ScoredPrompt], fold: int | None
) -> LabelProbabilities:
    """Return a claim's label distribution. `fold` is that of a train claim, and None for a new claim."""
    if calibration.estimator:
        return classifier.predict_probabilities(calibration, prompts, fold)
    from .zero_shot import calibration as zero_shot

    return zero_shot.predict_probabilities(calibration, prompts, fold)


def predict_stances(calibration: Calibration, prompts: Sequence[ScoredPrompt]) -> list[Stance]:
    """Return each passage's stance, for display."""
    if calibration.estimator and not any(
        prompt.has_relevance_prompts or prompt.null_evidence_offsets for prompt in prompts
    ):
        return compute_stances(prompts)
    from .zero_shot.aggregation import compute_gated_stances

    return compute_gated_stances(prompts, calibration.logit_biases)


class Calibrator:
    """Chooses the train claims to calibrate on, and fits a `Calibration` on their scored prompts."""

    def __init__(self, scorer: PromptScorer, labels: Sequence[str], settings: Settings) -> None:
        self._scorer, self._labels, self._settings = scorer, tuple(labels), settings
        self.off_topic_label = next(filter(is_not_enough_info, labels), None)

    def uses_classifier(self, train: TrainingSet) -> bool:
        return has_enough_claims(train.all_claims, self._labels, self._settings)

    def select_claims(
        self, train: TrainingSet, examples: Sequence[Demonstration], size: int | None = None
    ) -> list[Claim]:
        """Return a seeded sample of `size` train claims, by default `calibration_claims`, without `examples`."""
        labelled = [claim for claim in train.all_claims if claim.label in self._labels]
        claims = sample_claims(labelled, size or self._settings.calibration_claims, self._settings.seed)
        example_keys = {example.duplicate_key for example in examples}
        return [claim for claim in claims if claim.duplicate_key not in example_keys]

    def select_off_topic_claims(self, claims: Sequence[Claim]) -> list[Claim]:
        """Return those of `claims` that are also to be paired with unrelated passages."""
        count = len(claims) // CLAIMS_PER_OFF_TOPIC_ROW if self.off_topic_label else 0
        return sample_claims(claims, count, self._settings.seed)

    def fit(self, train: TrainingSet, rows: Sequence[TrainingRow], examples: Sequence[Demonstration]) -> Calibration:
        """Fit on `rows`, which is empty if there are too few train claims to calibrate on."""
        settings = self._settings
        calibration = Calibration(
            "train",
            self._labels,
            passages=settings.passages or DEFAULT_PASSAGE_COUNT,
            passage_threshold=settings.passage_threshold,
        )
        claim_rows = [row for row in rows if not row.is_off_topic]
        folds = sorted({row.fold for row in rows})
        rows_without = {fold: [row for row in rows if row.fold != fold] for fold in folds}
        has_two_labels = [len({row.label for row in other_rows}) > 1 for other_rows in rows_without.values()]
        if rows and self.uses_classifier(train) and all(has_two_labels):
            calibration = replace(
                calibration,
                estimator=classifier.fit_estimator(rows, settings.objective),
                fold_estimators={
                    fold: classifier.fit_estimator(rows_without[fold], settings.objective) for fold in folds
                },
            )
        else:
            calibration = self._fit_zero_shot(calibration, train, claim_rows, examples)
        if settings.target_accuracy is None:
            return calibration
        return replace(calibration, threshold=_find_threshold(calibration, claim_rows, settings.target_accuracy))

    def _fit_zero_shot(
        self,
        calibration: Calibration,
        train: TrainingSet,
        rows: Sequence[TrainingRow],
        examples: Sequence[Demonstration],
    ) -> Calibration:
        from .zero_shot import calibration as zero_shot

        if not rows:
            self._validate_without_train(train)
        logit_biases = []
        for builder, scorer in zip(self._scorer.builders, self._scorer.scorers, strict=True):
            biases = {}
            if builder.template.header.blank is None:  # Otherwise the null-evidence prompt measures the bias.
                scores = PromptScorer([builder], [scorer]).score_claims(zero_shot.build_content_free_inputs(examples))
                biases = zero_shot.compute_logit_biases([prompt for claim in scores for prompt in claim.prompts])
            logit_biases.append(biases)
        calibration = replace(
            calibration,
            kind="content-free" if any(logit_biases) else "none",
            logit_biases=logit_biases,
            label_smoothing=zero_shot.LABEL_SMOOTHING,
        )
        return zero_shot.fit_fold_models(calibration, rows, self._settings.objective) if rows else calibration

    def _validate_without_train(self, train: TrainingSet) -> None:
        requirement = f"at least {MIN_CALIBRATION_CLAIMS} train claims besides the shared examples"
        if len(self._scorer.answer_names & set(self._labels)) < 2:
            raise InputError(
                f"{self._scorer.builders[0].template.path}: has no words for the labels {', '.join(self._labels)}. "
                f"Add them under [words], or pass {requirement}."
            )
        if self._settings.target_accuracy is not None:
            raise InputError(f"--target-accuracy requires {requirement}. Pass them, or use --min-confidence.")
        if train.claims:
            logger.warning(f"The verdicts are not calibrated on train, which requires {requirement}.")


def _find_threshold(calibration: Calibration, rows: Sequence[TrainingRow], target_accuracy: float) -> float:
    """Return the lowest confidence above which the out-of-fold accuracy on `rows` reaches `target_accuracy`."""
    distributions = [predict_probabilities(calibration, row.prompts, row.fold) for row in rows]
    confidences = np.array([max(distribution.values()) for distribution in distributions])
    labels = np.array([max(distribution, key=distribution.__getitem__) for distribution in distributions])
    is_correct = labels == [row.label for row in rows]
    order = np.argsort(-confidences, kind="stable")
    answered_counts = np.arange(1, len(rows) + 1)
    accuracies = np.where(answered_counts >= MIN_ANSWERED_CLAIMS, np.cumsum(is_correct[order]) / answered_counts, 0)
    if not (accuracies >= target_accuracy).any():
        logger.warning(
            f"target_accuracy={target_accuracy} is not reached at any confidence: the highest accuracy on train claims "
            f"is {accuracies.max():.3f}. Every verdict is marked as an abstention."
        )
        return 1.0
    return float(confidences[order][accuracies >= target_accuracy][-1])
