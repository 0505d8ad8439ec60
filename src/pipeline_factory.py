"""The composition root: builds a task's stages, derives their cache keys, and keeps the expensive ones in memory."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from .cache_keys import FIRST_STAGE_CODE, INDEX_CODE, PIPELINE_CODE, compute_code_hash
from .config import COLUMN_SETTINGS, FIRST_STAGE_SETTINGS, RetrievalSettings
from .data.corpus import list_corpus_files, read_corpus
from .demos.builder import DemonstrationBuilder
from .demos.selectors import SELECTORS
from .distributed import is_distributed
from .errors import InputError
from .file_io import compute_file_hash, compute_hash
from .icl.calibration import Calibrator
from .icl.engine import hub
from .icl.engine.tokenizer import Tokenizer
from .icl.prompt_scoring import PromptScorer
from .icl.prompting import PromptBuilder
from .icl.score_cache import CachedScorer
from .icl.templates import Template, load_templates
from .pipeline import Pipeline
from .pipeline_config import get_display_name
from .progress import log_warning_once
from .retrieval.analysis import Analyzer
from .retrieval.corpus import Corpus, build_index
from .retrieval.default_retriever import DefaultRetriever
from .retrieval.retriever import CrossFittedRetriever, PerFoldRetriever, PredictionsFileRetriever, validate_gold_ids
from .store.cache import ArrayDict, Cache
from .task import TaskSpec

if TYPE_CHECKING:
    from .retrieval.reranker.model import Reranker

Component = TypeVar("Component")

MAX_FITTED_PIPELINES = 4
# The retriever, the LLM and the templates have keys of their own, and the other settings change no probability.
_UNKEYED_SETTINGS = {"model", "precision", "template", "limit", "min_confidence"}
_UNKEYED_SETTINGS |= {*RetrievalSettings.model_fields, *COLUMN_SETTINGS}


class PipelineFactory:
    """Builds pipelines that share the cache in `workdir`, the corpus index and the loaded models."""

    def __init__(self, workdir: Path) -> None:
        self.cache = Cache(Path(workdir) / "cache")
        self._components: dict[str, tuple[Hashable, Any]] = {}  # By slot, with the key that each was built for.
        self._fitted_pipelines: dict[Hashable, Pipeline] = {}  # Least recently used first.

    def build_pipeline(self, task: TaskSpec) -> Pipeline:
        """Return the unfitted pipeline. This indexes the corpus if needed, but trains nothing and loads no LLM."""
        settings = task.settings
        retriever, cache = self.build_retriever_with_cache(task) if "evidence" in task.inputs else (None, self.cache)
        extract_terms = Analyzer(settings.language).extract_terms
        selector = task.config.custom_stages.selector or SELECTORS[settings.selector](extract_terms, settings.seed)
        example_count = settings.examples if any("examples" in template.variables for template in task.templates) else 0
        builder = DemonstrationBuilder(
            selector, extract_terms, count=settings.demonstrations or 0, example_count=example_count, seed=settings.seed
        )
        scorer = self.build_prompt_scorer(task, task.templates)
        cache = _add_custom_stages(cache, task, "selector", "scorer").extend_key(
            [template.source for template in task.templates],
            task.labels,
            settings.model_dump(exclude=_UNKEYED_SETTINGS),
            compute_code_hash(PIPELINE_CODE),
        )
        calibrator = Calibrator(scorer, task.labels, settings)
        return Pipeline(task.train, retriever, builder, scorer, calibrator, settings, cache)

    def fit_pipeline(self, pipeline: Pipeline, *, calibrate: bool = True) -> Pipeline:
        """Return `pipeline` fitted, or an equivalent from an earlier call. Only calibration needs the LLM."""
        model_keys = pipeline.scorer.resolve_model_keys() if calibrate else []
        key = pipeline.cache.key, pipeline.train.key, pipeline.settings, *model_keys
        if key in self._fitted_pipelines:
            pipeline = self._fitted_pipelines.pop(key)
        elif calibrate:
            pipeline.fit()
        else:
            pipeline.fit_prompt_inputs()
        self._fitted_pipelines = dict([*self._fitted_pipelines.items(), (key, pipeline)][-MAX_FITTED_PIPELINES:])
        return pipeline

    def build_retriever(self, task: TaskSpec) -> CrossFittedRetriever:
        """Return the cross-fitted retriever, with its second stage if it has one. Call `fit(task.train)` on it."""
        return self.build_retriever_with_cache(task)[0]

    def build_retriever_with_cache(self, task: TaskSpec) -> tuple[CrossFittedRetriever, Cache]:
        """Also return a cache whose key covers everything except train that the rankings depend on."""
        first_stage, cache = self.get_first_stage(task)
        if not (task.settings.llm_candidates and isinstance(first_stage, DefaultRetriever) and first_stage.reranker):
            return first_stage, cache
        from .retrieval.second_stage import SecondStageRetriever

        scorer = self.build_rerank_scorer(task)
        cache = _add_custom_stages(cache, task, "scorer").extend_key(
            [builder.template.source for builder in scorer.builders],
            scorer.resolve_model_keys(),
            task.settings.model_dump(include={"llm_candidates", "calibration_claims", "max_prompt_tokens"}),
            compute_code_hash(PIPELINE_CODE),
        )
        # Distributed processes must all take part in scoring, so none may wait for the cache's lock.
        model_cache = None if is_distributed() else cache.extend_key(task.train.key)
        return SecondStageRetriever(first_stage, scorer.score_passages, task.settings, model_cache), cache

    def get_first_stage(self, task: TaskSpec) -> tuple[CrossFittedRetriever, Cache]:
        """Return the retriever without its second stage, and its cache."""
        settings, stages, corpus = task.settings, task.config.custom_stages, self.get_corpus(task)
        for role, claims in (("train", task.train.claims), ("also_fit", task.train.also_fit)):
            validate_gold_ids(corpus, claims, task.inputs.get(role), task.inputs["evidence"])
        code_hash = compute_code_hash(FIRST_STAGE_CODE)
        cache = self.cache.extend_key(corpus.digest, settings.language, settings.document_weight, code_hash)
        retriever: CrossFittedRetriever
        if stages.retriever is not None:
            cache = _add_custom_stages(cache, task, "retriever")
            retriever = PerFoldRetriever(corpus, stages.retriever, get_display_name(stages.retriever))
        elif settings.evidence_from:
            path = Path(settings.evidence_from).expanduser()
            cache = cache.extend_key(path.name, compute_file_hash(path) if path.is_file() else None)
            retriever = PerFoldRetriever(corpus, PredictionsFileRetriever(path), path.name)
        elif settings.reranker != "none" and any(claim.evidences for claim in task.train.all_claims):
            from .retrieval.reranker.ensemble import Ensemble

            cache = _add_custom_stages(cache, task, "features")
            cache = cache.extend_key(settings.model_dump(include=FIRST_STAGE_SETTINGS))
            retriever = DefaultRetriever(corpus, Ensemble(corpus, settings, stages.features), cache)
        else:
            retriever = DefaultRetriever(corpus, None, cache)
        return self._get_or_build("retriever", (cache.key, task.train.key), lambda: retriever), cache

    def get_reranker(self, task: TaskSpec) -> "Reranker | None":
        """Return one first-stage Transformer, training it if needed, or None if the task trains none."""
        retriever, _ = self.get_first_stage(task)
        retriever.fit(task.train)
        ensemble = retriever.reranker if isinstance(retriever, DefaultRetriever) and retriever.report.curves else None
        return ensemble.build_components(None)[1][0] if ensemble else None

    def get_corpus(self, task: TaskSpec) -> Corpus:
        settings, cache = task.settings, self.get_index_cache(task)

        def build_arrays() -> ArrayDict:
            return build_index(read_corpus(task.inputs["evidence"], settings.language, self._read_document), settings)

        key = cache.key, settings.document_weight
        return self._get_or_build(
            "corpus", key, lambda: Corpus(cache.get_or_build_arrays("index", build_arrays), settings)
        )

    def get_index_cache(self, task: TaskSpec) -> Cache:
        if (source := task.inputs.get("evidence")) is None:
            raise InputError("There is no corpus to search. Pass --evidence.")
        paths = list_corpus_files(source)
        file_hashes = {path.relative_to(source).as_posix(): compute_file_hash(path) for path in paths}
        name = source.name if source.suffix != ".json" and Path(source).is_file() else ""  # A document's id.
        settings = task.settings.model_dump(include={"language", "k1", "b"})
        return self.cache.extend_key(file_hashes, name, settings, compute_code_hash(INDEX_CODE))

    def build_prompt_scorer(self, task: TaskSpec, templates: Sequence[Template]) -> PromptScorer:
        """Return the scorer of `templates`, which are the task's templates or its rerank templates."""
        task_models = [task.get_model(template) for template in task.templates]
        if task_models and task.settings.model not in (None, *task_models):
            log_warning_once(f"model={task.settings.model!r} is not used: each template names its own model.")
        models = [task.get_model(template) for template in templates]
        tokenizers = {model: _load_tokenizer(model, hub.get_file_stats(model)) for model in (*task_models, *models)}
        scorers, slot_counts = {}, Counter[bool]()
        for model, tokenizer in tokenizers.items():
            slot_counts[tokenizer.is_encoder_decoder] += 1  # A model only evicts one of the same architecture kind.
            slot = f"scorer {tokenizer.is_encoder_decoder} {slot_counts[tokenizer.is_encoder_decoder]}"
            scorers[model] = self._get_scorer(task, slot, model, tokenizer)
        builders = [
            PromptBuilder(template, task.labels, tokenizers[model], task.settings)
            for template, model in zip(templates, models, strict=True)
        ]
        return PromptScorer(builders, [scorers[model] for model in models])

    def build_rerank_scorer(self, task: TaskSpec) -> PromptScorer:
        """Return the scorer of the templates that set `rerank`, or else of the bundled `similarity` template."""
        templates = [template for template in task.templates if template.header.rerank]
        return self.build_prompt_scorer(task, templates or load_templates("similarity"))

    def _get_scorer(self, task: TaskSpec, slot: str, model: str, tokenizer: Tokenizer) -> CachedScorer:
        from .icl.engine.llm import LLM

        directory, stages = self.cache.directory / "scores", task.config.custom_stages
        if stages.scorer is not None:
            key, name = compute_hash(stages.get_keys("scorer")), get_display_name(stages.scorer)
            scorer = CachedScorer(
                stages.scorer, name, directory if stages.is_cacheable("scorer") else None, lambda: key
            )
            return self._get_or_build("custom scorer", key, lambda: scorer)
        llm = LLM(model, task.settings.precision, tokenizer, self.cache)
        llm_key = model, hub.get_file_stats(model), llm.precision
        return self._get_or_build(slot, llm_key, lambda: CachedScorer(llm, model, directory, llm.download_model))

    def _read_document(self, path: Path, name: str, language: str) -> object:
        """Cache each document separately, so that adding a file to a corpus directory parses only that file."""
        from .data.corpus_records import Document, read_document_file

        cache = Cache(self.cache.directory / "documents", use_locks=False)
        code_hash = self._get_or_build("document code", None, partial(compute_code_hash, INDEX_CODE))
        cache = cache.extend_key(compute_file_hash(path), name, language, code_hash)
        return cache.get_or_build_record("document", Document, partial(read_document_file, path, name, language))

    def _get_or_build(self, slot: str, key: Hashable, build: Callable[[], Component]) -> Component:
        """Keep one component in each slot, because a Colab machine has too little RAM for two."""
        if slot not in self._components or self._components[slot][0] != key:
            self._components.pop(slot, None)
            self._fitted_pipelines.clear()  # They may reference the evicted component.
            self._components[slot] = key, build()
        return self._components[slot][1]


def _add_custom_stages(cache: Cache, task: TaskSpec, *roles: str) -> Cache:
    """Extend the key with the custom stages in `roles`. A stage without a `cache_key` disables persistence."""
    stages = task.config.custom_stages
    cache = cache.extend_key({role: stages.get_keys(role) for role in roles})
    return cache if all(map(stages.is_cacheable, roles)) else replace(cache, is_persistent=False)


@lru_cache(maxsize=4)
def _load_tokenizer(model: str, file_stats: Hashable) -> Tokenizer:
    return Tokenizer(hub.locate_model(model, require_weights=False))
