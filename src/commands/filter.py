"""`filter`: drop the rows whose statement is contradicted, or not supported, by the document in the same row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from inspect import signature
from itertools import islice
from pathlib import Path
from typing import Any, get_args

import numpy as np

from ..config import DEFAULT_PASSAGE_COUNT, DropOn, Settings
from ..data.corpus import CorpusColumns
from ..data.labels import REFUTES, SUPPORTS, is_not_enough_info, is_same_label
from ..data.sentences import split_into_chunks, split_sentences
from ..data.statements import Statement, StatementTable, check_writable, read_statements, write_statements
from ..data.text_io import InputSource
from ..errors import InputError
from ..evaluation.metrics import get_label_probability
from ..folds import Folds, sample_claims
from ..icl.calibration import MIN_CALIBRATION_CLAIMS
from ..icl.zero_shot.aggregation import split_claim
from ..icl.zero_shot.calibration import LABEL_SMOOTHING, TrainingArrays, fit_interpolated, predict_interpolated
from ..pipeline import Pipeline
from ..pipeline_config import PipelineConfig
from ..pipeline_factory import PipelineFactory
from ..progress import logger
from ..records import Claim, Passage, Verdict
from ..report.blocks import Block, Paragraph, format_count
from ..report.result import Result
from ..retrieval.corpus import Corpus
from ..store.outputs import OutputGuard
from ..task import TaskSpec, build_task
from .stored_runs import ScoresResult

DEFAULT_CALIBRATION_ROWS = 500
MAX_QUOTE_CHARACTERS = 400  # A longer contradicting passage is narrowed to one sentence.


@dataclass(frozen=True)
class Decision:
    """The filter's result for one row."""

    id: str
    probability: float  # Of the `drop_on` criterion, after any calibration.
    keep: bool
    contradicted: float
    unsupported: float
    read: bool  # False if a cell is blank, or the model cannot represent its text. Such a row is kept.
    verdict: Verdict  # On the sentence with the highest probability.
    quote: str  # The document's text that decided `verdict`.

    @classmethod
    def from_blank_row(cls, row: Statement) -> "Decision":
        return cls(row.id, 0.0, True, 0.0, 0.0, read=False, verdict=Verdict(row.id, row.text), quote="")

    def to_cells(self) -> dict[str, object]:
        decision = "keep" if self.keep else "drop"
        return {
            "probability": self.probability,
            "decision": decision if self.read else "unread",
            "deciding_sentence": self.verdict.text,
            "document_sentences": self.quote,
            "contradicted": self.contradicted,
            "unsupported": self.unsupported,
        }


@dataclass(frozen=True, repr=False)
class FilterResult(Result):
    statements: tuple[Statement, ...]
    decisions: tuple[Decision, ...]
    threshold: float

    @property
    def scores(self) -> ScoresResult:
        """The metrics on the labelled, non-blank rows. An unread row is kept, so it counts as probability 0."""
        from ..evaluation.filter_metrics import score_filter  # scikit-learn is slow to import.

        probabilities, gold, is_dropped = [], [], []
        for row, decision in zip(self.statements, self.decisions, strict=True):
            if row.contradicted is not None and not row.is_blank:
                probabilities.append(decision.probability if decision.read else 0.0)
                gold.append(row.contradicted)
                is_dropped.append(not decision.keep)
        return ScoresResult(score_filter(probabilities, gold, self.threshold, is_dropped))

    @property
    def dropped(self) -> int:
        return sum(not decision.keep for decision in self.decisions)

    @property
    def unread_count(self) -> int:
        return sum(not decision.read for decision in self.decisions)

    def build_blocks(self) -> list[Block]:
        row_count = format_count(len(self.decisions), "row")
        blocks: list[Block] = [Paragraph(f"Dropped {self.dropped:,} of {row_count}.", "strong")]
        blank_count = sum(row.is_blank for row in self.statements)
        for reason, count in (
            ("the statement or the document is blank", blank_count),
            ("the model cannot represent the text", self.unread_count - blank_count),
        ):
            if count:
                blocks.append(Paragraph(f"Kept {format_count(count, 'unread row')}: {reason}.", "warning"))
        if scores := self.scores:
            blocks += scores.build_blocks()
        return blocks

    def to_json(self) -> Any:
        return {**self.scores, "rows": len(self.decisions), "dropped": self.dropped, "unread": self.unread_count}

    def to_records(self) -> list[dict[str, Any]]:
        pairs = zip(self.statements, self.decisions, strict=True)
        return [{"id": row.id, "statement": row.text, **decision.to_cells()} for row, decision in pairs]


