import json
import os
import subprocess
import sys

import pytest

from claimsift import __version__
from claimsift.cli.main import main


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that calls `main` in `tmp_path`. It returns stdout, or stderr if `expected_status` is not 0."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def call_main(*arguments, expected_status=0):
        monkeypatch.setattr(sys, "argv", ["claimsift", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        assert exit_info.value.code == expected_status, captured.err
        return captured.err if expected_status else captured.out

    return call_main


@pytest.fixture
def input_flags(sample_paths, fast_settings):
    """Flags for the sample's input files and for fast settings."""
    values = fast_settings | {
        "evidence": sample_paths["evidence"],
        "train": sample_paths["train"],
        "claims": sample_paths["dev"],
    }
    return [f"--{name}={value}" for name, value in values.items()]


@pytest.fixture
def run_flags(input_flags):
    return [*input_flags, "--out=out.json"]


def test_demo_prints_evidence_before_scores(run_cli, small_model):
    output = run_cli("demo", "--model", small_model, "--limit", 3)
    assert output.index("evidence-") < output.index("Harmonic mean")


def test_inspection_commands_read_stored_run(run_cli, run_flags, sample_paths, tmp_path):
    summary = json.loads(run_cli("run", *run_flags, "--name", "mine", "--json"))
    scores = json.loads(
        run_cli("evaluate", "--predictions", "out.json", "--groundtruth", sample_paths["dev"], "--json")
    )
    assert scores["harmonic_mean"] == summary["harmonic_mean"]
    assert scores["missing"] == 0
    assert [run["name"] for run in json.loads(run_cli("runs", "--json"))] == ["mine"]
    misclassified = json.loads(run_cli("explain", "--wrong", "--json"))
    confidences = [verdict["confidence"] for verdict in misclassified]
    assert confidences == sorted(confidences, reverse=True)
    assert misclassified[0]["text"] in run_cli("explain", misclassified[0]["id"], "--run", "mine")
    assert json.loads(run_cli("check", misclassified[0]["text"], "--json"))["label"] == misclassified[0]["label"]
    run_cli("report", "--out", "report.html", "--figures", "figures")
    assert (tmp_path / "report.html").exists()
    assert list((tmp_path / "figures").glob("*.pdf"))


def test_run_flags_override_config_file(run_cli, run_flags, tmp_path):
    (tmp_path / "mine.toml").write_text("seed = 5\nlimit = 9")
    settings = json.loads(run_cli("run", *run_flags, "--config", "mine.toml", "--limit", 2, "--json"))["settings"]
    assert settings["seed"] == 5
    assert settings["limit"] == 2


def test_run_with_dry_run_writes_no_predictions(run_cli, run_flags, tmp_path):
    assert "Index evidence.json" in run_cli("run", *run_flags, "--dry-run")
    assert not (tmp_path / "out.json").exists()


def test_check_escapes_markup_and_control_characters(run_cli, tiny_model):
    output = run_cli(
        "check", "[bold]Hot[/nope] \x1b[31m", "--passage", "It is hot.", "--model", tiny_model, "--explain"
    )
    assert "[bold]Hot[/nope] \\x1b[31m" in output
    assert "\x1b" not in output


@pytest.mark.parametrize(
    ("role", "invalid_fields", "expected_message"),
    [
        ("train", {"evidences": ["evidence-404404"]}, "'evidence-404404' is not in"),
        ("dev", {"evidences": ["evidence-404404"]}, "'evidence-404404' is not in"),
        ("dev", {"claim_label": "MAYBE"}, "'MAYBE' is unknown"),
        ("train", {"claim_label": "SUPORTS"}, "'SUPORTS' is unknown"),
        ("train", {"claim_label": None}, "has no label"),
        ("dev", {"claim_text": " "}, "claim"),
    ],
)
def test_run_rejects_invalid_claim_and_preserves_existing_output(
    run_cli, run_flags, sample_paths, edit_json, tmp_path, role, invalid_fields, expected_message
):
    (tmp_path / "out.json").write_text("existing content")
    claim_id = next(iter(json.loads(sample_paths[role].read_bytes())))
    edit_json(sample_paths[role], lambda claims: claims[claim_id].update(invalid_fields))
    (message,) = run_cli("run", *run_flags, expected_status=2).strip().splitlines()
    assert sample_paths[role].name in message
    assert claim_id in message
    assert expected_message in message
    assert (tmp_path / "out.json").read_text() == "existing content"


@pytest.mark.parametrize(
    ("flag", "expected_message"),
    [
        ("--claims=absent.json", "absent.json: no such file"),
        ("--evidence=absent.json", "absent.json: no such file"),
        ("--template=absent", "neither a file nor a bundled template"),
        ("--model=./absent/model", "could not be downloaded"),
        ("--config=absent.toml", "absent.toml: no such file"),
        ("--limit=0", "limit = 0"),
        ("--name=../escape", "run name '../escape' is invalid"),
        ("--out=.claimsift/runs/x/run.json", "stores its data"),
    ],
)
def test_run_rejects_invalid_flag(run_cli, run_flags, flag, expected_message):
    assert expected_message in run_cli("run", *run_flags, flag, expected_status=2)


def test_explain_without_stored_run_suggests_run_command(run_cli):
    assert "claimsift run" in run_cli("explain", "claim-1", expected_status=2)


def test_version_flag_prints_version(run_cli):
    assert run_cli("--version") == f"claimsift {__version__}\n"


def test_check_reuses_run_settings_for_moved_inputs(run_cli, run_flags, sample_paths, tmp_path):
    run_cli("run", *run_flags, "--seed", 3, "--quiet")
    expected_output = run_cli("check", "The sea is rising.", "--json")
    (tmp_path / "moved").mkdir()
    moved_flags = [
        f"--{role}={sample_paths[role].rename(tmp_path / 'moved' / sample_paths[role].name)}"
        for role in ("evidence", "train")
    ]
    assert "as --evidence" in run_cli("check", "The sea is rising.", expected_status=2)
    assert run_cli("check", "The sea is rising.", *moved_flags, "--json") == expected_output


def test_run_prints_unlabelled_claims_except_course_test_set(run_cli, run_flags, sample_paths, tmp_path):
    text = next(iter(json.loads(sample_paths["test"].read_bytes()).values()))["claim_text"]
    (tmp_path / "mine.txt").write_text(text)
    assert text[:30] in run_cli("run", *run_flags, "--claims=mine.txt")
    assert text[:30] not in run_cli("run", *run_flags, f"--claims={sample_paths['test']}")


def test_run_rejects_incompatible_layout_before_scoring(run_cli, run_flags, scored_prompt_keys):
    assert "--layout course" in run_cli("run", *run_flags, "--out", "out.jsonl", "--layout", "fever", expected_status=2)
    assert not scored_prompt_keys


def test_filter_rejects_cell_over_excel_limit_before_scoring(run_cli, tiny_model, tmp_path, scored_prompt_keys):
    (tmp_path / "rows.csv").write_text(f"doc,feedback\n{'word ' * 7000},x\n")
    assert "Excel's limit" in run_cli(
        "filter", "rows.csv", "--model", tiny_model, "--out", "out.xlsx", expected_status=2
    )
    assert not scored_prompt_keys


def test_filter_keeps_and_reports_blank_row(run_cli, tiny_model, tmp_path):
    (tmp_path / "rows.csv").write_text("key,doc,feedback\n1,A b.,C d.\n2,A b.,\n")
    output = run_cli("filter", "rows.csv", "--model", tiny_model, "--id-column", "key", "--out", "out.csv")
    assert "Kept 1 unread row: the statement or the document is blank." in output
    assert "unread" in (tmp_path / "out.csv").read_text("utf-8").splitlines()[2]


def test_run_and_report_emit_no_library_warning_with_60_labels(run_cli, tiny_model, tmp_path, recwarn):
    rows = "".join(f"Text number {number},topic {number % 60}\n" for number in range(90))
    (tmp_path / "train.csv").write_text(f"text,label\n{rows}")
    run_cli("run", "--train", "train.csv", "--claims", "train.csv", "--model", tiny_model, "--limit", 60, "--folds", 3)
    run_cli("report", "--out", "report.html")
    assert [str(warning.message) for warning in recwarn if warning.category is not DeprecationWarning] == []


def test_main_escapes_characters_that_stdout_cannot_encode(sample_paths, tmp_path):
    command = [sys.executable, "-m", "claimsift", "retrieve", "--name", "氷", "--evidence", sample_paths["evidence"]]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert b"Run \\u6c37" in subprocess.check_output(
        [*command, "--claims", sample_paths["dev"]], cwd=tmp_path, env=environment
    )


def test_explain_prints_details_only_with_full_flag(run_cli, run_flags):
    run_cli("run", *run_flags)
    claim = json.loads(run_cli("explain", "--wrong", "--json"))[0]
    assert len(run_cli("explain", claim["id"]).splitlines()) < 30
    assert "Top tokens" in run_cli("explain", claim["id"], "--full")


def test_check_prints_requested_ablations(run_cli, run_flags):
    run_cli("run", *run_flags)
    claim = json.loads(run_cli("explain", "--wrong", "--json"))[0]
    output = run_cli("check", claim["text"], "--leave-out", "--what-if-template", "joint")
    assert "without passage" in output
    assert "with template joint" in output


def test_compare_exits_with_1_only_with_fail_if_worse(run_cli, input_flags, sample_paths):
    arguments = ["compare", sample_paths["dev"], "defaults", *input_flags]
    run_cli(*arguments)
    assert "Failed: defaults" in run_cli(*arguments, "--fail-if-worse", expected_status=1)


@pytest.mark.parametrize(
    "arguments",
    [
        ["fetch", "course", "--to=data", "--help"],
        ["fetch", "course", "--workdir=work", "--help"],
        ["evaluate", "--workdir=work", "--help"],
        ["template", "list", "--workdir=work"],
        ["template", "copy", "stance", "--out=copy.jinja"],
        ["tune", "--claims=dev.json"],
    ],
)
def test_main_rejects_flags_that_command_does_not_use(run_cli, arguments):
    assert "No such option" in run_cli(*arguments, expected_status=2)


def test_template_copy_writes_destination(run_cli, tmp_path):
    run_cli("template", "copy", "stance", "copy.jinja")
    assert (tmp_path / "copy.jinja").read_text("utf-8").startswith("+++")


def test_filter_names_invalid_label_map_entry(run_cli):
    message = run_cli("filter", "rows.csv", "--label-map", "wrong=1,fine=no", expected_status=2)
    assert "invalid entry 'fine=no'" in message


def test_main_imports_no_heavy_library():
    script = "import sys, claimsift.cli.main; print(*sys.modules)"
    imported_modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "transformers", "scipy", "sklearn", "matplotlib", "nltk", "pandas"} & set(imported_modules)
