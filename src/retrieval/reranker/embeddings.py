"""Text representations: term ids, TF-IDF, hashed n-grams, and term embeddings with their pretraining.

The embeddings are pretrained without labels, on a sample of the corpus that matches the topic of the train claims.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import chain, pairwise
from math import log
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch.nn import functional as F

from ...progress import track_progress
from ..analysis import Analyzer
from ..bm25 import Query, build_incidence_matrix, get_top_k_indices
from ..corpus import Corpus
from ..retriever import TrainingClaim
from ..storage import ArrayDict, StringArray, pack_strings

MAX_VOCABULARY_SIZE, MAX_TEXT_TERMS, PAD_ID = 30_000, 48, 0
OOV_BUCKET_COUNT = 8_192  # out-of-vocabulary terms are hashed: they match exactly, but have no embedding
NGRAM_BUCKET_COUNT = 2**19
EMBEDDING_SIZE, BATCH_SIZE, LEARNING_RATE, TEMPERATURE = 256, 512, 0.02, 0.12
_NGRAM_TOKEN = re.compile(r"\w+|[^\w\s]")
_SURFACE_PATTERNS = (
    *map(re.compile, (r"\d+", r"\s[A-Z]", ",", r"[(\[]", '["“”]')),  # numbers, capitals, commas, brackets, quotes
    *map(re.compile, ('^["“]', r"\.\W?$")),  # leading quote, final period
    re.compile(r"^(?:He|She|It|They|This|These|His|Its)\b"),
)
MIN_TOPIC_TERM_FREQUENCY = 3  # in claims


@dataclass(frozen=True)
class EncodedTexts:
    term_ids: np.ndarray  # (texts, MAX_TEXT_TERMS), padded with PAD_ID
    tfidf: sparse.csr_array  # L2-normalized rows
    vectors: np.ndarray  # L2-normalized sums of term embeddings
    surface_counts: np.ndarray  # log1p of the text length and of each surface pattern's match count

    def __getitem__(self, rows: np.ndarray | list[int]) -> "EncodedTexts":
        return EncodedTexts(self.term_ids[rows], self.tfidf[rows], self.vectors[rows], self.surface_counts[rows])


@dataclass(frozen=True)
class EncodedPassages:
    rows: np.ndarray  # sorted corpus rows
    texts: EncodedTexts

    def __getitem__(self, corpus_rows: np.ndarray) -> EncodedTexts:
        return self.texts[self.rows.searchsorted(corpus_rows)]


class TextEncoder:
    def load_arrays(self, arrays: ArrayDict, analyzer: Analyzer) -> Self:
        """Initialize the encoder from the `arrays` that `pretrain_encoder` returns."""
        self.idf, self._arrays, self._analyzer = arrays["idf"], arrays, analyzer
        self.embeddings = arrays["embeddings"]  # a row's norm is the term's weight in a text
        self.unit_embeddings = normalize_l2(self.embeddings)
        self._term_ids = {term: id for id, term in enumerate(StringArray(arrays, "terms"), start=PAD_ID + 1)}
        self._ngram_hashers = {name: lru_cache(maxsize=100_000)(hasher) for name, hasher in _NGRAM_HASHERS.items()}
        return self

    def encode_texts(self, texts: Sequence[str]) -> EncodedTexts:
        ids_by_text = list(map(self._get_term_ids, texts))
        term_ids = np.full((len(texts), MAX_TEXT_TERMS), PAD_ID, np.int32)
        for row, ids in zip(term_ids, ids_by_text, strict=True):
            row[: len(ids)] = ids[:MAX_TEXT_TERMS]
        unique_ids = [sorted(set(ids)) for ids in ids_by_text]
        columns, lengths = np.fromiter(chain.from_iterable(unique_ids), np.int32), list(map(len, unique_ids))
        incidence = build_incidence_matrix(columns, np.cumsum(lengths), len(self.idf))
        tfidf = incidence.copy()
        tfidf.data = self.idf[columns] / np.repeat(np.sqrt(incidence @ self.idf**2), lengths)
        surface_counts = np.log1p(list(map(_count_surface_patterns, texts)), dtype=np.float32)
        return EncodedTexts(term_ids, tfidf, normalize_l2(incidence @ self.embeddings), surface_counts)

    def encode_passages(self, corpus: Corpus, row_groups: Sequence[np.ndarray]) -> EncodedPassages:
        rows = np.unique(np.concatenate(row_groups))
        return EncodedPassages(rows, self.encode_texts([corpus.get_indexed_text(row) for row in rows]))

    def find_nearest_rows(self, text: str, top_k: int) -> np.ndarray:
        """Return the `top_k` corpus rows of the pretraining sample by embedding similarity to `text`."""
        vector = self.embeddings[sorted(set(self._get_term_ids(text)))].sum(0)
        return self._arrays["sample_rows"][get_top_k_indices(self._arrays["sample_vectors"] @ vector, top_k)]

    def compute_ngram_overlaps(self, claim: str, passages: Sequence[str]) -> Iterator[np.ndarray]:
        """Yield, per n-gram type, each passage's cosine similarity to `claim` and then its coverage of `claim`."""
        for name, hasher in self._ngram_hashers.items():
            idf, claim_ngrams, ngrams_by_passage = self._arrays[name], hasher(claim), list(map(hasher, passages))
            indices = np.repeat(np.arange(len(passages)), np.fromiter(map(len, ngrams_by_passage), int))
            ngrams = np.concatenate([claim_ngrams[:0], *ngrams_by_passage])
            overlap = np.where(np.isin(ngrams, claim_ngrams, kind="table"), idf[ngrams], 0)
            norms = np.sqrt(np.bincount(indices, idf[ngrams] ** 2, len(passages))) * np.linalg.norm(idf[claim_ngrams])
            yield np.bincount(indices, overlap**2, len(passages)) / np.maximum(norms, 1e-9)
            yield np.bincount(indices, overlap, len(passages)) / (idf[claim_ngrams].sum() or 1)

    def _get_term_ids(self, text: str) -> list[int]:
        ids, terms = self._term_ids, self._analyzer.extract_terms(text)
        return [ids.get(term) or len(ids) + 1 + zlib.crc32(term.encode()) % OOV_BUCKET_COUNT for term in terms]


