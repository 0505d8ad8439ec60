import json

import pytest
from openpyxl import Workbook

from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import MAX_CLAIM_CHARACTERS, ClaimColumns, check_claim_text, detect_layout, read_claims
from claimsift.data.text_io import MAX_FILE_BYTES
from claimsift.errors import InputError
from claimsift.records import Claim, Passage, Rationale

EXPECTED_CLAIMS = [Claim("1", "Ice melts, fast.", "SUPPORTS"), Claim("2", "Niño", "NOT_ENOUGH_INFO")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'id,claim,label\n1,"Ice melts, fast.",SUPPORTS\n2,Niño,NOT_ENOUGH_INFO\n'),
        ("a.CSV", "\ufeffID;Claim Text;LABEL\r\n1;Ice melts, fast.;supports\r\n;;\r\n2;Niño;Not enough info"),
        ("a.csv", 'Claims\nMy "list, 2024\n\nid, claim, label\n1, "Ice melts, fast.", Support\n2, Niño, NEI'),
        ("a.csv", "sep=;\nid;claim;label\n1;Ice melts, fast.;SUPPORTS\n2;Niño;NEI".encode("cp1252")),
        ("a.txt", 'id\tclaim\tlabel\r\n1\t"Ice melts, fast."\tSUPPORTS\r\n2\tNiño\tNEI\r\n'.encode("utf-16")),
        ("a.tsv", "label\tid\ttext\t\nSUPPORTS\t1\tIce melts, fast.\t\nnot-enough-info\t2\t Niño \n"),
        (
            "a.json",
            {
                "1": {"claim_text": "Ice melts, fast.", "claim_label": "SUPPORTS", "evidences": []},
                "2": {"claim_text": "Niño", "claim_label": "NOT_ENOUGH_INFO"},
            },
        ),
        *[
            (
                name,
                [
                    {"id": 1, "claim": "Ice melts, fast.", "label": "SUPPORTS"},
                    {"id": 2.0, "text": "Niño", "Label": "NOT ENOUGH INFO"},
                ],
            )
            for name in ("a.json", "a.jsonl")
        ],
    ],
)
def test_read_claims_accepts_encoding_delimiter_and_header_variants(write_file, name, content):
    assert read_claims(write_file(name, content)) == EXPECTED_CLAIMS


def test_read_claims_selects_only_sheet_with_claim_column(tmp_path):
    workbook, path = Workbook(), tmp_path / "a.xlsx"
    workbook.active.append(["Notes"])
    sheet = workbook.create_sheet("train")
    rows = [["My claims"], [], ["Id", "Claim", "Label"], [1, EXPECTED_CLAIMS[0].text, "supports", "a note"], []]
    for row in [*rows, [2, "Niño", "NEI"]]:
        sheet.append(row)
    workbook.save(path)
    assert read_claims(path) == EXPECTED_CLAIMS

    workbook.create_sheet("dev").append(["Claim"])
    workbook.save(path)
    with pytest.raises(InputError, match="'train' and 'dev'"):
        read_claims(path)


@pytest.mark.parametrize(("name", "header"), [("a.txt", ""), ("a.csv", "claim\n")])
def test_read_claims_generates_ids_and_keeps_commas(write_file, name, header):
    claims = read_claims(write_file(name, header + "One, two.\n\nThree; four, class, and five.\n"))
    assert claims == [Claim("claim-1", "One, two."), Claim("claim-2", "Three; four, class, and five.")]


@pytest.mark.parametrize("texts", [['"Hot" he stderr', "b"], ['"Open', 'shut"'], ['"Never shut', "b"]])
def test_read_claims_keeps_quotation_marks_in_unquoted_tsv(write_file, texts):
    path = write_file("a.tsv", "claim\tlabel\n" + "".join(f"{text}\tx\n" for text in texts))
    assert [claim.text for claim in read_claims(path)] == texts


def test_read_claims_matches_spelling_of_allowed_labels(write_file):
    path = write_file("a.csv", "id,claim,label\nc7,x,CRITICAL_THINKING\n")
    assert read_claims(path, labels=["Critical thinking"])[0].label == "Critical thinking"
    with pytest.raises(InputError, match=r"line 2 \(c7\).*'CRITICAL_THINKING'.*yes, no"):
        read_claims(path, labels=["yes", "no"])


