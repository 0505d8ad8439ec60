"""Predict labels from the zero-shot distribution, interpolated with a regression if there are a few train claims."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from statistics import fmean

import numpy as np
from scipy.special import expit, softmax

from ...data.labels import is_not_enough_info
from ...records import Calibration, Candidate, Demonstration, LogisticModel, Passage, ScoredPrompt
from ..classifier import C_GRID, TrainingRow, fit_logistic_regression, split_folds
from ..features import LabelProbabilities, compute_probabilities, extract_features
from ..prompting import PromptInput
from ..stances import has_stance_labels, select_stance_prompts
from .aggregation import (
    RELEVANCE_SLOPE,
    aggregate_passages,
    compute_debiased_log_probabilities,
    compute_gated_stances,
)

LABEL_SMOOTHING = 0.01  # Spread over all labels, so that none is certain or impossible.
MASKED_LOGIT = -1e4  # The intercept of a label that no train claim has.
INTERPOLATION_GRID = (0.0, 0.25, 0.5, 0.75, 0.9, 1.0)
PRIOR_CLAIM_COUNT = 8  # With n train claims, the zero-shot distribution has a weight of at least 8 / (n + 8).
MIN_RELEVANCE_QUANTILE = 0.1
MAX_OFF_TOPIC_SHIFT = 0.6

# Content-free passages, each with an entailed, a contradicted and an unrelated claim. The usual "N/A" is unsuitable:
# its correct answer is "unknown", so calibrating on it would suppress that answer.
CONTENT_FREE_CLAIMS = {
    "X is Y.": ("X is Y.", "X is not Y.", "Z is W."),
    "Something happened.": ("Something happened.", "Nothing happened.", "Someone is somewhere."),
}
CONTENT_FREE_WEIGHT = 0.5  # Six prompts estimate a bias only roughly.

Prompts = Sequence[ScoredPrompt]


@dataclass(frozen=True)
class TrainingArrays:
    """Labelled claims, one for each row."""

    features: np.ndarray
    zero_shot: np.ndarray  # (claims, labels)
    labels: np.ndarray  # Indices into the columns of `zero_shot`.
    folds: np.ndarray

    def __getitem__(self, mask: np.ndarray) -> "TrainingArrays":
        return TrainingArrays(self.features[mask], self.zero_shot[mask], self.labels[mask], self.folds[mask])


def predict_probabilities(calibration: Calibration, prompts: Prompts, fold: int | None) -> LabelProbabilities:
    """Return the label distribution. A train claim uses the model of its `fold`, and a new claim the mean of all."""
    models = [calibration.models[fold]] if fold in calibration.models else list(calibration.models.values())
    probabilities = zero_shot = _predict_zero_shot(calibration, prompts)
    if models:
        features = _extract_feature_vector(calibration, prompts)
        predictions = [predict_interpolated(model, features, zero_shot) for model in models]
        if any(prompt.has_relevance_prompts for prompt in prompts):
            predictions = [
                _shift_to_not_enough_info(prediction, zero_shot, calibration.labels, prompts, model.min_relevance)
                for prediction, model in zip(predictions, models, strict=True)
            ]
        probabilities = np.mean(predictions, axis=0)
    smoothed = (1 - calibration.label_smoothing) * probabilities + calibration.label_smoothing / len(probabilities)
    return dict(zip(calibration.labels, smoothed.tolist(), strict=True))


def build_content_free_inputs(examples: Sequence[Demonstration]) -> list[PromptInput]:
    return [
        PromptInput("content-free", claim, (Candidate(Passage("content-free", passage), 1),), tuple(examples))
        for passage, claims in CONTENT_FREE_CLAIMS.items()
        for claim in claims
    ]


def compute_logit_biases(content_free_prompts: Prompts) -> dict[str, float]:
    """Return the offsets that partly cancel one template's mean log-probabilities on content-free prompts."""
    mean = np.mean([compute_debiased_log_probabilities(prompt) for prompt in content_free_prompts], axis=0)
    return dict(zip(content_free_prompts[0].logits, (-CONTENT_FREE_WEIGHT * mean).tolist(), strict=True))


