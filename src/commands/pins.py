"""Evaluate the pinned claims, which are regression cases with an expected label, under each arm."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..data.labels import is_same_label, match_label
from ..deduplication import compute_duplicate_key
from ..pipeline_factory import PipelineFactory
from ..records import Claim, Run, Verdict
from ..report.blocks import Block, Cell, Paragraph, Section, Table, format_count, join_nonempty
from ..report.result import Result
from ..task import TaskSpec

PinVerdicts = tuple[Verdict | None, ...]  # One for each pin; None if the arm cannot classify it.


@dataclass(frozen=True, repr=False)
class PinResults(Result):
    pins: tuple[Claim, ...] = ()
    arms: tuple[tuple[str, PinVerdicts], ...] = ()  # (arm name, verdicts) pairs.

    @property
    def regression_counts(self) -> dict[str, int]:
        """By arm name, if nonzero: the number of pins that the arm fails and the first arm does not."""
        counts = {}
        for name, verdicts in self.arms[1:]:
            if regressions := self._find_failures(verdicts) - self._find_failures(self.arms[0][1]):
                counts[name] = len(regressions)
        return counts

    def build_blocks(self) -> list[Block]:
        if not self.pins:
            return [Paragraph("No claims are pinned.", "muted")]
        rows = []
        for index, pin in enumerate(self.pins):
            verdict_cells = [_format_verdict(pin, verdicts[index]) for _, verdicts in self.arms]
            rows.append([Cell(pin.text), Cell(str(pin.label)), *verdict_cells])
        warnings = [
            Paragraph(f"{name} breaks {format_count(count, 'pinned claim')}.", "warning")
            for name, count in self.regression_counts.items()
        ]
        table = Table.from_rows(["Claim", "Expected", *(name for name, _ in self.arms)], rows)
        return [Section("Pinned claims", [*warnings, table])]

    def to_json(self) -> Any:
        return self.to_records()

    def to_records(self) -> list[dict[str, Any]]:
        records = []
        for index, pin in enumerate(self.pins):
            labels_by_arm = {name: getattr(verdicts[index], "label", None) for name, verdicts in self.arms}
            records.append({"claim": pin.text, "must_be": pin.label} | labels_by_arm)
        return records

    def _find_failures(self, verdicts: PinVerdicts) -> set[int]:
        return {index for index, pin in enumerate(self.pins) if _is_failure(pin, verdicts[index])}


def classify_pins(arm: TaskSpec | Run, pins: Sequence[Claim], factory: PipelineFactory) -> PinVerdicts:
    """Return the verdict of `arm` on each pin. A stored run has verdicts only for its own claims."""
    if isinstance(arm, Run):
        verdicts_by_key = {compute_duplicate_key(verdict.text): verdict for verdict in arm.verdicts if verdict.label}
        return tuple(None if pin.passages else verdicts_by_key.get(pin.duplicate_key) for pin in pins)
    task_pins = [pin for pin in pins if match_label(str(pin.label), arm.labels)]  # The others are of another task.
    if not task_pins:
        return (None,) * len(pins)
    arm.validate_evidence_source(task_pins, "The pinned claims")
    pipeline = factory.build_pipeline(arm)
    pipeline.validate_claim_lengths(task_pins)
    verdicts_by_pin = dict(zip(task_pins, factory.fit_pipeline(pipeline).predict(task_pins), strict=True))
    return tuple(verdicts_by_pin.get(pin) for pin in pins)


def _is_failure(pin: Claim, verdict: Verdict | None) -> bool:
    return verdict is not None and not is_same_label(verdict.label, str(pin.label))


def _format_verdict(pin: Claim, verdict: Verdict | None) -> Cell:
    if verdict is None:
        return Cell()
    confidence = f"{verdict.confidence:.0%}" if verdict.probabilities else ""
    subtext = join_nonempty(confidence, "unread" if verdict.is_unread else "")
    if _is_failure(pin, verdict):
        return Cell(f"✗ {verdict.label}", "bad", subtext)
    return Cell(f"✓ {verdict.label}", "good", subtext)
