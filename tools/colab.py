"""Build the self-contained notebook: notebook.ipynb plus the source of the modules that its cells import.

It uses only the standard library. These cell metadata of notebook.ipynb control the build:

    tags: install       The cell is replaced by the setup cell and the collapsed supporting modules.
    tags: verifier      The cell is omitted, because it needs the complete package.
    tags: candidates    The cell is rendered from the candidates CSV file.
    files: [patterns]   The embedded files that match follow the cell, one in each cell.
"""

import argparse
import ast
import base64
import json
import re
import textwrap
import tomllib
from collections.abc import Iterable, Iterator
from fnmatch import fnmatch
from itertools import count, groupby
from pathlib import Path

from candidates_table import CANDIDATES_PATH, render_candidates_table

ROOT = Path(__file__).resolve().parents[1]
SOURCE_DIRECTORY = ROOT / "src"
FILES_MAGIC, FILE_HEADER = "%%files", "# ────── "
COLLAPSED_METADATA = {"cellView": "form", "jupyter": {"source_hidden": True}}

# Function-level imports are followed, except to these modules: the course's files and default settings reach none.
EXCLUDED_LAZY_IMPORTS = (
    "src/icl/zero_shot/*",
    "src/data/bundled.py",
    "src/data/claim_records.py",
    "src/data/corpus_records.py",
    "src/data/dataset_formats.py",
    "src/data/documents/*",
    "src/data/prediction_tables.py",
    "src/data/tables.py",
)

SETUP_TEXT = """### Setup and supporting modules

The next cell installs the libraries. Each cell that starts with `%%files` writes source files of the package. \
After an edit, *Run all* uses the edited code and recomputes only the results that depend on it. \
The collapsed cells implement file I/O, caching, metrics and LLM inference. The method is in sections 1 and 2."""

SETUP_SOURCE = '''import gc
import re
import shutil
import subprocess
import sys
from importlib import invalidate_caches, metadata, util
from pathlib import Path

from IPython.core.magic import register_cell_magic

REQUIREMENTS = """{requirements}""".split()
torch_pin = [f"torch=={{metadata.version('torch')}}"] if util.find_spec("torch") else []
command = [sys.executable, "-m", "pip", "install", "--quiet", *REQUIREMENTS, *torch_pin]
if (process := subprocess.run(command, capture_output=True, text=True)).returncode:
    raise RuntimeError(f"pip could not install REQUIREMENTS.\\n{{process.stderr}}")

PACKAGE_DIRECTORY = Path(".claimsift-code/claimsift").resolve()
shutil.rmtree(PACKAGE_DIRECTORY, ignore_errors=True)
sys.path.insert(0, str(PACKAGE_DIRECTORY.parent))

def unload_package():
    for name in [name for name in sys.modules if name.partition(".")[0] == "claimsift"]:
        del sys.modules[name]

@register_cell_magic("files")
def write_files(_, cell):
    """Write each file in `cell` to `PACKAGE_DIRECTORY`."""
    _, *parts = re.split("^{file_header}(.+)\\n", cell, flags=re.MULTILINE)
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        path, content = PACKAGE_DIRECTORY / name.removeprefix("src/"), text.rstrip().encode() + b"\\n"
        if path.exists() and path.read_bytes() != content:  # The imported module is stale.
            shutil.rmtree(path.parent / "__pycache__", ignore_errors=True)
            unload_package()
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    invalidate_caches()

factory = experiment = final = None  # Frees the models of an earlier run.
unload_package()
_ = gc.collect()'''

# Replaces src/__init__.py, which imports the complete public API.
PACKAGE_INIT_SOURCE = '''"""The subset of claimsift that this notebook imports."""

import sys

class _MissingModuleFinder:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name.startswith("claimsift."):
            raise ImportError(
                f"{name} is not embedded in this notebook. For these settings or data, use notebook.ipynb, which "
                "installs the complete package. To embed the sample, build with `make colab DATA=sample`."
            )

sys.meta_path.append(_MissingModuleFinder)  # Last, so it receives only the names that no other finder resolves.'''


def iter_imports(node: ast.AST, is_lazy: bool = False) -> Iterator[tuple[ast.ImportFrom, bool]]:
    """Yield each `from` import that can execute under `node`, and whether it is inside a function."""
    if isinstance(node, ast.ImportFrom):
        yield node, is_lazy
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from iter_imports(child, is_lazy or isinstance(node, ast.FunctionDef))


