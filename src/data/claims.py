"""Read and validate claims. The course's JSON format is parsed here, and other formats by lazily imported modules."""

import reprlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Literal

from ..errors import InputError
from ..records import Claim
from .labels import match_label, merge_spellings
from .text_io import JSON_SUFFIXES, InputSource, check_unicode, parse_strict_json, read_text

Layout = Literal["course", "fever", "scifact", "table"]
MAX_CLAIM_CHARACTERS = 20_000  # the longest climate claim has about 400


@dataclass(frozen=True)
class ClaimColumns:
    """The column name for each claim field. None selects the default names, and "none" disables the field."""

    claim: str | None = None
    id: str | None = None
    label: str | None = None
    evidence: str | None = None
    evidence_text: str | None = None

    @classmethod
    def from_names(cls, **column_names: str | None) -> "ClaimColumns":
        return cls(**{field: name for field, name in column_names.items() if name})


def read_claims(
    source: InputSource,
    *,
    labels: Sequence[str] | None = None,
    require_labels: bool = False,
    language: str = "english",
    columns: ClaimColumns | None = None,
) -> list[Claim]:
    """Return the claims of `source` in input order.

    Args:
        source: A claims file, an article, or in-memory records.
        labels: The allowed labels, whose spelling the claims adopt. If None, the spellings in `source` are merged.
        require_labels: Whether every claim must have a label.
        language: The language for splitting an article into sentences.
        columns: Column names that take precedence over the defaults.

    Raises:
        InputError: `source` is unreadable, or a claim's text, id, label or evidence is invalid.
    """
    column_names = {field: name for field, name in asdict(columns or ClaimColumns()).items() if name}
    claims_by_location = None if column_names else _read_course_claims(source)
    if claims_by_location is None:
        from .claim_records import read_claim_records

        claims_by_location = read_claim_records(source, column_names, labels, require_labels, language)
    spellings = [claim.label for claim in claims_by_location.values() if claim.label]
    if labels is None:
        labels_by_spelling = merge_spellings(spellings)
    else:
        labels_by_spelling = {name: label for name in set(spellings) if (label := match_label(name, labels))}
    claims = []
    for location, claim in claims_by_location.items():
        text = check_claim_text(claim.text, location)
        if claim.label is None and require_labels:
            raise InputError(f"{location}: has no label. Add a 'label' field, or specify one with --label-column.")
        if claim.label is not None and claim.label not in labels_by_spelling:
            raise InputError(
                f"{location}: the label {claim.label!r} is unknown. Use one of {', '.join(labels or ())}, or change "
                "--labels. If the column does not contain labels, pass --label-column none."
            )
        claims.append(replace(claim, text=text, label=labels_by_spelling.get(claim.label or "")))
    return claims


def check_claim_text(text: str, location: str) -> str:
    """Return `text` stripped. Raise InputError, prefixed with `location`, if it is not a valid claim."""
    if not isinstance(text, str):
        raise InputError(f"{location}: is {reprlib.repr(text)}. Expected a string.")
    text = text.strip()
    if len(text) > MAX_CLAIM_CHARACTERS:
        raise InputError(
            f"{location}: the claim has {len(text):,} characters, over the limit of {MAX_CLAIM_CHARACTERS:,}. "
            "Split it into shorter claims."
        )
    check_unicode(text, location)
    if not any(character.isprintable() and not character.isspace() for character in text):
        raise InputError(f"{location}: the claim is empty. Give it some text.")
    if "\0" in text:
        raise InputError(f"{location}: the claim contains NUL characters. Encode it as UTF-8.")
    return text


def detect_layout(source: InputSource) -> Layout:
    """Return the prediction layout for the claims in `source`. JSON other than FEVER and SciFact is "course"."""
    if source.suffix.lower() not in JSON_SUFFIXES:
        return "table"
    if _read_course_claims(source):
        return "course"
    from .claim_records import detect_record_layouts

    layouts = detect_record_layouts(source)
    if "fever" in layouts:
        return "fever"
    return "scifact" if "scifact" in layouts else "course"


def _read_course_claims(source: InputSource) -> dict[str, Claim] | None:
    """Return the claims by error location, or None unless `source` is exactly in the course's format."""
    if not isinstance(source, Path) or source.suffix.lower() != ".json":
        return None
    records = parse_strict_json(read_text(source), str(source))
    if not records or not isinstance(records, dict):
        return None
    claims = {}
    for claim_id, record in records.items():
        if not isinstance(record, dict) or not record.keys() <= {"claim_text", "claim_label", "evidences"}:
            return None
        text, label, evidence_ids = record.get("claim_text"), record.get("claim_label"), record.get("evidences", [])
        if not isinstance(text, str) or not isinstance(evidence_ids, list):
            return None
        names = [claim_id, *evidence_ids] if label is None else [claim_id, label, *evidence_ids]
        if not all(isinstance(name, str) and name and name == name.strip() for name in names):
            return None
        claims[f"{source}, {claim_id}"] = Claim(claim_id, text, label, tuple(dict.fromkeys(evidence_ids)))
    return claims
