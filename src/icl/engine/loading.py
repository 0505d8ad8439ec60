"""Load a frozen LLM at a given precision."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from logging import ERROR, getLogger
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ...cache_keys import ENGINE_CODE, compute_code_hash
from ...errors import GPUMemoryError, InputError
from ...file_io import compute_hash
from . import hardware, hub, quantization, t5
from .base import FP32_TOLERANCE, LOW_PRECISION_TOLERANCE, Engine, sample_random_prompts
from .decoder import DecoderEngine, prune_last_layer

# int8 is calibrated on seeded random tokens, so no text affects the weights.
CALIBRATION_PROMPT_COUNT, CALIBRATION_LENGTH = 8, 32
T5_UNQUANTIZED_MODULES = ["lm_head", "EncDecAttention.k", "EncDecAttention.v"]


class Float32Linear(nn.Module):
    """A linear layer that computes in fp32. In bf16, a logit near 20 would be rounded to a multiple of 0.125."""

    def __init__(self, linear: nn.Module, output_dtype: torch.dtype = torch.float32) -> None:
        super().__init__()
        self.weight = nn.Parameter(linear.get_parameter("weight").float(), requires_grad=False)
        self.bias = linear.bias.float() if isinstance(linear.bias, Tensor) else None
        self._output_dtype = output_dtype

    def forward(self, hidden: Tensor) -> Tensor:
        return nn.functional.linear(hidden.float(), self.weight, self.bias).to(self._output_dtype)


def load_engine(directory: Path, precision: str, dtype: torch.dtype | None = None) -> Engine:
    """Load the model in `directory` at a resolved `precision`. `dtype` overrides the dtype of its activations.

    Raises `InputError` if the files are invalid, and `GPUMemoryError` if the model does not fit in GPU memory.
    """
    dtype = dtype or hardware.get_compute_dtype(precision)
    gc.collect()  # frees any unreferenced model first
    torch.cuda.empty_cache()
    # Freeing a block under 32 MB raises glibc's mmap threshold to its size. Otherwise each layer's activations are
    # unmapped and faulted in again, which takes up to a fifth of the time.
    torch.empty(31 * 2**20, dtype=torch.uint8)
    try:
        model = _load_model(directory, precision, dtype)
        engine = t5.EncoderDecoderEngine(model) if hub.is_encoder_decoder(directory) else DecoderEngine(model)
        prepare_model = _prepare_flan_t5 if t5.is_flan_t5(model) else _prepare_generic_model
        prepare_model(engine, directory, precision, dtype)
        engine.select_forward_path(FP32_TOLERANCE if precision == "fp32" else LOW_PRECISION_TOLERANCE)
    except torch.OutOfMemoryError:
        raise GPUMemoryError(
            f"{directory}: does not fit in GPU memory with --precision {precision} and {dtype} activations. "
            "Choose a smaller --model, or free GPU memory."
        ) from None
    return engine


def _load_model(directory: Path, precision: str, dtype: torch.dtype) -> Any:
    load_dtype = "auto" if precision == "int8" else dtype  # weights in the file's dtype are memory-mapped, not copied
    options: dict[str, Any] = {"dtype": load_dtype, "device_map": {"": hardware.get_device()}}
    if precision == "nf4":
        skipped_modules = T5_UNQUANTIZED_MODULES if hub.is_encoder_decoder(directory) else None
        options["quantization_config"] = _build_nf4_config(dtype, skipped_modules)
    with hub.convert_load_errors(directory), _suppress_warnings():
        model, loading_info = hub.get_model_class(directory).from_pretrained(
            directory, trust_remote_code=False, use_safetensors=True, output_loading_info=True, **options
        )
        if loading_info["missing_keys"]:  # `transformers` would initialize them randomly
            raise ValueError(f"it has no weights for {min(loading_info['missing_keys'])}")
    return model.eval().requires_grad_(False)


def _build_nf4_config(dtype: torch.dtype, skipped_modules: list[str] | None) -> Any:
    from transformers import BitsAndBytesConfig

    # On a CPU, importing bitsandbytes downloads and runs a kernel from the Hub if it can import `kernels`.
    getLogger("bitsandbytes.backends.cpu.ops").setLevel(ERROR)  # it logs a warning if that import fails
    kernels_module = sys.modules.pop("kernels", None)
    sys.modules["kernels"] = None  # type: ignore[assignment]
    try:
        import bitsandbytes  # noqa: F401
    finally:
        del sys.modules["kernels"]
        sys.modules.update({"kernels": kernels_module} if kernels_module else {})
    return BitsAndBytesConfig(
        load_in_4bit=True,
        bnb_4bit_quant_type="nf4",
        bnb_4bit_compute_dtype=dtype,
        llm_int8_skip_modules=skipped_modules,
    )


def _prepare_generic_model(engine: Engine, directory: Path, precision: str, dtype: torch.dtype) -> None:
    model = engine.model

    def run_calibration(prompts: list[tuple[int, ...]]) -> None:
        max_length = getattr(model.config.get_text_config(), "max_position_embeddings", None)
        try:
            engine.forward_unpacked((sum(prompts, ())[:max_length], ()))
        except (AttributeError, TypeError) as error:  # the model reads a linear layer's `weight` directly
            raise InputError(
                f"This {model.config.model_type} model does not support --precision int8. Use --precision fp32."
            ) from error

    prune_last_layer(model)
    if precision == "int8":
        _quantize_model(model, [model.get_output_embeddings()], run_calibration, directory, dtype)
    if dtype == torch.bfloat16:
        model.set_output_embeddings(Float32Linear(model.get_output_embeddings()))


def _prepare_flan_t5(engine: Engine, directory: Path, precision: str, dtype: torch.dtype) -> None:
    """The packed path reads cross-attention's key and value weights directly, so they stay unquantized, in fp32."""
    model = engine.model

    def run_calibration(prompts: list[tuple[int, ...]]) -> None:
        t5.forward_t5(model, [((*prompt, model.config.eos_token_id), ()) for prompt in prompts])

    for block in model.decoder.block:
        attention = block.layer[1].EncDecAttention
        attention.k, attention.v = (Float32Linear(linear.to(dtype), dtype) for linear in (attention.k, attention.v))
    model.lm_head = Float32Linear(model.lm_head.to(dtype))
    if precision == "int8":
        _quantize_model(model, [], run_calibration, directory, dtype)
    if dtype == torch.float16:
        t5.rescale_feed_forward(model)


def _quantize_model(
    model: Any, excluded: list[nn.Module], run_calibration: Callable[..., None], directory: Path, dtype: torch.dtype
) -> None:
    groups = quantization.replace_linear_layers(model, excluded)
    for module in model.modules():
        if not isinstance(module, Float32Linear):
            for parameter in module.parameters(recurse=False):
                parameter.data = parameter.data.to(dtype)

    def calibrate_groups() -> None:
        run_calibration(sample_random_prompts(model, prompt_count=CALIBRATION_PROMPT_COUNT, length=CALIBRATION_LENGTH))
        for group in groups:  # a layer that calibration skipped, such as a rare expert, must not use a user's text
            group.quantize_weights(torch.ones(1, group.in_features, dtype=dtype))

    cache_key = compute_hash(compute_code_hash(ENGINE_CODE), str(dtype))
    quantization.load_or_calibrate(groups, calibrate_groups, directory, cache_key)


@contextmanager
def _suppress_warnings() -> Iterator[None]:
    """`transformers` warns about FLAN-T5's untied embeddings, although it loads them correctly."""
    from transformers.utils import logging

    logging.disable_progress_bar()
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
