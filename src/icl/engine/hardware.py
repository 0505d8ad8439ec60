"""Precision selection for the current device, and asynchronous copies between host and device."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor

from ...distributed import get_device
from ...errors import InputError
from ...progress import log_warning_once
from ..scoring import Step
from . import hub, kernels

GPU_MEMORY_LIMIT = 12e9  # bytes, for all models together
MEMORY_PARTITIONS = 3  # the decoder's weights, the encoder-decoder's weights, and activations
MASK_ALIGNMENT = 8  # SDPA's memory-efficient kernel copies a mask whose rows are not a multiple of this length
FLOAT_DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def get_device_name() -> str:
    if get_device().type == "cuda":
        return torch.cuda.get_device_name(get_device())
    return "Apple GPU" if get_device().type == "mps" else f"CPU ({torch.backends.cpu.get_cpu_capability()})"


def resolve_precision(precision: str, model: str | Path) -> str:
    """Replace "auto" with the fastest precision for `model`. Raise `InputError` if the device lacks `precision`."""
    is_cuda = get_device().type == "cuda"
    if precision == "int8" and (is_cuda or not kernels.is_int8_available()):
        raise InputError(f"--precision int8 is not available on {get_device_name()}. Choose auto, nf4, fp16 or fp32.")
    if precision == "bf16" and is_cuda and get_compute_dtype("nf4") != torch.bfloat16:
        raise InputError(f"--precision bf16 is not available on {get_device_name()}. Choose auto, nf4, fp16 or fp32.")
    if precision != "auto":
        return precision
    if is_cuda:  # NF4 dequantizes the weights for every product, so it saves memory but is slower than fp16
        memory_limit = min(GPU_MEMORY_LIMIT, torch.cuda.get_device_properties(get_device()).total_memory)
        fp16_bytes = torch.float16.itemsize * hub.count_parameters(hub.locate_model(str(model), require_weights=False))
        return "fp16" if fp16_bytes <= memory_limit / MEMORY_PARTITIONS else "nf4"
    if get_device().type == "mps":
        return "fp16"
    if kernels.is_int8_available():
        return "int8"
    if kernels.has_avx():
        log_warning_once(
            f"The int8 operators of torch {torch.__version__} failed, so --precision auto is the slower fp32."
        )
    return "fp32"


def get_compute_dtype(precision: str) -> torch.dtype:
    """Return the dtype of activations. For quantized weights it is the narrowest that the device supports natively."""
    if precision in FLOAT_DTYPES:
        return FLOAT_DTYPES[precision]
    if get_device().type == "cuda":  # torch.cuda.is_bf16_supported() is also true for emulation
        return torch.bfloat16 if torch.cuda.get_device_capability(get_device())[0] >= 8 else torch.float16
    return torch.bfloat16 if has_cpu_bf16() else torch.float32


def has_cpu_bf16() -> bool:
    """Check the instruction set too: oneDNN emulates bf16 from Skylake to Ice Lake, at half the speed of fp32."""
    has_instructions = getattr(torch.cpu, "_is_avx512_bf16_supported", bool)
    is_enabled = getattr(torch.ops.mkldnn, "_is_mkldnn_bf16_supported", bool)
    return bool(kernels.is_int8_available() and has_instructions() and is_enabled())


def copy_to_device(values: Sequence[int], target: torch.device) -> Tensor:
    """Return `values` as a tensor on `target`. A copy from pinned memory does not wait for queued CUDA kernels."""
    is_pinned = target.type == "cuda" and torch.cuda.is_available()
    return torch.tensor(values, pin_memory=is_pinned).to(target, non_blocking=is_pinned)


def copy_to_host(batches: Iterable[tuple[list[Step], Tensor]]) -> Iterator[tuple[list[Step], Tensor]]:
    """Yield `batches` on the CPU. A CUDA batch is awaited only after the next is queued, so the GPU is never idle."""
    pending: list[tuple[list[Step], Tensor]] = []
    previous_event = None
    for steps, tensor in batches:
        if not tensor.is_cuda:
            yield steps, tensor.cpu()
            continue
        pending.append((steps, tensor.to("cpu", non_blocking=True)))
        event = torch.cuda.current_stream(tensor.device).record_event()
        if previous_event is not None:
            previous_event.synchronize()
            yield pending.pop(0)
        previous_event = event
    if previous_event is not None:
        previous_event.synchronize()
        yield pending.pop()


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple
