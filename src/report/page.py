"""Write the report on a run or a comparison: a self-contained HTML page, and its plots as PDF files."""

import base64
import gzip
import json
import re
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from ..evaluation.comparison import Comparison
from ..evaluation.error_analysis import (
    ERROR_CAUSES,
    compute_confusion_matrix,
    count_error_causes,
    get_error_cause,
    is_incorrect,
)
from ..evaluation.metrics import deduplicate_labels, encode_labels, get_labelled_verdicts
from ..file_io import open_atomic_path, write_text_atomically
from ..records import Run, Verdict
from .blocks import escape_control_characters
from .html import read_asset, render_html
from .plots import (
    plot_bm25_recall,
    plot_confusion_matrix,
    plot_errors_by_cause,
    plot_precision_recall,
    plot_reliability,
    plot_training_curves,
    render_figure,
)
from .views.comparison import build_comparison_overview
from .views.run import build_run_summary, describe_run_config
from .views.verdict import ArmVerdict, build_arm_view, format_deciding_quote, get_label_style

# Verdict views are embedded as gzip chunks, and the browser decompresses only the chunk of the opened claim.
# Consecutive claims repeat prompt prefixes and markup, so a chunk compresses much better than a single view.
CLAIMS_PER_CHUNK = 50


def write_report(result: Run | Comparison, output_path: Path) -> None:
    """Write an HTML page on `result` to `output_path`. The page needs no other file and no network access."""
    if isinstance(result, Run):
        runs, overview = [result], render_html(build_run_summary(result))
    else:
        runs, overview = [arm.run for arm in result.arms], render_html(build_comparison_overview(result))
    labels = deduplicate_labels(label for run in runs for label in compute_confusion_matrix(run).labels)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["escape_controls"] = escape_control_characters
    page = environment.from_string(read_asset("page.html.jinja")).render(
        read_asset=read_asset,
        arm_names=[run.name for run in runs],
        overview=overview,
        labels=labels,
        cause_descriptions=ERROR_CAUSES,
        article=_build_article(runs[0]),
        error_analyses=[_build_error_analysis(run, labels) for run in runs if get_labelled_verdicts(run)],
        data={
            "labels": [escape_control_characters(label) for label in labels],
            "armNames": [escape_control_characters(run.name) for run in runs],
            "armConfigs": [escape_control_characters(describe_run_config(run)) for run in runs],
            "claims": _build_claim_rows(runs, labels),
            "claimsPerChunk": CLAIMS_PER_CHUNK,
            "chunks": [_build_chunk(runs, start) for start in range(0, len(runs[0].verdicts), CLAIMS_PER_CHUNK)],
        },
    )
    write_text_atomically(output_path, page)


def _build_article(run: Run) -> list[list[dict[str, Any]]]:
    """Return the sentences of a checked article, grouped by paragraph; `[]` if the claims are not an article."""
    sentences = [
        (verdict.paragraph, {"index": index, "verdict": verdict, "style": get_label_style(verdict.label)})
        for index, verdict in enumerate(run.verdicts)
        if verdict.paragraph is not None and verdict.label
    ]
    return [[sentence for _, sentence in group] for _, group in groupby(sentences, key=itemgetter(0))]


def _build_error_analysis(run: Run, labels: Sequence[str]) -> dict[str, Any]:
    plots = {}
    if not run.predictions_file:  # a predictions file has no probabilities
        plots = {"Precision and recall by label": plot_precision_recall(run), "Reliability": plot_reliability(run)}
    return {
        "confusion": compute_confusion_matrix(run, label_order=labels),
        "cause_counts": count_error_causes(run),
        "plots": {title: base64.b64encode(render_figure(figure, "svg")).decode() for title, figure in plots.items()},
    }


def _build_claim_rows(runs: Sequence[Run], labels: Sequence[str]) -> list[dict[str, Any]]:
    """Return the data of the claim list. Labels are encoded as indices into `labels`."""
    verdicts = runs[0].verdicts
    gold_indices = encode_labels((verdict.gold_label if verdict.label else None for verdict in verdicts), labels)
    label_indices = [encode_labels((verdict.label or None for verdict in run.verdicts), labels) for run in runs]
    return [
        {
            "id": escape_control_characters(verdict.id),
            "text": escape_control_characters(verdict.text),
            "goldIndex": int(gold_indices[row]),
            "verdicts": [
                _serialize_verdict(run.verdicts[row], int(indices[row]))
                for run, indices in zip(runs, label_indices, strict=True)
            ],
        }
        for row, verdict in enumerate(verdicts)
    ]


def _serialize_verdict(verdict: Verdict, label_index: int) -> dict[str, Any]:
    flags = {"abstained": verdict.abstained, "weak match": verdict.weak_match, "unread": verdict.is_unread}
    return {
        "labelIndex": label_index,
        "confidence": round(verdict.confidence, 4),
        "errorCause": get_error_cause(verdict) if is_incorrect(verdict) else None,
        "quote": escape_control_characters(format_deciding_quote(verdict).text),
        "flags": [name for name, is_set in flags.items() if is_set],
    }


def _build_chunk(runs: Sequence[Run], start: int) -> str:
    """Return the HTML views of the claims from index `start`, as base64 of gzipped JSON, indexed [claim][arm]."""
    views = []
    for verdicts in zip(*(run.verdicts[start : start + CLAIMS_PER_CHUNK] for run in runs), strict=True):
        arms = [ArmVerdict(run.name, "", verdict) for run, verdict in zip(runs, verdicts, strict=True)]
        views.append([render_html(build_arm_view(arm, arms[0])) for arm in arms])
    return base64.b64encode(gzip.compress(json.dumps(views).encode(), compresslevel=6, mtime=0)).decode()


def save_figures(result: Run | Comparison, output_directory: Path) -> list[Path]:
    """Write a PDF of each plot that has data, and return the paths. An arm's files start with its number and name."""
    if isinstance(result, Run):
        runs_by_prefix = {"": result}
    else:
        runs_by_prefix = {
            f"{index}-{_to_file_name(arm.name)}-": arm.run for index, arm in enumerate(result.arms, start=1)
        }
    paths = []
    for prefix, run in runs_by_prefix.items():
        for name, figure in _plot_run(run).items():
            paths.append(output_directory / f"{prefix}{name}.pdf")
            with open_atomic_path(paths[-1]) as temporary_path:
                temporary_path.write_bytes(render_figure(figure, "pdf"))
    return paths


def _plot_run(run: Run) -> dict[str, Figure]:
    """Return the plots that have data, by file stem."""
    plots = {}
    if get_labelled_verdicts(run) and not run.predictions_file:
        plots["confusion_matrix"] = plot_confusion_matrix(run)
        plots["precision_recall"] = plot_precision_recall(run)
        plots["reliability"] = plot_reliability(run)
        plots["errors_by_cause"] = plot_errors_by_cause(run)
    if run.report and run.report.bm25_recall:
        plots["bm25_recall"] = plot_bm25_recall(run.report)
    if run.report and run.report.curves:
        plots["training_curves"] = plot_training_curves(run.report)
    return plots


def _to_file_name(name: str) -> str:
    return re.sub(r"\W+", "_", name).strip("_")[:60]
