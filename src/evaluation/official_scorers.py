"""Reimplementations of the official FEVER and SciFact scorers."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from ..data.labels import is_not_enough_info, normalize_label
from ..records import Prediction, Rationale
from .metrics import OfficialScorer, PredictionPairs, Scores, compute_harmonic_mean, get_document_id, safe_divide

FEVER_MAX_SENTENCES = 5
SCIFACT_MAX_SENTENCES = 3  # per abstract, for abstract-level metrics; raised to the length of the shortest rationale
SCIFACT_METRIC_UNITS = {
    "abstract_label_only": "abstracts",
    "abstract": "abstracts",
    "sentence_selection": "sentences",
    "sentence": "sentences",
}


def score_fever(pairs: PredictionPairs, with_labels: bool) -> Scores:
    """Return the FEVER metrics (Thorne et al., 2018), as sheffieldnlp/fever-scorer computes them."""
    precisions, recalls, strict_matches = [], [], []
    for prediction, claim in pairs:
        cited_ids = prediction.evidences[:FEVER_MAX_SENTENCES]
        has_rationale = bool(_find_complete_rationales(claim.rationales, cited_ids))
        is_verifiable = not is_not_enough_info(claim.label or "")
        if is_verifiable:
            precisions.append(fmean([passage_id in claim.evidences for passage_id in cited_ids] or [1.0]))
            recalls.append(has_rationale or not claim.rationales)
        is_label_correct = prediction.label is not None and normalize_label(prediction.label) == normalize_label(
            claim.label or ""
        )
        strict_matches.append(is_label_correct and (has_rationale or not is_verifiable))
    precision, recall = fmean(precisions or [1.0]), fmean(recalls or [0.0])
    scores = {"fever_score": fmean(strict_matches)} if with_labels else {}
    return scores | _build_f1_scores("evidence", precision, recall)


def score_scifact(pairs: PredictionPairs, with_labels: bool) -> Scores:
    """Return the SciFact leaderboard metrics (Wadden et al., 2020).

    `abstract_*` is the paper's Label+Rationale, and `sentence_*` is its Selection+Label.
    """
    predicted_counts: Counter[str] = Counter()
    gold_counts: Counter[str] = Counter()
    true_positives: Counter[str] = Counter()
    for prediction, claim in pairs:
        predicted, gold = _group_by_abstract(_get_rationales(prediction)), _group_by_abstract(claim.rationales)
        predicted_counts.update(_count_units(predicted))
        gold_counts.update(_count_units(gold))
        for abstract_id in predicted.keys() & gold.keys():
            true_positives.update(_count_true_positives(predicted[abstract_id], gold[abstract_id]))

    scores: Scores = {}
    for name in SCIFACT_METRIC_UNITS if with_labels else ["sentence_selection"]:
        unit = SCIFACT_METRIC_UNITS[name]
        precision = safe_divide(true_positives[name], predicted_counts[unit])
        scores |= _build_f1_scores(name, precision, safe_divide(true_positives[name], gold_counts[unit]))
    return scores


OFFICIAL_SCORERS: dict[str, OfficialScorer] = {"fever": score_fever, "scifact": score_scifact}  # by file layout


def _build_f1_scores(prefix: str, precision: float, recall: float) -> Scores:
    f1 = compute_harmonic_mean(precision, recall)
    return {f"{prefix}_precision": precision, f"{prefix}_recall": recall, f"{prefix}_f1": f1}


def _find_complete_rationales(gold: Sequence[Rationale], cited_ids: Sequence[str]) -> list[Rationale]:
    """Return the rationales in `gold` whose sentences are all in `cited_ids`."""
    return [rationale for rationale in gold if set(rationale.passages) <= set(cited_ids)]


def _get_rationales(prediction: Prediction) -> list[Rationale]:
    """Return the rationales not labelled NOT_ENOUGH_INFO. By default each cited sentence has the claim's label."""
    rationales = prediction.rationales or [Rationale((passage,), prediction.label) for passage in prediction.evidences]
    return [rationale for rationale in rationales if not is_not_enough_info(rationale.label or "")]


def _group_by_abstract(rationales: Iterable[Rationale]) -> dict[str, list[Rationale]]:
    abstracts = defaultdict(list)
    for rationale in rationales:
        abstracts[rationale.document or get_document_id(rationale.passages[0])].append(rationale)
    return abstracts


def _list_sentence_ids(rationales: Iterable[Rationale]) -> list[str]:
    return list(dict.fromkeys(passage for rationale in rationales for passage in rationale.passages))


def _count_units(abstracts: dict[str, list[Rationale]]) -> dict[str, int]:
    sentence_count = sum(len(_list_sentence_ids(rationales)) for rationales in abstracts.values())
    return {"abstracts": len(abstracts), "sentences": sentence_count}


def _count_true_positives(predicted: Sequence[Rationale], gold: Sequence[Rationale]) -> dict[str, int]:
    """Return one abstract's true positives by metric. A sentence counts only if its whole rationale is cited."""
    cited_ids = _list_sentence_ids(predicted)
    is_label_correct = normalize_label(predicted[0].label or "") == normalize_label(gold[0].label or "")
    max_sentences = max(SCIFACT_MAX_SENTENCES, min(len(rationale.passages) for rationale in gold))
    has_rationale = any(item.passages for item in _find_complete_rationales(gold, cited_ids[:max_sentences]))
    sentence_count = len(_list_sentence_ids(_find_complete_rationales(gold, cited_ids)))
    return {
        "abstract_label_only": int(is_label_correct),
        "abstract": int(is_label_correct and has_rationale),
        "sentence_selection": sentence_count,
        "sentence": sentence_count if is_label_correct else 0,
    }
