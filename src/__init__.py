"""Check claims against a corpus with a small, frozen, local LLM."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .config import Settings
from .errors import DiskFullError, FileWriteError, GPUMemoryError, InputError
from .icl.scoring import Answer, Question, Scorer
from .records import Claim, Demonstration, Passage, Ranking

if TYPE_CHECKING:
    from .demos.selectors import Selector
    from .retrieval.retriever import Retriever
    from .verifier import Verifier
    from .web import serve

__version__ = "0.2.0"
__all__ = [
    "Answer",
    "Claim",
    "Demonstration",
    "DiskFullError",
    "FileWriteError",
    "GPUMemoryError",
    "InputError",
    "Passage",
    "Question",
    "Ranking",
    "Retriever",
    "Scorer",
    "Selector",
    "Settings",
    "Verifier",
    "serve",
]

# Imported on first access, so that importing one submodule loads neither the commands nor SciPy.
_LAZY_MODULES = {
    "Retriever": ".retrieval.retriever",
    "Selector": ".demos.selectors",
    "Verifier": ".verifier",
    "serve": ".web",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_LAZY_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
