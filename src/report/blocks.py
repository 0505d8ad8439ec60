"""The document model that views build and that the terminal, HTML, Markdown and LaTeX renderers consume.

Every string in a block is plain text, never markup. Renderers escape it, so user input cannot inject markup or
terminal control sequences.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

Style = Literal["plain", "strong", "muted", "good", "bad", "warning"]

# Control characters except tab and newline, line separators, bidirectional overrides, and surrogates.
UNSAFE_CHARACTERS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Cell(NamedTuple):
    text: str = ""
    style: Style = "plain"
    subtext: str = ""  # a muted second line
    numeric: bool = False
    bar_fraction: float | None = None  # from 0 to 1, rendered as a bar after the text


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @classmethod
    def from_rows(cls, headers: Sequence[str], rows: Iterable[Sequence[Cell | str]]) -> Self:
        """Build a table, omitting the columns whose cells are all empty."""
        cell_rows = [[Cell(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
        columns = [column for column in range(len(headers)) if any(row[column].text for row in cell_rows)]
        return cls([headers[column] for column in columns], [[row[column] for column in columns] for row in cell_rows])

    def is_numeric(self, column: int) -> bool:
        return any(row[column].numeric for row in self.rows)


@dataclass(frozen=True)
class KeyValueList:
    values: dict[str, Cell]


@dataclass(frozen=True)
class Paragraph:
    text: str
    style: Style = "plain"


@dataclass(frozen=True)
class Verbatim:
    """Preformatted text, rendered with its whitespace preserved."""

    text: str


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence["Block"]
    caption: str = ""
    collapsed: bool = False  # initially collapsed in HTML; other renderers ignore it


Block = Table | KeyValueList | Paragraph | Verbatim | Section


def escape_control_characters(text: str) -> str:
    r"""Replace each match of `UNSAFE_CHARACTERS` in `text` with its escape sequence, such as `\x1b`."""
    return text if text.isprintable() else UNSAFE_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], text)


def format_number(value: float | None, format_spec: str = ".3f", style: Style = "plain", subtext: str = "") -> Cell:
    """Return a numeric cell, or an empty cell if `value` is None."""
    return Cell() if value is None else Cell(format(value, format_spec), style, subtext, numeric=True)


def format_percentage(fraction: float | None, style: Style = "plain") -> Cell:
    """Return a numeric cell with a bar, or an empty cell if `fraction` is None."""
    return Cell() if fraction is None else Cell(f"{fraction:.1%}", style, numeric=True, bar_fraction=fraction)


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def join_nonempty(*parts: str) -> str:
    return " · ".join(filter(None, parts))
