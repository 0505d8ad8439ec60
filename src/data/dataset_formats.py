"""The record layouts of public data sets: FEVER, SciFact (also used by HealthVer), CLIMATE-FEVER and qrels."""

import re
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..records import Claim, Prediction, Rationale
from .columns import Column, Row, split_sentence_id
from .labels import (
    DISPUTED,
    NOT_ENOUGH_INFO,
    REFUTES,
    STANCES,
    SUPPORTS,
    is_not_enough_info,
    is_same_label,
    match_label,
)
from .tables import iter_nonblank_lines, read_rows
from .text_io import InputSource

_FEVER_ESCAPES = {"LRB": "(", "RRB": ")", "LSB": "[", "RSB": "]", "LCB": "{", "RCB": "}", "COLON": ":"}
_FEVER_ESCAPE = re.compile(f"-({'|'.join(_FEVER_ESCAPES)})-")
_SCIFACT_LABELS = {SUPPORTS: "SUPPORT", REFUTES: "CONTRADICT"}
_CLIMATE_FEVER_ID = Column(("evidence_id",))
_CLIMATE_FEVER_STANCE = Column(("evidence_label",))
_CLIMATE_FEVER_TEXT = Column(("evidence",))
_QRELS_QUERY, _QRELS_DOCUMENT, _QRELS_SCORE = Column(("query-id",)), Column(("corpus-id",)), Column(("score",))
_TREC_LINE = re.compile(r"(\S+)\s+Q?0\s+(\S+)\s+(-?\d+)\s*")


def detect_row_layout(row: Row) -> str:
    """Return "fever", "scifact" or, for any other record, "course"."""
    if is_fever_record(row):
        return "fever"
    return "scifact" if is_scifact_record(row) else "course"


def collect_passage_ids(rationales: Iterable[Rationale]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(passage_id for rationale in rationales for passage_id in rationale.passages))


def build_prediction_record(prediction: Prediction, layout: str, output_path: Path) -> dict[str, Any]:
    """Return the record that the official scorer of `layout`, "fever" or "scifact", expects."""
    if layout == "fever":
        fields = _build_fever_fields(prediction, output_path)
    else:
        fields = _build_scifact_fields(prediction, output_path)
    # The official scorers compare ids as integers.
    is_integer = prediction.id.isdecimal() and str(int(prediction.id[:18])) == prediction.id
    return {"id": int(prediction.id) if is_integer else prediction.id} | fields


def parse_cited_id(passage_id: str, output_path: Path) -> tuple[str, int]:
    """Return the document id and the sentence index. Raise InputError if `passage_id` does not have them."""
    reference = split_sentence_id(passage_id)
    if reference is None:
        raise InputError(
            f"{output_path}: this layout requires DOCUMENT:SENTENCE ids, but a passage has the id {passage_id!r}. "
            "Write a .json file, pass --layout course, or use a corpus of documents."
        )
    return reference


# FEVER


def is_fever_record(row: Row) -> bool:
    evidence = row.cells.get("evidence")
    has_groups = isinstance(evidence, list) and any(isinstance(group, list) for group in evidence)
    return has_groups or "predicted_evidence" in row.cells


def parse_fever_rationales(row: Row) -> tuple[Rationale, ...]:
    """Return the distinct gold groups. A flat list is one group. The null group of NOT ENOUGH INFO is dropped."""
    evidence = row.parse_list(row.cells.get("evidence") or [], "the evidence")
    is_flat = any(isinstance(item, list) and item and not isinstance(item[0], list) for item in evidence)
    rationales = []
    for group in [evidence] if is_flat else evidence:
        references = [_parse_fever_reference(row, item) for item in row.parse_list(group, "an evidence group")]
        if passage_ids := tuple(row.parse_sentence_id(page, line) for page, line in references if page is not None):
            rationales.append(Rationale(passage_ids))
    return tuple(dict.fromkeys(rationales))


def parse_fever_predicted_ids(row: Row) -> tuple[str, ...]:
    """Return the predicted passage ids, or else the gold ids, so that a gold file can be scored against itself."""
    if "predicted_evidence" not in row.cells:
        return collect_passage_ids(parse_fever_rationales(row))
    items = row.parse_list(row.cells["predicted_evidence"] or [], "predicted_evidence")
    return tuple(row.parse_sentence_id(*_parse_fever_reference(row, item)) for item in items)


