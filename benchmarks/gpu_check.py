"""Accuracy, memory and speed checks for a GPU, on random weights of the real shapes. They need no network."""

import argparse
import gc
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from claimsift import Verifier
from claimsift.data.bundled import SAMPLE
from claimsift.icl.engine import hardware
from claimsift.icl.engine.base import Engine, compute_relative_error
from claimsift.icl.engine.loading import load_engine
from claimsift.icl.scoring import Tokens

from . import common, llm_baselines

DECODER, ENCODER_DECODER, LARGE_DECODER = "SmolLM2-1.7B", "flan-t5-large", "Qwen2.5-7B"
LLAMA = {"num_attention_heads": 32, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 24}
T5 = {"num_heads": 16, "d_model": 1024, "d_ff": 2816, "num_layers": 24, "num_decoder_layers": 24}
QWEN = {"num_attention_heads": 28, "num_key_value_heads": 4, "hidden_size": 3584, "intermediate_size": 18944}
QWEN_LAYER_COUNT = 28  # one layer is saved, and copied after loading
CONFIGS = {
    DECODER: ("llama", LLAMA | {"vocab_size": 49152, "tie_word_embeddings": True}),
    ENCODER_DECODER: ("t5", T5 | {"feed_forward_proj": "gated-gelu", "decoder_start_token_id": 0}),
    LARGE_DECODER: ("qwen2", QWEN | {"vocab_size": 152064, "num_hidden_layers": 1}),
}
SMALL_CONFIG = {"hidden_size": 128, "d_model": 128, "intermediate_size": 256, "d_ff": 256, "vocab_size": 9000}
SMALL_CONFIG |= dict.fromkeys(["num_attention_heads", "num_heads", "num_key_value_heads"], 2)
SMALL_CONFIG |= dict.fromkeys(["num_hidden_layers", "num_layers", "num_decoder_layers"], 2)
# Limits on the relative error against fp32. NF4's is large because random weights have no redundancy.
TOLERANCES = {"fp32": 0.002, "fp16": 0.03, "bf16": 0.15, "nf4": 0.9}
MIN_SPEEDUPS = {DECODER: 3, ENCODER_DECODER: 2}  # over sorted, padded batches
BASELINE_BATCH_SIZES = {DECODER: (16, 32), ENCODER_DECODER: (32, 128)}  # the faster is reported
LABEL_TOKEN_IDS = list(range(100, 140))


class CheckResult(NamedTuple):
    name: str
    measurement: str
    status: str


def create_result(name: str, measurement: str, has_passed: bool) -> CheckResult:
    return CheckResult(name, measurement, "passed" if has_passed else "FAILED")


def save_random_models(directory: Path, is_small: bool) -> dict[str, Path]:
    for name, (model_type, options) in CONFIGS.items():
        if is_small:
            options = {key: SMALL_CONFIG.get(key, value) for key, value in options.items()}
        model_class = AutoModelForSeq2SeqLM if model_type == "t5" else AutoModelForCausalLM
        config = AutoConfig.for_model(model_type, **options)
        torch.manual_seed(0)
        with hardware.get_device():
            model_class.from_config(config, dtype=torch.float16).save_pretrained(directory / name)
        free_memory()
    return {name: directory / name for name in CONFIGS}


def create_prompts(count: int, prefix_length: int, min_suffix_length: int, max_suffix_length: int) -> list[Tokens]:
    generator = np.random.default_rng(0)
    prefix = generator.integers(5, 8000, prefix_length).tolist()
    lengths = generator.integers(min_suffix_length, max_suffix_length + 1, count)
    return [(*prefix, *generator.integers(5, 8000, length).tolist()) for length in lengths]


def create_workload(name: str, is_small: bool) -> list[Tokens]:
    """Return prompts with about the lengths of the default templates' prompts."""
    if is_small:
        return create_prompts(4, 70, 10, 30)
    return create_prompts(154, 700, 200, 200) if name == DECODER else create_prompts(1540, 0, 40, 160)


def compute_logits(engine: Engine, prompts: list[Tokens]) -> torch.Tensor:
    return engine.collect_logits([(prompt, ()) for prompt in prompts])


def load_default_engine(directory: Path) -> Engine:
    return load_engine(directory, hardware.resolve_precision("auto", directory))


def free_memory() -> None:
    gc.collect()
    torch.cuda.empty_cache()


