import numpy as np
import pytest
import torch
from scipy.linalg import hadamard

from claimsift.icl.engine.kernels import ZERO_POINT, get_rotation_size, quantize_rows


def compute_reference_rotation(rows):
    """Multiply each block by a Hadamard matrix, and interleave the blocks' channels as the kernel does."""
    block_size = get_rotation_size(rows.shape[1])
    return (rows.view(len(rows), -1, block_size) @ torch.tensor(hadamard(block_size, np.float64))).mT.flatten(1)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(("channel_count", "limit"), [(1, 127), (7, 127), (24, 63), (576, 127), (2816, 63)])
def test_quantize_rows_rounds_reference_rotation_to_nearest(channel_count, limit, dtype):
    torch.manual_seed(channel_count)
    rows = (torch.randn(channel_count, 9) * torch.logspace(-6, 6, 9)).T.to(dtype)
    channel_scales = torch.rand(channel_count) + 0.1
    quantized, scales = quantize_rows(rows, channel_scales, limit)
    actual = quantized.double() - ZERO_POINT
    expected = compute_reference_rotation(rows.double().contiguous() * channel_scales) / scales[:, None]
    assert (actual - expected).abs().max() < 0.501
    assert set(actual.abs().amax(1).tolist()) <= {limit - 1, limit}
    assert torch.equal(scales.bfloat16().float(), scales)


def test_quantize_rows_preserves_nan_with_all_bits_set():
    rows = torch.full((1, 64), -1, dtype=torch.int32).view(torch.float32)
    _, scales = quantize_rows(rows, torch.ones(64), 127)
    assert not scales.isfinite().any()


def test_quantize_rows_maps_zeros_to_zero_point():
    quantized, scales = quantize_rows(torch.zeros(1, 64), torch.ones(64), 127)
    assert (quantized == ZERO_POINT).all()
    assert scales.isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf])
def test_quantize_rows_propagates_non_finite_value_to_its_row_only(value, dtype):
    rows = torch.ones(3, 64, dtype=dtype)
    rows[1, 5] = value
    _, scales = quantize_rows(rows, torch.ones(64), 127)
    assert scales.isfinite().tolist() == [True, False, True]
