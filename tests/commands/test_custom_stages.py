import json
import sys

import pytest
import Stemmer

from claimsift import Answer, Claim, InputError, Ranking, Verifier
from claimsift.data.claims import read_claims


class GoldLookupRetriever:
    """Cites the gold of a train claim with the same text, so any leak across folds gives it a perfect score."""

    def fit(self, corpus, train):
        self.corpus, self.gold = corpus, {claim.text: claim.evidences for claim in train}

    def retrieve(self, claims):
        cited_ids = [claim.evidences or self.gold.get(claim.text) for claim in claims]
        return [Ranking.of(self.corpus.find(ids).values() if ids else [self.corpus[0]]) for ids in cited_ids]


class LastSelector:
    def __init__(self):
        self.demonstrations = []

    def fit(self, demonstrations):
        self.demonstrations += demonstrations  # The folds must not share this list.

    def select(self, claim, count):
        assert claim.label is None
        return self.demonstrations[-count:]


class LengthScorer:
    def __init__(self, scale=1, cache_key=None):
        self._scale, self.cache_key = scale, cache_key

    def score(self, questions):
        for question in questions:
            yield Answer([self._scale * len(question.text) % (7 + index) for index in range(len(question.words))])


class TopRetriever:
    _depth = 1

    def fit(self, corpus, train):
        self.corpus = corpus

    def retrieve(self, claims):
        from depth_helper import EXTRA_DEPTH

        return [Ranking.of(self.corpus.search(claim.text, self._depth + EXTRA_DEPTH)) for claim in claims]


def list_cache_kinds(verifier):
    return {file.kind for file in verifier.cache().files}


def test_custom_retriever_never_receives_a_claims_gold(verifier, sample_paths):
    run = verifier.using(retriever=GoldLookupRetriever()).retrieve(sample_paths["train"])
    assert {verdict.evidences for verdict in run.verdicts} == {("evidence-0",)}


def test_custom_retriever_that_cannot_be_copied_is_rejected(verifier, sample_paths):
    retriever = GoldLookupRetriever()
    retriever.state = {"stemmer": Stemmer.Stemmer("english"), "gold": {}}
    with pytest.raises(InputError, match="GoldLookupRetriever cannot be deep-copied"):
        verifier.using(retriever=retriever).retrieve(sample_paths["train"])


def test_custom_selector_selects_only_from_other_folds(verifier, sample_paths):
    verifier = verifier.using(selector=LastSelector(), demonstrations=99, examples=0, template="classify")
    folds = verifier.get_pipeline().train.folds
    for verdict in verifier.run(sample_paths["train"]).verdicts:
        other_folds = {*folds.fold_numbers} - {folds.get_fold(Claim("", verdict.text))}
        assert set(map(folds.get_fold, verdict.demonstration_details)) == other_folds


def test_custom_stages_apply_to_runs_comparisons_and_ablations(verifier, sample_paths):
    stages = {"retriever": GoldLookupRetriever(), "selector": LastSelector(), "scorer": LengthScorer()}
    custom_verifier = verifier.using(**stages)
    run = custom_verifier.run(sample_paths["dev"])
    assert run.custom_stages == {role: type(stage).__name__ for role, stage in stages.items()}
    verdict = run.verdicts[0]
    assert verdict.calibration == "train"
    assert verdict.prompts[0].logits["SUPPORTS"] == len(verdict.prompts[0].text) % 7
    assert custom_verifier.explain(verdict.id, leave_out=True).what_ifs[0].calibrated
    with pytest.raises(InputError, match="custom scorer LengthScorer"):
        verifier.explain(verdict.id, leave_out=True)
    with pytest.raises(InputError, match="custom retriever GoldLookupRetriever"):
        Verifier.from_run(workdir=verifier.workdir)
    assert Verifier.from_run(workdir=verifier.workdir, **stages).check(verdict.text).label == verdict.label
    arms = verifier.compare("defaults", {"scorer": LengthScorer()}).arms
    assert [arm.name for arm in arms] == ["defaults", "scorer=LengthScorer"]


def test_custom_scorer_is_cached_until_its_cache_key_changes(verifier, sample_paths, fast_settings, scored_prompt_keys):
    first = verifier.using(scorer=LengthScorer(1, "v1")).run(sample_paths["dev"])
    scored_prompt_keys.clear()
    verifier = Verifier(verifier.evidence, verifier.train, workdir=verifier.workdir, **fast_settings)
    assert verifier.using(scorer=LengthScorer(1, "v1"), objective="macro-f1").run(sample_paths["dev"]).verdicts
    assert not scored_prompt_keys
    second = verifier.using(scorer=LengthScorer(2, "v2")).run(sample_paths["dev"])
    assert second.verdicts[0].prompts != first.verdicts[0].prompts


