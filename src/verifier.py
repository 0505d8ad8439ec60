"""The Python API. Each CLI command calls one method of `Verifier`.

A method that computes imports its command when it is called, so that reading a stored run takes under a second.
"""

import os
import reprlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cache, partial
from pathlib import Path
from threading import RLock
from typing import TYPE_CHECKING, Any, get_args

from .commands import stored_runs
from .commands.cache import CacheUsage
from .commands.stored_runs import ComparedVerdict, ErrorList, RunList, RunResult, ScoresResult, VerdictResult
from .config import DropOn, Settings, apply_config_file
from .data.bundled import SAMPLE
from .data.claims import Layout, check_claim_text, detect_layout
from .data.predictions import OUTPUT_SUFFIXES, check_output_path, write_predictions
from .data.text_io import InputSource
from .distributed import is_main_process
from .errors import InputError
from .evaluation.comparison import Comparison, compare_runs
from .evaluation.files import evaluate_files
from .pipeline_config import PipelineConfig
from .progress import use_quiet_mode
from .records import Run
from .report.views.comparison import EXPORT_SUFFIXES, export_comparison
from .store.cache import list_cache_files, prune_cache
from .store.inputs import InputData, is_path, load_input, store_input
from .store.outputs import OutputGuard
from .store.pins import Pin, PinStore
from .store.runs import INPUTS_DIRECTORY, RunStore, validate_run_name

if TYPE_CHECKING:
    from .commands.compare import ArmSpec, ComparisonResult, NamedArms
    from .commands.dry_run import Plan
    from .commands.filter import FilterResult
    from .commands.pins import PinResults
    from .commands.template_editing import Preview
    from .commands.tune import TuningResult
    from .pipeline import Pipeline
    from .pipeline_factory import PipelineFactory
    from .retrieval.reranker.model import Reranker
    from .task import TaskSpec

PathLike = str | os.PathLike
DEFAULT_WORKDIR = Path(".claimsift")

# Serializes computation: one command uses every core, and torch's seed and thread count are process-wide.
_COMPUTE_LOCK = RLock()


