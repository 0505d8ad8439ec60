"""Combine the stances of passages, and the verdicts on sentences, by fixed priorities."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import expit, log_softmax

from ...data.keyword_extraction import find_antecedents
from ...data.labels import (
    DISPUTED,
    NOT_ENOUGH_INFO,
    REFUTES,
    SUPPORTS,
    is_not_enough_info,
    is_same_label,
    normalize_label,
)
from ...data.sentences import split_sentences
from ...records import Claim, Ranking, ScoredPrompt, Stance, Verdict
from ..features import LabelProbabilities
from ..stances import compute_stances

RELEVANCE_SLOPE = 3  # Of the sigmoid that maps relevance log-odds to a gate.
# The LLM reports any mismatch as a contradiction, but rarely reports false support. So SUPPORTS has the highest
# priority across passages. A claim needs each of its sentences, so SUPPORTS has the lowest priority across sentences.
PASSAGE_PRIORITY = (SUPPORTS, REFUTES, DISPUTED, NOT_ENOUGH_INFO)
SENTENCE_PRIORITY = (REFUTES, DISPUTED, NOT_ENOUGH_INFO, SUPPORTS)


def compute_debiased_log_probabilities(
    prompt: ScoredPrompt, logit_biases: Sequence[Mapping[str, float]] = ()
) -> np.ndarray:
    """Return the log-softmax of `prompt.logits` plus its template's `logit_biases`, minus null-evidence offsets."""
    biases = logit_biases[prompt.template] if logit_biases else {}
    shifts = [biases.get(name, 0) - prompt.null_evidence_offsets.get(name, 0) for name in prompt.logits]
    return log_softmax(np.array(list(prompt.logits.values())) + shifts)


def compute_gated_stances(prompts: Sequence[ScoredPrompt], logit_biases: Sequence[Mapping[str, float]]) -> list[Stance]:
    """Return each passage's debiased stance, with its probability of being irrelevant moved to NOT_ENOUGH_INFO."""

    def compute_distribution(prompt: ScoredPrompt) -> LabelProbabilities:
        gate = 1.0 if prompt.relevance is None else float(expit(RELEVANCE_SLOPE * prompt.relevance))
        gated = gate * np.exp(compute_debiased_log_probabilities(prompt, logit_biases))
        probabilities = dict(zip(prompt.logits, gated.tolist(), strict=True))
        probabilities[next(filter(is_not_enough_info, probabilities))] += 1 - gate
        return probabilities

    return compute_stances(prompts, compute_distribution, aggregate_passages)


def aggregate_passages(distributions: Sequence[LabelProbabilities]) -> LabelProbabilities:
    """Aggregate `distributions` by stick-breaking in `PASSAGE_PRIORITY` order.

    Each label gets the remaining mass times its maximum conditional probability. So one distribution is returned
    unchanged, and many weak stances do not add up to a strong one.
    """
    labels = list(dict.fromkeys(label for distribution in distributions for label in distribution))
    ordered_labels = sorted(labels, key=lambda label: _get_priority(label, PASSAGE_PRIORITY))
    remaining_mass, probabilities = 1.0, {}
    for index, label in enumerate(ordered_labels):
        max_conditional = 0.0
        for distribution in distributions:
            if mass := sum(distribution.get(later_label, 0) for later_label in ordered_labels[index:]):
                max_conditional = max(max_conditional, distribution.get(label, 0) / mass)
        probabilities[label] = remaining_mass * max_conditional
        remaining_mass -= probabilities[label]
    return {label: probabilities[label] for label in labels}


def aggregate_sentences(distributions: Sequence[LabelProbabilities]) -> LabelProbabilities:
    """Return the distribution of the least supported sentence, so that the claim gets the label of one sentence."""

    def compute_sort_key(distribution: LabelProbabilities) -> tuple[int, float]:
        label = max(distribution, key=distribution.__getitem__)
        confidence = distribution[label]
        return _get_priority(label, SENTENCE_PRIORITY), confidence if is_same_label(label, SUPPORTS) else -confidence

    return min(distributions, key=compute_sort_key)


def split_claim(claim: Claim, language: str) -> list[Claim]:
    """Return a claim for each sentence of `claim`, with its id, its fold and its user-provided passages."""
    sentences = [sentence for sentence in split_sentences(claim.text, language) if any(map(str.isalnum, sentence))]
    if len(sentences) < 2 or claim.parent_text:
        return [claim]
    return [
        Claim(claim.id, sentence, passages=claim.passages, antecedent=antecedent, parent_text=claim.text)
        for sentence, antecedent in zip(sentences, find_antecedents(sentences), strict=True)
    ]


def join_verdicts(claim: Claim, ranking: Ranking, parts: Sequence[Verdict]) -> Verdict:
    """Return the unlabelled verdict on `claim` from the verdicts on its sentences. It cites `ranking`."""
    return replace(
        Verdict.from_ranking(claim, ranking),
        parts=tuple(parts),
        probabilities=aggregate_sentences([part.probabilities for part in parts]),
        weak_match=all(part.weak_match for part in parts),
    )


def _get_priority(label: str, priority: Sequence[str]) -> int:
    indices = {normalize_label(known_label): index for index, known_label in enumerate(priority)}
    return indices.get(normalize_label(label), 0)
