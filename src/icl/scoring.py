"""The scorer protocol, with its request and result records."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

Tokens = tuple[int, ...]
Step = tuple[Tokens, Tokens]  # The prompt's tokens, and a prefix of a label word's tokens.


@dataclass(frozen=True)
class Question:
    """A request for the logit of each of `words` as the continuation of `text`.

    `tokens` and `word_tokens` hold the same prompt and words as token ids.
    """

    text: str
    words: tuple[str, ...]
    tokens: Tokens
    word_tokens: tuple[Tokens, ...]

    @cached_property
    def key(self) -> str:
        """The key of this request in the score cache."""
        return hashlib.sha256(repr((self.text, self.words, self.tokens, self.word_tokens)).encode()).hexdigest()[:32]

    @property
    def steps(self) -> list[Step]:
        """Each position at which the next token belongs to a label word."""
        prefixes = {word[:length] for word in self.word_tokens for length in range(len(word))}
        return [(self.tokens, prefix) for prefix in prefixes]


@dataclass(frozen=True)
class Answer:
    """A scorer's result for one `Question`."""

    logits: tuple[float, ...]  # One for each of `Question.words`.
    top_tokens: tuple[tuple[str, float], ...] = ()  # The most probable next tokens, with their probabilities.
    seconds: float = 0.0


class Scorer(Protocol):
    """Computes label-word logits. Pass an instance as `Verifier(scorer=...)` to replace the LLM."""

    def score(self, questions: Sequence[Question]) -> Iterable[Answer]:
        """Score each prompt.

        Args:
            questions: The prompts, each with its label words.

        Returns:
            One `Answer` for each question, in order, with one finite logit for each word. Each answer is cached as
            soon as it is yielded. Any other result makes the calling command raise `InputError`.
        """
