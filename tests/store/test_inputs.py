import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from claimsift import Claim, InputError, Passage, Verifier
from claimsift.data.claims import read_claims
from claimsift.data.corpus import read_corpus
from claimsift.data.predictions import read_predictions
from claimsift.data.statements import read_statements
from claimsift.store.inputs import load_input, store_input

CLAIMS = {"a": "Sea level is rising.", "b": "Coral reefs are bleaching."}


def test_run_returns_same_verdicts_for_in_memory_data_and_files(verifier, sample_paths, fast_settings, tmp_path):
    evidence, train, dev = (json.loads(sample_paths[role].read_bytes()) for role in ("evidence", "train", "dev"))
    expected = verifier.run(sample_paths["dev"]).verdicts
    tables = [
        pd.Series(evidence).rename_axis("id"),
        pd.DataFrame.from_dict(train, orient="index").rename_axis("id"),
        pd.DataFrame([{"id": id, **claim} for id, claim in dev.items()]),
    ]
    for *inputs, claims in ([evidence, train, dev], tables):
        assert Verifier(*inputs, workdir=verifier.workdir, **fast_settings).run(claims).verdicts == expected
    moved_verifier = Verifier.from_run(workdir=shutil.move(verifier.workdir, tmp_path / "moved"))
    assert moved_verifier.check(expected[0].text).probabilities == expected[0].probabilities


@pytest.mark.parametrize(
    ("claims", "expected_ids"),
    [
        (CLAIMS, ["a", "b"]),
        (list(CLAIMS.values()), ["claim-1", "claim-2"]),
        (pd.DataFrame({"claim": CLAIMS.values(), "label": ["SUPPORTS", None], "id": [7, 8]}), ["7", "8"]),
    ],
)
def test_run_result_to_pandas_has_one_row_per_claim(fast_settings, tmp_path, claims, expected_ids):
    run = Verifier(["The sea rose.", "Reefs bleach."], workdir=tmp_path, **fast_settings).run(claims)
    table = run.to_pandas()
    assert list(table.id) == expected_ids
    assert list(table.claim) == list(CLAIMS.values())
    assert list(table.label) == [verdict.label for verdict in run.verdicts]
    assert list(table.confidence) == [verdict.confidence for verdict in run.verdicts]
    assert [ids[0] for ids in table.evidence_ids] == ["passage-1", "passage-2"]


def test_results_convert_to_pandas(verifier, sample_paths):
    run = verifier.run(sample_paths["dev"])
    rows = pd.DataFrame({"doc": ["It is hot."], "feedback": ["It is cold."]})
    results_by_column = {
        "claim": [run.verdicts[0], verifier.mistakes()],
        "accuracy": [
            run.scores,
            verifier.runs(),
            verifier.compare("stance", "joint"),
            Verifier.evaluate(run.to_pandas(), sample_paths["dev"]),
        ],
        "decision": [verifier.filter(rows)],
        "tokens": [verifier.preview()],
        "seconds": [verifier.plan(sample_paths["test"])],
    }
    for column, results in results_by_column.items():
        for result in results:
            assert column in result.to_pandas()


@pytest.mark.parametrize(
    "call",
    [
        lambda _: Verifier(42),
        lambda _: Verifier(workdir=None),
        lambda _: Verifier(retriever="bm25"),
        lambda _: Verifier(selector=dict),
        lambda _: Verifier(features=len),
        lambda verifier: verifier.run(None),
        lambda verifier: verifier.run([]),
        lambda verifier: verifier.run([1, 2]),
        lambda verifier: verifier.run({"claim": ["a", "b"]}),
        lambda verifier: verifier.run([{"claim": ["a"]}]),
        lambda verifier: verifier.run(["a"], out=5),
        lambda verifier: verifier.run(["a"], name=5),
        lambda verifier: verifier.run(["a"], layout="bibtex"),
        lambda verifier: verifier.check(["a"]),
        lambda verifier: verifier.check("a", [None]),
        lambda verifier: verifier.check("a", 3),
        lambda verifier: verifier.compare(1, 2),
        lambda verifier: verifier.filter(["a text"]),
        lambda verifier: verifier.filter([{"doc": "a", "feedback": "b"}], threshold="high"),
        lambda verifier: verifier.filter([{"doc": "a", "feedback": "b"}], colum="doc"),
        lambda verifier: verifier.load(7),
    ],
)
def test_verifier_rejects_invalid_argument_types(verifier, call):
    with pytest.raises(InputError):
        call(verifier)


@pytest.mark.parametrize(
    "claim",
    [
        Claim("a", "Sea level is rising.", passages=Passage.from_texts(["The sea rose."])),
        {"claim": "Sea level is rising.", "passages": ["The sea rose."]},
    ],
)
def test_run_uses_claim_passages_instead_of_corpus(verifier, claim):
    [verdict] = verifier.run([claim]).verdicts
    assert [candidate.passage.text for candidate in verdict.candidates] == ["The sea rose."]


def test_load_input_preserves_claim_fields():
    passage = Passage("notes.pdf:0", "The sea rose.", "notes.pdf", "Notes", 0, "page 1")
    claims = [Claim("a", "Sea level is rising.", "SUPPORTS", ("e-1",), passages=(passage,))]
    assert read_claims(load_input(claims, "claims")) == claims


