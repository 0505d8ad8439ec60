"""Training, serialization and inference of `Reranker` models."""

from collections.abc import Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...config import RetrievalSettings
from ...distributed import get_device
from ...errors import InputError
from ..storage import ArrayDict
from .features import RerankerInputs
from .model import Reranker

EARLY_STOPPING_PATIENCE, BATCH_SIZE, WEIGHT_DECAY = 3, 16, 0.1


def compute_loss(logits: Tensor, targets: Tensor, listwise_weight: float) -> Tensor:
    """Return the mean over claims of a listwise ranking loss plus a pointwise loss that calibrates the logits."""
    listwise = -(logits.log_softmax(dim=1) * targets).sum()
    return (listwise_weight * listwise + F.binary_cross_entropy_with_logits(logits, targets, reduction="sum")) / len(
        targets
    )


def train_model(
    inputs: RerankerInputs, gold: np.ndarray, is_validation: np.ndarray, settings: RetrievalSettings, seed: int
) -> ArrayDict:
    """Return the state dict with the lowest validation loss, plus "losses": (epochs, 2), train and validation."""
    torch.manual_seed(seed)
    tensors, targets = _to_tensors(inputs), torch.from_numpy(gold).float().to(_get_device())
    train_indices = torch.from_numpy(np.flatnonzero(~is_validation))
    validation_indices = torch.from_numpy(np.flatnonzero(is_validation))
    model = Reranker(settings.width, settings.depth, *(array.shape[-1] for array in inputs[:-1])).to(_get_device())
    features = tensors[0][tensors[-1]]  # without padding
    model.mean, model.std = features.mean(dim=0), features.std(dim=0) + 1e-3

    optimizer = torch.optim.AdamW(model.parameters(), settings.learning_rate, weight_decay=WEIGHT_DECAY, fused=True)
    step_count = settings.epochs * len(train_indices.split(BATCH_SIZE))
    scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, settings.learning_rate, step_count, pct_start=0.2)
    scaler = torch.GradScaler(enabled=targets.is_cuda)

    def compute_batch_loss(indices: Tensor) -> Tensor:
        with torch.autocast("cuda", torch.float16, enabled=targets.is_cuda):
            logits = model(*(tensor[indices] for tensor in tensors))
        return compute_loss(logits, targets[indices], settings.listwise_weight)

    losses, best_state, best_epoch, best_loss = [], None, 0, np.inf
    for epoch in range(settings.epochs):
        model.train()
        total_loss = 0.0
        for batch in train_indices[torch.randperm(len(train_indices))].split(BATCH_SIZE):
            batch_loss = compute_batch_loss(batch)
            optimizer.zero_grad()
            scaler.scale(batch_loss).backward()
            scaler.step(optimizer)
            scaler.update()
            scheduler.step()
            total_loss += batch_loss.item() * len(batch)

        model.eval()
        with torch.no_grad():
            validation_loss = compute_batch_loss(validation_indices).item()
        losses.append((total_loss / len(train_indices), validation_loss))
        if validation_loss < best_loss:  # False for NaN
            best_state, best_epoch, best_loss = deepcopy(model.state_dict()), epoch, validation_loss
        elif epoch - best_epoch >= EARLY_STOPPING_PATIENCE:
            break

    if best_state is None:
        raise InputError(f"Reranker validation loss was never finite. Lower learning_rate={settings.learning_rate}.")
    arrays = {name: tensor.cpu().numpy() for name, tensor in best_state.items()}
    return arrays | {"losses": np.array([pair for pair in losses if np.isfinite(pair).all()])}


def load_model(arrays: ArrayDict, prefix: str) -> Reranker:
    """Restore a model from the result of `train_model`, stored in `arrays` with `prefix` before each name."""
    model = Reranker(*arrays[f"{prefix}sizes"].tolist())
    model.load_state_dict({name: torch.tensor(arrays[prefix + name]) for name in model.state_dict()})
    return model.to(_get_device()).eval()


@torch.no_grad()
def predict_probabilities(models: Sequence[Reranker], inputs: RerankerInputs) -> np.ndarray:
    """Return the mean probability over `models`, (claims, candidates)."""
    means = []
    for batch in zip(*(tensor.split(32) for tensor in _to_tensors(inputs)), strict=True):
        means.append(torch.stack([model(*batch).sigmoid() for model in models]).mean(dim=0))
    return torch.cat(means).cpu().numpy()


def _get_device() -> torch.device:
    return (
        get_device() if get_device().type == "cuda" else torch.device("cpu")
    )  # MPS gives no speedup at this model size


def _to_tensors(inputs: RerankerInputs) -> list[Tensor]:
    return [torch.from_numpy(array).to(_get_device()) for array in inputs]
