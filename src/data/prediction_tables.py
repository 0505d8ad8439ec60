"""Convert predictions to and from table rows."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..records import Passage, Prediction, Rationale
from . import dataset_formats
from .claim_records import ID_COLUMN, LABEL_COLUMN, TEXT_COLUMN, ColumnMapping, parse_label
from .columns import Column, Row, assign_row_ids, join_ids
from .labels import merge_spellings
from .tables import MAX_XLSX_CELL_CHARACTERS, read_rows, write_rows
from .text_io import InputSource

_TRUNCATION_MARKER = " [...]"
_PREDICTED_LABEL_COLUMN = Column(("predicted_label",))
_CONFIDENCE_COLUMN = Column(("confidence",))
_BOOLEANS = {"": False, "false": False, "no": False, "0": False, "true": True, "yes": True, "1": True}


def build_prediction_cells(prediction: Prediction) -> dict[str, Any]:
    """Return the cells of `prediction` by column name, in output order."""
    deciding_ids = list(dict.fromkeys(stance.passage for _, stance in prediction.deciding))
    nearby_ids = [id for id in prediction.evidences if id not in (*deciding_ids, *prediction.unread_ids)]
    deciding_lines = [
        f"{stance.label}: [{_format_citation(candidate.passage)}] {stance.excerpt or candidate.text_without_title}"
        for candidate, stance in prediction.deciding
    ]
    return {
        "id": prediction.id,
        "claim": prediction.text,
        "label": prediction.label,
        "confidence": None if prediction.confidence is None else round(prediction.confidence, 4),
        "deciding_text": "\n".join(deciding_lines),
        "deciding_ids": join_ids(deciding_ids),
        "nearby_ids": join_ids(nearby_ids if prediction.label else ()),
        "unread_ids": join_ids(prediction.unread_ids),
        "evidence_ids": join_ids(prediction.evidences),
        "evidence_text": "\n".join(f"[{_format_citation(passage)}] {passage.text}" for passage in prediction.passages),
        "weak_match": prediction.weak_match,
        "abstained": prediction.abstained,
        "unread": prediction.is_unread,
    }


def write_prediction_table(path: Path, predictions: Sequence[Prediction]) -> None:
    """Write a .csv, .tsv or .xlsx file with one row per prediction."""
    rows = [build_prediction_cells(prediction) for prediction in predictions]
    if path.suffix.lower() == ".xlsx":
        for row in rows:
            _truncate_quotations(row)
    write_rows(path, list(build_prediction_cells(Prediction(""))), rows)


def read_prediction_rows(source: InputSource) -> list[Prediction]:
    """Parse one prediction from each row of `source`, in any supported layout."""
    id_or_text_column = Column((*ID_COLUMN.names, *TEXT_COLUMN.names), ID_COLUMN.fallback_names)
    rows = read_rows(source, [id_or_text_column], [TEXT_COLUMN, LABEL_COLUMN, _PREDICTED_LABEL_COLUMN])
    evidence_column = ColumnMapping().resolve_evidence_columns(rows).evidence
    if not any(_has_prediction(row, evidence_column) for row in rows):
        raise InputError(f"{source}: has neither labels nor evidence ids. Expected predictions.")
    claim_ids = assign_row_ids(rows, ID_COLUMN, prefix="claim")
    predictions = [_parse_prediction(row, id, evidence_column) for row, id in zip(rows, claim_ids, strict=True)]
    labels_by_spelling = merge_spellings(prediction.label for prediction in predictions if prediction.label)
    return [replace(prediction, label=labels_by_spelling.get(prediction.label or "")) for prediction in predictions]


def _truncate_quotations(row: dict[str, Any]) -> None:
    """Truncate the quoted passages to Excel's cell limit, in place. The id columns still identify the passages."""
    for name in ("deciding_text", "evidence_text"):
        if len(row[name]) > MAX_XLSX_CELL_CHARACTERS:
            row[name] = row[name][: MAX_XLSX_CELL_CHARACTERS - len(_TRUNCATION_MARKER)] + _TRUNCATION_MARKER


def _format_citation(passage: Passage) -> str:
    if passage.document is None:
        return passage.id
    return ", ".join(filter(None, (passage.document, passage.source_location, f"sentence {passage.sentence}")))


def _has_prediction(row: Row, evidence_column: Column) -> bool:
    columns = (LABEL_COLUMN, _PREDICTED_LABEL_COLUMN, evidence_column)
    return dataset_formats.detect_row_layout(row) != "course" or any(map(row.has_column, columns))


def _parse_prediction(row: Row, claim_id: str, evidence_column: Column) -> Prediction:
    layout = dataset_formats.detect_row_layout(row)
    rationales: tuple[Rationale, ...] = ()
    if layout == "scifact":
        rationales = dataset_formats.parse_scifact_rationales(row)
        evidence_ids = dataset_formats.collect_passage_ids(rationales)
    elif layout == "fever":
        evidence_ids = dataset_formats.parse_fever_predicted_ids(row)
    else:
        evidence_ids = row.get_passage_ids(evidence_column)
    # FEVER's scorer also accepts files that have both the gold label and the predicted label.
    if row.has_column(_PREDICTED_LABEL_COLUMN):
        label: str | None = row.get_text(_PREDICTED_LABEL_COLUMN)
    else:
        label = parse_label(row, LABEL_COLUMN, rationales)
    return Prediction(
        id=claim_id,
        text=row.get_text(TEXT_COLUMN),
        label=label,
        evidences=evidence_ids,
        confidence=_parse_confidence(row),
        abstained=_parse_boolean(row, "abstained"),
        weak_match=_parse_boolean(row, "weak_match"),
        rationales=rationales,
        is_unread=_parse_boolean(row, "unread"),
    )


def _parse_confidence(row: Row) -> float | None:
    text = row.get_text(_CONFIDENCE_COLUMN)
    if not text:
        return None
    error = row.build_error(f"the confidence is {text!r}. Expected a number from 0 to 1.")
    try:
        # A probability has no thousands separator, so a comma is the decimal separator.
        confidence = float(text.removesuffix("%").replace(",", "."))
    except ValueError:
        raise error from None
    if text.endswith("%"):
        confidence /= 100
    if not 0 <= confidence <= 1:
        raise error
    return confidence


def _parse_boolean(row: Row, column_name: str) -> bool:
    text = row.get_text(Column((column_name,)))
    if text.casefold() not in _BOOLEANS:
        raise row.build_error(f"{column_name} is {text!r}. Expected TRUE or FALSE.")
    return _BOOLEANS[text.casefold()]
