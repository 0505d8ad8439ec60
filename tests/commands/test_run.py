import csv
import json
import re

import openpyxl
import pytest

from claimsift import Answer, Verifier
from claimsift.records import ScoredPrompt, Verdict

CHINESE_TEXT = "作者测试了模型。"


class ConstantScorer:
    def score(self, questions):
        return [Answer([0.0] * len(question.words)) for question in questions]


def test_retrieve_cites_a_claims_own_passages(verifier):
    claims = [{"claim": "Sea level is rising.", "passages": ["The tide gauge rose."]}, {"claim": "Sea ice is melting."}]
    with_passages, without_passages = verifier.retrieve(claims).verdicts
    assert [candidate.passage.text for candidate in with_passages.candidates] == ["The tide gauge rose."]
    assert with_passages.evidences == ("passage-1",)
    assert without_passages.evidences[0].startswith("evidence-")


def test_run_stores_templates_with_colliding_names_separately(verifier, sample_paths, tmp_path):
    paths = [tmp_path / "mine1.jinja", tmp_path / "mine.jinja", tmp_path / "other" / "mine.jinja"]
    source = verifier.get_template_sources()["stance"]
    for index, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        path.write_text(source.replace("Claim:", f"Claim {index}:"))
    verifier = verifier.using(template="+".join(map(str, paths)), calibration_claims=0, limit=1)
    (verdict,) = verifier.run(sample_paths["dev"]).verdicts
    assert Verifier.from_run(workdir=verifier.workdir).check(verdict.text).prompts == verdict.prompts


def test_to_json_has_one_key_for_the_claim_count(verifier, sample_paths):
    run = verifier.retrieve(sample_paths["dev"])
    assert run.to_json()["claims"] == len(run.verdicts)
    assert "verdicts" not in run.to_json()
    assert run.to_json()["retrieval"]["ranker"] == run.report.ranker


def test_plan_counts_the_content_free_prompts(verifier, sample_paths, scored_prompt_keys):
    verifier = verifier.using(calibration_claims=0, limit=2)
    verifier.retrieve(sample_paths["dev"])
    (step,) = verifier.plan(sample_paths["dev"]).steps
    assert verifier.run(sample_paths["dev"]).verdicts[0].calibration == "content-free"
    assert int(re.match(r"Score (\d+) prompts", step.what)[1]) == len(scored_prompt_keys)


def test_run_marks_unread_claims_in_every_output(small_t5_model, tmp_path):
    verifier = Verifier(workdir=tmp_path / "work", model=small_t5_model, scorer=ConstantScorer())
    claims = [
        {"claim": CHINESE_TEXT, "passages": ["The authors tested it."]},
        {"claim": "The authors tested it.", "passages": [CHINESE_TEXT]},
        {"claim": "The authors tested it.", "passages": [CHINESE_TEXT, "They tested it."]},
    ]
    expected = [True, True, False]
    for suffix in (".csv", ".xlsx", ".json"):
        run = verifier.run(claims, tmp_path / f"out{suffix}")
    assert ["Unread:" in str(verdict) for verdict in run.verdicts] == expected
    assert [verdict.to_json()["unread"] for verdict in run.verdicts] == expected
    assert run.to_pandas()["unread"].tolist() == expected
    assert "2 unread claims" in str(run)
    assert [summary["unread"] for summary in verifier.runs().to_json()] == [2, 2, 2]
    assert [
        record.get("unread", False) for record in json.loads((tmp_path / "out.json").read_bytes()).values()
    ] == expected
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert [row["unread"].lower() == "true" for row in csv.DictReader(file)] == expected
    header, *rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.values
    assert [row[header.index("unread")] for row in rows] == expected
    assert verifier.check(CHINESE_TEXT, "They tested it.").to_records()[0]["unread"]  # The HTTP API's response.


@pytest.mark.parametrize(("dropped_items", "expected"), [([("claim",), ("claim",)], True), ([("claim",), ()], False)])
def test_is_unread_requires_that_no_model_represents_the_claim(dropped_items, expected):
    prompts = tuple(ScoredPrompt("", 0, {}, {}, (), dropped_items=items) for items in dropped_items)
    verdict = Verdict("1", "text", "SUPPORTS", prompts=prompts)
    assert verdict.is_unread == expected
    assert Verdict("1", "text", "SUPPORTS", parts=(verdict,)).is_unread == expected
