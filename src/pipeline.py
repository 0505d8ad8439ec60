"""The whole method, stage by stage.

corpus ─► BM25 ─► Transformer reranker ─► second stage ─► evidence ─┐
                                                                    ├─► Jinja prompts ─► frozen LLMs
labelled claims ─► demonstration selector ─► demonstrations ────────┘                        │
                                      verdict + trace ◄─ classifier ◄─ label-word logits ◄───┘
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

from .config import DEFAULT_PASSAGE_COUNT, Settings
from .demos.builder import DemonstrationBuilder
from .distributed import is_distributed
from .folds import TrainingSet
from .icl.calibration import MIN_CALIBRATION_CLAIMS, Calibrator, predict_probabilities, predict_stances
from .icl.classifier import TrainingRow
from .icl.features import compute_raw_probabilities
from .icl.prompt_scoring import ClaimScores, PromptScorer
from .icl.prompting import PromptInput, select_prompt_passages
from .icl.stances import has_stance_labels, mark_deciding
from .records import Calibration, Claim, Ranking, Verdict
from .retrieval.retriever import CrossFittedRetriever, retrieve_evidence
from .retrieval.storage import ArtifactCache
from .retrieval.unrelated import replace_with_unrelated_passages


@dataclass
class Pipeline:
    """The stages of one task. Constructing it does no work: that happens in `fit` and `predict`."""

    train: TrainingSet
    retriever: CrossFittedRetriever | None  # None without a corpus.
    demonstration_builder: DemonstrationBuilder
    scorer: PromptScorer
    calibrator: Calibrator
    settings: Settings
    cache: ArtifactCache  # Keyed by the stages above.

    calibration: Calibration = field(init=False, repr=False)

    def fit(self) -> None:
        """Train the retriever, index the demonstrations, and fit the classifier on the train claims' logits."""
        self.fit_prompt_inputs()
        cache = self.cache.extend_key(self.train.key, self.scorer.resolve_model_keys())
        # Distributed processes must all take part in scoring, so none may wait for the cache's lock.
        if is_distributed():
            self.calibration = self.fit_calibration(self.train)
        else:
            self.calibration = cache.get_or_build_record(
                "calibration", Calibration, lambda: self.fit_calibration(self.train)
            )

    def predict(self, claims: Sequence[Claim]) -> list[Verdict]:
        """Retrieve evidence, score the prompts and classify each claim."""
        if self.calibration.estimator:
            return self._predict_claims(claims)
        return self._predict_by_sentence(claims)

    def fit_prompt_inputs(self) -> None:
        """Fit the stages that choose each prompt's evidence and demonstrations."""
        if self.retriever:
            self.retriever.fit(self.train)
        self.fit_demonstrations()

    def fit_demonstrations(self) -> None:
        gold_ids = [passage_id for claim in self.train.claims for passage_id in claim.evidences]
        gold_passages = self.retriever.corpus.find(gold_ids) if self.retriever else {}
        self.demonstration_builder.fit(self.train, gold_passages, self.scorer.answer_names)

    def fit_calibration(self, train: TrainingSet) -> Calibration:
        """Score the calibration claims of `train`, each with out-of-fold evidence and demonstrations, and fit."""
        return self.calibrator.fit(train, self.score_training_rows(train), self.demonstration_builder.examples)

    def score_training_rows(self, train: TrainingSet) -> list[TrainingRow]:
        """Return a row for each calibration claim, followed by the off-topic rows."""
        claims = self.calibrator.select_claims(train, self.demonstration_builder.examples)
        if len(claims) < MIN_CALIBRATION_CLAIMS or len({train.folds[claim] for claim in claims}) < 2:
            return []
        off_topic_claims, off_topic_inputs = self.build_off_topic_inputs(claims, train)
        scores = self.scorer.score_claims(self.build_inputs(claims) + off_topic_inputs)
        rows = [
            TrainingRow(claim_scores.prompts, str(claim.label), train.folds[claim])
            for claim, claim_scores in zip(claims, scores[: len(claims)], strict=True)
        ]
        for claim, claim_scores in zip(off_topic_claims, scores[len(claims) :], strict=True):
            label = str(self.calibrator.off_topic_label)
            rows.append(TrainingRow(claim_scores.prompts, label, train.folds[claim], is_off_topic=True))
        return rows

    def build_off_topic_inputs(
        self, claims: Sequence[Claim], train: TrainingSet
    ) -> tuple[list[Claim], list[PromptInput]]:
        """Pair some of `claims` with unrelated passages, from which the classifier learns NOT_ENOUGH_INFO."""
        uses_evidence = any("evidence" in builder.template.variables for builder in self.scorer.builders)
        if not (self.retriever and uses_evidence and self.calibrator.uses_classifier(train)):
            return [], []
        selected = self.calibrator.select_off_topic_claims(claims)
        paired_claims, inputs = [], []
        for claim, ranking in zip(selected, self.retrieve(selected), strict=True):
            seed = f"{self.settings.seed} {claim.duplicate_key}"
            if unrelated := replace_with_unrelated_passages(self.retriever.corpus, ranking, self._passage_count, seed):
                paired_claims.append(claim)
                inputs += self.build_inputs([claim], [unrelated])
        return paired_claims, inputs

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        """Return each claim's ranking. A claim's own passages replace retrieval."""
        return retrieve_evidence(self.retriever, claims, self._passage_count)

    def build_inputs(self, claims: Sequence[Claim], rankings: Sequence[Ranking] = ()) -> list[PromptInput]:
        """Return what the LLM may see of each claim. Without `rankings`, it retrieves them."""
        inputs = []
        for claim, ranking in zip(claims, rankings or self.retrieve(claims), strict=True):
            query = claim.remove_gold()
            evidence = select_prompt_passages(ranking.candidates, self._passage_count, self.settings.passage_threshold)
            inputs.append(PromptInput(query.id, query.text, evidence, self.demonstration_builder.select(query)))
        return inputs

    def split_claim(self, claim: Claim) -> list[Claim]:
        """Return the units that are scored: the sentences of `claim` for zero-shot fact checking, else `claim`."""
        checks_evidence = (self.retriever or claim.passages) and has_stance_labels(self.scorer.answer_names)
        if not checks_evidence or self.calibrator.uses_classifier(self.train):
            return [claim]
        from .icl.zero_shot.aggregation import split_claim

        return split_claim(claim, self.settings.language)

    def validate_claim_lengths(self, claims: Sequence[Claim]) -> None:
        """Raise `InputError` for a claim that exceeds a model's context, before any claim is scored."""
        for claim in claims:
            for part in self.split_claim(claim):
                prompt_input = PromptInput(part.id, part.remove_gold().text)
                for builder in self.scorer.builders:
                    builder.validate_claim_length(prompt_input, has_evidence=self.retriever is not None)

    @property
    def _passage_count(self) -> int:
        return self.settings.passages or DEFAULT_PASSAGE_COUNT

    def _predict_claims(self, claims: Sequence[Claim]) -> list[Verdict]:
        rankings = self.retrieve(claims)
        scores = self.scorer.score_claims(self.build_inputs(claims, rankings))
        return list(map(self._build_verdict, claims, rankings, scores))

    def _predict_by_sentence(self, claims: Sequence[Claim]) -> list[Verdict]:
        """Without a classifier, a claim of several sentences gets the label of its least supported sentence."""
        from .icl.zero_shot.aggregation import join_verdicts

        parts_by_claim = [self.split_claim(claim) for claim in claims]
        part_verdicts = iter(self._predict_claims([part for parts in parts_by_claim for part in parts]))
        split_claims = [claim for claim, parts in zip(claims, parts_by_claim, strict=True) if len(parts) > 1]
        rankings = iter(self.retrieve(split_claims))
        verdicts = []
        for claim, parts in zip(claims, parts_by_claim, strict=True):
            if len(parts) == 1:
                verdicts.append(next(part_verdicts))
            else:
                joined = join_verdicts(claim, next(rankings), list(islice(part_verdicts, len(parts))))
                verdicts.append(self._assign_label(joined))
        return verdicts

    def _build_verdict(self, claim: Claim, ranking: Ranking, scores: ClaimScores) -> Verdict:
        prompts = scores.prompts
        relevances = [prompt.relevance for prompt in prompts if prompt.relevance is not None]
        verdict = replace(
            Verdict.from_ranking(claim, ranking),
            probabilities=predict_probabilities(self.calibration, prompts, self.train.folds.get_fold(claim)),
            raw_probabilities=compute_raw_probabilities(prompts, self.calibration.labels),
            demonstrations=tuple(demonstration.id for demonstration in scores.demonstrations),
            demonstration_details=scores.demonstrations,
            prompts=prompts,
            weak_match=max(relevances) < 0 if relevances else ranking.weak_match,
            stances=tuple(predict_stances(self.calibration, prompts)),
        )
        return self._assign_label(verdict)

    def _assign_label(self, verdict: Verdict) -> Verdict:
        """Set the label to the argmax of `verdict.probabilities`. An abstention keeps that label."""
        label = max(verdict.probabilities, key=verdict.probabilities.__getitem__)
        min_confidence = max(self.calibration.threshold, self.settings.min_confidence or 0)
        return replace(
            verdict,
            label=label,
            calibration=self.calibration.kind,
            stances=mark_deciding(verdict.stances, label, verdict.candidates),
            abstained=verdict.probabilities[label] < min_confidence,
        )
