"""Cross-domain calibration: calibrate on one data set, and test on each whether a claim's own evidence supports it."""

import argparse
import csv
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from sklearn.metrics import accuracy_score, roc_auc_score

from claimsift import Claim, Settings, Verifier
from claimsift.data.claims import read_claims
from claimsift.data.corpus import CorpusColumns
from claimsift.data.labels import REFUTES, SUPPORTS
from claimsift.data.sentences import split_sentences
from claimsift.folds import shuffle_claims
from claimsift.retrieval.corpus import Corpus

from . import common
from .datasets import Record, compute_majority_accuracy, read_jsonl

EVIDENCE_SENTENCE_COUNT = 2


class LabelledPair(NamedTuple):
    claim: str
    document: str
    label: str | None


def read_climate_pairs(directory: Path) -> list[LabelledPair]:
    passages = json.loads((directory / "evidence.json").read_bytes())
    pairs = []
    for claim in read_claims(directory / "train-claims.json"):
        document = " ".join(passages[passage_id] for passage_id in claim.evidences)
        pairs.append(LabelledPair(claim.text, document, claim.label))
    return pairs


def read_healthver_pairs(directory: Path) -> list[LabelledPair]:
    abstracts = {row["doc_id"]: " ".join(row["abstract"]) for row in read_jsonl(directory / "corpus.jsonl")}
    claims_path = directory / "claims_train.jsonl"
    pairs = []
    for row, claim in zip(read_jsonl(claims_path), read_claims(claims_path), strict=True):
        document = " ".join(abstracts[document_id] for document_id in row["doc_ids"])
        pairs.append(LabelledPair(claim.text, document, claim.label))
    return pairs


def read_scifact_pairs(directory: Path) -> list[LabelledPair]:
    return [LabelledPair(row["claim"], row["evidence"], row["label"]) for row in read_jsonl(directory / "pairs.jsonl")]


def read_msvec_pairs(directory: Path) -> list[LabelledPair]:
    pairs = []
    with (directory / "claim_level_ground_truth.csv").open(encoding="utf-8-sig", newline="") as file:
        for row in csv.DictReader(file):
            label = SUPPORTS if row["true/false"].strip().upper() == "TRUE" else REFUTES
            pairs.append(LabelledPair(row["claim"], row["published_paper_abstract"], label))
    return pairs


def select_evidence(pair: LabelledPair) -> str:
    """Return the document's top `EVIDENCE_SENTENCE_COUNT` sentences by BM25 against the claim."""
    sentences = split_sentences(pair.document)
    sentence_ids = [str(index) for index in range(len(sentences))]
    corpus = Corpus.from_columns(CorpusColumns(sentence_ids, sentences), Settings())
    return " ".join(passage.text for passage in corpus.search(pair.claim, EVIDENCE_SENTENCE_COUNT))


def sample_records(pairs: Sequence[LabelledPair], record_count: int) -> list[Record]:
    """Return up to `record_count` distinct claims that have a document, with their evidence, in a seeded order."""
    claims = [Claim(str(index), pair.claim, pair.label) for index, pair in enumerate(pairs) if pair.document.strip()]
    distinct_claims = {claim.duplicate_key: claim for claim in claims}.values()
    return [
        {"claim": claim.text, "label": claim.label, "evidence": select_evidence(pairs[int(claim.id)])}
        for claim in shuffle_claims(distinct_claims, seed=0)[:record_count]
    ]


def get_binary_labels(records: Iterable[Record]) -> list[bool]:
    return [record["label"] == SUPPORTS for record in records]


def evaluate_verifier(verifier: Verifier, records: list[Record]) -> str:
    """Return the formatted accuracy and ROC-AUC of SUPPORTS against the other labels."""
    gold, verdicts = get_binary_labels(records), verifier.run(records).verdicts
    accuracy = accuracy_score(gold, [verdict.label == SUPPORTS for verdict in verdicts])
    roc_auc = roc_auc_score(gold, [verdict.probabilities[SUPPORTS] for verdict in verdicts])
    return f"{accuracy:.2f} ({roc_auc:.2f})"


def run_benchmark(arguments: argparse.Namespace) -> None:
    pairs_by_dataset = {
        "climate": read_climate_pairs(arguments.data / "climate"),
        "HealthVer": read_healthver_pairs(arguments.data / "healthver"),
        "SciFact": read_scifact_pairs(arguments.data / "scifact"),
        "MSVEC": read_msvec_pairs(arguments.data / "msvec"),
    }
    test_sets: dict[str, list[Record]] = {}
    train_sets: dict[str, list[Record] | None] = {"no labelled claims": None}
    for name, pairs in pairs_by_dataset.items():
        records = sample_records(pairs, arguments.limit + arguments.train)
        test_sets[name] = records[: arguments.limit]
        if len(records) > arguments.limit:
            train_sets[name] = records[arguments.limit :]

    rows = []
    for name, train_records in train_sets.items():
        verifier = Verifier(train=train_records, workdir=arguments.workdir)
        rows.append([name, *(evaluate_verifier(verifier, records) for records in test_sets.values())])
    majority_accuracies = [compute_majority_accuracy(get_binary_labels(records)) for records in test_sets.values()]
    rows.append(["majority", *(f"{accuracy:.2f}" for accuracy in majority_accuracies)])
    test_titles = [f"{name} ({len(records)})" for name, records in test_sets.items()]
    common.print_table(["A (ROC-AUC), calibrated on", *test_titles], rows)


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("--limit", type=int, default=200, help="the number of test claims from each data set")
    parser.add_argument("--train", type=int, default=100, help="the number of calibration claims from each data set")
    run_benchmark(parser.parse_args())
