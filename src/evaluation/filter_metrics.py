"""Binary classification metrics of the factuality filter. The positive class is "contradicted"."""

from collections.abc import Sequence

import numpy as np
from sklearn import metrics

from .metrics import Scores


def score_filter(
    probabilities: Sequence[float],
    contradicted: Sequence[bool],
    threshold: float,
    is_dropped: Sequence[bool] | None = None,
) -> Scores:
    """Score `is_dropped`, by default `probability >= threshold`, against the gold labels in `contradicted`.

    ROC-AUC, PR-AUC and the precision-recall curve are omitted unless both classes occur.
    """
    if not len(contradicted):
        return {}
    gold = np.asarray(contradicted, dtype=bool)
    predicted = np.asarray(probabilities) >= threshold if is_dropped is None else np.asarray(is_dropped)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        gold, predicted, average="binary", zero_division=0
    )
    has_both_classes = gold.any() and not gold.all()
    return {
        "accuracy": float(metrics.accuracy_score(gold, predicted)),
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(f1),
        **(_compute_ranking_metrics(gold, probabilities) if has_both_classes else {}),
        "majority_accuracy": float(max(gold.mean(), 1 - gold.mean())),
        "contradicted_share": float(gold.mean()),
        "threshold": float(threshold),
        "rows": len(gold),
        "confusion_matrix": metrics.confusion_matrix(gold, predicted, labels=[False, True]).tolist(),
    }


def _compute_ranking_metrics(gold: np.ndarray, probabilities: Sequence[float]) -> Scores:
    precision, recall, thresholds = metrics.precision_recall_curve(gold, probabilities)
    return {
        "roc_auc": float(metrics.roc_auc_score(gold, probabilities)),
        # Average precision, because trapezoidal interpolation overestimates the area under this curve.
        "pr_auc": float(metrics.average_precision_score(gold, probabilities)),
        "pr_curve": {
            # The last point of the curve, at recall 0, has no threshold.
            "precision": precision[:-1].tolist(),
            "recall": recall[:-1].tolist(),
            "thresholds": thresholds.tolist(),
        },
    }
