import csv

import pytest

from claimsift.errors import InputError
from claimsift.evaluation.comparison import compare_runs
from claimsift.report.views.comparison import export_comparison


@pytest.fixture(scope="module")
def comparison(build_run):
    return compare_runs([build_run("aabb", "aabb", name="=1+1"), build_run("aabb", "abbb", name="a|b_c\n5% <i>\\x")])


def test_export_comparison_writes_a_csv_row_per_arm_and_escapes_formulas(comparison, tmp_path):
    export_comparison(comparison, tmp_path / "arms.csv")
    with (tmp_path / "arms.csv").open(encoding="utf-8-sig", newline="") as file:
        first, second = csv.DictReader(file)
    assert not first["name"].startswith("=")
    assert (float(first["accuracy_low"]), first["broken"]) == (1, "")
    assert (second["accuracy_gap"], second["broken"], second["predicted_b"]) == ("-0.25", "1", "3")


@pytest.mark.parametrize(
    ("file_name", "expected"),
    [
        ("arms.md", r"| a\|b\_c 5% \<i\>\\x | 0.750 "),
        (
            "arms.tex",
            r"a\textbar{}b\_\allowbreak{}c 5\% \ensuremath{<}i\ensuremath{>}\textbackslash{}x & \raggedleft 0.750",
        ),
    ],
)
def test_export_comparison_escapes_arm_names(comparison, tmp_path, file_name, expected):
    export_comparison(comparison, tmp_path / file_name)
    assert expected in " ".join((tmp_path / file_name).read_text(encoding="utf-8").split())


def test_export_comparison_latex_fits_the_acl_template(build_run, tmp_path, find_overfull_boxes):
    names = ["defaults", "selector=balanced,demonstrations=4,without_features=memory+terms", "a|b_c 5% <i>", "[x]", "e"]
    export_comparison(compare_runs([build_run("aabb", "abbb", name=name) for name in names]), tmp_path / "arms.tex")
    assert find_overfull_boxes([tmp_path / "arms.tex"]) == []


def test_export_comparison_rejects_an_unknown_suffix(comparison, tmp_path):
    with pytest.raises(InputError, match=r"\.csv, \.md, \.tex"):
        export_comparison(comparison, tmp_path / "arms.doc")
