"""Causal attention over packed batches, registered with `transformers` as an attention implementation.

Each layer caches the keys and values of one path through the prefix tree, so memory is bounded by the longest prompt.
Both classes take (heads, rows, head size) tensors, and return (rows, heads, head size).
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, scaled_dot_product_attention

from .hardware import MASK_ALIGNMENT, round_up
from .packing import Batch, Segment

IMPLEMENTATION_NAME = "claimsift_packed"
KEY_BLOCK = 64  # keys are read in whole blocks, so that the summation order is independent of batch boundaries
EXTRA_CAPACITY = 256  # tokens
TILE_ROWS = 256
# Keyword arguments that do not affect the attention output.
IGNORED_ARGS = {"dropout", "position_ids", "cache_position", "use_cache", "is_causal", "return_dict", "logits_to_keep"}


class SegmentAttention:
    """For a CPU: each segment overwrites the cache from its start position and attends to it, in one call each."""

    def __init__(self) -> None:
        self._capacity = 0
        self._cache: dict[nn.Module, tuple[Tensor, Tensor]] = {}  # (heads, capacity, head size)

    def export_cache(self, token_count: int) -> list[tuple[Tensor, Tensor]]:
        """Return each layer's first `token_count` keys and values, in the model's dtype."""
        layers = self._cache.values()
        return [(keys[:, :token_count].to(values.dtype), values[:, :token_count]) for keys, values in layers]

    def import_cache(self, layers: Sequence[tuple[Tensor, Tensor]]) -> None:
        """Restore the result of `export_cache`. Every layer must have run at least once."""
        self._cache = dict(zip(self._cache, layers, strict=True))
        self._reserve_capacity(layers[0][0].shape[1])

    def start_batch(self, batch: Batch, positions: Tensor) -> None:
        self._segments = batch.segments
        self._masks: dict[int | None, list[Tensor]] = {}  # by sliding window size
        self._reserve_capacity(max(batch.positions) + 1)

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float) -> Tensor:
        """Compute scores in fp32: Qwen2's exceed 1,000, where bf16 is too coarse and fp16 can overflow."""
        keys, values = self._cache.get(layer) or (key[:, :0], value[:, :0])
        if keys.shape[1] < self._capacity:
            keys, values = (pad(tensor, (0, 0, 0, self._capacity - tensor.shape[1])) for tensor in (keys, values))
            keys = keys.mT.contiguous().float().mT  # the score product reads them transposed
            self._cache[layer] = keys, values
        if window not in self._masks:
            self._masks[window] = [self._build_mask(segment, window) for segment in self._segments]
        output = query.new_empty(query.shape[1], len(query), value.shape[-1])
        for segment, mask in zip(self._segments, self._masks[window], strict=True):
            keys[:, segment.start : segment.end] = key[:, segment.rows]
            values[:, segment.start : segment.end] = value[:, segment.rows]
            key_count = mask.shape[-1]
            scores = torch.bmm(query[:, segment.rows].float() * scale, keys[:, :key_count].mT).add_(mask)
            weights = scores.softmax(dim=-1).to(values.dtype)  # on a CPU, this is faster than the fused kernel
            output[segment.rows] = weights.bmm(values[:, :key_count]).transpose(0, 1)
        return output

    def _reserve_capacity(self, token_count: int) -> None:
        if token_count >= self._capacity:
            self._capacity = round_up(token_count + EXTRA_CAPACITY, KEY_BLOCK)

    def _build_mask(self, segment: Segment, window: int | None) -> Tensor:
        distance = torch.arange(segment.start, segment.end)[:, None] - torch.arange(round_up(segment.end, KEY_BLOCK))
        is_masked = (distance < 0) | (distance >= (window or self._capacity))
        return torch.zeros(is_masked.shape).masked_fill_(is_masked, -torch.inf)


