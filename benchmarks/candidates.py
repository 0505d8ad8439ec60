"""Cross-validate every candidate for the main task's defaults on train alone, and write the table that chose them.

Each candidate changes one thing in the default configuration. One that needs no new prompts is scored on all of train,
and one that does on a seeded sample, beside the default on the same sample. `difference` is the paired change in F for
evidence and in log-loss for labels, with half the width of its 95% interval.
"""

import argparse
import csv
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from hashlib import md5
from pathlib import Path
from typing import Any

import numpy as np
from rank_bm25 import BM25Plus

from claimsift import Claim, Demonstration, Ranking, Settings
from claimsift.icl.classifier import TrainingRow, fit_estimator, predict_with_estimator
from claimsift.icl.templates import list_bundled_templates
from claimsift.pipeline import Pipeline
from claimsift.pipeline_config import CustomStages
from claimsift.pipeline_factory import PipelineFactory
from claimsift.records import ScoredPrompt
from claimsift.retrieval.second_stage import SecondStageRetriever, compute_f_score
from claimsift.task import load_task

from . import common

COLUMNS = ("choice", "candidate", "claims", "F", "A", "log_loss", "difference", "selected")
TEMPLATE_DIRECTORY = Path(__file__).with_name("templates")
SMALL_ENCODER_DECODER, SMALL_DECODER = "google/flan-t5-base", "HuggingFaceTB/SmolLM2-360M-Instruct"

Row = dict[str, object]


class TripleSelector:
    """Selects the (claim, gold passage, label) triple that best matches a claim together with its top passage."""

    def __init__(self, extract_terms: Callable[[str], list[str]], top_passages: dict[str, str]) -> None:
        self._extract_terms, self._top_passages = lambda text: extract_terms(text), top_passages

    def fit(self, demonstrations: Sequence[Demonstration]) -> None:
        self._triples = [replace(source, evidence=(text,)) for source in demonstrations for text in source.evidence]
        texts = [f"{triple.text} {triple.evidence[0]}" for triple in self._triples]
        self._index = BM25Plus([self._extract_terms(text) for text in texts], delta=0)

    def select(self, claim: Claim, count: int) -> list[Demonstration]:
        terms = dict.fromkeys(self._extract_terms(f"{claim.text} {self._top_passages[claim.text]}"))
        ranking = np.argsort(-self._index.get_scores(list(terms)), kind="stable")
        return [self._triples[index] for index in reversed(ranking[:count])]


class FittedRetriever:
    """Keeps a retriever's fit on all of train, while a second stage is fitted on a sample."""

    def __init__(self, retriever: Any) -> None:
        self.corpus, self.report, self.retrieve = retriever.corpus, retriever.report, retriever.retrieve

    def fit(self, train: object) -> None:
        pass


class Experiment:
    """The default pipeline with a GPU's defaults, its out-of-fold evidence, and the screening sample."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._factory = PipelineFactory(arguments.workdir)
        self._inputs = {"evidence": arguments.data / "evidence.json", "train": arguments.data / "train-claims.json"}
        self.pipeline = self.build_pipeline()
        self.pipeline.fit_prompt_inputs()
        train = self.pipeline.train
        self.claims = self.pipeline.calibrator.select_claims(train, self.pipeline.demonstration_builder.examples)
        self.rankings = dict(zip(train.claims, self.pipeline.retrieve(train.claims), strict=True))
        by_hash = sorted(train.claims, key=lambda claim: md5(claim.duplicate_key.encode()).hexdigest())
        self.sample = [claim for claim in by_hash[: arguments.sample] if claim in self.claims]
        self.template_names = [builder.template.name for builder in self.pipeline.scorer.builders]

    def build_pipeline(self, custom_selector: Any = None, **settings: Any) -> Pipeline:
        all_settings = Settings(calibration_claims=100_000, **settings)
        return self._factory.build_pipeline(
            load_task(all_settings, self._inputs, CustomStages(selector=custom_selector))
        )

    def score_sample(self, template: object, **settings: Any) -> list[Sequence[ScoredPrompt]]:
        """Return one template's scored prompts for each claim of the sample, on the default's evidence."""
        pipeline = self.build_pipeline(template=str(template), llm_candidates=0, **settings)
        pipeline.fit_demonstrations()
        inputs = pipeline.build_inputs(self.sample, [self.rankings[claim] for claim in self.sample])
        return [scores.prompts for scores in pipeline.scorer.score_claims(inputs)]


def cross_validate(rows: Sequence[TrainingRow]) -> tuple[np.ndarray, np.ndarray]:
    """Return whether each on-topic row's out-of-fold label is correct, and its log-loss."""
    folds = {row.fold for row in rows}
    estimators = {fold: fit_estimator([row for row in rows if row.fold != fold]) for fold in folds}
    is_correct, losses = [], []
    for row in rows:
        if not row.is_off_topic:
            probabilities = predict_with_estimator(estimators[row.fold], row.prompts)
            is_correct.append(max(probabilities, key=probabilities.__getitem__) == row.label)
            losses.append(-np.log(probabilities[row.label]))
    return np.array(is_correct), np.array(losses)


