import pytest

from claimsift.data.claims import read_claims
from claimsift.data.corpus import read_corpus
from claimsift.data.fetch import COURSE_FILES
from claimsift.data.predictions import read_predictions, write_predictions
from claimsift.file_io import compute_file_hash


@pytest.mark.parametrize(
    ("name", "claim_count", "label_count", "corpus_name"),
    [
        ("climate/train-claims.json", 1228, 4, "climate/evidence.json"),
        ("climate/climate-fever-sample.jsonl", 40, 4, "climate/climate-fever-sample.jsonl"),
        ("healthver/claims_dev.jsonl", 230, 4, "healthver/corpus.jsonl"),
        ("covidfact/dev.tsv", 419, 2, None),
        ("covidfact/train.tsv", 3263, 2, None),
        ("fever/pairs.jsonl", 1000, 2, None),
        ("scifact/pairs.jsonl", 450, 3, None),
        ("msvec/claim_level_ground_truth.csv", 200, 2, None),
    ],
)
def test_read_claims_reads_public_data_sets_with_gold_in_corpus(
    public_data, name, claim_count, label_count, corpus_name
):
    claims = read_claims(public_data / name, require_labels=True)
    passage_ids = set(read_corpus(public_data / corpus_name).ids if corpus_name else ())
    assert len(claims) == claim_count
    assert len({claim.label for claim in claims}) == label_count
    assert all(passage_ids.issuperset(claim.evidences) for claim in claims)


def test_read_claims_derives_climate_fever_gold_like_course(public_data):
    course_claims = {claim.id: claim for claim in read_claims(public_data / "climate/train-claims.json")}
    for claim in read_claims(public_data / "climate/climate-fever-sample.jsonl"):
        expected = course_claims[f"claim-{claim.id}"]
        assert claim.label == expected.label
        assert len(claim.evidences) == len(expected.evidences)


def test_write_predictions_round_trips_fever_scorer_file(public_data, tmp_path):
    original, copy = public_data / "fever/scorer-predictions.jsonl", tmp_path / "p.jsonl"
    write_predictions(copy, read_predictions(original), "fever")
    assert read_predictions(copy) == read_predictions(original)


@pytest.mark.parametrize("key", ["train", "dev", "test"])
def test_course_hashes_match_course_files(public_data, key):
    assert compute_file_hash(public_data / "climate" / COURSE_FILES[key].name) == COURSE_FILES[key].sha256
