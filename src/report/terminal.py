"""Render blocks for a terminal, with rich."""

from collections.abc import Sequence

from rich import box, table
from rich.console import Console, Group, RenderableType
from rich.rule import Rule
from rich.text import Text

from .blocks import Block, Cell, KeyValueList, Paragraph, Section, Style, Table, Verbatim, escape_control_characters

RICH_STYLES: dict[Style, str] = {
    "plain": "",
    "strong": "bold",
    "muted": "dim",
    "good": "green",
    "bad": "red",
    "warning": "yellow",
}
BAR_WIDTH = 10
TEXT_WIDTH = 100
VERBATIM_BORDER = Rule(characters="╌", style="dim")  # no side borders, so that the text can be copied


def render_blocks(blocks: Sequence[Block]) -> Group:
    """Return a rich renderable, with a blank line before each section that follows another block."""
    renderables: list[RenderableType] = []
    for block in blocks:
        if renderables and isinstance(block, Section):
            renderables.append(Text())
        renderables.append(_render_block(block))
    return Group(*renderables)


def render_plain_text(blocks: Sequence[Block]) -> str:
    """Return `blocks` as uncoloured text, `TEXT_WIDTH` columns wide."""
    console = Console(width=TEXT_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as capture:
        console.print(render_blocks(blocks))
    return "\n".join(line.rstrip() for line in capture.get().splitlines())


def render_literal(text: str, style: str = "") -> Text:
    """Return `text` with control characters escaped, and with rich markup and emoji codes uninterpreted."""
    return Text(escape_control_characters(text), style, overflow="fold")


def _render_block(block: Block) -> RenderableType:
    match block:
        case Section(title, blocks, caption):
            heading = Text.assemble(render_literal(title, "bold cyan"), "  ", render_literal(caption, "dim"))
            return Group(heading, render_blocks(blocks))
        case Paragraph(text, style):
            return render_literal(f"! {text}" if style == "warning" else text, RICH_STYLES[style])
        case Verbatim(text):
            return Group(VERBATIM_BORDER, render_literal(text), VERBATIM_BORDER)
        case KeyValueList(values):
            grid = table.Table.grid(padding=(0, 2))
            for key, cell in values.items():
                grid.add_row(render_literal(key, "dim"), _render_cell(cell))
            return grid
        case Table():
            return _render_table(block)


def _render_table(block: Table) -> table.Table:
    rich_table = table.Table(
        box=box.SIMPLE_HEAD,
        show_header=any(block.headers),
        show_edge=False,
        pad_edge=False,
        collapse_padding=True,
        border_style="dim",
    )
    for column, header in enumerate(block.headers):
        rich_table.add_column(render_literal(header), justify="right" if block.is_numeric(column) else "left")
    for row in block.rows:
        rich_table.add_row(*map(_render_cell, row))
    return rich_table


def _render_cell(cell: Cell) -> Text:
    text = Text.assemble(render_literal(cell.text, RICH_STYLES[cell.style]), overflow="fold")
    if cell.bar_fraction is not None:
        filled_width = round(cell.bar_fraction * BAR_WIDTH)
        text.append(" " + "━" * filled_width, "cyan").append("─" * (BAR_WIDTH - filled_width), "dim")
    if cell.subtext:
        text.append("\n").append(render_literal(cell.subtext, "dim"))
    return text