def normalize_fever_page_id(page_name: str) -> str:
    """Convert to NFD, which FEVER's gold evidence uses. Its scorer compares page names exactly."""
    return unicodedata.normalize("NFD", page_name)


def format_fever_page_title(page_name: str) -> str:
    return unicodedata.normalize("NFC", _unescape_fever_text(page_name).replace("_", " "))


def iter_fever_sentences(row: Row) -> Iterator[tuple[int, str]]:
    """Yield the index and the text of each sentence of a Wikipedia page, without its trailing link fields."""
    for line in row.parse_text(row.cells["lines"], "field 'lines'").split("\n"):
        index, _, fields = line.partition("\t")
        if re.fullmatch(r"[0-9]{1,9}", index):  # any other line continues a link that contains a newline
            yield int(index), _unescape_fever_text(fields.partition("\t")[0])


def _unescape_fever_text(text: str) -> str:
    return _FEVER_ESCAPE.sub(lambda match: _FEVER_ESCAPES[match[1]], text)


def _parse_fever_reference(row: Row, item: Any) -> tuple[Any, Any]:
    if not isinstance(item, list) or len(item) not in (2, 4):  # gold evidence starts with two annotation ids
        raise row.build_error(
            f"{reprlib.repr(item)} is not FEVER evidence. Expected [page, line] or [id, id, page, line]."
        )
    page, line = item[-2:]
    return normalize_fever_page_id(page) if isinstance(page, str) else page, line


def _build_fever_fields(prediction: Prediction, output_path: Path) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    if prediction.label is not None:
        fields["predicted_label"] = "NOT ENOUGH INFO" if is_not_enough_info(prediction.label) else prediction.label
    fields["predicted_evidence"] = [parse_cited_id(passage_id, output_path) for passage_id in prediction.evidences]
    return fields


# SciFact


def is_scifact_record(row: Row) -> bool:
    return isinstance(row.cells.get("evidence"), dict) or "cited_doc_ids" in row.cells


def parse_scifact_rationales(row: Row) -> tuple[Rationale, ...]:
    """Parse the evidence, which maps a document id to a list of rationales (gold) or to one (prediction)."""
    evidence = row.cells.get("evidence") or {}
    if not isinstance(evidence, dict):
        raise row.build_error(f"the evidence is {reprlib.repr(evidence)}. Expected SciFact rationales by document id.")
    rationales = []
    for document_id, entries in evidence.items():
        for entry in entries if isinstance(entries, list) else [entries]:
            rationales.append(_parse_scifact_rationale(row, document_id, entry))
    return tuple(rationales)


def infer_scifact_label(rationales: Iterable[Rationale]) -> str | None:
    """Derive the claim's label, which the layout does not store, from the stances as in the climate task."""
    stances = {rationale.label for rationale in rationales} - {NOT_ENOUGH_INFO}
    if stances >= {SUPPORTS, REFUTES}:
        return DISPUTED
    if None in stances:
        return None
    return stances.pop() if stances else NOT_ENOUGH_INFO


def _parse_scifact_rationale(row: Row, document_id: str, entry: Any) -> Rationale:
    if not isinstance(entry, dict):
        raise row.build_error(
            f"document {document_id} has the evidence {reprlib.repr(entry)}. Expected 'sentences' and 'label' fields."
        )
    sentence_indices = row.parse_list(entry.get("sentences"), f"'sentences' of document {document_id}")
    spelling = row.parse_text(entry.get("label"), "label")
    stance = match_label(spelling, STANCES)
    if spelling and stance is None:
        raise row.build_error(f"document {document_id} has the label {spelling!r}. Use SUPPORT or CONTRADICT.")
    passage_ids = tuple(row.parse_sentence_id(document_id, index) for index in sentence_indices)
    return Rationale(passage_ids, stance, document="" if passage_ids else document_id)


def _list_passage_stances(prediction: Prediction) -> Sequence[tuple[str, str | None]]:
    """Return a (passage id, stance) pair for each passage to cite."""
    if pairs := [(id, rationale.label) for rationale in prediction.rationales for id in rationale.passages]:
        return pairs
    if is_same_label(prediction.label or "", DISPUTED):  # a document cannot be DISPUTED, so use the per-passage stances
        return [(stance.passage, stance.label) for _, stance in prediction.deciding]
    return [(passage_id, prediction.label) for passage_id in prediction.evidences]


