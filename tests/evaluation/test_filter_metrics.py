import json

import pytest

from claimsift.evaluation.filter_metrics import score_filter


def test_score_filter_uses_contradicted_as_positive_class_and_an_inclusive_threshold():
    scores = score_filter([0.1, 0.6, 0.7, 0.5, 0.9], [False, False, False, True, True], threshold=0.5)
    assert scores["confusion_matrix"] == [[1, 2], [0, 2]]
    values = [scores[name] for name in ("precision", "recall", "f1", "roc_auc", "pr_auc", "majority_accuracy")]
    assert values == pytest.approx([0.5, 1, 2 / 3, 2 / 3, 0.75, 0.6])
    assert {len(series) for series in scores["pr_curve"].values()} == {5}
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores


@pytest.mark.parametrize("gold_class", [True, False])
def test_score_filter_omits_ranking_metrics_for_a_single_class(gold_class):
    scores = score_filter([0.2, 0.8], [gold_class, gold_class], threshold=0.5)
    assert scores["accuracy"] == 0.5
    assert not {"roc_auc", "pr_auc", "pr_curve"} & scores.keys()


def test_score_filter_returns_no_scores_for_empty_input():
    assert score_filter([], [], threshold=0.5) == {}
