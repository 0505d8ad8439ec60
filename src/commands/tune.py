"""`tune`: successive halving over settings on two thirds of train, and a test of the winner on the other third."""

import math
import reprlib
import time
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import tomli_w

from ..config import DEFAULT_PASSAGE_COUNT, Settings
from ..data.labels import NOT_ENOUGH_INFO, REFUTES, SUPPORTS, match_label
from ..errors import InputError
from ..evaluation.comparison import Comparison, compare_runs
from ..evaluation.metrics import compute_log_loss
from ..evaluation.statistics import ConfidenceInterval
from ..file_io import compute_hash, write_text_atomically
from ..icl.stances import has_stance_labels
from ..icl.templates import Template, list_bundled_templates
from ..pipeline import Pipeline
from ..pipeline_factory import PipelineFactory
from ..progress import logger
from ..records import Claim, Run, Verdict
from ..report.blocks import Block, Cell, Paragraph, Section, Table, format_count, format_number
from ..report.result import Result
from ..report.views.comparison import build_metric_section
from ..store.inputs import store_template_source
from ..store.outputs import OutputGuard
from ..task import TaskSpec, has_evidence
from .run import serialize_settings

TEMPLATE_GRID = ("entailment", "stance", "knowledge", "joint", "chat")
LABEL_WORD_GRID = (("True", "False", "Unknown"), ("Yes", "No", "Maybe"), ("supported", "refuted", "unclear"))
PASSAGE_COUNT_GRID, DEMONSTRATION_COUNT_GRID = (1, 3, 5), (0, 2, 4)
FIRST_ROUND_CLAIMS, MIN_TRAIN_CLAIMS, MAX_HELD_OUT_CLAIMS = 48, 36, 400
CLAIMS_PER_DEADLINE_CHECK = 8
# The fraction of the time budget at which each phase ends.
TEMPLATE_PHASE_END, VARIATION_PHASE_END, SEARCH_PHASE_END = 0.3, 0.45, 0.7
UNTUNED_SETTINGS = {"limit", "train_limit"}


@dataclass(frozen=True)
class Trial:
    name: str
    losses: dict[int, float]  # Log-loss by claim count; empty if the time budget ended first.


@dataclass(frozen=True, repr=False)
class TuningResult(Result):
    winner: str
    trials: tuple[Trial, ...]
    held_out: Comparison | None  # Of the initial settings and the winner; None if they are the same.
    config: Path

    @property
    def log_loss_gap(self) -> ConfidenceInterval | None:
        """The winner's held-out log-loss minus that of the initial settings."""
        return self.held_out.contrasts[0].log_loss_gap if self.held_out else None

    @property
    def gains(self) -> bool:
        """Whether the winner's held-out log-loss is significantly lower."""
        return bool(self.log_loss_gap and round(self.log_loss_gap.high, 3) < 0)

    @property
    def is_winner_saved(self) -> bool:
        return bool(self.log_loss_gap and self.log_loss_gap.value < 0)

    @property
    def finding(self) -> str:
        if not (self.log_loss_gap and self.held_out):
            return "No gain: no configuration was better than the initial settings."
        claim_count = format_count(self.held_out.claim_count, "held-out claim")
        effect = f"changes log-loss by {self.log_loss_gap:+.3f} on {claim_count}"
        if self.gains:
            return f"The winner is {self.winner}. It {effect}."
        return f"No gain beyond chance. The winner ({self.winner}) {effect}."

    def build_blocks(self) -> list[Block]:
        saved = f"{self.config} contains {'the winner' if self.is_winner_saved else 'the initial settings'}."
        claim_counts = sorted({count for trial in self.trials for count in trial.losses})
        rows = []
        for trial in self.trials:
            losses = [format_number(trial.losses.get(count)) for count in claim_counts]
            rows.append([Cell(trial.name, subtext="" if trial.losses else "timed out"), *losses])
        table = Table.from_rows(["Configuration", *(format_count(count, "claim") for count in claim_counts)], rows)
        return [
            Section("Tuning", [Paragraph(self.finding, "strong"), Paragraph(f"{saved} Pass it as --config.")]),
            *([build_metric_section(self.held_out)] if self.held_out else []),
            Section("Search", [table], "cross-validated log-loss, optimistically biased for the winner"),
        ]

    def to_json(self) -> Any:
        return {
            "winner": self.winner,
            "gains": self.gains,
            "finding": self.finding,
            "config": str(self.config),
            "held_out": self.held_out and self.held_out.to_dict(),
            "trials": self.to_records(),
        }

    def to_records(self) -> list[dict[str, Any]]:
        return [
            {"option": trial.name, "claims": claim_count, "log_loss": loss}
            for trial in self.trials
            for claim_count, loss in trial.losses.items()
        ]


