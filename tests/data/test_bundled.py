import subprocess
import sys
from pathlib import Path

import pytest

import claimsift
from claimsift.data.bundled import SAMPLE
from claimsift.data.claims import read_claims
from claimsift.data.corpus import read_corpus


@pytest.mark.parametrize(("split", "claim_count"), [("train", 48), ("dev", 12)])
def test_sample_has_all_labels_and_gold_passages(split, claim_count):
    claims = read_claims(SAMPLE[split], require_labels=True)
    passage_ids = set(read_corpus(SAMPLE["evidence"]).ids)
    assert len(claims) == claim_count
    assert {claim.label for claim in claims} == {"SUPPORTS", "REFUTES", "NOT_ENOUGH_INFO", "DISPUTED"}
    assert all(claim.evidences for claim in claims)
    assert all(passage_ids.issuperset(claim.evidences) for claim in claims)


def test_readers_defer_slow_imports():
    imports = "".join(f"import claimsift.data.{name}; " for name in ("bundled", "fetch", "predictions", "statements"))
    script = imports + "import sys; assert not {'nltk', 'openpyxl', 'pooch'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)


def test_course_formats_import_at_most_800_lines(tmp_path):
    # A stub replaces the package's __init__, which imports the whole API.
    script = (
        "import runpy, sys, types;"
        "sys.modules['claimsift'] = types.ModuleType('claimsift');"
        f"sys.modules['claimsift'].__path__ = {list(claimsift.__path__)!r};"
        f"runpy.run_path({str(Path(__file__).with_name('course_task_driver.py'))!r})"
    )
    command = [sys.executable, "-c", script, tmp_path / "predictions.json"]
    module_paths = subprocess.check_output(command, text=True, timeout=60).splitlines()
    line_count = sum(len(Path(path).read_bytes().splitlines()) for path in module_paths)
    assert 0 < line_count <= 800