def test_read_claims_rejects_missing_label_only_if_required(write_file):
    path = write_file("a.csv", "claim,label\nx,yes\ny,\n")
    assert [claim.label for claim in read_claims(path)] == ["yes", None]
    with pytest.raises(InputError, match=r"line 3.*no label"):
        read_claims(path, require_labels=True)


@pytest.mark.parametrize(
    ("header", "cell", "expected_ids"),
    [
        ("evidences", "e-1; e-2", ("e-1", "e-2")),
        ("evidence ids", "e-1, e-2", ("e-1", "e-2")),
        ("evidences", "['e-1', 'e-2']", ("e-1", "e-2")),
        ("evidence", "Paris, Texas:1, Ice age:2", ("Paris, Texas:1", "Ice age:2")),
        ("evidence", "Ice melts at 0 degrees.", ()),
    ],
)
def test_read_claims_distinguishes_evidence_ids_from_text(write_file, header, cell, expected_ids):
    assert read_claims(write_file("a.csv", f'claim,{header}\nx,"{cell}"\n'))[0].evidences == expected_ids


def test_read_claims_parses_fever_groups_as_rationales(write_file):
    groups = [[[1, 2, "A", 0], [1, 2, "B", 3]], [[4, 5, "A", 0]], [[6, 7, "A", 0]]]
    path = write_file(
        "a.jsonl",
        [
            {"id": 1, "claim": "x", "label": "REFUTES", "evidence": groups},
            {"id": 2, "claim": "y", "label": "NOT ENOUGH INFO", "evidence": [[[9, None, None, None]]]},
        ],
    )
    assert detect_layout(path) == "fever"
    assert read_claims(path) == [
        Claim("1", "x", "REFUTES", ("A:0", "B:3"), (Rationale(("A:0", "B:3")), Rationale(("A:0",)))),
        Claim("2", "y", "NOT_ENOUGH_INFO"),
    ]


def test_read_claims_infers_scifact_label_from_stances(write_file):
    supporting = [{"sentences": [0, 1], "label": "SUPPORT"}]
    refuting = [{"sentences": [2], "label": "CONTRADICT"}]
    evidence = [{"evidence": {"7": supporting}}, {"evidence": {"7": supporting, "8": refuting}}, {"evidence": {}}, {}]
    path = write_file("a.jsonl", [{"id": index, "claim": "x", **fields} for index, fields in enumerate(evidence)])
    claims = read_claims(path)
    assert detect_layout(path) == "scifact"
    assert [claim.label for claim in claims] == ["SUPPORTS", "DISPUTED", "NOT_ENOUGH_INFO", None]
    assert claims[1].rationales == (Rationale(("7:0", "7:1"), "SUPPORTS"), Rationale(("8:2",), "REFUTES"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", " \n", "is empty"),
        ("a.json", "{}", "no rows"),
        ("a.json", '{"c": {\n"claim": }}', "line 2, column 10"),
        ("a.json", "<!DOCTYPE html>", "HTML, not JSON"),
        ("a.json", '{"claim": "x"}\n{"claim": "y"}', r"use the suffix \.jsonl"),
        ("a.jsonl", '[\n{"claim": "x"}\n]', r"use the suffix \.json\."),
        ("a.json", '{"c": {"claim": "x"}, "c": {"claim": "y"}}', "'c' appears more than once"),
        ("a.json", {"c": {"claim": "\ud800"}}, "c: contains the unpaired surrogate"),
        ("a.json", {"c": {"claim": ["x"]}}, r"the claim is \['x'\]\. Expected a string"),
        ("a.json", {"c": {"claim": 7}}, "is the number 7"),
        ("a.json", {"c": {"claim": "x", "evidences": [None]}}, "ids is empty"),
        ("a.json", {"evidence-0": "A passage."}, "not a record"),
        pytest.param("a.json", "[" * 60 + "]" * 60, "nested", id="deep"),
        pytest.param("a.json", "[" * 100_000, "nested", id="recursion-limit"),
        ("a.jsonl", [{"claim": "x", "evidence": [[["A"]]]}], "not FEVER evidence"),
        ("a.csv", "claim\nNiño".encode("utf-16-le"), "Save the file as UTF-8"),
        ("a.csv", "claim,evidence\nx,e-1\ny,see my notes\nz,e-2", "line 3: .*--evidence-text-column"),
        ("a.csv", "claim\nx\0", "contains NUL characters"),
        ("a.txt", "x\tyes\ny\tno", "no header"),
        ("a.pdf", "x", "not a readable PDF"),
        ("a.docx", "x", "not a readable Word file"),
        ("a.csv", "id,claim\n1,x\n1,y", "line 3: the id '1' is a duplicate of .*line 2"),
        ("a.csv", "id,claim\n1,x\n,y", "line 3: the id is empty"),
        ("a.csv", "id,claim\n1, ", "the claim is empty"),
        ("a.csv", "id,claim\n1,x,y", "has 3 cells"),
        ("a.csv", 'id,claim\n1,"x\n2,y', "line 2: .*quotation marks"),
        ("a.csv", "claim,text\nx,y", "'claim' and 'text'"),
        ("a.csv", "claim,claim\nx,y", "2 columns are named 'claim'"),
        ("a.csv", "id,words\n1,x", "no 'claim' column.*id,words.*--claim-column"),
        ("a.xlsx", "claim\nx", "not a readable workbook"),
        ("a.odt", "x", "unsupported suffix '.odt'"),
        pytest.param("a.txt", "x" * (MAX_CLAIM_CHARACTERS + 1), "over the limit", id="long"),
    ],
)
def test_read_claims_reports_path_and_cause_of_invalid_input(write_file, name, content, message):
    path = write_file(name, content)
    with pytest.raises(InputError, match=message) as error_info:
        read_claims(path)
    assert str(error_info.value).startswith(str(path))


