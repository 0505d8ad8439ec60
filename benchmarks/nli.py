"""The baseline bart-large-mnli, a model fine-tuned on natural language inference. Its outputs are cached."""

import math
from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from claimsift.store.cache import Cache

MODEL_NAME = "bart-large-mnli"
LABELS = ("REFUTES", "NOT_ENOUGH_INFO", "SUPPORTS")  # In the order of the model's logits.
PAIRS_PER_CACHE_ENTRY = 100
BATCH_SIZE = 4


def predict_probabilities(pairs: Sequence[tuple[str, str]], workdir: Path) -> np.ndarray:
    """Return the (pairs, `LABELS`) probabilities of (premise, hypothesis) pairs.

    A premise is truncated to fit the model's context of 1,024 tokens.
    """
    disk_cache = Cache(workdir / "cache")
    chunk_probabilities = []
    for start in range(0, len(pairs), PAIRS_PER_CACHE_ENTRY):
        chunk = pairs[start : start + PAIRS_PER_CACHE_ENTRY]
        arrays = disk_cache.extend_key(chunk, LABELS).get_or_build_arrays(MODEL_NAME, partial(_score_pairs, chunk))
        chunk_probabilities.append(arrays["probabilities"])
    return np.concatenate(chunk_probabilities)


@torch.inference_mode()
def _score_pairs(pairs: Sequence[tuple[str, str]]) -> dict[str, np.ndarray]:
    tokenizer, model = _load_model()
    probabilities = np.zeros((len(pairs), len(LABELS)), np.float32)
    indices_by_length = sorted(range(len(pairs)), key=lambda index: sum(map(len, pairs[index])))  # Minimizes padding.
    for batch_indices in np.array_split(indices_by_length, math.ceil(len(pairs) / BATCH_SIZE)):
        batch = [pairs[index] for index in batch_indices]
        inputs = tokenizer(batch, truncation="only_first", padding=True, return_tensors="pt")
        probabilities[batch_indices] = model(**inputs).logits.float().softmax(dim=-1)
    return {"probabilities": probabilities}


@cache
def _load_model() -> tuple[Any, Any]:
    model_id = f"facebook/{MODEL_NAME}"
    tokenizer = AutoTokenizer.from_pretrained(model_id)
    return tokenizer, AutoModelForSequenceClassification.from_pretrained(model_id, dtype=torch.bfloat16)
