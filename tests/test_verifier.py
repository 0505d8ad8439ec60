import csv
import json
import math
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from claimsift import Answer, InputError, Ranking, Verifier
from claimsift.data.claims import read_claims
from claimsift.icl.templates import list_bundled_templates, load_templates


def test_run_writes_predictions_and_a_trace_that_matches_transformers(verifier, sample_paths, tiny_model, tmp_path):
    verifier.run(sample_paths["dev"], tmp_path / "out.json", name="first")
    predictions = json.loads((tmp_path / "out.json").read_bytes())
    trace = [json.loads(line) for line in (verifier.workdir / "runs/first/trace.jsonl").read_bytes().splitlines()]
    assert (
        [line["id"] for line in trace] == list(predictions) == [claim.id for claim in read_claims(sample_paths["dev"])]
    )
    for line in trace:
        assert predictions[line["id"]]["claim_label"] == max(line["probabilities"], key=line["probabilities"].get)
        assert predictions[line["id"]]["evidences"] == line["evidences"] != []
        assert len(line["demonstrations"]) == 5

    tokenizer, prompt = AutoTokenizer.from_pretrained(tiny_model), trace[0]["prompts"][0]
    with torch.no_grad():
        logits = AutoModelForCausalLM.from_pretrained(tiny_model)(
            **tokenizer(prompt["text"], return_tensors="pt")
        ).logits
    expected = {
        label: float(logits[0, -1, tokenizer(f" {word}").input_ids[0]]) for label, word in prompt["words"].items()
    }
    assert prompt["logits"] == pytest.approx(expected, abs=1e-3)


def test_run_ignores_a_claims_label_and_gold(verifier, sample_paths, edit_json):
    before = verifier.run(sample_paths["dev"])
    edit_json(
        sample_paths["dev"],
        lambda claims: [record.update(claim_label="DISPUTED", evidences=["evidence-0"]) for record in claims.values()],
    )
    for a, b in zip(before.verdicts, verifier.run(sample_paths["dev"]).verdicts, strict=True):
        assert (a.probabilities, a.evidences, a.prompts) == (b.probabilities, b.evidences, b.prompts)


def test_run_never_uses_a_claim_as_its_own_demonstration(verifier, sample_paths):
    for verdict in verifier.run(sample_paths["train"]).verdicts:
        assert verdict.id not in verdict.demonstrations
        assert all(prompt.text.count(f"Claim: {verdict.text}") == 1 for prompt in verdict.prompts)


def test_run_is_independent_of_other_claims_and_their_order(verifier, sample_paths, fast_settings, edit_json, tmp_path):
    expected_by_id = {
        verdict.id: verdict for verdict in verifier.using(reranker="transformer").run(sample_paths["dev"]).verdicts
    }
    for role in ("dev", "train"):
        edit_json(sample_paths[role], lambda claims: [claims.update({id: claims.pop(id)}) for id in list(claims)[::-1]])
    reordered_verifier = Verifier(
        sample_paths["evidence"],
        sample_paths["train"],
        workdir=tmp_path / "other",
        **fast_settings | {"reranker": "transformer"},
    )
    for verdict in reordered_verifier.using(limit=3).run(sample_paths["dev"]).verdicts:
        assert verdict.evidences == expected_by_id[verdict.id].evidences
        assert verdict.probabilities == pytest.approx(expected_by_id[verdict.id].probabilities, abs=1e-3)


def test_also_fit_claims_are_never_demonstrations(verifier, sample_paths):
    run = verifier.using(also_fit=sample_paths["dev"], selector="random", demonstrations=20).run(sample_paths["test"])
    dev = {claim.text for claim in read_claims(sample_paths["dev"])}
    assert not dev & {demonstration.text for verdict in run.verdicts for demonstration in verdict.demonstration_details}
    assert (
        run.verdicts[0].probabilities
        != verifier.using(selector="random", demonstrations=20).run(sample_paths["test"]).verdicts[0].probabilities
    )


