import json
import tomllib

import pytest

from claimsift import Answer, Ranking, Settings, Verifier
from claimsift.commands import stored_runs
from claimsift.task import CPU_CALIBRATION_CLAIMS_WITH_CORPUS, is_cpu, load_task


class FixedRetriever:
    """Gives half of the claims four improbable passages, and the others four probable ones."""

    def fit(self, corpus, train):
        self.passages = list(corpus)[:4]

    def retrieve(self, claims):
        probabilities = [(0.1, 0.1, 0.1, 0.1), (0.6, 0.3, 0.2, 0.2)]
        return [Ranking.of(self.passages, probabilities=probabilities[len(claim.text) % 2]) for claim in claims]


class LastPassageScorer:
    """Ignores the demonstrations."""

    def score(self, questions):
        for question in questions:
            length = len(question.text.rpartition("Evidence:")[2])
            yield Answer([length % (7 + index) for index in range(len(question.words))])


@pytest.fixture
def large_verifier(sample_paths, fast_settings, tmp_path):
    """A verifier with 600 train claims."""
    if not is_cpu():
        pytest.skip("tests the defaults of a CPU")
    records = list(json.loads(sample_paths["train"].read_bytes()).values())
    train = [records[index % len(records)] | {"claim_text": f"The sea rose by {index} mm."} for index in range(600)]
    stages = {"retriever": FixedRetriever(), "scorer": LastPassageScorer()}
    return Verifier(sample_paths["evidence"], train, workdir=tmp_path / "work", **fast_settings, **stages)


@pytest.mark.parametrize(
    ("settings", "expected_counts"),
    [({}, {3}), ({"passage_threshold": 0.2}, {2, 3}), ({"passage_threshold": 0.2, "passages": 1}, {1})],
)
def test_run_skips_improbable_passages_only_after_the_best_two(large_verifier, sample_paths, settings, expected_counts):
    run = large_verifier.using(calibration_claims=20, **settings).run(sample_paths["dev"])
    assert {len(verdict.scored_candidates) for verdict in run.verdicts} == expected_counts


def test_run_calibrates_on_250_claims_with_a_corpus(large_verifier, sample_paths):
    default, fewer, more = (
        large_verifier.using(calibration_claims=count).run(sample_paths["dev"]).verdicts[0].probabilities
        for count in (None, 250, 500)
    )
    assert default == fewer
    assert default != more


def test_compare_cross_validates_on_500_claims(large_verifier):
    runs = large_verifier.using(examples=0).compare("stance", "joint").runs
    assert [len(run.verdicts) for run in runs] == [500, 500]


def test_explain_scores_no_passage_that_the_verdict_skipped(large_verifier, sample_paths):
    verifier = large_verifier.using(calibration_claims=20, passage_threshold=0.2)
    verdict = next(
        verdict for verdict in verifier.run(sample_paths["dev"]).verdicts if len(verdict.scored_candidates) == 2
    )
    ablations = verifier.explain(verdict.id, leave_out=True).what_ifs
    results = [ablation.probabilities for ablation in ablations if ablation.change.startswith("without demonstration")]
    assert results
    assert results == [pytest.approx(verdict.probabilities)] * len(verdict.demonstrations)


def test_from_run_keeps_the_effective_settings_on_other_hardware(verifier, sample_paths, monkeypatch):
    run = verifier.using(precision="auto", demonstrations=None, limit=1).run(sample_paths["dev"])
    stored = tomllib.loads((verifier.workdir / "runs" / run.name / "config.toml").read_text())
    assert run.hardware.startswith(stored["precision"])

    monkeypatch.setattr(stored_runs, "get_device", lambda: type("Device", (), {"type": "cuda"}))
    settings = Verifier.from_run(workdir=verifier.workdir).settings
    assert settings.calibration_claims == CPU_CALIBRATION_CLAIMS_WITH_CORPUS
    assert settings.llm_candidates == 0
    assert settings.demonstrations == 2
    assert settings.precision in ("auto", "fp32")


def test_from_run_resets_the_precision_only_for_another_model(verifier, sample_paths, tiny_model, tmp_path):
    verifier.using(calibration_claims=0, limit=1).run(sample_paths["dev"])
    (tmp_path / "other.toml").write_text('model = "other/model"')

    def get_precision(**changes):
        return Verifier.from_run(workdir=verifier.workdir, **changes).settings.precision

    assert get_precision() == "fp32"
    assert get_precision(model=tiny_model) == "fp32"
    assert get_precision(model="other/model") == "auto"
    assert get_precision(config=tmp_path / "other.toml") == "auto"
    assert get_precision(model="other/model", precision="bf16") == "bf16"


def test_load_task_resolves_only_unset_settings(sample_paths):
    task = load_task(Settings(demonstrations=0), {role: sample_paths[role] for role in ("evidence", "train")})
    assert task.settings.demonstrations == 0
    assert task.settings.llm_candidates > 0
    assert task.config.settings.llm_candidates is None
