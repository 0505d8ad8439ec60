"""int8 kernels for x86: matrix products through PyTorch's private oneDNN operators, and row quantization in Numba."""

import ctypes
import math
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit
from torch import Tensor

MAX_ROTATION_SIZE, ZERO_POINT, MIN_SCALE = 256, 128, 1e-20
# float32 bit patterns: all bits but the sign, infinity (NaN patterns are greater), and the lowest bit that bf16 keeps.
MAGNITUDE_BITS, INFINITY_BITS, BF16_BIT = 0x7FFFFFFF, 0x7F800000, 0x10000


class PackedMatrix(NamedTuple):
    packed: Tensor  # in the memory layout of this CPU's kernel
    scales: Tensor  # by row
    zero_points: Tensor


class PackedLayout:
    """This CPU's memory layout for one matrix shape. Copying packed bytes is 20 times as fast as packing."""

    def __init__(self, row_count: int, column_count: int) -> None:
        generator, shapes = torch.Generator().manual_seed(0), ((row_count, 1), (1, column_count))
        column, row = (torch.randint(32, shape, generator=generator).char() for shape in shapes)
        self._template = pack_matrix(column - row, torch.ones(row_count))
        self.checksum = zlib.crc32(view_bytes(self._template.packed).numpy().data)

    def restore_matrix(self, packed_bytes: Tensor, scales: Tensor) -> PackedMatrix:
        matrix = PackedMatrix(self._template.packed.clone(), scales.clone(), self._template.zero_points)
        view_bytes(matrix.packed).copy_(packed_bytes)
        return matrix


def has_avx() -> bool:
    return torch.backends.cpu.get_cpu_capability().startswith("AVX")


@cache
def is_int8_available() -> bool:
    """Test the operators, since they are private and may change between torch versions."""
    try:
        return has_avx() and _is_product_exact(63) and PackedLayout(64, 64).checksum > 0
    except (AttributeError, RuntimeError, TypeError):
        return False


@cache
def get_weight_limit() -> int:
    """Return the largest weight magnitude. Without VNNI, sums have 16 bits and overflow unless weights have 7."""
    return 127 if _is_product_exact(127) else 63


def pack_matrix(weight: Tensor, scales: Tensor) -> PackedMatrix:
    zero_points = torch.zeros(len(scales), dtype=torch.long)
    return PackedMatrix(torch.ops.onednn.qlinear_prepack(weight, None), scales, zero_points)


def multiply_int8(rows: Tensor, matrix: PackedMatrix, dtype: torch.dtype) -> Tensor:
    """Multiply uint8 `rows` by `matrix`. Signed rows would select a kernel that is thousands of times slower."""
    return torch.ops.onednn.qlinear_pointwise(rows, 1.0, ZERO_POINT, *matrix, None, 1.0, 0, dtype, "none", [], "")


def view_bytes(packed: Tensor) -> Tensor:
    """Return a uint8 view, which is valid only while `packed` is referenced."""
    memory = (ctypes.c_uint8 * torch.ops.mkldnn._nbytes(packed)).from_address(torch.ops.mkldnn.data_ptr(packed))
    return torch.frombuffer(memory, dtype=torch.uint8)


def _is_product_exact(weight: int) -> bool:
    matrix = pack_matrix(torch.full((64, 64), weight, dtype=torch.int8), torch.ones(64))
    product = multiply_int8(torch.full((64, 64), 255, dtype=torch.uint8), matrix, torch.float32)
    return bool((product == 64 * 127 * weight).all())


def get_rotation_size(channel_count: int) -> int:
    """Return the Hadamard block size. The unnormalized rotation multiplies dot products by this factor."""
    return math.gcd(channel_count, MAX_ROTATION_SIZE)


def quantize_rows(rows: Tensor, channel_scales: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """Scale, rotate and quantize bf16 or fp32 `rows`. Return bytes within `limit` of `ZERO_POINT`, and row scales."""
    bits = rows.contiguous().view(torch.uint16 if rows.dtype == torch.bfloat16 else torch.uint32)
    output, scales = torch.empty(rows.shape, dtype=torch.uint8), torch.empty(len(rows))
    pass_count = get_rotation_size(rows.shape[1]).bit_length() - 1
    _quantize_rows(bits.numpy(), channel_scales.numpy(), pass_count, limit, output.numpy(), scales.numpy())
    return output, scales


def _compile_kernel(function: Callable[..., Any]) -> Any:
    kernel = njit(function, nogil=True, error_model="numpy")
    with suppress(RuntimeError):  # no cache directory is writable
        kernel.enable_caching()
    return kernel


@_compile_kernel
def _quantize_rows(
    bits: np.ndarray, channel_scales: np.ndarray, pass_count: int, limit: int, output: np.ndarray, scales: np.ndarray
) -> None:
    """Process one row at a time, so that it stays in the CPU cache."""
    row, buffer = np.empty_like(channel_scales), np.empty_like(channel_scales)
    for index in range(len(bits)):
        _scale_channels(bits[index], channel_scales, row)
        for _ in range(pass_count):
            _apply_butterfly(row, buffer)
            row, buffer = buffer, row
        scales[index] = _compute_row_scale(row.view(np.int32), limit)
        _round_row(row, np.float32(1) / scales[index], output[index])


@_compile_kernel
def _scale_channels(bits: np.ndarray, channel_scales: np.ndarray, row: np.ndarray) -> None:
    shift = 32 - 8 * bits.itemsize  # a bf16 is the upper half of a float32
    for channel in range(len(row)):
        row[channel] = np.uint32(bits[channel] << shift).view(np.float32) * channel_scales[channel]


@_compile_kernel
def _apply_butterfly(row: np.ndarray, output: np.ndarray) -> None:
    """One pass of the fast Hadamard transform: the sums of adjacent pairs, then their differences."""
    half = len(row) // 2
    for pair in range(half):
        output[pair] = row[2 * pair] + row[2 * pair + 1]
        output[half + pair] = row[2 * pair] - row[2 * pair + 1]


@_compile_kernel
def _compute_row_scale(bits: np.ndarray, limit: int) -> np.float32:
    """Return max(abs(row)) / `limit`, rounded up to a bf16 value. Comparing bits vectorizes and preserves NaN."""
    max_bits = np.int32(0)
    for channel in range(len(bits)):
        max_bits = max(max_bits, np.int32(bits[channel] & MAGNITUDE_BITS))
    max_bits = min(max_bits, np.int32(INFINITY_BITS))
    scale = np.float32(np.int32(max_bits).view(np.float32) / limit + MIN_SCALE)
    return np.uint32((scale.view(np.uint32) + BF16_BIT - 1) // BF16_BIT * BF16_BIT).view(np.float32)


@_compile_kernel
def _round_row(row: np.ndarray, inverse_scale: np.float32, output: np.ndarray) -> None:
    for channel in range(len(row)):
        output[channel] = np.int32(row[channel] * inverse_scale + np.float32(ZERO_POINT + 0.5))
