"""Rankings of unrelated passages, from which the classifier learns what off-topic evidence looks like."""

import random
from dataclasses import replace

from ..records import Ranking
from .corpus import Corpus


def replace_with_unrelated_passages(corpus: Corpus, ranking: Ranking, count: int, seed: str) -> Ranking | None:
    """Return the first `count` candidates of `ranking`, each with a random passage that `ranking` does not contain.

    The candidates keep their probabilities, so only the LLM's logits tell the two rankings apart. Returns None if
    the corpus has too few other passages.
    """
    related_ids = {candidate.passage.id for candidate in ranking.candidates}
    candidates = ranking.candidates[:count]
    rows = random.Random(seed).sample(range(len(corpus)), min(len(corpus), len(candidates) + len(related_ids)))
    passages = [corpus[row] for row in rows if corpus[row].id not in related_ids]
    if not candidates or len(passages) < len(candidates):
        return None
    pairs = zip(candidates, passages, strict=False)
    return Ranking(
        tuple(replace(candidate, passage=passage, context_before="", context_after="") for candidate, passage in pairs)
    )
