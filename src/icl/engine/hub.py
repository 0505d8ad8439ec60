"""Locate a model's files in a directory or in the Hugging Face cache, and download them if they are missing."""

import json
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager, nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download
from huggingface_hub.errors import GatedRepoError, LocalEntryNotFoundError
from huggingface_hub.utils import disable_progress_bars
from safetensors import SafetensorError

from ...errors import InputError
from ...file_io import compute_file_hash, compute_hash
from ...progress import is_quiet, logger

TOKENIZER_PATTERNS, WEIGHT_PATTERNS = ["*.json", "*.txt", "*.model", "*.jinja"], ["model*.safetensors"]
# A cached snapshot must have those of these files that its repository has. `transformers` skips unrelated files.
REQUIRED_PATTERNS = ["config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"]
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json")
RETRY_DELAYS = (5, 20, 60)  # seconds, after HTTP 429


def locate_model(model: str, *, require_weights: bool) -> Path:
    """Return the directory with the tokenizer of `model`, and its weights if `require_weights` is set."""
    directory = Path(model).expanduser()
    if not directory.is_dir():
        try:
            directory = _find_cached_snapshot(model, require_weights) or _download_snapshot(model, require_weights)
        except Exception as error:  # huggingface_hub also propagates its HTTP client's exceptions
            hint = "Check its name and the network, or set --model to a local directory."
            if isinstance(error, GatedRepoError):
                hint = "It is gated: accept its terms on Hugging Face, then run `hf auth login` or set HF_TOKEN."
            elif _is_rate_limited(error):
                hint = "Hugging Face rate-limits this client (HTTP 429). Retry later, or set HF_TOKEN."
            raise InputError(
                f"The model {model} is not a directory and could not be downloaded ({_get_first_line(error)}). {hint}"
            ) from error
    if not _is_complete(directory, require_weights):
        raise InputError(
            f"{directory}: lacks config.json, a tokenizer or model.safetensors. "
            "Set --model to a directory that save_pretrained wrote."
        )
    return directory


@contextmanager
def convert_load_errors(directory: Path) -> Iterator[None]:
    """Convert the exceptions from reading the model in `directory` to `InputError`."""
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        raise InputError(
            f"{directory}: cannot be loaded ({_get_first_line(error)}). "
            "Set --model to a complete language model that needs no custom code."
        ) from error


def load_config(directory: Path) -> Any:
    """Return the model's configuration; for a multimodal model, that of its language model."""
    from transformers import AutoConfig

    with convert_load_errors(directory):
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        generative_suffixes = ("ForCausalLM", "LMHeadModel", "ForConditionalGeneration")
        if not all(name.endswith(generative_suffixes) for name in config.architectures or ()):
            raise ValueError(f"architectures={config.architectures} has no language modeling head")
    return config if getattr(config, "is_encoder_decoder", False) else config.get_text_config()


def is_encoder_decoder(directory: Path) -> bool:
    return bool(getattr(load_config(directory), "is_encoder_decoder", False))


def get_model_class(directory: Path) -> Any:
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM  # this import takes seconds

    return AutoModelForSeq2SeqLM if is_encoder_decoder(directory) else AutoModelForCausalLM


@lru_cache(maxsize=8)
def count_parameters(directory: Path) -> int:
    """Count the parameters from the configuration alone, without loading or allocating weights."""
    import torch

    with convert_load_errors(directory), torch.device("meta"):
        return int(get_model_class(directory).from_config(load_config(directory)).num_parameters())


def compute_model_hash(directory: Path) -> str:
    """Hash the model's files. A snapshot in the Hugging Face cache is identified by its commit, without reading it."""
    if directory.parent.name == "snapshots" and directory.parent.parent.name.startswith("models--"):
        return compute_hash(directory.parent.parent.name, directory.name)
    return _hash_files(directory.resolve(), get_file_stats(str(directory)))


@lru_cache(maxsize=8)
def _hash_files(directory: Path, file_stats: Hashable) -> str:
    paths = sorted(path for pattern in TOKENIZER_PATTERNS + WEIGHT_PATTERNS for path in directory.glob(pattern))
    return compute_hash([(path.name, compute_file_hash(path)) for path in paths])


def get_file_stats(model: str) -> tuple[object, ...]:
    """Return a key that changes when a file in the directory `model` does. On Windows, ctime is the creation time."""
    stats = {path.name: path.stat() for path in sorted(Path(model).expanduser().glob("*")) if path.is_file()}
    return model, *((name, stat.st_size, stat.st_ctime_ns, stat.st_mtime_ns) for name, stat in stats.items())


def is_downloaded(model: str) -> bool:
    """Return whether `model` can be loaded without a download."""
    return Path(model).expanduser().is_dir() or _find_cached_snapshot(model, require_weights=True) is not None


def _find_cached_snapshot(model: str, require_weights: bool) -> Path | None:
    try:
        directory = Path(snapshot_download(model, allow_patterns=REQUIRED_PATTERNS, local_files_only=True))
    except LocalEntryNotFoundError:
        return None
    return directory if _is_complete(directory, require_weights) else None


def _download_snapshot(model: str, require_weights: bool, retry_delays: tuple[int, ...] = RETRY_DELAYS) -> Path:
    patterns = TOKENIZER_PATTERNS + WEIGHT_PATTERNS if require_weights else TOKENIZER_PATTERNS
    try:
        with disable_progress_bars() if is_quiet() else nullcontext():
            return Path(snapshot_download(model, allow_patterns=patterns, ignore_patterns="*/*"))
    except Exception as error:
        if not retry_delays or not _is_rate_limited(error):
            raise
    logger.warning(f"The download of {model} was rate-limited (HTTP 429). Retrying in {retry_delays[0]} s.")
    time.sleep(retry_delays[0])
    return _download_snapshot(model, require_weights, retry_delays[1:])


def _is_rate_limited(error: BaseException) -> bool:
    status_code = getattr(getattr(error, "response", None), "status_code", None)
    return status_code == 429 or (error.__cause__ is not None and _is_rate_limited(error.__cause__))


def _is_complete(directory: Path, require_weights: bool) -> bool:
    required_files = {"config.json"}
    if require_weights and (index_path := directory / "model.safetensors.index.json").exists():
        required_files.update(json.loads(index_path.read_bytes())["weight_map"].values())
    elif require_weights:
        required_files.add("model.safetensors")
    has_vocabulary = any((directory / name).exists() for name in VOCABULARY_FILES)
    return has_vocabulary and all((directory / name).exists() for name in required_files)


def _get_first_line(error: Exception) -> str:
    return str(error).strip().split("\n")[0]
