"""Map the columns of a claims table to claim fields, and parse its rows. Assumptions are reported as warnings."""

import re
import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..progress import log_warning_once
from ..records import Claim, Passage, Rationale
from . import dataset_formats, tables
from .columns import DISABLED_COLUMN, Column, Row, assign_row_ids, split_ids, split_sentence_id
from .labels import match_label
from .text_io import InputSource, check_suffix

ID_COLUMN = Column(("id", "claim_id"), ("index",), flag="--id-column")
TEXT_COLUMN = Column(
    ("claim", "claim_text", "text", "statement"), ("claims", "sentence2", "hypothesis"), flag="--claim-column"
)
LABEL_COLUMN = Column(
    ("label", "claim_label", "verdict", "gold_label"),
    ("labels", "class", "category", "entailment", "true/false"),
    flag="--label-column",
)
_EVIDENCE_IDS_COLUMN = Column(("evidence_ids", "evidences", "evidence_id"), flag="--evidence-column")
_EVIDENCE_TEXT_COLUMN = Column(("evidence_text", "passage", "premise", "sentence1"), flag="--evidence-text-column")
_AMBIGUOUS_EVIDENCE_COLUMN = Column(("evidence",))  # passage ids in some files, passage text in others
_PASSAGES_COLUMN = Column(("passages",))  # the name in `Claim` and in the HTTP API

# An unused column whose name matches a pattern probably contains that field.
_NAME_PATTERNS = {
    "id": re.compile(r"(?:\b|_|u|q|p)id$|^(?:key|no|number)$", re.IGNORECASE),
    "label": re.compile(r"label|verdict|rating|gold|annotation|truth|stance", re.IGNORECASE),
    "evidence": re.compile(r"evidence|supporting|rationale|citation|context", re.IGNORECASE),
}


@dataclass(frozen=True)
class ColumnMapping:
    """The column from which each claim field is read."""

    claim: Column = TEXT_COLUMN
    id: Column = ID_COLUMN
    label: Column = LABEL_COLUMN
    evidence: Column = _EVIDENCE_IDS_COLUMN
    evidence_text: Column = _EVIDENCE_TEXT_COLUMN
    passages: Column = _PASSAGES_COLUMN

    @classmethod
    def from_custom_names(cls, column_names: Mapping[str, str]) -> "ColumnMapping":
        """Apply the user's column names by field. The default names still apply to a file without such a column."""
        columns = {}
        for field, name in column_names.items():
            is_disabled = name.casefold() == "none"
            columns[field] = DISABLED_COLUMN if is_disabled else replace(getattr(cls, field), custom_name=name)
        if columns.get("evidence_text") == DISABLED_COLUMN or _PASSAGES_COLUMN.find_in_header(column_names.values()):
            columns["passages"] = DISABLED_COLUMN
        return cls(**columns)

    def resolve_evidence_columns(self, rows: Sequence[Row]) -> "ColumnMapping":
        """Decide by majority of its cells whether a column named "evidence" contains passage ids or text."""
        if any(self.evidence_text.has_custom_name_in(row.cells) for row in rows):
            return replace(self, passages=DISABLED_COLUMN)
        if self.evidence == DISABLED_COLUMN:
            return self
        if any(row.has_column(self.evidence) for row in rows):
            return replace(self, evidence_text=DISABLED_COLUMN)  # next to ids, the text only duplicates the corpus
        filled_rows, text_rows = [], []
        for row in rows:
            value = row.get_value(_AMBIGUOUS_EVIDENCE_COLUMN)
            if value and not isinstance(value, dict):
                filled_rows.append(row)
                if _is_natural_language(value):
                    text_rows.append(row)
        if 2 * len(text_rows) > len(filled_rows):
            if self.evidence_text == DISABLED_COLUMN:
                return self
            return replace(self, evidence_text=_AMBIGUOUS_EVIDENCE_COLUMN)
        if text_rows:
            raise text_rows[0].build_error(
                "the evidence is text in this row, but passage ids in other rows. Correct the row, or pass "
                "--evidence-column evidence or --evidence-text-column evidence."
            )
        if filled_rows:
            return replace(self, evidence=_AMBIGUOUS_EVIDENCE_COLUMN, evidence_text=DISABLED_COLUMN)
        return self

    def resolve_label_column(self, rows: Sequence[Row], labels: Sequence[str] | None) -> "ColumnMapping":
        """Disable a fallback label column, such as "category", that contains none of `labels`."""
        spellings = {row.get_text(self.label) for row in rows} - {""}
        if not labels or not spellings:
            return self
        primary_column = replace(self.label, fallback_names=())
        if any(row.has_column(primary_column) for row in rows) or any(match_label(name, labels) for name in spellings):
            return self
        name = next(name for row in rows for name in self.label.find_in_header(row.cells))
        log_warning_once(
            f"{rows[0].source}: {name!r} contains none of the labels {', '.join(labels)}, so it is ignored."
        )
        return replace(self, label=DISABLED_COLUMN)

    def warn_about_assumptions(self, rows: Sequence[Row]) -> None:
        """Warn about missing custom columns, ignored columns that look relevant, and generated ids."""
        source = rows[0].source
        header = tuple(dict.fromkeys(name for row in rows for name in row.cells))
        matches = {field: column.find_in_header(header) for field, column in vars(self).items()}
        used_names = {"evidence"}.union(*matches.values())
        unused_names = [name for name in header if name not in used_names]
        matches["evidence"] += matches["evidence_text"] + _AMBIGUOUS_EVIDENCE_COLUMN.find_in_header(header)
        for field, column in vars(self).items():
            candidates = list(filter(_NAME_PATTERNS[field].search, unused_names)) if field in _NAME_PATTERNS else []
            if column.custom_name and not column.has_custom_name_in(header):
                log_warning_once(
                    f"{source}: has no column {column.custom_name!r}, so {column.flag} does not apply to it."
                )
            elif candidates and column.flag and not matches[field]:
                name = candidates[0]
                log_warning_once(
                    f"{source}: {name!r} is ignored. To read it as the {field}, pass {column.flag} {name!r}."
                )
        passage_values = [value for row in rows if (value := row.get_value(self.passages))]
        if passage_values and not any(map(_is_natural_language, passage_values)):
            log_warning_once(
                f"{source}: 'passages' is read as text. If it contains ids, pass --evidence-column passages."
            )
        is_text_list = len(header) == 1 and source.suffix.lower() == ".jsonl"
        if not is_text_list and not any(row.get_text(self.id) for row in rows):
            log_warning_once(f"{source}: has no ids, so its rows are numbered from claim-1.")


