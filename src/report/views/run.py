"""Views of runs: a run's summary, scores, errors and verdicts, and the list of stored runs."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from ...evaluation.error_analysis import compute_confusion_matrix, count_predicted_labels, get_error_cause, list_errors
from ...evaluation.metrics import ConfusionMatrix, get_labelled_verdicts, get_metric_title, score_run
from ...records import RetrievalReport, Run, Verdict
from ..blocks import (
    Block,
    Cell,
    KeyValueList,
    Paragraph,
    Section,
    Style,
    Table,
    format_count,
    format_number,
    format_percentage,
    join_nonempty,
)
from .verdict import UNREAD_EXPLANATION, format_deciding_quote, get_label_style

MAX_LISTED_VERDICTS = 100
MAX_LISTED_SKIPPED_INPUTS = 10
RANKER_TITLES = {"bm25": "BM25", "transformer": "Transformer reranker over BM25 candidates", "other": "Custom"}
BASELINES = {  # by metric name: the score name and the description of its baseline
    "accuracy": ("majority_accuracy", "majority label"),
    "log_loss": ("prior_log_loss", "class prior of train"),
    "pr_auc": ("contradicted_share", "random ranking"),
}
PRIMARY_METRICS = {"harmonic_mean", "fever_score", "roc_auc"}
RECALL_LEVELS = (0.25, 0.5, 0.75, 0.9, 1.0)


@dataclass(frozen=True)
class RunSummary:
    run: Run  # without its verdicts
    claim_count: int
    scores: dict[str, float]
    unread_count: int | None = None  # None if the stored run predates this field


def build_run_summary(run: Run) -> list[Block]:
    """Return the configuration, scores, label counts and retrieval results of `run`."""
    confusion = compute_confusion_matrix(run)
    blocks: list[Block] = [
        Section(f"Run {run.name}", list(_build_run_header(run)), _format_creation_time(run)),
        Section("Scores", build_score_view(score_run(run), confusion.recalls)),
    ]
    if run.labels:
        blocks.append(_build_label_section(run, confusion))
    if run.report:
        blocks.append(_build_retrieval_section(run.report))
    if run.skipped_inputs:
        blocks.append(_build_skipped_input_section(run.skipped_inputs))
    return blocks


def build_error_list(run: Run) -> list[Block]:
    """Return a table of the incorrect verdicts, or a paragraph that says why there are none."""
    labelled_count, errors = len(get_labelled_verdicts(run)), list_errors(run)
    if not run.labels:
        return [Paragraph(f"{run.name} is an evidence-only run. Use `claimsift run` to predict labels.")]
    if not labelled_count:
        return [Paragraph(f"The claims of {run.name} have no gold labels, so errors cannot be identified.")]
    if not errors:
        return [Paragraph(f"{run.name} has no errors on {format_count(labelled_count, 'labelled claim')}.", "good")]
    rows = (
        [
            format_number(verdict.confidence, ".1%"),
            Cell(verdict.label, "bad", get_error_cause(verdict) if verdict.gold else ""),
            Cell(verdict.gold_label or ""),
            Cell(verdict.text, subtext=join_nonempty(verdict.id, "unread" if verdict.is_unread else "")),
        ]
        for verdict in errors
    )
    table = Table.from_rows(["Confidence", "Verdict", "Gold", "Claim"], rows)
    return [Section(f"Errors of {run.name}", [table], f"{len(errors):,} of {labelled_count:,}, most confident first")]


def build_verdict_list(verdicts: Sequence[Verdict]) -> list[Block]:
    """Return a table of the first `MAX_LISTED_VERDICTS` claims, with their labels and deciding evidence."""
    rows = []
    for verdict in verdicts[:MAX_LISTED_VERDICTS]:
        flags = ["abstained" if verdict.abstained else "", "unread" if verdict.is_unread else ""]
        subtext = join_nonempty(f"{verdict.confidence:.0%}", *flags)
        label_cell = Cell(verdict.label, get_label_style(verdict.label), subtext)
        rows.append([label_cell, Cell(verdict.text, subtext=verdict.id), format_deciding_quote(verdict)])
    blocks: list[Block] = [Table.from_rows(["Verdict", "Claim", "Deciding evidence"], rows)]
    if omitted_count := len(verdicts) - len(rows):
        blocks.append(Paragraph(f"And {omitted_count:,} more: --out and `claimsift report` list all.", "muted"))
    return [Section("Verdicts", blocks)]


def build_run_list(summaries: Sequence[RunSummary]) -> list[Block]:
    if not summaries:
        return [Paragraph("No runs are stored. `claimsift run` creates one.", "muted")]
    return [Table.from_rows(["Run", "Claims", "Template and model", "F", "A", "H"], map(_build_run_row, summaries))]


def describe_run_config(run: Run) -> str:
    """Return one line that names the template and model of `run`, or its other source."""
    if run.predictions_file:
        return f"the predictions in {run.predictions_file}"
    return join_nonempty(_format_setting(run, "template"), _format_models(run)) if run.labels else "evidence only"


def _build_run_row(run_summary: RunSummary) -> list[Cell]:
    run = run_summary.run
    template = _format_setting(run, "template")
    return [
        Cell(run.name, "strong", _format_creation_time(run)),
        format_number(run_summary.claim_count, ","),
        Cell(template, subtext=_format_models(run)) if template else Cell(describe_run_config(run), "muted"),
        *(format_number(run_summary.scores.get(name)) for name in ("evidence_f", "accuracy", "harmonic_mean")),
    ]


def _format_setting(run: Run, name: str) -> str:
    value = run.settings.get(name) or ""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple) else str(value)


def _format_models(run: Run) -> str:
    return " and ".join(run.models) or _format_setting(run, "model")


def _format_creation_time(run: Run) -> str:
    return f"{datetime.fromisoformat(run.created):%Y-%m-%d %H:%M}" if run.created else ""


def _build_run_header(run: Run) -> Iterator[Block]:
    values = {
        "Claims": join_nonempty(f"{len(run.verdicts):,}", "cross-validated on train" if run.cross_validated else ""),
        "Template": _format_setting(run, "template") if run.labels else "",
        "Model": join_nonempty(_format_models(run), run.hardware) if run.labels else "",
        "Custom stages": join_nonempty(*(f"{role} {name}" for role, name in run.custom_stages.items())),
        "Cost": f"{format_count(run.tokens, 'token')} in {run.seconds:,.1f} s" if run.tokens else "",
    }
    yield KeyValueList({key: Cell(text) for key, text in values.items() if text})
    if abstention_count := sum(verdict.abstained for verdict in run.verdicts):
        yield Paragraph(f"Abstained on {format_count(abstention_count, 'claim')}.", "warning")
    if run.unread_count:
        yield Paragraph(f"{format_count(run.unread_count, 'unread claim')}: {UNREAD_EXPLANATION}", "warning")
    if weak_match_count := sum(verdict.weak_match for verdict in run.verdicts):
        message = f"Weak match for {format_count(weak_match_count, 'claim')}: no retrieved passage is relevant."
        yield Paragraph(message, "warning")


def _build_label_section(run: Run, confusion: ConfusionMatrix) -> Section:
    predicted_counts = Counter(count_predicted_labels(run))
    has_gold_labels = confusion.counts.any()
    rows = (
        [
            Cell(label),
            format_number(predicted_counts[label], ","),
            format_percentage(predicted_counts[label] / len(run.verdicts) if run.verdicts else None),
            format_number(gold_count if has_gold_labels else None, ","),
            format_number(run.train_label_counts.get(label), ","),
        ]
        for label, gold_count in zip(confusion.labels, confusion.gold_counts, strict=True)
    )
    return Section("Labels", [Table.from_rows(["Label", "Predicted", "Fraction", "Gold", "Train"], rows)])


def _build_retrieval_section(report: RetrievalReport) -> Section:
    values = {
        "Ranker": Cell(RANKER_TITLES[report.ranker], "strong"),
        "Reason": Cell(report.reason),
        "Corpus": Cell(format_count(report.passages, "passage")),
    }
    scores = {"BM25 F": report.bm25_f, "reranker F": report.reranker_f, "candidate recall": report.candidate_recall}
    if score_texts := [f"{name} {value:.3f}" for name, value in scores.items() if value is not None]:
        values["On train"] = Cell(join_nonempty(*score_texts), subtext="out of fold")
    return Section("Retrieval", [KeyValueList(values)])


def _build_skipped_input_section(messages: Sequence[str]) -> Section:
    paragraphs = [Paragraph(message, "warning") for message in messages[:MAX_LISTED_SKIPPED_INPUTS]]
    if omitted_count := len(messages) - len(paragraphs):
        paragraphs.append(Paragraph(f"And {omitted_count:,} more: --json lists all.", "muted"))
    return Section("Skipped corpus inputs", paragraphs)


def build_score_view(scores: Mapping[str, Any], label_recalls: Mapping[str, float] | None = None) -> list[Block]:
    """Return a table of `scores`, with any `label_recalls` below macro-F1, and the filter's tables if present."""
    if not scores:
        return [Paragraph("No scores: the claims have no gold labels or evidence.", "muted")]
    blocks: list[Block] = [_build_metric_table(scores, label_recalls or {})]
    if missing_count := scores.get("missing"):
        message = f"No prediction for {format_count(missing_count, 'gold claim')}: scored as incorrect."
        blocks.append(Paragraph(message, "warning"))
    if "confusion_matrix" in scores:
        blocks.append(_build_binary_confusion_section(scores["confusion_matrix"]))
    if "pr_curve" in scores:
        blocks.append(_build_pr_curve_section(**scores["pr_curve"]))
    return blocks


