"""Ablations of one verdict: rescore it with one change to its prompts. Nothing is retrieved or fitted again."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

from ..config import DEFAULT_PASSAGE_COUNT
from ..errors import InputError
from ..icl.calibration import predict_probabilities
from ..icl.features import compute_raw_probabilities
from ..icl.prompting import PromptInput, select_prompt_passages
from ..pipeline_config import CustomStages, PipelineConfig
from ..pipeline_factory import PipelineFactory
from ..records import Ablation, Calibration, Ranking, Verdict, prepend_title
from ..store.runs import RunStore
from ..task import build_task
from .stored_runs import load_settings, validate_custom_stages

Variants = dict[str, list[PromptInput]]  # By the description of a change: one input for each sentence of the claim.


@dataclass(frozen=True)
class AblationRunner:
    """A verdict, with the calibration, fold and configuration that produced it."""

    verdict: Verdict
    calibration: Calibration
    fold: int | None
    config: PipelineConfig
    factory: PipelineFactory

    @classmethod
    def from_stored_run(
        cls, verdict: Verdict, name: str, store: RunStore, stages: CustomStages, factory: PipelineFactory
    ) -> "AblationRunner":
        metadata = store.read_metadata(name)
        if metadata.calibration is None:
            raise InputError(f"The run {name} has only evidence or external predictions, so it cannot be rescored.")
        validate_custom_stages(store, name, stages, required_roles=["scorer"])
        scorer = stages.scorer if "scorer" in metadata.run.custom_stages else None
        config = PipelineConfig(load_settings(store, name), CustomStages(scorer=scorer)).renew_nonce()
        return cls(verdict, metadata.calibration, metadata.folds.get(verdict.id), config, factory)

    def run_ablations(self, *, leave_out: bool, gold: bool = False, template: object = None) -> tuple[Ablation, ...]:
        """Return the requested ablations. That of `template` is uncalibrated: a calibration fits only its templates."""
        ablations: list[Ablation] = []
        if gold:
            ablations += self._score_variants(self._build_gold_variant())
        if leave_out:
            ablations += self._score_variants(self._build_leave_one_out_variants())
        if template:
            ablations += self._score_variants({f"with template {template}": self._build_inputs()}, str(template))
        return tuple(ablations)

    @property
    def _parts(self) -> tuple[Verdict, ...]:
        return self.verdict.parts or (self.verdict,)

    @property
    def _passage_count(self) -> int:
        return self.config.settings.passages or DEFAULT_PASSAGE_COUNT

    def _build_inputs(self) -> list[PromptInput]:
        return [
            PromptInput(
                part.id,
                prepend_title(part.about, part.text),
                select_prompt_passages(part.candidates, self._passage_count, self.calibration.passage_threshold),
                part.demonstration_details,
            )
            for part in self._parts
        ]

    def _build_gold_variant(self) -> Variants:
        if not self.verdict.gold:
            raise InputError(f"--gold requires gold evidence, but claim {self.verdict.id} has none in its claims file.")
        evidence = Ranking.of(gold.passage for gold in self.verdict.gold).candidates
        inputs = [replace(prompt_input, evidence=evidence) for prompt_input in self._build_inputs()]
        return {"with gold evidence": inputs}

    def _build_leave_one_out_variants(self) -> Variants:
        inputs, variants = self._build_inputs(), {}
        passage_ids = [candidate.passage.id for part in self._parts for candidate in part.scored_candidates]
        for id in passage_ids:
            variants[f"without passage {id}"] = [_remove_passage(prompt_input, id) for prompt_input in inputs]
        demonstration_ids = [example.id for prompt_input in inputs for example in prompt_input.demonstrations]
        for id in demonstration_ids:
            variants[f"without demonstration {id}"] = [
                _remove_demonstration(prompt_input, id) for prompt_input in inputs
            ]
        return variants

    def _score_variants(self, variants: Variants, template: str | None = None) -> Iterator[Ablation]:
        calibration = replace(self.calibration, passages=self._passage_count)
        config = self.config.copy_with(labels=calibration.labels, template=template or self.config.settings.template)
        task = build_task(config, {})
        all_inputs = [prompt_input for inputs in variants.values() for prompt_input in inputs]
        all_scores = iter(self.factory.build_prompt_scorer(task, task.templates).score_claims(all_inputs))
        for change, inputs in variants.items():
            distributions = [
                compute_raw_probabilities(scores.prompts, calibration.labels)
                if template
                else predict_probabilities(calibration, scores.prompts, self.fold)
                for scores in islice(all_scores, len(inputs))
            ]
            probabilities = distributions[0]
            if self.verdict.parts:
                from ..icl.zero_shot.aggregation import aggregate_sentences

                probabilities = aggregate_sentences(distributions)
            yield Ablation(change, max(probabilities, key=probabilities.__getitem__), probabilities, not template)


def _remove_passage(prompt_input: PromptInput, passage_id: str) -> PromptInput:
    evidence = tuple(candidate for candidate in prompt_input.evidence if candidate.passage.id != passage_id)
    return replace(prompt_input, evidence=evidence)


def _remove_demonstration(prompt_input: PromptInput, claim_id: str) -> PromptInput:
    demonstrations = tuple(example for example in prompt_input.demonstrations if example.id != claim_id)
    return replace(prompt_input, demonstrations=demonstrations)
