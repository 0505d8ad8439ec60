from dataclasses import replace

import numpy as np
import pytest

from claimsift import Claim, Ranking, Settings
from claimsift.data.bundled import SAMPLE
from claimsift.data.corpus import read_corpus
from claimsift.folds import TrainingSet
from claimsift.records import RetrievalReport
from claimsift.retrieval.corpus import Corpus
from claimsift.retrieval.second_stage import SecondStageRetriever
from claimsift.retrieval.unrelated import replace_with_unrelated_passages
from claimsift.store.cache import Cache

CORPUS = Corpus.from_columns(read_corpus(SAMPLE["evidence"]), Settings())
PASSAGES = list(CORPUS)[:6]
CLAIMS = [Claim(str(index), f"Claim {index}", evidences=(PASSAGES[index % 4].id,)) for index in range(300)]
NEW_CLAIM = Claim("new", "Claim 1002")


class UniformRetriever:
    corpus, report = CORPUS, RetrievalReport("transformer", "", len(CORPUS))

    def fit(self, train):
        pass

    def retrieve(self, claims):
        ranking = Ranking.of(PASSAGES, cite=4, probabilities=[0.25] * 4 + [0.01] * 2)
        return [replace(ranking, rows=range(8))] * len(claims)


def score_by_claim_number(claims, candidates):
    """Rates the candidate at the claim's number modulo 4 highly, which is where `CLAIMS` have their gold."""
    return [
        np.log(np.where(np.arange(4)[:, None] == int(claim.text[6:]) % 4, [0.1, 0.9], [0.9, 0.1])) for claim in claims
    ]


def fit_retriever(claims=CLAIMS, score_passages=score_by_claim_number, cache=None):
    retriever = SecondStageRetriever(UniformRetriever(), score_passages, Settings(llm_candidates=4), cache)
    retriever.fit(TrainingSet.from_claims(claims, folds=3, seed=0))
    return retriever


def test_retrieve_moves_the_candidate_that_the_llm_favors_to_the_top():
    retriever = fit_retriever()
    (ranking,) = retriever.retrieve([NEW_CLAIM])
    assert ranking.candidates[0].passage == PASSAGES[2]
    assert [candidate.rank for candidate in ranking.candidates] == [1, 2, 3, 4, 5, 6]
    assert [CORPUS[row] for row in ranking.rows[:6]] == [candidate.passage for candidate in ranking.candidates]
    assert retriever.report.second_stage.second_stage_f > retriever.report.second_stage.first_stage_f


def test_retrieve_ranks_a_train_claim_without_its_own_gold():
    changed = [replace(CLAIMS[0], evidences=(PASSAGES[1].id, PASSAGES[3].id)), *CLAIMS[1:]]
    queries = [CLAIMS[0].remove_gold(), NEW_CLAIM]
    before, after = fit_retriever().retrieve(queries), fit_retriever(changed).retrieve(queries)
    assert before[0] == after[0]
    assert before[1] != after[1]


def test_retrieve_keeps_the_first_stage_probability_of_an_unreadable_passage():
    def score_passages(claims, candidates):
        return [np.vstack([[np.nan] * 2, scores[1:]]) for scores in score_by_claim_number(claims, candidates)]

    (ranking,) = fit_retriever(score_passages=score_passages).retrieve([NEW_CLAIM])
    assert {candidate.passage: candidate.probability for candidate in ranking.candidates}[PASSAGES[0]] == 0.25


def test_fit_skips_the_llm_with_too_few_claims():
    retriever = fit_retriever(CLAIMS[:20], lambda *_: pytest.fail("called the LLM"))
    assert retriever.retrieve([NEW_CLAIM]) == UniformRetriever().retrieve([NEW_CLAIM])


def test_fit_restores_cached_models_without_scoring_train(tmp_path):
    expected = fit_retriever(cache=Cache(tmp_path)).retrieve([NEW_CLAIM])
    scored_claims = []

    def score_passages(claims, candidates):
        scored_claims.extend(claims)
        return score_by_claim_number(claims, candidates)

    assert fit_retriever(score_passages=score_passages, cache=Cache(tmp_path)).retrieve([NEW_CLAIM]) == expected
    assert scored_claims == [NEW_CLAIM]


def test_replace_with_unrelated_passages_avoids_the_ranking_and_keeps_probabilities():
    ranking = Ranking.of(list(CORPUS)[3:], probabilities=[0.5, 0.4, 0.3])
    unrelated = replace_with_unrelated_passages(CORPUS, ranking, 3, "seed")
    assert {candidate.passage for candidate in unrelated.candidates} == set(PASSAGES[:3])
    assert [candidate.probability for candidate in unrelated.candidates] == [0.5, 0.4, 0.3]
    assert replace_with_unrelated_passages(CORPUS, ranking, 4, "seed") is None
