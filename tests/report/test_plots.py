from dataclasses import replace

import pytest

from claimsift.records import Claim
from claimsift.report.page import save_figures
from claimsift.report.plots import (
    plot_confusion_matrix,
    plot_errors_by_cause,
    plot_label_distribution,
    plot_length_distribution,
    plot_precision_recall,
    plot_reliability,
    plot_training_curves,
)


def get_annotations(figure):
    return [text.get_text() for text in figure.axes[0].texts]


def test_plot_label_distribution_counts_each_labelled_split():
    train = [Claim("1", "", "a"), Claim("2", "", "b"), Claim("3", "", "b")]
    figure = plot_label_distribution({"train": train, "dev": train[2:], "new": [Claim("4", "")]})
    assert get_annotations(figure) == ["2", "1", "1", "0"]


def test_plot_length_distribution_shows_medians():
    figure = plot_length_distribution({"claims": ["one two three"], "none": []})
    assert [text.get_text() for text in figure.legends[0].texts] == ["claims (median 3)"]


def test_plot_training_curves_aggregates_fits_into_two_lines(run):
    figure = plot_training_curves(replace(run.report, curves=run.report.curves[:1] * 15))
    assert (len(figure.axes[0].lines), len(figure.legends[0].texts)) == (2, 2)


def test_plot_confusion_matrix_has_gold_labels_as_rows(run):
    assert get_annotations(plot_confusion_matrix(run))[:3] == ["8", "2", "0"]


@pytest.mark.parametrize("plot", [plot_confusion_matrix, plot_precision_recall, plot_reliability, plot_errors_by_cause])
def test_run_plots_show_a_placeholder_without_gold_labels(unlabelled_run, plot):
    assert get_annotations(plot(unlabelled_run)) == ["The claims have no gold labels."]


def test_plot_training_curves_shows_a_placeholder_without_curves(run):
    assert "no training curves" in get_annotations(plot_training_curves(replace(run.report, curves=())))[0]


def test_notebook_figure_renders_png_without_pyplot(run):
    figure = plot_reliability(run)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert figure.canvas.manager is None


def test_save_figures_writes_pdf_files(run, unlabelled_run, tmp_path):
    paths = save_figures(run, tmp_path / "figures")
    assert len(paths) == 6
    assert all(path.read_bytes().startswith(b"%PDF") for path in paths)
    assert save_figures(unlabelled_run, tmp_path) == []


@pytest.mark.filterwarnings("ignore:constrained_layout")
def test_save_figures_escapes_markup_in_names_and_labels(markup_comparison, tmp_path):
    paths = save_figures(markup_comparison, tmp_path)
    assert sorted(paths) == sorted(tmp_path.iterdir())
    assert len(paths) == 8
