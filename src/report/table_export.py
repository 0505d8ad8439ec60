"""Render the paragraphs and tables of sections as Markdown or LaTeX. Other block types are skipped."""

import re
from collections.abc import Sequence

from tabulate import LATEX_ESCAPE_RULES, tabulate

from .blocks import Cell, Paragraph, Section, Table, escape_control_characters

MARKDOWN_SPECIAL_CHARACTERS = re.compile(r"[\\`*_\[\]<>|~$&#]")
LATEX_BREAK_POINTS = re.compile(r"(?:[,+=/]|\\_)(?=[A-Za-z])")
LATEX_ESCAPES = str.maketrans(LATEX_ESCAPE_RULES | {"|": r"\textbar{}"})
# Widths in characters of the \small font, in the two-column ACL template.
TEXT_COLUMN_WIDTH = 48
PAGE_WIDTH = 100
MAX_CELL_WIDTH = 34


def render_markdown(sections: Sequence[Section]) -> str:
    parts = []
    for section in sections:
        parts.append(f"### {_escape_markdown(_format_heading(section))}")
        for block in section.blocks:
            if isinstance(block, Paragraph):
                parts.append(_escape_markdown(block.text))
            elif isinstance(block, Table):
                parts.append(_render_markdown_table(block))
    return "\n".join(f"{part}\n" for part in parts)


def render_latex(sections: Sequence[Section]) -> str:
    """Return LaTeX that requires no package. A table wider than `TEXT_COLUMN_WIDTH` spans both text columns."""
    parts = []
    for section in sections:
        for block in section.blocks:
            if isinstance(block, Paragraph):
                parts.append(_escape_latex_with_breaks(block.text))
            elif isinstance(block, Table) and block.rows:
                parts.append(_render_latex_table(block, _escape_latex(_format_heading(section))))
    return "\n".join(f"{part}\n" for part in parts)


def _format_heading(section: Section) -> str:
    return f"{section.title} ({section.caption})" if section.caption else section.title


def _render_markdown_table(table: Table) -> str:
    headers = [_escape_markdown(header) for header in table.headers]
    rows = [[_escape_markdown(f"{cell.text} {cell.subtext}") for cell in row] for row in table.rows]
    alignments = ["right" if table.is_numeric(column) else "left" for column in range(len(headers))]
    return tabulate(rows, headers, "pipe", disable_numparse=True, colalign=alignments)


def _render_latex_table(table: Table, caption: str) -> str:
    """Size the columns in proportion to their content, so that the table never exceeds the line width."""
    columns = range(len(table.headers))
    widths = [_estimate_column_width(table, column) for column in columns]
    is_wide = sum(widths) > TEXT_COLUMN_WIDTH
    line_width = max(sum(widths), PAGE_WIDTH if is_wide else TEXT_COLUMN_WIDTH)
    column_spec = "".join(rf"p{{\dimexpr {width / line_width - 0.001:.3f}\linewidth-2\tabcolsep}}" for width in widths)
    alignments = [r"\raggedleft" if table.is_numeric(column) else r"\raggedright" for column in columns]

    def render_row(cells: Sequence[Cell]) -> str:
        texts = (f"{alignment} {_render_latex_cell(cell)}" for alignment, cell in zip(alignments, cells, strict=True))
        return " & ".join(texts) + r" \tabularnewline"

    environment = "table*" if is_wide else "table"
    font_size = r"\small" if line_width <= PAGE_WIDTH else r"\scriptsize"
    lines = [
        rf"\begin{{{environment}}}",
        rf"\centering{font_size}\setlength{{\tabcolsep}}{{3pt}}",
        rf"\begin{{tabular}}{{{column_spec}}}",
        r"\hline",
        render_row([Cell(header) for header in table.headers]),
        r"\hline",
        *map(render_row, table.rows),
        r"\hline",
        r"\end{tabular}",
        rf"\caption{{{caption}}}",
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines)


def _estimate_column_width(table: Table, column: int) -> float:
    """Return the width in characters, including padding. Headers and texts over `MAX_CELL_WIDTH` wrap."""
    texts = [*table.headers[column].split(), *(row[column].text for row in table.rows)]
    text_width = max(len(text) + sum(map(str.isupper, text)) / 2 for text in texts)  # capitals are 1.5 wide
    subtext_width = max(0.8 * len(row[column].subtext) for row in table.rows)
    return 3 + min(max(text_width, subtext_width), MAX_CELL_WIDTH)


def _render_latex_cell(cell: Cell) -> str:
    text = _escape_latex_with_breaks(cell.text)
    # The "{}" stops LaTeX from parsing a leading "[" as the optional argument of the line break.
    return rf"{text}\\{{}}{{\scriptsize {_escape_latex(cell.subtext)}}}" if cell.subtext else text


def _escape_latex_with_breaks(text: str) -> str:
    """Escape `text` and allow line breaks after separators, because an arm name can be wider than its column."""
    return LATEX_BREAK_POINTS.sub(r"\g<0>\\allowbreak{}", _escape_latex(text))


def _escape_latex(text: str) -> str:
    return _normalize_whitespace(text).translate(LATEX_ESCAPES)


def _escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL_CHARACTERS.sub(r"\\\g<0>", _normalize_whitespace(text))


def _normalize_whitespace(text: str) -> str:
    return " ".join(escape_control_characters(text).split())
