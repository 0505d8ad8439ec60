"""A command's task: its inputs, labels and templates, validated, and its settings with every default resolved."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .config import DEFAULT_DECODER, Settings
from .data.claims import read_claims
from .data.corpus import contains_path
from .data.labels import FACT_LABELS, STANCES, match_label
from .data.text_io import InputSource, is_directory
from .distributed import get_device
from .errors import InputError
from .folds import TrainingSet, sample_claims
from .icl.calibration import MIN_CLASSIFIER_CLAIMS, has_enough_claims
from .icl.engine import hub
from .icl.templates import Template, load_templates
from .pipeline_config import CustomStages, PipelineConfig
from .records import Claim

Inputs = Mapping[str, InputSource]  # By role: evidence, train and also_fit, each optional.

CLASSIFIER_TEMPLATES = "plausibility+inference+neighbors+similarity"  # Chosen by `benchmarks.candidates`.
GPU_CALIBRATION_CLAIMS = 100_000  # All of train.
CPU_CALIBRATION_CLAIMS = 500
CPU_CALIBRATION_CLAIMS_WITH_CORPUS = 250  # With a corpus, each claim costs several passages and several models.
GPU_LLM_CANDIDATES, CPU_LLM_CANDIDATES = 8, 8


@dataclass(frozen=True)
class TaskSpec:
    """Everything that determines a pipeline. A retrieval-only task has no labels and no templates."""

    config: PipelineConfig  # The custom stages, and the settings before resolution.
    settings: Settings
    inputs: Inputs
    train: TrainingSet
    labels: tuple[str, ...]
    templates: list[Template]

    @property
    def template_names(self) -> str:
        return "+".join(template.name for template in self.templates)

    @property
    def template_paths(self) -> str:
        return "+".join(str(template.path) for template in self.templates)

    def copy_with(self, **changes: Any) -> "TaskSpec":
        """Load the same inputs with `changes` to the unresolved settings."""
        return build_task(self.config.copy_with(**changes), self.inputs, needs_labels=bool(self.templates))

    def read_claims(self, path: InputSource) -> list[Claim]:
        """Return the claims to classify, with train's label spellings, sampled down to `limit`."""
        corpus_path = self.inputs.get("evidence")
        if corpus_path and is_directory(corpus_path) and contains_path(corpus_path, path):
            raise InputError(f"{path}: is in the corpus {corpus_path}, so it would be its own evidence. Move it out.")
        claims = read_claims_with_labels(path, self.labels, self.settings)
        self.validate_evidence_source(claims, str(path))
        return sample_claims(claims, self.settings.limit, self.settings.seed)

    def validate_evidence_source(self, claims: Sequence[Claim], location: str) -> None:
        """Raise `InputError` if a fact-checking task has no corpus, train claims or passages for `claims`."""
        if (
            self.labels
            and _are_fact_labels(self.labels)
            and not (self.train.claims or has_evidence(claims, self.inputs))
        ):
            raise InputError(
                f"{location}: there is nothing to check against. Pass --evidence, or add an evidence column with "
                "each claim's passage. To classify texts instead, pass --train or custom --labels."
            )

    def get_model(self, template: Template) -> str:
        """The `model` setting applies if `template` names no model, or if the setting is an encoder-decoder."""
        if self.settings.model and (not template.header.model or _is_encoder_decoder(self.settings.model)):
            return self.settings.model
        return template.header.model or DEFAULT_DECODER


def load_task(
    settings: Settings, inputs: Inputs, custom_stages: CustomStages | None = None, *, needs_labels: bool = True
) -> TaskSpec:
    """Read and validate train and the templates, and resolve the defaults of `settings`.

    Args:
        settings: The settings. A default of None is resolved from the device, the inputs and the templates.
        inputs: The sources of `evidence`, `train` and `also_fit`. Each key is optional.
        custom_stages: Replacements for the built-in stages.
        needs_labels: False for a retrieval-only task, whose train claims need no labels.

    Raises:
        InputError: An input or a template is invalid, or there are fewer than two labels.
    """
    config = PipelineConfig(settings, custom_stages or CustomStages())
    return build_task(config.renew_nonce(), inputs, needs_labels=needs_labels)


