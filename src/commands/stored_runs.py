"""The commands that read stored runs, and the results for runs and verdicts. It imports no slow library."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from ..config import Settings, apply_config_file, resolve_local_path
from ..data.predictions import build_table_row
from ..distributed import get_device
from ..errors import InputError
from ..evaluation.error_analysis import list_errors
from ..evaluation.metrics import score_run
from ..pipeline_config import CustomStages
from ..progress import logger
from ..records import Prediction, Run, Verdict
from ..report import terminal
from ..report.blocks import Block
from ..report.result import RecordResult, Result
from ..report.views import run as run_views
from ..report.views import verdict as verdict_views
from ..report.views.run import RunSummary
from ..report.views.verdict import ArmVerdict
from ..store.runs import ClaimNotFoundError, RunStore


class ScoresResult(dict[str, Any], Result):
    """Metric values by name."""

    def build_blocks(self) -> list[Block]:
        return run_views.build_score_view(self)

    def to_json(self) -> Any:
        return dict(self)

    def to_records(self) -> list[dict[str, Any]]:
        return [{name: value for name, value in self.items() if isinstance(value, int | float)}]


class VerdictResult(RecordResult, Verdict):
    """A verdict. `print` shows its summary; a notebook and `rich.print` also show each stage's output."""

    def build_blocks(self) -> list[Block]:
        return verdict_views.build_verdict_explanation(self)

    def build_summary(self) -> list[Block]:
        return verdict_views.build_verdict_summary(self)

    def build_overview(self) -> list[Block]:
        return verdict_views.build_verdict_overview(self)

    def to_json(self) -> Any:
        return asdict(self) | {"unread": self.is_unread}

    def to_records(self) -> list[dict[str, Any]]:
        prediction = self.to_prediction()
        record = build_table_row(prediction)
        record |= {"evidence_ids": list(self.evidences), "confidence": prediction.confidence}  # Not rounded.
        record |= {f"p_{label}": probability for label, probability in self.probabilities.items()}
        if self.gold_label is not None:
            record["gold"] = self.gold_label
        return [record]

    def __str__(self) -> str:
        return terminal.render_plain_text(self.build_summary())

    def __repr__(self) -> str:
        unread = ", is_unread=True" if self.is_unread else ""
        return f"Verdict(id={self.id!r}, label={self.label!r}, confidence={self.confidence:.3f}{unread})"


@dataclass(frozen=True, repr=False)
class ComparedVerdict(VerdictResult):
    """The first arm's verdict, with the verdicts of all arms in `arms`."""

    arms: tuple[ArmVerdict, ...] = ()

    def build_blocks(self) -> list[Block]:
        return verdict_views.build_arm_sections(self.arms, include_debug=True)

    def build_overview(self) -> list[Block]:
        return verdict_views.build_arm_sections(self.arms, include_debug=False)

    def build_summary(self) -> list[Block]:
        return self.build_overview()


class RunResult(RecordResult, Run):
    """A run, with its scores."""

    verdicts: tuple[VerdictResult, ...]

    @classmethod
    def from_record(cls, record: Any, **changes: Any) -> Self:
        return super().from_record(record, verdicts=tuple(map(VerdictResult.from_record, record.verdicts)), **changes)

    @property
    def scores(self) -> ScoresResult:
        """Empty if the claims have no gold labels or evidence."""
        return ScoresResult(score_run(self))

    @property
    def predictions(self) -> list[Prediction]:
        return [verdict.to_prediction() for verdict in self.verdicts]

    def build_blocks(self) -> list[Block]:
        return run_views.build_run_summary(self)

    def to_json(self) -> Any:
        """Return the metadata and the scores, without the verdicts."""
        summary = RunSummary(replace(self, verdicts=()), len(self.verdicts), score_run(self), self.unread_count)
        return _serialize_summary(summary)

    def to_records(self) -> list[dict[str, Any]]:
        return [record for verdict in self.verdicts for record in verdict.to_records()]


@dataclass(frozen=True, repr=False)
class ErrorList(Result):
    """The misclassified claims of `run`, by descending confidence."""

    run: RunResult

    def __iter__(self) -> Iterator[VerdictResult]:
        return map(VerdictResult.from_record, list_errors(self.run))

    def build_blocks(self) -> list[Block]:
        return run_views.build_error_list(self.run)

    def to_json(self) -> Any:
        names = ("id", "text", "label", "gold_label", "confidence")
        return [{name: getattr(verdict, name) for name in names} | {"unread": verdict.is_unread} for verdict in self]

    def to_records(self) -> list[dict[str, Any]]:
        return [record for verdict in self for record in verdict.to_records()]