def format_difference(values: np.ndarray, reference: np.ndarray) -> str:
    differences = values - reference
    return f"{differences.mean():+.3f} ± {1.96 * differences.std() / np.sqrt(len(differences)):.3f}"


def compare_labels(candidates: Sequence[tuple[str, str, Sequence[TrainingRow]]]) -> Iterator[Row]:
    """Yield a row for each (choice, name, training rows). The first is the selected one."""
    reference = None
    for choice, name, rows in candidates:
        is_correct, losses = cross_validate(rows)
        row: Row = {"choice": choice, "candidate": name, "claims": len(losses)}
        row |= {"A": f"{is_correct.mean():.3f}", "log_loss": f"{losses.mean():.3f}"}
        yield row | ({"selected": "yes"} if reference is None else {"difference": format_difference(losses, reference)})
        reference = losses if reference is None else reference


def compare_evidence(claims: Sequence[Claim], choice: str, candidates: dict[str, Any]) -> Iterator[Row]:
    """Yield a row for each fitted retriever of `candidates`. The first is the selected one."""
    reference = None
    for name, retriever in candidates.items():
        rankings: Sequence[Ranking] = retriever.retrieve([claim.remove_gold() for claim in claims])
        scores = np.array(list(map(compute_f_score, claims, rankings)))
        row: Row = {"choice": choice, "candidate": name, "claims": len(claims), "F": f"{scores.mean():.3f}"}
        yield row | ({"selected": "yes"} if reference is None else {"difference": format_difference(scores, reference)})
        reference = scores if reference is None else reference


def iter_evidence_rows(experiment: Experiment) -> Iterator[Row]:
    train, retrievers = experiment.pipeline.train, {}
    for count in (8, 4, 0):
        pipeline = experiment.build_pipeline(llm_candidates=count)
        pipeline.fit_prompt_inputs()
        retrievers[f"{count} candidates" if count else "first stage alone"] = pipeline.retriever
    yield from compare_evidence(train.claims, "second stage", retrievers)

    first_stage, retrievers = FittedRetriever(pipeline.retriever), {}
    for model in ("google/flan-t5-large", SMALL_ENCODER_DECODER):
        pipeline = experiment.build_pipeline(template="similarity", model=model, llm_candidates=0)
        settings = pipeline.settings.copy_with(llm_candidates=8)
        retrievers[model] = SecondStageRetriever(first_stage, pipeline.scorer.score_passages, settings, None)
        retrievers[model].fit(replace(train, claims=experiment.sample))
    yield from compare_evidence(experiment.sample, "similarity model", retrievers)


