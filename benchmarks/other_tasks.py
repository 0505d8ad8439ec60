"""Evaluate the other tasks on public data with default settings, against the majority label and bart-large-mnli."""

import argparse
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from sklearn.metrics import accuracy_score, matthews_corrcoef, roc_auc_score

from claimsift import Verifier
from claimsift.config import DEFAULT_PASSAGE_COUNT
from claimsift.data.labels import NOT_ENOUGH_INFO, REFUTES, SUPPORTS
from claimsift.records import Verdict

from . import common, datasets, nli
from .common import format_with_interval
from .datasets import Record, compute_majority_accuracy

DROP_THRESHOLD = 0.5
BASELINE_LABEL_PRIORITY = (SUPPORTS, REFUTES, NOT_ENOUGH_INFO)
REFUTES_COLUMN, SUPPORTS_COLUMN = nli.LABELS.index(REFUTES), nli.LABELS.index(SUPPORTS)
VERDICT_TASK_NAMES = ("scifact", "unaddressed", "healthver")

TableRow = list[object]


class VerdictTask(NamedTuple):
    title: str
    corpus: Path | None
    train: Path | list[Record]
    claims: Path | list[Record]


def evaluate_filter(arguments: argparse.Namespace) -> Iterator[TableRow]:
    """Yield a row per data set and system, with the ROC-AUC and accuracy of `contradicted` and of `unsupported`."""
    verifier = Verifier(workdir=arguments.workdir, model=arguments.model)
    for title, rows in datasets.read_filter_datasets(arguments.data).items():
        gold, documents = [row["label"] for row in rows], [row["doc"] for row in rows]
        decisions = verifier.filter(rows).decisions
        contradicted = np.array([decision.contradicted for decision in decisions])
        unsupported = np.array([decision.unsupported for decision in decisions])
        scores_by_system = {"claimsift": (contradicted, unsupported)}
        if arguments.use_baseline:
            probabilities = nli.predict_probabilities(
                [(row["doc"], row["feedback"]) for row in rows], arguments.workdir
            )
            scores_by_system[nli.MODEL_NAME] = probabilities[:, REFUTES_COLUMN], 1 - probabilities[:, SUPPORTS_COLUMN]
        for system, score_arrays in scores_by_system.items():
            cells = []
            for scores in score_arrays:
                cells.append(format_with_interval(roc_auc_score, gold, scores, documents))
                cells.append(format_with_interval(accuracy_score, gold, scores >= DROP_THRESHOLD, documents))
            yield [f"{title} ({len(rows)})", system, *cells, compute_majority_accuracy(gold)]


def load_verdict_task(name: str, data_directory: Path) -> VerdictTask:
    """Return the task `name`, one of `VERDICT_TASK_NAMES`."""
    if name == "scifact":  # The pairs are also the train set, so each is predicted out of fold.
        rows = datasets.read_jsonl(data_directory / "scifact/pairs.jsonl")
        pairs = [{"claim": row["claim"], "evidence": row["evidence"], "label": row["label"]} for row in rows]
        return VerdictTask("SciFact pairs", None, pairs, pairs)
    if name == "unaddressed":
        return VerdictTask(
            "FEVER claims, climate corpus",
            data_directory / "climate/evidence.json",
            data_directory / "climate/train-claims.json",
            datasets.read_off_topic_claims(data_directory),
        )
    return VerdictTask(
        "HealthVer dev",
        data_directory / "healthver/corpus.jsonl",
        data_directory / "healthver/claims_train.jsonl",
        data_directory / "healthver/claims_dev.jsonl",
    )


def evaluate_verdicts(arguments: argparse.Namespace) -> Iterator[TableRow]:
    """Yield each task's accuracy for claimsift without train, for the baseline, and for claimsift with train."""
    for task_name in arguments.task_names:
        task = load_verdict_task(task_name, arguments.data)
        verdicts = Verifier(task.corpus, workdir=arguments.workdir).run(task.claims).verdicts
        yield build_accuracy_row(task.title, "claimsift", verdicts, [verdict.label for verdict in verdicts])
        if arguments.use_baseline:
            baseline_labels = predict_baseline_labels(verdicts, arguments.workdir)
            yield build_accuracy_row(task.title, nli.MODEL_NAME, verdicts, baseline_labels)
        verdicts = Verifier(task.corpus, task.train, workdir=arguments.workdir).run(task.claims).verdicts
        yield build_accuracy_row(task.title, "claimsift, with train", verdicts, [verdict.label for verdict in verdicts])


