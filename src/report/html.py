"""Render blocks as static HTML, for notebook output cells and the report page."""

from collections.abc import Iterable, Sequence
from html import escape
from importlib import resources

from .blocks import Block, Cell, KeyValueList, Paragraph, Section, Table, Verbatim, escape_control_characters


def read_asset(file_name: str) -> str:
    return resources.files(__package__).joinpath("assets", file_name).read_text(encoding="utf-8")


def render_html(blocks: Sequence[Block]) -> str:
    """Return markup for `view.css` to style. It avoids Jinja for speed: a report calls it once per claim and arm."""
    return "".join(map(_render_block, blocks))


def render_fragment(blocks: Sequence[Block]) -> str:
    """Return a self-contained `<div>` that includes its style sheet."""
    # The `*_ignore` classes stop MathJax 2 and 3 from typesetting text between dollar signs.
    classes = "claimsift tex2jax_ignore mathjax_ignore"
    return f'<div class="{classes}"><style>{read_asset("view.css")}</style>{render_html(blocks)}</div>'


def _escape_text(text: str) -> str:
    return escape(escape_control_characters(text), quote=False)


def _render_block(block: Block) -> str:
    match block:
        case Section(title, blocks, caption, is_collapsed):
            heading = f"<summary>{_escape_text(title)} <small>{_escape_text(caption)}</small></summary>"
            return f"<details{'' if is_collapsed else ' open'}>{heading}{render_html(blocks)}</details>"
        case Paragraph(text, style):
            return f'<p class="cs-{style}">{_escape_text(text)}</p>'
        case Verbatim(text):
            return f"<pre>\n{_escape_text(text)}</pre>"  # HTML parsers drop one newline after <pre>
        case KeyValueList(values):
            items = (f"<dt>{_escape_text(key)}</dt><dd>{_render_cell(cell)}</dd>" for key, cell in values.items())
            return f"<dl>{''.join(items)}</dl>"
        case Table():
            return _render_table(block)


def _render_table(table: Table) -> str:
    attributes = [' class="cs-number"' if table.is_numeric(column) else "" for column in range(len(table.headers))]

    def render_row(tag: str, contents: Iterable[str]) -> str:
        cells = (f"<{tag}{attribute}>{text}</{tag}>" for attribute, text in zip(attributes, contents, strict=True))
        return f"<tr>{''.join(cells)}</tr>"

    head = render_row("th", map(_escape_text, table.headers))
    body = "".join(render_row("td", map(_render_cell, row)) for row in table.rows)
    return f'<div class="cs-scroll"><table><thead>{head}</thead><tbody>{body}</tbody></table></div>'


def _render_cell(cell: Cell) -> str:
    markup = _escape_text(cell.text)
    if cell.style != "plain":
        markup = f'<span class="cs-{cell.style}">{markup}</span>'
    if cell.bar_fraction is not None:
        markup += f'<span class="cs-bar"><span style="width:{cell.bar_fraction:.0%}"></span></span>'
    if cell.subtext:
        markup += f"<small>{_escape_text(cell.subtext)}</small>"
    return markup
