"""Execute a notebook in a new kernel, and store the outputs in it.

python tools/execute_notebook.py notebook.ipynb DATA=sample
"""

import argparse
import tempfile
from ast import literal_eval
from pathlib import Path

import nbformat
from nbclient import NotebookClient


def execute_notebook(path: Path, parameters: dict[str, object], working_directory: Path) -> None:
    """`parameters` override the cell tagged `parameters` for this execution. Its stored source is unchanged."""
    notebook = nbformat.read(path, as_version=4)
    parameters_cell = next(cell for cell in notebook.cells if "parameters" in cell.metadata.get("tags", ()))
    original_source = parameters_cell.source
    for name, value in parameters.items():
        parameters_cell.source += f"\n{name} = {value!r}\nprint('This run used {name} =', repr({name}))"
    NotebookClient(notebook, record_timing=False, resources={"metadata": {"path": working_directory}}).execute()
    parameters_cell.source = original_source
    for cell in notebook.cells:
        if cell.cell_type == "code":  # stderr contains only progress bars and status messages.
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    nbformat.write(notebook, path)


def parse_parameter(assignment: str) -> tuple[str, object]:
    """Parse NAME=VALUE. VALUE is a string unless it is a bool or dict literal."""
    name, text = assignment.split("=", 1)
    return name, literal_eval(text) if text in ("True", "False") or text.startswith("{") else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebook", type=Path)
    parser.add_argument("parameters", nargs="*", metavar="NAME=VALUE")
    parser.add_argument("--directory", type=Path, help="the working directory; by default a temporary one")
    arguments = parser.parse_args()
    parameters = dict(map(parse_parameter, arguments.parameters))
    with tempfile.TemporaryDirectory() as temporary_directory:
        execute_notebook(arguments.notebook, parameters, arguments.directory or Path(temporary_directory))


if __name__ == "__main__":
    main()
