"""The reranker's second stage: a Transformer that re-scores the top candidates from a frozen LLM's logits."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ..config import Settings
from ..folds import TrainingSet, sample_claims
from ..records import Candidate, Claim, Ranking, SecondStageReport
from .default_retriever import MIN_RERANKER_CLAIMS, select_evidence_count
from .reranker.ensemble import use_single_thread
from .reranker.model import MASKED_LOGIT, TransformerBlock
from .reranker.training import compute_loss
from .retriever import CrossFittedRetriever
from .storage import ArrayDict, ArtifactCache

HIDDEN_SIZE, BATCH_SIZE, EPOCHS, LEARNING_RATE, WEIGHT_DECAY = 16, 64, 4, 0.003, 0.1
L2_PENALTY = 2.0

# Returns each claim's (candidates, label words) log-probabilities, with NaN for a passage that it cannot read.
ScorePassages = Callable[[Sequence[Claim], Sequence[Sequence[Candidate]]], list[np.ndarray]]


class SecondStageModel(nn.Module):
    """A linear model plus a Transformer's correction, which starts at zero. B claims, C candidates."""

    mean: Tensor
    std: Tensor

    def __init__(self, feature_count: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("std", torch.ones(feature_count))
        self.linear = nn.Linear(feature_count, 1)
        self.embed = nn.Linear(feature_count, HIDDEN_SIZE)
        self.block = TransformerBlock(HIDDEN_SIZE, relation_channels=1)
        self.correct = nn.Linear(HIDDEN_SIZE, 1, bias=False)
        nn.init.zeros_(self.correct.weight)

    def forward(self, features: Tensor, overlaps: Tensor, mask: Tensor) -> Tensor:
        """Return the (B, C) log-odds of being evidence."""
        standardized = (features - self.mean) / self.std
        hidden = self.block(self.embed(standardized), overlaps, ~mask[:, None, None, :])
        return (self.linear(standardized) + self.correct(hidden)).squeeze(-1).masked_fill(~mask, MASKED_LOGIT)


class SecondStageRetriever:
    """Reorders the top `llm_candidates` of `first_stage`. One model is trained without each fold of train."""

    def __init__(
        self,
        first_stage: CrossFittedRetriever,
        score_passages: ScorePassages,
        settings: Settings,
        cache: ArtifactCache | None,
    ) -> None:
        self.corpus, self._first_stage, self._score_passages = first_stage.corpus, first_stage, score_passages
        self._settings, self._cache, self._candidate_count = settings, cache, settings.llm_candidates or 0
        self._train_key = ""

    def fit(self, train: TrainingSet) -> None:
        if self._train_key == train.key:
            return
        self._first_stage.fit(train)
        self.report, self._folds = self._first_stage.report, train.folds
        self._models: dict[int, SecondStageModel] = {}
        self._gold_counts = [
            (train.folds[claim], len(claim.evidences)) for claim in train.all_claims if claim.evidences
        ]
        claims = select_training_claims(train, self._settings)
        if self.report.ranker == "transformer" and claims:
            if self._cache:
                arrays = self._cache.get_or_build_arrays("second_stage", lambda: self._train_models(claims))
            else:
                arrays = self._train_models(claims)
            self._models = {fold: _load_model(arrays, fold) for fold in arrays["folds"].tolist()}
            scores = SecondStageReport(len(claims), self._candidate_count, *arrays["f_scores"].tolist())
            reason = (
                f"{self.report.reason} On {scores.claim_count:,} claims, the second stage changes it from "
                f"{scores.first_stage_f:.3f} to {scores.second_stage_f:.3f}."
            )
            self.report = replace(self.report, second_stage=scores, reason=reason)
        self._train_key = train.key

    def retrieve(self, claims: Sequence[Claim]) -> list[Ranking]:
        rankings = self._first_stage.retrieve(claims)
        if not (self._models and claims):
            return rankings
        return self._rerank(claims, rankings, self._build_inputs(claims, rankings), self._models)

    def _train_models(self, claims: Sequence[Claim]) -> ArrayDict:
        queries = [claim.remove_gold() for claim in claims]
        rankings = self._first_stage.retrieve(queries)
        inputs = self._build_inputs(queries, rankings)
        targets = torch.zeros(inputs[-1].shape)
        for target, claim, ranking in zip(targets, claims, rankings, strict=True):
            for index, candidate in enumerate(ranking.candidates[: self._candidate_count]):
                target[index] = candidate.passage.id in claim.evidences
        folds = torch.tensor([self._folds[claim] for claim in claims])
        models = {
            fold: train_model([tensor[folds != fold] for tensor in inputs], targets[folds != fold], self._settings)
            for fold in self._folds.fold_numbers
        }
        reranked = self._rerank(queries, rankings, inputs, models)
        f_scores = [fmean(map(compute_f_score, claims, results)) for results in (rankings, reranked)]
        arrays = {"folds": np.array(list(models)), "f_scores": np.array(f_scores)}
        for fold, model in models.items():
            arrays |= {f"{fold}.{name}": tensor.numpy() for name, tensor in model.state_dict().items()}
        return arrays

    def _build_inputs(self, claims: Sequence[Claim], rankings: Sequence[Ranking]) -> list[Tensor]:
        """Return the arguments of `SecondStageModel.forward`, padded to `llm_candidates`."""
        size = self._candidate_count
        top_candidates = [ranking.candidates[:size] for ranking in rankings]
        llm_scores = self._score_passages(claims, top_candidates)
        features = torch.zeros(len(claims), size, 1 + 2 * llm_scores[0].shape[1])
        overlaps, mask = torch.zeros(len(claims), size, size, 1), torch.zeros(len(claims), size, dtype=torch.bool)
        for index, (candidates, scores) in enumerate(zip(top_candidates, llm_scores, strict=True)):
            count, log_probabilities = len(candidates), torch.from_numpy(scores)
            log_odds = torch.tensor([candidate.probability for candidate in candidates]).logit(eps=1e-6)
            centered = log_probabilities - log_probabilities.nanmean(dim=0)
            features[index, :count] = torch.column_stack([log_odds, log_probabilities, centered])
            terms = [set(self.corpus.analyzer.extract_terms(candidate.passage.text)) for candidate in candidates]
            jaccard = [[len(first & second) / max(len(first | second), 1) for second in terms] for first in terms]
            overlaps[index, :count, :count, 0] = torch.tensor(jaccard)
            mask[index, :count] = ~log_probabilities.isnan().any(dim=1)
        return [features.nan_to_num(), overlaps, mask]

    @torch.no_grad()
    def _rerank(
        self,
        claims: Sequence[Claim],
        rankings: Sequence[Ranking],
        inputs: Sequence[Tensor],
        models: dict[int, SecondStageModel],
    ) -> list[Ranking]:
        """A train claim uses the model of its fold, and a new claim the mean of all."""
        reranked = []
        for index, (claim, ranking) in enumerate(zip(claims, rankings, strict=True)):
            fold, batch = self._folds.get_fold(claim), [tensor[index : index + 1] for tensor in inputs]
            ensemble = list(models.values()) if fold is None else [models[fold]]
            predicted = torch.cat([model(*batch).sigmoid() for model in ensemble]).mean(dim=0).numpy()
            probabilities = np.array([candidate.probability for candidate in ranking.candidates])
            scored_indices = np.flatnonzero(batch[-1][0])  # The others keep the first stage's probability.
            probabilities[scored_indices] = predicted[scored_indices]
            gold_count = fmean(count for claim_fold, count in self._gold_counts if claim_fold != fold)
            reranked.append(_sort_ranking(ranking, probabilities, gold_count))
        return reranked


def select_training_claims(train: TrainingSet, settings: Settings) -> list[Claim]:
    """Return the calibration claims that have gold evidence, or none if they are too few to train on."""
    claims = [
        claim
        for claim in sample_claims(train.all_claims, settings.calibration_claims, settings.seed)
        if claim.evidences
    ]
    return claims if len(claims) >= MIN_RERANKER_CLAIMS and len({train.folds[claim] for claim in claims}) > 1 else []


def train_model(inputs: Sequence[Tensor], targets: Tensor, settings: Settings) -> SecondStageModel:
    """Fit the linear model exactly, then the Transformer on its residual. One CPU thread takes under a second."""
    torch.manual_seed(settings.seed)
    features, _, mask = inputs
    model, targets = SecondStageModel(features.shape[-1]), targets * mask
    with use_single_thread():
        _fit_linear_model(model, features[mask], targets[mask])
        model.linear.requires_grad_(False)
        optimizer = torch.optim.AdamW(model.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY, fused=True)
        batches = [batch for _ in range(EPOCHS) for batch in torch.randperm(len(targets)).split(BATCH_SIZE)]
        scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
        for batch in batches:
            logits = model(*(tensor[batch] for tensor in inputs))
            optimizer.zero_grad()
            compute_loss(logits, targets[batch], settings.listwise_weight).backward()
            optimizer.step()
            scheduler.step()
    return model.eval()


def _fit_linear_model(model: SecondStageModel, features: Tensor, targets: Tensor) -> None:
    """Fit an L2-regularized logistic regression whose prior is the first stage's log-odds, which are feature 0."""
    if len(features) > 1:
        model.mean, model.std = features.mean(dim=0), features.std(dim=0) + 1e-3
    standardized, linear = (features - model.mean) / model.std, model.linear
    prior_weight, prior_bias = torch.zeros_like(linear.weight), model.mean[:1]
    prior_weight[0, 0] = model.std[0]
    linear.load_state_dict({"weight": prior_weight, "bias": prior_bias})
    optimizer = torch.optim.LBFGS(linear.parameters(), max_iter=100, line_search_fn="strong_wolfe")

    def compute_objective() -> Tensor:
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(linear(standardized)[:, 0], targets, reduction="sum")
        distance = (linear.weight - prior_weight).square().sum() + (linear.bias - prior_bias).square().sum()
        objective = (loss + L2_PENALTY * distance) / max(len(targets), 1)
        objective.backward()
        return objective

    optimizer.step(compute_objective)


def _load_model(arrays: ArrayDict, fold: int) -> SecondStageModel:
    model = SecondStageModel(arrays[f"{fold}.mean"].shape[0])
    model.load_state_dict({name: torch.tensor(arrays[f"{fold}.{name}"]) for name in model.state_dict()})
    return model.eval()


def _sort_ranking(ranking: Ranking, probabilities: np.ndarray, mean_gold_count: float) -> Ranking:
    """Return `ranking` in descending order of `probabilities`, citing the count that maximizes expected F."""
    order = np.argsort(-probabilities, kind="stable").tolist()
    cited_count = select_evidence_count(probabilities[order], mean_gold_count)
    candidates = tuple(
        replace(
            ranking.candidates[index], rank=rank, probability=float(probabilities[index]), is_cited=rank <= cited_count
        )
        for rank, index in enumerate(order, 1)
    )
    rows = [*(ranking.rows[index] for index in order), *ranking.rows[len(order) :]]
    return replace(ranking, candidates=candidates, rows=rows)


def compute_f_score(claim: Claim, ranking: Ranking) -> float:
    gold_ids = set(claim.evidences)
    return 2 * len(gold_ids.intersection(ranking.evidences)) / (len(gold_ids) + len(ranking.evidences))