def test_custom_scorer_without_cache_key_is_never_reused(verifier, sample_paths):
    scorer = LengthScorer()
    verifier = verifier.using(scorer=scorer)
    first = verifier.run(sample_paths["dev"], name="mine").verdicts[0]
    scorer._scale = 2
    second = verifier.run(sample_paths["dev"], name="mine").verdicts[0]
    assert second.prompts != first.prompts
    assert not {"scores", "calibration"} & list_cache_kinds(verifier)


def test_custom_retriever_without_cache_key_reflects_edits(verifier, sample_paths, monkeypatch):
    helper = type(sys)("depth_helper")
    monkeypatch.setitem(sys.modules, "depth_helper", helper)
    verifier = verifier.using(retriever=TopRetriever())
    for depth, extra_depth in ((1, 0), (3, 0), (3, 1)):
        monkeypatch.setattr(TopRetriever, "_depth", depth)
        helper.EXTRA_DEPTH = extra_depth
        run = verifier.retrieve(sample_paths["dev"], name="mine")
        assert len(run.verdicts[0].evidences) == depth + extra_depth


def test_custom_feature_is_cached_only_with_a_cache_key(verifier, sample_paths):
    def compute_length_ratio(claim, passage):
        return len(claim) / len(passage)

    verifier = verifier.using(reranker="transformer", epochs=1, pretraining_epochs=1, features=[compute_length_ratio])
    uncached = verifier.retrieve(sample_paths["dev"])
    assert list_cache_kinds(verifier) == {"index"}
    compute_length_ratio.cache_key = "v1"
    assert verifier.retrieve(sample_paths["dev"]).verdicts == uncached.verdicts
    assert "reranker" in list_cache_kinds(verifier)


def test_cache_key_must_be_a_string(verifier):
    with pytest.raises(InputError, match=r"LengthScorer\.cache_key is 2"):
        verifier.using(scorer=LengthScorer(cache_key=2)).check("The sea is rising.")


@pytest.mark.parametrize(
    ("role", "base", "method"),
    [
        ("retriever", GoldLookupRetriever, "retrieve"),
        ("selector", LastSelector, "select"),
        ("scorer", LengthScorer, "score"),
    ],
)
def test_custom_stage_with_an_invalid_result_is_named(verifier, role, base, method):
    stage = type("InvalidStage", (base,), {method: lambda *_: ["evidence-1"]})()
    with pytest.raises(InputError, match=f"InvalidStage.{method} must"):
        verifier.using(**{role: stage}).check("The sea is rising.")


def test_evidence_from_reads_another_systems_predictions(verifier, sample_paths, tmp_path):
    gold = json.loads(sample_paths["train"].read_bytes()) | json.loads(sample_paths["dev"].read_bytes())
    (path := tmp_path / "external.json").write_text(json.dumps(gold))
    verifier = verifier.using(evidence_from=path)
    expected = [claim.evidences for claim in read_claims(sample_paths["dev"])]
    assert [verdict.evidences for verdict in verifier.run(sample_paths["dev"]).verdicts] == expected
    path.write_text(json.dumps({id: {"evidences": ["evidence-3"]} for id in gold}))
    assert {verdict.evidences for verdict in verifier.run(sample_paths["dev"]).verdicts} == {("evidence-3",)}
    with pytest.raises(InputError, match=r"external\.json: has no evidence for claim"):
        verifier.run(sample_paths["test"])


def test_fitted_retriever_is_not_reused_with_other_train_claims(verifier, sample_paths):
    retriever = GoldLookupRetriever()
    retriever.cache_key = "v1"
    verifier, claim = verifier.using(retriever=retriever), read_claims(sample_paths["dev"])[0]
    expected = verifier.check("Is it so?"), verifier.check(claim.text)
    with_dev = verifier.using(also_fit=sample_paths["dev"])
    with_dev.using(train_limit=5).retrieve(sample_paths["test"])
    with_dev.preview()
    assert (verifier.check("Is it so?"), verifier.check(claim.text)) == expected
    assert verifier.get_pipeline().retriever is not with_dev.get_pipeline().retriever