def iter_ablation_rows(experiment: Experiment) -> Iterator[Row]:
    rows = experiment.pipeline.score_training_rows(experiment.pipeline.train)

    def transform_rows(transform: Callable[[Sequence[ScoredPrompt]], list[ScoredPrompt]]) -> list[TrainingRow]:
        return [replace(row, prompts=transform(row.prompts)) for row in rows]

    def drop_template(index: int) -> list[TrainingRow]:
        return transform_rows(lambda prompts: [prompt for prompt in prompts if prompt.template != index])

    def keep_passages(prompts: Sequence[ScoredPrompt], count: int) -> list[ScoredPrompt]:
        passage_ids = list(dict.fromkeys(prompt.passages for prompt in prompts if prompt.passages))
        return [prompt for prompt in prompts if prompt.passages not in passage_ids[count:]]

    without_extra_words = transform_rows(lambda prompts: [replace(prompt, extra_logits={}) for prompt in prompts])
    yield from compare_labels(
        [
            ("defaults", "all four templates, 3 passages", rows),
            *(("templates", f"without {name}", drop_template(i)) for i, name in enumerate(experiment.template_names)),
            ("passages", "2", transform_rows(lambda prompts: keep_passages(prompts, 2))),
            ("passages", "1", transform_rows(lambda prompts: keep_passages(prompts, 1))),
            ("label words", "without extra words", without_extra_words),
            ("training rows", "without off-topic rows", [row for row in rows if not row.is_off_topic]),
        ]
    )


def iter_screening_rows(experiment: Experiment) -> Iterator[Row]:
    score, sample, folds = experiment.score_sample, experiment.sample, experiment.pipeline.train.folds
    defaults = {name: score(list_bundled_templates()[name]) for name in experiment.template_names}

    def build_rows(**replacements: list[Sequence[ScoredPrompt]]) -> list[TrainingRow]:
        prompts_by_claim: list[list[ScoredPrompt]] = [[] for _ in sample]
        for template_index, scored in enumerate((defaults | replacements).values()):
            for all_prompts, prompts in zip(prompts_by_claim, scored, strict=True):
                all_prompts += [replace(prompt, template=template_index) for prompt in prompts]
        pairs = zip(sample, prompts_by_claim, strict=True)
        return [TrainingRow(prompts, str(claim.label), folds[claim]) for claim, prompts in pairs]

    top_passages = {claim.text: experiment.rankings[claim].candidates[0].text for claim in sample}
    triples = TripleSelector(experiment.pipeline.retriever.corpus.analyzer.extract_terms, top_passages)
    zero_shot = score("neighbors", demonstrations=0)
    per_label = score("neighbors", selector="balanced", demonstrations=4)
    question = score(TEMPLATE_DIRECTORY / "inference-question.jinja")
    yield from compare_labels(
        [
            ("defaults", "on the screening sample", build_rows()),
            ("inference wording", "a direct question", build_rows(inference=question)),
            (
                "inference model",
                SMALL_ENCODER_DECODER,
                build_rows(inference=score("inference", model=SMALL_ENCODER_DECODER)),
            ),
            ("decoder", SMALL_DECODER, build_rows(plausibility=score("plausibility", model=SMALL_DECODER))),
            ("demonstrations", "none", build_rows(neighbors=zero_shot)),
            ("demonstrations", "with and without, as separate features", build_rows(zero_shot=zero_shot)),
            (
                "demonstrations",
                "nearest triple for the passage",
                build_rows(neighbors=score("neighbors", custom_selector=triples)),
            ),
            ("demonstrations", "nearest claim of each label", build_rows(neighbors=per_label)),
        ]
    )


def main() -> None:
    parser = common.build_parser(__doc__)
    parser.add_argument("--sample", type=int, default=200, help="the number of claims in the screening sample")
    parser.add_argument("--out", type=Path, default=Path("docs/results/candidates.csv"))
    arguments = parser.parse_args()
    experiment = Experiment(arguments)
    rows = [*iter_evidence_rows(experiment), *iter_ablation_rows(experiment), *iter_screening_rows(experiment)]
    common.print_table(COLUMNS, ([row.get(column, "") for column in COLUMNS] for row in rows))
    arguments.out.parent.mkdir(parents=True, exist_ok=True)
    with arguments.out.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(rows)


if __name__ == "__main__":
    main()
