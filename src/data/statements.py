"""Read and write the tables of `claimsift filter`, in which each row pairs a statement with a document."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .claims import check_claim_text
from .columns import DISABLED_COLUMN, Column, Row, assign_row_ids
from .labels import match_label
from .tables import check_xlsx_cell_lengths, read_rows, write_rows
from .text_io import InputSource

DEFAULT_LABEL_MAP = {"1": True, "0": False, "TRUE": True, "FALSE": False}


@dataclass(frozen=True)
class Statement:
    id: str
    document: str
    text: str
    contradicted: bool | None = None  # the gold label, if any

    @property
    def is_blank(self) -> bool:
        return not (self.document and self.text)


@dataclass(frozen=True)
class StatementTable:
    column_names: tuple[str, ...]
    rows: tuple[Mapping[str, Any], ...] = field(repr=False)  # the unmodified input cells
    statements: tuple[Statement, ...] = field(repr=False)  # one per row

    def select_rows(self, ids: Collection[str]) -> "StatementTable":
        """Return the rows whose statement id is in `ids`, in their original order."""
        indices = [index for index, statement in enumerate(self.statements) if statement.id in ids]
        rows = tuple(self.rows[index] for index in indices)
        return StatementTable(self.column_names, rows, tuple(self.statements[index] for index in indices))


def read_statements(
    source: InputSource,
    *,
    id_column: str | None = None,
    document_column: str | None = None,
    statement_column: str | None = None,
    label_column: str | None = None,
    label_map: Mapping[str, bool] | None = None,
) -> StatementTable:
    """Return the rows of `source` with their parsed statements.

    Args:
        source: A table file or in-memory records.
        id_column: The column of unique ids. By default "pid", which is optional.
        document_column: The column of documents. By default "doc".
        statement_column: The column of statements. By default "feedback".
        label_column: The column of gold labels. By default "label", which is optional. "none" disables labels.
        label_map: Maps each label to whether it means contradicted. By default DEFAULT_LABEL_MAP.

    Raises:
        InputError: A required or explicitly named column is missing, or an id, a statement or a label is invalid.
    """
    id_spec = Column((id_column or "pid",), flag="--id-column")
    document_spec = Column((document_column or "doc",), flag="--document-column")
    statement_spec = Column((statement_column or "feedback",), flag="--statement-column")
    label_spec = Column((label_column or "label",), flag="--label-column")
    required = [document_spec, statement_spec]
    if id_column:
        required.append(id_spec)
    if label_column == "none":
        label_spec = DISABLED_COLUMN
    elif label_column or label_map:
        required.append(label_spec)
    rows = read_rows(source, required, optional=[id_spec, label_spec])
    for column in required:
        if not any(row.has_column(column) for row in rows):
            rows[0].require_column(column)
    statements = []
    for row, row_id in zip(rows, assign_row_ids(rows, id_spec, prefix="row"), strict=True):
        text = row.get_text(statement_spec)
        if text:
            text = check_claim_text(text, row.location)
        is_contradicted = _parse_label(row, label_spec, label_map or DEFAULT_LABEL_MAP)
        statements.append(Statement(row_id, row.get_text(document_spec), text, is_contradicted))
    cells = tuple(row.cells for row in rows)
    return StatementTable(_collect_column_names(cells), cells, tuple(statements))


def check_writable(path: Path, table: StatementTable) -> None:
    """Raise InputError if the format of `path` cannot store a cell of `table`."""
    if path.suffix.lower() == ".xlsx":
        check_xlsx_cell_lengths(path, [table.column_names, *(list(row.values()) for row in table.rows)])


def write_statements(path: Path, table: StatementTable, extra_cells: Sequence[Mapping[str, object]]) -> None:
    """Write `table` with one entry of `extra_cells` appended to each row. A conflicting name gets a numeric suffix."""
    output_names: dict[str, str] = {}
    for name in _collect_column_names(extra_cells):
        output_names[name] = _make_unique_name(name, [*table.column_names, *output_names.values()])
    rows = []
    for row, cells in zip(table.rows, extra_cells, strict=True):
        rows.append(dict(row) | {output_names[name]: value for name, value in cells.items()})
    write_rows(path, [*table.column_names, *output_names.values()], rows)


def _parse_label(row: Row, column: Column, label_map: Mapping[str, bool]) -> bool | None:
    spelling = row.get_text(column)
    if not spelling:
        return None
    label = match_label(spelling, list(label_map))
    if label is None:
        allowed = ", ".join(f"{name} ({'' if value else 'not '}contradicted)" for name, value in label_map.items())
        raise row.build_error(f"the label {spelling!r} is unknown. Use {allowed}, or add it to the label map.")
    return label_map[label]


def _collect_column_names(rows: Sequence[Mapping[str, object]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for row in rows for name in row))


def _make_unique_name(name: str, used_names: Collection[str]) -> str:
    candidate, number = name, 1
    while Column((candidate,)).find_in_header(used_names):
        number += 1
        candidate = f"{name}_{number}"
    return candidate
