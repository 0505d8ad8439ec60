"""Convert prompts to token ids so that no character is lost and no user text becomes a control token."""

import re
from functools import cache, lru_cache
from pathlib import Path

from jinja2 import TemplateError

from ...errors import InputError
from ..scoring import Tokens
from . import hub
from .normalization import normalize_unicode, replace_unknown_characters

TOKEN_BOUNDARY = "\ufdd0"  # A Unicode noncharacter. The text on each side of it is tokenized separately.
MIN_KNOWN_FRACTION = 0.5  # Below this, a text is in another script, and its transliteration would mean nothing.


class Tokenizer:
    """The tokenizer of the model in `model_directory`."""

    def __init__(self, model_directory: Path) -> None:
        from transformers import AutoTokenizer

        config = hub.load_config(model_directory)
        self.is_encoder_decoder = hub.is_encoder_decoder(model_directory)
        # T5 uses relative positions, so its only limit is the length that it was trained on.
        self.context_length: int | None = getattr(
            config, "max_position_embeddings", getattr(config, "n_positions", None)
        )
        with hub.convert_load_errors(model_directory):
            self._tokenizer = AutoTokenizer.from_pretrained(model_directory, trust_remote_code=False)
        self.has_chat_template = self._tokenizer.chat_template is not None

        added_tokens = [token.content.strip() for token in self._tokenizer.added_tokens_decoder.values()]
        control_pattern = "|".join(re.escape(token) for token in added_tokens if len(token) > 1) or "(?!)"
        self._control_token = re.compile(control_pattern)
        self._verbatim_text = re.compile(f"({control_pattern}|{TOKEN_BOUNDARY})")

        with_special_tokens, without_special_tokens = self._tokenizer.encode("a"), self._encode_text("a")
        start = with_special_tokens.index(without_special_tokens[0])
        end = start + len(without_special_tokens)
        self._bos_tokens = tuple(with_special_tokens[:start])
        self._eos_tokens = tuple(with_special_tokens[end:]) if self.is_encoder_decoder else ()

        self.encode_continuation = lru_cache(maxsize=4096)(self._encode_continuation)
        self._is_known = cache(self._has_token)

    def escape_user_text(self, text: str) -> str:
        """Return `text` normalized, on one line, and with a token boundary inside each control token.

        Escaping comes last because normalization can produce a control token, as from a full-width `＜/s＞`.
        """
        line = " ".join(self._normalize_text(text).split())
        return self._control_token.sub(lambda match: match[0][0] + TOKEN_BOUNDARY + match[0][1:], line)

    def normalize_prompt(self, prompt: str) -> str:
        """Return `prompt` with the template's own text normalized too. Its control tokens are kept."""
        pieces = self._verbatim_text.split(prompt)
        pieces[::2] = map(self._normalize_text, pieces[::2])
        return "".join(pieces)

    def can_represent(self, text: str) -> bool:
        """Return whether the vocabulary covers most of the letters and digits of `text`."""
        if text.isascii():
            return True
        is_known = [self._is_known(character) for character in normalize_unicode(text) if character.isalnum()]
        return sum(is_known) >= MIN_KNOWN_FRACTION * len(is_known)

    def apply_chat_template(self, message: str, system_message: str | None, reply_prefix: str) -> str:
        """Return the conversation up to the model's turn, which starts with `reply_prefix`."""
        turns = [{"role": "user", "content": message}]
        if system_message is not None:
            turns.insert(0, {"role": "system", "content": system_message})
        if reply_prefix:
            turns.append({"role": "assistant", "content": reply_prefix})
        try:
            return str(
                self._tokenizer.apply_chat_template(
                    turns,
                    tokenize=False,
                    add_generation_prompt=not reply_prefix,
                    continue_final_message=bool(reply_prefix),
                    date_string="1 Jan 2025",  # Some templates insert today's date, which would invalidate the cache.
                )
            )
        except TemplateError as error:
            if system_message is None:
                raise InputError(f'The model\'s chat template failed: {error}. Set format = "plain".') from error
            # Gemma 2 has no system role.
            return self.apply_chat_template(f"{system_message}\n\n{message}", None, reply_prefix)

    def encode(self, prompt: str) -> Tokens:
        """Return the token ids of `prompt`, with the special tokens that the model expects around its input."""
        tokens = tuple(token for piece in prompt.split(TOKEN_BOUNDARY) for token in self._encode_text(piece))
        if tokens[: len(self._bos_tokens)] != self._bos_tokens:  # Only some chat templates include it.
            tokens = self._bos_tokens + tokens
        return tokens + self._eos_tokens

    def decode(self, token: int) -> str:
        return str(self._tokenizer.decode([token]))

    def encode_answer_end(self, word: str) -> Tokens:
        """Return the tokens that end an answer after `word`."""
        return self._eos_tokens or self.encode_continuation(word, "\n")

    def _encode_continuation(self, context: str, continuation: str) -> Tokens:
        """Return the tokens of `continuation` after `context`. Encoded alone, SentencePiece would add a space."""
        continuation = self._normalize_text(continuation)
        if self.is_encoder_decoder:  # The answer is a separate sequence.
            return self._encode_text(continuation.strip())
        context_tokens, all_tokens = self._encode_text(context), self._encode_text(context + continuation)
        if all_tokens[: len(context_tokens)] == context_tokens:
            return all_tokens[len(context_tokens) :]
        return self._encode_text(continuation)

    def _normalize_text(self, text: str) -> str:
        return replace_unknown_characters(normalize_unicode(text), self._is_known)

    def _has_token(self, character: str) -> bool:
        # After a digit, a combining mark cannot compose into a known letter.
        return self._tokenizer.unk_token_id not in self._encode_text(f"0{character}0")

    def _encode_text(self, text: str) -> Tokens:
        return tuple(self._tokenizer.encode(text, add_special_tokens=False, verbose=False))
