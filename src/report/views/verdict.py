"""Views of one claim: its verdict, its evidence, the debug output of each stage, and prompt diffs between arms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ...data.labels import DISPUTED, FACT_LABELS, NOT_ENOUGH_INFO, REFUTES, SUPPORTS, is_not_enough_info, match_label
from ...evaluation.error_analysis import ERROR_CAUSES, get_error_cause, is_incorrect, list_prompts
from ...evaluation.metrics import get_gold_passage_ids, is_correct
from ...records import Candidate, Passage, Stance, Verdict
from ..blocks import (
    Block,
    Cell,
    KeyValueList,
    Paragraph,
    Section,
    Style,
    Table,
    format_count,
    format_number,
    format_percentage,
    join_nonempty,
)
from .prompts import build_label_word_warnings, build_prompt_sections

LABEL_STYLES: dict[str | None, Style] = {
    SUPPORTS: "good",
    REFUTES: "bad",
    DISPUTED: "warning",
    NOT_ENOUGH_INFO: "muted",
}
CALIBRATION_DESCRIPTIONS = {
    "train": "calibrated on training claims",
    "content-free": "calibrated on content-free prompts",
    "none": "not calibrated on labelled claims",
}
UNREAD_EXPLANATION = "the model cannot represent the claim or its passages, so the label is unreliable."
MAX_QUOTE_LENGTH = 1200  # characters
MAX_DIFF_LINES = 12  # applies separately to removed and added lines


def build_verdict_summary(verdict: Verdict) -> list[Block]:
    """Return the label, warnings, deciding and conflicting evidence, and ablations."""
    blocks = [*_build_header(verdict), *_build_deciding_evidence(verdict), *_build_conflicting_evidence(verdict)]
    if verdict.what_ifs:
        blocks.append(_build_ablation_section(verdict))
    return blocks


def build_verdict_overview(verdict: Verdict) -> list[Block]:
    """Return the summary as titled sections, with any label-word warnings."""
    title = f"Verdict on {verdict.id}" if verdict.label else f"Evidence for {verdict.id}"
    blocks = build_verdict_summary(verdict)
    header = [block for block in blocks if not isinstance(block, Section)]
    sections = [block for block in blocks if isinstance(block, Section)]
    return [Section(title.removesuffix(" on claim"), [*header, *build_label_word_warnings(verdict.prompts)]), *sections]


def build_debug_sections(verdict: Verdict) -> list[Block]:
    """Return a collapsed section for the output of each pipeline stage."""
    sections = list(_build_other_passages(verdict))
    if verdict.probabilities:
        sections.append(_build_probability_section(verdict))
    if verdict.candidates:
        sections.append(_build_candidate_section(verdict))
    if verdict.gold:
        sections.append(_build_gold_section(verdict))
    if verdict.demonstration_details:
        sections.append(_build_demonstration_section(verdict))
    for position, part in enumerate(verdict.parts, 1):
        sections.append(Section(f"Sentence {position}", build_verdict_explanation(part)))
    sections += build_prompt_sections(verdict.prompts)
    return [Section(section.title, section.blocks, section.caption, collapsed=True) for section in sections]


def build_verdict_explanation(verdict: Verdict) -> list[Block]:
    return [*build_verdict_overview(verdict), *build_debug_sections(verdict)]


def get_label_style(label: str) -> Style:
    return LABEL_STYLES.get(match_label(label, FACT_LABELS), "strong")


def format_deciding_quote(verdict: Verdict) -> Cell:
    """Return the strongest deciding passage with its citation, or an empty cell if there is none."""
    deciding = verdict.deciding
    return _format_quote(*deciding[0]) if deciding else Cell()


def _build_header(verdict: Verdict) -> Iterator[Block]:
    values = {"Claim": Cell(verdict.text)}
    if verdict.label:
        values["Top label" if verdict.abstained else "Verdict"] = Cell(verdict.label, get_label_style(verdict.label))
    if verdict.probabilities:
        values["Confidence"] = Cell(f"{verdict.confidence:.1%}, {CALIBRATION_DESCRIPTIONS[verdict.calibration]}")
    if is_correct(verdict):
        values["Gold"] = Cell(f"{verdict.gold_label}: the verdict is correct", "good")
    elif is_incorrect(verdict):
        cause = get_error_cause(verdict)
        subtext = f"{cause}: {ERROR_CAUSES[cause]}" if verdict.gold else ""
        values["Gold"] = Cell(f"{verdict.gold_label}: the verdict is incorrect", "bad", subtext)
    yield KeyValueList(values)
    if verdict.abstained:
        yield Paragraph("Abstained: the confidence is below the threshold.", "warning")
    if verdict.is_unread:
        yield Paragraph(f"Unread: {UNREAD_EXPLANATION}", "warning")
    elif verdict.unread_ids and not any(part.scored_candidates for part in (verdict, *verdict.parts)):
        yield Paragraph("No passage was included in a prompt.", "warning")
    if verdict.weak_match:
        yield Paragraph("Weak match: no retrieved passage is relevant to this claim, so none is evidence.", "warning")


def _build_deciding_evidence(verdict: Verdict) -> Iterator[Block]:
    if verdict.parts:
        rows = [
            [
                Cell(part.label, get_label_style(part.label), f"{part.confidence:.0%}"),
                Cell(part.text),
                format_deciding_quote(part),
            ]
            for part in verdict.parts
        ]
        yield Section("Verdicts by sentence", [Table.from_rows(["Verdict", "Sentence", "Deciding evidence"], rows)])
    elif verdict.deciding:
        _, strongest_stance = verdict.deciding[0]
        caption = "inconclusive alone; calibration on training claims determined the label"
        table = _build_stance_table(verdict.deciding)
        yield Section("Deciding evidence", [table], caption if is_not_enough_info(strongest_stance.label) else "")
    elif verdict.stances:
        message = f"No single passage determines the verdict ({format_count(len(verdict.stances), 'passage')} scored)."
        if not is_not_enough_info(verdict.label):
            yield Paragraph(f"{message} The label results from calibration on training claims.", "warning")
        elif not verdict.weak_match:
            yield Paragraph(message, "muted")
    elif cited := [candidate.passage for candidate in verdict.candidates if candidate.is_cited]:
        rows = [[format_number(rank, "d"), _format_passage(passage)] for rank, passage in enumerate(cited, 1)]
        title = "Nearest passages (not evidence)" if verdict.weak_match else "Evidence"
        yield Section(title, [Table.from_rows(["", ""], rows)])


def _build_conflicting_evidence(verdict: Verdict) -> Iterator[Section]:
    """Yield the passages whose stance is neither NOT_ENOUGH_INFO nor that of a deciding passage."""
    candidates = {candidate.passage.id: candidate for candidate in verdict.candidates}
    deciding_labels = {stance.label for _, stance in verdict.deciding}
    conflicts = [
        (candidates[stance.passage], stance)
        for stance in verdict.stances
        if stance.label not in deciding_labels and not is_not_enough_info(stance.label)
    ]
    if conflicts:
        yield Section("Conflicting evidence", [_build_stance_table(conflicts)])


def _build_stance_table(pairs: Iterable[tuple[Candidate, Stance]]) -> Table:
    rows = ([_format_stance(stance), _format_quote(candidate, stance)] for candidate, stance in pairs)
    return Table.from_rows(["", ""], rows)


def _build_other_passages(verdict: Verdict) -> Iterator[Section]:
    stances = {stance.passage: stance for stance in verdict.stances}
    deciding_ids = {stance.passage for _, stance in verdict.deciding}
    rows = []
    for candidate in verdict.candidates:
        passage = candidate.passage
        if passage.id in stances and passage.id not in deciding_ids:
            status = Cell("cited" if candidate.is_cited else "scored, not cited", "muted")
            rows.append([status, _format_stance(stances[passage.id]), _format_passage(passage, "muted")])
        elif stances and passage.id in verdict.unread_ids:
            rows.append([Cell("cited, not scored", "warning"), Cell(), _format_passage(passage, "muted")])
    if rows:
        yield Section("Other passages", [Table.from_rows(["", "Stance", "Passage"], rows)], "not deciding evidence")


def _build_probability_section(verdict: Verdict) -> Section:
    raw, final = verdict.raw_probabilities, verdict.probabilities
    rows = []
    for label in final | raw:
        style: Style = "strong" if label == verdict.label else "plain"
        rows.append([Cell(label, style), format_percentage(raw.get(label)), format_percentage(final.get(label), style)])
    final_header = "Final" if verdict.calibration == "none" else "After calibration"
    return Section("Probabilities", [Table.from_rows(["Label", "Before calibration", final_header], rows)])


def _build_ablation_section(verdict: Verdict) -> Section:
    rows = []
    for ablation in verdict.what_ifs:
        # The difference between a calibrated and an uncalibrated probability would measure the calibration.
        is_comparable = ablation.calibrated or verdict.calibration == "none"
        probability = ablation.probabilities.get(verdict.label) if is_comparable else None
        is_changed = ablation.label != verdict.label
        subtext = join_nonempty("changed" if is_changed else "", "" if ablation.calibrated else "uncalibrated")
        rows.append(
            [
                Cell(ablation.change),
                Cell(ablation.label, "warning" if is_changed else "plain", subtext),
                format_number(ablation.probabilities.get(ablation.label), ".1%"),
                format_number(None if probability is None else probability - verdict.confidence, "+.1%"),
            ]
        )
    return Section("Ablations", [Table.from_rows(["Change", "Verdict", "Confidence", f"Δ P({verdict.label})"], rows)])


def _build_candidate_section(verdict: Verdict) -> Section:
    gold_ids = get_gold_passage_ids(verdict)
    rows = []
    for candidate in verdict.candidates:
        is_gold = candidate.passage.id in gold_ids
        tags = [tag for tag, applies in (("cited", candidate.is_cited), ("gold", is_gold)) if applies]
        rows.append(
            [
                format_number(candidate.rank, "d"),
                format_number(candidate.bm25_rank, "d"),
                format_number(candidate.probability, ".1%"),
                Cell("\n".join(tags), "good" if is_gold else "strong"),
                _format_passage(candidate.passage, "plain" if tags else "muted"),
            ]
        )
    table = Table.from_rows(["Rank", "BM25 rank", "Reranker", "", "Passage"], rows)
    return Section("Candidates", [table], f"{len(verdict.evidences)} cited as evidence")


def _build_gold_section(verdict: Verdict) -> Section:
    rows = (
        [
            format_number(gold.rank, "d"),
            format_number(gold.bm25_rank, "d"),
            Cell(gold.retrieval_status, "good" if gold.retrieval_status == "cited" else "bad"),
            _format_passage(gold.passage),
        ]
        for gold in verdict.gold
    )
    table = Table.from_rows(["Rank", "BM25 rank", "Retrieval status", "Passage"], rows)
    cited_count = sum(gold.retrieval_status == "cited" for gold in verdict.gold)
    return Section("Gold passages", [table], f"{cited_count} of {len(verdict.gold)} cited")


def _build_demonstration_section(verdict: Verdict) -> Section:
    rows = (
        [
            Cell("shared", "muted", numeric=True) if item.shared else format_number(item.similarity, ".2f"),
            Cell(item.label),
            Cell(item.text, subtext=item.id),
        ]
        for item in verdict.demonstration_details
    )
    return Section("Demonstrations", [Table.from_rows(["Similarity", "Label", "Claim"], rows)])


def _format_stance(stance: Stance) -> Cell:
    probabilities = stance.probabilities
    if stance.deciding and is_not_enough_info(stance.label):
        second_label = max((label for label in probabilities if label != stance.label), key=probabilities.__getitem__)
        return Cell(f"weakly {second_label}", "warning", f"{probabilities[second_label]:.0%}")
    return Cell(stance.label, get_label_style(stance.label), f"{probabilities[stance.label]:.0%}")


def _format_quote(candidate: Candidate, stance: Stance) -> Cell:
    return Cell(
        _truncate_middle(stance.excerpt or candidate.text_without_title), subtext=_format_citation(candidate.passage)
    )


def _format_passage(passage: Passage, style: Style = "plain") -> Cell:
    return Cell(_truncate_middle(passage.text) or "(no text in the corpus)", style, _format_citation(passage))


def _format_citation(passage: Passage) -> str:
    source = passage.title or passage.document or ""
    location = passage.source_location or ("" if passage.sentence is None else f"sentence {passage.sentence}")
    return join_nonempty(", ".join(filter(None, (source, location))), passage.id)


def _truncate_middle(text: str) -> str:
    half_length = MAX_QUOTE_LENGTH // 2
    return text if len(text) <= MAX_QUOTE_LENGTH else f"{text[:half_length]} [...] {text[-half_length:]}"


@dataclass(frozen=True)
class ArmVerdict:
    """The verdict of one arm of a comparison. Field names are JSON keys."""

    name: str
    setup: str  # the template and model, for display
    verdict: Verdict


def build_arm_sections(arms: Sequence[ArmVerdict], include_debug: bool) -> list[Block]:
    """Return a section per arm, optionally with its debug sections."""
    return [Section(f"Arm {arm.name}", build_arm_view(arm, arms[0], include_debug), arm.setup) for arm in arms]


def build_arm_view(arm: ArmVerdict, reference: ArmVerdict, include_debug: bool = True) -> list[Block]:
    """Return the overview of `arm`, its prompt diff against `reference`, and optionally its debug sections."""
    blocks = build_verdict_overview(arm.verdict)
    if arm is not reference:
        blocks += _build_prompt_diff(arm.verdict, reference)
    if include_debug:
        blocks += build_debug_sections(arm.verdict)
    return blocks


def _build_prompt_diff(verdict: Verdict, reference: ArmVerdict) -> Iterator[Section]:
    lines, reference_lines = _collect_prompt_lines(verdict), _collect_prompt_lines(reference.verdict)
    if lines and reference_lines:
        rows = _build_diff_rows([line for line in reference_lines if line not in lines], "−", "bad")
        rows += _build_diff_rows([line for line in lines if line not in reference_lines], "+", "good")
        block = Table(["", ""], rows) if rows else Paragraph("The prompts have the same lines.", "muted")
        yield Section(f"Prompts: diff against {reference.name}", [block])


def _collect_prompt_lines(verdict: Verdict) -> dict[str, None]:
    """Return the label words and the non-blank lines of all prompts, as an ordered set."""
    prompts = list_prompts(verdict)
    lines = [f"Label words: {', '.join(prompt.words.values())}" for prompt in prompts]
    lines += [line for prompt in prompts for line in prompt.text.split("\n") if line.strip()]
    return dict.fromkeys(lines)


def _build_diff_rows(lines: Sequence[str], marker: str, style: Style) -> list[list[Cell]]:
    rows = [[Cell(marker, style), Cell(line, style)] for line in lines[:MAX_DIFF_LINES]]
    if (omitted_count := len(lines) - MAX_DIFF_LINES) > 0:
        rows.append([Cell(marker, style), Cell(f"and {format_count(omitted_count, 'more line')}", "muted")])
    return rows
