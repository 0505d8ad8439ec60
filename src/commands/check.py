"""`check`: classify one new claim, against the corpus or against the passages that the user passes."""

import reprlib
import uuid
from collections.abc import Sequence
from copy import copy

from ..data.claims import check_claim_text
from ..data.labels import match_label
from ..errors import InputError
from ..pipeline_factory import PipelineFactory
from ..records import Claim, Demonstration, Passage
from ..task import TaskSpec
from .explain import AblationRunner


def check_claim(
    task: TaskSpec,
    factory: PipelineFactory,
    text: str,
    passages: Sequence[str],
    demonstration_pairs: Sequence[tuple[str, str]] | None = None,
) -> AblationRunner:
    """Classify `text`, and return its verdict with the state that ablations need."""
    claim = Claim("claim", check_claim_text(text, "check"), passages=Passage.from_texts(parse_passages(passages)))
    task.validate_evidence_source([claim], "check")
    demonstrations = None if demonstration_pairs is None else _parse_demonstrations(demonstration_pairs, task.labels)
    pipeline = factory.build_pipeline(task)
    pipeline.validate_claim_lengths([claim])
    pipeline = copy(factory.fit_pipeline(pipeline))
    if demonstrations is not None:
        pipeline.demonstration_builder = pipeline.demonstration_builder.copy_with(demonstrations)
    (verdict,) = pipeline.predict([claim])
    config = task.config.copy_with(template=task.template_paths)
    return AblationRunner(verdict, pipeline.calibration, task.train.folds.get_fold(claim), config, factory)


def warm_up_models(task: TaskSpec, factory: PipelineFactory) -> None:
    """Load the models by scoring a random claim, which always misses the score cache."""
    text = f"This is warm-up {uuid.uuid4().hex[:6]}."
    check_claim(task, factory, text, [] if "evidence" in task.inputs else [text])


def parse_passages(passages: Sequence[str]) -> tuple[str, ...]:
    """Validate the `passages` argument, which is a list of strings or one string."""
    if not isinstance(passages, str | list | tuple):
        raise InputError(f"passages is {reprlib.repr(passages)}. Expected a list of strings.")
    texts = [passages] if isinstance(passages, str) and passages else passages
    return tuple(check_claim_text(text, f"Passage {number}") for number, text in enumerate(texts, 1))


def parse_label(label: str, labels: Sequence[str]) -> str:
    """Return the element of `labels` that `label` is a spelling of."""
    if (matched_label := match_label(str(label), labels)) is None:
        raise InputError(f"The label {label!r} is unknown. Use one of {', '.join(labels)}.")
    return matched_label


def _parse_demonstrations(pairs: Sequence[tuple[str, str]], labels: Sequence[str]) -> list[Demonstration]:
    is_sequence = isinstance(pairs, list | tuple)
    if not is_sequence or not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"demonstrations is {reprlib.repr(pairs)}. Expected a list of (claim, label) pairs.")
    return [
        Demonstration(f"given-{number}", check_claim_text(text, f"Demonstration {number}"), parse_label(label, labels))
        for number, (text, label) in enumerate(pairs, 1)
    ]
