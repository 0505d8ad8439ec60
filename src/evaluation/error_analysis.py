"""Error analysis: the pipeline stage that caused each incorrect verdict, and how well the label words fit the LLM."""

from collections import Counter
from collections.abc import Sequence
from math import exp
from statistics import fmean

from ..records import Run, ScoredPrompt, Verdict
from .metrics import ConfusionMatrix, get_gold_passage_ids, get_labelled_verdicts, is_correct

ERROR_CAUSES = {  # in pipeline order
    "not retrieved": "no gold passage was among the candidates",
    "not read": "a gold passage was a candidate, but ranked too low to be in a prompt",
    "misjudged": "a prompt contained gold evidence, or the claim needs no evidence",
    "unknown": "the claim has no gold evidence, or the verdict has no trace",
}
NON_LABEL_TOKEN_COUNT = 3


def is_incorrect(verdict: Verdict) -> bool:
    """A verdict without a label or without a gold label is neither correct nor incorrect."""
    return bool(verdict.label) and verdict.gold_label is not None and not is_correct(verdict)


def list_errors(run: Run) -> list[Verdict]:
    """Return the incorrect verdicts, by descending confidence."""
    return sorted(filter(is_incorrect, run.verdicts), key=lambda verdict: -verdict.confidence)


def get_error_cause(verdict: Verdict) -> str:
    """Return the key of `ERROR_CAUSES` for the last stage that any gold passage of the incorrect `verdict` reached."""
    if not verdict.probabilities:  # imported from a predictions file
        return "unknown"
    if not verdict.gold:
        return "unknown" if verdict.evidences else "misjudged"
    if any(candidate.passage.id in get_gold_passage_ids(verdict) for candidate in verdict.scored_candidates):
        return "misjudged"
    return "not retrieved" if all(gold.retrieval_status == "not retrieved" for gold in verdict.gold) else "not read"


def count_error_causes(run: Run) -> dict[str, int]:
    """Return the non-zero error counts by cause, in pipeline order."""
    counts = Counter(map(get_error_cause, list_errors(run)))
    return {cause: counts[cause] for cause in ERROR_CAUSES if counts[cause]}


def compute_confusion_matrix(run: Run, label_order: Sequence[str] = ()) -> ConfusionMatrix:
    verdicts = get_labelled_verdicts(run)
    gold = [verdict.gold_label for verdict in verdicts]
    return ConfusionMatrix.from_labels(gold, [verdict.label for verdict in verdicts], [*label_order, *run.labels])


def count_predicted_labels(run: Run) -> dict[str, int]:
    """Return the prediction count of every label of `run`, including counts of 0."""
    return dict.fromkeys(run.labels, 0) | Counter(verdict.label for verdict in run.verdicts if verdict.label)


def list_prompts(verdict: Verdict) -> list[ScoredPrompt]:
    """Return the prompts of `verdict`, or of its sentences if the claim was split."""
    return [prompt for part in verdict.parts or (verdict,) for prompt in part.prompts]


def match_label_words(token: str, prompt: ScoredPrompt) -> list[str]:
    """Return the label words that start with `token`. An exact match excludes others: "No" excludes "Not sure"."""
    prefix = token.strip()
    matches = [word for word in prompt.words.values() if prefix and word.strip().startswith(prefix)]
    return [word for word in matches if word.strip() == prefix] or matches


def compute_non_label_probability(run: Run) -> float | None:
    """Return the mean probability mass outside the label words, or None if the scorer reports no top tokens."""
    probabilities = [1 - _compute_label_word_probability(prompt) for prompt in _list_prompts_with_top_tokens(run)]
    return fmean(probabilities) if probabilities else None


def find_top_non_label_tokens(run: Run) -> list[str]:
    """Return the tokens with the highest total probability among those that start no label word."""
    totals: Counter[str] = Counter()
    for prompt in _list_prompts_with_top_tokens(run):
        totals.update({token: mass for token, mass in prompt.top_tokens if not match_label_words(token, prompt)})
    return [token for token, _ in totals.most_common(NON_LABEL_TOKEN_COUNT)]


def _list_prompts_with_top_tokens(run: Run) -> list[ScoredPrompt]:
    return [prompt for verdict in run.verdicts for prompt in list_prompts(verdict) if prompt.top_tokens]


def _compute_label_word_probability(prompt: ScoredPrompt) -> float:
    """Return the total probability of the label words, or 0 if none is a top token.

    Only top tokens have stored probabilities. The other label words' follow from their logit differences.
    """
    logits = {word: prompt.logits[name] for name, word in prompt.words.items()}
    for token, probability in prompt.top_tokens:
        if matches := match_label_words(token, prompt):
            token_logit = max(logits[word] for word in matches)
            return min(1.0, probability * sum(exp(logit - token_logit) for logit in logits.values()))
    return 0.0
