import pytest

from claimsift import Verifier


def test_compare_needs_no_llm_if_arms_differ_only_in_retrieval(sample_paths, tmp_path):
    verifier = Verifier(
        sample_paths["evidence"], sample_paths["train"], workdir=tmp_path, model="./no/such/model", reranker="none"
    )
    result = verifier.compare("defaults", "k1=5,b=1", out=tmp_path / "table.md").to_json()
    first, second = (arm["evidence_f"]["value"] for arm in result["arms"])
    gap = result["contrasts"][0]["evidence_f_gap"]
    assert gap["low"] < gap["value"] == pytest.approx(second - first)
    assert gap["high"] - gap["low"] < result["arms"][0]["evidence_f"]["high"] - result["arms"][0]["evidence_f"]["low"]
    assert result["claims"] == 48
    assert first == pytest.approx(verifier.retrieve(sample_paths["train"]).scores["evidence_f"])
    assert "F gap" in (tmp_path / "table.md").read_text()


def test_compare_with_verdicts_reports_label_and_evidence_metrics(verifier):
    metrics = verifier.compare("defaults", "b=0", verdicts=True).arms[1].metric_intervals
    assert {"evidence_f", "accuracy", "harmonic_mean"} <= metrics.keys()


def test_retrieve_stores_a_run_that_every_view_accepts(verifier, sample_paths, tmp_path):
    verifier.run(sample_paths["dev"], name="classified")
    retrieval_run = verifier.retrieve(sample_paths["dev"], name="retrieved")
    assert verifier.load() == retrieval_run
    assert (
        retrieval_run.verdicts[0].candidates[0].passage.id
        in verifier.explain(retrieval_run.verdicts[0].id)._repr_html_()
    )
    assert "evidence only" in str(verifier.runs())
    assert "evidence-only" in str(verifier.mistakes())
    assert "retrieved" in verifier.report(tmp_path / "one.html").read_text()
    assert verifier.compare("classified", "retrieved").contrasts[0].evidence_f_gap.value == 0
    assert "F gap" in verifier.report(tmp_path / "two.html").read_text()


@pytest.mark.parametrize("options", [{"quick": True}, {}])
def test_compare_keeps_an_arms_calibration_claims(verifier, options):
    small_run, large_run = (
        verifier.using(limit=None if options else 40)
        .compare("calibration_claims=24", "calibration_claims=1000", **options)
        .runs
    )
    assert [verdict.id for verdict in small_run.verdicts] == [verdict.id for verdict in large_run.verdicts]
    assert all(a.probabilities != b.probabilities for a, b in zip(small_run.verdicts, large_run.verdicts, strict=True))


def test_compare_reports_a_baseline_slices_and_recommendations(verifier):
    comparison = verifier.compare("stance", "joint")
    result = comparison.to_json()
    assert result["baseline"]["accuracy"]["value"] == pytest.approx(comparison.runs[0].scores["majority_accuracy"])
    assert result["arms"][0]["outside_label_words"] > 0.99  # random weights favour no word
    for part in ("Recommendations", "outside the label words", "Recall of SUPPORTS", "Errors: ", "always SUPPORTS"):
        assert part in str(comparison)


def test_explain_shows_every_arm_by_its_name(verifier):
    comparison = verifier.compare("stance", "demonstrations=0")
    second = comparison.runs[1].verdicts[0]
    explanation = verifier.explain(second.id)
    assert [arm.name for arm in explanation.arms] == ["stance", "demonstrations=0"]
    assert "− Claim: " in " ".join(str(explanation).split())
    assert verifier.explain(second.id, "demonstrations=0").prompts == second.prompts


def test_compare_accepts_a_predictions_file(verifier, sample_paths, tmp_path):
    comparison = verifier.compare(sample_paths["dev"], "defaults", claims=sample_paths["dev"])
    gold_metrics = comparison.arms[0].metric_intervals
    assert (gold_metrics["accuracy"].value, gold_metrics["evidence_f"].value, "log_loss" in gold_metrics) == (
        1,
        1,
        False,
    )
    assert comparison.failures == ["defaults"]
    assert "the predictions in dev-claims.json" in verifier.report(tmp_path / "report.html").read_text("utf-8")


def test_compare_reports_a_pin_regression(verifier):
    comparison = verifier.compare("stance", "joint")
    flip = comparison.contrasts[0].flips[0]
    verifier.pin(flip.text, flip.before)
    assert verifier.compare("stance", "joint").pins.regression_counts == {"joint": 1}
    verifier.unpin(flip.text.upper())
    assert verifier.compare("stance", "joint").pins.regression_counts == {}
