"""Render a claim, its evidence and its demonstrations into prompts that fit the model's context."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from scipy.special import logsumexp

from ..config import DEFAULT_PASSAGE_COUNT, Settings
from ..data.sentences import split_in_half
from ..errors import InputError
from ..records import Candidate, Demonstration, Passage, Ranking
from .engine.tokenizer import TOKEN_BOUNDARY, Tokenizer
from .scoring import Answer, Question, Tokens
from .templates import AuxiliaryPrompt, RelevancePrompt, Template

MIN_EVIDENCE_TOKENS = 32
MIN_PASSAGE_COUNT = 2  # `passage_threshold` never skips these leading passages.
WORD_CONTEXT_CHARACTERS = 24  # The end of a prompt that can affect how a label word is tokenized.


@dataclass(frozen=True)
class PromptInput:
    """Everything that the LLM may see of one claim. It cannot hold the claim's label or gold evidence."""

    id: str
    text: str
    evidence: tuple[Candidate, ...] = ()  # Best first.
    demonstrations: tuple[Demonstration, ...] = ()  # The shared examples, then the others with the most similar last.


@dataclass(frozen=True)
class Prompt:
    """One rendered prompt, with the part of the input that it contains."""

    question: Question
    input: PromptInput
    dropped_items: tuple[str, ...]
    excerpt: str = ""  # Set if the prompt contains only this part of its passage.
    auxiliary_questions: tuple[Question, ...] = ()

    @property
    def questions(self) -> tuple[Question, ...]:
        return self.question, *self.auxiliary_questions


def select_prompt_passages(
    candidates: Sequence[Candidate], passage_count: int, min_probability: float | None = None
) -> tuple[Candidate, ...]:
    """Return the first `passage_count` candidates, except later ones below `min_probability`, and all of the user's."""
    selected = []
    for index, candidate in enumerate(candidates):
        is_unlikely = candidate.probability is not None and candidate.probability < (min_probability or 0)
        is_skipped = index >= passage_count or (is_unlikely and index >= MIN_PASSAGE_COUNT)
        if candidate.is_user_provided or not is_skipped:
            selected.append(candidate)
    return tuple(selected)


