import pytest

from claimsift.data.claims import read_claims
from claimsift.data.predictions import read_predictions
from claimsift.evaluation.metrics import score_predictions
from claimsift.evaluation.official_scorers import score_fever, score_scifact
from claimsift.records import Claim, Prediction, Rationale


def test_score_fever_reproduces_the_official_scorer(public_data):
    scores = score_predictions(
        read_predictions(public_data / "fever/scorer-predictions.jsonl"),
        read_claims(public_data / "fever/scorer-gold.jsonl"),
        official_scorer=score_fever,
    )
    expected = {
        "fever_score": 0.30333333333333334,
        "accuracy": 0.51,
        "evidence_precision": 0.09906542056074749,
        "evidence_recall": 0.42990654205607476,
        "evidence_f1": 0.16102506522241647,
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("evidences", "fever_score", "precision"), [("ab", 1, 1), ("a", 0, 1), ("awxyzb", 0, 0.2), ("", 0, 1)]
)
def test_score_fever_requires_a_complete_rationale_in_the_first_five_sentences(evidences, fever_score, precision):
    gold = Claim("1", "", "SUPPORTS", ("a", "b"), (Rationale(("a", "b")),))
    scores = score_predictions(
        [Prediction("1", label="SUPPORTS", evidences=tuple(evidences))], [gold], official_scorer=score_fever
    )
    assert scores["fever_score"] == fever_score
    assert scores["evidence_precision"] == precision


def test_score_fever_requires_no_evidence_for_not_enough_info():
    gold = [Claim("1", "", "NOT ENOUGH INFO")]
    assert (
        score_predictions([Prediction("1", label="NOT_ENOUGH_INFO")], gold, official_scorer=score_fever)["fever_score"]
        == 1
    )


def test_score_fever_omits_fever_score_for_evidence_only_predictions():
    gold = [Claim("1", "", "SUPPORTS", ("a",), (Rationale(("a",)),))]
    scores = score_predictions([Prediction("1", evidences=("a",))], gold, official_scorer=score_fever)
    assert scores["evidence_f1"] == 1
    assert "fever_score" not in scores


SCIFACT_CLAIM = Claim(
    "52",
    "",
    "SUPPORTS",
    ("11:0", "11:1", "11:11", "15:4"),
    (
        Rationale(("11:0", "11:1"), "SUPPORTS"),
        Rationale(("11:11",), "SUPPORTS"),
        Rationale(("15:4",), "SUPPORTS"),
    ),
)


def score_scifact_prediction(**fields):
    return score_predictions([Prediction("52", **fields)], [SCIFACT_CLAIM], official_scorer=score_scifact)


def test_score_scifact_counts_a_sentence_only_with_its_complete_rationale():
    scores = score_scifact_prediction(
        label="DISPUTED",
        rationales=(
            Rationale(("11:1", "11:11", "11:13"), "SUPPORTS"),
            Rationale(("16:18", "16:20"), "REFUTES"),
        ),
    )
    assert scores["abstract_f1"] == 0.5
    assert (scores["sentence_precision"], scores["sentence_recall"]) == (1 / 5, 1 / 4)
    assert scores["sentence_f1"] == pytest.approx(2 / 9)


def test_score_scifact_scores_an_abstract_by_its_first_three_sentences():
    scores = score_scifact_prediction(label="SUPPORTS", evidences=("15:1", "15:2", "15:3", "15:4"))
    assert (scores["abstract_label_only_precision"], scores["abstract_precision"]) == (1, 0)
    assert scores["sentence_precision"] == 0.25


def test_score_scifact_credits_only_sentence_selection_for_an_incorrect_label():
    scores = score_scifact_prediction(label="REFUTES", evidences=("15:4",))
    assert scores["sentence_selection_precision"] == 1
    assert scores["sentence_f1"] == 0
    assert scores["abstract_f1"] == 0


def test_score_scifact_ignores_evidence_for_not_enough_info():
    assert score_scifact_prediction(label="NOT_ENOUGH_INFO", evidences=("15:4",))["sentence_selection_recall"] == 0
