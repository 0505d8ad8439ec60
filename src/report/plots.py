"""Plots of the data, of retrieval and of a run, created without pyplot and its global state.

Each `plot_*` function returns a matplotlib figure. If there is no data to plot, the figure states the reason.
"""

import io
import textwrap
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import zip_longest
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter
from sklearn.metrics import average_precision_score, precision_recall_curve

from ..data.labels import normalize_label
from ..evaluation.error_analysis import compute_confusion_matrix, count_error_causes
from ..evaluation.metrics import (
    compute_calibration_error,
    compute_confidence_bins,
    get_label_probability,
    get_labelled_verdicts,
)
from ..records import Claim, RetrievalReport, Run
from .blocks import escape_control_characters

# The colour-blind-safe Okabe-Ito palette, extended with darker colours for large label sets.
BLUE, ORANGE, GREY = "#0072b2", "#e69f00", "#999999"
PALETTE = [BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#882255", "#000000"]
LEGEND_ROW_INCHES = 0.2
# Omit timestamps and fix SVG ids for reproducible files. Publishers require TrueType (Type 42) fonts.
FILE_METADATA: dict[str, dict[str, None]] = {"pdf": {"CreationDate": None}, "svg": {"Date": None}, "png": {}}
SAVE_RC_PARAMS: Any = {"svg.hashsalt": "claimsift", "pdf.fonttype": 42}
NO_GOLD_MESSAGE = "The claims have no gold labels."


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot has not activated the inline backend."""

    def _repr_png_(self) -> bytes:
        return render_figure(self, "png")


def render_figure(figure: Figure, file_format: str) -> bytes:
    """Return the contents of a file in `file_format`: "pdf", "svg" or "png"."""
    buffer = io.BytesIO()
    with matplotlib.rc_context(SAVE_RC_PARAMS):
        figure.savefig(buffer, format=file_format, metadata=FILE_METADATA[file_format])
    return buffer.getvalue()


def plot_label_distribution(claims_by_split: Mapping[str, Sequence[Claim]]) -> Figure:
    """Plot the relative frequency of each label in each labelled split."""
    counts_by_split = {}
    for split, claims in claims_by_split.items():
        if counts := Counter(claim.label for claim in claims if claim.label is not None):
            counts_by_split[split] = counts
    if not counts_by_split:
        return _create_placeholder("Labels", NO_GOLD_MESSAGE)
    labels = [label for label, _ in sum(counts_by_split.values(), Counter[str]()).most_common()]
    bar_height = 0.8 / len(counts_by_split)
    figure, axes = _create_figure(
        "Labels", "Fraction of claims", height=1.6 + 0.25 * len(labels) * len(counts_by_split)
    )
    for index, (split, counts) in enumerate(counts_by_split.items()):
        positions = np.arange(len(labels)) - 0.4 + (index + 0.5) * bar_height
        fractions = [counts[label] / counts.total() for label in labels]
        bars = axes.barh(positions, fractions, bar_height, label=f"{split} ({counts.total():,})")
        axes.bar_label(bars, [f"{counts[label]:,}" for label in labels], padding=3, fontsize="small")
    axes.set_yticks(range(len(labels)), map(_escape_mathtext, labels))
    axes.invert_yaxis()
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_legend(figure, axes.containers)
    return figure


def plot_length_distribution(texts_by_name: Mapping[str, Sequence[str]]) -> Figure:
    """Plot a histogram of word counts for each group of texts, up to the 99th percentile."""
    lengths = {name: [len(text.split()) for text in texts] for name, texts in texts_by_name.items() if texts}
    if not lengths:
        return _create_placeholder("Lengths", "There are no texts.")
    max_length = int(max(np.percentile(word_counts, 99) for word_counts in lengths.values())) + 1
    bin_width = max_length // 40 + 1
    bin_edges = np.arange(0, max_length + bin_width + 1, bin_width)
    figure, axes = _create_figure("Lengths", "Word count (up to the 99th percentile)", "Fraction of texts")
    for name, word_counts in lengths.items():
        fractions = np.histogram(word_counts, bin_edges)[0] / len(word_counts)
        axes.stairs(fractions, bin_edges, linewidth=1.8, label=f"{name} (median {np.median(word_counts):g})")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _add_legend(figure, axes.patches)
    return figure


def plot_bm25_recall(report: RetrievalReport) -> Figure:
    """Plot BM25's recall@k on the training claims, and the recall of the reranker's candidates."""
    title = "BM25 recall on train"
    if not report.bm25_recall:
        return _create_placeholder(title, "Recall requires training claims with gold evidence.")
    cutoffs, recalls = zip(*sorted(report.bm25_recall.items()), strict=True)
    figure, axes = _create_figure(title, "Passages retrieved (k)", "Recall@k")
    axes.semilogx(cutoffs, recalls, marker="o", label="BM25")
    for cutoff, recall in zip(cutoffs, recalls, strict=True):
        axes.annotate(f"{recall:.2f}", (cutoff, recall), (0, 7), textcoords="offset points", ha="center")
    if report.candidate_recall is not None:
        axes.axhline(report.candidate_recall, color=ORANGE, linestyle="--", label="reranker candidates")
        _add_legend(figure, axes.lines)
    axes.set_xticks(cutoffs, [f"{cutoff:,}" for cutoff in cutoffs])
    axes.minorticks_off()
    axes.set_ylim(0, 1.08)
    return figure


def plot_training_curves(report: RetrievalReport) -> Figure:
    """Plot the mean and range of the reranker losses per epoch, over the fits that have not stopped early."""
    title = "Reranker training"
    if not report.curves:
        return _create_placeholder(title, f"There are no training curves. {report.reason}")
    figure, axes = _create_figure(f"{title}: mean and range of {len(report.curves)} fits", "Epoch", "Loss")
    for split, color, curves in (
        ("train", BLUE, [curve.train_loss for curve in report.curves]),
        ("held out", ORANGE, [curve.held_out_loss for curve in report.curves]),
    ):
        losses = np.array(list(zip_longest(*curves, fillvalue=np.nan)))  # (epochs, fits)
        if len(losses):
            epochs = range(1, len(losses) + 1)
            axes.plot(epochs, np.nanmean(losses, axis=1), ".-", color=color, label=split)
            axes.fill_between(epochs, np.nanmin(losses, 1), np.nanmax(losses, 1), color=color, alpha=0.15, linewidth=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    _add_legend(figure, axes.lines)
    return figure


def plot_confusion_matrix(run: Run) -> Figure:
    """Plot claim counts with gold labels as rows, shaded by their fraction of the row."""
    title = "Confusion matrix"
    if not get_labelled_verdicts(run):
        return _create_placeholder(title, NO_GOLD_MESSAGE)
    confusion = compute_confusion_matrix(run)
    labels, fractions = [_escape_mathtext(label) for label in confusion.labels], confusion.row_normalized
    size = 2.6 + 0.5 * len(labels)
    figure, axes = _create_figure(title, "Predicted", "Gold", width=size + 0.8, height=size)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    for (row, column), count in np.ndenumerate(confusion.square_counts):
        color = "white" if fractions[row, column] > 0.55 else "black"
        axes.text(column, row, f"{count:,}", ha="center", va="center", color=color)
    axes.set_xticks(range(len(labels)), labels, rotation=30, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(labels)), labels)
    axes.spines[:].set_visible(False)
    return figure


def plot_precision_recall(run: Run) -> Figure:
    """Plot a one-vs-rest precision-recall curve for each gold label."""
    title = "Precision and recall by label"
    if not (verdicts := get_labelled_verdicts(run)):
        return _create_placeholder(title, NO_GOLD_MESSAGE)
    figure, axes = _create_figure(title, "Recall", "Precision")
    gold_keys = np.array([normalize_label(verdict.gold_label or "") for verdict in verdicts])
    for label in compute_confusion_matrix(run).recalls:
        is_positive = gold_keys == normalize_label(label)
        probabilities = [get_label_probability(label, verdict.probabilities) for verdict in verdicts]
        precision, recall, _ = precision_recall_curve(is_positive, probabilities, drop_intermediate=True)
        area = average_precision_score(is_positive, probabilities)
        axes.step(recall, precision, where="post", label=f"{label} (PR-AUC {area:.2f})")
    axes.set(xlim=(0, 1.01), ylim=(0, 1.03))
    _add_legend(figure, axes.lines)
    return figure


def plot_reliability(run: Run) -> Figure:
    """Plot a reliability diagram: accuracy against mean confidence, per confidence bin."""
    if not (verdicts := get_labelled_verdicts(run)):
        return _create_placeholder("Reliability", NO_GOLD_MESSAGE)
    title = f"Reliability (calibration error {compute_calibration_error(verdicts):.3f})"
    figure, axes = _create_figure(title, "Confidence", "Accuracy")
    bins = compute_confidence_bins(verdicts)
    points = [(item.mean_confidence, item.accuracy) for item in bins]
    axes.plot(*zip(*points, strict=True), marker="o", label="bins, with verdict counts")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", zorder=1, label="perfect calibration")
    for item, point in zip(bins, points, strict=True):
        axes.annotate(f"{item.claim_count:,}", point, (0, 7), textcoords="offset points", ha="center", size="small")
    axes.set(xlim=(0, 1.03), ylim=(-0.03, 1.08))
    _add_legend(figure, axes.lines)
    return figure


def plot_errors_by_cause(run: Run) -> Figure:
    title = "Errors by cause"
    if not (counts := count_error_causes(run)):
        return _create_placeholder(title, "There are no errors." if get_labelled_verdicts(run) else NO_GOLD_MESSAGE)
    figure, axes = _create_figure(title, "Incorrect verdicts", height=1.2 + 0.45 * len(counts))
    axes.bar_label(axes.barh(list(counts), list(counts.values()), height=0.6), fmt="{:,.0f}", padding=3)
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure


def _create_figure(
    title: str, x_label: str = "", y_label: str = "", width: float = 6.0, height: float = 4.2
) -> tuple[Figure, Axes]:
    figure = NotebookFigure(figsize=(width, height), dpi=110, layout="constrained", facecolor="white")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label)
    axes.set_title(title, loc="left", fontweight="bold", fontsize="medium")
    axes.set_prop_cycle(color=PALETTE)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def _create_placeholder(title: str, message: str) -> Figure:
    figure, axes = _create_figure(title, height=1.3)
    axes.text(0, 0.9, textwrap.fill(_escape_mathtext(message), 72), va="top")
    axes.set_axis_off()
    return figure


def _add_legend(figure: Figure, handles: Iterable[Any]) -> None:
    """Add a two-column legend below the axes, and enlarge `figure` for each legend row after the second."""
    handles = list(handles)
    figure.set_figheight(figure.get_figheight() + LEGEND_ROW_INCHES * max(0, len(handles) // 2 - 2))
    labels = [_escape_mathtext(handle.get_label()) for handle in handles]
    figure.legend(handles, labels, loc="outside lower center", ncols=2, frameon=False, fontsize="small")


def _escape_mathtext(text: str) -> str:
    """Escape control characters, and the dollar signs that matplotlib parses as math delimiters."""
    return escape_control_characters(text).replace("$", r"\$")
