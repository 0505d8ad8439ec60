"""The engine for causal language models, with last-layer pruning and a prefix cache on disk."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from itertools import chain
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import InputError
from ..scoring import Step, Tokens
from .attention import IMPLEMENTATION_NAME, SegmentAttention, TiledAttention, compute_packed_attention
from .base import Engine
from .hardware import copy_to_device
from .packing import Batch, iter_prefix_lengths, pack_sequences

PREFIX_CACHE_NAME = "prefix"
MIN_CACHED_PREFIX_TOKENS = 400  # more than a claim and its passage add to the demonstrations
_OUTPUT_ROWS: ContextVar[Tensor | None] = ContextVar("output_rows", default=None)


class PrefixStore(Protocol):
    """Persists the prefix cache as named arrays."""

    def extend_key(self, *dependencies: object) -> Self:
        """Return a store whose key also covers `dependencies`."""

    def read_arrays(self, name: str) -> dict[str, np.ndarray] | None:
        """Return the entry `name`, or None if it is missing."""

    def write_arrays(self, name: str, arrays: dict[str, np.ndarray]) -> object:
        """Replace the entry `name`. Raise `InputError` if it cannot be written."""


class DecoderEngine(Engine):
    CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 256, 4096  # a CPU is fastest while a batch's activations fit in its cache

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self.attention = TiledAttention() if self.is_on_gpu else SegmentAttention()
        self.cached_tokens: Tokens = ()  # the tokens whose keys and values `attention` holds

    def is_packable(self) -> bool:
        layer_types = set(getattr(self.model.config.get_text_config(), "layer_types", None) or ())
        is_recurrent = any(isinstance(module, nn.Conv1d) for module in self.model.base_model.modules())
        has_standard_layers = layer_types <= {"full_attention", "sliding_attention"} and not is_recurrent
        return bool(has_standard_layers and self.model.is_backend_compatible() and self.model._supports_sdpa)

    def set_packing(self, is_packing: bool) -> None:
        """Without packing use SDPA, as eager scores overflow fp16, unless SDPA would ignore Gemma 2's soft cap."""
        from transformers import AttentionInterface

        AttentionInterface.register(IMPLEMENTATION_NAME, compute_packed_attention)
        has_soft_cap = getattr(self.model.config.get_text_config(), "attn_logit_softcapping", None)
        unpacked_name = "sdpa" if self.model._supports_sdpa and not has_soft_cap else "eager"
        self.model.set_attn_implementation(IMPLEMENTATION_NAME if is_packing else unpacked_name)
        self.is_packing = is_packing

    @torch.inference_mode()
    def forward_unpacked(self, step: Step) -> Tensor:
        prompt, continuation_prefix = step
        input_ids = copy_to_device(prompt + continuation_prefix, self.model.device)
        return self.model(input_ids[None], use_cache=False).logits[0, -1].float()

    @torch.inference_mode()
    def forward_packed(self, steps: Sequence[Step]) -> Iterator[tuple[list[Step], Tensor]]:
        steps_by_sequence = defaultdict(list)
        for prompt, continuation_prefix in steps:
            steps_by_sequence[prompt + continuation_prefix].append((prompt, continuation_prefix))
        # A GPU's rounding depends on the batch boundaries, so it reuses no earlier call's prefix: logits then repeat.
        cached_tokens = () if self.is_on_gpu else self.cached_tokens
        for batch in pack_sequences(steps_by_sequence, self.max_batch_tokens, cached_tokens):
            self.cached_tokens = ()  # an exception in this batch invalidates the key-value cache
            logits = self._forward_batch(batch)
            self.cached_tokens = batch.cached_tokens
            rows = {step: row for row, sequence in enumerate(batch.last_rows) for step in steps_by_sequence[sequence]}
            if rows:
                yield list(rows), logits.index_select(0, copy_to_device(list(rows.values()), logits.device)).float()

    def _forward_batch(self, batch: Batch) -> Tensor:
        tokens, positions = (copy_to_device(values, self.model.device) for values in (batch.tokens, batch.positions))
        output_rows = copy_to_device(list(batch.last_rows.values()) or [0], self.model.device)
        self.attention.start_batch(batch, positions)
        options = {"logits_to_keep": output_rows, "use_cache": False, "packed_attention": self.attention}
        context_token = _OUTPUT_ROWS.set(output_rows)
        try:
            return self.model(input_ids=tokens[None], position_ids=positions[None], **options).logits[0]
        finally:
            _OUTPUT_ROWS.reset(context_token)

    def load_prefix_cache(self, prompt: Tokens, cache: PrefixStore) -> None:
        """On a CPU, restore the keys and values in `cache`, and replace them if `prompt` reuses too few of them.

        An entry takes 100 MB or more, so a model has only one. It is stored as bytes, since NumPy has no bf16.
        """
        attention = self.attention
        if not isinstance(attention, SegmentAttention) or not self.is_packing or len(prompt) < MIN_CACHED_PREFIX_TOKENS:
            return
        if arrays := cache.read_arrays(PREFIX_CACHE_NAME):
            self.cached_tokens, dtype = tuple(arrays.pop("tokens").tolist()), attention.export_cache(0)[0][0].dtype
            tensors = [torch.from_numpy(arrays[str(index)]).view(dtype) for index in range(len(arrays))]
            attention.import_cache(list(zip(tensors[::2], tensors[1::2], strict=True)))
        _, prefix_length = next(iter_prefix_lengths([prompt], self.cached_tokens))
        if len(prompt) - prefix_length >= MIN_CACHED_PREFIX_TOKENS:
            self.collect_logits([(prompt, ())])
            tensors = list(chain.from_iterable(attention.export_cache(len(prompt))))
            arrays = {str(index): tensor.contiguous().view(torch.uint8).numpy() for index, tensor in enumerate(tensors)}
            with suppress(InputError):  # a disk that is too full for this entry may still have space for the scores
                cache.write_arrays(PREFIX_CACHE_NAME, arrays | {"tokens": np.array(prompt)})


class PrunedFeedForward(nn.Module):
    """The last feed-forward layer, computed only at the rows that produce logits, since no token attends to it."""

    def __init__(self, feed_forward: nn.Module) -> None:
        super().__init__()
        self.feed_forward = feed_forward

    def forward(self, hidden: Tensor) -> Tensor:
        if (rows := _OUTPUT_ROWS.get()) is None:
            return self.feed_forward(hidden)
        return torch.zeros_like(hidden).index_copy_(1, rows, self.feed_forward(hidden[:, rows]))


def prune_last_layer(model: Any) -> None:
    last_layer: Any = getattr(model.base_model, "layers", [None])[-1]
    if hasattr(getattr(last_layer, "mlp", None), "down_proj"):
        last_layer.mlp = PrunedFeedForward(last_layer.mlp)
