import pytest

from claimsift.data.statements import Statement, read_statements, write_statements
from claimsift.errors import InputError


def test_read_statements_reads_long_document(write_file):
    document = "glacier " * 30_000 + "end."
    table = read_statements(write_file("a.csv", f"PID,Doc,Feedback,Label\np,{document},x,1\nq,d,y,0.0\nr,d,z,\n"))
    assert table.statements[0] == Statement("p", document, "x", True)
    assert [statement.contradicted for statement in table.statements] == [True, False, None]


def test_read_statements_accepts_custom_columns_and_labels(write_file):
    path = write_file("a.jsonl", [{"evidence": "d", "claim": "x", "label": "Not entailment"}])
    columns = {"document_column": "evidence", "statement_column": "claim"}
    table = read_statements(path, **columns, label_map={"not_entailment": True})
    assert table.statements == (Statement("row-1", "d", "x", True),)
    with pytest.raises(InputError, match="'Not entailment' is unknown"):
        read_statements(path, **columns)
    with pytest.raises(InputError, match="has no gold"):
        read_statements(path, **columns, label_column="gold")


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".xlsx", ".jsonl", ".json"])
def test_write_statements_renames_conflicting_columns(write_file, tmp_path, suffix):
    table = read_statements(write_file("a.csv", "doc,feedback,Keep,score\n d ,=x,007,-1.5\n"))
    write_statements(tmp_path / f"out{suffix}", table, [{"keep": "drop"}])
    assert read_statements(tmp_path / f"out{suffix}").rows == (
        {"doc": " d ", "feedback": "=x", "Keep": "007", "score": "-1.5", "keep_2": "drop"},
    )


def test_write_statements_rejects_cell_over_xlsx_limit(write_file, tmp_path):
    table = read_statements(write_file("a.csv", f"doc,feedback\n{'word ' * 7000},x\n"))
    with pytest.raises(InputError, match="Excel's limit"):
        write_statements(tmp_path / "out.xlsx", table, [{}])


def test_read_statements_parses_boolean_labels_and_keeps_blank_rows(write_file):
    table = read_statements(write_file("a.csv", "doc,feedback,label\nd,x,TRUE\nd,,false\n"))
    assert [statement.contradicted for statement in table.statements] == [True, False]
    assert [statement.is_blank for statement in table.statements] == [False, True]
