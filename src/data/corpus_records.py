"""Read corpus directories, document files and corpus records as standalone passages and sentence-split documents."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ..errors import InputError
from ..progress import track_progress
from . import dataset_formats, tables
from .columns import Column, Row, assign_row_ids, format_sentence_id
from .documents import loader
from .sentences import Paragraph, check_language, count_alphanumerics, split_paragraph, split_sentences
from .text_io import MAX_CORPUS_FILE_BYTES, InputSource, check_file, check_suffix, check_unicode, is_directory

_ID_COLUMN = Column(("id", "_id", "doc_id"), ("passage_id", "evidence_id", "pid"))
_TEXT_COLUMN = Column(("text",), ("abstract", "contents", "content", "body", "passage", "evidence"))
_TITLE_COLUMN = Column(("title",))

_DIRECTORY_SUFFIXES = (*loader.SUFFIXES, ".jsonl")
_CORPUS_FILE_NAME = "corpus.jsonl"  # BEIR and SciFact store their queries and claims in the same directory
_HIDDEN_PREFIXES = (".", "~$")  # "~$" marks Word's lock files


@dataclass(frozen=True)
class Sentence:
    index: int  # not contiguous in FEVER and CLIMATE-FEVER
    text: str
    source_location: str = ""  # its page or its section heading


@dataclass(frozen=True)
class Document:
    id: str
    title: str
    sentences: list[Sentence]
    error_location: str
    warnings: tuple[str, ...] = ()  # one message for each skipped part

    def iter_passages(self) -> Iterator[tuple[str, Sentence]]:
        """Yield each non-blank sentence with its passage id."""
        for sentence in self.sentences:
            if sentence.text.strip():
                yield format_sentence_id(self.id, sentence.index), sentence


def read_corpus_records(
    source: InputSource, language: str, read_document: Callable[[Path, str, str], Document] | None
) -> tuple[dict[str, str], list[Document]]:
    """Return the texts of the standalone passages by id, and the documents.

    An unreadable document is skipped with a warning. An invalid record raises InputError, since others may be too.
    """
    files: Sequence[InputSource] = find_corpus_files(source) if isinstance(source, Path) else [source]
    check_language(language)
    documents: list[Document] = []
    passage_rows: list[Row] = []
    for file in track_progress(files, "Reading", len(files), "files"):
        if isinstance(file, Path) and file.suffix.lower() in loader.SUFFIXES:
            name = file.name if file == source else file.relative_to(source).as_posix()
            check_unicode(name, ascii(str(file)))
            documents.append((read_document or read_document_file)(file, name, language))
        else:
            file_passage_rows, file_documents = _read_record_file(file, language)
            passage_rows += file_passage_rows
            documents += file_documents
    texts_by_id = {}
    for row, passage_id in zip(passage_rows, assign_row_ids(passage_rows, _ID_COLUMN, "passage"), strict=True):
        row.require_column(_TEXT_COLUMN)
        texts_by_id[passage_id] = row.get_text(_TEXT_COLUMN)
    _check_unique_ids(documents, passage_ids=[id for id, text in texts_by_id.items() if text])
    return texts_by_id, documents


def _check_unique_ids(documents: Iterable[Document], passage_ids: Iterable[str]) -> None:
    used_ids = set(passage_ids)
    for document in documents:
        if document.id in used_ids:
            raise InputError(f"{document.error_location}: the id {document.id!r} is a duplicate. Ids must be unique.")
        if len({sentence.index for sentence in document.sentences}) < len(document.sentences):
            raise InputError(f"{document.error_location}: two sentences have the same index. Indices must be unique.")
        used_ids.add(document.id)


# Document files


def read_document_file(path: Path, name: str, language: str) -> Document:
    """Split the file into sentences, with `name` as the document id. An unreadable file has only a warning."""
    try:
        parsed = loader.parse_document(path)
    except InputError as error:
        return Document(name, "", [], name, (name + str(error).removeprefix(str(path)),))
    sentences = [
        Sentence(index, text, source_location)
        for index, (text, source_location) in enumerate(_locate_sentences(parsed.paragraphs, parsed.title, language))
        if count_alphanumerics(text)
    ]
    warnings = parsed.warnings
    if not sentences and not warnings:
        warnings = ("has no text outside its menus and code.",)
    return Document(name, parsed.title, sentences, name, tuple(f"{name}: {warning}" for warning in warnings))


def _locate_sentences(paragraphs: Iterable[Paragraph], title: str, language: str) -> Iterator[tuple[str, str]]:
    """Yield each sentence with the page on which it starts or, without pages, its section heading."""
    section = ""
    for paragraph in paragraphs:
        if paragraph.kind == "heading":
            section = "" if paragraph.text == title else f"under “{paragraph.text}”"
        offset = 0
        for sentence in split_paragraph(paragraph.text, language):
            page_numbers = [number for number, page_offset in paragraph.page_offsets if page_offset <= offset]
            if page_numbers:
                yield sentence, f"page {page_numbers[-1]}"
                offset += count_alphanumerics(sentence)
            else:
                yield sentence, section


# Corpus records


def _read_record_file(source: InputSource, language: str) -> tuple[list[Row], list[Document]]:
    """Return the rows that are standalone passages, and the documents. Each row's own fields determine its type."""
    rows: Iterable[Row]
    if isinstance(source, Path) and source.suffix.lower() == ".jsonl":
        rows = tables.iter_jsonl_rows(source, MAX_CORPUS_FILE_BYTES)
    else:
        rows = tables.read_rows(source, [_TEXT_COLUMN], [_ID_COLUMN, _TITLE_COLUMN], allow_strings=True)
    passage_rows, documents = [], []
    articles: dict[str, dict[int, str]] = {}  # CLIMATE-FEVER spreads an article's sentences over many claims
    for row in rows:
        if dataset_formats.is_climate_fever_record(row):
            for title, index, text in dataset_formats.iter_climate_fever_sentences(row):
                articles.setdefault(title, {}).setdefault(index, text)
        elif "lines" in row.cells:
            if page := _parse_fever_page(row):
                documents.append(page)
        elif isinstance(row.get_value(_TEXT_COLUMN), list) or row.has_column(_TITLE_COLUMN):
            documents.append(_parse_document_record(row, language))
        else:
            passage_rows.append(row)
    for title, texts_by_index in articles.items():
        sentences = [Sentence(index, text) for index, text in sorted(texts_by_index.items())]
        documents.append(Document(title, title, sentences, f"{source}, article {title}"))
    return passage_rows, documents