class TiledAttention:
    """For a GPU: one fused call for each layer, at a cost that is linear in the batch size.

    The batch is split into tiles of `TILE_ROWS` rows. A tile attends to the prefix of its first row and to its rows.
    A slot is an index into the concatenation of the cached prefix and the batch.
    """

    def __init__(self) -> None:
        self._cache: dict[nn.Module, list[Tensor]] = {}  # keys and values: (tokens, heads, head size)

    def start_batch(self, batch: Batch, positions: Tensor) -> None:
        """Compute the slots of each tile's keys, and the slots to cache, from `positions` on the device."""
        self._start, row_count, device = batch.positions[0], len(positions), positions.device
        tile_rows = min(TILE_ROWS, round_up(row_count, MASK_ALIGNMENT))
        prefix_length = round_up(max(batch.positions[::tile_rows]), MASK_ALIGNMENT)
        self._positions = pad(positions, (0, -row_count % tile_rows)).view(-1, tile_rows)
        slot_count = self._start + row_count
        row_slots = torch.arange(self._start, self._start + self._positions.numel(), device=device).view(-1, tile_rows)
        # Slots are in depth-first order, so a prefix's token at position p is the last earlier slot with position p.
        slot_positions = torch.cat([torch.arange(self._start, device=device), positions])
        sort_keys, slots = (slot_positions * slot_count + torch.arange(slot_count, device=device)).sort()

        def find_prefix_slots(length: int, end_slot: Tensor | int) -> Tensor:
            queries = torch.arange(length, device=device) * slot_count + end_slot
            return slots[torch.searchsorted(sort_keys, queries) - 1]

        prefix_slots = find_prefix_slots(prefix_length, row_slots[:, :1])
        self._key_slots = torch.cat([prefix_slots, row_slots.clamp_max(slot_count - 1)], dim=1)  # (tiles, keys)
        self._cache_slots = find_prefix_slots(len(batch.cached_tokens), slot_count)
        self._masks: dict[int | None, Tensor] = {}  # by sliding window size

    def attend(self, layer: Any, query: Tensor, key: Tensor, value: Tensor, window: int | None, scale: float) -> Tensor:
        if window not in self._masks:
            self._masks[window] = self._build_mask(window, query.dtype)
        inputs = [key.transpose(0, 1), value.transpose(0, 1)]
        cached = self._cache.get(layer, inputs)
        inputs = [torch.cat([prefix[: self._start], rows]) for prefix, rows in zip(cached, inputs, strict=True)]
        self._cache[layer] = [tensor.index_select(0, self._cache_slots) for tensor in inputs]
        row_count = query.shape[1]
        queries = pad(query.transpose(0, 1), (0, 0, 0, 0, 0, self._positions.numel() - row_count))
        keys, values = (tensor.index_select(0, self._key_slots.flatten()) for tensor in inputs)
        tile_shape = len(self._positions), -1
        queries, keys, values = (tensor.unflatten(0, tile_shape).transpose(1, 2) for tensor in (queries, keys, values))
        output = scaled_dot_product_attention(queries, keys, values, attn_mask=self._masks[window], scale=scale)
        return output.transpose(1, 2).flatten(0, 1)[:row_count]

    def _build_mask(self, window: int | None, dtype: torch.dtype) -> Tensor:
        """Return (tiles, 1, rows, keys). A key is visible until a later row has the same or a lower position."""
        positions, (tile_count, tile_rows) = self._positions, self._positions.shape
        rows = torch.arange(tile_rows, device=positions.device)
        prefix_positions = torch.arange(self._key_slots.shape[1] - tile_rows, device=positions.device)
        is_prefix_masked = positions.cummin(dim=1).values[..., None] <= prefix_positions
        is_overwritten = (rows[:, None] > rows) & (positions[..., None] <= positions[:, None])
        is_row_masked = (is_overwritten.cumsum(dim=1) > 0) | (rows[:, None] < rows)
        is_masked = torch.cat([is_prefix_masked, is_row_masked], dim=2)
        if window:
            key_positions = torch.cat([prefix_positions.expand(tile_count, -1), positions], dim=1)
            is_masked |= positions[..., None] - window >= key_positions[:, None]
        return torch.zeros_like(is_masked, dtype=dtype).masked_fill_(is_masked, -torch.inf)[:, None]


def compute_packed_attention(
    layer: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor | None, **kwargs: Any
) -> tuple[Tensor, None]:
    """Implement `transformers.AttentionInterface` for a batch size of 1, through `kwargs["packed_attention"]`."""
    attention, window = kwargs.pop("packed_attention"), kwargs.pop("sliding_window", None)
    scale = kwargs.pop("scaling", None) or query.shape[-1] ** -0.5
    if unsupported := [name for name in kwargs.keys() - IGNORED_ARGS if kwargs[name] is not None]:
        raise NotImplementedError(f"Packed attention does not support the arguments {unsupported}.")
    if attention_mask is not None or (window is None and _has_sliding_window(layer)):
        raise NotImplementedError("Packed attention does not support attention_mask.")
    if (group_size := query.shape[1] // key.shape[1]) > 1:  # a T4 has no fused kernel for grouped-query attention
        key, value = key.repeat_interleave(group_size, dim=1), value.repeat_interleave(group_size, dim=1)
    return attention.attend(layer, query[0], key[0], value[0], window, scale)[None], None


def _has_sliding_window(layer: Any) -> bool:
    if layer_types := getattr(layer.config, "layer_types", None):
        return bool(layer_types[layer.layer_idx] == "sliding_attention")
    return bool(getattr(layer.config, "sliding_window", None))
