"""The distributed artifacts: both notebooks, the course's archive and the wheel."""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import venv
import zipfile
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock, call

import nbformat
import pytest

from claimsift import Settings
from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.evaluation.metrics import score_run
from claimsift.file_io import compute_file_hash
from claimsift.notebook import tables
from claimsift.notebook.experiment import Experiment
from claimsift.notebook.shared_verifier import create_shared_verifier
from claimsift.pipeline_factory import PipelineFactory
from claimsift.records import Run
from claimsift.task import CLASSIFIER_TEMPLATES

ROOT = Path(__file__).parents[1]
SOURCE_NOTEBOOK = ROOT / "notebook.ipynb"
MAX_LINE_COUNT = 9000
HEADINGS = [
    "# 2025 COMP90042 Project",
    "# Readme",
    "# 1.DataSet Processing",
    "# 2. Model Implementation",
    "# 3.Testing and Evaluation",
    "## Object Oriented Programming codes here",
]
FAST_SETTINGS = {"folds": 3, "epochs": 2, "examples": 2, "precision": "fp32"}
CANDIDATES_CSV = (
    "choice,candidate,claims,F,A,log_loss,difference,selected\n"
    'wording,"first, a|b",10,,0.100,2.000,,yes\n'
    "wording,second,10,,0.200,3.000,+1.000 ± 0.500,\n"
)
CANDIDATES_TABLE = """\
| choice | candidate | claims | F | A | log_loss | difference | selected |
| --- | --- | --- | --- | --- | --- | --- | --- |
| wording | first, a\\|b | 10 |  | 0.100 | 2.000 |  | yes |
| wording | second | 10 |  | 0.200 | 3.000 | +1.000 ± 0.500 |  |"""

# Cells that run after the last cell of the self-contained notebook, in the same kernel.
PROBE_SOURCES = {
    "imported_files": """
for name, module in list(sys.modules.items()):
    if name.partition(".")[0] == "claimsift":
        print(Path(module.__file__).relative_to(PACKAGE_DIRECTORY).as_posix())
""",
    "excerpt_count": """
from claimsift.records import Claim, Passage
passages = Passage.from_texts(["Sea level rose in every decade of the record. " * 80])
(long_verdict,) = experiment.predict([Claim("long", "The sea is rising.", passages=passages)]).verdicts
print(sum(bool(prompt.excerpt) for prompt in long_verdict.prompts))
""",
    "zero_shot_error": """
try:
    experiment.copy_with(calibration_claims=0).predict(splits["dev"])
except ImportError as error:
    print(error)
""",
}


def run_tool(name, *arguments):
    """Run a script of tools/ with only the standard library."""
    return subprocess.run([sys.executable, "-S", ROOT / "tools" / name, *arguments], capture_output=True, text=True)


def build_colab_notebook(path, *arguments):
    run_tool("colab.py", "--out", path, *arguments).check_returncode()
    return nbformat.read(path, 4)


def execute_notebook(path, bin_directory, working_directory, **parameters):
    environment = os.environ | {"PATH": f"{bin_directory}{os.pathsep}{os.environ['PATH']}"}
    command = [bin_directory / "python", ROOT / "tools/execute_notebook.py", "--directory", working_directory, path]
    subprocess.run([*command, *(f"{name}={value}" for name, value in parameters.items())], env=environment, check=True)
    return nbformat.read(path, 4)


def create_environment(directory):
    """Return the bin directory of a virtual environment that, like Colab, has the libraries but not claimsift."""
    venv.create(directory)
    (next(directory.glob("lib/*/site-packages")) / "libraries.pth").write_text("\n".join(site.getsitepackages()))
    assert subprocess.run([directory / "bin/python", "-c", "import claimsift"], capture_output=True).returncode
    return directory / "bin"


def copy_checkout(destination):
    return shutil.copytree(ROOT, destination, ignore=shutil.ignore_patterns(".*", "*.egg-info", "build"))


def find_cell(notebook, text):
    return next(cell for cell in notebook.cells if text in cell.source)


def find_tagged_cell(notebook, tag):
    return next(cell for cell in notebook.cells if tag in cell.metadata.get("tags", ()))


def list_code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def list_outputs(notebook):
    return [output for cell in list_code_cells(notebook) for output in cell.outputs]


def list_embedded_files(notebook):
    return re.findall(r"^# ────── (.+)$", "\n".join(cell.source for cell in notebook.cells), re.MULTILINE)


def submit_notebook(notebook, directory):
    nbformat.write(notebook, directory / "run.ipynb")
    return run_tool("submission.py", "7", "--notebook", directory / "run.ipynb", "--to", directory)


