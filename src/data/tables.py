"""Read and write rows as JSON, JSONL, CSV, TSV and XLSX."""

import csv
import io
import json
import re
import reprlib
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import product, zip_longest
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..file_io import open_atomic_path, write_text_atomically
from ..progress import log_warning_once
from .columns import Column, Row, format_cell
from .text_io import (
    JSON_SUFFIXES,
    MAX_FILE_BYTES,
    SPREADSHEET_SUFFIXES,
    InMemoryData,
    InputSource,
    check_file,
    check_size,
    check_suffix,
    parse_strict_json,
    read_text,
)

SUFFIXES = (*JSON_SUFFIXES, *SPREADSHEET_SUFFIXES)
MAX_HEADER_LINE = 50  # a title and notes may precede the header
MAX_XLSX_CELL_CHARACTERS = 32_767  # Excel's limit

Grid = list[tuple[int, Sequence[Any]]]  # (first line number, cells) of each row

# A spreadsheet application evaluates such a cell unless it starts with an apostrophe. Writing always adds one, even
# after existing ones, so that reading can always remove one. A signed number is safe and is not escaped.
_FORMULA = re.compile(r"(?![+-][0-9]*\.?[0-9]+(?:[eE][+-]?[0-9]+)?\Z)'*[=+\-@]")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def read_rows(
    source: InputSource, required: Sequence[Column], optional: Sequence[Column] = (), *, allow_strings: bool = False
) -> list[Row]:
    """Return the rows of `source`, of which there is at least one.

    Args:
        source: A table file or in-memory records. A .txt file is a table as Excel exports it.
        required: The columns that the header of a spreadsheet must have.
        optional: Further columns that help to identify the header.
        allow_strings: Whether an item of a .json file may be a string, which becomes the field "text".

    Raises:
        InputError: `source` is unreadable, malformed or empty, or its header is invalid.
    """
    suffix = check_suffix(source, (*SUFFIXES, ".txt"))
    if isinstance(source, InMemoryData):
        rows = [Row(source, position, record) for position, record in source.records.items()]
    elif suffix == ".json":
        rows = _read_json_rows(source, allow_strings)
    elif suffix == ".jsonl":
        rows = list(iter_jsonl_rows(source))
    else:
        rows = _read_spreadsheet_rows(source, _HeaderSchema(required, optional))
    if not rows:
        raise InputError(f"{source}: has no rows of data. Add at least one.")
    return rows


