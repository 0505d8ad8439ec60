"""Render the candidates CSV file as a Markdown table, and store it in the notebook cell tagged `candidates`."""

import argparse
import csv
import json
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CANDIDATES_PATH = ROOT / "docs/results/candidates.csv"
MISSING_FILE_TEXT = "*The table has not been generated: run `python -m benchmarks.candidates`.*"


def render_candidates_table(path: Path) -> str:
    """Return the CSV file at `path` as a Markdown table, or `MISSING_FILE_TEXT` if it does not exist."""
    if not path.is_file():
        return MISSING_FILE_TEXT
    with path.open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    lines = []
    for row in (header, ["---"] * len(header), *rows):
        lines.append("| " + " | ".join(value.replace("|", r"\|") for value in row) + " |")
    return "\n".join(lines)


def update_candidates_cell(notebook_path: Path, candidates_path: Path) -> None:
    """Replace the source of the cell tagged `candidates`. All other cells and their outputs are unchanged."""
    notebook = json.loads(notebook_path.read_bytes())
    (cell,) = (cell for cell in notebook["cells"] if "candidates" in cell["metadata"].get("tags", ()))
    cell["source"] = render_candidates_table(candidates_path).splitlines(keepends=True)
    notebook_path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--notebook", type=Path, default=ROOT / "notebook.ipynb", help="the notebook to update")
    parser.add_argument("--candidates", type=Path, default=CANDIDATES_PATH, help="the candidates CSV file")
    arguments = parser.parse_args()
    update_candidates_cell(arguments.notebook, arguments.candidates)


if __name__ == "__main__":
    main()