@dataclass(frozen=True)
class StatementVerdicts:
    """The verdict on each sentence of a statement, and the document's text that decided it."""

    verdicts: tuple[Verdict, ...]
    quotes: tuple[str, ...]

    def get_probability(self, criterion: DropOn) -> float:
        """Return the maximum over the sentences."""
        return max(_get_probability(verdict, criterion) for verdict in self.verdicts)

    def build_decision(self, row_id: str, probability: float, threshold: float, drop_on: DropOn) -> Decision:
        is_read = all(verdict.scored_candidates for verdict in self.verdicts)
        pairs = zip(self.verdicts, self.quotes, strict=True)
        verdict, quote = max(pairs, key=lambda pair: _get_probability(pair[0], drop_on))
        return Decision(
            id=row_id,
            probability=probability,
            keep=probability < threshold or not is_read,
            contradicted=self.get_probability("contradicted"),
            unsupported=self.get_probability("unsupported"),
            read=is_read,
            verdict=verdict,
            quote=quote,
        )


def filter_rows(
    config: PipelineConfig,
    factory: PipelineFactory,
    source: InputSource,
    *,
    output_path: Path | None,
    outputs: OutputGuard,
    train_source: InputSource | None,
    threshold: float,
    drop_on: DropOn,
    columns: dict[str, Any],
) -> FilterResult:
    """Decide each row of `source`, and write the table with the decisions to any `output_path`."""
    _validate_options(threshold, drop_on, columns)
    task, settings = build_task(config, {}), config.settings
    columns = settings.model_dump(include={"id_column", "label_column"}) | columns
    table = _sample_rows(read_statements(source, **columns), settings.limit, settings.seed)
    if output_path:
        check_writable(output_path, table)
    train_rows = _read_train_rows(train_source, columns, settings) if train_source else ()
    rows = [row for row in table.statements if not row.is_blank]
    results = _classify_statements(task, factory, rows)
    probabilities = [result.get_probability(drop_on) for result in results]
    if train_rows and rows:
        train_results = _classify_statements(task, factory, train_rows)
        probabilities = _calibrate_probabilities(train_rows, train_results, rows, results, drop_on, settings)
    decisions_by_id = {
        row.id: result.build_decision(row.id, float(probability), threshold, drop_on)
        for row, result, probability in zip(rows, results, probabilities, strict=True)
    }
    decisions = tuple(decisions_by_id.get(row.id) or Decision.from_blank_row(row) for row in table.statements)
    if output_path:
        with outputs.preserve_edits(output_path):
            write_statements(output_path, table, [decision.to_cells() for decision in decisions])
    return FilterResult(table.statements, decisions, threshold)


def _validate_options(threshold: float, drop_on: str, columns: dict[str, Any]) -> None:
    if not isinstance(threshold, int | float) or not 0 <= threshold <= 1:
        raise InputError(f"--threshold is {threshold!r}. Expected a probability from 0 to 1.")
    if drop_on not in get_args(DropOn):
        raise InputError(f"--drop-on is {drop_on!r}. Expected {' or '.join(get_args(DropOn))}.")
    _, *allowed_names = signature(read_statements).parameters
    if unknown_names := columns.keys() - set(allowed_names):
        raise InputError(
            f"filter has no option {min(unknown_names)!r}. Its column options: {', '.join(allowed_names)}."
        )


def _sample_rows(table: StatementTable, size: int | None, seed: int) -> StatementTable:
    claims = sample_claims([Claim(row.id, row.text) for row in table.statements], size, seed)
    return table.select_rows({claim.id for claim in claims})


def _read_train_rows(source: InputSource, columns: dict[str, Any], settings: Settings) -> Sequence[Statement]:
    """Return a sample of the labelled rows, or none if they are too few to calibrate on."""
    table = read_statements(source, **columns)
    table = table.select_rows({row.id for row in table.statements if row.contradicted is not None and not row.is_blank})
    rows = _sample_rows(table, settings.calibration_claims or DEFAULT_CALIBRATION_ROWS, settings.seed).statements
    if len({row.contradicted for row in rows}) < 2:
        raise InputError(f"{source}: calibration needs rows of both labels, 1 to drop and 0 to keep.")
    if len(rows) < MIN_CALIBRATION_CLAIMS:
        logger.warning("%s has fewer than %d labelled rows, so it is not used.", source, MIN_CALIBRATION_CLAIMS)
        return ()
    return rows


