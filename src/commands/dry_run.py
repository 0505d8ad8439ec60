"""`--dry-run`: list the uncached work of a command and estimate its duration, without doing it."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

import psutil

from ..config import DEFAULT_PASSAGE_COUNT, FIRST_STAGE_SETTINGS
from ..data.corpus import list_corpus_files
from ..data.text_io import InputSource
from ..file_io import compute_hash
from ..icl.calibration import MIN_CALIBRATION_CLAIMS
from ..icl.engine import hardware, hub
from ..icl.engine.llm import LLM
from ..icl.engine.throughput_estimation import estimate_seconds_per_token
from ..icl.prompt_scoring import PromptScorer, count_input_tokens
from ..icl.prompting import MIN_PASSAGE_COUNT, PromptBuilder, PromptInput
from ..icl.scoring import Question
from ..pipeline import Pipeline
from ..pipeline_factory import PipelineFactory
from ..records import Passage, Ranking
from ..report.blocks import Block, Cell, KeyValueList, Paragraph, Section, Table, format_number
from ..report.result import Result
from ..retrieval.default_retriever import MAX_TRAINING_CLAIMS, MIN_RERANKER_CLAIMS, DefaultRetriever
from ..retrieval.reranker.ensemble import get_worker_count
from ..retrieval.second_stage import select_training_claims
from ..task import TaskSpec
from .run import select_cross_validation_claims

# Measured on one core; see docs/speed.md.
INDEX_SECONDS_PER_BYTE = 6e-8
INPUT_SECONDS, TRAINING_SECONDS = 0.025, 0.013  # Per claim and fold; the second is also per ensemble member.
PRETRAINING_SECONDS, DOWNLOAD_SECONDS, LOAD_SECONDS = 20, 120, 15
PLACEHOLDER_PASSAGE = "A passage of usual length, which stands in for evidence that has not been retrieved yet, " * 2


@dataclass(frozen=True)
class Step:
    """One unit of work. Field names are JSON keys."""

    what: str
    seconds: float


@dataclass(frozen=True, repr=False)
class Plan(Result):
    machine: str
    steps: tuple[Step, ...]

    @property
    def seconds(self) -> float:
        return sum(step.seconds for step in self.steps)

    def build_blocks(self) -> list[Block]:
        body: Block = Paragraph("Nothing to compute: all results are cached.", "good")
        if self.steps:
            steps = [*self.steps, Step("Total", self.seconds)]
            rows = [[Cell(step.what), format_number(step.seconds / 60, ".1f")] for step in steps]
            body = Table.from_rows(["To compute", "Minutes"], rows)
        return [Section("Plan", [KeyValueList({"Machine": Cell(self.machine)}), body], "rough estimates")]

    def to_json(self) -> Any:
        return asdict(self) | {"seconds": self.seconds}

    def to_records(self) -> list[dict[str, Any]]:
        return [asdict(step) for step in self.steps]


def estimate_work(tasks: Sequence[TaskSpec], factory: PipelineFactory, source: InputSource | None) -> Plan:
    """Return the steps of running `tasks` on the claims in `source`, or of cross-validating if that is None."""
    steps = list(dict.fromkeys(step for task in tasks for step in _estimate_indexing(task, factory)))
    for task in {_compute_reranker_key(task): task for task in tasks}.values():
        steps += _estimate_training(task, factory)
    for task in tasks:
        if task.templates or task.settings.llm_candidates:
            for step in _estimate_scoring(task, factory, source):
                if not (step.what.startswith("Download") and step in steps):
                    steps.append(step)
    memory_gigabytes = psutil.virtual_memory().total / 2**30
    return Plan(f"{hardware.get_device_name()}, {os.cpu_count()} cores, {memory_gigabytes:.0f} GB of RAM", tuple(steps))


def count_untrained_claims(task: TaskSpec, factory: PipelineFactory) -> int:
    """Return the number of claims that the reranker would train on: 0 if it is cached or not used."""
    settings = task.settings
    claim_count = min(sum(bool(claim.evidences) for claim in task.train.all_claims), MAX_TRAINING_CLAIMS)
    is_replaced = task.config.custom_stages.retriever or settings.evidence_from or settings.reranker == "none"
    if is_replaced or claim_count < MIN_RERANKER_CLAIMS or "evidence" not in task.inputs:
        return 0
    retriever = factory.get_first_stage(task)[0] if factory.get_index_cache(task).has_entry("index") else None
    return 0 if isinstance(retriever, DefaultRetriever) and retriever.is_trained(task.train) else claim_count


def _compute_reranker_key(task: TaskSpec) -> str:
    """Return a key that is equal for tasks that share their rerankers."""
    settings, stages = task.settings.model_dump(include={*FIRST_STAGE_SETTINGS, "language"}), task.config.custom_stages
    return compute_hash(settings, task.train.key, stages.get_keys("retriever"), stages.get_keys("features"))


def _estimate_indexing(task: TaskSpec, factory: PipelineFactory) -> Iterator[Step]:
    if (source := task.inputs.get("evidence")) and not factory.get_index_cache(task).has_entry("index"):
        byte_count = sum(path.stat().st_size for path in list_corpus_files(source))
        yield Step(f"Index {source.name} ({byte_count / 1e6:,.0f} MB)", byte_count * INDEX_SECONDS_PER_BYTE)


def _estimate_training(task: TaskSpec, factory: PipelineFactory) -> Iterator[Step]:
    if claim_count := count_untrained_claims(task, factory):
        cpu_seconds = claim_count * task.settings.folds * (INPUT_SECONDS + task.settings.ensemble * TRAINING_SECONDS)
        seconds = PRETRAINING_SECONDS + cpu_seconds / get_worker_count(claim_count)
        yield Step(f"Train the reranker on {claim_count:,} claims ({task.settings.folds} folds)", seconds)


def _estimate_scoring(task: TaskSpec, factory: PipelineFactory, source: InputSource | None) -> Iterator[Step]:
    """Estimate the uncached prompts. Evidence that cannot be retrieved yet is replaced by placeholders."""
    settings = task.settings
    has_second_stage = bool(settings.llm_candidates and "evidence" in task.inputs and settings.reranker != "none")
    is_retrievable = not any(_estimate_indexing(task, factory)) and not count_untrained_claims(task, factory)
    sources = {role: path for role, path in task.inputs.items() if is_retrievable or role != "evidence"}
    pipeline = factory.build_pipeline(replace(task, settings=settings.copy_with(llm_candidates=0), inputs=sources))
    pipeline.fit_prompt_inputs()
    if source:
        claims = task.read_claims(source)
    else:
        claims = select_cross_validation_claims(task, pipeline) if task.train.claims else []
    claims = [part for claim in claims for part in pipeline.split_claim(claim)]

    counted: set[Question] = set()
    is_exact = is_retrievable
    if has_second_stage and (training_claims := select_training_claims(task.train, settings)):
        count, queries = settings.llm_candidates or 0, training_claims + claims
        inputs = [
            PromptInput(claim.id, claim.remove_gold().text, ranking.candidates[:count])
            for claim, ranking in zip(queries, pipeline.retrieve(queries), strict=True)
        ]
        if not is_retrievable:
            inputs = [_add_placeholders(prompt_input, count) for prompt_input in inputs]
        steps = list(_estimate_prompts(factory.build_rerank_scorer(task), inputs, counted, is_exact=is_retrievable))
        yield from steps
        is_exact = not steps
        if is_exact:  # The second stage's scores are cached, so the final evidence is cheap to compute.
            pipeline = factory.fit_pipeline(factory.build_pipeline(task), calibrate=False)
    if not task.templates:
        return

    calibration_claims = pipeline.calibrator.select_claims(task.train, pipeline.demonstration_builder.examples)
    if len(calibration_claims) < MIN_CALIBRATION_CLAIMS:
        calibration_claims = []
    inputs = pipeline.build_inputs(calibration_claims + claims)
    if is_retrievable:
        inputs += pipeline.build_off_topic_inputs(calibration_claims, task.train)[1]
    else:
        count = settings.passages or DEFAULT_PASSAGE_COUNT
        count = min(count, MIN_PASSAGE_COUNT) if settings.passage_threshold else count
        inputs = [_add_placeholders(prompt_input, count) for prompt_input in inputs]
    uses_classifier = calibration_claims and pipeline.calibrator.uses_classifier(task.train)
    content_free_inputs = [] if uses_classifier else _build_content_free_inputs(pipeline)
    yield from _estimate_prompts(pipeline.scorer, inputs, counted, content_free_inputs, is_exact=is_exact)


def _build_content_free_inputs(pipeline: Pipeline) -> list[PromptInput]:
    from ..icl.zero_shot.calibration import build_content_free_inputs  # The main task must not import it.

    return build_content_free_inputs(pipeline.demonstration_builder.examples)


def _estimate_prompts(
    prompt_scorer: PromptScorer,
    inputs: Sequence[PromptInput],
    counted: set[Question],
    content_free_inputs: Sequence[PromptInput] = (),
    *,
    is_exact: bool,
) -> Iterator[Step]:
    """Yield a step for each template with prompts that are neither cached nor in `counted`, and add them there."""
    for builder, scorer in zip(prompt_scorer.builders, prompt_scorer.scorers, strict=True):
        if not isinstance(llm := scorer.scorer, LLM):
            continue  # A custom scorer's cost is unknown.
        # A template with a null-evidence prompt measures its bias with that instead.
        template_inputs = [*inputs, *content_free_inputs] if builder.template.header.blank is None else inputs
        questions = list(_collect_questions(builder, template_inputs) - counted)
        counted.update(questions)
        if hub.is_downloaded(llm.model):
            questions = scorer.find_uncached(questions)
        else:
            yield Step(f"Download {llm.model}", DOWNLOAD_SECONDS)
        if questions:
            token_count = count_input_tokens(builder, questions)
            size = f"{'' if is_exact else 'about '}{token_count:,} tokens"
            mean_length = fmean(len(question.tokens) for question in questions)
            seconds = LOAD_SECONDS + token_count * estimate_seconds_per_token(llm.model, llm.precision, mean_length)
            yield Step(f"Score {len(questions):,} prompts of {builder.template.name} ({size})", seconds)


def _collect_questions(builder: PromptBuilder, inputs: Sequence[PromptInput]) -> set[Question]:
    questions: set[Question] = set()
    for prompt_input in inputs:
        for prompt in builder.build_prompts(prompt_input):
            questions.update(prompt.questions)
            if prompt.input.evidence:
                for relevance_prompt in builder.template.header.relevance:
                    questions.add(builder.build_relevance_question(prompt, relevance_prompt))
        if builder.template.header.blank is not None:
            questions.add(builder.build_null_evidence_question(prompt_input))
    return questions


def _add_placeholders(prompt_input: PromptInput, passage_count: int) -> PromptInput:
    passages = [Passage("", f"{rank} {prompt_input.id} {PLACEHOLDER_PASSAGE}") for rank in range(passage_count)]
    demonstrations = [
        replace(demonstration, evidence=(f"{demonstration.id} {PLACEHOLDER_PASSAGE}",))
        for demonstration in prompt_input.demonstrations
    ]
    return replace(prompt_input, evidence=Ranking.of(passages).candidates, demonstrations=tuple(demonstrations))
