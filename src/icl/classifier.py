"""The label classifier: a multinomial logistic regression on pooled label-word logits, and nothing else.

Given enough train claims, a label is the argmax of `predict_probabilities`.
"""

import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..records import Calibration, EstimatorParameters, ScoredPrompt
from .features import EXTRA_WORD_POOLING, LabelProbabilities, extract_features

if TYPE_CHECKING:
    from sklearn.linear_model import LogisticRegression

C_GRID = (0.003, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0)  # Inverse L2 regularization strength, on standardized features.
OPTIONAL_SCALE_GRID = (0.0, 0.3, 1.0)  # For the extra label words; 0 leaves them out.
INNER_SPLIT_COUNT = 3


@dataclass(frozen=True)
class TrainingRow:
    """A train claim's scored prompts. In an off-topic row, they show passages that are unrelated to the claim."""

    prompts: Sequence[ScoredPrompt]
    label: str
    fold: int
    is_off_topic: bool = False


def fit_estimator(rows: Sequence[TrainingRow], objective: str = "accuracy") -> EstimatorParameters:
    """Fit the classifier on `rows`. The objective `macro-f1` weights all labels equally."""
    feature_rows = [extract_features(row.prompts) for row in rows]
    names = tuple(feature_rows[0])
    features = np.array([[feature_row[name] for name in names] for feature_row in feature_rows])
    labels, folds = np.array([row.label for row in rows]), np.array([row.fold for row in rows])
    class_weight = None
    if objective == "macro-f1":
        counts = Counter(row.label for row in rows if not row.is_off_topic)
        class_weight = {label: counts.total() / (len(counts) * count) for label, count in counts.items()}
    is_optional = np.array([name.split(":")[1] == EXTRA_WORD_POOLING for name in names])
    estimator = fit_logistic_regression(features, labels, folds, is_optional=is_optional, class_weight=class_weight)
    return EstimatorParameters(
        names, tuple(estimator.classes_.tolist()), estimator.coef_.tolist(), estimator.intercept_.tolist()
    )


def fit_logistic_regression(
    features: np.ndarray,
    labels: np.ndarray,
    folds: np.ndarray,
    *,
    c_grid: Sequence[float] = C_GRID,
    is_optional: np.ndarray | None = None,
    class_weight: dict[str, float] | None = None,
) -> "LogisticRegression":
    """Return a regression on unscaled `features`, with `C` chosen by cross-validation over `folds`.

    The same search chooses a scale from `OPTIONAL_SCALE_GRID` for the columns where `is_optional` is true.
    """
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import Pipeline
    from sklearn.preprocessing import FunctionTransformer, StandardScaler

    column_scales = [np.ones(features.shape[1])]
    if is_optional is not None and is_optional.any():
        column_scales = [np.where(is_optional, scale, 1.0) for scale in OPTIONAL_SCALE_GRID]
    pipeline = Pipeline(
        [
            ("standardize", StandardScaler()),
            ("scale", FunctionTransformer(_scale_columns, kw_args={"scales": column_scales[0]})),
            ("regress", LogisticRegression(C=c_grid[0], class_weight=class_weight, max_iter=1000)),
        ]
    )
    grid = {"regress__C": c_grid, "scale__kw_args": [{"scales": scales} for scales in column_scales]}
    splits = [split for split in split_folds(folds) if len(set(labels[split[0]])) > 1]
    with warnings.catch_warnings(), threadpool_limits(1, user_api="blas"):
        warnings.filterwarnings("ignore", "The number of unique classes")  # Many rare labels are still labels.
        if splits and len(c_grid) * len(column_scales) > 1:
            search = GridSearchCV(pipeline, grid, scoring=_compute_log_likelihood, cv=splits, refit=False)
            pipeline.set_params(**search.fit(features, labels).best_params_)
        pipeline.fit(features, labels)

    # Fold the two linear transforms into the coefficients, so that one estimator is all that a run stores.
    scaler, estimator = pipeline["standardize"], pipeline["regress"]
    estimator.coef_ = estimator.coef_ * pipeline["scale"].kw_args["scales"] / scaler.scale_
    estimator.intercept_ = estimator.intercept_ - estimator.coef_ @ scaler.mean_
    return estimator


def split_folds(folds: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the train and test indices of up to `INNER_SPLIT_COUNT` splits that keep each fold whole."""
    groups = np.unique(folds, return_inverse=True)[1] % INNER_SPLIT_COUNT
    splits = [(np.flatnonzero(groups != group), np.flatnonzero(groups == group)) for group in np.unique(groups)]
    return [split for split in splits if len(split[0])]


def build_estimator(parameters: EstimatorParameters) -> "LogisticRegression":
    """Restore the fitted scikit-learn estimator. Runs store its parameters as JSON, never as a pickle."""
    from sklearn.linear_model import LogisticRegression

    estimator = LogisticRegression()
    estimator.classes_ = np.array(parameters.classes)
    estimator.coef_, estimator.intercept_ = np.array(parameters.coefficients), np.array(parameters.intercepts)
    return estimator


def predict_probabilities(
    calibration: Calibration, prompts: Sequence[ScoredPrompt], fold: int | None
) -> LabelProbabilities:
    """Return the label distribution. A train claim uses the estimator that was fitted without its `fold`."""
    assert calibration.estimator
    parameters = calibration.estimator if fold is None else calibration.fold_estimators.get(fold, calibration.estimator)
    return dict.fromkeys(calibration.labels, 0.0) | predict_with_estimator(parameters, prompts)


def predict_with_estimator(parameters: EstimatorParameters, prompts: Sequence[ScoredPrompt]) -> LabelProbabilities:
    features = extract_features(prompts)
    (probabilities,) = build_estimator(parameters).predict_proba([[features[name] for name in parameters.features]])
    return dict(zip(parameters.classes, probabilities.tolist(), strict=True))


def _scale_columns(features: np.ndarray, scales: np.ndarray) -> np.ndarray:
    return features * scales


def _compute_log_likelihood(estimator: Any, features: np.ndarray, labels: np.ndarray) -> float:
    """Unlike scikit-learn's `neg_log_loss`, this accepts a label that is absent from the training split."""
    probabilities = (estimator.predict_proba(features) * (labels[:, None] == estimator.classes_)).sum(axis=1)
    return float(np.log(probabilities + 1e-3).mean())
