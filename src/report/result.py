"""The base classes of the results that `Verifier` returns."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any, Self

from rich.console import RenderableType

from ..errors import InputError
from . import html, terminal
from .blocks import Block


class Result(ABC):
    """Renders in a terminal and in a notebook, and converts to JSON and to a DataFrame."""

    @abstractmethod
    def build_blocks(self) -> Sequence[Block]:
        """Return the view that a terminal or a notebook renders."""

    @abstractmethod
    def to_json(self) -> Any:
        """Return the JSON-serializable value that the command prints with `--json`."""

    @abstractmethod
    def to_records(self) -> Sequence[Mapping[str, Any]]:
        """Return the rows of `to_pandas`, each as a mapping by column name."""

    def to_pandas(self) -> Any:
        """Return a `pandas.DataFrame`. Raises `InputError` if pandas is not installed."""
        try:
            import pandas
        except ImportError:
            raise InputError("to_pandas requires pandas. Install it with `pip install pandas`.") from None
        return pandas.DataFrame(self.to_records())

    def __str__(self) -> str:
        return terminal.render_plain_text(self.build_blocks())

    def __repr__(self) -> str:
        return str(self)

    def __rich__(self) -> RenderableType:
        return terminal.render_blocks(self.build_blocks())

    def _repr_html_(self) -> str:
        return html.render_fragment(self.build_blocks())


class RecordResult(Result):
    """A result that subclasses a dataclass record."""

    @classmethod
    def from_record(cls, record: Any, **changes: Any) -> Self:
        return cls(**{field.name: getattr(record, field.name) for field in fields(record)} | changes)