def fit_fold_models(calibration: Calibration, claims: Sequence[TrainingRow], objective: str) -> Calibration:
    """Return `calibration` with an interpolated model for each fold, fitted on the other folds."""
    rows = TrainingArrays(
        np.array([_extract_feature_vector(calibration, claim.prompts) for claim in claims]),
        np.array([_predict_zero_shot(calibration, claim.prompts) for claim in claims]),
        np.array([calibration.labels.index(claim.label) for claim in claims]),
        np.array([claim.fold for claim in claims]),
    )
    relevances = np.array([_compute_mean_relevance(claim.prompts) for claim in claims], dtype=float)
    models = {}
    for fold in np.unique(rows.folds).tolist():
        train_relevances = relevances[(rows.folds != fold) & ~np.isnan(relevances)]
        min_relevance = float(np.quantile(train_relevances, MIN_RELEVANCE_QUANTILE)) if len(train_relevances) else None
        models[fold] = replace(fit_interpolated(rows[rows.folds != fold], objective), min_relevance=min_relevance)
    return replace(calibration, kind="train", models=models)


def fit_interpolated(rows: TrainingArrays, objective: str) -> LogisticModel:
    """Fit a logistic regression, and choose its weight against the zero-shot distribution on held-out folds."""
    model, best_c = _fit_regression(rows, C_GRID)
    held_out = rows.zero_shot.copy()
    for train, test in split_folds(rows.folds):
        split_model, _ = _fit_regression(rows[train], [best_c])
        held_out[test] = predict_interpolated(split_model, rows.features[test], rows.zero_shot[test])

    def compute_log_likelihood(weight: float) -> float:
        probabilities = weight * held_out + (1 - weight) * rows.zero_shot
        return np.log(probabilities[np.arange(len(rows.labels)), rows.labels] + 1e-3).sum()

    claim_count = len(rows.labels)
    weight = max(INTERPOLATION_GRID, key=compute_log_likelihood) * claim_count / (claim_count + PRIOR_CLAIM_COUNT)
    bias = np.array(model.bias)
    if objective == "macro-f1":  # Replace train's label prior with a uniform one.
        bias -= np.log(np.bincount(rows.labels, minlength=len(bias)) + 1)
    return replace(model, bias=bias.tolist(), interpolation_weight=weight)


def predict_interpolated(model: LogisticModel, features: np.ndarray, zero_shot: np.ndarray) -> np.ndarray:
    """Interpolate `model` with `zero_shot`. A label that train lacks keeps its zero-shot probability."""
    fitted = softmax(features @ np.array(model.weights).T + model.bias, axis=-1)
    unseen = np.where(np.array(model.bias) <= MASKED_LOGIT, zero_shot, 0)
    fitted = unseen + fitted * (1 - unseen.sum(axis=-1, keepdims=True))
    return model.interpolation_weight * fitted + (1 - model.interpolation_weight) * zero_shot


def _fit_regression(rows: TrainingArrays, c_grid: Sequence[float]) -> tuple[LogisticModel, float]:
    """Return the model, and the `C` that it was fitted with."""
    label_count, seen_labels = rows.zero_shot.shape[1], np.unique(rows.labels)
    weights, bias = np.zeros((label_count, rows.features.shape[1])), np.full(label_count, MASKED_LOGIT)
    bias[seen_labels] = 0
    if len(seen_labels) < 2:
        return LogisticModel(weights.tolist(), bias.tolist()), c_grid[0]
    estimator = fit_logistic_regression(rows.features, rows.labels, rows.folds, c_grid=c_grid)
    fitted_labels = seen_labels[-len(estimator.coef_) :]  # A binary estimator has one row, for the second label.
    weights[fitted_labels], bias[fitted_labels] = estimator.coef_, estimator.intercept_
    return LogisticModel(weights.tolist(), bias.tolist()), estimator.C