@dataclass(frozen=True, repr=False)
class RunList(Result):
    """The stored runs, oldest first. Iteration loads their traces."""

    summaries: tuple[RunSummary, ...]
    load: Callable[[str], RunResult]

    def __iter__(self) -> Iterator[RunResult]:
        return (self.load(summary.run.name) for summary in self.summaries)

    def build_blocks(self) -> list[Block]:
        return run_views.build_run_list(self.summaries)

    def to_json(self) -> Any:
        return [_serialize_summary(summary) for summary in self.summaries]

    def to_records(self) -> list[dict[str, Any]]:
        return [
            {"name": summary.run.name, "created": summary.run.created, "claims": summary.claim_count, **summary.scores}
            for summary in self.summaries
        ]


def _serialize_summary(summary: RunSummary) -> dict[str, Any]:
    fields = asdict(summary.run)
    del fields["verdicts"]
    fields["retrieval"] = fields.pop("report")  # In JSON output, "report" is the path that `claimsift report` prints.
    return fields | {"claims": summary.claim_count, "unread": summary.unread_count, **summary.scores}


def list_run_summaries(store: RunStore) -> tuple[RunSummary, ...]:
    """Return the summaries, oldest first. A corrupt run is skipped with a warning."""
    summaries = []
    for name in store.list_names():
        try:
            metadata = store.read_metadata(name)
            scores = store.read_scores(name, metadata)
        except InputError as error:
            logger.warning("%s", error)
        else:
            summaries.append(
                RunSummary(replace(metadata.run, name=name), metadata.claims, scores, metadata.unread_count)
            )
    return tuple(sorted(summaries, key=lambda summary: summary.run.created))


def load_arm_verdicts(store: RunStore, claim_id: str) -> tuple[ArmVerdict, ...]:
    """If the latest command was a comparison, return the verdict of each arm that has the claim."""
    verdicts = []
    for arm_name, run_name in store.read_latest().arms:
        with suppress(ClaimNotFoundError):
            description = run_views.describe_run_config(store.read_metadata(run_name).run)
            verdicts.append(ArmVerdict(arm_name, description, store.load_verdict(run_name, claim_id)))
    return tuple(verdicts)


def load_settings(store: RunStore, name: str) -> Settings:
    """Return the run's effective settings. A reduced precision is kept only on the same kind of device."""
    hardware = store.read_metadata(name).run.hardware
    settings = apply_config_file(Settings(), store.get_directory(name) / "config.toml")
    if not hardware or settings.precision in ("auto", "fp32") or ("on CPU" in hardware) == (get_device().type == "cpu"):
        return settings
    logger.warning("The run %s used %s. Its other settings are kept, but precision is auto here.", name, hardware)
    return settings.copy_with(precision="auto")


def override_settings(stored: Settings, config_path: Path | None, changes: Mapping[str, Any]) -> Settings:
    """Apply `config_path` to `stored`. If it or `changes` selects another model, the stored precision is reset."""

    def apply_config(settings: Settings) -> Settings:
        return apply_config_file(settings, config_path) if config_path else settings

    settings = apply_config(stored)
    model = settings.copy_with(model=changes.get("model", settings.model)).model
    if resolve_local_path(model) == resolve_local_path(stored.model):
        return settings
    return apply_config(stored.copy_with(precision="auto"))


def load_input_paths(store: RunStore, name: str, overridden_roles: Collection[str]) -> dict[str, Path]:
    """Return the run's input paths, except for `overridden_roles`. Raise `InputError` if one no longer exists."""
    paths = {role: path for role, path in store.get_input_paths(name).items() if role not in overridden_roles}
    for role, path in paths.items():
        if not path.exists():
            flag = role.replace("_", "-")
            raise InputError(f"{path}: is an input of the run {name}, but no longer exists. Pass its path as --{flag}.")
    return paths


def has_missing_inputs(store: RunStore, roles: Iterable[str]) -> bool:
    """Return whether the latest run has an input in `roles` that no longer exists."""
    if not store.has_latest():
        return False
    paths = store.get_input_paths(store.read_latest().run)
    return any(role in paths and not paths[role].exists() for role in roles)


def validate_custom_stages(
    store: RunStore, name: str, stages: CustomStages, required_roles: Collection[str] | None = None
) -> None:
    """Raise `InputError` if `stages` lacks a custom stage of the run. A run stores only the names of its stages."""
    for role, stage_name in store.read_metadata(name).run.custom_stages.items():
        if role not in stages.get_names() and (required_roles is None or role in required_roles):
            raise InputError(
                f"The run {name} used the custom {role} {stage_name}. "
                f"Pass it again, in Python: Verifier.from_run({name!r}, {role}=...)."
            )
