"""Each passage's stance, and the passages that a verdict quotes. Nothing here affects the predicted label."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from ..data.labels import (
    DISPUTED,
    REFUTES,
    STANCES,
    SUPPORTS,
    is_not_enough_info,
    is_same_label,
    match_label,
    normalize_label,
)
from ..records import Candidate, ScoredPrompt, Stance
from .features import LabelProbabilities, average_probabilities, compute_probabilities

MIN_WEAK_STANCE_PROBABILITY = 0.1  # A neutral passage is quoted only if it gives the verdict this probability.


def has_stance_labels(labels: Iterable[str]) -> bool:
    """Return whether `labels` include SUPPORTS, REFUTES and NOT_ENOUGH_INFO, in any spelling."""
    return {normalize_label(label) for label in labels} >= {normalize_label(stance) for stance in STANCES}


def select_stance_prompts(prompts: Sequence[ScoredPrompt]) -> list[ScoredPrompt]:
    """Return the prompts that ask for a passage's stance, preferring templates with relevance prompts."""
    stance_prompts = [prompt for prompt in prompts if prompt.is_stance_prompt]
    return [prompt for prompt in stance_prompts if prompt.has_relevance_prompts] or stance_prompts


def select_most_decisive(distributions: Sequence[LabelProbabilities]) -> LabelProbabilities:
    """Return the distribution with the lowest probability of NOT_ENOUGH_INFO."""
    return min(
        distributions, key=lambda distribution: sum(p for name, p in distribution.items() if is_not_enough_info(name))
    )


def compute_stances(
    prompts: Sequence[ScoredPrompt],
    compute_distribution: Callable[[ScoredPrompt], LabelProbabilities] = compute_probabilities,
    combine_excerpts: Callable[[Sequence[LabelProbabilities]], LabelProbabilities] = select_most_decisive,
) -> list[Stance]:
    """Return one stance for each passage. `combine_excerpts` joins the parts of a passage that was split."""
    distributions: dict[str, dict[str, list[LabelProbabilities]]] = defaultdict(lambda: defaultdict(list))
    for prompt in select_stance_prompts(prompts):
        for passage_id in prompt.passages:
            distributions[passage_id][prompt.excerpt].append(compute_distribution(prompt))
    stances = []
    for passage_id, by_excerpt in distributions.items():
        means = {excerpt: average_probabilities(members) for excerpt, members in by_excerpt.items()}
        probabilities = combine_excerpts(list(means.values()))
        label = max(probabilities, key=probabilities.__getitem__)
        excerpt = max(means, key=lambda excerpt: means[excerpt].get(label, 0))
        stances.append(Stance(passage_id, label, probabilities, excerpt=excerpt))
    return stances


def mark_deciding(stances: Sequence[Stance], label: str, candidates: Sequence[Candidate]) -> tuple[Stance, ...]:
    """Flag the stances that agree with the verdict `label`, and sort them first, by descending probability."""
    sides = [] if is_not_enough_info(label) else [label]
    if is_same_label(label, DISPUTED):
        sides = [SUPPORTS, REFUTES]
    agreeing_ids = {stance.passage for stance in stances if match_label(stance.label, sides)}
    # A sentence may agree only because its context window contains an agreeing sentence.
    agreeing_texts = [candidate.passage.text for candidate in candidates if candidate.passage.id in agreeing_ids]
    dependent_ids = {
        candidate.passage.id
        for candidate in candidates
        if any(text in candidate.context_before for text in agreeing_texts)
    }
    deciding_ids = (agreeing_ids - dependent_ids) or agreeing_ids or _find_weakly_agreeing_passage(stances, sides)
    marked = [replace(stance, deciding=stance.passage in deciding_ids) for stance in stances]
    return tuple(sorted(marked, key=lambda stance: -stance.probabilities[stance.label] if stance.deciding else 0))


def _find_weakly_agreeing_passage(stances: Sequence[Stance], sides: Sequence[str]) -> set[str]:
    """Return the id of the neutral passage that gives one of `sides` the highest probability, if there is one."""
    matches = []
    for stance in stances:
        if not is_not_enough_info(stance.label):
            continue
        for label, probability in stance.probabilities.items():
            opposing_probability = 1 - probability - stance.probabilities[stance.label]
            if match_label(label, sides) and probability >= max(MIN_WEAK_STANCE_PROBABILITY, opposing_probability):
                matches.append((probability, stance.passage))
    return {max(matches)[1]} if matches else set()
