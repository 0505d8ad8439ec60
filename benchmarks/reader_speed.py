"""The encoder-decoder engine against baselines with the same weights, prompts and cores. Loading is not timed."""

import argparse
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from transformers import AutoTokenizer

from claimsift.icl.engine import hardware, hub
from claimsift.icl.scoring import Tokens

from . import common, llm_baselines
from .llm_baselines import ScoreFunction

BATCH_SIZE = 8
PROMPTS_PER_ROUND = 66  # the systems run in round-robin order, so that varying machine load affects them equally


def build_workload(arguments: argparse.Namespace) -> tuple[Path, list[Tokens], list[int]]:
    """Return the model directory, the entailment template's stance prompts, and the label words' token ids."""
    pipeline = common.fit_pipeline_without_llm(arguments, reranker="none", template="entailment", model=arguments.model)
    requests = common.build_dev_requests(pipeline, arguments, arguments.claims)
    directory = hub.locate_model(pipeline.reader.models[0], require_weights=True)
    return directory, [request.tokens for request in requests], [word[0] for word in requests[0].word_tokens]


def load_padded_scorer(directory: Path, precision: str) -> ScoreFunction:
    return llm_baselines.build_padded_scorer(llm_baselines.load_transformers_model(directory, precision), BATCH_SIZE)


def load_ctranslate2_scorer(directory: Path, cache_directory: Path) -> ScoreFunction:
    import ctranslate2

    converted_path = cache_directory / f"{directory.name}-ctranslate2"
    if not converted_path.exists():
        ctranslate2.converters.TransformersConverter(str(directory)).convert(str(converted_path), quantization="int8")
    model = ctranslate2.Translator(str(converted_path), compute_type="int8", intra_threads=torch.get_num_threads())
    tokenizer = AutoTokenizer.from_pretrained(directory)

    def score_prompts(prompts, token_ids):
        sources = [tokenizer.convert_ids_to_tokens(list(prompt)) for prompt in prompts]
        options = {"beam_size": 1, "max_decoding_length": 1, "return_logits_vocab": True}
        results = model.translate_batch(sources, max_batch_size=BATCH_SIZE, **options)
        return np.array([np.asarray(result.logits[0][0])[token_ids] for result in results])

    return score_prompts


def get_loaders(directory: Path, cache_directory: Path) -> dict[str, Callable[[], ScoreFunction]]:
    loaders = {
        "claimsift": partial(llm_baselines.load_engine_scorer, directory),
        "CTranslate2 int8": partial(load_ctranslate2_scorer, directory, cache_directory),
        "transformers fp32": partial(load_padded_scorer, directory, "fp32"),
    }
    if hardware.has_cpu_bf16():
        loaders["transformers bf16"] = partial(load_padded_scorer, directory, "bf16")
    return loaders


def serve_requests(load_scorer: Callable[[], ScoreFunction], connection: Connection) -> None:
    score = load_scorer()
    with suppress(EOFError):  # the parent process has exited
        while True:
            connection.send(llm_baselines.time_scoring(score, *connection.recv()))


def start_worker(load_scorer: Callable[[], ScoreFunction]) -> Callable[..., tuple[np.ndarray, float]]:
    """Run a system in a separate process, since CTranslate2's and PyTorch's thread pools contend within one."""
    context = get_context("spawn")
    parent_connection, child_connection = context.Pipe()
    context.Process(target=serve_requests, args=(load_scorer, child_connection), daemon=True).start()
    child_connection.close()

    def send_request(prompts, token_ids):
        parent_connection.send((prompts, token_ids))
        return parent_connection.recv()

    return send_request


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--claims", type=int, default=66)
    parser.add_argument("--model", help="an encoder-decoder to use instead of the template's")
    arguments = parser.parse_args()
    directory, prompts, token_ids = build_workload(arguments)
    workers = {name: start_worker(loader) for name, loader in get_loaders(directory, arguments.workdir).items()}
    for send_request in workers.values():
        send_request(prompts[-2:], token_ids)  # warm-up
    total_seconds, results = dict.fromkeys(workers, 0.0), {name: [] for name in workers}
    for start in range(0, len(prompts), PROMPTS_PER_ROUND):
        for name, send_request in workers.items():
            log_probabilities, seconds = send_request(prompts[start : start + PROMPTS_PER_ROUND], token_ids)
            results[name].append(log_probabilities)
            total_seconds[name] += seconds
    expected, rows = np.concatenate(results["transformers fp32"]), []
    for name, seconds in total_seconds.items():
        mean_error = np.abs(np.concatenate(results[name]) - expected).mean().item()
        rows.append((name, common.format_relative_time(seconds, total_seconds["claimsift"]), mean_error))
    print(f"{len(prompts)} prompts, {sum(map(len, prompts)):,} tokens")
    common.print_table([hardware.get_device_name(), "time", "mean log-probability error against fp32"], rows)


if __name__ == "__main__":
    main()
