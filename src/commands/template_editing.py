"""Preview a template's prompt for one claim, and store templates that are passed as text."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from ..data.bundled import SAMPLE
from ..data.claims import check_claim_text, read_claims
from ..errors import InputError
from ..file_io import write_text_atomically
from ..icl.templates import DEMONSTRATION_FIELDS, VARIABLES, Template, list_bundled_templates
from ..pipeline_config import PipelineConfig
from ..pipeline_factory import PipelineFactory
from ..records import Claim
from ..report.blocks import Block, Cell, KeyValueList, Section, Verbatim, format_count
from ..report.result import Result
from ..store.inputs import store_template_source
from ..task import Inputs, TaskSpec, build_task
from .dry_run import count_untrained_claims

_NAME_PATTERN = re.compile(r"\w[\w-]{0,59}", re.ASCII)


@dataclass(frozen=True, repr=False)
class Preview(Result):
    """The first prompt of a claim. Field names are JSON keys."""

    text: str
    tokens: int
    prompts: int  # The number of prompts for the claim.
    words: Mapping[str, str]
    variables: Mapping[str, str]

    def build_blocks(self) -> list[Block]:
        position = "the only prompt" if self.prompts == 1 else f"the first of {self.prompts:,} prompts"
        variables = KeyValueList({name: Cell(description) for name, description in self.variables.items()})
        return [
            Section("Variables", [variables], collapsed=True),
            Section("Label words", [KeyValueList({label: Cell(word) for label, word in self.words.items()})]),
            Section(
                "Prompt", [Verbatim(self.text)], f"{format_count(self.tokens, 'token')}, {position} for this claim"
            ),
        ]

    def to_json(self) -> Any:
        return asdict(self)

    def to_records(self) -> list[dict[str, Any]]:
        return [{"text": self.text, "tokens": self.tokens, "prompts": self.prompts}]


def preview_prompt(config: PipelineConfig, inputs: Inputs, factory: PipelineFactory, text: str | None) -> Preview:
    """Render the prompts without training: BM25 ranks unless a reranker is cached. `inputs` default to the sample."""
    if not inputs and not config.settings.labels:
        inputs = {role: SAMPLE[role] for role in ("evidence", "train")}
    task = build_task(config.copy_with(llm_candidates=0), inputs)
    if count_untrained_claims(task, factory):
        task = replace(task, settings=task.settings.copy_with(reranker="none"))
    if text is None:
        text = (task.train.claims or read_claims(SAMPLE["dev"]))[0].text
    claim = Claim("preview", check_claim_text(text, "preview"))
    pipeline = factory.build_pipeline(task)
    pipeline.fit_prompt_inputs()
    (prompt_input,) = pipeline.build_inputs([claim])
    builders = pipeline.scorer.builders
    questions = [prompt.question for builder in builders for prompt in builder.build_prompts(prompt_input)]
    variables = VARIABLES | {f"demonstration.{name}": description for name, description in DEMONSTRATION_FIELDS.items()}
    return Preview(questions[0].text, len(questions[0].tokens), len(questions), builders[0].label_words, variables)


def store_draft(source: str, task: TaskSpec, directory: Path) -> Path:
    """Validate and store `source`. It may come from a browser, so it may name no new model, which could be any path."""
    if not isinstance(source, str) or not source.strip():
        raise InputError("The template is empty. Start from a bundled template.")
    template = Template(store_template_source(source, "edited", directory))
    known_templates = [*task.templates, *map(Template, list_bundled_templates().values())]
    allowed_models = {None, task.settings.model, *(known.header.model for known in known_templates)}
    if template.header.model not in allowed_models:
        raise template.build_error("an edited template cannot name another model. Pass it as --model.", key="model")
    return template.path


def save_draft(draft_path: Path, name: str, directory: Path) -> Path:
    """Copy `draft_path` to NAME.jinja in `directory`. Raise `InputError` if that file exists with other content."""
    stem = name.strip().removesuffix(".jinja") if isinstance(name, str) else ""
    if not _NAME_PATTERN.fullmatch(stem):
        raise InputError(f"The template name {name!r} is invalid. Use up to 60 letters, digits and dashes.")
    path, source = directory / f"{stem}.jinja", Template(draft_path).source
    if path.exists() and path.read_bytes() != source.encode():
        raise InputError(f"{path}: already exists with different content. Choose another name.")
    write_text_atomically(path, source)
    return path