def _parse_fever_page(row: Row) -> Document | None:
    sentences = [Sentence(index, text) for index, text in dataset_formats.iter_fever_sentences(row)]
    if not sentences:  # FEVER's dump starts with an empty page
        return None
    page_name = row.get_required_text(_ID_COLUMN)
    page_id = dataset_formats.normalize_fever_page_id(page_name)
    return Document(page_id, dataset_formats.format_fever_page_title(page_name), sentences, row.location)


def _parse_document_record(row: Row, language: str) -> Document:
    is_title_the_id = row.has_column(_TITLE_COLUMN) and not row.has_column(_ID_COLUMN)
    document_id = row.get_required_text(_TITLE_COLUMN if is_title_the_id else _ID_COLUMN)
    title = row.get_text(_TITLE_COLUMN)
    row.require_column(_TEXT_COLUMN)
    body = row.get_value(_TEXT_COLUMN)
    if isinstance(body, list):
        texts = [row.parse_text(sentence, "sentence") for sentence in body]
    else:
        texts = split_sentences(row.get_text(_TEXT_COLUMN) or title, language)  # some BEIR records have only a title
    warnings = () if any(texts) else (f"{row.source.name}, {row.position}: has no text.",)
    sentences = [Sentence(index, text) for index, text in enumerate(texts)]
    return Document(document_id, title, sentences, row.location, warnings)


# Corpus directories


def find_corpus_files(path: Path) -> list[Path]:
    """Return `path` if it is a supported file, or the sorted corpus files under it if it is a directory."""
    if not is_directory(path):
        check_file(path, MAX_CORPUS_FILE_BYTES)
        check_suffix(path, (*tables.SUFFIXES, *loader.SUFFIXES))
        return [path]
    files, _ = scan_directory(path)
    if not files:
        raise InputError(f"{path}: has no {', '.join(_DIRECTORY_SUFFIXES)} files. Add one, or pass a corpus file.")
    return files


def scan_directory(directory: Path) -> tuple[list[Path], list[str]]:
    """Return the sorted corpus files, and a message for each skipped file. Hidden entries are in neither list."""
    files, skip_messages = [], []

    def skip_path(path: Path, reason: str) -> None:
        skip_messages.append(f"{path.relative_to(directory).as_posix()}: {reason}")

    def handle_error(error: OSError) -> None:
        skip_path(Path(error.filename), f"cannot be read ({error.strerror}).")

    for parent, directory_names, file_names in os.walk(directory, onerror=handle_error):
        directory_names[:] = [name for name in directory_names if not _is_hidden(Path(parent, name))]
        symlink_names = [name for name in directory_names if Path(parent, name).is_symlink()]
        for name in file_names + symlink_names:
            if name.startswith(_HIDDEN_PREFIXES):
                continue
            path = Path(parent, name)
            reason = _find_skip_reason(directory, path) if path.is_file() else "is not a regular file."
            if reason:
                skip_path(path, reason)
            else:
                files.append(path)
    return sorted(files), sorted(skip_messages)


def is_in_corpus_directory(directory: Path, path: Path) -> bool:
    """Return whether `path` is a corpus file of `directory`, or becomes one once it is written."""
    files, _ = scan_directory(directory)
    with suppress(OSError):  # a missing file is not the same as any other
        if any(map(path.samefile, files)):
            return True
    # An atomic write replaces a symlink rather than its target, so only the parent directory is resolved.
    resolved_path = Path(os.path.realpath(path.parent)) / path.name
    root = Path(os.path.realpath(directory))
    if not resolved_path.is_relative_to(root):
        return False
    entries = [entry for entry in (resolved_path, *resolved_path.parents) if root in entry.parents]
    return not any(map(_is_hidden, entries)) and _find_skip_reason(root, resolved_path) is None


def _is_hidden(path: Path) -> bool:
    """Also true for the NAME_files directory in which a browser saves the assets of NAME.html."""
    if path.name.startswith(_HIDDEN_PREFIXES):
        return True
    if not path.name.endswith("_files"):
        return False
    page_name = path.name.removesuffix("_files")
    return any((path.parent / f"{page_name}{suffix}").is_file() for suffix in (".html", ".htm"))


def _find_skip_reason(directory: Path, path: Path) -> str | None:
    corpus_file = directory / _CORPUS_FILE_NAME
    if path != corpus_file and corpus_file.is_file():
        return f"only {_CORPUS_FILE_NAME} is read from this directory."
    if path.suffix.lower() not in _DIRECTORY_SUFFIXES:
        return "is not a PDF, DOCX, HTML, Markdown, text or JSONL file."
    if path.exists() and not os.access(path, os.R_OK):
        return "cannot be read."
    return None