@dataclass(frozen=True, eq=False)
class Option:
    """One point of the search space."""

    name: str
    task: TaskSpec

    @property
    def key(self) -> tuple[object, ...]:
        """Equal for options that send the same prompts to the same models."""
        task, settings = self.task, self.task.settings
        templates = tuple((template.source, task.get_model(template)) for template in task.templates)
        return templates, settings.passages or DEFAULT_PASSAGE_COUNT, settings.llm_candidates, settings.demonstrations

    def copy_with(self, name: str, **changes: object) -> "Option":
        return Option(name, self.task.copy_with(**changes))


class TrialRunner:
    """Scores options on growing prefixes of `claims`, which are the only claims that the search uses."""

    def __init__(self, factory: PipelineFactory, claims: Sequence[Claim]) -> None:
        self._factory, self._claims = factory, claims
        self.losses: dict[Option, dict[int, float]] = {}  # By option and claim count.

    def rank_options(self, options: Sequence[Option], claim_count: int, deadline: float) -> list[Option]:
        """Return the options that were scored on `claim_count` claims before `deadline`, by ascending log-loss."""
        claims = self._claims[:claim_count]
        for option in options:
            if claim_count in self.losses.get(option, ()) or time.monotonic() >= deadline:
                continue
            if self.score_until(option, claims, deadline) == len(claims):
                loss = fmean(map(compute_log_loss, self.predict(option, claim_count, claims)))
                self.losses.setdefault(option, {})[claim_count] = loss
                logger.warning("%s: log-loss %.3f on %d claims", option.name, loss, claim_count)
        completed = [option for option in options if claim_count in self.losses.get(option, ())]
        return sorted(completed, key=lambda option: self.losses[option][claim_count])

    def predict(self, option: Option, calibration_count: int, claims: Sequence[Claim]) -> list[Verdict]:
        """Calibrate on the first `calibration_count` search claims, and classify `claims` out of fold."""
        pipeline = copy(self._get_pipeline(option))
        train = replace(option.task.train, claims=list(self._claims[:calibration_count]), also_fit=[])
        pipeline.calibration = pipeline.fit_calibration(train)
        return pipeline.predict(claims)

    def score_until(self, option: Option, claims: Sequence[Claim], deadline: float) -> int:
        """Fill the score cache for `claims` until `deadline`, and return the number of claims scored."""
        pipeline, count = self._get_pipeline(option), 0
        while count < len(claims) and time.monotonic() < deadline:
            pipeline.scorer.score_claims(pipeline.build_inputs(claims[count : count + CLAIMS_PER_DEADLINE_CHECK]))
            count += CLAIMS_PER_DEADLINE_CHECK
        return min(count, len(claims))

    def _get_pipeline(self, option: Option) -> Pipeline:
        return self._factory.fit_pipeline(self._factory.build_pipeline(option.task), calibrate=False)