def _build_metric_table(scores: Mapping[str, Any], label_recalls: Mapping[str, float]) -> Table:
    excluded_names = {"missing", *(baseline for name, (baseline, _) in BASELINES.items() if name in scores)}
    rows = []
    for name, value in scores.items():
        if name in excluded_names or not isinstance(value, int | float):
            continue
        style: Style = "strong" if name in PRIMARY_METRICS else "plain"
        baseline_name, baseline_description = BASELINES.get(name, ("", ""))
        rows.append(
            [
                Cell(get_metric_title(name), style),
                format_number(value, "," if isinstance(value, int) else ".3f", style),
                format_number(scores.get(baseline_name)),
                Cell(baseline_description if baseline_name in scores else "", "muted"),
            ]
        )
        if name == "macro_f1":
            for label, recall in label_recalls.items():
                rows.append([Cell(f"Recall of {label}"), format_number(recall), Cell(), Cell()])
    return Table.from_rows(["Metric", "Score", "Baseline", ""], rows)


def _build_binary_confusion_section(matrix: Sequence[Sequence[int]]) -> Section:
    rows = (
        [Cell(gold_class), format_number(negative_count, ","), format_number(positive_count, ",")]
        for gold_class, (negative_count, positive_count) in zip(
            ["not contradicted", "contradicted"], matrix, strict=True
        )
    )
    return Section("Confusion matrix", [Table.from_rows(["Gold", "Kept", "Dropped"], rows)])


def _build_pr_curve_section(
    precision: Sequence[float], recall: Sequence[float], thresholds: Sequence[float]
) -> Section:
    """List the operating point with the highest precision at each of `RECALL_LEVELS`."""
    points = list(zip(precision, recall, thresholds, strict=True))
    best_points = [max(point for point in points if point[1] >= level) for level in RECALL_LEVELS]
    rows = (list(map(format_number, point)) for point in dict.fromkeys(best_points))
    return Section("Precision-recall curve", [Table.from_rows(["Precision", "Recall", "Threshold"], rows)])
