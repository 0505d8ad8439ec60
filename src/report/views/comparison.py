"""Views of a comparison, and their export to CSV, Markdown and LaTeX."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ...data.tables import write_rows
from ...data.text_io import check_suffix
from ...evaluation.comparison import Comparison, Contrast, LabelFlip, generate_recommendations
from ...evaluation.error_analysis import (
    ERROR_CAUSES,
    compute_confusion_matrix,
    compute_non_label_probability,
    count_error_causes,
    count_predicted_labels,
    find_top_non_label_tokens,
)
from ...evaluation.metrics import get_metric_title
from ...evaluation.statistics import ConfidenceInterval
from ...file_io import write_text_atomically
from ..blocks import Block, Cell, Paragraph, Section, Style, Table, format_count, format_number, join_nonempty
from ..table_export import render_latex, render_markdown
from .run import describe_run_config

MAX_FLIPS_PER_OUTCOME = 10  # per outcome, so that many fixed claims cannot displace the broken ones
OUTCOME_STYLES: dict[str, Style] = {"fixed": "good", "broken": "bad", "still wrong": "muted"}
RENDERERS_BY_SUFFIX = {".md": render_markdown, ".tex": render_latex}
EXPORT_SUFFIXES = (".csv", *RENDERERS_BY_SUFFIX)


def build_comparison_sections(comparison: Comparison) -> list[Section]:
    """Return a section of conclusions, followed by the tables of metrics."""
    paragraphs = [Paragraph(contrast.sentence, "strong") for contrast in comparison.contrasts]
    paragraphs += [Paragraph(note, "muted") for note in comparison.notes]
    is_cross_validated = all(run.cross_validated for run in comparison.runs)
    caption = join_nonempty(
        format_count(comparison.claim_count, "claim"), "cross-validated on train" if is_cross_validated else ""
    )
    sections = [
        Section(f"Comparison of {len(comparison.arms)} arms", paragraphs, caption),
        build_metric_section(comparison),
        _build_contrast_section(comparison),
    ]
    if comparison.labels:
        sections += [
            _build_error_section(comparison),
            _build_cost_section(comparison),
            _build_config_section(comparison),
        ]
    return sections


def build_comparison_overview(comparison: Comparison) -> list[Section]:
    """Return the conclusions, the recommendations and the tables of metrics."""
    sections = build_comparison_sections(comparison)
    if paragraphs := [Paragraph(text) for text in generate_recommendations(comparison)]:
        sections.insert(1, Section("Recommendations", paragraphs))
    return sections


def build_comparison_view(comparison: Comparison) -> list[Block]:
    """Return the overview, followed by the claims whose label each arm changes."""
    flip_sections = [_build_flip_section(contrast) for contrast in comparison.contrasts if contrast.flips]
    return [*build_comparison_overview(comparison), *flip_sections]


def build_metric_section(comparison: Comparison) -> Section:
    """Return the metrics of each arm and of the majority baseline, with confidence intervals."""
    names = list(dict.fromkeys(name for arm in comparison.arms for name in arm.metric_intervals))
    arms = [*comparison.arms, comparison.baseline] if comparison.labels else comparison.arms
    rows = []
    for arm in arms:
        rows.append([Cell(arm.name), *(_format_interval(arm.metric_intervals.get(name)) for name in names)])
    table = Table.from_rows(["Arm", *map(get_metric_title, names)], rows)
    return Section("Scores", [table], "with 95% bootstrap intervals")


def _format_interval(interval: ConfidenceInterval | None, format_spec: str = ".3f") -> Cell:
    if interval is None:
        return Cell()
    return format_number(interval.value, format_spec, subtext=interval.format_bounds(format_spec))


def _build_numeric_row(title: Cell, values: Iterable[float | None], format_spec: str = ",") -> list[Cell]:
    return [title, *(format_number(value, format_spec) for value in values)]


def _build_contrast_section(comparison: Comparison) -> Section:
    rows = (
        [
            Cell(contrast.arm),
            format_number(contrast.fixed, ","),
            format_number(contrast.broken, ","),
            _format_interval(contrast.evidence_f_gap, "+.3f"),
            _format_interval(contrast.accuracy_gap, "+.3f"),
            _format_interval(contrast.log_loss_gap, "+.3f"),
            format_number(contrast.adjusted_p_value, "#.2g", "strong" if contrast.significant else "plain"),
        ]
        for contrast in comparison.contrasts
    )
    table = Table.from_rows(["Arm", "Fixed", "Broken", "F gap", "Accuracy gap", "Log-loss gap", "p"], rows)
    caption = "paired intervals" + ("; exact McNemar p with Holm's correction" if comparison.labels else "")
    return Section(f"Against {comparison.arms[0].name}", [table], caption)


def _build_error_section(comparison: Comparison) -> Section:
    recalls = [compute_confusion_matrix(arm.run).recalls for arm in comparison.arms]
    cause_counts = [count_error_causes(arm.run) for arm in comparison.arms]
    rows = []
    for label in recalls[0]:
        rows.append(_build_numeric_row(Cell(f"Recall of {label}"), [item.get(label) for item in recalls], ".1%"))
    for cause in ERROR_CAUSES:
        counts = [item.get(cause, 0) for item in cause_counts]
        if any(counts):
            rows.append(_build_numeric_row(Cell(f"Errors: {cause}"), counts))
    table = Table.from_rows(["", *(arm.name for arm in comparison.arms)], rows)
    return Section("Recall by label and errors by cause", [table])


def _build_cost_section(comparison: Comparison) -> Section:
    runs = [arm.run for arm in comparison.arms]
    label_counts = [count_predicted_labels(run) for run in runs]
    rows = [_build_numeric_row(Cell(label), [item.get(label) for item in label_counts]) for label in comparison.labels]
    rows.append(_build_numeric_row(Cell("Tokens", "muted"), [run.tokens for run in runs]))
    rows.append(_build_numeric_row(Cell("Seconds", "muted"), [run.seconds for run in runs], ",.1f"))
    return Section("Predicted labels and cost", [Table.from_rows(["", *(run.name for run in runs)], rows)])


def _build_config_section(comparison: Comparison) -> Section:
    rows = (
        [
            Cell(arm.name),
            Cell(describe_run_config(arm.run)),
            format_number(compute_non_label_probability(arm.run), ".1%"),
            Cell(" ".join(map(repr, find_top_non_label_tokens(arm.run)))),
        ]
        for arm in comparison.arms
    )
    headers = ["Arm", "Template and model", "Non-label probability", "Top non-label tokens"]
    return Section("Arms", [Table.from_rows(headers, rows)])


def _build_flip_section(contrast: Contrast) -> Section:
    flips: list[LabelFlip] = []
    for flip_outcome in OUTCOME_STYLES:
        flips += [flip for flip in contrast.flips if flip.outcome == flip_outcome][:MAX_FLIPS_PER_OUTCOME]
    rows = (
        [
            Cell(flip.outcome, OUTCOME_STYLES[flip.outcome]),
            Cell(f"{flip.before}\n→ {flip.after}"),
            Cell(flip.text, subtext=join_nonempty(flip.id, f"gold {flip.gold_label}")),
        ]
        for flip in flips
    )
    blocks: list[Block] = [Table.from_rows(["", "Verdict", "Claim"], rows)]
    if omitted_count := len(contrast.flips) - len(flips):
        blocks.append(Paragraph(f"And {omitted_count:,} more: `claimsift report` and --json list all.", "muted"))
    return Section(
        f"Labels changed by {contrast.arm}", blocks, format_count(len(contrast.flips), "claim"), collapsed=True
    )


def export_comparison(comparison: Comparison, output_path: Path) -> None:
    """Write the tables of `comparison` in the format that the suffix of `output_path` selects.

    Raises:
        InputError: The suffix is not .csv, .md or .tex.
    """
    suffix = check_suffix(output_path, EXPORT_SUFFIXES)
    if suffix in RENDERERS_BY_SUFFIX:
        write_text_atomically(output_path, RENDERERS_BY_SUFFIX[suffix](build_comparison_sections(comparison)))
    else:
        records = build_arm_records(comparison)
        write_rows(output_path, list(dict.fromkeys(column for record in records for column in record)), records)


def build_arm_records(comparison: Comparison) -> list[dict[str, Any]]:
    """Return a flat record per arm, with its metrics and its contrast with the reference arm."""
    serialized = comparison.to_dict()
    contrasts: list[dict] = [{}, *serialized["contrasts"]]  # the reference arm has no contrast
    return [_flatten_record(arm | contrast) for arm, contrast in zip(serialized["arms"], contrasts, strict=True)]


def _flatten_record(fields: dict[str, Any]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for name, value in fields.items():
        if name == "label_counts":
            record |= {f"predicted_{label}": count for label, count in value.items()}
        elif name in ("recalls", "causes"):
            record |= {f"{name.removesuffix('s')}_{key}".replace(" ", "_"): item for key, item in value.items()}
        elif isinstance(value, dict):  # a confidence interval
            record |= {name: value["value"], f"{name}_low": value["low"], f"{name}_high": value["high"]}
        elif name not in ("arm", "flips") and value is not None:
            record[name] = value
    return record
