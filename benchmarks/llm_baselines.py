"""Scoring functions for the engine and its baselines. Each maps prompts and token ids to (prompts, tokens) logits."""

import time
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers import BitsAndBytesConfig, DynamicCache

from claimsift.icl.engine import hardware, hub
from claimsift.icl.engine.base import Engine
from claimsift.icl.engine.llm import read_logits
from claimsift.icl.engine.loading import load_engine
from claimsift.icl.scoring import Tokens

ScoreFunction = Callable[[Sequence[Tokens], list[int]], np.ndarray]


def time_scoring(score: ScoreFunction, prompts: Sequence[Tokens], token_ids: list[int]) -> tuple[np.ndarray, float]:
    """Return the log-softmax over `token_ids` for each of `prompts`, and the elapsed seconds."""
    start_time = time.perf_counter()
    logits = score(prompts, token_ids)
    seconds = time.perf_counter() - start_time
    return log_softmax(logits, axis=-1), seconds


def build_engine_scorer(engine: Engine) -> ScoreFunction:
    def score_prompts(prompts, token_ids):
        readouts = dict(read_logits(engine, [(prompt, ()) for prompt in prompts], token_ids))
        return np.array([[readouts[prompt, ()].logits[token] for token in token_ids] for prompt in prompts])

    return score_prompts


def load_engine_scorer(directory: Path, precision: str = "auto") -> ScoreFunction:
    return build_engine_scorer(load_engine(directory, hardware.resolve_precision(precision, directory)))


def load_transformers_model(directory: Path, precision: str) -> Any:
    """Load the unmodified `transformers` model. For "int8", it has the dtype of the engine's activations."""
    dtype = hardware.get_compute_dtype(precision)
    options = {"dtype": dtype, "device_map": {"": hardware.get_device()}}
    if precision == "nf4":
        options["quantization_config"] = BitsAndBytesConfig(
            load_in_4bit=True, bnb_4bit_quant_type="nf4", bnb_4bit_compute_dtype=dtype
        )
    return hub.get_model_class(directory).from_pretrained(directory, **options)


def load_unbatched_scorer(directory: Path) -> ScoreFunction:
    model = load_transformers_model(directory, "int8")

    @torch.inference_mode()
    def score_prompts(prompts, token_ids):
        outputs = (model(torch.tensor([prompt]), logits_to_keep=1, use_cache=False) for prompt in prompts)
        return torch.stack([output.logits[0, -1, token_ids] for output in outputs]).float().numpy()

    return score_prompts


def build_padded_scorer(model: Any, batch_size: int) -> ScoreFunction:
    """`transformers` on batches that are sorted by length and padded."""

    @torch.inference_mode()
    def score_prompts(prompts, token_ids):
        def forward_batch(input_ids: Tensor, mask: Tensor) -> Tensor:
            if model.config.is_encoder_decoder:
                start_ids = torch.full_like(input_ids[:, :1], model.config.decoder_start_token_id)
                return model(input_ids, mask, decoder_input_ids=start_ids, use_cache=False).logits
            positions = (mask.cumsum(1) - 1).clamp_min(0)
            return model(input_ids, mask, positions, logits_to_keep=1, use_cache=False).logits

        return _score_sorted_batches(forward_batch, prompts, token_ids, batch_size)

    return score_prompts


def build_prefix_cache_scorer(model: Any, batch_size: int) -> ScoreFunction:
    """`transformers` on sorted, padded batches of suffixes, with the common prefix in its key-value cache."""

    @torch.inference_mode()
    def score_prompts(prompts, token_ids):
        prefix = commonprefix([prompt[:-1] for prompt in prompts])  # noqa: RUF071 (tokens, not paths)
        prefix_cache = model(torch.tensor([prefix], device=model.device), logits_to_keep=1).past_key_values

        def forward_batch(input_ids: Tensor, suffix_mask: Tensor) -> Tensor:
            cache, shape = DynamicCache(), (len(input_ids), -1, -1, -1)
            for index, layer in enumerate(prefix_cache.layers):
                cache.update(layer.keys.expand(shape), layer.values.expand(shape), index)
            mask = torch.nn.functional.pad(suffix_mask, (len(prefix), 0), value=1)
            positions = (mask.cumsum(1) - 1)[:, len(prefix) :]
            return model(input_ids, mask, positions, cache, logits_to_keep=1).logits

        suffixes = [prompt[len(prefix) :] for prompt in prompts]
        return _score_sorted_batches(forward_batch, suffixes, token_ids, batch_size)

    return score_prompts


def _score_sorted_batches(
    forward_batch: Callable[[Tensor, Tensor], Tensor], prompts: Sequence[Tokens], token_ids: list[int], batch_size: int
) -> np.ndarray:
    """The logits are copied to the host once, at the end."""
    order = np.argsort([len(prompt) for prompt in prompts])
    columns = torch.tensor(token_ids, device=hardware.get_device())
    batches = _iter_padded_batches([prompts[index] for index in order], batch_size)
    logits = torch.cat([forward_batch(input_ids, mask)[:, -1, columns] for input_ids, mask in batches])
    return logits.float().cpu().numpy()[np.argsort(order)]


def _iter_padded_batches(prompts: Sequence[Tokens], batch_size: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield left-padded input ids and their attention mask."""
    for start in range(0, len(prompts), batch_size):
        rows = [torch.tensor(prompt) for prompt in prompts[start : start + batch_size]]
        input_ids = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side="left").to(
            hardware.get_device()
        )
        yield input_ids.clamp_min(0), (input_ids >= 0).long()


def load_harness_scorer(directory: Path) -> ScoreFunction:
    """lm-evaluation-harness's Hugging Face backend, which runs one forward pass for all single-token words."""
    from lm_eval.models.huggingface import HFLM

    model = HFLM(pretrained=str(directory), dtype=hardware.get_compute_dtype("int8"), device="cpu", batch_size=1)

    def score_prompts(prompts, token_ids):
        requests = [(None, list(prompt), [token]) for prompt in prompts for token in token_ids]
        results = model._loglikelihood_tokens(requests, disable_tqdm=True)
        return np.array([log_likelihood for log_likelihood, _ in results]).reshape(len(prompts), -1)

    return score_prompts
