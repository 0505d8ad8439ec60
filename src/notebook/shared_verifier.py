"""Connect an experiment to the public API. The self-contained notebook does not embed this module."""

from pathlib import Path
from typing import Any

from ..verifier import Verifier
from .experiment import Experiment


def create_shared_verifier(experiment: Experiment, workdir: Path) -> Verifier:
    """Return a verifier with the inputs, settings and factory of `experiment`, so that no model is loaded twice."""
    arguments: dict[str, Any] = experiment.inputs | experiment.settings.model_dump()
    verifier = Verifier(workdir=workdir, **arguments)
    verifier._get_factory = lambda: experiment.factory  # type: ignore[assignment]
    return verifier