def write_rows(path: Path, column_names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
    """Atomically write `rows` in the format of the suffix of `path`. `column_names` is a spreadsheet's header."""
    suffix = check_suffix(path, SUFFIXES)
    if suffix == ".json":
        write_text_atomically(path, json.dumps(list(rows), indent=2, default=str) + "\n")
        return
    if suffix == ".jsonl":
        write_text_atomically(path, "".join(json.dumps(row, default=str) + "\n" for row in rows))
        return
    cell_rows: list[Sequence[Any]] = [column_names]
    for row in rows:
        cell_rows.append([row.get(name) for name in column_names])
    with open_atomic_path(path) as temporary_path:
        if suffix == ".xlsx":
            check_xlsx_cell_lengths(path, cell_rows)
            _write_xlsx(temporary_path, cell_rows)
        else:
            _write_delimited(temporary_path, cell_rows, "\t" if suffix == ".tsv" else ",")


# JSON and JSONL


def iter_nonblank_lines(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Iterator[tuple[str, str]]:
    """Yield the position, such as "line 7", and the text of each non-blank line."""
    # str.splitlines() would also split at Unicode separators, which are valid inside a JSON string.
    for line_number, line in enumerate(read_text(path, max_bytes).split("\n"), 1):
        if line.strip():
            yield f"line {line_number}", line


def iter_jsonl_rows(path: Path, max_bytes: int = MAX_FILE_BYTES) -> Iterator[Row]:
    for position, line in iter_nonblank_lines(path, max_bytes):
        location = f"{path}, {position}"
        yield Row(path, position, _require_record(parse_strict_json(line, location), location))


def _read_json_rows(path: Path, allow_strings: bool) -> list[Row]:
    def build_row(position: str, item: Any, **extra_fields: str) -> Row:
        if allow_strings and isinstance(item, str | None):
            item = {"text": item}
        return Row(path, position, _require_record(item, f"{path}, {position}") | extra_fields)

    content = parse_strict_json(read_text(path), str(path))
    if isinstance(content, dict):
        return [build_row(key, item, id=key) for key, item in content.items()]
    if isinstance(content, list):
        return [build_row(f"item {number}", item) for number, item in enumerate(content, 1)]
    raise InputError(f"{path}: contains only {reprlib.repr(content)}. Expected a list of records, or records by id.")


def _require_record(value: Any, location: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InputError(f'{location}: is {reprlib.repr(value)}, not a record. Expected {{"field": "value"}}.')
    return value


# Spreadsheet headers


@dataclass(frozen=True)
class _HeaderSchema:
    required: Sequence[Column]
    optional: Sequence[Column]

    def find_header_index(self, cell_rows: Sequence[Sequence[Any]]) -> int | None:
        """Return the index of the first highest-ranked row that names every required column, or None."""
        ranks = {}
        for index, names in enumerate(map(_format_cells, cell_rows)):
            if all(column.find_in_header(names) for column in self.required):
                ranks[index] = self._rank_header(names)
        return max(ranks, key=ranks.__getitem__, default=None)

    def _rank_header(self, names: Sequence[str]) -> tuple[bool, bool]:
        """Prefer several known names, then primary names, so that a title such as "Claims" ranks below the header."""
        known_names = {name for column in (*self.required, *self.optional) for name in column.find_in_header(names)}
        has_primary_names = all(replace(column, fallback_names=()).find_in_header(names) for column in self.required)
        return len(known_names) > 1, has_primary_names


def _format_cells(cells: Sequence[Any]) -> list[str]:
    return [format_cell(cell).strip() for cell in cells]


def _read_spreadsheet_rows(path: Path, schema: _HeaderSchema) -> list[Row]:
    is_xlsx = path.suffix.lower() == ".xlsx"
    unit = "row" if is_xlsx else "line"
    grid = _read_xlsx_grid(path, schema) if is_xlsx else _read_delimited_grid(path, schema)
    (header_line_number, header_cells), *body = grid
    header = _format_cells(header_cells)
    _check_header(header, schema.required, f"{path}, {unit} {header_line_number}")
    # Drop empty rows, and the repeated headers of concatenated tables.
    body = [(number, cells) for number, cells in body if any(texts := _format_cells(cells)) and texts != header]
    if is_xlsx:  # no unquoted delimiter can shift a cell here, so a cell beyond the header is an unnamed column
        header += [""] * (max((len(cells) for _, cells in body), default=0) - len(header))
    column_names = _fill_missing_names(header, body)
    rows = []
    for line_number, cells in body:
        if any(_format_cells(cells[len(header) :])):
            raise InputError(
                f"{path}, line {line_number}: has {len(cells)} cells, but the header has {len(header)}. "
                "Quote any cell that contains the delimiter."
            )
        cells_by_name = {name: cell for name, cell in zip_longest(column_names, cells[: len(header)]) if name}
        rows.append(Row(path, f"{unit} {line_number}", cells_by_name))
    return rows


def _fill_missing_names(header: Sequence[str], body: Grid) -> list[str]:
    """Return `header` with a generated name for each unnamed column that has data."""
    used_indices = {index for _, cells in body for index, text in enumerate(_format_cells(cells)) if text}
    return [name or (f"column {index + 1}" if index in used_indices else "") for index, name in enumerate(header)]


def _check_header(header: Sequence[str], required: Sequence[Column], location: str) -> None:
    for column in required:
        if not column.find_in_header(header):
            header_text = ", ".join(filter(None, header))[:200] or "empty"
            raise InputError(
                f"{location}: has no {column.custom_name or column.names[0]!r} column (header: {header_text}). "
                f"Name one column {' or '.join(map(repr, column.names[:3]))}{column.flag_hint}."
            )
    check_unique_names(filter(None, header), location)


def check_unique_names(column_names: Iterable[str], location: str) -> None:
    for name, count in Counter(column_names).items():
        if count > 1:
            raise InputError(f"{location}: {count} columns are named {name!r}. Rename all but one.")


# CSV and TSV


def _read_delimited_grid(path: Path, schema: _HeaderSchema) -> Grid:
    """Return the rows from the header onwards, or all rows if there is none. The header determines the delimiter."""
    csv.field_size_limit(MAX_FILE_BYTES)  # the default allows only about 20,000 words
    lines = read_text(path).split("\n", MAX_HEADER_LINE)
    # Tab has priority, so that commas are text in a single-column file.
    candidates = list(product(range(len(lines[:MAX_HEADER_LINE])), "\t,;"))
    candidate_headers = [
        next(csv.reader([lines[index]], delimiter=delimiter, skipinitialspace=True)) for index, delimiter in candidates
    ]
    header_index, delimiter = candidates[schema.find_header_index(candidate_headers) or 0]
    text = "\n".join(lines[header_index:])
    if delimiter == "\t":
        grid = _parse_tsv(path, text, header_index + 1)
    else:
        grid = _parse_csv(path, text, header_index + 1, delimiter, skip_spaces=f"{delimiter} " in lines[header_index])
    return [(line_number, list(map(_unescape_formula, cells))) for line_number, cells in grid]


def _parse_csv(path: Path, text: str, first_line_number: int, delimiter: str, skip_spaces: bool = False) -> Grid:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=skip_spaces, strict=True)
    grid: Grid = []
    line_number = first_line_number
    try:
        for cells in reader:
            grid.append((line_number, cells))
            line_number = first_line_number + reader.line_num
    except csv.Error:
        raise InputError(
            f"{path}, line {line_number}: a cell has unbalanced quotation marks. "
            'Quote the whole cell, and escape each " inside it as "".'
        ) from None
    return grid


def _parse_tsv(path: Path, text: str, first_line_number: int) -> Grid:
    """Parse quoted TSV, as spreadsheets write it, or unquoted TSV, in which a quotation mark is literal text."""
    unquoted_grid: Grid = [
        (number, line.split("\t")) for number, line in enumerate(text.split("\n"), first_line_number)
    ]
    try:
        quoted_grid = _parse_csv(path, text, first_line_number, "\t")
    except InputError:
        return unquoted_grid
    cell_counts = {len(cells) for _, cells in unquoted_grid if any(cells)}
    is_one_row_per_line = len(cell_counts) == 1 and cell_counts != {1}
    has_multiline_cells = any("\n" in cell for _, cells in quoted_grid for cell in cells)
    return unquoted_grid if is_one_row_per_line and has_multiline_cells else quoted_grid


def _write_delimited(path: Path, cell_rows: Iterable[Sequence[Any]], delimiter: str) -> None:
    # Without a BOM, Excel decodes the file with a legacy code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=delimiter)
        for cells in cell_rows:
            writer.writerow(map(_escape_formula, cells))


def _escape_formula(value: Any) -> str:
    text = format_cell(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


# XLSX


def check_uncompressed_size(path: Path) -> None:
    """Apply the file size limit to the content of a ZIP archive, such as an .xlsx or .docx file."""
    with zipfile.ZipFile(path) as archive:
        check_size(path, sum(member.file_size for member in archive.infolist()))


def check_xlsx_cell_lengths(path: Path, cell_rows: Iterable[Sequence[Any]]) -> None:
    for row_number, cells in enumerate(cell_rows, 1):
        if any(len(format_cell(value)) > MAX_XLSX_CELL_CHARACTERS for value in cells):
            raise InputError(
                f"{path}, row {row_number}: a cell is over Excel's limit of {MAX_XLSX_CELL_CHARACTERS:,} characters. "
                "Write a .csv or .jsonl file instead."
            )


def _read_xlsx_grid(path: Path, schema: _HeaderSchema) -> Grid:
    """Return the rows from the header onwards of the only sheet that has one, or else the whole first sheet."""
    grids = {name: grid for name, grid in _read_visible_sheets(path).items() if grid}
    if not grids:
        raise InputError(f"{path}: is empty. Check that it was saved or downloaded completely.")
    header_indices = {}
    for name, grid in grids.items():
        header_index = schema.find_header_index([cells for _, cells in grid[:MAX_HEADER_LINE]])
        if header_index is not None:
            header_indices[name] = header_index
    if len(header_indices) > 1:
        names = " and ".join(map(repr, header_indices))
        raise InputError(f"{path}: the sheets {names} have the required columns. Save one as a separate file.")
    sheet_name = next(iter(header_indices or grids))
    if ignored_names := [name for name in grids if name != sheet_name]:
        log_warning_once(
            f"{path}: reading the sheet {sheet_name!r} and ignoring {', '.join(map(repr, ignored_names))}."
        )
    return grids[sheet_name][header_indices.get(sheet_name, 0) :]


def _read_visible_sheets(path: Path) -> dict[str, Grid]:
    from openpyxl import load_workbook

    check_file(path)
    try:
        check_uncompressed_size(path)
        with (
            warnings.catch_warnings(action="ignore"),  # openpyxl warns about styles and extensions, which are unused
            closing(load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            return {sheet.title: _read_sheet(sheet) for sheet in workbook.worksheets if sheet.sheet_state == "visible"}
    except InputError:
        raise
    except Exception as error:  # openpyxl propagates any exception of its ZIP and XML parsers
        raise InputError(f"{path}: is not a readable workbook ({error}). Save it again as .xlsx or .csv.") from error


def _read_sheet(sheet: Any) -> Grid:
    sheet.reset_dimensions()  # some applications store wrong dimensions, which would omit rows
    rows = enumerate(sheet.iter_rows(values_only=True), 1)
    return [(row_number, cells) for row_number, cells in rows if any(cell is not None for cell in cells)]


def _write_xlsx(path: Path, cell_rows: Iterable[Sequence[Any]]) -> None:
    from xlsxwriter import Workbook

    buffer = io.BytesIO()  # a full disk then raises OSError from the single write below
    options = {"in_memory": True, "default_date_format": "yyyy-mm-dd", "nan_inf_to_errors": True}
    with Workbook(buffer, options) as workbook:
        sheet = workbook.add_worksheet()
        sheet.freeze_panes(1, 0)
        for row_index, cells in enumerate(cell_rows):
            for column_index, value in enumerate(cells):
                if isinstance(value, str | dict | list | tuple):  # `write` would store "=1+1" as a formula
                    sheet.write_string(row_index, column_index, _INVALID_XML_CHARACTER.sub(" ", format_cell(value)))
                else:
                    sheet.write(row_index, column_index, value)
    path.write_bytes(buffer.getvalue())