class Verifier:
    """Checks claims against a corpus. Construction does no expensive work, and threads may share an instance.

    A data argument is a path, a dict by id, a list of strings or records, or a DataFrame. Every method raises
    `InputError` for an invalid argument, setting or file. Its subclasses `FileWriteError`, `DiskFullError` and
    `GPUMemoryError` report a failed write and a model that does not fit.

    Args:
        evidence: The corpus. Without one, each claim needs its own passages, or the task is text classification.
        train: Labelled claims for the reranker, the demonstrations and the classifier.
        also_fit: Additional labelled claims for the reranker and the classifier. They are never demonstrations.
        workdir: The directory for the cache and the stored runs.
        config: A TOML settings file, or the name of a preset.
        quiet: Whether to suppress progress bars and warnings.
        **settings: Fields of `Settings`, which override `config`, and the custom stages `retriever`, `selector`,
            `scorer` and `features`.

    Example:
        >>> Verifier({"penguins": "Penguins are flightless birds."}).check("Penguins can fly.").label
        'REFUTES'
    """

    def __init__(
        self,
        evidence: InputData | None = None,
        train: InputData | None = None,
        *,
        also_fit: InputData | None = None,
        workdir: PathLike = DEFAULT_WORKDIR,
        config: PathLike | None = None,
        quiet: bool = False,
        **settings: Any,
    ) -> None:
        self.evidence = _load_optional_input(evidence, "evidence")
        self.train = _load_optional_input(train, "train")
        self.also_fit = _load_optional_input(also_fit, "also_fit")
        self.workdir, self.quiet = _parse_path(workdir, "workdir"), quiet
        self._config_path = _parse_path(config, "config") if config else None
        file_settings = apply_config_file(Settings(), self._config_path) if self._config_path else Settings()
        self._config = PipelineConfig(file_settings).copy_with(**settings)
        self._runs, self._pins, self._outputs = (
            RunStore(self.workdir),
            PinStore(self.workdir),
            OutputGuard(self.workdir),
        )
        self._get_factory = cache(partial(_create_factory, self.workdir))  # Shared with the copies from `using`.

    @property
    def settings(self) -> Settings:
        """The settings as passed. A run's `settings` has the resolved defaults."""
        return self._config.settings

    @classmethod
    def from_run(
        cls,
        name: str | None = None,
        *,
        workdir: PathLike = DEFAULT_WORKDIR,
        config: PathLike | None = None,
        **changes: Any,
    ) -> "Verifier":
        """Return a verifier with the inputs, effective settings and templates of a stored run.

        Args:
            name: The run. Defaults to the latest.
            workdir: The work directory that contains the run.
            config: A settings file that overrides the run's settings.
            **changes: Other arguments of `Verifier`. Another `model` resets the stored `precision` to "auto".

        Raises:
            InputError: The run does not exist, or `changes` lacks one of its custom stages or moved input files.
        """
        store = RunStore(_parse_path(workdir, "workdir"))
        name = store.resolve_name(name)
        config_path = _parse_path(config, "config") if config else None
        settings = stored_runs.override_settings(stored_runs.load_settings(store, name), config_path, changes)
        arguments: dict[str, Any] = stored_runs.load_input_paths(store, name, changes) | settings.model_dump() | changes
        verifier = cls(workdir=workdir, **arguments)
        stored_runs.validate_custom_stages(store, name, verifier._config.custom_stages)
        return verifier

    def using(self, *, also_fit: InputData | None = None, **settings: Any) -> "Verifier":
        """Return a copy that shares this verifier's index and loaded models.

        Args:
            also_fit: Replaces the additional labelled claims.
            **settings: The settings or custom stages to change, or `quiet`.
        """
        verifier = copy(self)
        if also_fit is not None:
            verifier.also_fit = _load_optional_input(also_fit, "also_fit")
        verifier.quiet = settings.pop("quiet", self.quiet)
        verifier._config = self._config.copy_with(**settings)
        return verifier

    def run(
        self, claims: InputData, out: PathLike | None = None, *, name: str | None = None, layout: Layout | None = None
    ) -> RunResult:
        """Classify claims, and store and return the run. Cached work is reused, so an interrupted run resumes.

        Args:
            claims: The claims. A claim's own passages replace retrieval.
            out: A .json, .jsonl, .csv, .tsv or .xlsx file for the predictions. An edited file is backed up.
            name: The run's name. Defaults to one that is derived from the inputs.
            layout: The record layout of a .jsonl output: course, fever or scifact. Defaults to that of `claims`.
        """
        return self._create_run(claims, out, name, layout, needs_labels=True)

    def retrieve(
        self, claims: InputData, out: PathLike | None = None, *, name: str | None = None, layout: Layout | None = None
    ) -> RunResult:
        """Like `run`, but return evidence without labels. It uses an LLM only if `llm_candidates` is set."""
        return self._create_run(claims, out, name, layout, needs_labels=False)

    def cross_validate(self, *, name: str | None = None) -> RunResult:
        """Classify the calibration claims of train out of fold, and store and return the run as `name`."""
        from .commands.run import create_run

        with self._acquire_factory() as factory:
            return RunResult.from_record(create_run(self._load_task(), factory, self._runs, None, name))

    def check(
        self,
        claim: str,
        passages: Sequence[str] = (),
        *,
        demonstrations: Sequence[tuple[str, str]] | None = None,
        leave_out: bool = False,
        template: PathLike | None = None,
    ) -> VerdictResult:
        """Return the verdict on one claim, with any ablations in `what_ifs`. No run is stored.

        Args:
            claim: The claim's text.
            passages: Evidence texts that replace retrieval.
            demonstrations: (claim, label) pairs that replace the selector's choices.
            leave_out: Whether to rescore the claim without each passage and each demonstration.
            template: A template to rescore the claim with, uncalibrated.
        """
        from .commands.check import check_claim

        with self._acquire_factory() as factory:
            runner = check_claim(self._load_task(), factory, claim, passages, demonstrations)
            ablations = runner.run_ablations(leave_out=leave_out, template=template)
        return VerdictResult.from_record(runner.verdict, what_ifs=ablations)

    def explain(
        self,
        claim_id: str,
        run: str | None = None,
        *,
        leave_out: bool = False,
        gold: bool = False,
        template: PathLike | None = None,
    ) -> VerdictResult:
        """Return a stored verdict, with any ablations in `what_ifs`. Only ablations load a model.

        Args:
            claim_id: The id of a claim in the run.
            run: A run, or an arm of the latest comparison. Defaults to the latest run or, after a comparison and
                without ablations, to all of its arms.
            leave_out: Whether to rescore the claim without each passage and each demonstration.
            gold: Whether to rescore the claim with its gold evidence.
            template: A template to rescore the claim with, uncalibrated.
        """
        name, has_ablations = self._runs.resolve_name(run), leave_out or gold or template
        if not (run or has_ablations) and (arms := stored_runs.load_arm_verdicts(self._runs, str(claim_id))):
            return ComparedVerdict.from_record(arms[0].verdict, arms=arms)
        verdict = self._runs.load_verdict(name, str(claim_id))
        if not has_ablations:
            return VerdictResult.from_record(verdict)
        from .commands.explain import AblationRunner

        with self._acquire_factory() as factory:
            runner = AblationRunner.from_stored_run(verdict, name, self._runs, self._config.custom_stages, factory)
            ablations = runner.run_ablations(leave_out=leave_out, gold=gold, template=template)
        return VerdictResult.from_record(verdict, what_ifs=ablations)

    def mistakes(self, run: str | None = None) -> ErrorList:
        """Return the misclassified claims of `run`, by default the latest, by descending confidence."""
        return ErrorList(self.load(run))

    def load(self, run: str | None = None) -> RunResult:
        """Return a stored run or an arm of the latest comparison, by name. Defaults to the latest run."""
        return RunResult.from_record(self._runs.load_run(self._runs.resolve_name(run)))

    def runs(self) -> RunList:
        """Return the stored runs, oldest first. Printing the list reads no trace; iterating it loads each run."""
        return RunList(stored_runs.list_run_summaries(self._runs), self.load)

    def compare(
        self,
        *arms: "ArmSpec",
        claims: InputData | None = None,
        quick: bool = False,
        verdicts: bool = False,
        out: PathLike | None = None,
        name: str | None = None,
    ) -> "ComparisonResult":
        """Return an A/B test of each arm against the first, with the verdicts on any pinned claims.

        Args:
            *arms: At least two of: "defaults", a template, a .toml file, a run or its name, a predictions file,
                settings such as "seed=1", and a dict of settings or custom stages.
            claims: Labelled claims. Defaults to cross-validation on train.
            quick: Whether to use a fixed sample of 300 claims.
            verdicts: Whether to run the LLM even if the arms differ only in retrieval.
            out: A .csv, .md or .tex file for the table of metrics.
            name: Stores the arms as the runs NAME-1, NAME-2 and so on.
        """
        from .commands.compare import compare_arms

        with self._acquire_factory() as factory:
            source = self._store_optional_input(claims, "claims")
            output_path = self._validate_output(out, source, suffixes=EXPORT_SUFFIXES)
            named_arms = self._load_arms(arms, source, quick, verdicts)
            seed, pins = self.settings.seed, self._pins.read_claims()
            comparison = compare_arms(named_arms, factory, self._runs, source, name=name, seed=seed, pins=pins)
        if output_path:
            with self._outputs.preserve_edits(output_path):
                export_comparison(comparison, output_path)
        return comparison

    def pin(self, claim: str, label: str, passages: Sequence[str] = ()) -> None:
        """Store a regression case, which every comparison evaluates. It replaces any pin of the same claim.

        Args:
            claim: The claim's text.
            label: The expected label.
            passages: Evidence texts that replace retrieval.
        """
        from .commands.check import parse_label, parse_passages

        text = check_claim_text(claim, "pin")
        self._pins.replace_pin(text, Pin(text, parse_label(label, self.get_labels()), parse_passages(passages)))

    def unpin(self, claim: str) -> None:
        """Remove the pin with the text `claim`, if there is one."""
        self._pins.replace_pin(check_claim_text(claim, "unpin"), None)

    def pins(self, arms: "Mapping[str, Verifier] | None" = None) -> "PinResults":
        """Return the pinned claims, with the verdicts of each verifier in `arms`, which are keyed by name."""
        from .commands.pins import PinResults, classify_pins

        with self._acquire_factory() as factory:
            pins = self._pins.read_claims()
            verdicts = [(name, classify_pins(arm._load_task(), pins, factory)) for name, arm in (arms or {}).items()]
        return PinResults(tuple(pins), tuple(verdicts))

    def tune(self, out: PathLike, *, minutes: float = 30, models: Sequence[str] = ()) -> "TuningResult":
        """Search templates, label words, and passage and demonstration counts on train, and return the result.

        Args:
            out: The .toml file for the best settings.
            minutes: The time budget, excluding downloads and reranker training.
            models: Additional LLMs to evaluate.
        """
        from .commands.tune import tune_settings

        with self._acquire_factory() as factory:
            self._validate_output(out, suffixes=(".toml",))
            return tune_settings(
                self._load_task(),
                factory,
                _parse_path(out, "out"),
                outputs=self._outputs,
                draft_directory=self.workdir / INPUTS_DIRECTORY,
                minutes=minutes,
                models=models,
            )

    def filter(
        self,
        rows: InputData,
        out: PathLike | None = None,
        *,
        threshold: float = 0.5,
        drop_on: DropOn = "contradicted",
        train: InputData | None = None,
        **columns: Any,
    ) -> "FilterResult":
        """Check the statement in each row against the document in the same row, and return the decisions.

        Args:
            rows: A table with a document column and a statement column.
            out: A file for the table with the decisions appended. An edited file is backed up.
            threshold: A row is dropped if its probability is at least this value.
            drop_on: The criterion: "contradicted" or "unsupported".
            train: Labelled rows with the same columns, for calibration.
            **columns: `id_column`, `document_column`, `statement_column`, `label_column` and `label_map`.
        """
        from .commands.filter import filter_rows

        with self._acquire_factory() as factory:
            source = load_input(rows, "rows")
            train_source = None if train is None else load_input(train, "train")
            return filter_rows(
                self._config.renew_nonce(),
                factory,
                source,
                output_path=self._validate_output(out, source, train_source),
                outputs=self._outputs,
                train_source=train_source,
                threshold=threshold,
                drop_on=drop_on,
                columns=columns,
            )

    def report(self, out: PathLike, *runs: str | Run | Comparison, figures: PathLike | None = None) -> Path:
        """Write a self-contained HTML report, and return its path.

        Args:
            out: The .html file.
            *runs: Runs, their names or comparisons. Several are compared. Defaults to the latest run or comparison.
            figures: A directory for the plots, as PDF files.
        """
        from .report.page import save_figures, write_report

        output_path, plot_directory = _parse_path(out, "out"), _parse_path(figures, "figures") if figures else None
        self._validate_output(out, suffixes=(".html", ".htm"))
        if plot_directory:
            self._outputs.validate_path(plot_directory)
        loaded_runs = [] if runs else self._runs.load_latest_runs()
        for run in runs:
            if isinstance(run, Comparison):
                loaded_runs += run.runs
            else:
                loaded_runs.append(run if isinstance(run, Run) else self.load(run))
        result = compare_runs(loaded_runs, self.settings.seed) if len(loaded_runs) > 1 else loaded_runs[0]
        with self._outputs.preserve_edits(output_path):
            write_report(result, output_path)
        if plot_directory:
            save_figures(result, plot_directory)
        return output_path

    def cache(self) -> CacheUsage:
        """Return the disk usage of the cache in the work directory."""
        return CacheUsage(list_cache_files(self.workdir))

    def prune(self, days: float = 30) -> CacheUsage:
        """Delete the cache files that have been unused for `days`, and return their usage. Runs are kept."""
        with _COMPUTE_LOCK:
            return CacheUsage(prune_cache(self.workdir, days), pruned=True)

    def preview(self, claim: str | None = None, template: PathLike | None = None) -> "Preview":
        """Return the first prompt of a claim, without loading model weights.

        Args:
            claim: The claim's text. Defaults to a train claim, or to one from the bundled sample.
            template: A template's name or path. Defaults to the `template` setting.
        """
        from .commands.template_editing import preview_prompt

        with self._acquire_factory() as factory:
            config = self._config.copy_with(template=template or self.settings.template).renew_nonce()
            return preview_prompt(config, self._store_inputs(), factory, claim)

    def plan(
        self,
        claims: InputData | None = None,
        *arms: "ArmSpec",
        quick: bool = False,
        verdicts: bool = False,
        llm: bool = True,
    ) -> "Plan":
        """Return the uncached work of `run`, `retrieve` or `compare`, with its estimated duration.

        Args:
            claims: The claims. Defaults to cross-validation on train.
            *arms: If present, the estimate is for `compare`.
            quick: As in `compare`.
            verdicts: As in `compare`.
            llm: False estimates `retrieve` instead of `run`.
        """
        from .commands.dry_run import estimate_work

        with self._acquire_factory() as factory:
            source = self._store_optional_input(claims, "claims")
            if arms:
                tasks = [arm for _, arm in self._load_arms(arms, source, quick, verdicts) if not isinstance(arm, Run)]
            else:
                tasks = [self._load_task(needs_labels=llm)]
            return estimate_work(tasks, factory, source)

    def warm_up(self) -> None:
        """Fit the stages and load the models, so that the next `check` only has to score its prompts."""
        from .commands.check import warm_up_models

        with self._acquire_factory() as factory:
            warm_up_models(self._load_task(), factory)

    def draft(self, source: str, *, in_place_of: str | None = None) -> str:
        """Store a template's text in the work directory, and return a value for the `template` setting.

        Args:
            source: The template's text. It may name only a model that is in use or that a bundled template names.
            in_place_of: The name of an active template. The result then also includes the other active templates.
        """
        from .commands.template_editing import store_draft

        task = self._load_task()
        path = str(store_draft(source, task, self.workdir / INPUTS_DIRECTORY))
        paths = [path if template.name == in_place_of else str(template.path) for template in task.templates]
        return "+".join(paths) if path in paths else path

    def save_template(self, source: str, name: str) -> Path:
        """Write the text `source` to templates/NAME.jinja in the work directory, and return that path.

        Raises:
            InputError: The template or `name` is invalid, or the file exists with different content.
        """
        from .commands.template_editing import save_draft

        return save_draft(Path(self.draft(source)), name, self.workdir / "templates")

    def reranker(self) -> "Reranker | None":
        """Return one of the reranker's PyTorch models, training them if needed, or None if none is trained."""
        with self._acquire_factory() as factory:
            return factory.get_reranker(self._load_task(needs_labels=False))

    @staticmethod
    def evaluate(
        predictions: InputData,
        groundtruth: InputData,
        *,
        subset: bool = False,
        labels: Sequence[str] | None = None,
        **columns: str | None,
    ) -> ScoresResult:
        """Return the metrics of `predictions`, by name.

        Args:
            predictions: The output of `run` or `retrieve`, or of another system.
            groundtruth: The same claims with gold labels or evidence, or a qrels file.
            subset: Whether to exclude gold claims without a prediction. By default they count as incorrect.
            labels: The label set. Defaults to the labels in `groundtruth`.
            **columns: The settings that name the columns of `groundtruth`, such as `label_column`.
        """
        settings = Settings().copy_with(labels=labels, **columns)
        sources = load_input(predictions, "predictions"), load_input(groundtruth, "groundtruth")
        return ScoresResult(evaluate_files(*sources, subset=subset, labels=settings.labels, columns=settings.columns))

    @staticmethod
    def fetch(folder: PathLike = "data") -> dict[str, Path]:
        """Download the course's files to `folder`, verify them, and return their paths: evidence, train, dev, test."""
        from .data.fetch import fetch_course_files

        return fetch_course_files(_parse_path(folder, "folder"))

    @staticmethod
    def templates() -> dict[str, str]:
        """Return the description of each bundled template, by name."""
        from .icl.templates import Template, list_bundled_templates

        return {name: Template(path).header.description for name, path in list_bundled_templates().items()}

    @staticmethod
    def copy_template(name: str, to: PathLike | None = None) -> Path:
        """Copy the bundled template `name` to the file or directory `to`, and return the path of the copy."""
        from .icl.templates import copy_template

        return copy_template(str(name), _parse_path(to, "to") if to else None)

    # The remaining methods serve the CLI, the workbench and the benchmarks. They may change between versions.

    def run_demo(self, name: str | None = None) -> RunResult:
        """Run the whole pipeline on the bundled sample."""
        verifier = self.using()
        verifier.evidence, verifier.train = SAMPLE["evidence"], SAMPLE["train"]
        return verifier.run(SAMPLE["dev"], name=name)

    def get_pipeline(self) -> "Pipeline":
        """Return the fitted pipeline, fitting it if needed."""
        with self._acquire_factory() as factory:
            return factory.fit_pipeline(factory.build_pipeline(self._load_task()))

    def get_labels(self) -> tuple[str, ...]:
        return self._load_task().labels

    def list_claim_texts(self, claims: InputData | None = None) -> list[str]:
        """Return the texts of `claims`, by default of train."""
        task, source = self._load_task(), self._store_optional_input(claims, "claims")
        return [claim.text for claim in (task.read_claims(source) if source else task.train.claims)]

    def get_template_sources(self, *, active_only: bool = False) -> dict[str, str]:
        """Return template texts by name: the active templates, then the other bundled ones."""
        from .icl.templates import Template, list_bundled_templates

        sources = {template.name: template.source for template in self._load_task().templates}
        if not active_only:
            for name, path in list_bundled_templates().items():
                sources.setdefault(name, Template(path).source)
        return sources

    def _create_run(
        self, claims: InputData, out: PathLike | None, name: str | None, layout: Layout | None, *, needs_labels: bool
    ) -> RunResult:
        from .commands.run import create_run, validate_passage_ids

        if layout not in (None, *get_args(Layout)):
            raise InputError(f"layout is {reprlib.repr(layout)}. Expected course, fever or scifact.")
        if name is not None:
            validate_run_name(name)
        with self._acquire_factory() as factory:
            source = store_input(claims, "claims", self.workdir / INPUTS_DIRECTORY)
            output_path, task = self._validate_output(out, source), self._load_task(needs_labels=needs_labels)
            layout = layout or detect_layout(source)
            if output_path and layout in ("fever", "scifact"):
                validate_passage_ids(task, factory, source, output_path, layout)
            result = RunResult.from_record(create_run(task, factory, self._runs, source, name))
            if is_main_process():
                self._runs.write_latest(result.name)
        if output_path:
            with self._outputs.preserve_edits(output_path):
                write_predictions(output_path, result.predictions, layout)
        return result

    @contextmanager
    def _acquire_factory(self) -> Iterator["PipelineFactory"]:
        with _COMPUTE_LOCK, use_quiet_mode(self.quiet):
            yield self._get_factory()

    def _load_task(self, *, needs_labels: bool = True) -> "TaskSpec":
        """The inputs are read again for each command, so that an edited file takes effect."""
        from .task import load_task

        return load_task(self.settings, self._store_inputs(), self._config.custom_stages, needs_labels=needs_labels)

    def _load_arms(
        self, arms: Sequence["ArmSpec"], source: InputSource | None, quick: bool, force_verdicts: bool
    ) -> "NamedArms":
        from .commands.compare import load_arms

        config, inputs = self._config.renew_nonce(), self._store_inputs()
        return load_arms(arms, config, inputs, self._runs, source, quick=quick, force_verdicts=force_verdicts)

    def _store_inputs(self) -> dict[str, InputSource]:
        inputs = {"evidence": self.evidence, "train": self.train, "also_fit": self.also_fit}
        directory = self.workdir / INPUTS_DIRECTORY
        return {role: store_input(data, role, directory) for role, data in inputs.items() if data is not None}

    def _store_optional_input(self, data: InputData | None, argument_name: str) -> InputSource | None:
        return None if data is None else store_input(data, argument_name, self.workdir / INPUTS_DIRECTORY)

    def _validate_output(
        self, out: PathLike | None, *sources: InputSource | None, suffixes: Collection[str] = OUTPUT_SUFFIXES
    ) -> Path | None:
        """Return the path that this process writes, if any. Called before any work, so that an error comes early."""
        if out is None or out == "":
            return None
        path = _parse_path(out, "out")
        inputs = [self.evidence, self.train, self.also_fit, *sources]
        inputs_and_settings = [*inputs, self._config_path, self.settings.template, self.settings.evidence_from]
        check_output_path(path, [_parse_path(item, "input") for item in inputs_and_settings if is_path(item)], suffixes)
        self._outputs.validate_path(path)
        return path if is_main_process() else None


def _load_optional_input(data: InputData | None, argument_name: str) -> InputSource | None:
    if data is None or (isinstance(data, str) and not data):
        return None
    return load_input(data, argument_name)


def _create_factory(workdir: Path) -> "PipelineFactory":
    from .pipeline_factory import PipelineFactory

    return PipelineFactory(workdir)


def _parse_path(value: Any, argument_name: str) -> Path:
    if not is_path(value):
        raise InputError(f"{argument_name} is {reprlib.repr(value)}. Expected a path.")
    return Path(value).expanduser()
