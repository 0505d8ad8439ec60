"""Views of a claim's prompts: their exact text, and the logits that the LLM returned."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from os.path import commonprefix

from ...evaluation.error_analysis import list_prompts, match_label_words
from ...records import ScoredPrompt, Verdict
from ..blocks import (
    Block,
    Cell,
    KeyValueList,
    Paragraph,
    Section,
    Table,
    Verbatim,
    format_count,
    format_number,
    join_nonempty,
)

MIN_SHARED_PREFIX_LENGTH = 200  # characters; a shorter prefix is repeated in each prompt


def build_prompt_sections(prompts: Sequence[ScoredPrompt]) -> Iterator[Section]:
    """Yield a section per prompt. A long prefix of consecutive prompts is shown once, in a separate section."""
    for _, group in groupby(enumerate(prompts, 1), key=lambda item: item[1].text[:MIN_SHARED_PREFIX_LENGTH]):
        prompts_by_position = dict(group)
        prefix = _find_shared_prefix([prompt.text for prompt in prompts_by_position.values()])
        if prefix:
            title = f"Shared prefix of prompts {min(prompts_by_position)} to {max(prompts_by_position)}"
            yield Section(title, [Verbatim(prefix)], format_count(len(prefix), "character"))
        for position, prompt in prompts_by_position.items():
            title = f"Prompt {position} of {len(prompts)}" if len(prompts) > 1 else "Prompt"
            caption = join_nonempty(
                format_count(prompt.tokens, "token") + (" including the shared prefix" if prefix else ""),
                f"weight {prompt.weight:.2f}" if len(prompts) > 1 else "",
                ", ".join(prompt.passages),
            )
            yield Section(title, [Verbatim(prompt.text.removeprefix(prefix)), *_build_score_blocks(prompt)], caption)


def build_logit_tables(verdict: Verdict) -> Iterator[Table]:
    """Yield a table per template, with a row per prompt and a column per label word."""
    for _, group in groupby(list_prompts(verdict), lambda prompt: prompt.template):
        prompts = list(group)
        headers = [f"{name}\n{_format_token(word)}" for name, word in prompts[0].words.items()]
        rows = []
        for prompt in prompts:
            logit_cells = [format_number(logit, ".2f") for logit in prompt.logits.values()]
            rows.append([Cell(", ".join(prompt.passages) or "no passage"), *logit_cells])
        yield Table.from_rows(["Passage", *headers], rows)


def build_label_word_warnings(prompts: Sequence[ScoredPrompt]) -> list[Paragraph]:
    """Return the distinct warnings about prompts whose top-1 token starts no label word."""
    messages = []
    for prompt in prompts:
        if not prompt.top_tokens:
            continue
        top_token, _ = prompt.top_tokens[0]
        if not _find_top_label_words(prompt):
            messages.append(
                "No label word is among the top tokens. "
                "Use the top tokens as label words, or end the template where the answer should begin."
            )
        elif not match_label_words(top_token, prompt):
            messages.append(f"The most probable token, {_format_token(top_token)}, starts no label word.")
    return [Paragraph(message, "warning") for message in dict.fromkeys(messages)]


def _find_shared_prefix(texts: list[str]) -> str:
    """Return the common prefix up to its last newline, or "" for a single text or a short prefix."""
    prefix = commonprefix(texts)  # noqa: RUF071 (the texts are not paths)
    prefix = prefix[: prefix.rfind("\n") + 1]
    return prefix if len(texts) > 1 and len(prefix) >= MIN_SHARED_PREFIX_LENGTH else ""


def _build_score_blocks(prompt: ScoredPrompt) -> Iterator[Block]:
    if prompt.dropped_items:
        yield Paragraph(f"Dropped (unsupported script or token limit): {', '.join(prompt.dropped_items)}.", "warning")
    yield _build_label_word_table(prompt)
    if prompt.top_tokens:
        tokens = [f"{_format_token(token)} {probability:.1%}" for token, probability in prompt.top_tokens]
        yield KeyValueList({"Top tokens": Cell(join_nonempty(*tokens))})
    if prompt.auxiliary_scores:
        rows = ([Cell(score.text), format_number(score.log_odds, "+.2f")] for score in prompt.auxiliary_scores)
        yield Table.from_rows(["Auxiliary prompt (replaces the last line)", "Log-odds of yes"], rows)
    if prompt.relevance is not None:
        blocks: list[Block] = []
        for score in prompt.relevance_scores:
            logits = join_nonempty(*(f"{_format_token(word)} {logit:.2f}" for word, logit in score.logits.items()))
            blocks.append(Verbatim(score.text))
            blocks.append(KeyValueList({"Logits": Cell(logits), "Log-odds": Cell(f"{score.log_odds:+.2f}")}))
        decision = "relevant" if prompt.relevance >= 0 else "not relevant"
        yield Section("Relevance", blocks, f"{decision}: log-odds {prompt.relevance:+.2f}", collapsed=True)


def _build_label_word_table(prompt: ScoredPrompt) -> Table:
    top_words = _find_top_label_words(prompt) if prompt.top_tokens else set(prompt.words.values())
    rows = (
        [
            Cell(name),
            Cell(_format_token(prompt.words[name])),
            format_number(logit, ".2f", "strong" if logit == max(prompt.logits.values()) else "plain"),
            format_number(prompt.null_evidence_offsets.get(name), ".2f", "muted"),
            Cell("" if prompt.words[name] in top_words else "not among the top tokens", "warning"),
        ]
        for name, logit in prompt.logits.items()
    )
    return Table.from_rows(["Answer", "Label word", "Logit", "Null-evidence offset", ""], rows)


def _find_top_label_words(prompt: ScoredPrompt) -> set[str]:
    return {word for token, _ in prompt.top_tokens for word in match_label_words(token, prompt)}


def _format_token(token: str) -> str:
    """Quote `token` and make its whitespace visible."""
    return repr(token).replace(" ", "␣")
