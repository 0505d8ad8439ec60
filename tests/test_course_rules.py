"""The main task's default path, on the bundled sample. A small FLAN-T5 stands in for both default models."""

import json
import subprocess
import sys

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from claimsift import Verifier
from claimsift.data.bundled import SAMPLE
from claimsift.icl.features import extract_features
from claimsift.icl.templates import load_templates
from claimsift.task import CLASSIFIER_TEMPLATES

RUN_SCRIPT = """
import json, sys
from claimsift import Verifier
from claimsift.data.bundled import SAMPLE
verifier = Verifier(SAMPLE["evidence"], SAMPLE["train"], **json.loads(sys.argv[1]))
run = verifier.run(json.loads(sys.argv[2]), name="main")
verifier.explain(run.verdicts[0].id, leave_out=True)
print(json.dumps(list(sys.modules)))
"""
TRAIN = json.loads(SAMPLE["train"].read_bytes())
CLAIMS = {
    "two-sentences": {"claim_text": "The sea is rising. Glaciers are growing."},
    "off-topic": {"claim_text": "Mozart was born in Salzburg."},
    "train-duplicate": next(iter(TRAIN.values())),
    **dict(list(json.loads(SAMPLE["dev"].read_bytes()).items())[:3]),
}


@pytest.fixture(scope="module")
def options(tmp_path_factory, small_t5_model):
    workdir = str(tmp_path_factory.mktemp("main-task"))
    return {"workdir": workdir, "model": small_t5_model, "template": CLASSIFIER_TEMPLATES, "folds": 3, "examples": 2}


@pytest.fixture(scope="module")
def imported_modules(options):
    command = [sys.executable, "-c", RUN_SCRIPT, json.dumps(options), json.dumps(CLAIMS)]
    return json.loads(subprocess.check_output(command))


@pytest.fixture(scope="module")
def main_verifier(options, imported_modules):
    return Verifier(SAMPLE["evidence"], SAMPLE["train"], **options)


def test_default_templates_are_the_classifier_templates(tmp_path):
    verifier = Verifier(SAMPLE["evidence"], SAMPLE["train"], workdir=tmp_path)
    assert "+".join(verifier.get_template_sources(active_only=True)) == CLASSIFIER_TEMPLATES


def test_classifier_templates_hold_no_hand_set_constant():
    for template in load_templates(CLASSIFIER_TEMPLATES):
        assert not template.has_zero_shot_prompts
        assert template.header.min_closeness == 0


def test_main_task_does_not_import_zero_shot(imported_modules):
    assert "claimsift.icl.classifier" in imported_modules
    assert [name for name in imported_modules if name.startswith("claimsift.icl.zero_shot")] == []


def test_verdicts_follow_from_stored_logits_and_the_stored_estimator(main_verifier):
    stored = json.loads((main_verifier.workdir / "runs/main/run.json").read_bytes())
    calibration = stored["calibration"]
    assert list(stored["folds"]) == ["train-duplicate"]
    for verdict in main_verifier.load("main").verdicts:
        fold = stored["folds"].get(verdict.id)
        parameters = calibration["estimator"] if fold is None else calibration["fold_estimators"][str(fold)]
        estimator = LogisticRegression()
        estimator.classes_ = np.array(parameters["classes"])
        estimator.coef_, estimator.intercept_ = np.array(parameters["coefficients"]), np.array(parameters["intercepts"])
        features = extract_features(verdict.prompts)
        row = [[features[name] for name in parameters["features"]]]
        assert verdict.label == estimator.predict(row)[0]
        assert [verdict.probabilities[label] for label in estimator.classes_] == pytest.approx(
            estimator.predict_proba(row)[0]
        )


def test_every_verdict_has_a_similar_train_claim_with_its_evidence_in_a_prompt(main_verifier):
    for verdict in main_verifier.load("main").verdicts:
        (demonstration,) = (example for example in verdict.demonstration_details if not example.shared)
        assert demonstration.id in TRAIN
        assert demonstration.text != verdict.text
        expected = f"Evidence: {demonstration.evidence[0]}\nClaim: {demonstration.text}\n"
        assert any(expected in prompt.text for prompt in verdict.prompts)


def test_explain_uses_the_stored_estimator(main_verifier):
    verdict = main_verifier.load("main").verdicts[0]
    pipeline = main_verifier.get_pipeline()
    ablation = main_verifier.explain(verdict.id, "main", leave_out=True).what_ifs[-1]
    assert ablation.change == f"without demonstration {verdict.demonstrations[-1]}"
    assert pipeline.calibration.estimator
    assert ablation.probabilities == pytest.approx(main_verifier.check(verdict.text, demonstrations=[]).probabilities)


def test_training_rows_include_off_topic_rows(main_verifier):
    pipeline = main_verifier.get_pipeline()
    labels = [row.label for row in pipeline.score_training_rows(pipeline.train) if row.is_off_topic]
    assert labels
    assert set(labels) == {"NOT_ENOUGH_INFO"}


def test_second_stage_runs_by_default_but_not_in_retrieve(main_verifier, scored_prompt_keys):
    assert main_verifier.load("main").report.second_stage.candidate_count == 8
    assert main_verifier.retrieve(["Arctic ice is thinning fast."]).report.second_stage is None
    assert not scored_prompt_keys


def test_classifier_reuses_the_second_stages_logits(main_verifier, scored_prompt_keys):
    main_verifier.using(llm_candidates=8).retrieve(["Coral reefs bleach in warm water."])
    assert len(scored_prompt_keys) == 8
    scored_prompt_keys.clear()
    verdict = main_verifier.check("Coral reefs bleach in warm water.")
    assert len(scored_prompt_keys) == len(verdict.prompts) - 3


def test_same_seed_reproduces_the_predictions(main_verifier, options):
    for pattern in ("second_stage-*", "calibration-*", "reranker*", "rankings-*"):
        for path in (main_verifier.workdir / "cache").glob(pattern):
            path.unlink()
    repeated = Verifier(SAMPLE["evidence"], SAMPLE["train"], **options).run(CLAIMS, name="repeated")
    assert repeated.verdicts == main_verifier.load("main").verdicts
