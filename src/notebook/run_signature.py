"""The last line of the log, from which `make submission` verifies a run's completion, data and code."""

import hashlib
from pathlib import Path

from ..file_io import compute_file_hash
from ..records import Run

PACKAGE_DIRECTORY, HASH_LENGTH = Path(__file__).parents[1], 12


def format_run_signature(train_path: Path, run: Run) -> str:
    paths = [path for path in PACKAGE_DIRECTORY.rglob("*") if path.is_file() and "__pycache__" not in path.parts]
    code_hash = hashlib.sha256(b"".join(sorted(path.read_bytes().strip() for path in paths))).hexdigest()
    passage_count = run.report.passages if run.report else 0
    return (
        f"Run completed on {train_path.parent.name}/ ({passage_count:,} passages; {run.hardware}); "
        f"train hash {compute_file_hash(train_path)[:HASH_LENGTH]}; code hash {code_hash[:HASH_LENGTH]}."
    )
