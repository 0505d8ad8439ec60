"""An indexed corpus: passage lookup, lexical search and sentence context windows."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..config import Settings
from ..data.corpus import NO_SENTENCE_INDEX, CorpusColumns
from ..data.keyword_extraction import has_leading_pronoun
from ..records import Candidate, Passage, Ranking
from .analysis import Analyzer
from .bm25 import BM25, Query, get_top_k_indices
from .storage import ArrayDict, StringArray, pack_strings

MAX_PRECEDING_SENTENCES = 3


@dataclass(frozen=True)
class Hits:
    rows: np.ndarray  # corpus rows in rank order
    scores: np.ndarray  # for all of `rows`, or for a prefix


def build_index(columns: CorpusColumns, settings: Settings) -> ArrayDict:
    """Serialize the passages in `columns` and their BM25 indexes as the arrays that `Corpus` takes."""
    analyzer, k1, b = Analyzer(settings.language), settings.k1, settings.b
    arrays = pack_strings("ids", columns.ids) | pack_strings("texts", columns.texts)
    if columns.documents:
        titles = dict(zip(columns.documents, columns.titles, strict=True))
        document_rows = {document: row for row, document in enumerate(titles)}
        sentences = defaultdict(list)
        for document, text in zip(columns.documents, columns.texts, strict=True):
            sentences[document].append(text)
        arrays |= pack_strings("documents", list(titles)) | pack_strings("titles", list(titles.values()))
        arrays |= pack_strings("locations", columns.source_locations or [""] * len(columns.ids))
        arrays["document_rows"] = np.array([document_rows[document] for document in columns.documents])
        arrays["sentences"] = np.array(columns.sentence_indices)
        texts = [f"{title} {text}" for title, text in zip(columns.titles, columns.texts, strict=True)]
        arrays |= BM25.build_arrays(texts, analyzer, "index", k1, b)
        texts = [" ".join([title, *sentences[document]]) for document, title in titles.items()]
        arrays |= BM25.build_arrays(texts, analyzer, "document_index", k1, b)
    else:
        arrays |= BM25.build_arrays(columns.texts, analyzer, "index", k1, b)
    digest = hashlib.sha256()
    for array in arrays.values():
        digest.update(array.data)
    return (
        arrays | pack_strings("digest", [digest.hexdigest()]) | pack_strings("skipped_inputs", columns.skipped_inputs)
    )


class Corpus:
    """A searchable sequence of passages, indexed by row. A passage's title and document count toward its score."""

    def __init__(self, arrays: ArrayDict, settings: Settings) -> None:
        self.analyzer = Analyzer(settings.language)
        self.index = BM25(arrays, "index")
        self.document_index = BM25(arrays, "document_index") if "document_rows" in arrays else None
        self.digest = StringArray(arrays, "digest")[0]  # content hash
        self.skipped_inputs = list(StringArray(arrays, "skipped_inputs"))
        self.ids = StringArray(arrays, "ids")
        self._arrays, self._document_weight = arrays, settings.document_weight
        names = ("texts", "documents", "titles", "locations")
        self._strings = {name: StringArray(arrays, name) for name in names if f"{name}.data" in arrays}
        self._rows_by_id: dict[str, int] = {}

    @classmethod
    def from_columns(cls, columns: CorpusColumns, settings: Settings) -> "Corpus":
        return cls(build_index(columns, settings), settings)

    def __len__(self) -> int:
        return self.index.row_count

    def __iter__(self) -> Iterator[Passage]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, row: int) -> Passage:
        id, text = self.ids[row], self._strings["texts"][row]
        if self.document_index is None or (sentence := int(self._arrays["sentences"][row])) == NO_SENTENCE_INDEX:
            return Passage(id, text)
        document_row = self._arrays["document_rows"][row]
        document, title = self._strings["documents"][document_row], self._strings["titles"][document_row]
        return Passage(id, text, document, title, sentence, self._strings["locations"][row])

    def find(self, ids: Collection[str]) -> dict[str, Passage]:
        """Look up passages by id.

        Args:
            ids: Passage ids. Pass them in one batch: a call with an uncached id scans the corpus.

        Returns:
            The passages by id, in the order of `ids`. An unknown id is omitted and raises no exception.
        """
        return {id: self[row] for id, row in self.get_row_indices(ids).items()}

    def search(self, text: str, depth: int) -> list[Passage]:
        """Search the corpus with BM25.

        Args:
            text: The query text.
            depth: The maximum number of passages, at least 1.

        Returns:
            The matching passages by descending score. If no term matches, only the first passage of the corpus.
        """
        return [self[row] for row in self.search_rows(self.build_query(text), depth).rows]

    def get_row_indices(self, ids: Collection[str]) -> dict[str, int]:
        if uncached_ids := set(ids) - self._rows_by_id.keys():
            self._rows_by_id |= {id: row for row, id in enumerate(self.ids) if id in uncached_ids}
        return {id: self._rows_by_id[id] for id in ids if id in self._rows_by_id}

    def get_indexed_text(self, row: int) -> str:
        passage = self[row]
        return f"{passage.title} {passage.text}".strip()

    def build_query(self, text: str) -> Query:
        return dict.fromkeys(self.analyzer.extract_terms(text), 1.0)

    def search_rows(self, query: Query, top_k: int) -> Hits:
        scores = self.index.score_all_rows(query)
        if self.document_index:
            scores += self._document_weight * self.document_index.score_all_rows(query)[self._arrays["document_rows"]]
        rows = get_top_k_indices(scores, top_k)
        if not len(rows):  # every claim must cite a passage; the ranking gets `weak_match`
            rows = np.zeros(1, int)
        return Hits(rows, scores[rows])

    def score_rows(self, query: Query, rows: np.ndarray) -> np.ndarray:
        scores = self.index.score_rows(query, rows)
        if self.document_index:
            scores += self._document_weight * self.document_index.score_rows(query, self._arrays["document_rows"][rows])
        return scores

    def get_idf_coverage(self, query: Query, row: int) -> float:
        """Return the IDF-weighted fraction of the terms of `query` that occur in the passage at `row`."""
        idf = {term: self.index.get_idf(term) for term in query}
        passage_terms = set(self.analyzer.extract_terms(self.get_indexed_text(row)))
        return sum(idf[term] for term in query if term in passage_terms) / (sum(idf.values()) or 1)