@pytest.mark.parametrize("template", [*list_bundled_templates(), "stance+chat"])
def test_run_accepts_every_bundled_template(verifier, sample_paths, template, small_t5_model):
    if load_templates(template)[0].header.model:
        verifier = verifier.using(model=small_t5_model)
    run = verifier.using(template=template, limit=2, calibration_claims=20).run(sample_paths["dev"])
    assert [sum(verdict.probabilities.values()) for verdict in run.verdicts] == pytest.approx([1, 1])
    assert run.verdicts[0].calibration == "train"


def test_from_run_reproduces_the_stored_verdict(verifier, sample_paths, tmp_path):
    template_path = Verifier.copy_template("stance", tmp_path)
    stored = verifier.using(template=template_path, seed=3).run(sample_paths["dev"]).verdicts[0]
    template_path.write_text("edited since")
    assert Verifier.from_run(workdir=verifier.workdir).check(stored.text).probabilities == stored.probabilities


def test_content_free_calibration_removes_half_of_the_bias(tiny_model, tmp_path):
    class BiasedScorer:
        def score(self, questions):
            return [Answer([2 * math.log(4), 0, 0]) for _ in questions]

    verdict = Verifier(workdir=tmp_path, model=tiny_model, scorer=BiasedScorer()).check("It is hot.", "It is cold.")
    assert verdict.calibration == "content-free"
    assert list(verdict.probabilities.values()) == pytest.approx([4 / 6, 1 / 6, 1 / 6], abs=0.01)


def test_explain_fits_nothing_and_flags_uncalibrated_ablations(verifier, sample_paths):
    stored = verifier.run(sample_paths["dev"]).verdicts[0]
    shutil.rmtree(verifier.workdir / "cache")
    ablations = verifier.explain(stored.id, leave_out=True, gold=True, template="joint").what_ifs
    assert [ablation.calibrated for ablation in ablations] == [True] * (3 + 5 + 1) + [False]
    assert ablations[1].change == f"without passage {stored.candidates[0].passage.id}"
    assert all(ablation.probabilities != stored.probabilities for ablation in ablations)
    assert not list((verifier.workdir / "cache").glob("*.safetensors"))


def test_explain_preview_and_plan_score_nothing(verifier, sample_paths, scored_prompt_keys):
    assert len(verifier.plan(sample_paths["dev"]).steps) == 2
    assert "Claim: Is it so?" in verifier.preview("Is it so?").text
    assert not scored_prompt_keys
    stored = verifier.run(sample_paths["dev"]).verdicts[5]
    scored_prompt_keys.clear()
    assert verifier.explain(stored.id) == stored
    assert verifier.plan(sample_paths["dev"]).steps == ()
    assert not scored_prompt_keys


def test_compare_of_identical_arms_finds_no_difference_and_scores_once(verifier, scored_prompt_keys):
    (contrast,) = verifier.compare("stance", list_bundled_templates()["stance"], quick=True).contrasts
    assert (contrast.flips, contrast.significant) == ((), False)
    assert len(scored_prompt_keys) == len(set(scored_prompt_keys))


def test_compare_accepts_templates_configs_settings_and_runs(verifier, sample_paths, tmp_path):
    (tmp_path / "few.toml").write_text("demonstrations = 0")
    verifier.run(sample_paths["dev"], name="earlier")
    arms = ["earlier", "joint", tmp_path / "few.toml", "selector=random", {"precision": "bf16"}]
    runs = verifier.compare(*arms, claims=sample_paths["dev"], out=tmp_path / "table.csv").runs
    assert [run.name for run in runs] == ["earlier", "joint", "few", "selector=random", "precision=bf16"]
    assert len({str(run.verdicts[0].probabilities) for run in runs}) == 5
    assert "selector=random" in verifier.report(tmp_path / "report.html").read_text()


def test_compare_reuses_the_scores_of_a_smaller_sample(verifier, scored_prompt_keys):
    for limit in (24, 36):
        assert verifier.using(limit=limit).compare("stance", "joint").runs[0].cross_validated
    assert len(scored_prompt_keys) == len(set(scored_prompt_keys))


