import json

import pytest

from claimsift.errors import InputError
from claimsift.evaluation.comparison import compare_runs, generate_recommendations
from claimsift.evaluation.metrics import score_run
from claimsift.evaluation.statistics import ConfidenceInterval


def test_compare_runs_finds_no_difference_between_identical_runs(build_run):
    run = build_run("abcabc", "abccba")
    comparison = compare_runs([run, run])
    (contrast,) = comparison.contrasts
    assert [arm.name for arm in comparison.arms] == ["run", "run (2)"]
    assert contrast.accuracy_gap == contrast.log_loss_gap == ConfidenceInterval(0, 0, 0)
    assert contrast.p_value == 1
    assert contrast.flips == ()
    assert contrast.significant is False
    assert "no detectable difference" in contrast.sentence


@pytest.mark.parametrize(("order", "expected"), [(1, "more accurate"), (-1, "less accurate")])
def test_compare_runs_reports_a_significant_accuracy_difference(build_run, order, expected):
    runs = [build_run("a" * 20, "b" * 12 + "a" * 8), build_run("a" * 20, "a" * 20)]
    (contrast,) = compare_runs(runs[::order]).contrasts
    assert expected in contrast.sentence
    assert contrast.accuracy_gap.value == pytest.approx(0.6 * order)
    assert contrast.accuracy_gap.low * contrast.accuracy_gap.high > 0


def test_compare_runs_lists_flips_and_required_sample_size_for_a_small_difference(build_run):
    (contrast,) = compare_runs([build_run("aaaaa", "bbaba"), build_run("aaaaa", "aabca")]).contrasts
    assert [flip.outcome for flip in contrast.flips] == ["fixed", "fixed", "broken", "still wrong"]
    assert (contrast.fixed, contrast.broken) == (2, 1)
    assert f"a difference of this size requires about {contrast.claims_needed} claims" in contrast.sentence


def test_compare_runs_decides_significance_by_the_adjusted_p_value(build_run):
    first, better = build_run("a" * 6, "b" * 6), build_run("a" * 6, "a" * 6)
    contrast = compare_runs([first, better, first]).contrasts[0]
    assert contrast.p_value < 0.05 < contrast.adjusted_p_value
    assert "no detectable difference" in contrast.sentence
    assert "log-loss appears lower" in contrast.sentence


def test_recommendations_target_the_lowest_log_loss_arm_without_a_significant_difference(build_run):
    higher_loss = build_run("aaaabc", "aaaaba", name="higher_loss", confidence=0.35)
    lower_loss = build_run("aaaabc", "aaaaaa", name="lower_loss", confidence=0.6)
    assert "lower_loss never predicts b or c. Try objective=macro-f1." in generate_recommendations(
        compare_runs([higher_loss, lower_loss])
    )


def test_compare_runs_counts_duplicate_claims_once(build_run):
    texts = [f"Ice melts{'!' * count}" for count in range(10)] + ["Seas rise"]
    comparison = compare_runs(
        [build_run("a" * 11, "b" * 10 + "a", texts=texts), build_run("a" * 11, "a" * 11, texts=texts)]
    )
    (contrast,) = comparison.contrasts
    assert contrast.fixed == 10
    assert contrast.p_value == 1
    assert contrast.accuracy_gap.low == 0
    assert "2 of the 11 are distinct" in comparison.notes[0]


def test_compare_runs_matches_score_run_and_has_seeded_intervals(build_run):
    runs = [build_run("abc" * 20, "abb" * 20, tokens=7), build_run("abc" * 20, "abc" * 20)]
    result = json.loads(json.dumps(compare_runs(runs, seed=3).to_dict(), allow_nan=False))
    arm = result["arms"][0]
    for name in ("accuracy", "macro_f1", "log_loss"):
        assert arm[name]["low"] < arm[name]["value"] == pytest.approx(score_run(runs[0])[name])
    assert arm["accuracy"]["high"] - arm["accuracy"]["low"] == pytest.approx(0.24, abs=0.03)
    assert arm["label_counts"] == {"a": 20, "b": 40, "c": 0}
    assert arm["tokens"] == 7
    assert compare_runs(runs, seed=3).to_dict()["arms"] == result["arms"]


def test_compare_runs_uses_only_common_claims(build_run):
    comparison = compare_runs([build_run("abc", "abb"), build_run("ab", "ab")])
    assert comparison.claim_count == 2
    assert comparison.arms[0].metric_intervals["accuracy"].value == 1
    assert "in common" in comparison.notes[0]


def test_compare_runs_rejects_equal_ids_with_different_texts(build_run):
    with pytest.raises(InputError, match="no claims in common"):
        compare_runs([build_run("a", "a", texts=["Ice melts"]), build_run("a", "a", texts=["Seas rise"])])


def test_compare_runs_rejects_unlabelled_claims(build_run):
    with pytest.raises(InputError, match="no gold labels"):
        compare_runs([build_run([None], "a"), build_run([None], "b")])


def test_compare_runs_rejects_a_single_run(build_run):
    with pytest.raises(InputError, match="two or more"):
        compare_runs([build_run("a", "a")])


def test_compare_runs_baseline_matches_the_baseline_scores_of_score_run(build_run):
    run = build_run("aaab", "aabb", train_label_counts={"a": 1, "b": 3})
    baseline, scores = compare_runs([run, run]).baseline, score_run(run)
    assert baseline.name == "always b"
    assert baseline.metric_intervals["accuracy"].value == scores["majority_accuracy"]
    assert baseline.metric_intervals["log_loss"].value == pytest.approx(scores["prior_log_loss"])
