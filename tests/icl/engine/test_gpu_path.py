"""Fake CUDA tensors detect a wrong device or dtype without a GPU."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from claimsift.icl.engine import hub
from claimsift.icl.engine.loading import load_engine
from claimsift.retrieval.reranker import training
from claimsift.retrieval.reranker.model import Reranker

STEPS = [((5, 6, 7, 8), ()), ((5, 6, 7, 8), (3,)), ((5, 6, 9), ())]
DRIVER_METHODS = ("__getitem__", "__setitem__", "contiguous", "__invert__")


class NoDriverMode(TorchFunctionMode):
    """Runs `DRIVER_METHODS` on the CPU, since they call the CUDA driver even for a fake tensor."""

    def __torch_function__(self, function, types, arguments=(), options=None):
        if function.__name__ not in DRIVER_METHODS or not arguments[0].is_cuda:
            return function(*arguments, **options or {})
        result = function(*tree_map_only(torch.Tensor, lambda tensor: create_empty_like(tensor, "cpu"), arguments))
        return None if result is None else create_empty_like(result, "cuda")


class KernelCounter(TorchDispatchMode):
    """Counts the CUDA operations that are not views."""

    count = 0

    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **options or {})
        if isinstance(result, torch.Tensor) and result.is_cuda and not operation.is_view:
            self.count += 1
        return result


def create_empty_like(tensor, device):
    return torch.empty(tensor.shape, dtype=tensor.dtype, device=device)


def move_to_fake_cuda(model):
    for module in model.modules():
        for tensors in (module._parameters, module._buffers):
            for name, tensor in tensors.items():
                if tensor is not None:
                    tensors[name] = create_empty_like(tensor, "cuda")


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("model_fixture", ["tiny_model", "small_t5_model"])
def test_forward_packed_kernel_count_is_independent_of_prompt_count(model_fixture, precision, request):
    engine = load_engine(hub.locate_model(str(request.getfixturevalue(model_fixture)), require_weights=True), precision)
    kernel_counts = []
    with FakeTensorMode(allow_non_fake_inputs=True), NoDriverMode():
        move_to_fake_cuda(engine.model)
        for steps in (STEPS, STEPS + [((9, token, 5), ()) for token in range(10, 40)]):
            with KernelCounter() as counter:
                [(batch, logits)] = type(engine)(engine.model).forward_packed(steps)
            kernel_counts.append(counter.count)
    assert sorted(batch) == steps
    assert logits.shape == (33, engine.model.config.vocab_size)
    assert logits.is_cuda
    assert kernel_counts[0] > 0
    assert kernel_counts[1] == kernel_counts[0]


def test_reranker_loss_runs_on_fake_cuda_tensors():
    model = Reranker(8, 1, 5, 3, 2, 2)
    with FakeTensorMode(allow_non_fake_inputs=True), NoDriverMode(), torch.device("cuda"):
        move_to_fake_cuda(model)
        inputs = [torch.empty(2, *shape) for shape in ((4, 5), (4, 6, 3), (6, 2), (4, 4, 2))]
        loss = training.compute_loss(model(*inputs, torch.ones(2, 4, dtype=torch.bool)), torch.ones(2, 4), 1.0)
    assert loss.shape == ()
    assert loss.is_cuda


def test_gpu_check_passes_on_small_shapes():
    command = [sys.executable, "-m", "benchmarks.gpu_check", "--small"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    assert table.count("passed") >= 12
