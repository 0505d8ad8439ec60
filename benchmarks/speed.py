"""Run all speed and memory benchmarks: both LLMs, a first run, retrieval, and each command."""

import argparse
import subprocess
import sys
from pathlib import Path

from . import common


def run_benchmarks(arguments: argparse.Namespace) -> None:
    shared_flags = [f"--data={arguments.data}", f"--workdir={arguments.workdir}"]
    arguments_by_module = {
        "llm_speed": [],
        "reader_speed": [],
        "first_run": [],
        "retrieval_speed": [str(arguments.corpus)],
        "commands": [str(arguments.corpus), f"--limit={arguments.limit}"],
    }
    for module, module_arguments in arguments_by_module.items():
        subprocess.run([sys.executable, "-m", f"benchmarks.{module}", *module_arguments, *shared_flags], check=True)


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("corpus", type=Path, help="a corpus of about 1.2M passages")
    parser.add_argument("--limit", type=int, default=20, help="the number of claims to classify on the large corpus")
    run_benchmarks(parser.parse_args())