def _predict_zero_shot(calibration: Calibration, prompts: Prompts) -> np.ndarray:
    """Aggregate the passages' stances if there are any, else average the prompts. A label without a word gets 0."""
    labels, logit_biases = calibration.labels, calibration.logit_biases
    if select_stance_prompts(prompts) and has_stance_labels(labels):
        stances = compute_gated_stances(prompts, logit_biases)
        if not stances:
            return np.array([is_not_enough_info(label) for label in labels], dtype=float)
        aggregated = aggregate_passages([stance.probabilities for stance in stances])
        probabilities = np.array([aggregated.get(label, 0) for label in labels])
        return probabilities / probabilities.sum() if probabilities.sum() else np.full(len(labels), 1 / len(labels))
    by_label: dict[str, list[float]] = {label: [] for label in labels}
    for prompt in prompts:
        log_probabilities = compute_debiased_log_probabilities(prompt, logit_biases)
        for name, log_probability in zip(prompt.logits, log_probabilities, strict=True):
            by_label.setdefault(name, []).append(log_probability)
    return softmax([fmean(by_label[label] or [MASKED_LOGIT]) for label in labels])


def _extract_feature_vector(calibration: Calibration, prompts: Prompts) -> np.ndarray:
    selected = []
    for _, members in groupby(prompts, lambda prompt: prompt.template):
        selected += _select_decisive_prompts(list(members), calibration.passages)
    return np.array(list(extract_features(selected).values()))


def _select_decisive_prompts(prompts: Prompts, max_passages: int | None) -> list[ScoredPrompt]:
    """Return the prompts of the `max_passages` most decisive passages, with one excerpt of each."""
    excerpts: dict[tuple[str, ...], str] = {}
    for prompt in sorted(prompts, key=_compute_indecision):
        excerpts.setdefault(prompt.passages, prompt.excerpt)
    selected: set[tuple[tuple[str, ...], str]] = set()
    passage_count = 0
    for passage_ids, excerpt in excerpts.items():
        passage_count += len(passage_ids)
        if not selected or max_passages is None or passage_count <= max_passages:
            selected.add((passage_ids, excerpt))
    return [prompt for prompt in prompts if (prompt.passages, prompt.excerpt) in selected]


def _compute_indecision(prompt: ScoredPrompt) -> float:
    probabilities = compute_probabilities(prompt)
    neutral_label = next(filter(is_not_enough_info, probabilities), None)
    return probabilities[neutral_label] if neutral_label else -max(probabilities.values())


def _compute_mean_relevance(prompts: Prompts) -> float | None:
    """Return the mean log-odds that retrieved passages are on topic, or that user-provided ones are relevant."""
    scores = [prompt.relevance if prompt.topic_log_odds is None else prompt.topic_log_odds for prompt in prompts]
    known_scores = [score for score in scores if score is not None]
    return fmean(known_scores) if known_scores else None


def _shift_to_not_enough_info(
    fitted: np.ndarray, zero_shot: np.ndarray, labels: Sequence[str], prompts: Prompts, min_relevance: float | None
) -> np.ndarray:
    """Move up to `MAX_OFF_TOPIC_SHIFT` of `fitted` to NOT_ENOUGH_INFO as relevance falls below `min_relevance`."""
    one_hot = np.array([is_not_enough_info(label) for label in labels], dtype=float)
    if not one_hot.any():
        return fitted
    relevance = _compute_mean_relevance(prompts)
    on_topic = 0.0
    if relevance is not None and min_relevance is not None:
        on_topic = float(expit(RELEVANCE_SLOPE * (relevance - min_relevance)))
    neutral = float(zero_shot @ one_hot)
    agreement = neutral**RELEVANCE_SLOPE / (neutral**RELEVANCE_SLOPE + (1 - neutral) ** RELEVANCE_SLOPE)
    shift = MAX_OFF_TOPIC_SHIFT * (1 - on_topic) * agreement
    return (1 - shift) * fitted + shift * one_hot
