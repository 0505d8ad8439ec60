"""Run the pipeline and its ablations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..config import Settings
from ..pipeline import Pipeline
from ..pipeline_factory import PipelineFactory
from ..records import Claim, Run, Verdict
from ..retrieval.retriever import retrieve_and_trace
from ..task import load_task


@dataclass(frozen=True)
class Experiment:
    """Inputs and settings. Copies share `factory`, and therefore the index, the loaded models and the score cache."""

    factory: PipelineFactory
    inputs: dict[str, Path]  # evidence, train and optionally also_fit
    settings: Settings

    def copy_with(self, **changes: Any) -> "Experiment":
        return replace(self, settings=self.settings.copy_with(**changes))

    def fit_pipeline(self) -> Pipeline:
        pipeline = self.factory.build_pipeline(load_task(self.settings, self.inputs))
        pipeline.fit()
        return pipeline

    def predict(self, claims: Sequence[Claim]) -> Run:
        """Return the evidence and label of each of `claims`. A train claim is predicted out of fold."""
        pipeline = self.fit_pipeline()
        report = pipeline.retriever.report if pipeline.retriever else None
        verdicts = tuple(pipeline.predict(claims))
        return Run("", pipeline.calibration.labels, verdicts, hardware=pipeline.scorer.hardware, report=report)

    def retrieve(self, claims: Sequence[Claim]) -> Run:
        """Return the evidence of each of `claims`, without fitting the classifier."""
        task = load_task(self.settings, self.inputs)
        retriever = self.factory.build_retriever(task)
        retriever.fit(task.train)
        verdicts = tuple(map(Verdict.from_ranking, claims, retrieve_and_trace(retriever, claims)))
        return Run("", (), verdicts, report=retriever.report)

    def cross_validate_models(self, models: Sequence[str], claims: Sequence[Claim]) -> dict[str, Run]:
        """Return a run for each of `models`. A model that raises is reported and skipped, so that Run all completes."""
        runs = {}
        for model in models:
            try:
                runs[model] = self.copy_with(model=model).predict(claims)
            except Exception as error:
                print(f"model={model!r} was skipped. {type(error).__name__}: {error}")
        return runs
