from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from claimsift.data.labels import FACT_LABELS, STANCES
from claimsift.icl.classifier import TrainingRow
from claimsift.icl.zero_shot.aggregation import aggregate_passages, aggregate_sentences
from claimsift.icl.zero_shot.calibration import LABEL_SMOOTHING, fit_fold_models, predict_probabilities
from claimsift.records import Calibration, ScoredPrompt

LABELS = ("common", "rare", "unseen")


def normalize_weights(weights):
    return {label: weight / sum(weights) for label, weight in zip(FACT_LABELS, weights, strict=True)}


WEIGHTS = st.lists(st.floats(0.01, 1), min_size=4, max_size=4, unique=True)
DISTRIBUTIONS = st.lists(WEIGHTS.map(normalize_weights), min_size=1, max_size=5)
SEEDED = settings(derandomize=True, max_examples=200, database=None)


def fit_calibration(rows, labels, objective="accuracy"):
    return fit_fold_models(Calibration("none", labels, passages=3, label_smoothing=LABEL_SMOOTHING), rows, objective)


def build_stance_prompts(*distributions, relevance=2.0, topic_log_odds=None):
    fields = {
        "is_stance_prompt": True,
        "has_relevance_prompts": True,
        "relevance": relevance,
        "topic_log_odds": topic_log_odds,
    }
    return [
        ScoredPrompt("", 1, dict(zip(STANCES, np.log(distribution), strict=True)), {}, (), (f"p{index}",), **fields)
        for index, distribution in enumerate(distributions)
    ]


def predict_out_of_fold(calibration, rows):
    return np.array([list(predict_probabilities(calibration, row.prompts, row.fold).values()) for row in rows])


def get_label(distribution):
    return max(distribution, key=distribution.get)


@pytest.fixture(scope="module")
def biased_rows():
    """Logits so biased that their argmax is always `common`."""
    generator = np.random.default_rng(0)
    rows = []
    for index, label in enumerate(generator.choice(LABELS[:2], 600, p=[0.85, 0.15]).tolist()):
        logits = {"common": generator.normal(9.5 if label == "common" else 8), "rare": 0.0}
        rows.append(TrainingRow([ScoredPrompt("", 1, logits, {}, ())], label, index % 3))
    return rows


@pytest.fixture(scope="module")
def two_label_rows():
    """Claims that are all supported or refuted, with mostly correct stances."""
    generator = np.random.default_rng(0)
    rows = []
    for index, side in enumerate(generator.integers(2, size=90)):
        distributions = generator.dirichlet([3 - 2 * side, 1 + 2 * side, 0.5], 3)
        rows.append(
            TrainingRow(build_stance_prompts(*distributions, relevance=generator.normal(2)), STANCES[side], index % 5)
        )
    return rows


@SEEDED
@given(DISTRIBUTIONS)
def test_aggregate_passages_is_normalized_and_idempotent(distributions):
    assert sum(aggregate_passages(distributions).values()) == pytest.approx(1)
    assert aggregate_passages(distributions[:1] * 20) == pytest.approx(distributions[0])


@SEEDED
@given(DISTRIBUTIONS)
@example([normalize_weights([0.45, 0.35, 0.15, 0.05]), normalize_weights([0.48, 0.1, 0.37, 0.05])])
def test_aggregate_sentences_supports_a_claim_exactly_if_every_sentence_is_supported(distributions):
    sentence_labels, label = set(map(get_label, distributions)), get_label(aggregate_sentences(distributions))
    assert label in sentence_labels
    assert (label == "SUPPORTS") == (sentence_labels == {"SUPPORTS"})


def test_fit_fold_models_removes_the_logit_bias(biased_rows):
    probabilities = predict_out_of_fold(fit_calibration(biased_rows, LABELS), biased_rows)
    assert probabilities.mean(axis=0) == pytest.approx([0.85, 0.15, 0], abs=0.03)