def test_read_claims_rejects_missing_or_oversized_file(tmp_path):
    path = tmp_path / "a.json"
    with pytest.raises(InputError, match="no such file"):
        read_claims(path)
    with path.open("wb") as sparse_file:
        sparse_file.truncate(MAX_FILE_BYTES + 1)
    with pytest.raises(InputError, match="over the limit"):
        read_claims(path)


@pytest.mark.parametrize("text", ["", " \u200b", "caf\udce9"])
def test_check_claim_text_rejects_blank_or_invalid_unicode(text):
    with pytest.raises(InputError, match=r"^claim argument"):
        check_claim_text(text, "claim argument")


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.csv", "claim,evidence\nx,Ice melts at 0 degrees.\ny,\n", [["Ice melts at 0 degrees."], []]),
        ("a.tsv", "premise\thypothesis\n冰会融化。\tx\n", [["冰会融化。"]]),
        ("a.jsonl", [{"claim": "x", "evidence": ["Ice melts.", "Seas rise."]}], [["Ice melts.", "Seas rise."]]),
        ("a.csv", "claim,evidence\nx,e-1; e-2\n", [[]]),
        ("a.csv", "claim,evidence_ids,evidence_text\nx,e-1,[e-1] Ice melts.\n", [[]]),
    ],
)
def test_read_claims_reads_evidence_text_as_passages(write_file, name, content, texts):
    assert [[passage.text for passage in claim.passages] for claim in read_claims(write_file(name, content))] == texts


def test_read_claims_infers_evidence_type_from_majority_of_cells(write_file):
    id_claims = read_claims(write_file("a.csv", "claim,evidence\nx,sea-level\ny,none\nz,ev-2\n"))
    assert [claim.evidences for claim in id_claims] == [("sea-level",), (), ("ev-2",)]
    text_claims = read_claims(write_file("b.csv", "claim,evidence\nx,Ice melts.\ny,Yes\nz,Seas rise.\n"))
    assert [claim.passages[0].text for claim in text_claims] == ["Ice melts.", "Yes", "Seas rise."]


def test_read_claims_detects_layout_per_record(write_file):
    records = [{"claim": "x", "evidence": [["A", 0], ["A", 2]]}, {"claim": "y", "evidence": ["e-1"]}]
    assert [claim.evidences for claim in read_claims(write_file("a.jsonl", records))] == [("A:0", "A:2"), ("e-1",)]


