"""Helpers that the benchmarks share: arguments, pipelines on the course's data, timing and Markdown output."""

import argparse
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from claimsift import Settings, Verifier
from claimsift.data.claims import read_claims
from claimsift.evaluation.statistics import ConfidenceInterval, generate_resamples
from claimsift.folds import sample_claims
from claimsift.icl.scoring import Question
from claimsift.pipeline import Pipeline
from claimsift.pipeline_factory import PipelineFactory
from claimsift.task import load_task

RESAMPLE_COUNT = 500
# A child process inherits its parent's peak RSS, so this small intermediate process starts the measured command.
LAUNCHER_SOURCE = """
import resource, subprocess, sys, time
start_time = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(time.perf_counter() - start_time, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the options `--data` and `--workdir`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the directory of the input data")
    parser.add_argument("--workdir", type=Path, default=Path(".claimsift"), help="the directory for caches and runs")
    return parser


def build_course_verifier(arguments: argparse.Namespace, **settings: Any) -> Verifier:
    """Return a verifier on the course's corpus and train claims in `arguments.data`."""
    evidence_path, train_path = arguments.data / "evidence.json", arguments.data / "train-claims.json"
    return Verifier(evidence_path, train_path, workdir=arguments.workdir, **settings)


def fit_pipeline_without_llm(arguments: argparse.Namespace, **settings: Any) -> Pipeline:
    """Return the course's pipeline with only its first-stage retriever and its demonstrations fitted."""
    inputs = {"evidence": arguments.data / "evidence.json", "train": arguments.data / "train-claims.json"}
    task = load_task(Settings().copy_with(llm_candidates=0, **settings), inputs)
    pipeline = PipelineFactory(arguments.workdir).build_pipeline(task)
    pipeline.fit_prompt_inputs()
    return pipeline


def build_dev_requests(pipeline: Pipeline, arguments: argparse.Namespace, claim_count: int) -> list[Question]:
    """Return the first template's score requests for a sample of `claim_count` dev claims."""
    claims = sample_claims(read_claims(arguments.data / "dev-claims.json"), claim_count, seed=0)
    builder = pipeline.scorer.builders[0]
    requests = []
    for prompt_input in pipeline.build_inputs(claims):
        requests += [prompt.question for prompt in builder.build_prompts(prompt_input)]
    return requests


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as `rows` yields it."""
    print(f"\n| {' | '.join(headers)} |\n{'|---' * len(headers)}|", flush=True)
    for row in rows:
        cells = [f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row]
        print(f"| {' | '.join(cells)} |", flush=True)


def format_with_interval(
    metric: Callable[[np.ndarray, np.ndarray], float], gold: ArrayLike, predicted: ArrayLike, groups: ArrayLike
) -> str:
    """Return `metric(gold, predicted)` with the half-width of its 95% bootstrap interval.

    Rows with the same value in `groups`, such as those of one document, are resampled together.
    """
    gold_array, predicted_array = np.asarray(gold), np.asarray(predicted)
    _, group_ids = np.unique(groups, return_inverse=True)
    resamples = islice(generate_resamples(group_ids, seed=0), 1 + RESAMPLE_COUNT)  # The first is the original sample.
    samples = [metric(gold_array[indices], predicted_array[indices]) for indices in resamples]
    interval = ConfidenceInterval.from_samples(np.array(samples))
    return f"{interval.value:.3f} ± {(interval.high - interval.low) / 2:.3f}"


def format_relative_time(seconds: float, reference_seconds: float) -> str:
    return f"{seconds:.1f} s ({seconds / reference_seconds:.2f}x)"


def measure_command(command: Sequence[object]) -> tuple[str, str]:
    """Run `command`, and return its formatted wall-clock time and peak RSS."""
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER_SOURCE, *map(str, command)])
    seconds, kilobytes = map(float, output.split())
    return f"{seconds:.1f} s", f"{kilobytes / 1e6:.2f} GB"
