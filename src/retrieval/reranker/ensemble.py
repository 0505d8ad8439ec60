"""Cross-fitting of the train-neighbor index, the prefilter and the Transformers.

A fold's components are fitted without its claims. New claims use the full index and the Transformers of every fold.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from joblib import Parallel, cpu_count, delayed
from threadpoolctl import threadpool_limits

from ...config import Settings
from ...distributed import get_device
from ...progress import track_progress
from ...records import TrainingCurve
from ..corpus import Corpus, Hits
from ..retriever import CANDIDATE_COUNT, TrainingClaim
from ..storage import ArrayDict, ArtifactCache
from .candidates import CandidateBatch, SearchResult, fit_prefilter, generate_candidates, search_passages
from .embeddings import EncodedPassages, TextEncoder, pretrain_encoder, sample_pretraining_rows
from .features import SHORTLIST_SIZE, FeatureSet, RerankerInputs, TextFeature, compute_columns
from .model import Reranker
from .train_neighbors import NEGATIVE_TOP_K, TrainNeighborIndex
from .training import load_model, predict_probabilities, train_model

CLAIM_CHUNK_SIZE, MIN_PARALLEL_CLAIMS = 256, 300
MAX_WORKER_COUNT = 4  # the main process cannot build inputs fast enough for more

Candidates = list[tuple[CandidateBatch, np.ndarray]]  # per claim, with the prefilter's feature matrix
Shortlists = tuple[list[np.ndarray], RerankerInputs]  # each claim's rows in prefilter order, and the stacked inputs


class FoldDataset(NamedTuple):
    """The training data for one fold's models, with one row per claim outside that fold."""

    prefilter_weights: np.ndarray
    inputs: RerankerInputs
    targets: np.ndarray
    claim_folds: np.ndarray


