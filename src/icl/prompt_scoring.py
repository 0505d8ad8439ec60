"""Build each claim's prompts and collect their label-word logits."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import log_softmax

from ..records import BinaryScore, Candidate, Claim, Demonstration, ScoredPrompt
from .engine.packing import count_unshared_tokens
from .prompting import Prompt, PromptBuilder, PromptInput, compute_binary_log_odds
from .score_cache import CachedScorer
from .scoring import Answer, Question
from .stances import has_stance_labels

CLAIMS_PER_CHUNK = 1000  # Bounds the number of token ids held in memory.
UNRANKED_WEIGHT = 0.25  # The pooling weight of a passage without a reranker probability: that of a typical top passage.


@dataclass(frozen=True)
class ClaimScores:
    """One claim's scored prompts, ordered by template, and the demonstrations that they contain."""

    prompts: tuple[ScoredPrompt, ...]
    demonstrations: tuple[Demonstration, ...]


class PromptScorer:
    """Scores the prompts of each of `builders` with the scorer at the same index.

    `token_count` and `seconds` are the cost of the latest `score_claims` call, including scores found in the cache.
    """

    def __init__(self, builders: Sequence[PromptBuilder], scorers: Sequence[CachedScorer]) -> None:
        self.builders, self.scorers = builders, scorers
        self.hardware = " and ".join(dict.fromkeys(scorer.hardware for scorer in scorers))
        self.models = tuple(dict.fromkeys(scorer.name for scorer in scorers))
        precisions = {scorer.precision for scorer in scorers}
        self.precision = precisions.pop() if len(precisions) == 1 else None  # Set if all models share one.
        self.answer_names = {name for builder in builders for name in builder.label_words}
        self.token_count, self.seconds = 0, 0.0
        stance_builders = [
            builder
            for builder in builders
            if has_stance_labels(builder.label_words) and "evidence" in builder.template.variables
        ]
        # Stances are comparable across passages only if the same templates score every passage.
        unlimited_builders = [builder for builder in stance_builders if builder.template.header.passages is None]
        self._stance_builders = unlimited_builders or stance_builders

    def resolve_model_keys(self) -> list[str]:
        """Download any missing model, and return each scorer's cache key."""
        return [scorer.resolve_key() for scorer in self.scorers]

    def score_claims(self, inputs: Sequence[PromptInput]) -> list[ClaimScores]:
        self.token_count, self.seconds = 0, 0.0
        scores = []
        for start in range(0, len(inputs), CLAIMS_PER_CHUNK):
            scores += self._score_chunk(inputs[start : start + CLAIMS_PER_CHUNK])
        return scores

    def score_passages(self, claims: Sequence[Claim], candidates: Sequence[Sequence[Candidate]]) -> list[np.ndarray]:
        """Return each claim's (candidates, words) log-probabilities, with NaN for a passage that no model can read."""
        inputs = [PromptInput(claim.id, claim.text, tuple(top)) for claim, top in zip(claims, candidates, strict=True)]
        results = []
        for prompt_input, scores in zip(inputs, self.score_claims(inputs), strict=True):
            logits = defaultdict(list)  # A passage that was split has several prompts.
            for prompt in scores.prompts:
                logits[prompt.template, prompt.passages].append(list(prompt.logits.values()))
            columns = []
            for template_index, builder in enumerate(self.builders):
                rows = np.full((len(prompt_input.evidence), len(builder.label_words)), np.nan)
                for row, candidate in zip(rows, prompt_input.evidence, strict=True):
                    if passage_logits := logits[template_index, (candidate.passage.id,)]:
                        row[:] = log_softmax(np.mean(passage_logits, axis=0))
                columns.append(rows)
            results.append(np.hstack(columns))
        return results

    def _score_chunk(self, inputs: Sequence[PromptInput]) -> list[ClaimScores]:
        scored_by_claim: list[list[ScoredPrompt]] = [[] for _ in inputs]
        demonstrations_by_claim: list[set[Demonstration]] = [set() for _ in inputs]
        for template_index, builder in enumerate(self.builders):
            prompts_by_claim = [list(builder.build_prompts(prompt_input)) for prompt_input in inputs]
            for claim_index, scored in enumerate(self._score_template(template_index, inputs, prompts_by_claim)):
                scored_by_claim[claim_index] += scored
                for prompt in prompts_by_claim[claim_index]:
                    demonstrations_by_claim[claim_index].update(prompt.input.demonstrations)
        return [
            ClaimScores(tuple(scored), tuple(filter(demonstrations.__contains__, prompt_input.demonstrations)))
            for prompt_input, scored, demonstrations in zip(
                inputs, scored_by_claim, demonstrations_by_claim, strict=True
            )
        ]

    def _score_template(
        self, template_index: int, inputs: Sequence[PromptInput], prompts_by_claim: Sequence[Sequence[Prompt]]
    ) -> list[list[ScoredPrompt]]:
        builder, score_questions = self.builders[template_index], partial(self._score_questions, template_index)
        all_prompts = [prompt for prompts in prompts_by_claim for prompt in prompts]
        answers = score_questions([question for prompt in all_prompts for question in prompt.questions])
        scored_by_claim = [
            [self._build_scored_prompt(template_index, prompt_input, prompt, answers) for prompt in prompts]
            for prompt_input, prompts in zip(inputs, prompts_by_claim, strict=True)
        ]
        if builder.template.has_zero_shot_prompts:
            from .zero_shot.auxiliary_prompts import score_auxiliary_prompts  # The main task must not import it.

            return score_auxiliary_prompts(builder, prompts_by_claim, scored_by_claim, score_questions)
        return scored_by_claim

    def _score_questions(self, template_index: int, questions: Sequence[Question]) -> dict[Question, Answer]:
        answers = dict(zip(questions, self.scorers[template_index].score(questions), strict=True))
        self.token_count += count_input_tokens(self.builders[template_index], answers)
        self.seconds += sum(answer.seconds for answer in answers.values())
        return answers

    def _build_scored_prompt(
        self, template_index: int, claim_input: PromptInput, prompt: Prompt, answers: Mapping[Question, Answer]
    ) -> ScoredPrompt:
        builder = self.builders[template_index]
        header, words = builder.template.header, builder.label_words
        answer = answers[prompt.question]
        auxiliary_scores = [
            BinaryScore(auxiliary.prompt, *compute_binary_log_odds(auxiliary, question, answers[question]))
            for auxiliary, question in zip(header.questions, prompt.auxiliary_questions, strict=True)
        ]
        return ScoredPrompt(
            text=prompt.question.text,
            tokens=len(prompt.question.tokens),
            logits=dict(zip(words, answer.logits[: len(words)], strict=True)),
            extra_logits=dict(zip(header.extra_words, answer.logits[len(words) :], strict=True)),
            words=words,
            top_tokens=answer.top_tokens,
            passages=tuple(candidate.passage.id for candidate in prompt.input.evidence),
            weight=_get_pooling_weight(prompt),
            dropped_items=prompt.dropped_items,
            template=template_index,
            excerpt=prompt.excerpt,
            is_stance_prompt=builder in self._stance_builders and bool(claim_input.evidence or header.relevance),
            has_relevance_prompts=bool(header.relevance),
            auxiliary_scores=tuple(auxiliary_scores),
        )


def count_input_tokens(builder: PromptBuilder, questions: Iterable[Question]) -> int:
    """Return the number of tokens that the model processes. A decoder processes a shared prefix once."""
    if builder.tokenizer.is_encoder_decoder:
        return sum(len(question.tokens) for question in questions)
    return count_unshared_tokens(prompt + prefix for question in questions for prompt, prefix in question.steps)


def _get_pooling_weight(prompt: Prompt) -> float:
    """Return the reranker's probability for the prompt's first passage."""
    probability = prompt.input.evidence[0].probability if prompt.input.evidence else None
    return UNRANKED_WEIGHT if probability is None else max(probability, 1e-6)
