"""Validate a predictions file, align it with a gold file, and score it."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from ..data.claims import ClaimColumns, detect_layout, read_claims
from ..data.columns import split_sentence_id
from ..data.dataset_formats import read_qrels
from ..data.labels import FACT_LABELS, match_label
from ..data.predictions import read_predictions
from ..data.text_io import InputSource
from ..deduplication import compute_duplicate_key
from ..errors import InputError
from ..progress import logger
from ..records import Claim, Prediction
from .metrics import Scores, score_predictions
from .official_scorers import OFFICIAL_SCORERS


def evaluate_files(
    predictions_path: InputSource,
    gold_path: InputSource,
    *,
    subset: bool,
    labels: Sequence[str] | None,
    columns: ClaimColumns,
) -> Scores:
    """Score a predictions file against a gold file.

    Args:
        predictions_path: Predictions in any supported layout.
        gold_path: Labelled claims or qrels. The FEVER and SciFact layouts add their official metrics.
        subset: Skip gold claims without a prediction.
        labels: The allowed labels, or None to infer them from the gold file.
        columns: Column names of the gold file.

    Returns:
        The applicable metrics, by name.

    Raises:
        InputError: A file is invalid, a predicted label is unknown, or the files cannot be aligned.
    """
    predictions = read_predictions(predictions_path)
    gold = read_qrels(gold_path) or read_claims(gold_path, labels=labels, columns=columns)
    _validate_labels(predictions, gold, labels, predictions_path)
    aligned = _match_evidence_granularity(align_predictions(predictions, gold, predictions_path), gold)
    try:
        official_scorer = OFFICIAL_SCORERS.get(detect_layout(gold_path))
        return score_predictions(aligned, gold, subset=subset, official_scorer=official_scorer)
    except InputError as error:
        raise InputError(f"{gold_path}: {error}") from None


def align_predictions(
    predictions: Sequence[Prediction], gold: Sequence[Claim], path: InputSource
) -> Sequence[Prediction]:
    """Return `predictions` with the ids of their gold claims. `path` is for error messages.

    If both files have claim texts and either has auto-generated ids, rows are matched by text.

    Raises:
        InputError: An id and a text identify different gold claims, or a text matches no gold claim.
    """
    if not all(prediction.text for prediction in predictions) or not all(claim.text for claim in gold):
        return predictions
    keys_by_id = {claim.id: compute_duplicate_key(claim.text) for claim in gold}
    ids_by_key: dict[str, deque[str]] = defaultdict(deque)
    for claim_id, key in keys_by_id.items():
        ids_by_key[key].append(claim_id)

    if not _has_generated_ids(predictions) and not _has_generated_ids(gold):
        for prediction in predictions:
            key = compute_duplicate_key(prediction.text)
            if key in ids_by_key and keys_by_id.get(prediction.id, key) != key:
                raise InputError(
                    f"{path}, claim {prediction.id}: its text matches gold claim {ids_by_key[key][0]}. "
                    "Use the same ids in both files, or remove the ids to match rows by text."
                )
        return predictions

    aligned, unmatched_ids = [], []
    for prediction in predictions:
        if gold_ids := ids_by_key.get(compute_duplicate_key(prediction.text)):
            aligned.append(replace(prediction, id=gold_ids.popleft()))
        else:
            unmatched_ids.append(prediction.id)
    if len(aligned) < min(len(predictions), len(gold)):
        raise InputError(
            f"{path}, claim {unmatched_ids[0]}: no gold claim has its text, and auto-generated ids cannot be matched. "
            "Use the same texts or the same explicit ids in both files."
        )
    return aligned


def _has_generated_ids(rows: Sequence[Prediction] | Sequence[Claim]) -> bool:
    return {row.id for row in rows} == {f"claim-{row_number}" for row_number in range(1, len(rows) + 1)}


def _validate_labels(
    predictions: Sequence[Prediction], gold: Sequence[Claim], labels: Sequence[str] | None, path: InputSource
) -> None:
    """Raise `InputError` for a predicted label outside the label set.

    A label set inferred from a small gold file may be incomplete, so an extra label is only a warning, provided
    that every gold label is also predicted. Otherwise it is probably a misspelling of a gold label.
    """
    gold_labels = list(dict.fromkeys(claim.label for claim in gold if claim.label))
    if not gold_labels:
        return
    first_ids = {prediction.label: prediction.id for prediction in reversed(predictions) if prediction.label}
    is_inferred = not labels and not set(gold_labels) <= set(FACT_LABELS)
    allowed_labels = gold_labels if is_inferred else labels or FACT_LABELS
    allows_extra_labels = is_inferred and all(match_label(label, list(first_ids)) for label in gold_labels)
    for label, claim_id in first_ids.items():
        if match_label(label, allowed_labels):
            continue
        if not allows_extra_labels:
            raise InputError(
                f"{path}, claim {claim_id}: the label {label!r} is unknown. "
                f"Use one of {', '.join(allowed_labels)}, or list all labels with --labels."
            )
        logger.warning(f"{path}: no gold claim has the label {label!r}, so it is always scored as incorrect.")


def _match_evidence_granularity(predictions: Sequence[Prediction], gold: Sequence[Claim]) -> Sequence[Prediction]:
    """Replace predicted sentence ids with document ids if the gold evidence is document-level, as in qrels."""
    gold_ids = [passage_id for claim in gold for passage_id in claim.evidences]
    if not gold_ids or any(map(split_sentence_id, gold_ids)):
        return predictions
    return [replace(prediction, evidences=_to_document_ids(prediction.evidences)) for prediction in predictions]


def _to_document_ids(passage_ids: tuple[str, ...]) -> tuple[str, ...]:
    """Return the distinct document ids, or `passage_ids` unchanged unless all of them are sentence ids."""
    document_ids = [parts[0] for parts in map(split_sentence_id, passage_ids) if parts]
    return tuple(dict.fromkeys(document_ids)) if len(document_ids) == len(passage_ids) else passage_ids
