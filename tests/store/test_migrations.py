import json
import shutil
from dataclasses import asdict
from pathlib import Path

import pytest

from claimsift import InputError, Verifier
from claimsift.icl.calibration import predict_probabilities
from claimsift.store.runs import RunStore

FIXTURES = {version: Path(__file__).parents[1] / f"format-{version}" for version in (1, 2)}


def list_numbers(value):
    """Return every number and boolean in nested JSON, in order."""
    if isinstance(value, dict):
        return list_numbers(list(value.values()))
    if isinstance(value, list | tuple):
        return [number for item in value for number in list_numbers(item)]
    return [value] if isinstance(value, int | float) else []


@pytest.fixture(params=FIXTURES)
def workdir(request, tmp_path):
    return shutil.copytree(FIXTURES[request.param], tmp_path / "work")


def test_load_keeps_the_stored_labels_and_probabilities(workdir):
    stored = json.loads((workdir / "runs/kept/trace.jsonl").read_bytes())
    (verdict,) = Verifier(workdir=workdir).load().verdicts
    assert verdict.label == stored["label"]
    assert verdict.probabilities == stored["probabilities"]
    assert [prompt.text for prompt in verdict.prompts] == [prompt["text"] for prompt in stored["prompts"]]


def test_load_keeps_every_number_of_a_format_2_trace():
    stored = json.loads((FIXTURES[2] / "runs/kept/trace.jsonl").read_bytes())
    (verdict,) = RunStore(FIXTURES[2]).load_run("kept").verdicts
    assert list_numbers(asdict(verdict)) == list_numbers(stored)


def test_migrated_calibration_reproduces_the_stored_probabilities(workdir):
    store = RunStore(workdir)
    (verdict,) = store.load_run("kept").verdicts
    probabilities = predict_probabilities(store.read_metadata("kept").calibration, verdict.prompts, None)
    assert probabilities == pytest.approx(verdict.probabilities)


def test_from_run_reads_the_stored_settings(workdir):
    assert Verifier.from_run(workdir=workdir, evidence=["moved"], train=None).settings.calibration_claims == 20


@pytest.mark.parametrize("file_name", ["run.json", "trace.jsonl"])
def test_load_rejects_an_unknown_key(workdir, file_name):
    path = workdir / "runs/kept" / file_name
    path.write_text(path.read_text("utf-8").replace('"tokens":', '"misspelled":1,"tokens":', 1), "utf-8")
    with pytest.raises(InputError, match=file_name):
        Verifier(workdir=workdir).load()


def test_load_rejects_a_newer_format(workdir, edit_json):
    edit_json(workdir / "runs/kept/run.json", lambda metadata: metadata.update(format=99))
    with pytest.raises(InputError, match="newer claimsift"):
        Verifier(workdir=workdir).load()


@pytest.mark.parametrize(("stored_status", "expected"), [("chosen", "cited"), ("reranked away", "ranked too low")])
def test_load_renames_the_retrieval_status(workdir, edit_json, stored_status, expected):
    gold = [{"passage": {"id": "evidence-1", "text": "Text."}, "fate": stored_status}]
    edit_json(workdir / "runs/kept/trace.jsonl", lambda verdict: verdict.update(gold=gold))
    assert Verifier(workdir=workdir).load().verdicts[0].gold[0].retrieval_status == expected


def test_runs_lists_the_scores_of_an_old_run(workdir):
    verifier = Verifier(workdir=workdir)
    (summary,) = verifier.runs().summaries
    assert summary.scores["accuracy"] == verifier.load().scores["accuracy"]
