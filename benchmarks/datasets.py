"""Readers for the public data sets. docs/results.md lists the files that the data directory must contain."""

import csv
import hashlib
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

Record = dict[str, Any]

TEST_ROW_COUNT = 400


def read_jsonl(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def select_test_rows(rows: Iterable[Record]) -> list[Record]:
    """Return the first `TEST_ROW_COUNT` rows by document hash, extended to the end of the last document.

    The remaining rows are the development split for the zero-shot prompts and thresholds.
    """
    sorted_rows = sorted(rows, key=lambda row: hashlib.sha256(row["doc"].encode()).hexdigest())
    row_count = TEST_ROW_COUNT
    while row_count < len(sorted_rows) and sorted_rows[row_count]["doc"] == sorted_rows[row_count - 1]["doc"]:
        row_count += 1
    return sorted_rows[:row_count]


def convert_to_filter_rows(
    rows: Iterable[Record], document_key: str, statement_key: str, supported_label: object
) -> list[Record]:
    """Return `rows` with the columns of `filter`. A row's label is 1 (drop) unless it was `supported_label`."""
    return [
        {"doc": row[document_key], "feedback": row[statement_key], "label": int(row["label"] != supported_label)}
        for row in rows
    ]


def read_filter_datasets(data_directory: Path) -> dict[str, list[Record]]:
    """Return the test rows of each data set for `filter`, by title."""
    symmetric_fever = read_jsonl(data_directory / "grounding/symmetric-dev.jsonl")
    covid_fact = read_covid_fact(data_directory / "covidfact/dev.tsv")
    begin = read_jsonl(data_directory / "grounding/begin-dev.jsonl")
    summedits = read_jsonl(data_directory / "grounding/summedits.jsonl")
    return {
        "FEVER pairs": read_fever_pairs(data_directory),
        "Symmetric FEVER": select_test_rows(convert_to_filter_rows(symmetric_fever, "evidence", "claim", "SUPPORTS")),
        "COVID-Fact dev": convert_to_filter_rows(covid_fact, "evidence", "claim", "entailment"),
        "BEGIN": convert_to_filter_rows(begin, "knowledge", "response", "Fully attributable"),
        "SummEdits": select_test_rows(convert_to_filter_rows(summedits, "doc", "feedback", 0)),
    }


def read_fever_pairs(data_directory: Path) -> list[Record]:
    rows = read_jsonl(data_directory / "fever/pairs.jsonl")
    return select_test_rows(convert_to_filter_rows(rows, "evidence", "claim", "entailment"))


def read_covid_fact(path: Path) -> list[Record]:
    with path.open(encoding="utf-8") as file:
        _header, *rows = csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)
    return [{"evidence": evidence, "claim": claim, "label": label} for _, evidence, claim, label in rows]


def read_off_topic_claims(data_directory: Path) -> list[Record]:
    """Return FEVER's claims labelled NOT_ENOUGH_INFO, since the climate corpus does not cover them."""
    return [{"claim": row["feedback"], "label": "NOT_ENOUGH_INFO"} for row in read_fever_pairs(data_directory)]


def compute_majority_accuracy(labels: Sequence[Hashable]) -> float:
    """Return the accuracy of always predicting the most frequent of `labels`."""
    return max(Counter(labels).values()) / len(labels)
