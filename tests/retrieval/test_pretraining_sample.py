import numpy as np

from claimsift.config import Settings
from claimsift.data.corpus import CorpusColumns
from claimsift.retrieval.corpus import Corpus
from claimsift.retrieval.reranker.embeddings import sample_pretraining_rows
from claimsift.retrieval.retriever import TrainingClaim

TOPIC_TEXTS = [f"Glaciers melt in valley {index}." for index in range(20)]
TEXTS = TOPIC_TEXTS + ["Quokkas sleep."] * 20 + ["Trains run late."] * 960
CORPUS = Corpus.from_columns(CorpusColumns([str(row) for row in range(len(TEXTS))], TEXTS), Settings())
CLAIMS = [TrainingClaim("Glaciers melt.", np.array([0]), fold=index % 3) for index in range(12)]


def test_sample_pretraining_rows_fills_topic_rows_with_random_rows():
    rows = sample_pretraining_rows(CORPUS, CLAIMS, seed=0, sample_size=50)
    assert len(set(rows)) == 50
    assert set(range(20)) <= set(rows)


def test_sample_pretraining_rows_ignores_topic_of_single_fold():
    single_fold_claims = [TrainingClaim("Quokkas sleep.", np.array([20]), fold=0)] * 6
    expected = sample_pretraining_rows(CORPUS, CLAIMS, seed=0, sample_size=50)
    actual = sample_pretraining_rows(CORPUS, CLAIMS + single_fold_claims, seed=0, sample_size=50)
    assert actual.tolist() == expected.tolist()