def read_claim_records(
    source: InputSource,
    column_names: Mapping[str, str],
    labels: Sequence[str] | None,
    require_labels: bool,
    language: str,
) -> dict[str, Claim]:
    """Return the claims of `source` by error location. The caller validates their texts and labels."""
    mapping = ColumnMapping.from_custom_names(column_names)
    if isinstance(source, Path) and not _is_table(source, mapping.claim):
        from .articles import read_text_claims

        if require_labels:
            raise InputError(f"{source}: has no label for its claims. Expected a table with 'claim' and 'label'.")
        return read_text_claims(source, language)
    rows = tables.read_rows(source, [mapping.claim], [mapping.id, mapping.label, mapping.evidence])
    mapping = mapping.resolve_label_column(rows, labels).resolve_evidence_columns(rows)
    claims = {}
    for row, claim_id in zip(rows, assign_row_ids(rows, mapping.id, prefix="claim"), strict=True):
        if row.position != claim_id:
            row = replace(row, position=f"{row.position} ({claim_id})")
        claims[row.location] = _parse_claim(row, claim_id, mapping, labels or ())
    mapping.warn_about_assumptions(rows)
    return claims


def detect_record_layouts(source: InputSource) -> set[str]:
    return {dataset_formats.detect_row_layout(row) for row in tables.read_rows(source, required=())}


def parse_label(row: Row, column: Column, rationales: Sequence[Rationale]) -> str | None:
    """Return the label in `column`. A SciFact record without one has the label that `rationales` imply."""
    has_scifact_evidence = dataset_formats.is_scifact_record(row) and "evidence" in row.cells
    if has_scifact_evidence and column != DISABLED_COLUMN and not row.has_column(column):
        return dataset_formats.infer_scifact_label(rationales)
    return row.get_text(column) or None


