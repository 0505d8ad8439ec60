import math

import pytest

from claimsift.icl.features import compute_raw_probabilities, extract_features
from claimsift.records import ScoredPrompt


def build_prompt(yes_probability, weight, template=0, **fields):
    logits = {"yes": 5 + math.log(yes_probability), "no": 5 + math.log(1 - yes_probability)}
    return ScoredPrompt("", 1, logits, {}, (), weight=weight, template=template, **fields)


def test_extract_features_weights_passages_and_separates_templates():
    features = extract_features([build_prompt(0.9, 0.6), build_prompt(0.2, 0.2), build_prompt(0.5, 0.6, template=1)])
    assert features["0:mean:yes"] == pytest.approx(0.75 * math.log(0.9) + 0.25 * math.log(0.2))
    assert features["0:sum:no"] == pytest.approx(0.6 * 0.1 + 0.2 * 0.8)
    assert features["1:sum:yes"] == pytest.approx(0.3)


def test_extract_features_normalizes_extra_words_by_the_label_words():
    assert extract_features([build_prompt(0.9, 0.6, extra_logits={"maybe": 3})])["0:extra:maybe"] == pytest.approx(-2)


def test_compute_raw_probabilities_favors_the_more_probable_passage():
    assert compute_raw_probabilities([build_prompt(0.8, 0.9), build_prompt(0.1, 0.1)], ["yes", "no"])["yes"] > 0.7


def test_compute_raw_probabilities_ignores_templates_without_labels():
    rating = ScoredPrompt("", 1, {"0": 1.0, "5": 2.0}, {}, (), template=1)
    probabilities = compute_raw_probabilities([build_prompt(0.8, 0.9), rating], ["yes", "no"])
    assert probabilities == pytest.approx({"yes": 0.8, "no": 0.2})
