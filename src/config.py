"""The settings, and their TOML files."""

import re
import tomllib
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from .data.claims import ClaimColumns
from .data.text_io import read_text
from .errors import InputError

PRESET_DIRECTORY = Path(__file__).with_name("presets")
MAX_SETTINGS_BYTES = 1_000_000
DEFAULT_PASSAGE_COUNT = 3
DEFAULT_DECODER = "HuggingFaceTB/SmolLM2-1.7B-Instruct"  # For templates that name no model.
COLUMN_SETTINGS = ("claim_column", "id_column", "label_column", "evidence_column", "evidence_text_column")

Precision = Literal["auto", "nf4", "int8", "bf16", "fp16", "fp32"]
SelectorName = Literal["similar", "balanced", "diverse", "random", "fixed"]
Objective = Literal["accuracy", "macro-f1"]
DropOn = Literal["contradicted", "unsupported"]


class RetrievalSettings(BaseModel):
    """The settings that affect retrieval. Each description is also the help text of the flag of the same name."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    evidence_from: str | None = Field(default=None, description="Take the evidence from this predictions file.")
    k1: float = Field(default=0.6, ge=0, description="BM25 term-frequency saturation.")
    b: float = Field(default=0.5, ge=0, le=1, description="BM25 length normalization.")
    document_weight: float = Field(
        default=0.5, ge=0, description="The weight of a document's BM25 score in the score of its sentences."
    )
    reranker: Literal["transformer", "none"] = Field(
        default="transformer", description="The reranker; none uses only BM25."
    )
    width: int = Field(default=48, ge=4, le=1024, multiple_of=4, description="The reranker's hidden size.")
    depth: int = Field(default=2, ge=0, le=24, description="The reranker's number of attention layers.")
    epochs: int = Field(default=8, ge=1, description="The maximum number of reranker training epochs.")
    learning_rate: float = Field(default=7e-3, gt=0, description="The reranker's peak learning rate.")
    listwise_weight: float = Field(default=1.0, ge=0, description="The weight of the reranker's listwise loss.")
    ensemble: int = Field(default=1, ge=1, le=20, description="The number of rerankers for each fold.")
    pretraining_epochs: int = Field(default=8, ge=0, description="Epochs of pretraining for the term embeddings.")
    without_features: tuple[str, ...] = Field(default=(), description="Reranker feature groups to exclude, as a+b.")
    llm_candidates: int | None = Field(
        default=None,
        ge=0,
        le=20,
        description="Top candidates that the LLM scores for the reranker's second stage; 0 turns it off. "
        "Defaults to 8 if a template sets rerank, else 0.",
    )

    @field_validator("without_features", mode="before")
    @classmethod
    def _split_groups(cls, groups: Any) -> Any:
        return re.findall(r"[^\s,+]+", groups) if isinstance(groups, str) else groups


FIRST_STAGE_SETTINGS = {*RetrievalSettings.model_fields, "seed"} - {"llm_candidates"}


class Settings(RetrievalSettings):
    """All settings. A default of None is resolved from the device, the inputs and the templates."""

    model: str | None = Field(
        default=None, description="The LLM: a Hugging Face id or a directory. Defaults to each template's model."
    )
    precision: Precision = Field(
        default="auto", description="auto is int8 on an x86 CPU; on a GPU, fp16, or nf4 for a large model."
    )
    template: str | None = Field(
        default=None,
        description="A template's name or path; a+b uses both. The default depends on the labels, train and the model.",
    )
    labels: tuple[str, ...] | None = Field(
        default=None, description="The label set, comma-separated. Defaults to the labels in train."
    )
    language: Literal["english", "spanish"] = Field(
        default="english", description="The language for stemming and sentence splitting."
    )
    seed: int = Field(default=0, ge=0, lt=2**31, description="The seed of all samples, folds and initial weights.")

    passages: int | None = Field(
        default=None,
        ge=1,
        le=20,
        description="The maximum passages scored for a claim. Defaults to 3; in filter, to the whole document.",
    )
    passage_threshold: float | None = Field(
        default=None,
        ge=0,
        le=1,
        description="After the two best passages, skip any whose reranker probability is below this.",
    )

    selector: SelectorName = Field(default="similar", description="How each claim's demonstrations are chosen.")
    demonstrations: int | None = Field(
        default=None,
        ge=0,
        le=100,
        description="Demonstrations selected for each claim. Defaults to the template's count.",
    )
    examples: int = Field(default=9, ge=0, le=100, description="Demonstrations in the prefix that all prompts share.")
    seeds: int = Field(
        default=1, ge=1, le=20, description="Average over this many seeded orders of the demonstrations."
    )
    max_prompt_tokens: int = Field(
        default=4096, ge=16, description="A longer prompt drops demonstrations, then splits its evidence."
    )

    calibration_claims: int | None = Field(
        default=None,
        ge=0,
        description="Train claims to calibrate on: all on a GPU; on a CPU 500, or 250 with a corpus.",
    )
    folds: int = Field(default=10, ge=3, le=20, description="The number of cross-validation folds of train.")
    objective: Objective = Field(default="accuracy", description="The metric that calibration optimizes.")
    target_accuracy: float | None = Field(
        default=None,
        gt=0,
        le=1,
        description="Abstain below the confidence at which out-of-fold accuracy on train reaches this value.",
    )
    min_confidence: float | None = Field(default=None, ge=0, le=1, description="Abstain below this confidence.")

    claim_column: str | None = Field(default=None, description="The column that holds each claim's text.")
    id_column: str | None = Field(default=None, description="The column that holds each row's id.")
    label_column: str | None = Field(default=None, description="The column that holds each row's label, or none.")
    evidence_column: str | None = Field(default=None, description="The column of gold passage ids, or none.")
    evidence_text_column: str | None = Field(default=None, description="The column of each claim's evidence text.")

    limit: int | None = Field(default=None, ge=1, description="Use a seeded sample of this many claims.")
    train_limit: int | None = Field(default=None, ge=1, description="Use a seeded sample of this many train claims.")

    @field_validator("labels", mode="before")
    @classmethod
    def _split_labels(cls, labels: Any) -> Any:
        return [label.strip() for label in labels.split(",")] if isinstance(labels, str) else labels

    @field_validator("labels")
    @classmethod
    def _check_labels(cls, labels: tuple[str, ...] | None) -> tuple[str, ...] | None:
        if labels is not None and not (all(labels) and 2 <= len(labels) == len({name.casefold() for name in labels})):
            raise ValueError("expected at least two distinct labels")
        return labels

    @field_validator("model", "template", "evidence_from", mode="before")
    @classmethod
    def _accept_paths(cls, value: Any) -> Any:
        if isinstance(value, Path):
            return str(value)
        return None if value == "" else value

    @property
    def columns(self) -> ClaimColumns:
        return ClaimColumns.from_names(
            **{name.removesuffix("_column"): getattr(self, name) for name in COLUMN_SETTINGS}
        )

    def copy_with(self, source: str = "Settings", /, **changes: Any) -> "Settings":
        """Return a copy with `changes`. If one is invalid, raise `InputError` with `source` as its location."""
        try:
            return Settings(**self.model_dump() | changes)
        except ValidationError as error:
            raise InputError(f"{source}: {format_validation_error(error, Settings)}") from None


def format_validation_error(error: ValidationError, model: type[BaseModel]) -> str:
    detail = error.errors()[0]
    name = ".".join(map(str, detail["loc"]))
    if detail["type"] == "extra_forbidden":
        return f"there is no setting {name!r}. Choose from {', '.join(model.model_fields)}."
    return f"{name} = {detail['input']!r}: {detail['msg'].removeprefix('Value error, ')}."


def resolve_local_path(value: str | None) -> str | None:
    """Return `value` as an absolute path if it names a local file or directory, else unchanged."""
    if value and (path := Path(value).expanduser()).exists():
        return str(path.resolve())
    return value


def list_presets() -> dict[str, Path]:
    return {path.stem: path for path in sorted(PRESET_DIRECTORY.glob("*.toml"))}


def apply_config_file(settings: Settings, config: str | Path) -> Settings:
    """Override `settings` with a preset or a TOML file. A relative path is tried in the file's directory first."""
    path = list_presets().get(str(config), Path(config))
    try:
        changes = tomllib.loads(read_text(path, MAX_SETTINGS_BYTES))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: is not valid TOML: {error}. Expected lines such as seed = 1.") from None
    for name in ("template", "model", "evidence_from"):
        if isinstance(changes.get(name), str):
            parts = changes[name].split("+")
            changes[name] = "+".join(
                str(path.parent / part) if (path.parent / part).exists() else part for part in parts
            )
    return settings.copy_with(str(path), **changes)
