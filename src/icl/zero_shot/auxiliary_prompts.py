"""Score the prompts that a template's `blank` and `[[relevance]]` keys add.

Given "The Eiffel Tower was completed in 1889", the LLM concludes from prior knowledge that the tower is in Paris.
The null-evidence prompt measures that prior. It also assumes that "He died in 1944" is about whoever the claim names,
and so finds contradictions in any corpus. The relevance prompts detect that.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import logit

from ...data.labels import is_not_enough_info
from ...records import BinaryScore, ScoredPrompt
from ..prompting import Prompt, PromptBuilder, compute_binary_log_odds
from ..scoring import Answer, Question
from .aggregation import compute_debiased_log_probabilities

# For a claim that the LLM does not know, the null-evidence log-odds of a side against NOT_ENOUGH_INFO stay below this.
UNKNOWN_CLAIM_LOG_ODDS = -2.0
USER_PASSAGE_LOG_ODDS = 4.0  # The prior relevance of a user-provided passage, relative to a retrieved one.
RELEVANT_LOG_ODDS = 1.5  # Above this, a user-provided passage gets no further relevance prompt.
NEUTRAL_PROBABILITY = 0.8  # Above this probability of NOT_ENOUGH_INFO, a passage's relevance cannot change the label.

ScoreQuestions = Callable[[Sequence[Question]], Mapping[Question, Answer]]


def score_auxiliary_prompts(
    builder: PromptBuilder,
    prompts_by_claim: Sequence[Sequence[Prompt]],
    scored_by_claim: Sequence[Sequence[ScoredPrompt]],
    score_questions: ScoreQuestions,
) -> list[list[ScoredPrompt]]:
    """Return `scored_by_claim` with null-evidence offsets and relevance log-odds filled in."""
    offsets_by_claim = _compute_null_evidence_offsets(builder, prompts_by_claim, score_questions)
    results = [
        [replace(scored, null_evidence_offsets=offsets) for scored in claim_scores]
        for claim_scores, offsets in zip(scored_by_claim, offsets_by_claim, strict=True)
    ]
    for relevance_prompt in builder.template.header.relevance:
        questions = {}
        for claim_index, prompts in enumerate(prompts_by_claim):
            for prompt_index, prompt in enumerate(prompts):
                if _needs_relevance_prompt(prompt, results[claim_index][prompt_index]):
                    questions[claim_index, prompt_index] = builder.build_relevance_question(prompt, relevance_prompt)
        answers = score_questions(list(questions.values()))
        for (claim_index, prompt_index), question in questions.items():
            logits, log_odds = compute_binary_log_odds(relevance_prompt, question, answers[question])
            score = BinaryScore(question.text, logits, log_odds - float(logit(relevance_prompt.threshold)))
            scored = results[claim_index][prompt_index]
            results[claim_index][prompt_index] = replace(scored, relevance_scores=(*scored.relevance_scores, score))
    return [
        _combine_relevance_scores(builder, claim_scores, is_user_provided=_has_user_passage(prompts[0]))
        for prompts, claim_scores in zip(prompts_by_claim, results, strict=True)
    ]


def _compute_null_evidence_offsets(
    builder: PromptBuilder, prompts_by_claim: Sequence[Sequence[Prompt]], score_questions: ScoreQuestions
) -> list[dict[str, float]]:
    """Return, for each claim, the part of each side's logit that needs no evidence."""
    if builder.template.header.blank is None:
        return [{} for _ in prompts_by_claim]
    questions = [builder.build_null_evidence_question(prompts[0].input) for prompts in prompts_by_claim]
    answers = score_questions(questions)
    neutral_label = next(filter(is_not_enough_info, builder.label_words))
    offsets_by_claim = []
    for question in questions:
        logits = dict(zip(builder.label_words, answers[question].logits, strict=False))  # Extra words come last.
        baseline = logits.pop(neutral_label) + UNKNOWN_CLAIM_LOG_ODDS
        offsets_by_claim.append({side: value - baseline for side, value in logits.items() if value > baseline})
    return offsets_by_claim


def _needs_relevance_prompt(prompt: Prompt, scored: ScoredPrompt) -> bool:
    """A retrieved passage gets every relevance prompt, since together they show whether the corpus covers the claim."""
    if not _has_user_passage(prompt):
        return bool(prompt.input.evidence)
    probabilities = dict(zip(scored.logits, np.exp(compute_debiased_log_probabilities(scored)), strict=True))
    is_neutral = probabilities[next(filter(is_not_enough_info, probabilities))] >= NEUTRAL_PROBABILITY
    is_relevant = any(score.log_odds + USER_PASSAGE_LOG_ODDS >= RELEVANT_LOG_ODDS for score in scored.relevance_scores)
    return not is_neutral and not is_relevant


def _combine_relevance_scores(
    builder: PromptBuilder, prompts: list[ScoredPrompt], *, is_user_provided: bool
) -> list[ScoredPrompt]:
    """Set each prompt's relevance to the maximum log-odds over its relevance prompts."""
    if not any(prompt.relevance_scores for prompt in prompts):
        return prompts
    if is_user_provided:
        return [
            replace(prompt, relevance=USER_PASSAGE_LOG_ODDS + max(score.log_odds for score in prompt.relevance_scores))
            if prompt.relevance_scores
            else prompt
            for prompt in prompts
        ]
    log_odds = np.array(
        [[score.log_odds for score in prompt.relevance_scores] for prompt in prompts]
    )  # (prompts, questions)
    shrinkage = np.array([entry.pull_to_mean for entry in builder.template.header.relevance])
    relevances = ((1 - shrinkage) * log_odds + shrinkage * log_odds.mean(axis=0)).max(axis=1)
    # A question with shrinkage is about the topic, which a claim's passages share.
    topic_scores = np.average(log_odds, axis=1, weights=shrinkage if shrinkage.any() else None)
    return [
        replace(prompt, relevance=relevance, topic_log_odds=topic_score)
        for prompt, relevance, topic_score in zip(prompts, relevances.tolist(), topic_scores.tolist(), strict=True)
    ]


def _has_user_passage(prompt: Prompt) -> bool:
    return any(candidate.is_user_provided for candidate in prompt.input.evidence)
