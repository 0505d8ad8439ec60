"""Read a corpus. The course's JSON format is parsed here, and other formats by a lazily imported module."""

import re
import reprlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, filterfalse
from pathlib import Path
from typing import Any

from ..errors import InputError
from .text_io import (
    MAX_CORPUS_FILE_BYTES,
    InMemoryData,
    InputSource,
    check_file,
    is_directory,
    parse_json,
    parse_strict_json,
    read_text,
)

NO_SENTENCE_INDEX = -1  # the sentence index of a standalone passage in a corpus that also has documents


@dataclass(frozen=True)
class CorpusColumns:
    """Parallel lists with one entry per passage, so that a million passages need no per-passage object."""

    ids: list[str] = field(default_factory=list, repr=False)
    texts: list[str] = field(default_factory=list, repr=False)
    # These four lists are empty unless the corpus has documents.
    documents: list[str] = field(default_factory=list, repr=False)
    titles: list[str] = field(default_factory=list, repr=False)
    sentence_indices: list[int] = field(default_factory=list, repr=False)
    source_locations: list[str] = field(default_factory=list, repr=False)
    skipped_inputs: list[str] = field(default_factory=list)  # one message per skipped file or record


def read_corpus(
    source: InputSource, language: str = "english", read_document: Callable[..., Any] | None = None
) -> CorpusColumns:
    """Return the passages of `source`. Unreadable documents and empty passages are skipped and listed.

    Args:
        source: A corpus file, a directory, or in-memory data.
        language: The language for splitting documents into sentences.
        read_document: Replaces the default document reader, for example to cache it. Takes (path, name, language).

    Raises:
        InputError: `source` is unreadable, has no text, or has an invalid record or a duplicate id.
    """
    if isinstance(source, InMemoryData):
        texts_by_id: dict[str, str] | None = source.texts_by_id
    else:
        texts_by_id = read_course_corpus(source) if _is_json_file(source) else None
    documents: list[Any] = []
    if not texts_by_id:
        from .corpus_records import read_corpus_records

        texts_by_id, documents = read_corpus_records(source, language, read_document)
    skipped_inputs = []
    if not all(map(str.strip, texts_by_id.values())):
        skipped_inputs = [f"{source.name}, {id}: has no text." for id, text in texts_by_id.items() if not text.strip()]
        texts_by_id = {id: text for id, text in texts_by_id.items() if text.strip()}
    corpus = CorpusColumns(list(texts_by_id), list(texts_by_id.values()), skipped_inputs=skipped_inputs)
    if documents:
        corpus.documents.extend(corpus.ids)
        corpus.titles.extend([""] * len(corpus.ids))
        corpus.sentence_indices.extend([NO_SENTENCE_INDEX] * len(corpus.ids))
        corpus.source_locations.extend([""] * len(corpus.ids))
    for document in documents:
        corpus.skipped_inputs.extend(document.warnings)
        for passage_id, sentence in document.iter_passages():
            corpus.ids.append(passage_id)
            corpus.texts.append(sentence.text.strip())
            corpus.documents.append(document.id)
            corpus.titles.append(document.title)
            corpus.sentence_indices.append(sentence.index)
            corpus.source_locations.append(sentence.source_location)
    if not corpus.ids:
        raise InputError(f"{source}: has no text to search. {next(iter(corpus.skipped_inputs), 'Add a document.')}")
    return corpus


def list_corpus_files(source: InputSource) -> list[Path]:
    """Return the sorted paths of the files that contain the corpus."""
    if isinstance(source, InMemoryData) or _is_json_file(source):
        check_file(Path(source), MAX_CORPUS_FILE_BYTES)
        return [Path(source)]
    from .corpus_records import find_corpus_files

    return find_corpus_files(source)


def list_skipped_files(source: InputSource) -> list[str]:
    """Return one message for each file in a corpus directory that is not part of the corpus."""
    if not is_directory(source):
        return []
    from .corpus_records import scan_directory

    return scan_directory(Path(source))[1]


def contains_path(source: InputSource, path: InputSource) -> bool:
    """Return whether reading `source`, a file or a corpus directory, reads `path`, now or once `path` is written."""
    if is_directory(source):
        from .corpus_records import is_in_corpus_directory

        return is_in_corpus_directory(Path(source), Path(path))
    with suppress(OSError):  # a missing file is not the same as any other
        return Path(path).samefile(source)
    return False


def read_course_corpus(path: Path) -> dict[str, str] | None:
    """Return the texts by id from a JSON object of strings, or None if the file contains records."""
    json_text = read_text(path, MAX_CORPUS_FILE_BYTES)
    texts = parse_json(json_text, str(path))
    if not texts or not isinstance(texts, dict | list):
        raise InputError(f'{path}: contains {reprlib.repr(texts)}. Expected passages by id: {{"evidence-0": "text"}}.')
    if isinstance(texts, list) or dict in (value_types := set(map(type, texts.values()))):
        return None
    if not value_types <= {str, type(None)}:
        invalid_id = next(id for id, text in texts.items() if not isinstance(text, str | None))
        raise InputError(f"{path}, {invalid_id!r}: is {reprlib.repr(texts[invalid_id])}. Expected a string.")
    if type(None) in value_types:
        texts = {id: text or "" for id, text in texts.items()}
    if "" in texts:
        raise InputError(f"{path}: the passage {reprlib.repr(texts[''])} has an empty id. Assign it an id.")
    # Strict parsing is slow, so it runs only to report an error. A duplicate key leaves surplus string literals.
    if _count_string_literals(json_text) != 2 * len(texts) or has_surrogates(chain(texts, texts.values())):
        parse_strict_json(json_text, str(path))
    return texts


def has_surrogates(texts: Iterable[str]) -> bool:
    return any(map(re.compile("[\ud800-\udfff]").search, filterfalse(str.isascii, texts)))


def _is_json_file(path: Path) -> bool:
    return path.suffix.lower() == ".json" and not is_directory(path)


def _count_string_literals(json_text: str) -> int:
    escaped_quote_count = re.findall(r'\\[\\"]', json_text).count('\\"')
    return (json_text.count('"') - escaped_quote_count) // 2
