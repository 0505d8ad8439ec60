"""The manual's examples run as written, and its reference tables match the code."""

import dataclasses
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

from claimsift import Settings
from claimsift.cli.main import app
from claimsift.config import apply_config_file, list_presets
from claimsift.icl.templates import VARIABLES, Template, TemplateHeader, list_bundled_templates
from claimsift.records import ScoredPrompt, Verdict

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
# For each section of jobs.md, whether the JSON output of its commands contains each key.
EXPECTED_KEYS_BY_JOB = {
    "Your own documents": {"evidence_f": False, "claims": True},
    "A whole article": {"claims": True, "report": True},
    "FEVER and SciFact": {"fever_score": True, "abstract_f1": True, "sentence_f1": True},
    "A factuality filter": {"roc_auc": True, "confusion_matrix": True},
    "Classification with your own labels": {"mcc": True, "evidence_f": False},
}
COMMANDS_WITHOUT_MODEL = ("evaluate", "report")


def read_page(page_name):
    return (DOCS_DIRECTORY / page_name).read_text(encoding="utf-8")


def read_section(page_name, heading):
    """Return the text between `heading` and the next section or subsection heading."""
    return re.search(rf"^##+ {heading}\n(.*?)(?=^##|\Z)", read_page(page_name), re.DOTALL | re.MULTILINE)[1]


def extract_code_blocks(markdown, language):
    return re.findall(rf"```{language}\n(.*?)```", markdown, re.DOTALL)


def extract_table_rows(markdown):
    """Return the cells, without backticks, of each table row that starts with a code span."""
    rows = []
    for line in markdown.splitlines():
        if line.startswith("| `"):
            rows.append([cell.strip().replace("`", "") for cell in line.strip("|").split("|")])
    return rows


def list_field_names(record_class):
    return [field.name for field in dataclasses.fields(record_class)]


@pytest.mark.parametrize("job", EXPECTED_KEYS_BY_JOB)
def test_jobs_page_commands_run_as_written(job, small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DOCS_DIRECTORY / "examples", tmp_path / "examples"))
    commands = extract_code_blocks(read_section("jobs.md", job), "bash")[0]
    output = {}
    for _, *arguments in map(shlex.split, commands.splitlines()):
        model_flags = [] if arguments[0] in COMMANDS_WITHOUT_MODEL else ["--model", small_model]
        result = CliRunner().invoke(app, [*arguments, *model_flags, "--json"], catch_exceptions=False)
        output |= json.loads(result.stdout)
        if "--out" in arguments:
            output_path = Path(arguments[arguments.index("--out") + 1])
            assert output_path.stat().st_size > 0
    expected_keys = EXPECTED_KEYS_BY_JOB[job]
    assert {key: key in output for key in expected_keys} == expected_keys


def test_templates_page_example_is_a_valid_template(tmp_path):
    template_path = tmp_path / "example.jinja"
    template_path.write_text(extract_code_blocks(read_page("templates.md"), "jinja")[0], encoding="utf-8")
    assert Template(template_path).header.per == "passage"


def test_settings_table_matches_names_defaults_and_descriptions():
    expected_rows = []
    for name, field in Settings.model_fields.items():
        default = "" if field.default in (None, ()) else str(field.default)
        expected_rows.append([name, default, field.description.replace("`", "")])
    rows = extract_table_rows(read_section("configuration.md", "Settings"))
    assert sorted(rows) == sorted(expected_rows)


@pytest.mark.parametrize(
    ("page_name", "heading", "expected_names"),
    [
        ("templates.md", "Header keys", TemplateHeader.model_fields),
        ("templates.md", "Variables", VARIABLES),
        ("templates.md", "Bundled templates", list_bundled_templates()),
        ("debugging.md", "The trace", list_field_names(Verdict)),
        ("debugging.md", "Prompt fields", list_field_names(ScoredPrompt)),
    ],
)
def test_reference_table_lists_every_name(page_name, heading, expected_names):
    names = [row[0].strip("[]") for row in extract_table_rows(read_section(page_name, heading))]
    assert sorted(names) == sorted(expected_names)


@pytest.mark.parametrize("preset_name", list_presets())
def test_preset_is_documented_and_changes_settings(preset_name):
    assert f"--config {preset_name}" in read_page("configuration.md")
    assert apply_config_file(Settings(), preset_name) != Settings()


@pytest.mark.parametrize(
    ("page_name", "expected_texts"),
    [
        ("api.md", ["claim-2", "Penguins are birds."]),
        ("extending.md", ["selector=SameWording", "retriever=OftenCited", "features=shared_numbers", "WordCounts"]),
    ],
)
def test_python_examples_run_as_written(page_name, expected_texts, small_model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    source = "\n".join(extract_code_blocks(read_page(page_name), "python"))
    source = re.sub(r"= Verifier\((.*)\)", rf"= Verifier(\1, model={small_model!r})", source)
    exec(source, {"__name__": "__main__"})
    stdout = capsys.readouterr().out
    for expected_text in expected_texts:
        assert expected_text in stdout