def test_read_claims_warns_once_about_ignored_columns(write_file, capsys):
    path = write_file(
        "a.json", [{"uid": "7f", "headline": "x", "supporting_facts": [["Lake", 1]], "rating": "Supported"}]
    )
    for _ in range(2):
        assert read_claims(path, columns=ClaimColumns.from_names(claim="headline")) == [Claim("claim-1", "x")]
    stderr = capsys.readouterr().err
    for hint in ("--id-column 'uid'", "--evidence-column 'supporting_facts'", "--label-column 'rating'", "numbered"):
        assert stderr.count(hint) == 1
    columns = ClaimColumns.from_names(claim="headline", id="uid", evidence="supporting_facts", label="rating")
    assert read_claims(path, columns=columns) == [Claim("7f", "x", "SUPPORTS", ("Lake:1",))]
    assert not capsys.readouterr().err


def test_read_claims_ignores_fallback_label_column_without_known_labels(write_file, capsys):
    path = write_file("a.csv", "claim,category\nx,oceans\n")
    assert read_claims(path, labels=["SUPPORTS", "REFUTES"])[0].label is None
    assert "'category' contains none of the labels" in capsys.readouterr().err
    assert read_claims(path, columns=ClaimColumns.from_names(label="none"))[0].label is None
    assert read_claims(path, require_labels=True)[0].label == "oceans"


def test_read_claims_merges_only_equivalent_label_spellings(write_file):
    spellings = ["1-2", "12", "1_0", "10", "not spam", "Not-Spam", "C++", "C"]
    claims = read_claims(write_file("a.jsonl", [{"claim": "x", "label": spelling} for spelling in spellings]))
    assert len({claim.label for claim in claims}) == len(spellings) - 1
    averitec_spellings = ["Supported", "Refuted", "Not Enough Evidence", "Conflicting Evidence/Cherrypicking"]
    claims = read_claims(write_file("b.jsonl", [{"claim": "x", "label": spelling} for spelling in averitec_spellings]))
    assert [claim.label for claim in claims] == ["SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"]


@pytest.mark.parametrize("split", ["train", "dev", "test"])
def test_read_claims_course_fast_path_equals_general_reader(write_file, split):
    records = [{"id": id, **record} for id, record in json.loads(SAMPLE[split].read_bytes()).items()]
    assert read_claims(SAMPLE[split]) == read_claims(write_file("a.jsonl", records))


@pytest.mark.parametrize(
    "record",
    [
        {"claim_text": " x ", "claim_label": " yes ", "evidences": [" e-1 ", "e-1", 2]},
        {"claim_text": "x", "claim_label": "", "evidences": "e-1; e-2"},
        {"claim_text": "x", "claim_label": 1, "evidences": None},
        {"claim_text": "x", "claim_label": None, "evidences": ["e-1", "e-1"]},
    ],
)
def test_read_claims_normalizes_course_records_like_other_formats(write_file, record):
    expected = read_claims(write_file("a.jsonl", [{"id": "c", **record}]))
    assert read_claims(write_file("a.json", {"c": record})) == expected


@pytest.mark.parametrize("other_fields", [{}, {"evidences": ["e-1"]}])
def test_read_claims_reads_passages_field(write_file, other_fields):
    passages = ["Ice melts.", "", {"id": "p", "text": "It rose.", "title": "Sea"}]
    [claim] = read_claims(write_file("a.jsonl", [{"claim": "x", "passages": passages, **other_fields}]))
    assert claim.passages == (Passage("passage-1", "Ice melts."), Passage("p", "It rose.", title="Sea"))


@pytest.mark.parametrize("columns", [ClaimColumns(evidence="passages"), ClaimColumns(evidence_text="none")])
def test_read_claims_skips_passages_field_if_reassigned_or_disabled(write_file, columns):
    [claim] = read_claims(write_file("a.jsonl", [{"claim": "x", "passages": ["e-1"]}]), columns=columns)
    assert claim.passages == ()


def test_read_claims_warns_if_passages_field_contains_ids(write_file, capsys):
    read_claims(write_file("a.csv", "claim,passages\nx,e-1; e-2\n"))
    assert "--evidence-column passages" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("passages", "message"),
    [([{"body": "y"}], "has no 'text'"), ([{"id": "p", "text": "y"}] * 2, "two passages have the id 'p'")],
)
def test_read_claims_rejects_invalid_passages(write_file, passages, message):
    with pytest.raises(InputError, match=message):
        read_claims(write_file("a.jsonl", [{"claim": "x", "passages": passages}]))