@pytest.fixture
def bin_directory(tmp_path):
    return create_environment(tmp_path / "venv")


@pytest.fixture
def source_notebook():
    return nbformat.read(SOURCE_NOTEBOOK, 4)


@pytest.fixture(scope="module")
def colab_notebook(tmp_path_factory):
    return build_colab_notebook(tmp_path_factory.mktemp("build") / "claimsift.ipynb")


@pytest.fixture(scope="module")
def colab_run(tmp_path_factory, small_t5_model):
    """The self-contained notebook, executed in an empty directory on a copy of the sample with another hash."""
    root = tmp_path_factory.mktemp("colab")
    data_directory = shutil.copytree(SAMPLE["train"].parent, root / "data")
    (data_directory / SAMPLE["train"].name).write_bytes(SAMPLE["train"].read_bytes() + b" ")
    path, working_directory = root / "claimsift.ipynb", root / "empty"
    working_directory.mkdir()
    notebook = build_colab_notebook(path)

    cell_count = len(notebook.cells)
    edited_source = find_cell(notebook, "def format_run_signature").source.replace("Run completed", "Edited")
    probe_sources = PROBE_SOURCES | {"edit": edited_source, "edited_signature": notebook.cells[-1].source}
    notebook.cells += map(nbformat.v4.new_code_cell, probe_sources.values())
    nbformat.write(notebook, path)
    parameters = {"DATA": data_directory, "MODEL": small_t5_model, "FIT_ON_DEV": True, "SETTINGS": FAST_SETTINGS}
    notebook = execute_notebook(path, create_environment(root / "venv"), working_directory, **parameters)

    probes = {}
    for name, cell in zip(probe_sources, notebook.cells[cell_count:], strict=True):
        probes[name] = "".join(output.get("text", "") for output in cell.outputs)
    del notebook.cells[cell_count:]
    nbformat.write(notebook, path)
    return SimpleNamespace(path=path, probes=probes, output_directory=working_directory / "outputs")


@pytest.fixture
def executed_notebook(colab_run):
    return nbformat.read(colab_run.path, 4)


@pytest.fixture
def experiment(fast_settings, tmp_path):
    inputs = {"evidence": SAMPLE["evidence"], "train": SAMPLE["train"]}
    return Experiment(PipelineFactory(tmp_path), inputs, Settings(**fast_settings))


def test_notebooks_keep_the_course_headings(source_notebook, colab_notebook):
    for notebook in (source_notebook, colab_notebook):
        text = "\n".join(cell.source for cell in notebook.cells if cell.cell_type == "markdown")
        assert re.findall(r"^##? .*", text, re.MULTILINE) == HEADINGS


def test_source_notebook_stores_a_complete_run(source_notebook):
    assert all(cell.execution_count for cell in list_code_cells(source_notebook)), "Run `make notebook`."


def test_source_notebook_lists_the_sources_in_the_bibliography(source_notebook):
    bibliography = (ROOT / "references.bib").read_text("utf-8")
    expected = re.findall(r"author += \{(\w+),.*?year += \{(\d+)\}", bibliography, re.DOTALL)
    listed = re.findall(r"^- (\w+) .*?, (\d{4})\.", find_cell(source_notebook, "### Sources").source, re.MULTILINE)
    assert listed
    assert sorted(listed) == sorted(expected)


def test_source_notebook_candidates_cell_matches_the_csv_file(source_notebook, colab_notebook):
    expected = find_tagged_cell(colab_notebook, "candidates").source
    assert find_tagged_cell(source_notebook, "candidates").source == expected, "Run `make candidates-table`."


def test_candidates_table_updates_only_the_tagged_cell(source_notebook, tmp_path):
    (tmp_path / "candidates.csv").write_text(CANDIDATES_CSV, "utf-8")
    path = shutil.copy(SOURCE_NOTEBOOK, tmp_path)
    run_tool("candidates_table.py", "--notebook", path, "--candidates", tmp_path / "candidates.csv").check_returncode()
    find_tagged_cell(source_notebook, "candidates").source = CANDIDATES_TABLE
    assert nbformat.read(path, 4) == source_notebook


def test_colab_notebook_renders_the_candidates_file(tmp_path):
    (tmp_path / "candidates.csv").write_text(CANDIDATES_CSV, "utf-8")
    notebook = build_colab_notebook(tmp_path / "claimsift.ipynb", "--candidates", tmp_path / "candidates.csv")
    assert find_tagged_cell(notebook, "candidates").source == CANDIDATES_TABLE


def test_colab_notebook_is_under_the_line_limit(colab_notebook):
    assert sum(len(cell.source.splitlines()) for cell in colab_notebook.cells) < MAX_LINE_COUNT


