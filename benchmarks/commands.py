"""Time each CLI command and its Python API call, on the bundled sample and on a large corpus.

The command runs first, in a new process. The API call then reuses the command's disk cache, like a second notebook
cell. `check` and `filter` get uncached text, and their API calls are timed with the models already loaded.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from claimsift import Verifier
from claimsift.data.bundled import SAMPLE

from . import common

# The length of the document for `filter`.
SMALL_SENTENCE_COUNT, LARGE_SENTENCE_COUNT = 5, 2000

# A function that builds a command's arguments, and the equivalent API call, if it is timed.
Case = tuple[Callable[[], list[str]], Callable[[], object] | None]


def create_uncached_claim() -> str:
    return f"The sea has risen by {time.time():.0f} mm."


def write_filter_input(path: Path, sentence_count: int) -> Path:
    """Write one row with an uncached statement and a document of `sentence_count` sentences. Return `path`."""
    sentences = [f"On day {day} the committee met and reviewed the ordinary accounts." for day in range(sentence_count)]
    path.write_text(json.dumps({"doc": " ".join(sentences), "feedback": f"The committee met at {time.time()}."}))
    return path


def build_cases(
    verifier: Verifier, paths: Mapping[str, Path], settings: Mapping[str, int], sentence_count: int
) -> dict[str, Case]:
    """Return the cases by title, in execution order. Their files are written to the work directory's parent."""
    output_directory, dev_path = verifier.workdir.parent, paths["dev"]
    predictions_path, report_path = output_directory / "predictions.json", output_directory / "report.html"
    cli_filter_path = write_filter_input(output_directory / "cli.jsonl", sentence_count)
    api_filter_path = write_filter_input(output_directory / "api.jsonl", sentence_count)

    workdir_flag = f"--workdir={verifier.workdir}"
    task_flags = [workdir_flag, f"--evidence={paths['evidence']}", f"--train={paths['train']}"]
    task_flags += [f"--{name.replace('_', '-')}={value}" for name, value in settings.items()]
    run_flags = [*task_flags, f"--claims={dev_path}"]

    def load_first_claim_id() -> str:
        return verifier.load().verdicts[0].id

    return {
        "run --dry-run": (lambda: ["run", *run_flags, "--dry-run"], lambda: verifier.plan(dev_path)),
        "retrieve, first": (lambda: ["retrieve", *run_flags], None),
        "retrieve, again": (lambda: ["retrieve", *run_flags], lambda: verifier.retrieve(dev_path)),
        "run, first": (lambda: ["run", *run_flags, f"--out={predictions_path}"], None),
        "run, unchanged": (lambda: ["run", *run_flags], lambda: verifier.run(dev_path)),
        "evaluate": (
            lambda: ["evaluate", f"--predictions={predictions_path}", f"--groundtruth={dev_path}"],
            lambda: verifier.evaluate(predictions_path, dev_path),
        ),
        "explain": (
            lambda: ["explain", load_first_claim_id(), workdir_flag],
            lambda: verifier.explain(load_first_claim_id()),
        ),
        "runs": (lambda: ["runs", workdir_flag], verifier.runs),
        "report": (lambda: ["report", f"--out={report_path}", workdir_flag], lambda: verifier.report(report_path)),
        "template preview": (lambda: ["template", "preview", *task_flags], verifier.preview),
        "check": (
            lambda: ["check", create_uncached_claim(), workdir_flag],
            lambda: verifier.check(create_uncached_claim()),
        ),
        "filter, one row": (
            lambda: ["filter", str(cli_filter_path), workdir_flag],
            lambda: verifier.filter(api_filter_path),
        ),
        "compare, a new template": (
            lambda: ["compare", "stance", "objective=macro-f1", *run_flags],
            lambda: verifier.compare("stance", "objective=macro-f1", claims=dev_path),
        ),
    }


def measure_cases(
    paths: Mapping[str, Path], workdir: Path, sentence_count: int, **settings: Any
) -> Iterator[tuple[str, str, str]]:
    """Yield each case's title, the time and peak memory of its command, and the time of its API call."""
    verifier = Verifier(paths["evidence"], paths["train"], workdir=workdir, **settings)
    for title, (build_arguments, call_api) in build_cases(verifier, paths, settings, sentence_count).items():
        command_time, peak_memory = common.measure_command([sys.executable, "-m", "claimsift", *build_arguments()])
        if title == "check":
            verifier.warm_up()
        api_time = ""
        if call_api:
            start_time = time.perf_counter()
            call_api()
            api_time = f"{time.perf_counter() - start_time:.2f} s"
        yield title, f"{command_time}, {peak_memory}", api_time


def run_benchmark(arguments: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        if arguments.size != "large":
            rows = measure_cases(SAMPLE, Path(temporary_directory, "small"), SMALL_SENTENCE_COUNT)
            common.print_table(["small", "command", "API call"], rows)
        if arguments.size != "small":
            paths = {
                "evidence": arguments.corpus,
                "train": arguments.data / "train-claims.json",
                "dev": arguments.data / "dev-claims.json",
            }
            settings = {"limit": arguments.limit, "calibration_claims": arguments.limit} if arguments.limit else {}
            rows = measure_cases(paths, Path(temporary_directory, "large"), LARGE_SENTENCE_COUNT, **settings)
            common.print_table(["large", "command", "API call"], rows)


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus of about 1.2M passages")
    parser.add_argument("--size", choices=["small", "large"], help="measure only this corpus")
    parser.add_argument("--limit", type=int, help="the number of dev and of calibration claims on the large corpus")
    run_benchmark(parser.parse_args())