def _classify_statements(
    task: TaskSpec, factory: PipelineFactory, rows: Sequence[Statement]
) -> list[StatementVerdicts]:
    """Score each sentence against its document's best BM25 chunks, then against all chunks if it is undecided."""
    if not any(is_same_label(label, REFUTES) for label in task.labels):
        raise InputError(f"{task.templates[0].path}: filter needs a word for {REFUTES} under [words].")
    settings, split_document = task.settings, cache(split_into_chunks)
    sentences_by_row = []
    for row in rows:
        claim = Claim(row.id, row.text, passages=tuple(split_document(row.document, settings.language)))
        sentences_by_row.append(split_claim(claim, settings.language))
    sentences = [sentence for row_sentences in sentences_by_row for sentence in row_sentences]
    pipeline = factory.build_pipeline(task)
    pipeline.validate_claim_lengths(sentences)
    pipeline = factory.fit_pipeline(pipeline)

    verdicts = pipeline.predict(_select_best_chunks(sentences, settings))
    if settings.passages is None:
        undecided_indices = [
            index
            for index, verdict in enumerate(verdicts)
            if is_not_enough_info(verdict.label) and len(verdict.candidates) < len(sentences[index].passages)
        ]
        full_verdicts = pipeline.predict([sentences[index] for index in undecided_indices])
        for index, verdict in zip(undecided_indices, full_verdicts, strict=True):
            verdicts[index] = verdict

    remaining_verdicts, remaining_quotes = iter(verdicts), iter(_find_quotes(pipeline, sentences, verdicts))
    return [
        StatementVerdicts(tuple(islice(remaining_verdicts, count)), tuple(islice(remaining_quotes, count)))
        for count in map(len, sentences_by_row)
    ]


def _select_best_chunks(sentences: Sequence[Claim], settings: Settings) -> list[Claim]:
    @cache
    def index_chunks(chunks: tuple[Passage, ...]) -> Corpus:
        columns = CorpusColumns([chunk.id for chunk in chunks], [chunk.text for chunk in chunks])
        return Corpus.from_columns(columns, settings)

    count, selected = settings.passages or DEFAULT_PASSAGE_COUNT, []
    for sentence in sentences:
        chunks = sentence.passages
        if len(chunks) > count:
            chunks = tuple(index_chunks(chunks).search(sentence.remove_gold().text, count))
        selected.append(replace(sentence, passages=chunks))
    return selected


def _find_quotes(pipeline: Pipeline, sentences: Sequence[Claim], verdicts: Sequence[Verdict]) -> list[str]:
    """Return the deciding text of each verdict. A long contradiction is narrowed to one sentence, if one suffices."""
    quotes, narrowing_claims = [], {}
    for index, verdict in enumerate(verdicts):
        quote = next((stance.excerpt or candidate.text for candidate, stance in verdict.deciding), "")
        quotes.append(quote)
        if is_same_label(verdict.label, REFUTES) and len(quote) > MAX_QUOTE_CHARACTERS:
            texts = split_sentences(quote, pipeline.settings.language)
            passages = tuple(Passage(str(number), text) for number, text in enumerate(texts))
            narrowing_claims[index] = replace(sentences[index], passages=passages)
    for index, verdict in zip(narrowing_claims, pipeline.predict(list(narrowing_claims.values())), strict=True):
        if is_same_label(verdict.label, REFUTES) and verdict.deciding:
            quotes[index] = verdict.deciding[0][0].text
    return quotes


def _get_probability(verdict: Verdict, criterion: DropOn) -> float:
    if criterion == "contradicted":
        return get_label_probability(REFUTES, verdict.probabilities)
    return 1 - get_label_probability(SUPPORTS, verdict.probabilities)


def _calibrate_probabilities(
    train_rows: Sequence[Statement],
    train_results: Sequence[StatementVerdicts],
    rows: Sequence[Statement],
    results: Sequence[StatementVerdicts],
    drop_on: DropOn,
    settings: Settings,
) -> list[float]:
    """Apply a regression on the log-odds of both criteria. A train row uses the one fitted without its fold."""
    train_claims = [Claim(row.id, row.text) for row in train_rows]
    folds = Folds(train_claims, settings.folds, settings.seed)
    gold = np.array([bool(row.contradicted) for row in train_rows], int)
    train_folds = np.array([folds[claim] for claim in train_claims])
    train = TrainingArrays(*_build_regression_inputs(train_results, drop_on), gold, train_folds)
    row_folds = [folds.get_fold(Claim(row.id, row.text)) for row in rows]
    models = {fold: fit_interpolated(train[train.folds != fold], settings.objective) for fold in set(row_folds)}
    return [
        predict_interpolated(models[fold], features, distribution)[1]
        for fold, features, distribution in zip(row_folds, *_build_regression_inputs(results, drop_on), strict=True)
    ]


def _build_regression_inputs(results: Sequence[StatementVerdicts], drop_on: DropOn) -> tuple[np.ndarray, np.ndarray]:
    """Return the (rows, 2) log-odds of both criteria, and the (rows, 2) uncalibrated keep and drop probabilities."""
    pairs = [(result.get_probability("contradicted"), result.get_probability("unsupported")) for result in results]
    clipped = np.array(pairs).clip(LABEL_SMOOTHING / 10, 1 - LABEL_SMOOTHING / 10)
    drop_probabilities = np.array([result.get_probability(drop_on) for result in results])
    return np.log(clipped / (1 - clipped)), np.c_[1 - drop_probabilities, drop_probabilities]