def _is_table(path: Path, claim_column: Column) -> bool:
    """A .txt file is a table if its first line is a tab-separated header, as Excel exports it."""
    if path.suffix.lower() in tables.SUFFIXES:
        return True
    from .documents import loader

    if check_suffix(path, (*tables.SUFFIXES, *loader.SUFFIXES)) != ".txt":
        return False
    _, first_line = next(tables.iter_nonblank_lines(path))
    return bool(claim_column.find_in_header(first_line.split("\t")))


def _is_natural_language(value: object) -> bool:
    """Return False for ids: single tokens, DOCUMENT:INDEX references, or tokens that all contain a digit."""
    if isinstance(value, dict):
        return "text" in value
    if isinstance(value, list):
        return any(_is_natural_language(item) for item in value if not isinstance(item, list))
    if not isinstance(value, str) or all(map(split_sentence_id, split_ids(value))):
        return False
    for segment in re.split(r"[;,|\n]", value):
        tokens = segment.split()
        if len(tokens) > 1 and not all(re.search(r"\d", token) for token in tokens):
            return True
    return bool(re.search(r"[。！？]", value))


def _parse_claim(row: Row, claim_id: str, mapping: ColumnMapping, labels: Sequence[str]) -> Claim:
    if isinstance(row.get_value(mapping.claim), int | float) and row.source.suffix.lower() != ".xlsx":
        raise row.build_error(f"the claim is the number {row.get_text(mapping.claim)}. Expected a string.")
    text = row.get_required_text(mapping.claim)
    gold_ids, rationales = _parse_gold_evidence(row, mapping.evidence)
    stances = dataset_formats.parse_scifact_rationales(row) if dataset_formats.is_scifact_record(row) else ()
    return Claim(
        claim_id,
        text,
        label=parse_label(row, mapping.label, stances),
        evidences=tuple(dict.fromkeys(gold_ids)),
        rationales=tuple(_match_rationale_label(rationale, labels) for rationale in rationales),
        passages=_parse_passages(row, mapping),
    )


def _parse_gold_evidence(row: Row, column: Column) -> tuple[tuple[str, ...], tuple[Rationale, ...]]:
    """Return the gold passage ids, and their rationales if the row's layout has any."""
    if column == DISABLED_COLUMN:
        return (), ()
    layout = "course" if column.has_custom_name_in(row.cells) else dataset_formats.detect_row_layout(row)
    if layout == "fever":
        rationales = dataset_formats.parse_fever_rationales(row)
    elif layout == "scifact":
        rationales = dataset_formats.parse_scifact_rationales(row)
    elif dataset_formats.is_climate_fever_record(row):
        return dataset_formats.parse_climate_fever_gold_ids(row), ()
    else:
        return row.get_passage_ids(column), ()
    return dataset_formats.collect_passage_ids(rationales), rationales


def _match_rationale_label(rationale: Rationale, labels: Sequence[str]) -> Rationale:
    if rationale.label and (label := match_label(rationale.label, labels)):
        return replace(rationale, label=label)
    return rationale


def _parse_passages(row: Row, mapping: ColumnMapping) -> tuple[Passage, ...]:
    """Return the non-empty passages that the row provides for its claim."""
    items = []
    for column in (mapping.passages, mapping.evidence_text):
        value = row.get_value(column)
        items += value if isinstance(value, list) else [value]
    passages: dict[str, Passage] = {}
    for item in items:
        passage = _parse_passage(row, item, default_id=f"passage-{len(passages) + 1}")
        if not passage.text:
            continue
        if passage.id in passages:
            raise row.build_error(f"two passages have the id {passage.id!r}. Ids must be unique within a claim.")
        passages[passage.id] = passage
    return tuple(passages.values())


def _parse_passage(row: Row, item: Any, default_id: str) -> Passage:
    """Parse a string, or a record with "text" and optionally the other fields of `Passage`."""
    if not isinstance(item, dict):
        return Passage(default_id, row.parse_text(item, "evidence text"))
    if "text" not in item:
        raise row.build_error(f"the passage {reprlib.repr(item)} has no 'text'. Expected a string or such a field.")
    id, text, document, title, source_location = (
        row.parse_text(item.get(name), f"passage {name}")
        for name in ("id", "text", "document", "title", "source_location")
    )
    sentence_index = item["sentence"] if isinstance(item.get("sentence"), int) else None
    return Passage(id or default_id, text, document or None, title, sentence_index, source_location)
