"""Column name matching, typed access to the cells of an input row, and passage id syntax."""

import json
import re
import reprlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..errors import InputError
from .text_io import InputSource

_NULL_MARKERS = {"none", "n/a", "na", "nan", "null", "-", "–", "—"}
_SENTENCE_ID = re.compile(r"(.+):([0-9]{1,9})", re.DOTALL)


@dataclass(frozen=True)
class Column:
    """The accepted names of a column. `custom_name` takes precedence over `names`, and those over `fallback_names`."""

    names: tuple[str, ...]
    fallback_names: tuple[str, ...] = ()
    custom_name: str = ""
    flag: str = ""  # the command-line flag that sets `custom_name`

    @property
    def flag_hint(self) -> str:
        return f", or specify the column with {self.flag}" if self.flag else ""

    def find_in_header(self, header: Iterable[str]) -> tuple[str, ...]:
        """Return the entries of `header` that name this column, ignoring case, spaces, underscores and hyphens."""
        return _match_header(self, tuple(header))

    def has_custom_name_in(self, header: Iterable[str]) -> bool:
        return bool(self.custom_name and Column((self.custom_name,)).find_in_header(header))


DISABLED_COLUMN = Column(())  # matches no header entry


@lru_cache(maxsize=1024)  # the rows of a file usually have the same header
def _match_header(column: Column, header: tuple[str, ...]) -> tuple[str, ...]:
    custom_names = (column.custom_name,) if column.custom_name else ()
    for names in (custom_names, column.names, column.fallback_names):
        normalized_names = set(map(_normalize_name, names))
        if matches := tuple(name for name in header if _normalize_name(name) in normalized_names):
            return matches
    return ()


def _normalize_name(name: str) -> str:
    return re.sub(r"[\s_-]+", "", name).casefold()


@dataclass(frozen=True)
class Row:
    """One input record. Its methods raise an InputError that is prefixed with the record's location."""

    source: InputSource
    position: str  # such as "line 7", or the record's key in a JSON object
    cells: Mapping[str, Any]

    @property
    def location(self) -> str:
        return f"{self.source}, {self.position}"

    def build_error(self, message: str) -> InputError:
        return InputError(f"{self.location}: {message}")

    def has_column(self, column: Column) -> bool:
        return bool(column.find_in_header(self.cells))

    def require_column(self, column: Column) -> None:
        if not self.has_column(column):
            name, field_names = column.names[0], ", ".join(self.cells) or "none"
            raise self.build_error(f"has no {name} (fields: {field_names}). Add the field {name!r}{column.flag_hint}.")

    def get_value(self, column: Column) -> Any:
        """Return the unconverted cell, or None if it is missing. Several matching fields must have equal values."""
        names = column.find_in_header(self.cells)
        if any(self.cells[name] != self.cells[names[0]] for name in names[1:]):
            raise self.build_error(
                f"the {column.names[0]} column is ambiguous: {' and '.join(map(repr, names))} have different values. "
                f"Rename all but one{column.flag_hint}."
            )
        return self.cells[names[0]] if names else None

    def get_text(self, column: Column) -> str:
        """Return the cell as a stripped string, which is empty if the cell is missing."""
        return self.parse_text(self.get_value(column), column.names[0]) if self.has_column(column) else ""

    def get_required_text(self, column: Column) -> str:
        self.require_column(column)
        if text := self.get_text(column):
            return text
        raise self.build_error(f"the {column.names[0]} is empty. Enter a value or remove the row.")

    def get_passage_ids(self, column: Column) -> tuple[str, ...]:
        """Return the ids in a delimited string, or in a list of ids and [document, sentence] pairs."""
        value = self.get_value(column)
        items = value if isinstance(value, list) else split_ids(self.get_text(column))
        passage_ids = []
        for item in items:
            is_pair = isinstance(item, list) and len(item) == 2
            passage_ids.append(self.parse_sentence_id(*item) if is_pair else self.parse_text(item, "evidence id"))
        if not all(passage_ids):
            raise self.build_error("one of the evidence ids is empty. Remove it.")
        return tuple(passage_ids)

    def parse_text(self, value: Any, field_name: str) -> str:
        if isinstance(value, dict | list):
            raise self.build_error(f"the {field_name} is {reprlib.repr(value)}. Expected a string.")
        return format_cell(value).strip()

    def parse_list(self, value: Any, field_name: str) -> list[Any]:
        if not isinstance(value, list):
            raise self.build_error(f"{field_name} is {reprlib.repr(value)}. Expected a list.")
        return value

    def parse_sentence_id(self, document: Any, sentence_index: Any) -> str:
        document_id = self.parse_text(document, "document")
        passage_id = format_sentence_id(document_id, self.parse_text(sentence_index, "sentence index"))
        if not document_id or split_sentence_id(passage_id) is None:
            raise self.build_error(
                f"{reprlib.repr([document, sentence_index])} is not a sentence reference. "
                "Expected a document id and a non-negative integer."
            )
        return passage_id


def format_cell(value: Any) -> str:
    """Format `value` as a spreadsheet displays it, so that the id 7 is "7" in every file format."""
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, ensure_ascii=False)
    return str(value)


def assign_row_ids(rows: Sequence[Row], id_column: Column, prefix: str) -> list[str]:
    """Return the unique id of each row. If no row has an id, generate PREFIX-1, PREFIX-2 and so on."""
    if not any(row.get_text(id_column) for row in rows):
        return [f"{prefix}-{number}" for number in range(1, len(rows) + 1)]
    rows_by_id: dict[str, Row] = {}
    for row in rows:
        row_id = row.get_required_text(id_column)
        if row_id in rows_by_id:
            raise row.build_error(
                f"the id {row_id!r} is a duplicate of {rows_by_id[row_id].location}. Ids must be unique."
            )
        rows_by_id[row_id] = row
    return list(rows_by_id)


def format_sentence_id(document_id: str, sentence_index: int | str) -> str:
    return f"{document_id}:{sentence_index}"


def split_sentence_id(passage_id: str) -> tuple[str, int] | None:
    """Return the document id and the sentence index, or None if `passage_id` is not DOCUMENT:INDEX."""
    match = _SENTENCE_ID.fullmatch(passage_id)
    return (match[1], int(match[2])) if match else None


def split_ids(cell: str) -> list[str]:
    """Parse a cell of delimited ids, or a list literal as JSON or pandas prints it."""
    if cell.casefold() in _NULL_MARKERS:
        return []
    if cell.startswith("[") and cell.endswith("]"):
        with suppress(ValueError, RecursionError):
            return [format_cell(item) for item in json.loads(cell)]
        cell = re.sub(r"'\s*,\s*'", ";", cell[1:-1]).strip("' ")
    ids = []
    for segment in map(str.strip, re.split(r"[;|\n]", cell)):
        if split_sentence_id(segment):  # a document id may contain commas and spaces
            ids += re.sub(r"(:[0-9]+)[,\s]+", "\\1\n", segment).split("\n")
        else:
            ids += segment.replace(",", " ").split()
    return ids


def join_ids(ids: Sequence[str]) -> str:
    """Format `ids` as one cell that `split_ids` parses losslessly: delimited if possible, else as a JSON list."""
    delimited = "; ".join(ids)
    return delimited if split_ids(delimited) == list(ids) else format_cell(list(ids))
