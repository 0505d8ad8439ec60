"""Pool the label-word logits of a claim's prompts into one feature vector."""

from collections.abc import Collection, Iterator, Sequence
from itertools import groupby
from statistics import fmean

import numpy as np
from scipy.special import log_softmax, softmax

from ..records import ScoredPrompt

LabelProbabilities = dict[str, float]
EXTRA_WORD_POOLING = "extra"


def extract_features(prompts: Sequence[ScoredPrompt]) -> dict[str, float]:
    """Return the features of one claim, named `TEMPLATE_INDEX:POOLING:ANSWER`.

    With p_i(a) the probability of answer a in prompt i, and w_i the reranker's probability of its passage:
    `mean` is sum(w_i log p_i(a)) / sum(w_i), and `sum` is sum(w_i p_i(a)), the expected number of evidence passages
    that give that answer. Each extra word and auxiliary question adds the weighted mean of its log-odds.
    """
    groups = [list(members) for _, members in groupby(prompts, lambda prompt: prompt.template)]
    features: dict[str, float] = {}
    for pool_prompts in (_pool_label_words, _pool_auxiliary_scores):  # Stored weights depend on this order.
        for group in groups:
            features |= {f"{group[0].template}:{name}": float(value) for name, value in pool_prompts(group)}
    return features


def _pool_label_words(prompts: Sequence[ScoredPrompt]) -> Iterator[tuple[str, float]]:
    weights = np.array([prompt.weight for prompt in prompts])
    log_probabilities = log_softmax([list(prompt.logits.values()) for prompt in prompts], axis=1)
    for name, value in zip(prompts[0].logits, weights @ log_probabilities / weights.sum(), strict=True):
        yield f"mean:{name}", value
    for name, value in zip(prompts[0].logits, weights @ np.exp(log_probabilities), strict=True):
        yield f"sum:{name}", value


def _pool_auxiliary_scores(prompts: Sequence[ScoredPrompt]) -> Iterator[tuple[str, float]]:
    weights = np.array([prompt.weight for prompt in prompts])
    weights = weights / weights.sum()
    for index, score in enumerate(prompts[0].auxiliary_scores):
        yield f"question:{score.text}", weights @ [prompt.auxiliary_scores[index].log_odds for prompt in prompts]
    if prompts[0].has_relevance_prompts:
        yield (
            "relevance:on topic",
            fmean([prompt.topic_log_odds for prompt in prompts if prompt.topic_log_odds is not None] or [0]),
        )
    normalizers = np.logaddexp.reduce([list(prompt.logits.values()) for prompt in prompts], axis=1)
    for word in prompts[0].extra_logits:
        yield (
            f"{EXTRA_WORD_POOLING}:{word}",
            weights @ ([prompt.extra_logits[word] for prompt in prompts] - normalizers),
        )


def compute_probabilities(prompt: ScoredPrompt) -> LabelProbabilities:
    """Return the softmax of `prompt.logits`."""
    return dict(zip(prompt.logits, softmax(list(prompt.logits.values())).tolist(), strict=True))


def compute_raw_probabilities(prompts: Sequence[ScoredPrompt], labels: Collection[str]) -> LabelProbabilities:
    """Return the uncalibrated distribution: the mean pooled softmax of the templates with words for `labels`."""
    label_prompts = [prompt for prompt in prompts if prompt.logits.keys() & labels]
    distributions = []
    for _, members in groupby(label_prompts or prompts, lambda prompt: prompt.template):
        group = list(members)
        logits = [list(prompt.logits.values()) for prompt in group]
        mean_logits = np.average(logits, axis=0, weights=[prompt.weight for prompt in group])
        distributions.append(dict(zip(group[0].logits, softmax(mean_logits).tolist(), strict=True)))
    return average_probabilities(distributions)


def average_probabilities(distributions: Sequence[LabelProbabilities]) -> LabelProbabilities:
    """Return the mean of `distributions`. A label that one of them lacks has probability 0 there."""
    labels = dict.fromkeys(label for distribution in distributions for label in distribution)
    return {label: fmean(distribution.get(label, 0) for distribution in distributions) for label in labels}
