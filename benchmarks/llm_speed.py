"""The decoder engine against baselines with the same weights, prompts and cores. Loading is not timed."""

import argparse
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from scipy.special import log_softmax

from claimsift.config import DEFAULT_DECODER
from claimsift.icl.engine import hardware, hub
from claimsift.icl.engine.packing import count_unshared_tokens
from claimsift.icl.engine.tokenizer import Tokenizer
from claimsift.icl.scoring import Tokens

from . import common, llm_baselines
from .llm_baselines import ScoreFunction

DEFAULT_WORKLOAD = "default template"
PREFIX_WORKLOAD = "700 shared + 200 distinct"
DISTINCT_WORKLOAD = "200 distinct"
# A baseline without prefix sharing is timed on every nth prompt, and its time is scaled by the token count.
SAMPLING_STRIDES = {DEFAULT_WORKLOAD: 17, PREFIX_WORKLOAD: 8, DISTINCT_WORKLOAD: 1}
SAMPLED_SYSTEMS = ("lm-evaluation-harness", "plain loop")
GPU_BATCH_SIZE = 16


def build_workloads(arguments: argparse.Namespace) -> tuple[dict[str, list[Tokens]], list[int]]:
    """Return the prompts of each workload, and the label words' token ids."""
    pipeline = common.fit_pipeline_without_llm(arguments, reranker="none", template="knowledge")
    requests = common.build_dev_requests(pipeline, arguments, 3 * arguments.claims)
    passages = list(json.loads((arguments.data / "evidence.json").read_bytes()).values())
    text = " ".join(passages[: 20 * arguments.claims + 50])
    tokens = Tokenizer(hub.locate_model(DEFAULT_DECODER, require_weights=False)).encode(text)
    suffixes = [tokens[start : start + 200] for start in range(700, 700 + 200 * arguments.claims, 200)]
    workloads = {
        DEFAULT_WORKLOAD: [request.tokens for request in requests],
        PREFIX_WORKLOAD: [tokens[:700] + suffix for suffix in suffixes],
        DISTINCT_WORKLOAD: suffixes[: len(suffixes) // 2],
    }
    return workloads, [word[0] for word in requests[0].word_tokens]


def load_padded_scorer(directory: Path) -> ScoreFunction:
    return llm_baselines.build_padded_scorer(llm_baselines.load_transformers_model(directory, "fp16"), GPU_BATCH_SIZE)


def get_loaders(cache_directory: Path) -> dict[str, Callable[[Path], ScoreFunction]]:
    loaders = {"claimsift": llm_baselines.load_engine_scorer}
    if hardware.get_device().type == "cuda":
        return loaders | {"fp16, sorted padded batches": load_padded_scorer}
    from . import llama_baseline

    for quantization in llama_baseline.QUANTIZATIONS:
        loaders[f"llama.cpp {quantization}"] = partial(
            llama_baseline.load_scorer, quantization=quantization, cache_directory=cache_directory
        )
    loaders["lm-evaluation-harness"] = llm_baselines.load_harness_scorer
    loaders["plain loop"] = llm_baselines.load_unbatched_scorer
    return loaders


def count_tokens(prompts: list[Tokens]) -> int:
    return sum(len(prompt) for prompt in prompts)


def measure_systems(workloads: dict[str, list[Tokens]], token_ids: list[int], cache_directory: Path) -> Iterator[list]:
    """Yield a table row for each system: its time on each workload, and its mean error against fp32."""
    directory = hub.locate_model(DEFAULT_DECODER, require_weights=True)
    expected = log_softmax(
        llm_baselines.load_engine_scorer(directory, "fp32")(workloads[DEFAULT_WORKLOAD], token_ids), axis=-1
    )
    engine_seconds = {}
    for system, load_scorer in get_loaders(cache_directory).items():
        score, cells = load_scorer(directory), []
        score([workloads[DISTINCT_WORKLOAD][-1][:64]], token_ids)  # warm-up
        for workload, prompts in workloads.items():
            stride = SAMPLING_STRIDES[workload] if system in SAMPLED_SYSTEMS else 1
            actual, seconds = llm_baselines.time_scoring(score, prompts[::stride], token_ids)
            seconds *= count_tokens(prompts) / count_tokens(prompts[::stride])
            cells.append(common.format_relative_time(seconds, engine_seconds.setdefault(workload, seconds)))
            if workload == DEFAULT_WORKLOAD:
                mean_error = np.abs(actual - expected[::stride]).mean().item()
        del score  # frees this model before the next is loaded
        yield [system, *cells, mean_error]


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--claims", type=int, default=10)
    arguments = parser.parse_args()
    workloads, token_ids = build_workloads(arguments)
    for name, prompts in workloads.items():
        token_counts = f"{count_tokens(prompts):,} tokens, {count_unshared_tokens(prompts):,} unshared"
        print(f"{name}: {len(prompts)} prompts, {token_counts}")
    headers = [hardware.get_device_name(), *workloads, "mean log-probability error against fp32"]
    common.print_table(headers, measure_systems(workloads, token_ids, arguments.workdir))


if __name__ == "__main__":
    main()
