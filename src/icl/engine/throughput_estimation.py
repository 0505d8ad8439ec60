"""Estimate a model's throughput on this device from its configuration and a microbenchmark, without its weights."""

from collections.abc import Callable
from timeit import repeat

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from . import hardware, hub
from .quantization import Int8Linear, ProjectionGroup

CPU_ROW_COUNT, GPU_ROW_COUNT, HEAD_SIZE, KEY_COUNT = 256, 2048, 64, 1024
NF4_SLOWDOWN = 1.5  # its weights are dequantized for every product
ENCODER_DECODER_SLOWDOWN = 1.3  # for the decoder step


@torch.inference_mode()
def estimate_seconds_per_token(model: str, precision: str, prompt_length: float) -> float:
    """Estimate the seconds for each token of `model` at a resolved `precision`, in prompts of `prompt_length`."""
    config = hub.load_config(hub.locate_model(model, require_weights=False))
    hidden_size = config.hidden_size
    intermediate_size = getattr(config, "intermediate_size", getattr(config, "d_ff", 0)) or 3 * hidden_size
    device, dtype = hardware.get_device(), hardware.get_compute_dtype(precision)
    row_count = CPU_ROW_COUNT if device.type == "cpu" else GPU_ROW_COUNT

    hidden = torch.ones(row_count, hidden_size, device=device, dtype=dtype)
    linear = nn.Linear(hidden_size, 2 * hidden_size).to(device, dtype)
    layer = Int8Linear(ProjectionGroup([linear]), 0) if precision == "int8" else linear
    weight_seconds = _measure_seconds(lambda: layer(hidden)) / linear.weight.numel()
    weight_seconds *= NF4_SLOWDOWN if precision == "nf4" else 1

    head_count = max(1, hidden_size // HEAD_SIZE)
    queries, keys = (hidden.new_ones(1, head_count, length, HEAD_SIZE) for length in (row_count, KEY_COUNT))
    key_seconds = _measure_seconds(lambda: scaled_dot_product_attention(queries, keys, keys)) / KEY_COUNT

    weight_count = hidden_size * (4 * hidden_size + 3 * intermediate_size)
    layer_seconds = weight_count * weight_seconds + prompt_length * key_seconds
    slowdown = ENCODER_DECODER_SLOWDOWN if getattr(config, "is_encoder_decoder", False) else 1
    return float(config.num_hidden_layers * layer_seconds * slowdown / row_count)


def _measure_seconds(operation: Callable[[], Tensor]) -> float:
    """Return the minimum time of five calls. Reading an element synchronizes with a GPU."""
    return min(repeat(lambda: float(operation().flatten()[0]), number=1, repeat=5))