def build_accuracy_row(title: str, system: str, verdicts: Sequence[Verdict], predicted: Sequence[str]) -> TableRow:
    """Return the table row that scores `predicted` against the gold labels of `verdicts`."""
    gold, texts = [str(verdict.gold_label) for verdict in verdicts], [verdict.text for verdict in verdicts]
    accuracy = format_with_interval(accuracy_score, gold, predicted, texts)
    return [f"{title} ({len(gold)})", system, accuracy, compute_majority_accuracy(gold)]


def predict_baseline_labels(verdicts: Sequence[Verdict], workdir: Path) -> list[str]:
    """Return, for each verdict, the baseline's highest-priority stance among the verdict's top passages."""
    pairs, pair_counts = [], []
    for verdict in verdicts:
        candidates = verdict.candidates[:DEFAULT_PASSAGE_COUNT]
        pairs += [(candidate.text, verdict.text) for candidate in candidates]
        pair_counts.append(len(candidates))
    stances = (nli.LABELS[column] for column in nli.predict_probabilities(pairs, workdir).argmax(axis=1))
    return [min(islice(stances, pair_count), key=BASELINE_LABEL_PRIORITY.index) for pair_count in pair_counts]


def evaluate_classification(arguments: argparse.Namespace) -> Iterator[TableRow]:
    """Yield a row per language and system, with the MCC and the accuracy on PAN."""
    for language_code, language in {"en": "english", "es": "spanish"}.items():
        train_path = arguments.data / f"pan/{language_code}-train.jsonl"
        dev_path = arguments.data / f"pan/{language_code}-dev.jsonl"
        run = Verifier(train=train_path, language=language, workdir=arguments.workdir).run(dev_path)
        gold, texts = [str(verdict.gold_label) for verdict in run.verdicts], [verdict.text for verdict in run.verdicts]
        labels_by_system = {"claimsift": [verdict.label for verdict in run.verdicts]}
        if arguments.use_baseline:
            baseline_labels = classify_zero_shot(texts, run.labels, arguments.workdir)
            labels_by_system[f"{nli.MODEL_NAME}, zero-shot"] = baseline_labels
        for system, predicted in labels_by_system.items():
            mcc = format_with_interval(matthews_corrcoef, gold, predicted, texts)
            accuracy = format_with_interval(accuracy_score, gold, predicted, texts)
            yield [f"PAN, {language.title()} ({len(gold)})", system, mcc, accuracy, compute_majority_accuracy(gold)]


def classify_zero_shot(texts: Sequence[str], labels: Sequence[str], workdir: Path) -> list[str]:
    """Return, for each text, the label whose hypothesis has the baseline's highest entailment probability."""
    pairs = []
    for text in texts:
        pairs += [(text, f"This example is {label.lower()}.") for label in labels]
    entailment = nli.predict_probabilities(pairs, workdir)[:, SUPPORTS_COLUMN].reshape(len(texts), len(labels))
    return [labels[index] for index in entailment.argmax(axis=1)]


def run_benchmark(arguments: argparse.Namespace) -> None:
    if "filter" in arguments.parts:
        metric_titles = ["contradicted: ROC-AUC", "contradicted: A", "unsupported: ROC-AUC", "unsupported: A"]
        common.print_table(["rows", "system", *metric_titles, "majority"], evaluate_filter(arguments))
    if "verdicts" in arguments.parts:
        common.print_table(["claims", "system", "A", "majority"], evaluate_verdicts(arguments))
    if "classification" in arguments.parts:
        common.print_table(["texts", "system", "MCC", "A", "majority"], evaluate_classification(arguments))


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=["filter", "verdicts", "classification"], help="the tables to print"
    )
    parser.add_argument(
        "--jobs",
        dest="task_names",
        nargs="+",
        choices=VERDICT_TASK_NAMES,
        default=VERDICT_TASK_NAMES,
        help="the tasks of the verdicts table",
    )
    parser.add_argument("--model", help="the LLM for the filter table")
    parser.add_argument("--no-peer", dest="use_baseline", action="store_false", help=f"skip {nli.MODEL_NAME}")
    run_benchmark(parser.parse_args())