def pretrain_encoder(corpus: Corpus, rows: np.ndarray, epochs: int, seed: int) -> ArrayDict:
    """Fit the vocabulary, term embeddings and n-gram IDF of a `TextEncoder` on the passages at `rows`."""
    texts = [corpus.get_indexed_text(row) for row in rows]
    counts = Counter(term for text in texts for term in corpus.build_query(text))
    terms = [term for term, count in counts.most_common(MAX_VOCABULARY_SIZE) if count > 1]
    idf = np.array([0, *map(corpus.index.get_idf, terms), *[corpus.index.get_idf("")] * OOV_BUCKET_COUNT], np.float32)
    arrays = pack_strings("terms", terms) | {"idf": idf, "embeddings": np.zeros((len(idf), 0), np.float32)}
    encoded = TextEncoder().load_arrays(arrays, corpus.analyzer).encode_texts(texts)
    embeddings = _train_embeddings(torch.from_numpy(encoded.term_ids).long(), torch.from_numpy(idf), epochs, seed)
    vectors = normalize_l2(encoded.tfidf.sign() @ embeddings)
    for name, hasher in _NGRAM_HASHERS.items():
        frequencies = np.bincount(np.concatenate(list(map(hasher, texts))), minlength=NGRAM_BUCKET_COUNT)
        arrays[name] = 1 + np.log((len(texts) + 1) / (frequencies + 1), dtype=np.float32)
    return arrays | {"embeddings": embeddings, "sample_rows": rows, "sample_vectors": vectors}


