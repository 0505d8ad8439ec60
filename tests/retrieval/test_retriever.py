from dataclasses import replace

import numpy as np
import pytest

from claimsift import InputError, Settings
from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.data.corpus import read_corpus
from claimsift.folds import TrainingSet
from claimsift.records import Claim
from claimsift.retrieval.corpus import Corpus
from claimsift.retrieval.default_retriever import DefaultRetriever, select_evidence_count
from claimsift.retrieval.reranker import ensemble, training
from claimsift.retrieval.reranker.ensemble import Ensemble
from claimsift.retrieval.retriever import retrieve_and_trace
from claimsift.store.cache import Cache

TRAIN = read_claims(SAMPLE["train"])
FOLDS = TrainingSet.from_claims(TRAIN, folds=4, seed=0).folds
CORPUS = Corpus.from_columns(read_corpus(SAMPLE["evidence"]), Settings())


def fit_retriever(cache_directory, claims=TRAIN, features=(), **settings):
    cache = Cache(cache_directory).extend_key(settings)
    retriever = DefaultRetriever(CORPUS, Ensemble(CORPUS, Settings(**settings), features), cache)
    retriever.fit(TrainingSet.from_claims(claims, folds=4, seed=0))
    return retriever


def are_hits_equal(first, second):
    return np.array_equal(first.rows, second.rows) and np.array_equal(first.scores, second.scores)


@pytest.fixture(scope="module")
def retriever(tmp_path_factory):
    return fit_retriever(tmp_path_factory.mktemp("cache"))


def test_rank_passages_is_independent_of_labels_and_gold_in_same_fold(retriever, tmp_path):
    modified_claims = [
        replace(claim, label="REFUTES", evidences=("evidence-3",)) if FOLDS[claim] == 0 else claim for claim in TRAIN
    ]
    modified = fit_retriever(tmp_path, modified_claims)

    def compare_rankings(fold):
        texts = [claim.text for claim in TRAIN if FOLDS[claim] == fold]
        before, after = retriever.reranker.rank_passages(texts, fold), modified.reranker.rank_passages(texts, fold)
        return [are_hits_equal(*pair) for pair in zip(before, after, strict=True)]

    assert all(compare_rankings(fold=0))
    assert not any(compare_rankings(fold=1))


def test_retrieve_ranks_duplicate_of_train_claim_out_of_fold(retriever):
    duplicate = Claim("other", TRAIN[0].text + " ")
    assert retriever.report.ranker == "transformer"
    probabilities = [candidate.probability for candidate in retriever.retrieve([duplicate])[0].candidates]
    (expected,) = retriever.reranker.rank_passages([duplicate.text], FOLDS[duplicate])
    assert probabilities == pytest.approx(expected.scores[: len(probabilities)])


def test_fit_reports_decreasing_loss_and_both_f_scores(retriever):
    report = retriever.report
    assert all(curve.train_loss[-1] < curve.train_loss[0] for curve in report.curves)
    assert len(report.curves) >= 4
    assert f"{report.reranker_f:.3f} with the reranker and {report.bm25_f:.3f} with BM25" in report.reason


def test_retrieve_falls_back_to_bm25_when_reranker_f_is_lower(tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "predict_probabilities", lambda *args: 1 - training.predict_probabilities(*args))
    retriever = fit_retriever(tmp_path, ensemble=1)
    assert "so BM25 ranks" in retriever.report.reason
    (ranking,) = retriever.retrieve([Claim("c", "Sea level is rising")])
    assert [candidate.bm25_rank for candidate in ranking.candidates[:3]] == [1, 2, 3]


@pytest.mark.parametrize("claim_count", [0, 5])
def test_fit_falls_back_to_bm25_with_too_few_train_claims(tmp_path, claim_count):
    report = fit_retriever(tmp_path, TRAIN[:claim_count]).report
    assert report.ranker == "bm25"
    assert "so BM25 ranks" in report.reason


@pytest.mark.parametrize("text", ["zzz qqq", "the of", "?", "氷"])
def test_retrieve_cites_passage_and_sets_weak_match_when_no_term_matches(retriever, text):
    (ranking,) = retriever.retrieve([Claim("c", text)])
    assert ranking.evidences
    assert ranking.weak_match


