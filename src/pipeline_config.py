"""The configuration as the user gives it: unresolved settings, and custom stages with their cache keys."""

import reprlib
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from .config import Settings
from .errors import InputError

if TYPE_CHECKING:
    from .demos.selectors import Selector
    from .icl.scoring import Scorer
    from .retrieval.retriever import Retriever

REQUIRED_METHODS = {"retriever": ("fit", "retrieve"), "selector": ("fit", "select"), "scorer": ("score",)}
ROLES = (*REQUIRED_METHODS, "features")


@dataclass(frozen=True)
class CustomStages:
    """Replacements for the built-in stages. Only a stage with a `cache_key` attribute is cached between commands."""

    retriever: "Retriever | None" = None
    selector: "Selector | None" = None
    scorer: "Scorer | None" = None
    features: Sequence[Callable[[str, str], float]] = ()
    nonce: str = ""  # Unique to one command. It is part of the key of a stage without a `cache_key`.

    def __post_init__(self) -> None:
        for role, methods in REQUIRED_METHODS.items():
            stage = getattr(self, role)
            if stage is not None and (isinstance(stage, type) or not all(hasattr(stage, name) for name in methods)):
                raise InputError(f"{role} is {reprlib.repr(stage)}. Expected an instance with {' and '.join(methods)}.")
        if not isinstance(self.features, list | tuple) or not all(map(callable, self.features)):
            raise InputError(
                f"features is {reprlib.repr(self.features)}. Expected a list of functions of a claim and a passage."
            )

    def get_names(self) -> dict[str, str]:
        """Return the name of each custom stage, by role."""
        return {role: get_display_name(getattr(self, role)) for role in ROLES if self._list_stages(role)}

    def get_keys(self, role: str) -> list[str]:
        """Return a cache key for each custom stage in `role`."""
        return [_get_declared_key(stage) or f"{self.nonce} {id(stage)}" for stage in self._list_stages(role)]

    def is_cacheable(self, role: str) -> bool:
        """Return whether results that depend on `role` may be cached on disk."""
        return all(map(_get_declared_key, self._list_stages(role)))

    def _list_stages(self, role: str) -> list[object]:
        stages = self.features if role == "features" else [getattr(self, role)]
        return [stage for stage in stages if stage is not None]


@dataclass(frozen=True)
class PipelineConfig:
    settings: Settings = field(default_factory=Settings)
    custom_stages: CustomStages = field(default_factory=CustomStages)

    def copy_with(self, source: str = "Settings", /, **changes: Any) -> "PipelineConfig":
        """Apply `changes` to the settings and stages. `selector` is a setting if it is a string, else a stage."""
        stages = {role: changes.pop(role) for role in ROLES if role in changes}
        if isinstance(stages.get("selector"), str):
            changes["selector"], stages["selector"] = stages["selector"], None
        if changes.get("evidence_from"):
            stages.setdefault("retriever", None)
        return PipelineConfig(self.settings.copy_with(source, **changes), replace(self.custom_stages, **stages))

    def renew_nonce(self) -> "PipelineConfig":
        """Return a copy that reuses no earlier result of a stage without a `cache_key`. Called once per command."""
        return replace(self, custom_stages=replace(self.custom_stages, nonce=uuid.uuid4().hex))


def get_display_name(value: object) -> str:
    """Return the name of a stage, a feature or a list of features, or the text of a setting's value."""
    if isinstance(value, list | tuple):
        return "+".join(map(get_display_name, value))
    if callable(value) or hasattr(value, "fit") or hasattr(value, "score"):
        return getattr(value, "__name__", type(value).__name__)
    return str(value)


def _get_declared_key(stage: object) -> str | None:
    """Return the name and `cache_key` of `stage`, so that two classes may both use a key such as "v1"."""
    key, name = getattr(stage, "cache_key", None), get_display_name(stage)
    if key is not None and not (isinstance(key, str) and key):
        raise InputError(f"{name}.cache_key is {reprlib.repr(key)}. Expected a non-empty string, or None.")
    return key and f"{name} {key}"
