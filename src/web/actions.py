"""Event handlers of the workbench page. They take the values of its text boxes, and most return HTML."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

from ..errors import InputError
from ..report import html
from ..report.blocks import Block, Paragraph, Section
from ..report.views.prompts import build_logit_tables
from ..report.views.verdict import build_debug_sections
from ..verifier import Verifier

UNCALIBRATED_NOTE = "Only the edited template is scored, without calibration on train. The A/B test calibrates it."


def render_as_html(handler: Callable[..., Sequence[Block]]) -> Callable[..., str]:
    """Decorate `handler` to return its blocks as HTML, or a warning paragraph if it raises `InputError`."""

    @wraps(handler)
    def call_handler(*arguments: Any) -> str:
        try:
            return html.render_fragment(handler(*arguments))
        except InputError as error:
            return html.render_fragment([Paragraph(str(error), "warning")])

    return call_handler


class Actions:
    """One method per button. `passages` and `demonstrations` are text with one item per line."""

    def __init__(self, verifier: Verifier) -> None:
        self._verifier = verifier
        self.template_sources = verifier.get_template_sources()  # by name, with the active templates first

    @render_as_html
    def check_claim(
        self, claim: str, passages: str, demonstrations: str, template_name: str, template_source: str
    ) -> list[Block]:
        draft_verifier = self._create_draft_verifier(template_name, template_source)
        verifier = draft_verifier or self._verifier
        verdict = verifier.check(
            claim, _split_lines(passages), demonstrations=_parse_demonstrations(demonstrations) or None
        )
        notes = [Paragraph(UNCALIBRATED_NOTE, "muted")] if draft_verifier else []
        return [
            *verdict.build_overview(),
            *notes,
            Section("Logits", [*build_logit_tables(verdict)]),
            *build_debug_sections(verdict),
        ]

    def retrieve_prompt_inputs(self, claim: str) -> tuple[str, str]:
        """Return the retrieved passages and the selected demonstrations of `claim` as editable text."""
        try:
            verdict = self._verifier.check(claim)
        except InputError:  # the Check button displays the error
            return "", ""
        passages = [_normalize_whitespace(passage.text) for passage in verdict.scored_candidates]
        demonstrations = [
            f"{demonstration.label}: {_normalize_whitespace(demonstration.text)}"
            for demonstration in verdict.demonstration_details
            if not demonstration.shared
        ]
        return "\n".join(passages), "\n".join(demonstrations)

    @render_as_html
    def pin_claim(self, claim: str, label: str, passages: str) -> Sequence[Block]:
        self._verifier.pin(claim, label, _split_lines(passages))
        return self._verifier.pins().build_blocks()

    @render_as_html
    def unpin_claim(self, claim: str) -> Sequence[Block]:
        self._verifier.unpin(claim)
        return self._verifier.pins().build_blocks()

    @render_as_html
    def evaluate_pins(self, template_name: str, template_source: str) -> Sequence[Block]:
        arms = {"now": self._verifier}
        if draft_verifier := self._create_draft_verifier(template_name, template_source):
            arms["edited"] = draft_verifier
        return self._verifier.pins(arms).build_blocks()

    @render_as_html
    def compare_templates(self, template_name: str, template_source: str) -> Sequence[Block]:
        if not self._create_draft_verifier(template_name, template_source):
            raise InputError(
                f"Template {template_name!r} is active and unchanged. Edit the template or select another."
            )
        draft = self._verifier.draft(template_source, in_place_of=template_name)
        return self._verifier.compare("defaults", draft, quick=True).build_blocks()

    @render_as_html
    def save_template(self, file_name: str, template_source: str) -> list[Block]:
        path = self._verifier.save_template(template_source, file_name)
        return [Paragraph(f"Saved. Use it with --template {path}", "good")]

    def _create_draft_verifier(self, template_name: str, template_source: str) -> Verifier | None:
        """Return an uncalibrated verifier for `template_source`, or None if that is an active template, unchanged."""
        is_active = template_name in self._verifier.get_template_sources(active_only=True)
        if is_active and template_source.strip() == self.template_sources[template_name].strip():
            return None
        draft = self._verifier.draft(template_source)
        return self._verifier.using(template=draft, calibration_claims=0, target_accuracy=None)


def _parse_demonstrations(text: str | None) -> list[tuple[str, str]]:
    """Parse lines of the form `LABEL: claim` into (claim, label) pairs."""
    demonstrations = []
    for line in _split_lines(text):
        label, _, claim = line.partition(":")
        demonstrations.append((claim.strip(), label))
    return demonstrations


def _split_lines(text: str | None) -> list[str]:
    """Return the non-blank lines of `text`, stripped."""
    return [line.strip() for line in (text or "").split("\n") if line.strip()]


def _normalize_whitespace(text: str) -> str:
    return " ".join(text.split())