def test_fit_fold_models_predicts_the_rare_label_more_often_for_macro_f1(biased_rows):
    accuracy_count, macro_f1_count = (
        predict_out_of_fold(fit_calibration(biased_rows, LABELS, objective), biased_rows).argmax(axis=1).sum()
        for objective in ("accuracy", "macro-f1")
    )
    assert macro_f1_count > 1.5 * accuracy_count


def test_fit_fold_models_keeps_a_folds_labels_from_its_own_model(biased_rows):
    relabelled = [replace(row, label="rare") if row.fold == 0 else row for row in biased_rows]
    before, after = (fit_calibration(rows, LABELS, "macro-f1").models for rows in (biased_rows, relabelled))
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_predict_probabilities_makes_no_label_certain_or_impossible(biased_rows):
    for rows in (biased_rows, [replace(row, label="common") for row in biased_rows]):
        probabilities = predict_out_of_fold(fit_calibration(rows, LABELS), rows)
        assert 0.001 < probabilities.min() < probabilities.max() < 0.999


def test_predict_probabilities_keeps_the_zero_shot_probability_of_a_label_that_train_lacks(two_label_rows):
    calibration = fit_calibration(two_label_rows, STANCES)
    probabilities = predict_probabilities(calibration, build_stance_prompts([0.1, 0.2, 0.7]), None)
    assert probabilities["NOT_ENOUGH_INFO"] == pytest.approx(0.7, abs=0.1)


@pytest.mark.parametrize("seed", range(5))
def test_predict_probabilities_keeps_a_clear_stance_despite_noisy_labels(two_label_rows, seed):
    rows = two_label_rows[:20]
    shuffled_labels = np.random.default_rng(seed).permutation([row.label for row in rows]).tolist()
    rows[14:] = [replace(row, label=label) for row, label in zip(rows[14:], shuffled_labels[14:], strict=True)]
    calibration = fit_calibration(rows, STANCES)
    assert predict_probabilities(calibration, build_stance_prompts(*[[0.96, 0.02, 0.02]] * 3), None)["SUPPORTS"] > 0.5
    assert predict_probabilities(calibration, build_stance_prompts(*[[0.02, 0.96, 0.02]] * 3), None)["REFUTES"] > 0.5


def test_predict_probabilities_returns_not_enough_info_below_min_relevance(two_label_rows):
    rows = [replace(row, label="NOT_ENOUGH_INFO") for row in two_label_rows[:9]] + two_label_rows[9:]
    calibration, distributions = fit_calibration(rows, STANCES), [[0.98, 0.01, 0.01]] * 3
    relevant, irrelevant = (build_stance_prompts(*distributions, relevance=relevance) for relevance in (2, -2))
    assert predict_probabilities(calibration, relevant, None)["SUPPORTS"] > 0.7
    assert predict_probabilities(calibration, irrelevant, None)["NOT_ENOUGH_INFO"] > 0.5


def test_predict_probabilities_ignores_neutral_passages_beyond_the_fitted_count(two_label_rows):
    calibration = fit_calibration(two_label_rows, STANCES)
    decisive = [[0.7, 0.2, 0.1], [0.3, 0.5, 0.2], [0.5, 0.2, 0.3]]
    padded = build_stance_prompts([0.1, 0.1, 0.8], *decisive, *[[0.2, 0.1, 0.7]] * 8)
    expected = predict_probabilities(calibration, build_stance_prompts(*decisive), None)
    assert predict_probabilities(calibration, padded, None) == pytest.approx(expected)


def test_fit_fold_models_learns_from_the_topic_score():
    rows = [
        TrainingRow(
            build_stance_prompts([0.4, 0.2, 0.4], topic_log_odds=score),
            "SUPPORTS" if score > 2 else "NOT_ENOUGH_INFO",
            index % 5,
        )
        for index, score in enumerate(np.random.default_rng(0).uniform(0, 4, 90))
    ]
    calibration = fit_calibration(rows, STANCES)
    low, high = (
        predict_probabilities(calibration, build_stance_prompts([0.4, 0.2, 0.4], topic_log_odds=score), None)[
            "SUPPORTS"
        ]
        for score in (1, 3)
    )
    assert low < 0.3 < 0.6 < high
