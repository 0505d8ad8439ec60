"""int8 quantization of linear layers for a CPU, and the disk cache of quantized weights.

A few activation channels are 100 times as large as the rest, so two exact changes of basis precede quantization:
per-channel scaling (SmoothQuant), then a blockwise Hadamard rotation (QuaRot). Each token has a separate scale, so its
result is independent of the batch.
"""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import constants
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from ...errors import InputError
from ...file_io import compute_hash, open_atomic_path
from ...progress import logger
from . import hardware, hub, kernels

ACTIVATION_LIMIT = 127
SHARED_INPUT_NAMES = ({"q_proj", "k_proj", "v_proj"}, {"gate_proj", "up_proj"}, {"q", "k", "v"}, {"wi_0", "wi_1"})
MIN_CACHED_WEIGHT_COUNT = 200_000_000  # a smaller model is quantized in about a second


class ProjectionGroup:
    """Linear layers with the same input, which is therefore rotated and quantized once."""

    def __init__(self, layers: Sequence[Any]) -> None:
        self._weights = [(layer.weight if type(layer) is nn.Linear else layer.weight.T).detach() for layer in layers]
        self.shapes, self.in_features = [weight.shape for weight in self._weights], self._weights[0].shape[1]
        self._biases = [layer.bias for layer in layers]
        self.matrices: list[kernels.PackedMatrix] = []
        self._cached_input: tuple[Tensor, Tensor, Tensor] | None = None  # until every layer has read it
        self._pending_count = 0

    def project_input(self, hidden: Tensor, layer_index: int) -> Tensor:
        self.quantize_weights(hidden)
        if self._cached_input is None or self._cached_input[0] is not hidden:
            quantized, scales = kernels.quantize_rows(hidden.flatten(0, -2), self.smoothing, ACTIVATION_LIMIT)
            self._cached_input = hidden, quantized, scales.to(hidden.dtype)[:, None]
            self._pending_count = len(self.matrices)
        _, quantized, scales = self._cached_input
        self._pending_count -= 1
        if not self._pending_count:
            self._cached_input = None
        output = kernels.multiply_int8(quantized, self.matrices[layer_index], hidden.dtype).mul_(scales)
        bias = self._biases[layer_index]
        return (output if bias is None else output.add_(bias)).view(*hidden.shape[:-1], -1)

    def quantize_weights(self, sample: Tensor) -> None:
        """Compute SmoothQuant scales from the activations `sample` and quantize the weights, unless already done."""
        if self.matrices:
            return
        activation = nn.functional.normalize(sample.flatten(0, -2).float()).square().mean(0)  # mean square by channel
        weight = torch.stack([rows[::8].to(sample.dtype).float().square().mean(0) for rows in self._weights]).mean(0)
        smoothing = ((weight + 1e-3 * weight.mean()) / (activation + 1e-3 * activation.mean() + 1e-20)) ** 0.25
        self.set_matrices(smoothing, [_quantize_matrix(rows.to(sample.dtype), smoothing) for rows in self._weights])

    def set_matrices(self, smoothing: Tensor, matrices: list[kernels.PackedMatrix]) -> None:
        self.smoothing, self.matrices, self._weights = smoothing, matrices, []


class Int8Linear(nn.Module):
    weight = None  # T5's feed-forward layer reads this attribute

    def __init__(self, group: ProjectionGroup, layer_index: int) -> None:
        super().__init__()
        self._group, self._layer_index = group, layer_index

    def forward(self, hidden: Tensor) -> Tensor:
        return self._group.project_input(hidden, self._layer_index)


def replace_linear_layers(model: nn.Module, excluded: Collection[nn.Module] = ()) -> list[ProjectionGroup]:
    """Replace the linear layers that are not in `excluded` with int8 layers, which calibrate on their first input."""
    groups = []
    for parent in list(model.modules()):
        layers = {name: child for name, child in parent.named_children() if _is_linear(child) and child not in excluded}
        name_sets = [names for names in SHARED_INPUT_NAMES if names <= layers.keys()]
        name_sets += [{name} for name in sorted(layers.keys() - set().union(*name_sets))]
        for names in map(sorted, name_sets):
            groups.append(ProjectionGroup([layers[name] for name in names]))
            for layer_index, name in enumerate(names):
                setattr(parent, name, Int8Linear(groups[-1], layer_index))
    return groups


def load_or_calibrate(groups: Sequence[ProjectionGroup], calibrate: Callable[[], None], model: Path, key: str) -> None:
    """Load the quantized weights of `groups` from disk, or call `calibrate` and save them. `key` identifies the code.

    The file is in the Hugging Face cache, since there may be many work directories, on slow drives.
    """
    shapes = [shape for group in groups for shape in group.shapes]
    if sum(shape.numel() for shape in shapes) < MIN_CACHED_WEIGHT_COUNT:
        calibrate()
        return
    layouts = {shape: kernels.PackedLayout(*shape) for shape in sorted(set(shapes))}
    cpu_key = hardware.get_device_name(), kernels.get_weight_limit(), [layout.checksum for layout in layouts.values()]
    file_name = f"{compute_hash(key, hub.compute_model_hash(model), cpu_key)}.safetensors"
    path = Path(constants.HF_ASSETS_CACHE, "claimsift", compute_hash(str(model.resolve())), file_name)
    try:
        tensors = load_file(path)  # memory-mapped
    except (OSError, SafetensorError):  # missing or truncated
        calibrate()
        _save_weights(groups, path)
        return
    for index, group in enumerate(groups):
        matrices = [
            layouts[shape].restore_matrix(tensors[f"{index}.{layer}.packed"], tensors[f"{index}.{layer}.scales"])
            for layer, shape in enumerate(group.shapes)
        ]
        group.set_matrices(tensors[f"{index}.smoothing"].clone(), matrices)


def _save_weights(groups: Sequence[ProjectionGroup], path: Path) -> None:
    """Write `path`, and delete the model's other cache files."""
    tensors = {}
    for index, group in enumerate(groups):
        tensors[f"{index}.smoothing"] = group.smoothing
        for layer, matrix in enumerate(group.matrices):
            tensors[f"{index}.{layer}.packed"] = kernels.view_bytes(matrix.packed)
            tensors[f"{index}.{layer}.scales"] = matrix.scales
    try:
        for stale_path in path.parent.glob("[!.]*.safetensors"):
            stale_path.unlink(missing_ok=True)
        with open_atomic_path(path) as temporary_path:
            save_file(tensors, temporary_path)
    except (OSError, InputError, SafetensorError):
        logger.warning(f"{path.parent} is not writable, so the weights will be quantized again at the next load.")


def _is_linear(layer: nn.Module) -> bool:
    return type(layer) is nn.Linear or type(layer).__name__ == "Conv1D"  # GPT-2's linear layer, with transposed weights


def _quantize_matrix(weight: Tensor, smoothing: Tensor) -> kernels.PackedMatrix:
    quantized, scales = kernels.quantize_rows(weight, 1 / smoothing, kernels.get_weight_limit())
    signed = quantized.sub_(kernels.ZERO_POINT).view(torch.int8)
    return kernels.pack_matrix(signed, scales / kernels.get_rotation_size(len(smoothing)))