def resolve_import(statement: ast.ImportFrom, importer: Path | None) -> list[Path]:
    """Return the package's files that `statement` imports. `importer` is its file, or None for a notebook cell."""
    parts = statement.module.split(".") if statement.module else []
    if statement.level and importer:
        base = importer.parents[statement.level - 1].joinpath(*parts)
    elif parts[:1] == ["claimsift"]:
        base = SOURCE_DIRECTORY.joinpath(*parts[1:])
    else:
        return []
    paths = []
    for stem in (base, *(base / alias.name for alias in statement.names)):
        paths += [path for path in (stem.with_suffix(".py"), stem / "__init__.py") if path.is_file()]
    return paths


def get_file_name(path: Path) -> str:
    return path.relative_to(ROOT).as_posix()


def find_imported_modules(cell_sources: Iterable[str]) -> set[Path]:
    """Return the transitive closure of the imports of `cell_sources`, with each package's `__init__.py`."""
    modules = {SOURCE_DIRECTORY / "__init__.py"}  # Its imports are not followed, because it is replaced.
    pending: list[tuple[str, Path | None]] = [(source, None) for source in cell_sources]
    while pending:
        source, importer = pending.pop()
        for statement, is_lazy in iter_imports(ast.parse(source)):
            for path in resolve_import(statement, importer):
                if is_lazy and any(fnmatch(get_file_name(path), pattern) for pattern in EXCLUDED_LAZY_IMPORTS):
                    continue
                packages = [parent for parent in path.parents if parent.is_relative_to(SOURCE_DIRECTORY)]
                for module in {path, *(package / "__init__.py" for package in packages)} - modules:
                    modules.add(module)
                    pending.append((module.read_text("utf-8"), module))
    return modules


def list_default_templates() -> list[Path]:
    """Return the template files that `CLASSIFIER_TEMPLATES` names, without importing the package."""
    for node in ast.parse((SOURCE_DIRECTORY / "task.py").read_text("utf-8")).body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "CLASSIFIER_TEMPLATES":
            return [ROOT / "prompts" / f"{name}.jinja" for name in ast.literal_eval(node.value).split("+")]
    raise ValueError("src/task.py does not assign CLASSIFIER_TEMPLATES.")


def read_embedded_files(cell_sources: Iterable[str], with_sample: bool) -> dict[str, str]:
    """Return the text of each file to embed, by its path relative to the repository root."""
    paths = [*sorted(find_imported_modules(cell_sources)), ROOT / "prompts/__init__.py", *list_default_templates()]
    if with_sample:
        paths += [SOURCE_DIRECTORY / "data/bundled.py", *sorted(SOURCE_DIRECTORY.glob("data/sample/*.json"))]
    texts = {}
    for path in paths:
        text = path.read_text("utf-8").rstrip()
        texts[get_file_name(path)] = collapse_blank_lines(text) if path.suffix == ".py" else text
    return texts | {"src/__init__.py": PACKAGE_INIT_SOURCE}


def collapse_blank_lines(source: str) -> str:
    return re.sub(r"\n{3,}", "\n\n", source)


def inline_images(markdown: str) -> str:
    """Replace the path of each PNG image by a data URI. Colab does not render cell attachments."""

    def encode_image(match: re.Match[str]) -> str:
        return f"](data:image/png;base64,{base64.b64encode((ROOT / match[1]).read_bytes()).decode()})"

    return re.sub(r"\]\((docs/images/[\w-]+\.png)\)", encode_image, markdown)


def build_cell(cell_type: str, source: str, metadata: dict | None = None) -> dict:
    execution_fields = {"execution_count": None, "outputs": []} if cell_type == "code" else {}
    return {"cell_type": cell_type, "metadata": metadata or {}, "source": source, **execution_fields}


def build_files_cell(texts: dict[str, str], metadata: dict | None = None) -> dict:
    sections = [f"{FILE_HEADER}{name}\n{text}" for name, text in texts.items()]
    return build_cell("code", "\n".join([FILES_MAGIC, *sections]), metadata)