@contextmanager
def limit_memory(byte_count: float) -> Iterator[None]:
    free_memory()
    torch.cuda.reset_peak_memory_stats()
    total_bytes = torch.cuda.get_device_properties(hardware.get_device()).total_memory
    torch.cuda.set_per_process_memory_fraction(min(byte_count / total_bytes, 1.0))
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextmanager
def use_t4_kernels() -> Iterator[None]:
    """Restrict a newer GPU to a T4's dtypes and attention kernels. This does not reproduce a T4's speed."""
    backends = [SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
    with patch("torch.cuda.get_device_capability", return_value=(7, 5)), sdpa_kernel(backends):
        yield


def check_precisions(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    prompts, has_bf16 = create_prompts(12, 60, 20, 60), hardware.get_compute_dtype("nf4") == torch.bfloat16
    for name in (DECODER, ENCODER_DECODER):
        engine = load_engine(models[name], "fp32")
        engine.set_packing(False)
        expected = compute_logits(engine, prompts)
        for precision, tolerance in TOLERANCES.items():
            if precision == "bf16" and not has_bf16:
                continue
            del engine
            engine = load_engine(models[name], precision)
            error = compute_relative_error(compute_logits(engine, prompts), expected)
            has_passed = engine.is_packing and error < tolerance
            if precision == "fp16":
                engine.set_packing(False)
                unpacked_error = compute_relative_error(compute_logits(engine, prompts), expected)
                yield create_result(
                    f"{name}, fp16, unpacked", f"error {unpacked_error:.4f}", unpacked_error < tolerance
                )
            yield create_result(f"{name}, {precision}, packed", f"error {error:.4f}", has_passed)
        del engine


def check_reranker(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    with tempfile.TemporaryDirectory() as workdir:
        verifier = Verifier(SAMPLE["evidence"], SAMPLE["train"], workdir=workdir, folds=3, quiet=True)
        losses = verifier.retrieve(SAMPLE["dev"]).report.curves[0].train_loss
        is_on_device = next(verifier.reranker().parameters()).device.type == hardware.get_device().type
    has_passed = is_on_device and losses[-1] < losses[0]
    yield create_result("Reranker training", f"loss {losses[0]:.2f} to {losses[-1]:.2f}", has_passed)


def check_determinism(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    """Score twice, then after a reload. The second call raises if an operation synchronizes with the GPU."""
    for name in (DECODER, ENCODER_DECODER):
        prompts = create_workload(name, is_small)
        score = llm_baselines.load_engine_scorer(models[name])
        first = score(prompts, LABEL_TOKEN_IDS)
        torch.cuda.set_sync_debug_mode("error")
        try:
            second = score(prompts, LABEL_TOKEN_IDS)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        del score
        reloaded = llm_baselines.load_engine_scorer(models[name])(prompts, LABEL_TOKEN_IDS)
        difference = max(np.abs(second - first).max(), np.abs(reloaded - first).max())
        yield create_result(f"{name}, repeated, no synchronization", f"difference {difference:g}", difference == 0)


def check_peak_memory(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    for name, precision in ((DECODER, "fp16"), (LARGE_DECODER, "nf4")):
        with limit_memory(hardware.GPU_MEMORY_LIMIT):
            decoder, reader = load_engine(models[name], precision), load_default_engine(models[ENCODER_DECODER])
            if name == LARGE_DECODER:
                repeat_first_layer(decoder.model.model, QWEN_LAYER_COUNT)
            decoder_logits = compute_logits(decoder, create_workload(DECODER, is_small)[:40])
            reader_logits = compute_logits(reader, create_prompts(200, 0, 100, 500))
            peak_bytes = torch.cuda.max_memory_reserved()
        is_finite = bool(decoder_logits.isfinite().all() and reader_logits.isfinite().all())
        yield create_result(f"{name} and {ENCODER_DECODER} in 12 GB", f"peak {peak_bytes / 1e9:.1f} GB", is_finite)
        del decoder, reader


def repeat_first_layer(stack: torch.nn.Module, layer_count: int) -> None:
    stack.layers = torch.nn.ModuleList([deepcopy(stack.layers[0]) for _ in range(layer_count)])
    stack.config.num_hidden_layers, stack.config.layer_types = layer_count, ["full_attention"] * layer_count


def check_out_of_memory_recovery(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    engine, prompts = load_default_engine(models[DECODER]), create_prompts(30, 100, 200, 200)
    with limit_memory(hardware.GPU_MEMORY_LIMIT):
        idle_bytes, expected = torch.cuda.memory_reserved(), compute_logits(engine, prompts)
        batch_bytes = torch.cuda.max_memory_allocated() - idle_bytes
    with limit_memory(idle_bytes + 0.8 * batch_bytes):
        error = compute_relative_error(compute_logits(engine, prompts), expected)
    has_passed = engine.max_batch_tokens < engine.GPU_BATCH_TOKENS and error < TOLERANCES["fp16"]
    measurement = f"{engine.GPU_BATCH_TOKENS} to {engine.max_batch_tokens} tokens a batch"
    yield create_result("Out-of-memory recovery", measurement, has_passed)


def measure_seconds(score: llm_baselines.ScoreFunction, prompts: list[Tokens]) -> tuple[float, torch.Tensor]:
    """Return the median time of three passes, after a warm-up on the whole workload, and the logits."""
    logits = score(prompts, LABEL_TOKEN_IDS)
    times = [llm_baselines.time_scoring(score, prompts, LABEL_TOKEN_IDS)[1] for _ in range(3)]
    return statistics.median(times), torch.tensor(logits)


def check_speed(models: dict[str, Path], is_small: bool) -> Iterator[CheckResult]:
    for name, min_speedup in MIN_SPEEDUPS.items():
        prompts = create_workload(name, is_small)
        engine_seconds, expected = measure_seconds(llm_baselines.load_engine_scorer(models[name], "fp16"), prompts)
        yield CheckResult(f"{name}, engine, fp16", f"{engine_seconds:.2f} s", "")
        seconds, _ = measure_seconds(llm_baselines.load_engine_scorer(models[name], "nf4"), prompts)
        yield CheckResult(f"{name}, engine, nf4", f"{seconds:.2f} s ({seconds / engine_seconds:.2f}x)", "")
        baselines = [("sorted padded batches", llm_baselines.build_padded_scorer, min_speedup)]
        if name == DECODER:
            baselines.append(("cached prefix", llm_baselines.build_prefix_cache_scorer, 1))
        model = llm_baselines.load_transformers_model(models[name], "fp16")
        for baseline, build_scorer, required_speedup in baselines:
            timings = [measure_seconds(build_scorer(model, size), prompts) for size in BASELINE_BATCH_SIZES[name]]
            seconds, logits = min(timings, key=lambda timing: timing[0])
            is_fast = is_small or seconds >= required_speedup * engine_seconds
            has_passed = is_fast and compute_relative_error(logits, expected) < TOLERANCES["fp16"]
            measurement = f"{seconds:.2f} s ({seconds / engine_seconds:.2f}x)"
            yield create_result(f"{name}, transformers, fp16, {baseline}", measurement, has_passed)
        del model


def run_checks(models: dict[str, Path], is_small: bool, failures: list[str]) -> Iterator[CheckResult]:
    """Yield the results of all checks, and append the names of the failed ones to `failures`."""
    cuda_checks = check_determinism, check_peak_memory, check_out_of_memory_recovery
    for check in (check_precisions, check_reranker, *cuda_checks, check_speed):
        if check in cuda_checks and hardware.get_device().type != "cuda":
            yield CheckResult(check.__name__, "needs a CUDA GPU", "skipped")
            continue
        try:
            for result in check(models, is_small):
                if result.status == "FAILED":
                    failures.append(result.name)
                yield result
        except Exception as error:  # the remaining checks must still run
            failures.append(check.__name__)
            first_line = str(error).partition("\n")[0]
            yield CheckResult(check.__name__, f"{type(error).__name__}: {first_line}", "FAILED")
        free_memory()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="test the checks themselves on small shapes, on any device"
    )
    parser.add_argument("--t4-kernels", action="store_true", help="use only a T4's dtypes and attention kernels")
    arguments = parser.parse_args()
    if hardware.get_device().type != "cuda" and not arguments.small:
        sys.exit("No CUDA GPU is available. To test the checks on a CPU: python -m benchmarks.gpu_check --small")
    failures: list[str] = []
    with tempfile.TemporaryDirectory() as directory, use_t4_kernels() if arguments.t4_kernels else nullcontext():
        models = save_random_models(Path(directory), arguments.small)
        common.print_table([hardware.get_device_name(), "result", ""], run_checks(models, arguments.small, failures))
    sys.exit(f"Failed: {'; '.join(failures)}" if failures else 0)


if __name__ == "__main__":
    main()
