"""Time a cold default run on the course's files, followed by two `check` commands, at each of several commits.

Each run starts with the models downloaded and all caches empty. The table includes the estimate of `--dry-run`.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from contextlib import chdir
from pathlib import Path

from claimsift import Verifier

from . import common

REPOSITORY_ROOT = Path(__file__).parents[1]
NEW_CLAIMS = ("The Arctic has lost most of its old sea ice.", "Coral reefs grow faster in warmer water.")


def extract_package(commit: str, package_directory: Path) -> None:
    """Extract `src` and `prompts` of `commit` as an importable package."""
    for tree_name, destination in (("src", package_directory), ("prompts", package_directory / "prompts")):
        archive_bytes = subprocess.check_output(["git", "archive", f"{commit}:{tree_name}"], cwd=REPOSITORY_ROOT)
        with tarfile.open(fileobj=io.BytesIO(archive_bytes)) as archive:
            archive.extractall(destination, filter="data")


def measure_arm(arm: str, data_directory: Path) -> list[object]:
    """Return the table row of `arm`: a commit, followed by any flags for `run`."""
    commit, *flags = arm.split()
    base_command = [sys.executable, "-m", "claimsift"]
    run_command = [
        *base_command,
        "run",
        f"--evidence={data_directory}/evidence.json",
        f"--train={data_directory}/train-claims.json",
        f"--claims={data_directory}/dev-claims.json",
        *flags,
    ]
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        extract_package(commit, Path("claimsift"))  # `python -m` imports from the current directory first.
        os.environ["HF_ASSETS_CACHE"] = f"{temporary_directory}/assets"  # An empty cache of int8 weights.
        estimate = json.loads(subprocess.check_output([*run_command, "--dry-run", "--json"]))
        run_time, peak_memory = common.measure_command(run_command)
        check_times = [common.measure_command([*base_command, "check", claim])[0] for claim in NEW_CLAIMS]
        log_loss = Verifier().load().scores["log_loss"]
    return [arm, run_time, f"{estimate['seconds']:.0f} s", peak_memory, log_loss, ", ".join(check_times)]


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("arms", nargs="*", default=["HEAD"], help='a commit and any flags, as in "HEAD --passages 2"')
    arguments = parser.parse_args()
    headers = ["commit", "first run", "--dry-run estimate", "peak memory", "dev log-loss", "checks of new claims"]
    common.print_table(headers, (measure_arm(arm, arguments.data.resolve()) for arm in arguments.arms))
