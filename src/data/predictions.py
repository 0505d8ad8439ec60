"""Read and write predictions. The course's JSON format is written here, and the rest by lazily imported modules."""

import json
import os
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..file_io import write_text_atomically
from ..records import Prediction
from .claims import Layout
from .corpus import contains_path
from .text_io import JSON_SUFFIXES, SPREADSHEET_SUFFIXES, InputSource, check_suffix

OUTPUT_SUFFIXES = (*JSON_SUFFIXES, *SPREADSHEET_SUFFIXES)


def check_output_path(
    path: Path, input_paths: Iterable[Path], allowed_suffixes: Collection[str] = OUTPUT_SUFFIXES
) -> None:
    """Raise InputError if `path` is not writable, has another suffix, or would modify one of `input_paths`."""
    for input_path in input_paths:
        if contains_path(input_path, path):
            raise InputError(f"{path}: writing it would change the input {input_path}. Choose another output path.")
    check_suffix(path, allowed_suffixes)
    directory = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"{path}: {directory} is not a writable directory. Choose another output path.")


def check_layout(path: Path, layout: Layout, passage_ids: Iterable[str]) -> None:
    """Raise InputError if predictions written to `path` in `layout` cannot cite one of `passage_ids`."""
    if path.suffix.lower() == ".jsonl" and layout in ("fever", "scifact"):
        from .dataset_formats import parse_cited_id

        for passage_id in passage_ids:
            parse_cited_id(passage_id, path)


def write_predictions(path: Path, predictions: Sequence[Prediction], layout: Layout = "course") -> None:
    """Atomically write `predictions` in the format of the suffix of `path`. `layout` applies only to .jsonl.

    Raises:
        InputError: The suffix is unsupported, `layout` cannot cite a passage, or `path` is not writable.
    """
    if check_suffix(path, OUTPUT_SUFFIXES) == ".json":
        records = {
            prediction.id: _build_course_fields(prediction) | _build_flags(prediction) for prediction in predictions
        }
        # ASCII only, because the course's scorer opens files in the platform's default encoding.
        write_text_atomically(path, json.dumps(records, indent=2) + "\n")
        return
    from . import dataset_formats, prediction_tables, tables

    if path.suffix.lower() != ".jsonl":
        prediction_tables.write_prediction_table(path, predictions)
        return
    rows = []
    for prediction in predictions:
        if layout in ("fever", "scifact"):
            fields = dataset_formats.build_prediction_record(prediction, layout, path)
        else:
            fields = {"id": prediction.id} | _build_course_fields(prediction)
        rows.append(fields | _build_flags(prediction))
    tables.write_rows(path, (), rows)


def read_predictions(source: InputSource) -> list[Prediction]:
    """Return the predictions of `source` in input order. Raise InputError if it has neither labels nor evidence."""
    from .prediction_tables import read_prediction_rows

    return read_prediction_rows(source)


def build_table_row(prediction: Prediction) -> dict[str, Any]:
    """Return the cells of `prediction` by output column name."""
    from .prediction_tables import build_prediction_cells

    return build_prediction_cells(prediction)


def _build_course_fields(prediction: Prediction) -> dict[str, Any]:
    fields: dict[str, Any] = {"claim_text": prediction.text} if prediction.text else {}
    if prediction.label is not None:
        fields["claim_label"] = prediction.label
    return fields | {"evidences": list(prediction.evidences)}


def _build_flags(prediction: Prediction) -> dict[str, bool]:
    flags = {"abstained": prediction.abstained, "weak_match": prediction.weak_match, "unread": prediction.is_unread}
    return {name: True for name, is_set in flags.items() if is_set}
