"""`compare`: an A/B test of several arms on the same claims."""

import reprlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ..config import RetrievalSettings, Settings, apply_config_file, list_presets
from ..data import tables
from ..data.labels import match_label
from ..data.predictions import read_predictions
from ..data.text_io import InputSource
from ..distributed import is_main_process
from ..errors import InputError
from ..evaluation.comparison import Comparison, compare_runs, generate_recommendations
from ..evaluation.files import align_predictions
from ..file_io import compute_file_hash, compute_hash
from ..icl.templates import list_bundled_templates
from ..pipeline_config import PipelineConfig, get_display_name
from ..pipeline_factory import PipelineFactory
from ..records import Claim, GoldPassage, Passage, Prediction, Run, Verdict
from ..report.blocks import Block
from ..report.result import RecordResult
from ..report.views.comparison import build_arm_records, build_comparison_view
from ..store.runs import RunStore
from ..task import (
    CPU_CALIBRATION_CLAIMS,
    CPU_CALIBRATION_CLAIMS_WITH_CORPUS,
    Inputs,
    TaskSpec,
    build_task,
    is_cpu,
    read_claims_with_labels,
)
from .pins import PinResults, classify_pins
from .run import create_run, generate_run_name, get_timestamp
from .stored_runs import RunResult

DEFAULTS_ARM = "defaults"
QUICK_CLAIM_COUNT = 300

ArmSpec = str | Path | Mapping[str, Any] | Run
NamedArms = list[tuple[str, TaskSpec | Run]]


@dataclass(frozen=True, repr=False)
class ComparisonResult(RecordResult, Comparison):
    pins: PinResults = field(default_factory=PinResults)

    @property
    def failures(self) -> list[str]:
        """The names of the arms that are significantly worse than the first, or that break a pinned claim."""
        worse_arms = [contrast.arm for contrast in self.contrasts if contrast.is_worse]
        return list(dict.fromkeys([*worse_arms, *self.pins.regression_counts]))

    def build_blocks(self) -> list[Block]:
        summary, *details = build_comparison_view(self)
        return [summary, *(self.pins.build_blocks() if self.pins.pins else ()), *details]

    def to_json(self) -> Any:
        return self.to_dict() | {
            "next_steps": list(generate_recommendations(self)),
            "pins": self.pins.to_records(),
            "failures": self.failures,
        }

    def to_records(self) -> list[dict[str, Any]]:
        return build_arm_records(self)


def compare_arms(
    arms: NamedArms,
    factory: PipelineFactory,
    store: RunStore,
    source: InputSource | None,
    *,
    name: str | None,
    seed: int,
    pins: Sequence[Claim],
) -> ComparisonResult:
    """Run each arm on the claims in `source`, or cross-validate it if that is None, and compare it with the first."""
    for _, arm in arms:
        if isinstance(arm, TaskSpec) and arm.templates:
            factory.build_prompt_scorer(arm, arm.templates)  # Validates every arm before the first is scored.
    runs, pin_verdicts = [], []
    for number, (arm_name, arm) in enumerate(arms, 1):
        run = arm if isinstance(arm, Run) else create_run(arm, factory, store, source, name and f"{name}-{number}")
        runs.append((arm_name, run))
        pin_verdicts.append((arm_name, classify_pins(arm, pins, factory)))  # While the arm's model is loaded.
    comparison = compare_runs([replace(run, name=arm_name) for arm_name, run in runs], seed)
    if is_main_process():
        store.write_latest(runs[0][1].name, [(arm_name, run.name) for arm_name, run in runs])
    return ComparisonResult.from_record(
        comparison,
        runs=tuple(map(RunResult.from_record, comparison.runs)),
        pins=PinResults(tuple(pins), tuple(pin_verdicts)) if comparison.labels else PinResults(),
    )


def load_arms(
    specs: Sequence[ArmSpec],
    base: PipelineConfig,
    inputs: Inputs,
    store: RunStore,
    source: InputSource | None,
    *,
    quick: bool,
    force_verdicts: bool,
) -> NamedArms:
    """Return each arm's name and its task or run. Arms that differ only in retrieval get retrieval-only tasks."""
    if len(specs) < 2:
        raise InputError("A comparison needs at least two arms, as in `claimsift compare stance chat`.")
    parsed_arms: list[tuple[str, PipelineConfig | Run]] = []
    for spec in specs:
        name, arm = _parse_arm(spec, base, store)
        if isinstance(arm, Path):
            arm = _import_predictions(arm, build_task(base.copy_with(limit=None), inputs), source, store)
        parsed_arms.append((name, arm))
    needs_labels = force_verdicts or not _differ_only_in_retrieval([arm for _, arm in parsed_arms], inputs)
    arms: NamedArms = []
    for name, parsed_arm in parsed_arms:
        if isinstance(parsed_arm, Run):
            arms.append((name, parsed_arm))
        else:
            settings = _set_sample_sizes(parsed_arm.settings, quick=quick, is_cross_validation=not source)
            arms.append((name, build_task(replace(parsed_arm, settings=settings), inputs, needs_labels=needs_labels)))
    return _equalize_llm_candidates(arms)


