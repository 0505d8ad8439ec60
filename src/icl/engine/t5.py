"""The engine for encoder-decoders, with a packed forward pass for FLAN-T5 that keeps the residual stream in fp32.

Shapes: N prompt tokens and M decoder tokens, both concatenated; W hidden size, H heads, K head size.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, chain, groupby, pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ..scoring import Step, Tokens
from .base import Engine
from .hardware import MASK_ALIGNMENT, copy_to_device, round_up
from .quantization import Int8Linear

# In fp16, feed-forward activations are divided by this power of two, and multiplied back in the fp32 residual stream.
# flan-t5-large's reach about 400,000, and the largest fp16 value is 65,504.
FEED_FORWARD_SCALE = 64
SORT_WINDOW = 2048  # prompts. A GPU sorts each window by length, so that results still arrive nearly in input order


class EncoderDecoderEngine(Engine):
    CPU_BATCH_TOKENS, GPU_BATCH_TOKENS = 1536, 16384

    def is_packable(self) -> bool:
        return is_flan_t5(self.model)

    @torch.inference_mode()
    def forward_unpacked(self, step: Step) -> Tensor:
        prompt, continuation_prefix = step
        input_ids = copy_to_device(prompt, self.model.device)
        decoder_ids = copy_to_device((self.model.config.decoder_start_token_id, *continuation_prefix), input_ids.device)
        return self.model(input_ids[None], decoder_input_ids=decoder_ids[None], use_cache=False).logits[0, -1].float()

    @torch.inference_mode()
    def forward_packed(self, steps: Sequence[Step]) -> Iterator[tuple[list[Step], Tensor]]:
        groups = _group_by_prompt(steps)  # the steps of a prompt are in one batch, so that it is encoded once
        if self.is_on_gpu:
            for start in range(0, len(groups), SORT_WINDOW):
                window = slice(start, start + SORT_WINDOW)
                groups[window] = sorted(groups[window], key=lambda group: len(group[0]))
        batch: list[Step] = []
        lengths: list[int] = []
        for prompt, prompt_steps in groups:
            lengths.append(len(prompt))
            token_count = max(lengths) * len(lengths) if self.is_on_gpu else sum(lengths)
            if batch and token_count > self.max_batch_tokens:
                yield batch, forward_t5(self.model, batch, is_padded=self.is_on_gpu)
                batch, lengths = [], [len(prompt)]
            batch += prompt_steps
        yield batch, forward_t5(self.model, batch, is_padded=self.is_on_gpu)


class SequenceLayout:
    """The rows of concatenated sequences. A GPU pads them, so that attention is one call for each layer."""

    def __init__(self, lengths: Sequence[int], device: torch.device, is_padded: bool, alignment: int = 1) -> None:
        self.slices = [slice(*bounds) for bounds in pairwise(accumulate(lengths, initial=0))]
        self.is_padded, self.max_length = is_padded, round_up(max(lengths), alignment if is_padded else 1)
        counts = copy_to_device(lengths, device)
        self.last_rows = counts.cumsum(0) - 1
        if is_padded:
            offsets, first_rows = torch.arange(self.max_length, device=device), self.last_rows + 1 - counts
            self._source_rows = torch.minimum(first_rows[:, None] + offsets, self.last_rows[:, None]).flatten()
            rows = torch.arange(sum(lengths), device=device)
            sequence_indices = torch.searchsorted(self.last_rows, rows)
            self._padded_rows = sequence_indices * self.max_length + rows - first_rows[sequence_indices]
            self.mask = torch.where(offsets < counts[:, None], 0.0, -torch.inf)[:, None]  # (sequences, 1, max_length)

    def pad_rows(self, rows: Tensor) -> Tensor:
        """Convert (rows, ...) to (sequences, max_length, ...)."""
        return rows.index_select(0, self._source_rows).unflatten(0, (-1, self.max_length))

    def unpad_rows(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._padded_rows)


def is_flan_t5(model: Any) -> bool:
    return bool(model.config.model_type == "t5" and model.config.feed_forward_proj == "gated-gelu")


def rescale_feed_forward(model: Any) -> None:
    """Prepare an fp16 model. Dividing `wi_1` by `FEED_FORWARD_SCALE` divides the input and the output of `wo` too."""
    for block in chain(model.encoder.block, model.decoder.block):
        dense = block.layer[-1].DenseReluDense
        if quantization_state := getattr(dense.wi_1.weight, "quant_state", None):  # NF4
            quantization_state.absmax /= FEED_FORWARD_SCALE
        else:
            dense.wi_1.weight.data = dense.wi_1.weight / FEED_FORWARD_SCALE
        dense.wo.half()  # `transformers` loads it in fp32, which cannot use tensor cores
        dense.register_forward_hook(lambda _module, _inputs, output: output.float() * FEED_FORWARD_SCALE)  # if unpacked


def forward_t5(model: Any, steps: Sequence[Step], *, is_padded: bool = False) -> Tensor:
    """Return the (steps, vocabulary) next-token logits. Steps that have the same prompt must be adjacent."""
    groups = _group_by_prompt(steps)
    hidden, prompt_layout, bias = _embed_sequences(model.encoder, [prompt for prompt, _ in groups], is_padded)
    for attention, feed_forward in (block.layer for block in model.encoder.block):
        _add_self_attention(attention, hidden, prompt_layout, bias)
        _add_feed_forward(feed_forward, hidden)
    encoded = _apply_norm(model.encoder.final_layer_norm, hidden).float()  # (N, W)

    decoder_inputs = [(model.config.decoder_start_token_id, *continuation_prefix) for _, continuation_prefix in steps]
    hidden, layout, bias = _embed_sequences(model.decoder, decoder_inputs, is_padded)
    bias = bias + torch.full_like(bias, -torch.inf).triu(1)
    query_counts = [[1 + len(prefix) for _, prefix in prompt_steps] for _, prompt_steps in groups]
    attend_to_prompts = _build_cross_attention(encoded, prompt_layout, query_counts)
    for attention, cross_attention, feed_forward in (block.layer for block in model.decoder.block):
        _add_self_attention(attention, hidden, layout, bias)
        _add_cross_attention(cross_attention, hidden, attend_to_prompts)
        _add_feed_forward(feed_forward, hidden)
    hidden = _apply_norm(model.decoder.final_layer_norm, hidden.index_select(0, layout.last_rows))  # (steps, W)
    if model.config.scale_decoder_outputs:
        hidden = hidden * model.config.d_model**-0.5
    return model.lm_head(hidden).float()


def _group_by_prompt(steps: Sequence[Step]) -> list[tuple[Tokens, list[Step]]]:
    return [(prompt, list(prompt_steps)) for prompt, prompt_steps in groupby(steps, key=lambda step: step[0])]


def _embed_sequences(stack: Any, sequences: Sequence[Tokens], is_padded: bool) -> tuple[Tensor, SequenceLayout, Tensor]:
    """Return the concatenated embeddings, their layout, and the relative position bias that all layers use."""
    tokens = copy_to_device(list(chain.from_iterable(sequences)), stack.device)
    layout = SequenceLayout([len(sequence) for sequence in sequences], stack.device, is_padded, MASK_ALIGNMENT)
    bias = stack.block[0].layer[0].SelfAttention.compute_bias(layout.max_length, layout.max_length)
    bias = bias.contiguous() + layout.mask[:, None].to(bias.dtype) if is_padded else bias.float()
    return stack.embed_tokens(tokens).float(), layout, bias.contiguous()  # bias: (1 or sequences, H, length, length)


def _add_self_attention(layer: Any, hidden: Tensor, layout: SequenceLayout, bias: Tensor) -> None:
    attention, normed = layer.SelfAttention, _apply_norm(layer.layer_norm, hidden)
    projections = attention.q, attention.k, attention.v
    inputs = [projection(normed).view(len(hidden), attention.n_heads, -1) for projection in projections]
    if layout.is_padded:
        query, key, value = (layout.pad_rows(tensor).transpose(1, 2) for tensor in inputs)
        output = layout.unpad_rows(F.scaled_dot_product_attention(query, key, value, bias, scale=1.0).transpose(1, 2))
    else:
        outputs = []
        for rows in layout.slices:  # on a CPU, this is faster than the fused kernel
            query, key, value = (tensor[None, rows].transpose(1, 2) for tensor in inputs)  # (1, H, length, K)
            scores = (query.float() @ key.float().mT).add_(bias[..., : query.shape[2], : query.shape[2]])
            outputs.append((scores.softmax(dim=-1).to(value.dtype) @ value)[0].transpose(0, 1))
        output = torch.cat(outputs)
    hidden += attention.o(output.flatten(1))


def _build_cross_attention(
    encoded: Tensor, layout: SequenceLayout, query_counts: list[list[int]]
) -> Callable[[Tensor], Tensor]:
    """Return a function of (M, H, W) queries. `query_counts` has the decoder length of each step of each prompt."""

    def attend_by_step(query: Tensor) -> Tensor:
        prompts = [encoded[rows] for rows, counts in zip(layout.slices, query_counts, strict=True) for _ in counts]
        pairs = zip(query.split(list(chain.from_iterable(query_counts))), prompts, strict=True)
        return torch.cat([(step_query @ prompt.T).softmax(dim=-1) @ prompt for step_query, prompt in pairs])

    if not layout.is_padded:
        return attend_by_step
    query_layout = SequenceLayout([sum(counts) for counts in query_counts], encoded.device, is_padded=True)
    padded_prompts = layout.pad_rows(encoded)

    def attend_padded(query: Tensor) -> Tensor:
        padded_query = query_layout.pad_rows(query)
        scores = torch.baddbmm(layout.mask, padded_query.flatten(1, 2), padded_prompts.mT)
        return query_layout.unpad_rows(scores.softmax(dim=-1).bmm(padded_prompts).view(padded_query.shape))

    return attend_padded


def _add_cross_attention(layer: Any, hidden: Tensor, attend_to_prompts: Callable[[Tensor], Tensor]) -> None:
    """Apply the key and value weights to the M decoder tokens, which is equivalent to projecting N prompt tokens."""
    attention, normed = layer.EncDecAttention, _apply_norm(layer.layer_norm, hidden)
    weight_shape = attention.n_heads, -1, hidden.shape[1]
    query = attention.q(normed).view(len(hidden), attention.n_heads, -1).float()  # (M, H, K)
    context = attend_to_prompts(torch.einsum("mhk,hkw->mhw", query, attention.k.weight.view(weight_shape)))
    output = torch.einsum("mhw,hkw->mhk", context, attention.v.weight.view(weight_shape))
    hidden += attention.o(output.flatten(1).to(normed.dtype))


def _add_feed_forward(layer: Any, hidden: Tensor) -> None:
    dense, normed = layer.DenseReluDense, _apply_norm(layer.layer_norm, hidden)
    # T5 was trained with the tanh approximation. Exact GELU is 6x faster on a CPU, and differs by less than int8 error.
    gate = F.gelu(dense.wi_0(normed), approximate="none" if isinstance(dense.wo, Int8Linear) else "tanh")
    scale = FEED_FORWARD_SCALE if normed.dtype == torch.float16 else 1
    hidden.add_(dense.wo(gate.mul_(dense.wi_1(normed))), alpha=scale)


def _apply_norm(norm: Any, hidden: Tensor) -> Tensor:
    if hidden.is_cuda:  # only CUDA has a fused kernel
        normed = F.rms_norm(hidden, hidden.shape[-1:], eps=norm.variance_epsilon)
    else:
        mean_square = torch.linalg.vector_norm(hidden, dim=-1, keepdim=True) ** 2 / hidden.shape[-1]
        normed = hidden * (mean_square + norm.variance_epsilon).rsqrt()
    return normed.to(norm.weight.dtype).mul_(norm.weight)
