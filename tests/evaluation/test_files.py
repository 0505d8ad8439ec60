import json

import pytest

from claimsift import InputError, Verifier


@pytest.fixture
def score_files(tmp_path):
    def write_and_score(predictions, gold, gold_name="gold.csv", predictions_name="predictions.csv", **options):
        (tmp_path / predictions_name).write_text(predictions)
        (tmp_path / gold_name).write_text(gold)
        return Verifier.evaluate(tmp_path / predictions_name, tmp_path / gold_name, **options)

    return write_and_score


def test_evaluate_matches_rows_with_generated_ids_by_text(score_files):
    predictions = "id,claim,label\nclaim-1,Seas rise.,SUPPORTS\nclaim-2,Ice grows.,REFUTES"
    assert score_files(predictions, "claim,label\nIce grows.,REFUTES\nseas rise,SUPPORTS")["accuracy"] == 1
    with pytest.raises(InputError, match="claim-2: no gold claim has its text"):
        score_files(predictions, "claim,label\nSeas rise.,SUPPORTS\nSnow falls.,REFUTES")


def test_evaluate_rejects_swapped_ids_and_accepts_reworded_claims(score_files):
    gold = "id,claim,label\na,Seas rise.,SUPPORTS\nb,Ice grows.,REFUTES"
    assert score_files("id,claim,label\na,The seas rise.,SUPPORTS\nb,Ice grows.,REFUTES", gold)["accuracy"] == 1
    with pytest.raises(InputError, match="claim b: its text matches gold claim a"):
        score_files("id,claim,label\nb,Seas rise.,SUPPORTS\na,Ice grows.,REFUTES", gold)


def test_evaluate_rejects_or_warns_about_labels_absent_from_gold(score_files, capsys):
    gold = "id,claim,label\na,x,spam\nb,y,ham\nc,z,ham"
    with pytest.raises(InputError, match="'not spam' is unknown"):
        score_files("id,label\na,spam\nb,not spam\nc,not spam", gold)
    assert score_files("id,label\na,spam\nb,ham\nc,advert", gold)["accuracy"] == pytest.approx(2 / 3)
    assert "'advert', so it is always scored as incorrect" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "qrels"),
    [
        ("dev.tsv", "query-id\tcorpus-id\tscore\nq1\td1\t1\nq1\td3\t0\nq2\td2\t2"),
        ("dev.qrels", "q1 0 d1 1\nq1 0 d3 0\nq2 Q0 d2 2"),
    ],
)
@pytest.mark.parametrize("cited", ["d1", "d1:0; d1:4"])
def test_evaluate_reads_qrels_as_gold_evidence(score_files, name, qrels, cited):
    assert score_files(f"id,evidences\nq1,{cited}\nq2,d3", qrels, name)["evidence_f"] == 0.5


@pytest.mark.parametrize(
    ("gold", "cited", "label_only", "abstract"),
    [([[2]], [], 1, 0), ([[0, 1, 2, 3]], [0, 1, 2, 3], 1, 1), ([[0, 1, 2, 3], [9]], [0, 1, 2, 3], 1, 0)],
)
def test_evaluate_scores_scifact_abstracts_as_the_leaderboard_does(score_files, gold, cited, label_only, abstract):
    prediction = {"id": 1, "evidence": {"10": {"sentences": cited, "label": "SUPPORT"}}}
    claim = {
        "id": 1,
        "claim": "x",
        "evidence": {"10": [{"sentences": indices, "label": "SUPPORT"} for indices in gold]},
    }
    scores = score_files(json.dumps(prediction), json.dumps(claim), "gold.jsonl", "predictions.jsonl")
    assert (scores["abstract_label_only_f1"], scores["abstract_f1"]) == (label_only, abstract)


def test_evaluate_accepts_custom_gold_column_names(score_files):
    gold = "key,headline,rating\na,x,SUPPORTS"
    columns = {"id_column": "key", "claim_column": "headline", "label_column": "rating"}
    assert score_files("id,label\na,SUPPORTS", gold, **columns)["accuracy"] == 1
