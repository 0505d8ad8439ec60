"""The default scorer: label-word logits from a frozen LLM, which is loaded on first use."""

import math
import time
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ...cache_keys import ENGINE_CODE, compute_code_hash
from ...errors import InputError
from ...file_io import compute_hash
from ...progress import logger
from ..scoring import Answer, Question, Step, Tokens
from . import hardware, hub
from .base import Engine
from .decoder import DecoderEngine, PrefixStore
from .loading import load_engine
from .tokenizer import Tokenizer

TOP_TOKEN_COUNT = 5


class Readout(NamedTuple):
    """The part of one step's logits that is copied from the device."""

    logits: dict[int, float]  # by token id, for the tokens of the label words
    log_normalizer: float
    top_tokens: list[tuple[int, float]]  # token ids and probabilities


class LLM:
    """Scores with `model`, a directory or Hugging Face id, at `precision`. `cache` stores its prefix cache."""

    def __init__(self, model: str, precision: str, tokenizer: Tokenizer, cache: PrefixStore) -> None:
        self.model, self.precision = model, hardware.resolve_precision(precision, model)
        self.description = f"{self.precision} on {hardware.get_device_name()}"
        self._tokenizer, self._cache = tokenizer, cache
        self._engine: Engine | None = None

    def download_model(self) -> str:
        """Download the weights if they are missing, and return a hash of everything that determines the scores."""
        model_hash = hub.compute_model_hash(hub.locate_model(self.model, require_weights=True))
        dtype = str(hardware.get_compute_dtype(self.precision))
        return compute_hash(model_hash, self.description, dtype, compute_code_hash(ENGINE_CODE))

    def score(self, questions: Sequence[Question]) -> Iterator[Answer]:
        """Yield the result of each request, in order. Raise `InputError` if loading fails or logits are non-finite."""
        if self._engine is None:
            logger.warning(f"Loading {self.model}: {self.description}")
            self._engine = load_engine(hub.locate_model(self.model, require_weights=True), self.precision)
            if isinstance(self._engine, DecoderEngine):
                self._engine.load_prefix_cache(questions[0].tokens, self._cache.extend_key(self.download_model()))
        completed: dict[int, Answer] = {}
        results = self._iter_results(questions)
        for index in range(len(questions)):
            while index not in completed:
                completed.update([next(results)])
            yield completed.pop(index)

    def _iter_results(self, requests: Sequence[Question]) -> Iterator[tuple[int, Answer]]:
        """Yield (index, result) in order of completion.

        A word's logit is its first token's logit plus each later token's log-probability. That equals the word's
        log-probability plus a constant that is the same for all words.
        """
        next_tokens = [_group_next_tokens(request.word_tokens) for request in requests]
        pending_counts = [len(prefixes) for prefixes in next_tokens]
        word_logits = [[0.0] * len(request.words) for request in requests]
        indices_by_step: dict[Step, list[int]] = defaultdict(list)
        for index, request in enumerate(requests):
            for prefix in next_tokens[index]:
                indices_by_step[request.tokens, prefix].append(index)
        token_ids = sorted({token for request in requests for word in request.word_tokens for token in word})
        top_tokens, decode_token, start_time = {}, cache(self._tokenizer.decode), time.perf_counter()
        for (prompt, prefix), readout in self._read_finite_logits(indices_by_step, token_ids):
            offset = readout.log_normalizer if prefix else 0
            for index in indices_by_step[prompt, prefix]:
                if not prefix:
                    top_tokens[index] = tuple((decode_token(token), value) for token, value in readout.top_tokens)
                for word_index, token in next_tokens[index][prefix]:
                    word_logits[index][word_index] += readout.logits[token] - offset
                pending_counts[index] -= 1
                if not pending_counts[index]:
                    seconds, start_time = time.perf_counter() - start_time, time.perf_counter()
                    yield index, Answer(tuple(word_logits[index]), top_tokens.pop(index), seconds)

    def _read_finite_logits(self, steps: Collection[Step], token_ids: list[int]) -> Iterator[tuple[Step, Readout]]:
        """Yield a finite readout for each of `steps`. Steps that overflow fp16 are recomputed in fp32."""
        assert self._engine is not None
        can_retry, failed_steps = hardware.get_compute_dtype(self.precision) == torch.float16, []
        for step, readout in read_logits(self._engine, steps, token_ids):
            if readout or not can_retry:
                yield step, self._require_finite(readout)
            else:
                failed_steps.append(step)
        if failed_steps:
            logger.warning(
                f"{self.model} overflowed fp16 in {len(failed_steps)} of {len(steps)} steps. Retrying in fp32."
            )
            self._engine = None  # frees memory for the fp32 model; the next call loads the fp16 model again
            fp32_engine = load_engine(hub.locate_model(self.model, require_weights=True), self.precision, torch.float32)
            for step, readout in read_logits(fp32_engine, failed_steps, token_ids):
                yield step, self._require_finite(readout)

    def _require_finite(self, readout: Readout | None) -> Readout:
        if readout is None:
            raise InputError(
                f"{self.model} returned non-finite logits with --precision {self.precision}. "
                "If --precision fp32 fails too, the weights are corrupt."
            )
        return readout


def read_logits(engine: Engine, steps: Collection[Step], token_ids: list[int]) -> Iterator[tuple[Step, Readout | None]]:
    """Yield the readout of `token_ids` for each of `steps`, or None if it is non-finite. A batch takes one copy."""
    columns = hardware.copy_to_device(token_ids, engine.model.device)

    def reduce_logits(logits: Tensor) -> Tensor:
        normalizers, top = logits.logsumexp(dim=1, keepdim=True), logits.topk(TOP_TOKEN_COUNT)
        return torch.cat([logits[:, columns], normalizers, top.indices, (top.values - normalizers).exp()], dim=1)

    batches = ((batch, reduce_logits(logits)) for batch, logits in engine.compute_next_token_logits(steps))
    for batch, rows in hardware.copy_to_host(batches):
        for step, row in zip(batch, rows.tolist(), strict=True):
            normalizer, *top_values = row[len(token_ids) :]
            if math.isfinite(sum(row)):
                top_tokens = zip(map(int, top_values[:TOP_TOKEN_COUNT]), top_values[TOP_TOKEN_COUNT:], strict=True)
                yield step, Readout(dict(zip(token_ids, row, strict=False)), normalizer, list(top_tokens))
            else:
                yield step, None


@lru_cache(maxsize=256)
def _group_next_tokens(word_tokens: tuple[Tokens, ...]) -> dict[Tokens, list[tuple[int, int]]]:
    """Map each proper prefix of a label word to the (word index, next token) pairs that continue it."""
    next_tokens = defaultdict(list)
    for word_index, word in enumerate(word_tokens):
        for length, token in enumerate(word):
            next_tokens[word[:length]].append((word_index, token))
    return next_tokens