def _build_scifact_fields(prediction: Prediction, output_path: Path) -> dict[str, Any]:
    """Group the cited sentences by document. A document has the stance of its first cited sentence."""
    evidence: dict[str, dict[str, Any]] = {}
    document_rationales = []
    for passage_id, spelling in _list_passage_stances(prediction):
        document_id, sentence_index = parse_cited_id(passage_id, output_path)
        stance = match_label(spelling, STANCES) if spelling else None
        if spelling and stance not in _SCIFACT_LABELS:  # the official scorer raises on any other label
            continue
        if document_id not in evidence:
            evidence[document_id] = {"sentences": []}
            if stance:
                evidence[document_id]["label"] = _SCIFACT_LABELS[stance]
            document_rationales.append(Rationale((), stance))
        evidence[document_id]["sentences"].append(sentence_index)
    if prediction.label == infer_scifact_label(document_rationales):
        return {"evidence": evidence}
    # The official scorer ignores "label", which preserves a verdict that the stances do not imply.
    return {"evidence": evidence, "label": prediction.label}


# CLIMATE-FEVER: each claim embeds five annotated sentences.


def is_climate_fever_record(row: Row) -> bool:
    items = row.cells.get("evidences")
    return isinstance(items, list) and any(isinstance(item, dict) and "evidence_id" in item for item in items)


def parse_climate_fever_gold_ids(row: Row) -> tuple[str, ...]:
    """Return the ids of the supporting and refuting sentences, or all ids if there are none, as the course does."""
    items = _parse_climate_fever_items(row)
    decisive_items = [item for item in items if not is_not_enough_info(item.get_text(_CLIMATE_FEVER_STANCE))]
    return tuple(item.get_required_text(_CLIMATE_FEVER_ID) for item in decisive_items or items)


def iter_climate_fever_sentences(row: Row) -> Iterator[tuple[str, int, str]]:
    """Yield the article title, the sentence index and the text of each embedded sentence."""
    for item in _parse_climate_fever_items(row):
        evidence_id = item.get_required_text(_CLIMATE_FEVER_ID)
        reference = split_sentence_id(evidence_id)
        if reference is None:
            raise row.build_error(f"the evidence_id is {evidence_id!r}. Expected ARTICLE:INDEX.")
        yield *reference, item.get_required_text(_CLIMATE_FEVER_TEXT)


def _parse_climate_fever_items(row: Row) -> list[Row]:
    items = row.cells["evidences"]
    if not all(isinstance(item, dict) for item in items):
        raise row.build_error("'evidences' mixes records and other values. Expected only records with an evidence_id.")
    return [replace(row, cells=item) for item in items]


def read_qrels(source: InputSource) -> list[Claim]:
    """Return one claim with gold evidence and no text per query, or an empty list if `source` is not a qrels file."""
    if not isinstance(source, Path) or source.suffix.lower() in (".json", ".jsonl", ".xlsx", ".pdf", ".docx"):
        return []
    document_ids_by_query: dict[str, list[str]] = {}
    for row in _read_qrels_rows(source):
        score = row.get_required_text(_QRELS_SCORE)
        if not re.fullmatch(r"-?\d+(\.\d*)?", score):
            raise row.build_error(f"the score is {score!r}. Expected a number, above 0 for a relevant document.")
        if float(score) > 0:
            query_id = row.get_required_text(_QRELS_QUERY)
            document_ids_by_query.setdefault(query_id, []).append(row.get_required_text(_QRELS_DOCUMENT))
    return [Claim(id, "", evidences=tuple(dict.fromkeys(ids))) for id, ids in document_ids_by_query.items()]


def _read_qrels_rows(path: Path) -> list[Row]:
    lines = list(iter_nonblank_lines(path))
    _, first_line = lines[0]
    if _QRELS_DOCUMENT.find_in_header(re.split(r'[\t,;"]', first_line)):
        return read_rows(path, [_QRELS_QUERY, _QRELS_DOCUMENT, _QRELS_SCORE])
    if _TREC_LINE.fullmatch(first_line):
        return [_parse_trec_line(path, position, line) for position, line in lines]
    return []


def _parse_trec_line(path: Path, position: str, line: str) -> Row:
    match = _TREC_LINE.fullmatch(line)
    if not match:
        raise InputError(f"{path}, {position}: is not a TREC qrels line. Expected QUERY 0 DOCUMENT SCORE.")
    return Row(path, position, dict(zip(("query-id", "corpus-id", "score"), match.groups(), strict=True)))