class PromptBuilder:
    """Builds one template's prompts for one model."""

    def __init__(self, template: Template, labels: Sequence[str], tokenizer: Tokenizer, settings: Settings) -> None:
        self.template, self.tokenizer, self._settings = template, tokenizer, settings
        header = template.header
        if header.format == "chat" and not tokenizer.has_chat_template:
            raise template.build_error('the model has no chat template. Set format = "plain".', key="format")
        self.label_words = template.get_label_words(labels)
        self._encode_label_words("Answer:", self.label_words)  # Raises now if two words are ambiguous.

        auxiliary_lengths = [len(tokenizer.encode(auxiliary.prompt)) for auxiliary in header.questions]
        context_length = min(settings.max_prompt_tokens, tokenizer.context_length or settings.max_prompt_tokens)
        self._max_tokens = context_length - max(auxiliary_lengths, default=0)
        self._passages_per_prompt = 1 if header.per == "passage" else settings.passages or DEFAULT_PASSAGE_COUNT

    def build_prompts(self, prompt_input: PromptInput) -> Iterator[Prompt]:
        """Yield prompts that together contain each passage that the model can represent, once for each seed."""
        visible = self._select_visible_input(prompt_input)
        can_represent = self.tokenizer.can_represent
        dropped_items = [] if can_represent(visible.text) else ["claim"]
        evidence = []
        for candidate in visible.evidence:
            if can_represent(visible.text) and can_represent(candidate.text):
                evidence.append(candidate)
            else:
                dropped_items.append(f"passage {candidate.passage.id}")
        for start in range(0, len(evidence) or 1, self._passages_per_prompt):
            group = replace(visible, evidence=tuple(evidence[start : start + self._passages_per_prompt]))
            for seed in range(self._settings.seeds):
                yield from self._fit_to_context(group, seed, tuple(dropped_items))

    def build_question(self, prompt_input: PromptInput, seed: int = 0) -> Question:
        text = self._render_input(prompt_input, seed)
        return self._encode_question(text, self.label_words, self.template.header.extra_words)

    def build_null_evidence_question(self, prompt_input: PromptInput) -> Question:
        evidence = Ranking.of([Passage("blank", self.template.header.blank or "")]).candidates
        return self.build_question(PromptInput(prompt_input.id, prompt_input.text, evidence))

    def build_relevance_question(self, prompt: Prompt, relevance_prompt: RelevancePrompt) -> Question:
        escape = self.tokenizer.escape_user_text
        passage = " ".join(candidate.text for candidate in prompt.input.evidence)
        text = self.template.render_relevance_prompt(relevance_prompt, escape(prompt.input.text), escape(passage))
        return self._encode_binary_question(text, relevance_prompt)

    def validate_claim_length(self, prompt_input: PromptInput, *, has_evidence: bool) -> None:
        """Raise `InputError` if the claim alone leaves no room in the context."""
        token_count = _count_tokens(self.build_question(PromptInput(prompt_input.id, prompt_input.text)))
        if token_count + (MIN_EVIDENCE_TOKENS if has_evidence else 0) > self._max_tokens:
            raise InputError(
                f"Claim {prompt_input.id}: its prompt needs {token_count} tokens without evidence or demonstrations, "
                f"and the limit is {self._max_tokens}. Shorten the claim, or raise --max-prompt-tokens if the model's "
                "context allows it."
            )

    def _select_visible_input(self, prompt_input: PromptInput) -> PromptInput:
        """Return the evidence and demonstrations that this template uses."""
        header, variables = self.template.header, self.template.variables
        demonstrations = []
        for demonstration in prompt_input.demonstrations:
            variable = "examples" if demonstration.shared else "demonstrations"
            is_close = demonstration.closeness >= header.min_closeness
            if variable in variables and demonstration.label in self.label_words and is_close:
                demonstrations.append(demonstration)
        evidence = select_prompt_passages(prompt_input.evidence, header.passages or len(prompt_input.evidence))
        return replace(
            prompt_input, evidence=evidence if "evidence" in variables else (), demonstrations=tuple(demonstrations)
        )

    def _fit_to_context(
        self, prompt_input: PromptInput, seed: int, dropped_items: tuple[str, ...], excerpt: str = ""
    ) -> Iterator[Prompt]:
        """Drop demonstrations until the prompt fits. If that is not enough, split the evidence across prompts."""
        demonstrations = prompt_input.demonstrations
        for drop_count in range(len(demonstrations) + 1):
            shortened = replace(prompt_input, demonstrations=demonstrations[drop_count:])
            question = self.build_question(shortened, seed)
            if _count_tokens(question) <= self._max_tokens:
                dropped_items += tuple(f"demonstration {dropped.id}" for dropped in demonstrations[:drop_count])
                yield Prompt(question, shortened, dropped_items, excerpt, self._build_auxiliary(shortened, seed))
                return
            if drop_count == 0:
                shortest = self.build_question(replace(prompt_input, demonstrations=()), seed)
                if _count_tokens(shortest) > self._max_tokens:
                    break

        evidence = prompt_input.evidence
        self.validate_claim_length(prompt_input, has_evidence=bool(evidence))
        if len(evidence) > 1:
            middle = len(evidence) // 2
            for group in (evidence[:middle], evidence[middle:]):
                yield from self._fit_to_context(replace(prompt_input, evidence=group), seed, dropped_items)
            return
        (candidate,) = evidence
        title = candidate.passage.title if len(candidate.passage.title) < len(candidate.text_without_title) else ""
        for half in split_in_half(candidate.text_without_title if title else candidate.text):
            part = replace(
                candidate,
                passage=replace(candidate.passage, text=half, title=title),
                context_before="",
                context_after="",
            )
            yield from self._fit_to_context(replace(prompt_input, evidence=(part,)), seed, dropped_items, half)

    def _build_auxiliary(self, prompt_input: PromptInput, seed: int) -> tuple[Question, ...]:
        """Return a question for each auxiliary prompt, which replaces the last line of the main prompt."""
        questions = []
        for auxiliary in self.template.header.questions:
            prefix = self._render_input(prompt_input, seed).rpartition("\n")[0]
            questions.append(self._encode_binary_question(f"{prefix}\n{auxiliary.prompt.strip()}", auxiliary))
        return tuple(questions)

    def _render_input(self, prompt_input: PromptInput, seed: int) -> str:
        escape, header = self.tokenizer.escape_user_text, self.template.header
        words = self.label_words
        if header.words is None:  # The words are the user's label names.
            words = {label: escape(word) for label, word in words.items()}

        def build_demonstration_fields(*, shared: bool) -> list[dict[str, object]]:
            selected = [example for example in prompt_input.demonstrations if example.shared == shared]
            if seed:
                random.Random(seed).shuffle(selected)
            return [
                {
                    "claim": escape(example.text),
                    "label": escape(example.label),
                    "word": words[example.label],
                    "evidence": [escape(text) for text in example.evidence],
                }
                for example in selected
            ]

        return self.template.render(
            claim=escape(prompt_input.text),
            evidence=[escape(candidate.text) for candidate in prompt_input.evidence],
            examples=build_demonstration_fields(shared=True),
            demonstrations=build_demonstration_fields(shared=False),
            words=header.words or words,
            language=self._settings.language,
        )

    def _encode_binary_question(self, text: str, prompt: RelevancePrompt | AuxiliaryPrompt) -> Question:
        return self._encode_question(text, {word: word for word in (*prompt.yes, *prompt.no)})

    def _encode_question(self, text: str, label_words: dict[str, str], extra_words: Sequence[str] = ()) -> Question:
        header = self.template.header
        if header.format == "chat":
            text = self.tokenizer.apply_chat_template(text, header.system, header.reply.rstrip())
        text = self.tokenizer.normalize_prompt(text)
        context = text.rpartition(TOKEN_BOUNDARY)[2][-WORD_CONTEXT_CHARACTERS:]
        word_tokens = self._encode_label_words(context, label_words)
        word_tokens += tuple(self._encode_word(context, word) for word in extra_words)
        words = (*label_words.values(), *extra_words)
        return Question(text.replace(TOKEN_BOUNDARY, ""), words, self.tokenizer.encode(text), word_tokens)

    def _encode_label_words(self, context: str, words: dict[str, str]) -> tuple[Tokens, ...]:
        """Return each word's tokens. Raise `InputError` if one word's tokens are a prefix of another's."""
        tokens = {label: self._encode_word(context, word) for label, word in words.items()}
        for first, second in permutations(tokens, 2):
            if tokens[second][: len(tokens[first])] != tokens[first]:
                continue
            if self.template.header.words is not None or tokens[first] == tokens[second]:
                raise self.template.build_error(
                    f"{first} and {second} are ambiguous: the tokens of {words[first]!r} are a prefix of those of "
                    f"{words[second]!r}. Give them different words under [words].",
                    key=second,
                )
            # For the user's own labels, such as 1 and 10, the shorter word must end the answer.
            tokens[first] += self.tokenizer.encode_answer_end(words[first])
        return tuple(tokens.values())

    def _encode_word(self, context: str, word: str) -> Tokens:
        separator = "" if context[-1:].isspace() else " "
        return self.tokenizer.encode_continuation(context, separator + word)


def compute_binary_log_odds(
    prompt: RelevancePrompt | AuxiliaryPrompt, question: Question, answer: Answer
) -> tuple[dict[str, float], float]:
    """Return the logit of each word, and the log-odds of `prompt.yes` against `prompt.no`."""
    logits = dict(zip(question.words, answer.logits, strict=True))
    log_odds = logsumexp([logits[word] for word in prompt.yes]) - logsumexp([logits[word] for word in prompt.no])
    return logits, float(log_odds)


def _count_tokens(question: Question) -> int:
    """Return the length of the longest sequence that scoring `question` passes to the model."""
    return len(question.tokens) + max(map(len, question.word_tokens)) - 1