def add_context_windows(corpus: Corpus, ranking: Ranking, candidate_count: int) -> Ranking:
    """Return `ranking` with the adjacent sentences of its first `candidate_count` candidates filled in."""
    if corpus.document_index is None:
        return ranking
    candidates = list(ranking.candidates)
    ids = [candidate.passage.id for candidate in candidates[:candidate_count]]
    rows: Sequence[int | None] = ranking.rows[: len(ids)] or list(map(corpus.get_row_indices(ids).get, ids))
    for index, row in enumerate(rows):
        if row is not None and candidates[index].passage.document is not None:
            candidates[index] = _add_context_window(corpus, candidates[index], row)
    return replace(ranking, candidates=tuple(candidates))


def _add_context_window(corpus: Corpus, candidate: Candidate, row: int) -> Candidate:
    """Add preceding sentences until one starts without a pronoun, and the next sentence if it starts with one."""

    def get_sentence(offset: int) -> str:
        in_document = 0 <= row + offset < len(corpus) and corpus[row + offset].document == candidate.passage.document
        return corpus[row + offset].text if in_document and corpus[row + offset].text != candidate.passage.title else ""

    before = [get_sentence(-1)]
    while len(before) < MAX_PRECEDING_SENTENCES and has_leading_pronoun(before[0]):
        before.insert(0, get_sentence(-len(before) - 1))
    after = get_sentence(1) if has_leading_pronoun(get_sentence(1)) else ""
    return replace(candidate, context_before=" ".join(before).strip(), context_after=after)
