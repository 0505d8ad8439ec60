import pytest

from claimsift.data.labels import match_label, merge_spellings, normalize_label


@pytest.mark.parametrize(
    ("first", "second"), [("Not enough info", "NOT_ENOUGH_INFO"), ("CONTRADICT", "refutes."), ("1.0", "1")]
)
def test_label_normalization_equates_spellings_of_one_label(first, second):
    assert normalize_label(first) == normalize_label(second)


@pytest.mark.parametrize(("first", "second"), [("-1", "1"), ("A-", "A"), ("entailment", "not_entailment")])
def test_label_normalization_distinguishes_labels(first, second):
    assert normalize_label(first) != normalize_label(second)


def test_match_label_prefers_spelling_over_synonym():
    assert match_label("Supported", ["support", "supported"]) == "supported"


def test_merge_spellings_uses_most_frequent_spelling_of_custom_labels():
    labels_by_spelling = merge_spellings(["Sales", "sales", "sales", "support"])
    assert labels_by_spelling == {"Sales": "sales", "sales": "sales", "support": "support"}
