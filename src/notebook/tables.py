"""Result tables as DataFrames, and their LaTeX export. All metrics come from `claimsift.evaluation`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from ..deduplication import compute_duplicate_key
from ..evaluation.error_analysis import compute_confusion_matrix
from ..evaluation.metrics import get_metric_title, score_run
from ..evaluation.statistics import ConfidenceInterval, bootstrap_metrics
from ..file_io import write_text_atomically
from ..records import Run

METRIC_NAMES = ("evidence_f", "accuracy", "harmonic_mean", "macro_f1")
SHORT_TITLES = {"evidence_f": "F", "accuracy": "A", "macro_f1": "Macro-F1", "log_loss": "Log-loss"}


def build_comparison_table(runs: Mapping[str, Run], metric: str) -> pd.DataFrame:
    """Return the scores of `runs` on the same claims, and the paired difference in `metric` from the first run."""
    reference = next(iter(runs))
    keys = [compute_duplicate_key(verdict.text) for verdict in runs[reference].verdicts]
    group_ids = np.unique(keys, return_inverse=True)[1]
    samples = {arm: bootstrap_metrics(run.verdicts, group_ids, seed=0) for arm, run in runs.items()}
    rows = {}
    for arm, values in samples.items():
        difference = ConfidenceInterval.from_samples(values[metric] - samples[reference][metric])
        rows[arm] = {title: values[name][0] for name, title in SHORT_TITLES.items() if name in values}
        rows[arm][f"{SHORT_TITLES[metric]} difference"] = "" if arm == reference else f"{difference:+.3f}"
    return pd.DataFrame.from_dict(rows, orient="index")


def build_score_table(runs: Mapping[str, Run]) -> pd.DataFrame:
    """Return F, A, H, macro-F1 and each label's recall, with one column for each of `runs`."""
    columns = {}
    for system, run in runs.items():
        scores, recalls = score_run(run), compute_confusion_matrix(run).recalls
        columns[system] = {get_metric_title(name): scores[name] for name in METRIC_NAMES}
        columns[system] |= {f"Recall of {label}": recall for label, recall in recalls.items()}
    return pd.DataFrame(columns)


def assign_constant_label(run: Run, label: str) -> Run:
    """Return a baseline that keeps the evidence of `run` and predicts `label` for every claim."""
    verdicts = tuple(replace(verdict, label=label, probabilities={}) for verdict in run.verdicts)
    return replace(run, labels=(label,), verdicts=verdicts)


def save_table(table: pd.DataFrame, path: Path, caption: str) -> pd.DataFrame:
    """Write `table` to `path` as LaTeX that requires no package, and return it. `caption` is LaTeX source."""
    tabular = tabulate(table, "keys", "latex", floatfmt=".3f") if len(table) else "No rows."
    lines = [r"\begin{table*}\centering\small", tabular, rf"\caption{{{caption}}}", r"\end{table*}", ""]
    write_text_atomically(path, "\n".join(lines))
    return table
