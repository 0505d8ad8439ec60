import pytest

from claimsift.demos.builder import DemonstrationBuilder
from claimsift.demos.selectors import SELECTORS
from claimsift.folds import Folds, TrainingSet
from claimsift.records import Claim, Passage

LABELS_BY_TEXT = {
    "arctic ice melts fast": "A",
    "arctic ice melts fast now": "A",
    "arctic ice melts fast today": "A",
    "arctic bears swim": "B",
    "coal is cheap": "C",
    "wind is cheap": "B",
    "the sun shines": "C",
    "rain falls": "C",
}
CLAIMS = [Claim(str(index), text, label) for index, (text, label) in enumerate(LABELS_BY_TEXT.items())]


def fit_builder(name, count=3, claims=CLAIMS, example_count=0, passages=None):
    selector = SELECTORS[name](str.split, 0)
    builder = DemonstrationBuilder(selector, str.split, count=count, example_count=example_count, seed=0)
    builder.fit(TrainingSet(claims, [], Folds(claims, 3, 0)), passages or {}, "ABC")
    return builder


def select_demonstrations(name, text, count=3, claims=CLAIMS):
    return list(fit_builder(name, count, claims).select(Claim("new", text)))


def select_ids(name, text, count=3):
    return [demonstration.id for demonstration in select_demonstrations(name, text, count)]


def test_similar_selector_puts_the_most_similar_last():
    assert select_ids("similar", "bears on arctic ice", 2) == ["0", "3"]


def test_balanced_selector_covers_every_label():
    assert {demonstration.label for demonstration in select_demonstrations("balanced", "arctic ice")} == {"A", "B", "C"}


def test_diverse_selector_skips_near_duplicates():
    assert select_ids("diverse", "arctic ice", 2) == ["3", "0"]


def test_fixed_selector_ignores_the_claim():
    assert select_ids("fixed", "ice") == select_ids("fixed", "coal")


def test_random_selector_depends_only_on_the_claim():
    assert select_ids("random", "ice") == select_ids("random", "ice")
    assert select_ids("random", "ice") != select_ids("random", "coal")


@pytest.mark.parametrize("name", SELECTORS)
def test_builder_excludes_a_duplicate_of_the_claim(name):
    ids = select_ids(name, "Arctic  ice melts FAST!", count=99)
    assert ids
    assert "0" not in ids


@pytest.mark.parametrize("name", SELECTORS)
def test_builder_selects_nothing_without_train_claims(name):
    assert select_demonstrations(name, "ice", claims=[]) == []


def test_builder_deduplicates_claims_and_sorts_gold_passages_by_similarity():
    claims = [Claim("a", "ice melts", "A", ("far", "near")), Claim("b", "Ice melts.", "B")]
    passages = {"far": Passage("far", "coal"), "near": Passage("near", "ice")}
    (demonstration,) = fit_builder("similar", claims=claims, passages=passages).select(Claim("new", "ice"))
    assert demonstration.evidence == ("ice", "coal")


def test_builder_shares_at_most_a_quarter_of_train_with_distinct_labels():
    examples = fit_builder("similar", example_count=12).examples
    assert len(examples) == 2
    assert examples[0].label != examples[1].label


@pytest.mark.parametrize("name", SELECTORS)
def test_builder_selects_only_from_other_folds_for_a_train_claim(name):
    folds, builder = Folds(CLAIMS, 3, 0), fit_builder(name, count=99)
    assert len(folds.fold_numbers) < len(CLAIMS)
    for claim in CLAIMS:
        expected_ids = {other.id for other in CLAIMS if folds[other] != folds[claim]}
        assert {demonstration.id for demonstration in builder.select(claim)} == expected_ids


def test_closeness_is_the_matched_fraction_of_the_claims_idf():
    texts = ("coal is cheap", "coal mines pollute rivers", "volcanoes erupt")
    full, partial, none = (select_demonstrations("similar", text, 1)[0].closeness for text in texts)
    assert full > 0.5 > partial > none == 0
    assert select_demonstrations("random", "volcanoes erupt", 1)[0].closeness == 1