class Ensemble:
    def __init__(self, corpus: Corpus, settings: Settings, custom_features: Sequence[TextFeature] = ()) -> None:
        self._corpus, self._settings = corpus, settings
        self._features = FeatureSet(settings.without_features, custom_features)

    def fit(self, claims: Sequence[TrainingClaim], bm25_rows: Sequence[np.ndarray], cache: ArtifactCache) -> None:
        self._claims, self._bm25_rows, self.folds = claims, bm25_rows, sorted({claim.fold for claim in claims})
        self._gold_rows = [claim.gold_rows for claim in claims]
        self._new_claim_components: tuple[TrainNeighborIndex, list[Reranker]] | None = None
        with use_single_thread():
            arrays = cache.get_or_build_arrays("embeddings", self._pretrain_encoder)
            self.encoder = TextEncoder().load_arrays(arrays, self._corpus.analyzer)
            self._encoded_claims = self.encoder.encode_texts([claim.text for claim in claims])
            labeled_rows = [*self._gold_rows, *(rows[:NEGATIVE_TOP_K] for rows in bm25_rows)]
            self._labeled_passages = self.encoder.encode_passages(self._corpus, labeled_rows)
            self._checkpoints = self._train_folds(cache)

    def rank_passages(self, texts: Sequence[str], fold: int | None) -> list[Hits]:
        """Rank passages for claims of `fold` (None for new claims). The scores are the shortlist's probabilities."""
        weights = np.mean([checkpoint["prefilter"] for checkpoint in self._get_checkpoints(fold)], axis=0)
        results: list[Hits] = []
        with use_single_thread():
            index, models = self.build_components(fold)
            for rankings, inputs in self.iter_shortlists(texts, index, weights):
                results += map(sort_by_scores, rankings, predict_probabilities(models, inputs))
        return results

    def build_components(self, fold: int | None) -> tuple[TrainNeighborIndex, list[Reranker]]:
        """Build the neighbor index and the models for `fold`. The result for new claims (None) is memoized."""
        if fold is None and self._new_claim_components:
            return self._new_claim_components
        members = range(self._settings.ensemble)
        models = [load_model(arrays, f"{member}.") for arrays in self._get_checkpoints(fold) for member in members]
        components = self._fit_neighbor_index(excluded_folds={fold}), models
        if fold is None:
            self._new_claim_components = components
        return components

    def iter_training_curves(self) -> Iterator[TrainingCurve]:
        for fold, checkpoint in self._checkpoints.items():
            for member in range(self._settings.ensemble):
                losses = checkpoint[f"{member}.losses"].T.tolist()
                yield TrainingCurve(f"fold {fold + 1}, seed {member + 1}", *map(tuple, losses))

    def iter_shortlists(
        self, texts: Sequence[str], index: TrainNeighborIndex, weights: np.ndarray
    ) -> Iterator[Shortlists]:
        for start in range(0, len(texts), CLAIM_CHUNK_SIZE):
            searches, passages = self._search_and_encode(texts[start : start + CLAIM_CHUNK_SIZE])
            yield self._build_shortlists(self._build_candidates(searches, index, passages), passages, weights)

    def iter_datasets(self, folds: Sequence[int]) -> Iterator[FoldDataset]:
        """Yield each fold's dataset. A claim's neighbor features exclude both that fold and the claim's fold."""
        searches, passages = self._search_and_encode([claim.text for claim in self._claims])
        for fold in folds:
            yield self._build_dataset(fold, searches, passages)

    def _build_dataset(self, fold: int, searches: Sequence[SearchResult], passages: EncodedPassages) -> FoldDataset:
        candidates, claims = [], []
        for inner_fold in self.folds:
            if inner_fold != fold:
                indices = [i for i, claim in enumerate(self._claims) if claim.fold == inner_fold]
                index = self._fit_neighbor_index(excluded_folds={fold, inner_fold})
                candidates += self._build_candidates([searches[i] for i in indices], index, passages)
                claims += [self._claims[i] for i in indices]
        is_gold = [np.isin(batch.rows, claim.gold_rows) for (batch, _), claim in zip(candidates, claims, strict=True)]
        weights = fit_prefilter([features for _, features in candidates], is_gold, self._settings.seed)
        rankings, inputs = self._build_shortlists(candidates, passages, weights)
        targets = np.zeros_like(inputs.mask)
        for target, rows, claim in zip(targets, rankings, claims, strict=True):
            target[: len(rows)] = np.isin(rows[:SHORTLIST_SIZE], claim.gold_rows)
        return FoldDataset(weights, inputs, targets, np.array([claim.fold for claim in claims]))

    def _search_and_encode(self, texts: Sequence[str]) -> tuple[list[SearchResult], EncodedPassages]:
        searches = [search_passages(self._corpus, self.encoder, text) for text in texts]
        rankings = [rows for search in searches for rows in search.rankings]
        return searches, self.encoder.encode_passages(self._corpus, [*self._gold_rows, *rankings])

    def _get_checkpoints(self, fold: int | None) -> list[ArrayDict]:
        return [self._checkpoints[fold]] if fold in self._checkpoints else list(self._checkpoints.values())

    def _pretrain_encoder(self) -> ArrayDict:
        rows = sample_pretraining_rows(self._corpus, self._claims, self._settings.seed)
        return pretrain_encoder(self._corpus, rows, self._settings.pretraining_epochs, self._settings.seed)

    def _train_folds(self, cache: ArtifactCache) -> dict[int, ArrayDict]:
        """Train the uncached folds in worker processes while building the next datasets. Each is cached when done."""
        train, checkpoints = partial(_train_fold, self._settings), {}
        if folds := [fold for fold in self.folds if not cache.has_entry(f"reranker{fold}")]:
            worker_count = get_worker_count(len(self._claims))
            with Parallel(
                worker_count, return_as="generator", pre_dispatch="n_jobs", batch_size=1, max_nbytes=None
            ) as parallel:
                results = zip(folds, parallel(map(delayed(train), folds, self.iter_datasets(folds))), strict=True)
                for fold, checkpoint in track_progress(results, "Training the reranker", len(folds), "folds"):
                    checkpoints[fold] = cache.get_or_build_arrays(f"reranker{fold}", checkpoint.copy)

        def rebuild_checkpoint(fold: int) -> ArrayDict:  # called for a corrupt cache entry
            return train(fold, next(self.iter_datasets([fold])))

        return {
            fold: checkpoints.get(fold)
            or cache.get_or_build_arrays(f"reranker{fold}", partial(rebuild_checkpoint, fold))
            for fold in self.folds
        }

    def _fit_neighbor_index(self, excluded_folds: Collection[int | None]) -> TrainNeighborIndex:
        indices = [i for i, claim in enumerate(self._claims) if claim.fold not in excluded_folds]
        hits, gold = [self._bm25_rows[i] for i in indices], [self._gold_rows[i] for i in indices]
        return TrainNeighborIndex().fit(self._encoded_claims[indices], hits, gold, self._labeled_passages)

    def _build_candidates(
        self, searches: Sequence[SearchResult], index: TrainNeighborIndex, passages: EncodedPassages
    ) -> Candidates:
        batches = generate_candidates(self._corpus, self.encoder, index, searches, "memory" in self._features.groups)
        features = self._features.prefilter
        return [(batch, np.stack(compute_columns(features, batch, passages[batch.rows]), axis=1)) for batch in batches]

    def _build_shortlists(self, candidates: Candidates, passages: EncodedPassages, weights: np.ndarray) -> Shortlists:
        rankings, inputs = [], []
        for batch, features in candidates:
            order = np.argsort(-features @ weights, kind="stable")[:CANDIDATE_COUNT]
            rankings.append(batch.rows[order])
            rows, top_features = batch.rows[order[:SHORTLIST_SIZE]], features[order[:SHORTLIST_SIZE]]
            inputs.append(self._features.build_inputs(replace(batch, rows=rows), passages[rows], top_features))
        return rankings, RerankerInputs(*map(np.stack, zip(*inputs, strict=True)))


def get_worker_count(claim_count: int) -> int:
    """Return the number of folds to train in parallel."""
    is_parallel = claim_count >= MIN_PARALLEL_CLAIMS and get_device().type != "cuda"
    return min(int(cpu_count()), MAX_WORKER_COUNT) if is_parallel else 1


def _train_fold(settings: Settings, fold: int, dataset: FoldDataset) -> ArrayDict:
    """Train the ensemble members of `fold`. They use the following folds, cyclically, for early stopping."""
    validation_folds = sorted(set(dataset.claim_folds.tolist()), key=lambda other: (other < fold, other))
    checkpoint = {"prefilter": dataset.prefilter_weights}
    for member in range(settings.ensemble):
        seed = settings.seed * 1000 + fold * settings.ensemble + member
        is_validation = dataset.claim_folds == validation_folds[member % len(validation_folds)]
        with use_single_thread():
            arrays = train_model(dataset.inputs, dataset.targets, is_validation, settings, seed)
        checkpoint |= {f"{member}.{name}": array for name, array in arrays.items()}
    return checkpoint


def sort_by_scores(rows: np.ndarray, scores: np.ndarray) -> Hits:
    """Sort the first `len(scores)` of `rows` by descending score. The remaining rows keep their order."""
    order = np.argsort(-scores[: len(rows)], kind="stable")
    return Hits(np.r_[rows[order], rows[len(order) :]], scores[order])


@contextmanager
def use_single_thread() -> Iterator[None]:
    """Limit torch and BLAS to one thread, so that floating-point reductions do not depend on the core count."""
    thread_count = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, user_api="blas"):
            yield
    finally:
        torch.set_num_threads(thread_count)
