import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rank_bm25 import BM25Okapi

from claimsift import Settings
from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.data.corpus import CorpusColumns
from claimsift.retrieval import bm25
from claimsift.retrieval.analysis import Analyzer
from claimsift.retrieval.corpus import Corpus


class ReferenceBM25(BM25Okapi):
    """rank-bm25 with Lucene's IDF."""

    def _calc_idf(self, frequencies):
        self.idf = {term: np.log(1 + (self.corpus_size - n + 0.5) / (n + 0.5)) for term, n in frequencies.items()}


def test_bm25_scores_match_rank_bm25_across_chunks(monkeypatch):
    monkeypatch.setattr(bm25, "CHUNK_SIZE", 16)
    texts = [
        *json.loads(SAMPLE["evidence"].read_bytes()).values(),
        "",
        "sea\0level",
        "the of",
        "CO",
        "2 seas",
    ]
    corpus = Corpus.from_columns(CorpusColumns([str(row) for row in range(len(texts))], texts), Settings(k1=1.1, b=0.7))
    reference = ReferenceBM25([corpus.analyzer.extract_terms(text.replace("\0", " ")) for text in texts], k1=1.1, b=0.7)
    for claim in read_claims(SAMPLE["train"]):
        query = corpus.build_query(claim.text)
        expected = reference.get_scores(list(query))
        assert corpus.index.score_all_rows(query) == pytest.approx(expected, abs=1e-4)
        assert corpus.score_rows(query, np.arange(len(texts))[::-1]) == pytest.approx(expected[::-1], abs=1e-4)


@settings(derandomize=True, max_examples=100)
@given(st.integers(0, 999), st.integers(1, 3000), st.integers(1, 30), st.sampled_from([0.01, 0.5, 1]))
def test_get_top_k_indices_matches_full_sort(seed, size, k, density):
    rng = np.random.default_rng(seed)
    scores = rng.integers(1, 50, size)
    scores[rng.random(size) >= density] = 0
    expected = [index for index in np.argsort(-scores, kind="stable")[:k] if scores[index]]
    assert bm25.get_top_k_indices(scores, k).tolist() == expected


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("CO 2 levels", "CO2 level"),
        ("CO₂", "co2"),
        ("CO\u00a02", "CO2"),
        ("temper\u00adature", "temperatures"),
        ("1.5°C", "1.5 °C"),
        ("97%", "97 percent"),
        ("1,000ppm", "1000 ppm"),
        ("El Niño", "el nino"),
    ],
)
def test_analyzer_normalizes_spelling_variants(variant, canonical):
    expected = Analyzer().extract_terms(canonical)
    assert expected != []
    assert Analyzer().extract_terms(variant) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("A lack of vitamin A.", "lack vitamin a"),
        ("WHO says what the WHO says", "who say who say"),
        ("Who says I'm late", "say m late"),
        ("THE WORLD IS WARMING", "world warm"),
    ],
)
def test_analyzer_keeps_uppercase_stop_words(text, expected):
    assert Analyzer().extract_terms(text) == expected.split()


def test_analyzer_uses_spanish_stemmer_and_stop_words():
    assert Analyzer("spanish").extract_terms("Las vacunas están controlando") == Analyzer("spanish").extract_terms(
        "vacuna controla"
    )


def test_corpus_search_matches_document_title():
    texts = ["He was born in 1879.", "He was born in 1643."]
    corpus = Corpus.from_columns(
        CorpusColumns(["e:0", "n:0"], texts, ["e", "n"], ["Einstein", "Newton"], [0, 0]), Settings()
    )
    passage = corpus.search("When was Newton born?", 2)[0]
    assert (passage.document, passage.title, passage.sentence) == ("n", "Newton", 0)