def build_task(config: PipelineConfig, inputs: Inputs, *, needs_labels: bool = True) -> TaskSpec:
    """Like `load_task`, but tasks with the same nonce share the results of stages without a `cache_key`."""
    settings = config.settings
    claims = _read_train(inputs["train"], settings, needs_labels) if "train" in inputs else []
    sampled_claims = sample_claims(claims, settings.train_limit, settings.seed)
    labels: tuple[str, ...] = ()
    templates: list[Template] = []
    if needs_labels:
        labels = settings.labels or _sort_labels_by_frequency(claims)
        templates = load_templates(settings.template or _choose_templates(labels, sampled_claims, inputs, settings))
        if not settings.labels and (not labels or (_are_fact_labels(labels) and has_evidence(claims, inputs))):
            labels = _add_template_labels(labels, templates)
        if not labels:
            raise InputError(f"{templates[0].path}: uses the labels as its label words. Pass --train or --labels.")
        if len(labels) < 2:
            raise InputError(f"{inputs.get('train')}: every claim is {labels[0]}. Add another label, or pass --labels.")
    also_fit = read_claims_with_labels(inputs["also_fit"], labels, settings) if "also_fit" in inputs else []
    train = TrainingSet.from_claims(sampled_claims, also_fit, folds=settings.folds, seed=settings.seed)
    return TaskSpec(config, _resolve_settings(settings, inputs, templates), inputs, train, labels, templates)


def is_cpu() -> bool:
    """Return whether there is no CUDA GPU. Apple's GPU uses a CPU's defaults."""
    return get_device().type != "cuda"


def has_evidence(claims: Sequence[Claim], inputs: Inputs) -> bool:
    return "evidence" in inputs or any(claim.passages for claim in claims)


def read_claims_with_labels(path: InputSource, labels: tuple[str, ...], settings: Settings) -> list[Claim]:
    """Read claims whose labels are in `labels`. Fact-checking labels that train lacks are allowed too."""
    if labels and not settings.labels and _are_fact_labels(labels):
        labels += tuple(label for label in FACT_LABELS if not match_label(label, labels))
    return read_claims(path, labels=labels or None, language=settings.language, columns=settings.columns)


def _resolve_settings(settings: Settings, inputs: Inputs, templates: Sequence[Template]) -> Settings:
    if not (templates or settings.llm_candidates):
        return settings  # Without an LLM there is nothing to resolve, and querying the device would import torch.
    cpu_claims = CPU_CALIBRATION_CLAIMS_WITH_CORPUS if "evidence" in inputs else CPU_CALIBRATION_CLAIMS
    candidate_count = CPU_LLM_CANDIDATES if is_cpu() else GPU_LLM_CANDIDATES
    few_shot_templates = [template for template in templates if "demonstrations" in template.variables] or templates
    defaults = {
        "calibration_claims": cpu_claims if is_cpu() else GPU_CALIBRATION_CLAIMS,
        "llm_candidates": candidate_count if any(template.header.rerank for template in templates) else 0,
        "demonstrations": max((template.header.demonstrations for template in few_shot_templates), default=None),
        "passage_threshold": 0.0,
    }
    return settings.copy_with(**{name: value for name, value in defaults.items() if getattr(settings, name) is None})


def _choose_templates(labels: Sequence[str], train: Sequence[Claim], inputs: Inputs, settings: Settings) -> str:
    if not _are_fact_labels(labels) or (train and not has_evidence(train, inputs)):
        return "classify"
    has_demonstrations = "evidence" in inputs and len(train) >= MIN_CLASSIFIER_CLAIMS
    if settings.model is None:
        if "evidence" in inputs and has_enough_claims(train, settings.labels or {*labels, *STANCES}, settings):
            return CLASSIFIER_TEMPLATES
        return "knowledge+entailment" if has_demonstrations else "entailment"
    if _is_encoder_decoder(settings.model):
        return "entailment"
    return "stance" if has_demonstrations else "neutral"


def _add_template_labels(labels: tuple[str, ...], templates: Sequence[Template]) -> tuple[str, ...]:
    """Append the stances that the templates can predict but train lacks; without train, all of their labels."""
    names = [name for template in templates if not template.header.rerank for name in template.get_label_words(labels)]
    return tuple(dict.fromkeys([*labels, *(name for name in names if not labels or name in STANCES)]))


def _read_train(path: InputSource, settings: Settings, require_labels: bool) -> list[Claim]:
    claims = read_claims(path, labels=settings.labels, require_labels=require_labels, columns=settings.columns)
    labels = {claim.label for claim in claims if claim.label}
    if not settings.labels and len(labels & set(FACT_LABELS)) > 1 and not _are_fact_labels(labels):
        # Another label among fact-checking labels is a typo. This call raises an error that names its claim.
        read_claims(path, labels=FACT_LABELS, columns=settings.columns)
    return claims


def _sort_labels_by_frequency(claims: Iterable[Claim]) -> tuple[str, ...]:
    counts = Counter(claim.label for claim in claims if claim.label)
    return tuple(sorted(counts, key=lambda label: (-counts[label], label)))


def _are_fact_labels(labels: Iterable[str]) -> bool:
    return all(match_label(label, FACT_LABELS) for label in labels)


def _is_encoder_decoder(model: str) -> bool:
    return hub.is_encoder_decoder(hub.locate_model(model, require_weights=False))