def test_compare_validates_every_arm_before_scoring(verifier, tmp_path, scored_prompt_keys):
    (tmp_path / "bad.jinja").write_text("+++\n+++\n{{ clam }}")
    with pytest.raises(InputError, match=r"bad\.jinja, line 3"):
        verifier.compare("stance", tmp_path / "bad.jinja")
    assert not scored_prompt_keys


def test_run_abstains_below_min_confidence(verifier, sample_paths):
    median_confidence = sorted(verdict.confidence for verdict in verifier.run(sample_paths["dev"]).verdicts)[6]
    assert verifier.using(min_confidence=median_confidence).run(sample_paths["dev"]).scores["coverage"] == 0.5


def test_corrected_output_table_is_valid_train(sample_paths, fast_settings, tmp_path):
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes/climate.md").write_text(" ".join(json.loads(sample_paths["evidence"].read_bytes()).values()))
    (tmp_path / "claims.txt").write_text("\n".join(claim.text for claim in read_claims(sample_paths["train"])))
    Verifier(tmp_path / "notes", workdir=tmp_path / "w", **fast_settings).run(
        tmp_path / "claims.txt", tmp_path / "out.csv"
    )
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text("utf-8-sig").splitlines(keepends=True)))
    with (tmp_path / "out.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"label": ("supports", "Not enough info")[index % 2]} for index, row in enumerate(rows))
    verdict = Verifier(tmp_path / "notes", tmp_path / "out.csv", workdir=tmp_path / "w", **fast_settings).check(
        "The sea rises."
    )
    assert (verdict.calibration, set(verdict.probabilities)) == ("train", {"SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO"})
    assert verdict.candidates[0].passage.document.startswith("climate")


def test_cross_fitting_hides_a_train_claims_label_from_its_calibration(verifier, sample_paths, edit_json):
    verifier = verifier.using(demonstrations=0, examples=0)  # Labels then affect a verdict only through calibration.
    before = verifier.run(sample_paths["train"]).verdicts
    edit_json(sample_paths["train"], lambda claims: claims[before[0].id].update(claim_label="DISPUTED"))
    after = verifier.run(sample_paths["train"]).verdicts
    assert before[0].gold_label != "DISPUTED"
    assert after[0].probabilities == pytest.approx(before[0].probabilities)
    assert any(a.probabilities != pytest.approx(b.probabilities) for a, b in zip(after, before, strict=True))


def test_prompt_weight_is_the_retrievers_probability(verifier):
    class ProbabilityRetriever:
        def fit(self, corpus, train):
            self.corpus = corpus

        def retrieve(self, claims):
            return [Ranking.of(self.corpus.search(claim.text, 2), probabilities=[0.9, 0.2]) for claim in claims]

    assert [
        prompt.weight for prompt in verifier.using(retriever=ProbabilityRetriever()).check("Sea ice melts").prompts
    ] == [0.9, 0.2]


def test_check_gives_the_same_verdicts_in_concurrent_threads(small_model, tmp_path):
    claims = [f"The sea has risen {'very ' * (9 * index)}fast in {index} places." for index in range(8)]
    serial_verifier, shared_verifier = (
        Verifier(workdir=tmp_path / name, model=small_model) for name in ("alone", "shared")
    )
    expected = [serial_verifier.check(claim, "The sea rose.").prompts for claim in claims]
    with ThreadPoolExecutor(4) as threads:
        assert [
            verdict.prompts
            for verdict in threads.map(lambda claim: shared_verifier.check(claim, "The sea rose."), claims)
        ] == expected


def test_verdict_prints_a_short_summary(verifier):
    verdict = verifier.check("Sea level is rising.")
    assert verdict.label in repr(verdict)
    assert len(repr(verdict)) < 100
    assert verdict.text in str(verdict)
    assert len(str(verdict).splitlines()) < 20


def test_quiet_suppresses_all_output(verifier, sample_paths, capfd):
    verifier.using(quiet=True).run(sample_paths["dev"])
    assert capfd.readouterr() == ("", "")
    verifier.using(seed=1).run(sample_paths["dev"])
    assert "BM25 ranks" in capfd.readouterr().err