def parse_files_cell(source: str) -> dict[str, str]:
    """Return the texts by file name, or `{}` for another kind of cell. Colab may prepend a `# @title` comment."""
    if not re.match(rf"(?:[ \t]*(?:#.*)?\n)*{FILES_MAGIC}", source):
        return {}
    _, *parts = re.split(f"^{FILE_HEADER}(.+)\n", source + "\n", flags=re.MULTILINE)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def build_setup_cells(texts: dict[str, str]) -> list[dict]:
    """Return the setup cells, followed by one collapsed cell for each subpackage in `texts`."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = " ".join([*project["dependencies"], *project["optional-dependencies"]["pandas"]])
    source = SETUP_SOURCE.format(
        requirements=textwrap.fill(requirements, 104, break_on_hyphens=False), file_header=FILE_HEADER
    )
    cells = [
        build_cell("markdown", SETUP_TEXT, {"id": "setup", "jp-MarkdownHeadingCollapsed": True}),
        build_cell("code", source, COLLAPSED_METADATA),
    ]

    def get_subpackage(name: str) -> tuple[str, ...]:
        return Path(name).parent.parts[:2]

    for _, names in groupby(sorted(texts, key=get_subpackage), get_subpackage):
        cells.append(build_files_cell({name: texts[name] for name in names}, COLLAPSED_METADATA))
    return cells


def match_cell_files(cell: dict, names: Iterable[str]) -> list[str]:
    """Return those of `names` that match the `files` metadata of `cell`, in the order of its patterns."""
    matches = []
    for pattern in cell["metadata"].get("files", ()):
        if not (pattern_matches := [name for name in names if fnmatch(name, pattern)]):
            raise ValueError(f"notebook.ipynb, cell {cell['id']}: files pattern {pattern!r} matches no embedded file.")
        matches += pattern_matches
    return matches


def convert_cell(cell: dict, with_sample: bool, candidates_path: Path) -> dict:
    """Return the self-contained notebook's version of `cell`, without outputs."""
    source, tags = "".join(cell["source"]), cell["metadata"].get("tags", [])
    if "candidates" in tags:
        source = render_candidates_table(candidates_path)
    elif "parameters" in tags:
        source = re.sub(r"^SOURCE = .*\n", "", source, flags=re.MULTILINE)
        if with_sample:
            source = re.sub(r'^DATA = "\w+"', 'DATA = "sample"', source, flags=re.MULTILINE)
    source = inline_images(source) if cell["cell_type"] == "markdown" else collapse_blank_lines(source)
    return build_cell(cell["cell_type"], source, {"tags": tags} if tags else {})


def build_notebook(with_sample: bool = False, candidates_path: Path = CANDIDATES_PATH) -> dict:
    source_cells = json.loads((ROOT / "notebook.ipynb").read_bytes())["cells"]
    source_cells = [cell for cell in source_cells if "verifier" not in cell["metadata"].get("tags", ())]
    code = ["".join(cell["source"]) for cell in source_cells if cell["cell_type"] == "code"]
    texts = read_embedded_files(code, with_sample)
    method_files = {name for cell in source_cells for name in match_cell_files(cell, texts)}
    cells = []
    for cell in source_cells:
        if "install" in cell["metadata"].get("tags", ()):
            cells += build_setup_cells({name: text for name, text in texts.items() if name not in method_files})
        else:
            cells.append(convert_cell(cell, with_sample, candidates_path))
            cells += [build_files_cell({name: texts[name]}) for name in match_cell_files(cell, texts)]
    for index, cell in enumerate(cells):
        cell["id"] = cell["metadata"].get("id", f"cell-{index}")
    metadata = {
        "accelerator": "GPU",
        "colab": {"gpuType": "T4", "collapsed_sections": ["setup"], "toc_visible": True},
        "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"},
        "language_info": {"name": "python"},
    }
    return {"cells": cells, "metadata": metadata, "nbformat": 4, "nbformat_minor": 5}


def write_notebook(notebook: dict, path: Path) -> None:
    """Write `notebook` to `path`. An existing file that has outputs is renamed, not overwritten."""
    if path.exists() and '"output_type"' in path.read_text("utf-8"):
        backup_paths = (path.with_stem(f"{path.stem}-run-{number}") for number in count(1))
        backup_path = next(candidate for candidate in backup_paths if not candidate.exists())
        print(f"{path} has outputs, so it was renamed to {path.rename(backup_path)}.")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(notebook, indent=1, ensure_ascii=False) + "\n", "utf-8")
    line_count = sum(len(cell["source"].splitlines()) for cell in notebook["cells"])
    print(f"Wrote {path} ({line_count:,} lines).")


def main() -> None:
    parser = argparse.ArgumentParser(description="Build the self-contained notebook.")
    parser.add_argument("--out", type=Path, default=Path("dist/claimsift.ipynb"), help="the output path")
    parser.add_argument("--data", choices=["data", "sample"], default="data", help="sample embeds the bundled sample")
    parser.add_argument("--candidates", type=Path, default=CANDIDATES_PATH, help="the candidates CSV file")
    arguments = parser.parse_args()
    write_notebook(build_notebook(arguments.data == "sample", arguments.candidates), arguments.out)


if __name__ == "__main__":
    main()
