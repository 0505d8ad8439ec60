from dataclasses import replace
from math import log

import pytest

from claimsift.evaluation.error_analysis import (
    compute_non_label_probability,
    count_predicted_labels,
    find_top_non_label_tokens,
    get_error_cause,
    list_errors,
)
from claimsift.records import GoldPassage, Passage, Ranking, ScoredPrompt


def test_list_errors_sorts_by_descending_confidence(build_run):
    low_confidence, high_confidence = (
        build_run(["a", "b", None], "aaa", confidence=0.5),
        build_run("c", "a", confidence=0.9),
    )
    run = replace(low_confidence, verdicts=low_confidence.verdicts + high_confidence.verdicts)
    assert [verdict.gold_label for verdict in list_errors(run)] == ["c", "b"]


@pytest.mark.parametrize(
    ("statuses", "prompt_passage_ids", "expected"),
    [
        (["not retrieved"], "p", "not retrieved"),
        (["not retrieved", "ranked too low"], "p", "not read"),
        (["cited"], "p", "not read"),
        (["ranked too low"], "g", "misjudged"),
        ([], "p", "unknown"),
        ([], "", "misjudged"),
    ],
)
def test_get_error_cause_returns_the_last_stage_that_a_gold_passage_reached(
    build_run, statuses, prompt_passage_ids, expected
):
    verdict = replace(
        build_run("a", "b").verdicts[0],
        gold=tuple(GoldPassage(Passage("g", ""), status) for status in statuses),
        evidences=tuple(prompt_passage_ids),
        candidates=Ranking.of([Passage("p", ""), Passage("g", "")]).candidates,
        prompts=(ScoredPrompt("", 1, {}, {}, (), passages=tuple(prompt_passage_ids)),),
    )
    assert get_error_cause(verdict) == expected


def test_count_predicted_labels_includes_zero_counts(build_run):
    assert count_predicted_labels(build_run("ab", "bb")) == {"a": 0, "b": 2, "c": 0}


def test_non_label_probability_is_derived_from_one_top_label_word(build_run):
    logits, words = {"a": 7 + log(0.2), "b": 7 + log(0.01)}, {"a": "Yes", "b": "No"}
    prompt = ScoredPrompt("", 1, logits, words, ((" True", 0.6), (" Yes", 0.2), ("\n", 0.1)))
    run = build_run("a", "a")
    assert compute_non_label_probability(run) is None
    run = replace(run, verdicts=(replace(run.verdicts[0], prompts=(prompt,)),))
    assert compute_non_label_probability(run) == pytest.approx(0.79)
    assert find_top_non_label_tokens(run) == [" True", "\n"]