def tune_settings(
    task: TaskSpec,
    factory: PipelineFactory,
    output_path: Path,
    *,
    outputs: OutputGuard,
    draft_directory: Path,
    minutes: float,
    models: Sequence[str],
) -> TuningResult:
    """Search templates and models, then single changes to the best of them, and write the result to `output_path`."""
    _validate_options(task, minutes, models)
    initial = Option("the initial settings", task)
    pipeline = factory.fit_pipeline(factory.build_pipeline(task), calibrate=False)
    pipeline.validate_claim_lengths(task.train.claims)
    example_keys = {example.duplicate_key for example in pipeline.demonstration_builder.examples}
    claims = [claim for claim in task.train.claims if claim.duplicate_key not in example_keys]
    search_claims, held_out_claims = _split_claims(claims, task.settings.seed)
    alternatives = _deduplicate_options(_generate_alternatives(initial, models), [initial])
    for option in alternatives:  # Downloads do not count toward the time budget.
        factory.build_prompt_scorer(option.task, option.task.templates).resolve_model_keys()

    start_time = time.monotonic()

    def get_deadline(budget_fraction: float) -> float:
        return start_time + budget_fraction * minutes * 60

    runner, claim_count = TrialRunner(factory, search_claims), min(FIRST_ROUND_CLAIMS, len(search_claims))
    if not runner.rank_options([initial], claim_count, get_deadline(SEARCH_PHASE_END)):
        raise InputError(f"--minutes {minutes:g} is too short to score {claim_count} claims once. Increase it.")
    ranked = runner.rank_options([initial, *alternatives], claim_count, get_deadline(TEMPLATE_PHASE_END))
    variations = _deduplicate_options(_generate_variations(ranked[0], draft_directory), [initial, *alternatives])
    ranked = runner.rank_options([*ranked, *variations], claim_count, get_deadline(VARIATION_PHASE_END))
    while len(ranked) > 1 and claim_count < len(search_claims):
        claim_count = min(2 * claim_count, len(search_claims))
        completed = runner.rank_options(ranked[: max(2, len(ranked) // 2)], claim_count, get_deadline(SEARCH_PHASE_END))
        if len(completed) < 2:
            break
        ranked = completed

    winner, comparison = ranked[0], None
    if winner is not initial:
        comparison = _compare_on_held_out(runner, initial, winner, held_out_claims, get_deadline(1))
    trials = [Trial(option.name, runner.losses.get(option, {})) for option in (initial, *alternatives, *variations)]
    result = TuningResult(winner.name, tuple(trials), comparison, output_path)
    with outputs.preserve_edits(output_path):
        _write_config((winner if result.is_winner_saved else initial).task, output_path)
    return result


def _validate_options(task: TaskSpec, minutes: float, models: Sequence[str]) -> None:
    if not isinstance(minutes, int | float) or not 0 < minutes < math.inf:
        raise InputError(f"--minutes is {minutes!r}. Expected a positive number.")
    if not isinstance(models, list | tuple):
        raise InputError(f"models is {reprlib.repr(models)}. Expected a list of model names or directories.")
    if len(task.train.claims) < MIN_TRAIN_CLAIMS:
        raise InputError(f"tune needs at least {MIN_TRAIN_CLAIMS} claims in --train, got {len(task.train.claims)}.")


def _split_claims(claims: Sequence[Claim], seed: int) -> tuple[list[Claim], list[Claim]]:
    """Deduplicate and shuffle `claims`, and return the search claims and the held-out claims."""
    claims_by_key = {claim.duplicate_key: claim for claim in claims}
    shuffled = sorted(claims_by_key.values(), key=lambda claim: compute_hash("tune", seed, claim.duplicate_key))
    held_out_count = min(len(shuffled) // 3, MAX_HELD_OUT_CLAIMS)
    return shuffled[held_out_count:], shuffled[:held_out_count]


def _generate_alternatives(initial: Option, models: Sequence[str]) -> Iterator[Option]:
    """Yield other templates and models, the most promising first, because the time budget may end."""
    task = initial.task
    yield initial.copy_with("the default template", template=None)
    for model in models:
        yield initial.copy_with(f"model={model}", model=model, template=task.template_paths)
    if has_stance_labels(task.labels) and has_evidence(task.train.claims, task.inputs):
        for name in TEMPLATE_GRID:
            if name != "entailment" or task.settings.model is None:  # It would replace the user's model.
                yield initial.copy_with(name, template=name)


def _generate_variations(base: Option, draft_directory: Path) -> Iterator[Option]:
    """Yield `base` with another demonstration count, passage count or set of label words."""
    task = base.task
    base = base.copy_with(base.name, template=task.template_paths)
    variables = {name for template in task.templates for name in template.variables}
    if "demonstrations" in variables:
        for count in DEMONSTRATION_COUNT_GRID:
            yield base.copy_with(f"{base.name}, demonstrations={count}", demonstrations=count)
    if "evidence" in variables and "evidence" in task.inputs:
        for count in PASSAGE_COUNT_GRID:
            yield base.copy_with(f"{base.name}, passages={count}", passages=count)
    for words in LABEL_WORD_GRID:
        paths = [
            str(store_template_source(_replace_label_words(template, words), template.name, draft_directory))
            for template in task.templates
        ]
        yield base.copy_with(f"{base.name}, words {'/'.join(words)}", template="+".join(paths))


def _replace_label_words(template: Template, words: Sequence[str]) -> str:
    """Return the source with `words` for the stances. A template that names its model keeps that model's words."""
    old_words = template.header.words
    if template.header.model or not old_words or not has_stance_labels(old_words):
        return template.source
    labels = [str(match_label(label, list(old_words))) for label in (SUPPORTS, REFUTES, NOT_ENOUGH_INFO)]
    new_words = old_words | dict(zip(labels, words, strict=True))
    if new_words == old_words or len(set(new_words.values())) < len(old_words):
        return template.source
    return template.replace_label_words(new_words)


def _deduplicate_options(options: Iterable[Option], known_options: Sequence[Option]) -> list[Option]:
    keys, distinct_options = {option.key for option in known_options}, []
    for option in options:
        if option.key not in keys:
            keys.add(option.key)
            distinct_options.append(option)
    return distinct_options


def _compare_on_held_out(
    runner: TrialRunner, initial: Option, winner: Option, claims: list[Claim], deadline: float
) -> Comparison:
    """Calibrate both options on their largest common sample, and test on as many of `claims` as `deadline` allows."""
    calibration_count = max(runner.losses[initial].keys() & runner.losses[winner].keys())
    count = runner.score_until(winner, claims, (time.monotonic() + deadline) / 2)
    count = runner.score_until(initial, claims[:count], deadline)
    claims, runs = claims[: max(count, FIRST_ROUND_CLAIMS // 2)], []
    for option in (initial, winner):
        verdicts = tuple(runner.predict(option, calibration_count, claims))
        runs.append(Run(option.name, option.task.labels, verdicts, train_label_counts=initial.task.train.label_counts))
    return compare_runs(runs, initial.task.settings.seed)


def _write_config(task: TaskSpec, output_path: Path) -> None:
    """Write the unresolved, non-default settings. A custom template is copied next to them, named by its hash."""
    names = []
    for template in task.templates:
        name = template.name
        if template.path != list_bundled_templates().get(name):
            name = f"{output_path.stem}-{compute_hash(template.source)[:6]}.jinja".replace("+", "-")
            write_text_atomically(output_path.with_name(name), template.source)
        names.append(name)
    defaults = Settings().model_dump(mode="json")
    values = serialize_settings(task, task.config.settings)
    changes = {
        name: value for name, value in values.items() if value != defaults[name] and name not in UNTUNED_SETTINGS
    }
    write_text_atomically(output_path, tomli_w.dumps(changes | {"template": "+".join(names)}))
