"""The engine's base class: the self-check of the packed forward pass, and recovery from out-of-memory errors."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...errors import GPUMemoryError
from ...progress import logger
from ..scoring import Step, Tokens

MIN_BATCH_TOKENS = 32
# Limits on the relative error of packed logits against unpacked logits.
FP32_TOLERANCE, LOW_PRECISION_TOLERANCE = 0.002, 0.25
FREQUENT_TOKEN_COUNT = 8000  # tokenizers assign the lowest ids to the most frequent tokens


class Engine(ABC):
    CPU_BATCH_TOKENS: int
    GPU_BATCH_TOKENS: int

    def __init__(self, model: Any) -> None:
        self.model, self.is_packing, self.is_on_gpu = model, False, model.device.type != "cpu"
        self.max_batch_tokens = self.GPU_BATCH_TOKENS if self.is_on_gpu else self.CPU_BATCH_TOKENS

    def compute_next_token_logits(self, steps: Collection[Step]) -> Iterator[tuple[list[Step], Tensor]]:
        """Yield batches of the distinct `steps`, in any order, with their (steps, vocabulary) logits on the device.

        All scoring passes through this method. An out-of-memory error halves `max_batch_tokens`, or raises
        `GPUMemoryError` if the batch cannot shrink.
        """
        pending_steps = set(steps)
        while pending_steps:
            sorted_steps = sorted(pending_steps)
            unpacked = (([step], self.forward_unpacked(step)[None]) for step in sorted_steps)
            try:
                for batch, logits in self.forward_packed(sorted_steps) if self.is_packing else unpacked:
                    pending_steps.difference_update(batch)
                    yield batch, logits
            except torch.OutOfMemoryError:
                if self.max_batch_tokens <= MIN_BATCH_TOKENS or not self.is_packing:
                    raise GPUMemoryError(
                        "The GPU ran out of memory. Choose a smaller --model or a lower --max-prompt-tokens."
                    ) from None
                self.max_batch_tokens //= 2

    def collect_logits(self, steps: Sequence[Step]) -> Tensor:
        """Return the (steps, vocabulary) logits on the CPU, in the order of `steps`."""
        rows: dict[Step, Tensor] = {}
        for batch, logits in self.compute_next_token_logits(steps):
            rows.update(zip(batch, logits.cpu(), strict=True))
        return torch.stack([rows[step] for step in steps])

    def select_forward_path(self, tolerance: float) -> None:
        """Enable packing if it reproduces the logits of `transformers` within the relative error `tolerance`."""
        if not self.is_packable():
            return
        first, second = sample_random_prompts(self.model, prompt_count=2, length=8)
        steps: list[Step] = sorted([(first, ()), (first[:4] + second[4:], ())])
        expected = self.forward_unpacked(steps[-1])
        self.set_packing(True)
        try:
            actual = torch.cat([logits for _, logits in self.forward_packed(steps)])[-1]
            is_accurate = compute_relative_error(actual, expected) <= tolerance  # False if the error is NaN
        except (AttributeError, TypeError, NotImplementedError):  # the packed path does not support these layers
            is_accurate = False
        if not is_accurate:
            logger.warning(
                f"Packing changes this {self.model.config.model_type} model's logits, so its batch size is 1."
            )
            self.set_packing(False)

    def set_packing(self, is_packing: bool) -> None:
        self.is_packing = is_packing

    @abstractmethod
    def is_packable(self) -> bool:
        """Return whether the packed forward pass supports the model's architecture."""

    @abstractmethod
    def forward_packed(self, steps: Sequence[Step]) -> Iterator[tuple[list[Step], Tensor]]:
        """Yield the logits of the sorted `steps`, in batches of about `max_batch_tokens` tokens."""

    @abstractmethod
    def forward_unpacked(self, step: Step) -> Tensor:
        """Return the logits of `step`, computed by the forward pass of `transformers`."""


def compute_relative_error(actual: Tensor, expected: Tensor) -> float:
    return float((actual - expected).std() / expected.std())


def sample_random_prompts(model: Any, *, prompt_count: int, length: int) -> list[Tokens]:
    """Return seeded random token ids, so that calibration and the self-check depend on no text."""
    id_limit = min(FREQUENT_TOKEN_COUNT, model.get_input_embeddings().num_embeddings)
    token_ids = torch.randint(id_limit, (prompt_count, length), generator=torch.Generator().manual_seed(0))
    return [tuple(row) for row in token_ids.tolist()]
