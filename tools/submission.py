"""Write the course's archive from a complete run of dist/claimsift.ipynb. It uses only the standard library."""

import argparse
import hashlib
import json
import re
import sys
import zipfile
from pathlib import Path

from colab import ROOT, parse_files_cell

SAMPLE_TRAIN_PATH = ROOT / "src/data/sample/train-claims.json"
HASH_LENGTH = 12
# Matches the result of `claimsift.notebook.run_signature.format_run_signature`.
SIGNATURE_PATTERN = re.compile(
    r"Run completed on .+ \((?P<description>.+ passages; .*)\); "
    r"train hash (?P<train_hash>\w+); code hash (?P<code_hash>\w+)\."
)
README_TEMPLATE = """# COMP90042 project, team {team}

`{notebook_name}` contains all of the code, and the log of a complete run ({description}).

To reproduce it, open it in Colab, select a T4 runtime and choose Run all. It needs no other file. It downloads the
task's files and the frozen LLMs, trains the reranker, scores dev, and writes `outputs/test-output.json`.

The method is in sections 1 and 2, in reading order. The supporting modules are collapsed under the Readme.
"""


def compute_short_hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:HASH_LENGTH]


def validate_run(notebook: dict) -> str:
    """Return the run's corpus size and hardware.

    Raises:
        ValueError: The outputs are not those of one complete run of the embedded code on the course's data, or a data
            file is embedded. The course gives zero marks for either.
    """
    cells = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    texts, outputs = {}, []
    for cell in cells:
        texts |= parse_files_cell("".join(cell["source"]))
        outputs += cell["outputs"]
    signature = SIGNATURE_PATTERN.search("".join("".join(output.get("text", "")) for output in outputs))
    if signature and signature["train_hash"] == compute_short_hash(SAMPLE_TRAIN_PATH.read_bytes()):
        raise ValueError('ran on the bundled sample. Set DATA = "data", and choose Run all.')
    if not texts:
        raise ValueError("contains no source file of the package. Submit a run of the notebook from `make colab`.")
    if data_files := [name for name in texts if name.endswith(".json")]:
        raise ValueError(f"embeds the data file {data_files[0]}. Build it with `make colab`, without DATA=sample.")
    if not signature or any(output["output_type"] == "error" for output in outputs):
        raise ValueError("did not run to completion. Choose Run all, wait for the last cell, and save it.")
    # Colab drops some execution counts when it disconnects, and all of them when a notebook is reopened.
    execution_counts = [cell["execution_count"] for cell in cells if cell.get("execution_count")]
    if execution_counts != sorted(set(execution_counts)):
        raise ValueError("has cells that were executed out of order, so its log may mix runs. Choose Run all.")
    code = b"".join(sorted(text.encode().strip() for text in texts.values()))
    if compute_short_hash(code) != signature["code_hash"]:
        raise ValueError("has code that was edited after the run. Choose Run all.")
    return signature["description"]


def write_archive(team: str, notebook_path: Path, output_directory: Path) -> Path:
    """Write the archive and return its path. Raise ValueError for an invalid `team` or run."""
    if not re.fullmatch(r"[\w-]+", team):
        raise ValueError(f"TEAM={team!r} is invalid. Use only letters, digits, underscores and hyphens.")
    if not notebook_path.is_file():
        raise ValueError("does not exist. Run `make colab`, run that notebook, and set NOTEBOOK to the saved file.")
    content = notebook_path.read_bytes()
    notebook = json.loads(content)
    description = validate_run(notebook)
    if "widgets" in notebook["metadata"]:  # Colab's is malformed, and breaks nbconvert and GitHub's viewer.
        del notebook["metadata"]["widgets"]
        content = json.dumps(notebook, indent=1, ensure_ascii=False).encode()
    notebook_name, archive_path = f"COMP90042_{team}.ipynb", output_directory / f"COMP90042_{team}_resource.zip"
    with zipfile.ZipFile(archive_path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(notebook_name, content)
        readme = README_TEMPLATE.format(team=team, notebook_name=notebook_name, description=description)
        archive.writestr("README.md", readme)
    print(f"The log is of a run on {description}.")
    return archive_path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("team", help="the team's name or number")
    parser.add_argument("--notebook", type=Path, default=Path("dist/claimsift.ipynb"), help="the executed notebook")
    parser.add_argument("--to", type=Path, default=Path(), help="the output directory")
    arguments = parser.parse_args()
    try:
        print(write_archive(arguments.team, arguments.notebook, arguments.to))
    except ValueError as error:
        sys.exit(f"Error: {arguments.notebook}: {error}")


if __name__ == "__main__":
    main()