def test_colab_notebook_embeds_only_modules_and_the_default_templates(colab_notebook):
    other_files = [name for name in list_embedded_files(colab_notebook) if not name.endswith(".py")]
    assert other_files == [f"prompts/{name}.jinja" for name in CLASSIFIER_TEMPLATES.split("+")]


def test_colab_notebook_omits_zero_shot_and_verifier(colab_notebook):
    assert [name for name in list_embedded_files(colab_notebook) if re.search("zero_shot|verifier", name)] == []


def test_colab_notebook_inlines_the_architecture_figure(colab_notebook):
    assert "](data:image/png;base64," in find_cell(colab_notebook, "# 2. Model Implementation").source


def test_colab_notebook_embeds_and_selects_the_sample_on_request(tmp_path):
    notebook = build_colab_notebook(tmp_path / "claimsift.ipynb", "--data", "sample")
    expected = {"src/data/bundled.py", *(f"src/data/sample/{path.name}" for path in SAMPLE.values())}
    assert expected <= set(list_embedded_files(notebook))
    assert 'DATA = "sample"' in find_tagged_cell(notebook, "parameters").source


def test_colab_run_executes_every_cell(executed_notebook):
    assert all(cell.execution_count for cell in list_code_cells(executed_notebook))


def test_colab_run_imports_every_embedded_module(colab_run, colab_notebook):
    embedded = {name.removeprefix("src/") for name in list_embedded_files(colab_notebook) if name.endswith(".py")}
    assert set(colab_run.probes["imported_files"].split()) == embedded


def test_colab_run_logs_the_results_and_no_test_claim(executed_notebook):
    outputs = list_outputs(executed_notebook)
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    expected_texts = [
        "TermAttention(",
        "epoch 2: train loss",
        "without train-neighbour features",
        "random demonstrations",
        "Harmonic mean (H)",
        "Recall of DISPUTED",
        "Logits:",
    ]
    for text in expected_texts:
        assert text in str(outputs)
    for claim in read_claims(SAMPLE["test"]):
        assert claim.text not in str(outputs)


def test_colab_run_writes_predictions_and_figures(colab_run):
    predictions = json.loads((colab_run.output_directory / "test-output.json").read_bytes())
    assert list(predictions) == [claim.id for claim in read_claims(SAMPLE["test"])]
    assert all(prediction["claim_label"] and prediction["evidences"] for prediction in predictions.values())
    assert len(list(colab_run.output_directory.glob("figures/*.pdf"))) == 3


def test_colab_run_writes_latex_tables_that_fit_the_page(colab_run, find_overfull_boxes):
    paths = sorted(colab_run.output_directory.glob("*.tex"))
    assert len(paths) == 5
    assert find_overfull_boxes(paths) == []


def test_colab_run_splits_a_passage_that_exceeds_the_context(colab_run):
    assert int(colab_run.probes["excerpt_count"]) > 1


def test_colab_run_refers_to_the_source_notebook_for_a_missing_module(colab_run):
    assert "claimsift.icl.zero_shot is not embedded" in colab_run.probes["zero_shot_error"]
    assert "notebook.ipynb" in colab_run.probes["zero_shot_error"]


def test_colab_run_reloads_an_edited_module_in_the_same_kernel(colab_run):
    assert colab_run.probes["edited_signature"].startswith("Edited on data/")


def test_submission_archives_a_complete_run(colab_run, tmp_path):
    assert run_tool("submission.py", "7", "--notebook", colab_run.path, "--to", tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "COMP90042_7_resource.zip") as archive:
        assert sorted(archive.namelist()) == ["COMP90042_7.ipynb", "README.md"]
        assert archive.read("COMP90042_7.ipynb") == colab_run.path.read_bytes()


@pytest.mark.parametrize(
    ("pattern", "replacement", "expected_error"),
    [
        (r"(?<=train hash )\w{12}", compute_file_hash(SAMPLE["train"])[:12], "bundled sample"),
        ("Run completed on data", "", "did not run to completion"),
        ('"execution_count": 5,', '"execution_count": 99,', "out of order"),
        ("class TermAttention", "class EditedAttention", "edited after the run"),
        ("─ src/errors.py", "─ src/data/sample/evidence.json", "embeds the data file"),
    ],
)
def test_submission_rejects_an_invalid_run(colab_run, tmp_path, pattern, replacement, expected_error):
    (tmp_path / "run.ipynb").write_text(re.sub(pattern, replacement, colab_run.path.read_text("utf-8")), "utf-8")
    process = run_tool("submission.py", "7", "--notebook", tmp_path / "run.ipynb", "--to", tmp_path)
    assert expected_error in process.stderr
    assert not list(tmp_path.glob("*.zip"))


