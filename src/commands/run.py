"""`run`, `retrieve` and cross-validation: compute a run and store it, or reuse a stored run with the same key."""

from collections.abc import Callable, Sequence
from dataclasses import astuple, replace
from datetime import datetime
from itertools import chain
from pathlib import Path
from typing import Any

from ..cache_keys import RUN_CODE, compute_code_hash
from ..config import DEFAULT_DECODER, Settings, resolve_local_path
from ..data.claims import Layout
from ..data.corpus import list_skipped_files
from ..data.predictions import check_layout
from ..data.text_io import InputSource
from ..distributed import is_distributed, is_main_process
from ..errors import InputError
from ..file_io import compute_hash
from ..folds import sample_claims
from ..pipeline import Pipeline
from ..pipeline_factory import PipelineFactory
from ..progress import log_warning_once, logger
from ..records import Calibration, Claim, Run, Verdict
from ..retrieval.retriever import retrieve_evidence, validate_gold_ids
from ..store.runs import RunStore
from ..task import TaskSpec

MAX_SKIPPED_INPUT_WARNINGS = 5  # The run's summary lists the others.


def create_run(
    task: TaskSpec, factory: PipelineFactory, store: RunStore, source: InputSource | None, name: str | None = None
) -> Run:
    """Return the stored run of `task` on the claims in `source`. If that is None, cross-validate on train."""
    claims = task.read_claims(source) if source else []
    if task.templates:
        pipeline = factory.build_pipeline(task)
        corpus = pipeline.retriever.corpus if pipeline.retriever else None
        stage_key = compute_hash(pipeline.cache.key, pipeline.scorer.resolve_model_keys())
    else:
        retriever, cache = factory.build_retriever_with_cache(task)
        corpus, stage_key = retriever.corpus, cache.key
    skipped_inputs: tuple[str, ...] = ()
    if corpus is not None:
        validate_gold_ids(corpus, claims, source, task.inputs["evidence"])
        skipped_inputs = (*corpus.skipped_inputs, *list_skipped_files(task.inputs["evidence"]))
    if not claims:
        claims = select_cross_validation_claims(task, pipeline) if task.templates else _select_gold_claims(task)

    def compute_run() -> tuple[Run, Calibration | None]:
        if task.templates:
            return _classify_claims(task, factory, pipeline, claims)
        retriever.fit(task.train)
        verdicts = tuple(map(Verdict.from_ranking, claims, retrieve_evidence(retriever, claims)))
        return Run("", (), verdicts, report=retriever.report), None

    return _get_or_compute_run(task, store, claims, source, name, stage_key, skipped_inputs, compute_run)


def select_cross_validation_claims(task: TaskSpec, pipeline: Pipeline) -> list[Claim]:
    """Return `limit` train claims, by default the calibration claims."""
    if not task.train.claims:
        raise InputError("There are no claims to classify. Pass --claims, or --train to cross-validate on.")
    pipeline.fit_demonstrations()
    claims = pipeline.calibrator.select_claims(task.train, pipeline.demonstration_builder.examples, task.settings.limit)
    if not claims:
        raise InputError("--calibration-claims 0 leaves no claims to cross-validate on. Pass --limit or --claims.")
    return claims


def generate_run_name(title: str, key: str) -> str:
    slug = "".join(char if char.isalnum() else "-" for char in title).strip("-")[:50]
    return f"{slug or 'run'}-{key[:6]}"


def get_timestamp() -> str:
    return datetime.now().astimezone().isoformat(timespec="seconds")


def serialize_settings(task: TaskSpec, settings: Settings) -> dict[str, Any]:
    """Return `settings` as JSON, with the templates and default model of `task`, and with absolute paths."""
    values: dict[str, Any] = settings.model_dump(mode="json") | {"template": task.template_names or None}
    if any(not template.header.model for template in task.templates):
        values["model"] = settings.model or DEFAULT_DECODER
    return values | {name: resolve_local_path(values[name]) for name in ("model", "evidence_from")}


def validate_passage_ids(
    task: TaskSpec, factory: PipelineFactory, source: InputSource, output_path: Path, layout: Layout
) -> None:
    """Raise `InputError` if `layout` cannot cite a passage of the corpus or of a claim in `source`."""
    user_ids = [passage.id for claim in task.read_claims(source) for passage in claim.passages]
    corpus_ids = factory.get_corpus(task).ids if "evidence" in task.inputs else ()
    check_layout(output_path, layout, chain(user_ids, corpus_ids))


def _select_gold_claims(task: TaskSpec) -> list[Claim]:
    claims = [claim for claim in task.train.claims if claim.evidences]
    if not claims:
        raise InputError("There are no claims to search for. Pass --claims, or --train with gold evidence.")
    return sample_claims(claims, task.settings.limit, task.settings.seed)


def _classify_claims(
    task: TaskSpec, factory: PipelineFactory, pipeline: Pipeline, claims: Sequence[Claim]
) -> tuple[Run, Calibration]:
    pipeline.validate_claim_lengths([*claims, *task.train.all_claims])
    pipeline = factory.fit_pipeline(pipeline)
    verdicts, scorer = tuple(pipeline.predict(claims)), pipeline.scorer
    run = Run(
        name="",
        labels=task.labels,
        verdicts=verdicts,
        settings={"precision": scorer.precision or task.settings.precision},
        tokens=scorer.token_count,
        seconds=scorer.seconds,
        hardware=scorer.hardware,
        report=pipeline.retriever.report if pipeline.retriever else None,
        models=scorer.models,
    )
    return run, pipeline.calibration


def _get_or_compute_run(
    task: TaskSpec,
    store: RunStore,
    claims: Sequence[Claim],
    source: InputSource | None,
    name: str | None,
    stage_key: str,
    skipped_inputs: tuple[str, ...],
    compute_run: Callable[[], tuple[Run, Calibration | None]],
) -> Run:
    """No stored run matches if a custom stage lacks a `cache_key`, because `stage_key` then contains a nonce."""
    sources = {**task.inputs, "claims": source}
    inputs = {role: store.format_input_path(Path(path)) for role, path in sources.items() if path}
    settings, stage_names = serialize_settings(task, task.settings), task.config.custom_stages.get_names()
    claim_fields, code_hash = list(map(astuple, claims)), compute_code_hash(RUN_CODE)
    key = compute_hash(
        stage_key, code_hash, task.train.key, claim_fields, inputs, settings, stage_names, skipped_inputs
    )
    name = name or generate_run_name(f"{source.stem if source else 'cv'}-{task.template_names or 'evidence'}", key)
    if not is_distributed() and (stored_run := store.find_reusable_run(name, key)):
        return stored_run

    for message in skipped_inputs[:MAX_SKIPPED_INPUT_WARNINGS]:
        log_warning_once(f"Skipped {message}")
    run, calibration = compute_run()
    if run.report:
        logger.warning(run.report.reason)
    run = replace(
        run,
        name=name,
        settings=settings | run.settings,
        inputs=inputs,
        skipped_inputs=skipped_inputs,
        custom_stages=stage_names,
        created=get_timestamp(),
        cross_validated=source is None,
        train_label_counts=task.train.label_counts,
    )
    if is_main_process():
        folds = {claim.id: fold for claim in claims if (fold := task.train.folds.get_fold(claim)) is not None}
        store.save_run(run, key, calibration, folds, [(template.name, template.source) for template in task.templates])
    return run
