from collections import Counter

import pytest

from claimsift.deduplication import compute_duplicate_key
from claimsift.folds import Folds, sample_claims
from claimsift.records import Claim

CLAIMS = [Claim(str(index), f"claim {index}", "rare" if index % 5 == 0 else "common") for index in range(200)]


def test_sample_claims_is_stratified_nested_seeded_and_order_independent():
    small = sample_claims(CLAIMS, 50, 0)
    assert Counter(claim.label for claim in small) == {"common": 40, "rare": 10}
    assert set(small) < set(sample_claims(CLAIMS, 80, 0))
    assert set(small) == set(sample_claims(CLAIMS[::-1], 50, 0)) != set(sample_claims(CLAIMS, 50, 1))


def test_sample_claims_keeps_its_size_with_duplicate_ids():
    other_file = [Claim(claim.id, f"other {claim.text}", claim.label) for claim in CLAIMS]
    assert len(sample_claims(CLAIMS + other_file, 50, 0)) == 50


def test_folds_are_balanced_and_shared_by_duplicates():
    folds = Folds(CLAIMS, 5, 0)
    assert all(25 <= size <= 55 for size in Counter(map(folds.get_fold, CLAIMS)).values())
    assert folds.get_fold(Claim("duplicate", "Claim  7!")) == folds[CLAIMS[7]]
    assert folds.get_fold(Claim("new", "claim 7.5")) is None


def test_folds_are_stable_if_a_claim_is_added():
    before, after = Folds(CLAIMS[1:], 10, 0), Folds(CLAIMS, 10, 0)
    assert all(before[claim] == after[claim] for claim in CLAIMS[1:])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("It warmed 1.5 degrees.", "It warmed 15 degrees."),
        ("It rose .5 m", "It rose 5 m"),
        ("1,5 grados", "15 grados"),
        ("The low was -5 C.", "The low was 5 C."),
        ("The low was −5 C.", "The low was +5 C."),
        ("It takes 1-2 years", "It takes 12 years"),
        ("A share of 1/2", "A share of 1.2"),
        ("10² tonnes", "102 tonnes"),
        ("pH > 8", "pH < 8"),
        ("It costs $5", "It costs €5"),
        ("It rose 5%", "It rose 5"),
        ("वह कम है", "वह काम है"),
        ("?", "!"),
    ],
)
def test_duplicate_key_distinguishes_numbers_signs_and_marks(first, second):
    assert compute_duplicate_key(first) != compute_duplicate_key(second)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("“Sea-level rise is 3.3 mm,” she said.", '"sea level rise is 3.3mm" she said'),
        ("CO₂ rose in 2019.", "CO 2 rose in 2019"),
        ("COVID-19 spreads", "Covid 19 spreads"),
        ("It was −5 °C in 1990–2000", "It was -5°C in 1990 - 2000"),
        ("Niño", "Nin\u0303o"),
        ("It rose [...] in 2019...", "It rose in 2019"),
    ],
)
def test_duplicate_key_ignores_case_spacing_and_punctuation(first, second):
    assert compute_duplicate_key(first) == compute_duplicate_key(second)