def _parse_arm(spec: ArmSpec, base: PipelineConfig, store: RunStore) -> tuple[str, PipelineConfig | Run | Path]:
    """Return the arm's name, and the configuration, stored run or predictions file that `spec` refers to."""
    if isinstance(spec, Run):
        return spec.name, spec
    if isinstance(spec, Mapping):
        changes = {str(name): value for name, value in spec.items()}
        arm_name = ",".join(f"{name}={get_display_name(value)}" for name, value in changes.items())
        return arm_name or DEFAULTS_ARM, base.copy_with("Arm", **changes)
    if not isinstance(spec, str | Path):
        raise InputError(f"The arm {reprlib.repr(spec)} is not a name, a run or a dict such as {{'seed': 1}}.")
    text, path, template_names = str(spec), Path(spec), str(spec).split("+")
    if text.endswith(".toml") or text in list_presets():
        return path.stem, replace(base, settings=apply_config_file(base.settings, text))
    if path.is_file() and path.suffix.lower() in tables.SUFFIXES:
        return text, path
    if path.is_file() or all(name in list_bundled_templates() or Path(name).is_file() for name in template_names):
        return "+".join(Path(name).stem for name in template_names), base.copy_with(template=text)
    if text in store.list_names():
        return text, store.load_run(text)
    if text == DEFAULTS_ARM:
        return text, base
    if all("=" in assignment for assignment in text.split(",")):
        values = dict(assignment.split("=", 1) for assignment in text.split(","))
        return text, base.copy_with(text, **{name.strip().replace("-", "_"): value for name, value in values.items()})
    raise InputError(
        f"The arm {text!r} is not `{DEFAULTS_ARM}`, a template, a .toml file, a stored run, a predictions file or a "
        "setting such as selector=random. `claimsift template list` and `claimsift runs` list the names."
    )


def _differ_only_in_retrieval(arms: Sequence[PipelineConfig | Run], inputs: Inputs) -> bool:
    if runs := [arm for arm in arms if isinstance(arm, Run)]:
        return not all(run.labels for run in runs)
    configs = [arm for arm in arms if isinstance(arm, PipelineConfig)]
    retrieval_settings = set(RetrievalSettings.model_fields)
    retrieval_keys, classification_keys = set(), set()
    for config in configs:
        settings, get_keys = config.settings, config.custom_stages.get_keys
        values = settings.model_dump(include=retrieval_settings)
        retrieval_keys.add(compute_hash(values, get_keys("retriever"), get_keys("features")))
        values = settings.model_dump(exclude={*retrieval_settings, "template"})
        classification_keys.add(compute_hash(values, get_keys("selector"), get_keys("scorer")))
    if len(retrieval_keys) == 1 or len(classification_keys) > 1:
        return False
    if len({config.settings.template for config in configs}) == 1:
        return True
    tasks = [build_task(config, inputs) for config in configs]
    return len({tuple(template.source for template in task.templates) for task in tasks}) == 1


def _set_sample_sizes(settings: Settings, *, quick: bool, is_cross_validation: bool) -> Settings:
    """Set `limit`, and `calibration_claims` unless the arm sets it. Nested samples let a larger test reuse scores."""
    limit = settings.limit or (QUICK_CLAIM_COUNT if quick else None)
    calibration_claims = settings.calibration_claims
    if calibration_claims is None and is_cross_validation:
        calibration_claims = limit or (CPU_CALIBRATION_CLAIMS if is_cpu() else None)
    elif calibration_claims is None and quick:
        calibration_claims = CPU_CALIBRATION_CLAIMS_WITH_CORPUS
    return settings.copy_with(limit=limit, calibration_claims=calibration_claims)


def _equalize_llm_candidates(arms: NamedArms) -> NamedArms:
    """Give the arms that leave `llm_candidates` unset the same value, so that they get the same evidence."""
    unset_tasks = {
        index: arm
        for index, (_, arm) in enumerate(arms)
        if isinstance(arm, TaskSpec) and arm.config.settings.llm_candidates is None
    }
    count = max((task.settings.llm_candidates or 0 for task in unset_tasks.values()), default=0)
    return [
        (name, unset_tasks[index].copy_with(llm_candidates=count) if count and index in unset_tasks else arm)
        for index, (name, arm) in enumerate(arms)
    ]


def _import_predictions(path: Path, task: TaskSpec, source: InputSource | None, store: RunStore) -> Run:
    """Store another system's predictions as a run, which has no probabilities and no prompts."""
    claims = task.train.claims
    if source:
        claims = read_claims_with_labels(source, task.labels if task.train.claims else (), task.settings)
    labels = tuple(dict.fromkeys([*task.labels, *(claim.label for claim in claims if claim.label)]))
    predictions = {prediction.id: prediction for prediction in align_predictions(read_predictions(path), claims, path)}
    verdicts = [
        _build_verdict(predictions[claim.id], claim, labels, path) for claim in claims if claim.id in predictions
    ]
    if not verdicts:
        raise InputError(f"{path}: predicts none of the compared claims. Pass its claims as --claims.")
    labelled_count = sum(bool(verdict.label) for verdict in verdicts)
    if 0 < labelled_count < len(verdicts):
        raise InputError(f"{path}: labels only {labelled_count} of {len(verdicts)} claims. Label all of them or none.")
    key = compute_hash(compute_file_hash(path), repr(claims), labels)
    run = Run(
        name=generate_run_name(path.stem, key),
        labels=labels if labelled_count else (),
        verdicts=tuple(verdicts),
        inputs={"claims": str(path.resolve())},
        created=get_timestamp(),
        predictions_file=path.name,
    )
    store.save_run(run, key)
    return run


def _build_verdict(prediction: Prediction, claim: Claim, labels: tuple[str, ...], path: Path) -> Verdict:
    label = match_label(prediction.label, labels) if prediction.label and labels else ""
    if label is None:
        raise InputError(
            f"{path}, claim {claim.id}: the label {prediction.label!r} is unknown. Use one of {', '.join(labels)}."
        )
    gold = tuple(
        GoldPassage(Passage(id, ""), "cited" if id in prediction.evidences else "not retrieved")
        for id in claim.evidences
    )
    return Verdict(claim.id, claim.text, label, evidences=prediction.evidences, gold_label=claim.label, gold=gold)