def test_retrieve_and_trace_traces_gold_without_changing_candidates(retriever):
    claim = read_claims(SAMPLE["dev"])[0]
    with_gold, without_gold = retrieve_and_trace(retriever, [claim, replace(claim, evidences=())])
    assert with_gold.candidates == without_gold.candidates
    cited_gold_ids = {gold.passage.id for gold in with_gold.gold if gold.retrieval_status == "cited"}
    assert cited_gold_ids == set(claim.evidences) & set(without_gold.evidences)


@pytest.mark.parametrize(
    ("probabilities", "expected"), [([0.9, 0.01, 0.01], 1), ([0.8, 0.8, 0.7, 0.05], 3), ([0, 0], 1)]
)
def test_select_evidence_count_maximizes_expected_f(probabilities, expected):
    assert select_evidence_count(np.array(probabilities), 2.0) == expected


@pytest.mark.parametrize(
    "overrides",
    [
        {"width": 16},
        {"depth": 0},
        {"epochs": 2},
        {"learning_rate": 0.001},
        {"listwise_weight": 0},
        {"pretraining_epochs": 0},
        {"without_features": "memory"},
        {"without_features": "terms+ngrams+memory+shape"},
    ],
    ids=str,
)
def test_fit_retrains_in_same_cache_when_hyperparameter_changes(tmp_path_factory, overrides):
    cache_directory = tmp_path_factory.getbasetemp() / "hyperparameters"
    settings = {"ensemble": 1, "epochs": 1}
    baseline = fit_retriever(cache_directory, **settings)
    modified = fit_retriever(cache_directory, **settings | overrides)
    assert baseline.report.curves != modified.report.curves


def test_fit_rebuilds_truncated_checkpoint(tmp_path):
    texts = ["Glaciers are growing."]
    expected = fit_retriever(tmp_path, epochs=1).reranker.rank_passages(texts, None)
    (checkpoint_path,) = tmp_path.glob("reranker1-*.safetensors")
    checkpoint_path.write_bytes(checkpoint_path.read_bytes()[:100])
    actual = fit_retriever(tmp_path, epochs=1).reranker.rank_passages(texts, None)
    assert are_hits_equal(actual[0], expected[0])


def test_train_model_never_selects_epoch_with_nan_loss(tmp_path, monkeypatch):
    original_loss, epoch_count = training.compute_loss, 0

    def compute_diverging_loss(logits, targets, listwise_weight):
        nonlocal epoch_count
        if not logits.requires_grad:  # the validation loss, computed once per epoch
            epoch_count += 1
        return original_loss(logits, targets, listwise_weight) * (np.nan if epoch_count % 4 in (2, 3) else 1)

    monkeypatch.setattr(training, "compute_loss", compute_diverging_loss)
    (hits,) = fit_retriever(tmp_path, ensemble=1, epochs=4).reranker.rank_passages(["Sea level is rising"], None)
    assert np.isfinite(hits.scores).all()


def test_train_model_raises_when_every_epoch_diverges(tmp_path):
    with pytest.raises(InputError, match=r"Lower learning_rate=1e\+30"):
        fit_retriever(tmp_path, learning_rate=1e30, ensemble=1)


@pytest.mark.parametrize("value", [np.nan, None, "high", [1, 2]], ids=str)
def test_fit_names_custom_feature_that_returns_invalid_value(tmp_path, value):
    def return_invalid_value(claim, passage):
        return value

    with pytest.raises(InputError, match="return_invalid_value must return one finite number"):
        fit_retriever(tmp_path, features=[return_invalid_value])


def test_ensemble_rejects_unknown_feature_group():
    with pytest.raises(InputError, match=r"unknown group 'memry'\. Allowed: lexical"):
        Ensemble(CORPUS, Settings(without_features="memry"))


def test_fit_in_parallel_matches_single_process(retriever, tmp_path, monkeypatch):
    monkeypatch.setattr(ensemble, "MIN_PARALLEL_CLAIMS", 0)
    monkeypatch.setattr(ensemble, "cpu_count", lambda: 2)
    claims = [Claim("new", "Glaciers are growing."), *TRAIN[:5]]
    assert fit_retriever(tmp_path).retrieve(claims) == retriever.retrieve(claims)