def test_load_input_makes_generator_reusable():
    source = load_input((text for text in CLAIMS.values()), "evidence")
    for _ in range(2):
        assert read_corpus(load_input(source, "evidence")).texts == list(CLAIMS.values())


@pytest.mark.parametrize(
    ("names", "columns", "expected_ids"),
    [
        (None, {}, ["a:0", "a:1"]),
        (["article", "sentence"], {}, ["a:0", "a:1"]),
        (["article", "id"], {}, ["0", "1"]),
        (["article", "sentence"], {"claim_id": ["x", "y"]}, ["x", "y"]),
    ],
)
def test_load_input_preserves_multi_index_ids(names, columns, expected_ids):
    index = pd.MultiIndex.from_tuples([("a", 0), ("a", 1)], names=names)
    table = pd.DataFrame({"claim": list(CLAIMS.values()), **columns}, index=index)
    assert [claim.id for claim in read_claims(load_input(table, "claims"))] == expected_ids


@pytest.mark.parametrize(
    ("argument_name", "data", "message"),
    [
        ("claims", pd.DataFrame([["x", "y"]], columns=["claim", "claim"]), "more than one column is named 'claim'"),
        ("claims", pd.DataFrame({("claim", "en"): ["x"]}), "2 levels of column names"),
        ("claims", {1: "x", "1": "y"}, "keys 1 and '1'"),
        ("evidence", {1: "x", "1": "y"}, "keys 1 and '1'"),
        ("claims", [{"claim": "x", 1: "y", "1": "z"}], "index 0: the keys 1 and '1'"),
        ("claims", [{("claim",): "x"}], "index 0: has the field name"),
        ("claims", ["x", "\ud800"], "index 1: contains the unpaired surrogate"),
        ("evidence", {"a": "\ud800"}, "key 'a': contains the unpaired surrogate"),
        ("evidence", {"": "x"}, "empty id"),
    ],
)
def test_load_input_rejects_lossy_or_invalid_data(argument_name, data, message):
    with pytest.raises(InputError, match=f"^{argument_name}.*{message}"):
        load_input(data, argument_name)


def test_load_input_rejects_circular_record():
    record = {"claim": "x"}
    record["parent"] = record
    with pytest.raises(InputError, match=r"^claims, index 0: is nested"):
        load_input([record], "claims")


@pytest.mark.parametrize(
    ("read_source", "argument_name", "data", "expected_prefix"),
    [
        (read_claims, "claims", ["x", " "], "claims, index 1 (claim-2): the claim is empty"),
        (read_claims, "train", {"a": {"label": "yes"}}, "train, key 'a' (a): has no claim"),
        (read_claims, "claims", pd.DataFrame({"id": [1, 1], "claim": "x"}), "claims, row 1: the id '1' is a duplicate"),
        (read_corpus, "evidence", [{"id": "a"}], "evidence, index 0: has no text"),
        (read_predictions, "predictions", [{"label": "a", "confidence": 2}], "predictions, index 0: the confidence"),
        (read_statements, "rows", [{"doc": "a", "feedback": "b", "label": 5}], "rows, index 0: the label '5'"),
    ],
)
def test_readers_report_argument_and_row_of_in_memory_data(read_source, argument_name, data, expected_prefix, tmp_path):
    with pytest.raises(InputError) as error_info:
        read_source(store_input(data, argument_name, tmp_path))
    assert str(error_info.value).startswith(expected_prefix)
    assert str(tmp_path) not in str(error_info.value)


@pytest.mark.parametrize(
    ("read_source", "argument_name", "data"),
    [
        (read_claims, "claims", [{"id": np.int64(7), "claim": "x", "label": np.nan, "evidences": np.array(["e-1"])}]),
        (read_claims, "claims", {1.0: {"claim": "x", "evidences": (("Lake", 1),)}}),
        (read_corpus, "evidence", {1: " Ice melts. ", "b": "Seas rise."}),
        (read_corpus, "evidence", [Passage("a", "Ice melts.", title="Ice"), Passage("b", "Seas rise.")]),
    ],
)
def test_store_input_copy_parses_like_in_memory_data(read_source, argument_name, data, tmp_path):
    source = store_input(data, argument_name, tmp_path)
    assert read_source(Path(source)) == read_source(source)


def test_store_input_restores_deleted_copy(tmp_path):
    source = store_input(CLAIMS, "evidence", tmp_path)
    Path(source).unlink()
    assert Path(store_input(source, "evidence", tmp_path)).is_file()


def test_verifier_reuses_generator_input(tmp_path):
    verifier = Verifier((text for text in CLAIMS.values()), workdir=tmp_path)
    for _ in range(2):
        assert verifier.retrieve(["Coral bleaching."]).verdicts[0].evidences[0] == "passage-2"


def test_run_reports_argument_and_index_of_invalid_claim(verifier):
    with pytest.raises(InputError, match=r"^claims, index 1 \(claim-2\): the claim is empty"):
        verifier.run(["Sea level is rising.", " "])
