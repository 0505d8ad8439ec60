import io
from dataclasses import replace

import pytest
from rich.console import Console

from claimsift.commands.stored_runs import ErrorList, RunList, RunResult, ScoresResult
from claimsift.evaluation.error_analysis import list_errors
from claimsift.evaluation.filter_metrics import score_filter
from claimsift.evaluation.metrics import score_run
from claimsift.records import Ablation
from claimsift.report.terminal import render_blocks, render_literal
from claimsift.report.views.run import RunSummary


def capture_output(renderable, width=200):
    """Return the terminal output of `renderable`, with whitespace collapsed to single spaces."""
    console = Console(file=io.StringIO(), width=width, color_system=None)
    console.print(renderable)
    return " ".join(console.file.getvalue().split())


def render_summary(verdict):
    return render_blocks(verdict.build_summary())


def replace_prompt(verdict, **changes):
    return replace(verdict, prompts=(replace(verdict.prompts[0], **changes),))


@pytest.mark.parametrize(
    "expected",
    [
        "1 37 90.0% cited Fact 0 about pears.",
        "3 39 ranked too low Fact 2",
        "not retrieved Fact 3",
        "0.83 RIPE The plum is soft. train-7",
        "812 tokens",
        "UNRIPE '␣No' 21.50",
        "UNRIPE 76.0% ━━━━━━━━── 60.0%",
        r"'␣No' 70.0% · '␣Yes' 20.0% · '␣Not' 2.0% · '\n' 1.0%",
    ],
)
def test_verdict_explanation_shows_each_stage(verdict, expected):
    assert expected in capture_output(verdict)


def test_verdict_explanation_shows_a_shared_prefix_once(verdict):
    output = capture_output(verdict)
    assert output.count("Is the fruit ripe?") == 1
    assert output.count("Fruit: Pear number 1 is ready to eat. Answer:") == 2


def test_verdict_explanation_has_no_warning_when_label_words_are_top_tokens(verdict):
    assert "!" not in capture_output(verdict)


@pytest.mark.parametrize(
    ("tokens", "warning"),
    [
        ((" yes", "\n"), "No label word is among"),
        ((" Maybe", " No"), "'␣Maybe', starts no label word"),
        ((" Yes", " No"), "'␣Not␣sure' 18.00 not among the top tokens"),
    ],
)
def test_verdict_explanation_warns_about_label_words_outside_the_top_tokens(verdict, tokens, warning):
    assert warning in capture_output(replace_prompt(verdict, top_tokens=tuple((token, 0.4) for token in tokens)))


def test_verdict_explanation_lists_items_dropped_from_a_prompt(verdict):
    assert "token limit): demonstration train-9." in capture_output(
        replace_prompt(verdict, dropped_items=("demonstration train-9",))
    )


def test_ablation_section_shows_a_difference_only_for_calibrated_ablations(verdict):
    probabilities = {"RIPE": 0.75, "UNRIPE": 0.25}
    ablations = (
        Ablation("without pears:0", "RIPE", probabilities, True),
        Ablation("as chat", "RIPE", probabilities, False),
    )
    output = capture_output(replace(verdict, what_ifs=ablations))
    assert output.count("-35.0%") == output.count("uncalibrated") == 1


def test_verdict_summary_shows_only_cited_passages(verdict):
    output = capture_output(render_summary(verdict))
    assert "Fact 1 about pears. On Pears, sentence 1" in output
    assert "Fact 2" not in output


@pytest.mark.parametrize("view", [render_summary, lambda verdict: verdict])
def test_verdict_views_flag_weak_matches_and_abstentions(verdict, view):
    output = capture_output(view(replace(verdict, weak_match=True, abstained=True)))
    assert "none is evidence" in output
    assert "Abstained" in output


def test_views_are_not_truncated_in_a_narrow_terminal(verdict, comparison, run):
    assert not any("…" in capture_output(view, width=50) for view in (verdict, comparison, run))


def test_run_summary_shows_baselines_and_the_reason_for_the_ranker(run):
    output = capture_output(run)
    assert "Accuracy (A) 0.800 0.333 majority label" in output
    assert "It beat BM25." in output


def test_run_views_report_missing_gold_labels(unlabelled_run):
    assert "No scores" in capture_output(unlabelled_run)
    assert "no gold labels" in capture_output(ErrorList(unlabelled_run))


def test_error_list_is_sorted_by_descending_confidence(run):
    output = capture_output(ErrorList(run))
    offsets = [output.index(verdict.text) for verdict in list_errors(run)]
    assert len(offsets) == 6
    assert offsets == sorted(offsets)


def create_run_list(*runs):
    return RunList(tuple(RunSummary(run, len(run.verdicts), score_run(run)) for run in runs), load=None)


def test_run_list_shows_settings_and_scores(run, unlabelled_run):
    output = capture_output(create_run_list(run, unlabelled_run))
    assert "orchard 30 fruit 0.000 0.800 0.000 2025-05-04 10:30 tiny-model bare 1" in output
    assert "No runs" in capture_output(create_run_list())


def test_comparison_view_shows_the_conclusion_and_label_flips(comparison):
    output = capture_output(comparison)
    assert comparison.contrasts[0].sentence in output
    assert "fixed UNRIPE Pear number 0 is ready to eat. → RIPE" in output


def test_score_view_shows_the_filter_confusion_matrix_and_pr_curve():
    output = capture_output(ScoresResult(score_filter([0.1, 0.6, 0.9], [False, False, True], threshold=0.5)))
    assert "not contradicted 1 1 contradicted 0 1" in output
    assert "1.000 1.000 0.900" in output


def test_score_view_reports_missing_predictions():
    assert "No prediction for 3 gold claims" in capture_output(ScoresResult(accuracy=0.5, missing=3))


def test_terminal_views_escape_markup_and_control_characters(markup_run, markup_comparison):
    verdict = markup_run.verdicts[0]
    views = [
        verdict,
        markup_run,
        markup_comparison,
        render_summary(verdict),
        ErrorList(markup_run),
        create_run_list(markup_run),
        render_literal(verdict.text),
    ]
    for view in views:
        output = capture_output(view, width=900)
        assert r"[/b]:smile:$^$\x1b[2J\x9b\u202e" in output
        assert output.isprintable()


def test_run_summary_shows_each_gold_label_recall_below_macro_f1(build_run):
    output = capture_output(RunResult.from_record(build_run("aaaab", "aaacc")))
    assert "Macro-F1 0.286 Recall of a 0.750 Recall of b 0.000 MCC" in output
