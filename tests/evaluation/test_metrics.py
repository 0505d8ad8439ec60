import json
import math
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from claimsift.data.claims import read_claims
from claimsift.data.predictions import read_predictions
from claimsift.errors import InputError
from claimsift.evaluation.metrics import compute_document_mrr, compute_evidence_f, score_predictions, score_run
from claimsift.records import Candidate, Claim, GoldPassage, Passage, Prediction, Ranking, Verdict

deterministic = settings(derandomize=True, deadline=None, max_examples=40, database=None)
GOLD = [Claim("1", "", "YES", ("a", "b")), Claim("2", "", "NOT_SURE", ("c",))]


def test_score_predictions_reproduces_the_course_scorer(public_data):
    scores = score_predictions(
        read_predictions(public_data / "climate/dev-claims-baseline.json"),
        read_claims(public_data / "climate/dev-claims.json"),
    )
    values = [scores["evidence_f"], scores["accuracy"], scores["harmonic_mean"]]
    assert values == pytest.approx([0.3377705627705628, 0.35064935064935066, 0.3440894901357093], abs=1e-12)


@deterministic
@given(st.sets(st.sampled_from("abcdef")), st.sets(st.sampled_from("abcdef"), min_size=1))
def test_compute_evidence_f_matches_scikit_learn_f1(predicted, gold):
    expected = sklearn_metrics.f1_score([p in gold for p in "abcdef"], [p in predicted for p in "abcdef"])
    assert compute_evidence_f(predicted, gold) == pytest.approx(expected)


def test_compute_evidence_f_penalizes_duplicate_passages():
    assert compute_evidence_f(["a", "a"], ["a"]) == pytest.approx(2 / 3)


@deterministic
@pytest.mark.filterwarnings("ignore::UserWarning")
@given(st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from("abcd-")), min_size=1, max_size=30))
def test_score_predictions_matches_scikit_learn_with_missing_predictions(rows):
    gold, predicted = zip(*rows, strict=True)
    scores = score_predictions(
        [Prediction(str(index), label=label) for index, label in enumerate(predicted) if label != "-"],
        [Claim(str(index), "", label) for index, label in enumerate(gold)],
    )
    labels = sorted({*gold, *predicted} - {"-"})
    assert scores == pytest.approx(
        {
            "accuracy": sklearn_metrics.accuracy_score(gold, predicted),
            "macro_f1": sklearn_metrics.f1_score(gold, predicted, labels=labels, average="macro"),
            "mcc": sklearn_metrics.matthews_corrcoef(gold, predicted),
            "claims": len(rows),
            "missing": predicted.count("-"),
        }
    )


@deterministic
@given(st.text("abc", min_size=1, max_size=20), st.floats(0.34, 1.0))
def test_score_run_log_loss_matches_scikit_learn(build_run, gold, confidence):
    run = build_run(gold, gold[::-1], confidence=confidence)
    probabilities = [list(verdict.probabilities.values()) for verdict in run.verdicts]
    expected = sklearn_metrics.log_loss(list(gold), probabilities, labels=list("abc"))
    assert score_run(run)["log_loss"] == pytest.approx(expected)


def test_score_predictions_counts_missing_predictions_as_incorrect_unless_subset():
    predictions = [Prediction("1", label="YES", evidences=("a", "b"))]
    full, subset = score_predictions(predictions, GOLD), score_predictions(predictions, GOLD, subset=True)
    assert (full["accuracy"], full["evidence_f"], full["missing"]) == (0.5, 0.5, 1)
    assert (subset["accuracy"], subset["evidence_f"], subset["missing"]) == (1.0, 1.0, 0)


def test_score_predictions_normalizes_label_case_and_spacing():
    assert score_predictions([Prediction("1", label="yes"), Prediction("2", label="Not sure")], GOLD)["accuracy"] == 1


def test_score_predictions_omits_label_metrics_for_evidence_only_predictions():
    assert score_predictions([Prediction("1", evidences=("a", "b"))], GOLD).keys() == {
        "evidence_f",
        "claims",
        "missing",
    }


def test_score_predictions_excludes_claims_without_gold_evidence_from_f():
    gold = [GOLD[0], Claim("2", "", "NOT_SURE")]
    assert score_predictions([Prediction(claim.id, evidences=("a", "b")) for claim in gold], gold)["evidence_f"] == 1


def test_score_predictions_reports_coverage_and_answered_accuracy():
    scores = score_predictions([Prediction("1", label="YES"), Prediction("2", label="YES", abstained=True)], GOLD)
    assert scores["accuracy"] == 0.5
    assert scores["coverage"] == 0.5
    assert scores["answered_accuracy"] == 1


@pytest.mark.parametrize(
    ("gold", "message"), [(GOLD, "No prediction has the id"), ([Claim("9", "text")], "no labels or evidence")]
)
def test_score_predictions_rejects_input_with_nothing_to_score(gold, message):
    with pytest.raises(InputError, match=message):
        score_predictions([Prediction("9", label="YES")], gold, subset=True)


def test_score_run_includes_majority_and_prior_baselines(build_run):
    scores = score_run(build_run("aaab", "aabb", train_label_counts={"a": 1, "b": 3}))
    assert scores["majority_accuracy"] == 0.25
    assert scores["prior_log_loss"] == pytest.approx(-(3 * math.log(0.25) + math.log(0.75)) / 4)
    assert json.loads(json.dumps(scores, allow_nan=False)) == scores


def test_score_run_calibration_errors_of_different_bins_do_not_cancel(build_run):
    overconfident, underconfident = build_run("ab", "aa", confidence=1.0), build_run("aa", "aa", confidence=0.5)
    run = replace(overconfident, verdicts=overconfident.verdicts + underconfident.verdicts)
    assert score_run(run)["calibration_error"] == pytest.approx(0.5)


def test_score_run_computes_f_from_gold_passages(build_run):
    run = build_run("a", "a")
    gold = (GoldPassage(Passage("p", ""), "cited"),)
    scores = score_run(replace(run, verdicts=(replace(run.verdicts[0], evidences=("p", "q"), gold=gold),)))
    assert (scores["evidence_f"], scores["harmonic_mean"]) == pytest.approx((2 / 3, 0.8))


def test_score_run_returns_no_scores_without_gold(build_run):
    assert score_run(build_run([None], "a")) == {}


def test_compute_document_mrr_ranks_documents_not_sentences():
    passages = [Passage("x:0", "", "x"), Passage("x:1", "", "x"), Passage("a:b:4", "", "a:b")]
    ranking = Ranking(tuple(Candidate(passage, rank) for rank, passage in enumerate(passages, 1)))
    gold_sets = [(GoldPassage(Passage(passage_id, ""), "not retrieved"),) for passage_id in ("a:b:0", "z:0")]
    assert (
        compute_document_mrr([Verdict("1", "", candidates=ranking.candidates, gold=gold) for gold in [*gold_sets, ()]])
        == 0.25
    )