def _train_embeddings(term_ids: torch.Tensor, idf: torch.Tensor, epochs: int, seed: int) -> np.ndarray:
    """Train on an inverse cloze task: a random subset of a passage's terms must retrieve the rest within a batch."""
    vocabulary_size = len(idf) - OOV_BUCKET_COUNT
    term_ids[term_ids >= vocabulary_size] = PAD_ID
    generator = torch.Generator().manual_seed(seed)
    table = (0.1 * torch.randn(vocabulary_size, EMBEDDING_SIZE, generator=generator)).requires_grad_()
    optimizer = torch.optim.AdamW([table], lr=LEARNING_RATE, weight_decay=0.1, fused=True)
    permutations = [torch.randperm(len(term_ids), generator=generator) for _ in range(epochs)]
    batches = [batch for permutation in permutations for batch in permutation.split(BATCH_SIZE)]
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, max(len(batches), 1))

    def embed_terms(ids: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        offsets = mask.sum(1).cumsum(0) - mask.sum(1)
        return F.normalize(F.embedding_bag(ids[mask], table, offsets, mode="sum", per_sample_weights=idf[ids[mask]]))

    for batch in track_progress(batches, "Pretraining", len(batches), "steps"):
        ids = term_ids[batch]
        noise = torch.rand(ids.shape, generator=generator)
        queries = embed_terms(ids, (ids != PAD_ID) & (noise < 0.45))
        contexts = embed_terms(ids, (ids != PAD_ID) & (noise > 0.4))
        optimizer.zero_grad()
        F.cross_entropy(queries @ contexts.T / TEMPERATURE, torch.arange(len(ids))).backward()
        optimizer.step()
        scheduler.step()
    return (F.pad(table.detach(), (0, 0, 0, OOV_BUCKET_COUNT)) * idf[:, None]).numpy()


def normalize_l2(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-9)


def _count_surface_patterns(text: str) -> list[int]:
    return [len(text), *(len(pattern.findall(text)) for pattern in _SURFACE_PATTERNS)]


def _hash_word_ngrams(text: str) -> np.ndarray:
    tokens = _NGRAM_TOKEN.findall(text.lower())
    return _hash_ngrams([*tokens, *map(" ".join, pairwise(tokens))])


def _hash_character_ngrams(text: str) -> np.ndarray:
    return np.unique(np.concatenate([_hash_word_4grams(word) for word in text.lower().split() or [""]]))


@lru_cache(maxsize=100_000)
def _hash_word_4grams(word: str) -> np.ndarray:
    return _hash_ngrams(f" {word} "[start : start + 4] for start in range(max(1, len(word) - 1)))


def _hash_ngrams(ngrams: Iterable[str]) -> np.ndarray:
    return np.array(sorted({zlib.crc32(ngram.encode()) % NGRAM_BUCKET_COUNT for ngram in ngrams}), np.int32)


_NGRAM_HASHERS = {"word_ngrams": _hash_word_ngrams, "character_ngrams": _hash_character_ngrams}


def sample_pretraining_rows(
    corpus: Corpus, claims: Sequence[TrainingClaim], seed: int, sample_size: int = 40_000
) -> np.ndarray:
    """Return the rows that are on topic with any one fold held out, so that no fold leaks, plus random rows."""
    if len(corpus) <= sample_size:
        return np.arange(len(corpus))
    rankings = []
    for fold in {claim.fold for claim in claims}:
        query = _build_topic_query(corpus, [claim.text for claim in claims if claim.fold != fold])
        rankings.append(get_top_k_indices(corpus.index.score_all_rows(query), sample_size))
    topic_rows = reduce(np.intersect1d, rankings)
    other_rows = np.setdiff1d(np.arange(len(corpus)), topic_rows)
    random_rows = np.random.default_rng(seed).choice(other_rows, sample_size - len(topic_rows), replace=False)
    return np.union1d(topic_rows, random_rows)


def _build_topic_query(corpus: Corpus, texts: Sequence[str]) -> Query:
    """Weight each term by the log ratio of its frequencies in `texts` and in the corpus, canceling BM25's IDF."""
    counts = Counter(term for text in texts for term in corpus.build_query(text))
    idf = {term: corpus.index.get_idf(term) for term, count in counts.items() if count >= MIN_TOPIC_TERM_FREQUENCY}
    log_ratios = {term: log(counts[term] / len(texts)) + idf[term] for term in idf}
    return {term: log_ratio / idf[term] for term, log_ratio in log_ratios.items() if log_ratio > 0}