@pytest.mark.parametrize("step", [1, 3])
def test_submission_accepts_missing_execution_counts(executed_notebook, tmp_path, step):
    for cell in list_code_cells(executed_notebook)[::step]:
        cell.execution_count = None
    assert submit_notebook(executed_notebook, tmp_path).returncode == 0


def test_submission_accepts_a_title_comment_above_the_files_magic(executed_notebook, tmp_path):
    cell = find_cell(executed_notebook, "class TermAttention")
    cell.source = f"# @title\n{cell.source}"
    assert submit_notebook(executed_notebook, tmp_path).returncode == 0


def test_submission_removes_only_the_widgets_metadata(executed_notebook, tmp_path):
    executed_notebook.metadata.widgets = {"application/vnd.jupyter.widget-state+json": {"model-id": {}}}
    assert submit_notebook(executed_notebook, tmp_path).returncode == 0
    del executed_notebook.metadata["widgets"]
    with zipfile.ZipFile(tmp_path / "COMP90042_7_resource.zip") as archive:
        assert nbformat.reads(archive.read("COMP90042_7.ipynb").decode(), 4) == executed_notebook


def test_last_cell_mounts_drive_again_after_the_flush(source_notebook):
    drive = Mock()
    namespace = {"DRIVE_FOLDER": "claimsift", "drive": drive, "paths": SAMPLE, "test": Run("", (), ())}
    exec(source_notebook.cells[-1].source, namespace)
    assert drive.mock_calls == [call.flush_and_unmount(), call.mount("/content/drive")]


def test_install_cell_requests_the_project_if_it_is_missing(source_notebook, bin_directory, tmp_path):
    script = f"SOURCE = ''\n{find_tagged_cell(source_notebook, 'install').source}"
    process = subprocess.run([bin_directory / "python", "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "claimsift.zip, or set SOURCE" in process.stderr


def test_source_notebook_installs_an_adjacent_checkout_and_runs(bin_directory, small_t5_model, tmp_path):
    directory = copy_checkout(tmp_path / "content/claimsift").parent
    path = shutil.copy(SOURCE_NOTEBOOK, directory)
    parameters = {"DATA": "sample", "MODEL": small_t5_model, "SETTINGS": FAST_SETTINGS}
    notebook = execute_notebook(path, bin_directory, directory, **parameters)
    assert "Run completed on sample/" in str(notebook.cells[-1].outputs)
    assert "without passage" in str(find_cell(notebook, "verifier.explain(").outputs)
    assert (directory / "outputs/report.html").is_file()


def test_shared_verifier_reuses_the_loaded_model(experiment, tmp_path):
    verifier = create_shared_verifier(experiment, tmp_path)
    assert verifier.get_pipeline().scorer.scorers[0] is experiment.fit_pipeline().scorer.scorers[0]


def test_experiment_predicts_the_same_verdicts_as_verifier(experiment, verifier):
    verdicts = experiment.predict(read_claims(SAMPLE["dev"])).verdicts
    expected = verifier.run(SAMPLE["dev"]).verdicts
    assert list(map(astuple, verdicts)) == list(map(astuple, expected))


def test_model_comparison_cell_selects_the_lowest_log_loss_and_skips_a_failure(
    source_notebook, experiment, make_model, tmp_path, capsys
):
    claims = read_claims(SAMPLE["train"])
    models = [experiment.settings.model, str(make_model(seed=1))]
    losses = {model: score_run(experiment.copy_with(model=model).predict(claims))["log_loss"] for model in models}
    best_model, worst_model = sorted(losses, key=losses.get)
    source = find_cell(source_notebook, "if COMPARE_MODELS:").source
    source = re.sub(r"models = \[.*", f"models = {[str(tmp_path), best_model]}", source)
    experiment = experiment.copy_with(model=worst_model)
    namespace = {"COMPARE_MODELS": True, "OUTPUTS": tmp_path, "display": print, "tables": tables, "cv_claims": claims}
    namespace |= {"experiment": experiment, "runs": {"defaults": experiment.predict(claims)}}
    exec(source, namespace)
    assert namespace["experiment"].settings.model == best_model
    assert "was skipped" in capsys.readouterr().out


def test_demo_runs_from_a_wheel_outside_the_checkout(bin_directory, tiny_model, tmp_path):
    checkout = copy_checkout(tmp_path / "source")
    subprocess.run([bin_directory / "python", "-m", "pip", "install", "--quiet", "--no-deps", checkout], check=True)
    shutil.rmtree(checkout)
    command = [bin_directory / "claimsift", "demo", "--model", tiny_model, "--folds", "3"]
    assert "Harmonic mean" in subprocess.check_output(command, cwd=tmp_path, text=True)
