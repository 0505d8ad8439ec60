"""The CLI's start-up time and the size of the exported notebook depend on which modules an import loads."""

import subprocess
import sys

from claimsift.evaluation.comparison import compare_runs
from claimsift.evaluation.error_analysis import compute_confusion_matrix
from claimsift.evaluation.files import evaluate_files
from claimsift.evaluation.metrics import score_run
from claimsift.evaluation.official_scorers import score_fever
from claimsift.evaluation.statistics import bootstrap_metrics
from claimsift.report.page import write_report
from claimsift.report.plots import plot_confusion_matrix
from claimsift.report.terminal import render_blocks

# Replaces the top-level package with an empty one, because its `__init__` imports the whole public API.
SCRIPT = """
import importlib.util, sys
sys.modules["claimsift"] = importlib.util.module_from_spec(importlib.util.find_spec("claimsift"))
for name in sys.argv[1:]:
    importlib.import_module(name)
print(*sys.modules)
"""


def list_imported_modules(*functions):
    """Return the modules that a new interpreter loads in order to import `functions`."""
    command = [sys.executable, "-c", SCRIPT, *(function.__module__ for function in functions)]
    return set(subprocess.check_output(command, text=True).split())


def test_scoring_and_terminal_rendering_import_no_slow_library():
    assert not {"scipy", "sklearn", "matplotlib", "torch"} & list_imported_modules(score_run, render_blocks)


def test_run_scoring_imports_no_official_scorer_comparison_or_report():
    modules = list_imported_modules(score_run, compute_confusion_matrix, bootstrap_metrics)
    assert (
        not {score_fever.__module__, evaluate_files.__module__, compare_runs.__module__, "claimsift.report"} & modules
    )


def test_plots_import_no_page_or_view():
    modules = list_imported_modules(plot_confusion_matrix)
    assert not {write_report.__module__, "claimsift.report.views"} & modules
