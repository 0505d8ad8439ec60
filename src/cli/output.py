"""Print results to standard output, as formatted text or as JSON. Only the main process prints."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console, RenderableType

from ..distributed import is_main_process
from ..report.blocks import Block
from ..report.result import Result
from ..report.terminal import render_blocks


def print_result(result: Result, as_json: bool, blocks: Sequence[Block] | None = None) -> None:
    """Print `result`. In text output, `blocks` overrides its default view."""
    if as_json:
        print_json(result.to_json())
    else:
        print_lines([render_blocks(blocks or result.build_blocks())])


def print_json(data: Any) -> None:
    if is_main_process():
        print(json.dumps(data, indent=2))


def print_lines(lines: Iterable[RenderableType]) -> None:
    if is_main_process():
        console = Console(markup=False, emoji=False, highlight=False)
        for line in lines:
            console.print(line)
