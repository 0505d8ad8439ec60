from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from claimsift import Claim, Settings
from claimsift.folds import TrainingSet
from claimsift.icl.calibration import Calibrator, has_enough_claims, predict_probabilities
from claimsift.icl.classifier import TrainingRow, fit_estimator, fit_logistic_regression
from claimsift.records import ScoredPrompt

LABELS = ("common", "rare")
CLAIMS = [Claim(str(index), f"Claim {index}", LABELS[index % 2]) for index in range(40)]


def build_prompts(logit, **extra_logits):
    return [ScoredPrompt("", 1, {"common": logit, "rare": 0.0}, {}, (), extra_logits=extra_logits)]


@pytest.fixture(scope="module")
def rows():
    """Logits so biased that their argmax is always `common`."""
    generator = np.random.default_rng(0)
    labels = generator.choice(LABELS, 600, p=[0.85, 0.15]).tolist()
    means = {"common": 9.5, "rare": 8}
    return [
        TrainingRow(build_prompts(generator.normal(means[label])), label, index % 3)
        for index, label in enumerate(labels)
    ]


def fit_calibration(rows, **settings):
    calibrator = Calibrator(SimpleNamespace(), LABELS, Settings(**settings))
    return calibrator.fit(TrainingSet.from_claims(CLAIMS, folds=3, seed=0), rows, ())


def predict_out_of_fold(calibration, rows):
    return np.array([list(predict_probabilities(calibration, row.prompts, row.fold).values()) for row in rows])


def test_fit_logistic_regression_matches_a_scikit_learn_pipeline():
    generator = np.random.default_rng(0)
    features, labels = generator.normal(5, 3, (90, 4)), generator.integers(3, size=90)
    estimator = fit_logistic_regression(features, labels, np.arange(90) % 3, c_grid=[0.5])
    reference = make_pipeline(StandardScaler(), LogisticRegression(C=0.5)).fit(features, labels)
    assert estimator.predict_proba(features) == pytest.approx(reference.predict_proba(features))


def test_calibrator_removes_the_logit_bias(rows):
    assert predict_out_of_fold(fit_calibration(rows), rows).mean(axis=0) == pytest.approx([0.85, 0.15], abs=0.03)


def test_calibrator_predicts_the_rare_label_more_often_for_macro_f1(rows):
    accuracy_count, macro_f1_count = (
        predict_out_of_fold(fit_calibration(rows, objective=objective), rows).argmax(axis=1).sum()
        for objective in ("accuracy", "macro-f1")
    )
    assert macro_f1_count > 1.5 * accuracy_count


def test_calibrator_keeps_a_folds_labels_from_its_own_estimator(rows):
    relabelled = [replace(row, label="rare") if row.fold == 0 else row for row in rows]
    before, after = fit_calibration(rows).fold_estimators, fit_calibration(relabelled).fold_estimators
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_calibrator_sets_the_threshold_that_reaches_target_accuracy(rows):
    calibration = fit_calibration(rows, target_accuracy=0.95)
    probabilities = predict_out_of_fold(calibration, rows)
    is_answered = probabilities.max(axis=1) >= calibration.threshold
    is_correct = np.array(LABELS)[probabilities.argmax(axis=1)] == [row.label for row in rows]
    assert 0.3 < is_answered.mean() < 1
    assert is_correct[is_answered].mean() == pytest.approx(0.955, abs=0.005)


def test_calibrator_warns_of_an_unreachable_target_accuracy(rows, capsys):
    uninformative = [
        replace(row, prompts=build_prompts(1.0), label=LABELS[index % 2]) for index, row in enumerate(rows)
    ]
    assert fit_calibration(uninformative, target_accuracy=0.99).threshold == 1
    assert "target_accuracy=0.99 is not reached" in capsys.readouterr().err


def test_fit_estimator_uses_an_extra_word_that_predicts_the_label(rows):
    informative = [replace(row, prompts=build_prompts(1.0, hint=float(row.label == "rare"))) for row in rows]
    parameters = fit_estimator(informative)
    assert parameters.coefficients[0][parameters.features.index("0:extra:hint")] > 1


@pytest.mark.parametrize(
    ("claims", "labels", "settings", "expected"),
    [
        (CLAIMS, LABELS, {}, True),
        (CLAIMS[:31], LABELS, {}, False),
        (CLAIMS[:20] * 2, LABELS, {}, False),
        (CLAIMS, (*LABELS, "absent"), {}, False),
        (CLAIMS, LABELS, {"calibration_claims": 0}, False),
    ],
)
def test_has_enough_claims_requires_distinct_claims_of_every_label(claims, labels, settings, expected):
    assert has_enough_claims(claims, labels, Settings(**settings)) == expected
