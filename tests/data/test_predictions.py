import json

import pytest
from openpyxl import load_workbook

from claimsift.data.claims import detect_layout, read_claims
from claimsift.data.predictions import check_output_path, read_predictions, write_predictions
from claimsift.errors import InputError
from claimsift.records import Candidate, Claim, Passage, Prediction, Rationale, Stance


def test_write_predictions_omits_unset_course_fields(tmp_path):
    path = tmp_path / "p.json"
    write_predictions(path, [Prediction("a", "x", "REFUTES", ("e",), 0.5), Prediction("b", weak_match=True)])
    assert json.loads(path.read_text()) == {
        "a": {"claim_text": "x", "claim_label": "REFUTES", "evidences": ["e"]},
        "b": {"evidences": [], "weak_match": True},
    }


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx"])
def test_write_predictions_table_is_readable_as_training_claims(tmp_path, suffix):
    path = tmp_path / f"p{suffix}"
    passages = (Passage("my notes.md:2", "Ice melts.", "my notes.md", "Notes", 2), Passage("e", "Seas rise."))
    ids = tuple(passage.id for passage in passages)
    write_predictions(path, [Prediction("a", "=1+1", "SUPPORTS", ids, 0.75, passages=passages)])
    assert read_claims(path, require_labels=True) == [Claim("a", "=1+1", "SUPPORTS", ids)]
    assert read_predictions(path)[0].confidence == 0.75
    if suffix == ".xlsx":
        assert load_workbook(path).active["B2"].data_type == "s"
    else:
        assert "'=1+1" in path.read_text("utf-8")
        assert "[my notes.md, sentence 2] Ice melts." in path.read_text("utf-8")


@pytest.mark.parametrize(
    ("layout", "prediction", "fields"),
    [
        (
            "fever",
            Prediction("7", label="NOT_ENOUGH_INFO", evidences=("A:B:1",)),
            {"predicted_label": "NOT ENOUGH INFO", "predicted_evidence": [["A:B", 1]]},
        ),
        (
            "scifact",
            Prediction("7", "", "REFUTES", ("4:1", "4:0"), rationales=(Rationale(("4:1", "4:0"), "REFUTES"),)),
            {"evidence": {"4": {"sentences": [1, 0], "label": "CONTRADICT"}}},
        ),
        ("scifact", Prediction("7", label="NOT_ENOUGH_INFO"), {"evidence": {}}),
        ("scifact", Prediction("7", label="DISPUTED"), {"evidence": {}, "label": "DISPUTED"}),
    ],
)
def test_write_predictions_round_trips_official_layouts(tmp_path, layout, prediction, fields):
    path = tmp_path / "p.jsonl"
    write_predictions(path, [prediction], layout)
    assert json.loads(path.read_text()) == {"id": 7, **fields}
    assert detect_layout(path) == layout
    assert read_predictions(path) == [prediction]


def test_write_predictions_preserves_existing_file_on_error(write_file):
    path = write_file("p.jsonl", "existing content")
    with pytest.raises(InputError, match="has the id 'evidence-1'"):
        write_predictions(path, [Prediction("1", evidences=("evidence-1",))], "fever")
    assert path.read_text() == "existing content"


def test_read_predictions_rejects_unlabelled_claims(write_file):
    with pytest.raises(InputError, match="neither labels nor evidence"):
        read_predictions(write_file("p.json", {"a": {"claim_text": "x"}}))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        *[
            (name, "would change the input")
            for name in ("a.json", "docs/../a.json", "soft.json", "hard.json", "docs/new/p.jsonl")
        ],
        ("docs", "is a directory"),
        ("p.txt", "unsupported suffix '.txt'"),
        ("a.json/p.json", "not a writable directory"),
    ],
)
def test_check_output_rejects_input_or_unwritable_path(write_file, tmp_path, name, message):
    inputs = [write_file("a.json", "{}"), write_file("docs/a.txt", "x").parent]
    (tmp_path / "soft.json").symlink_to(inputs[0])
    (tmp_path / "hard.json").hardlink_to(inputs[0])
    with pytest.raises(InputError, match=message):
        check_output_path(tmp_path / name, inputs)


@pytest.mark.parametrize("name", ["new/p.json", "docs/p.csv", "docs/.work/p.jsonl"])
def test_check_output_allows_path_outside_inputs(write_file, tmp_path, name):
    check_output_path(tmp_path / name, [write_file("docs/a.txt", "x").parent, tmp_path / "missing.json"])


def test_write_predictions_splits_disputed_into_scifact_stances(tmp_path):
    stances = {"7:0": "SUPPORTS", "8:2": "REFUTES"}
    deciding = tuple((Candidate(Passage(id, "x"), 1), Stance(id, label, {})) for id, label in stances.items())
    prediction = Prediction("1", label="DISPUTED", evidences=("7:0", "9:1"), deciding=deciding)
    write_predictions(tmp_path / "p.jsonl", [prediction], "scifact")
    evidence = json.loads((tmp_path / "p.jsonl").read_bytes())["evidence"]
    assert evidence == {"7": {"sentences": [0], "label": "SUPPORT"}, "8": {"sentences": [2], "label": "CONTRADICT"}}


def test_write_predictions_truncates_long_xlsx_quotation_and_keeps_id(tmp_path):
    prediction = Prediction("1", "x", "a", ("p",), passages=(Passage("p", "word " * 9000),))
    write_predictions(tmp_path / "p.xlsx", [prediction])
    assert read_predictions(tmp_path / "p.xlsx")[0].evidences == ("p",)
