"""Compare the reranker with baseline rankers: out-of-fold F on train, with paired 95% confidence intervals.

For ablations of the reranker itself, use `claimsift compare`.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from claimsift.retrieval.corpus import Hits
from claimsift.retrieval.default_retriever import compute_f_by_count, select_evidence_count
from claimsift.retrieval.reranker.candidates import search_passages
from claimsift.retrieval.reranker.ensemble import Ensemble, FoldDataset, sort_by_scores, use_single_thread
from claimsift.retrieval.reranker.features import RerankerInputs

from . import common
from .pretrained_rerankers import load_cross_encoder, rerank_with_llm

DEFAULT_SYSTEM = "**Transformer (default)**"
NO_SCORES = np.zeros(0)


def flatten_inputs(inputs: RerankerInputs) -> np.ndarray:
    """Return one row per candidate: its features, and its term matches averaged by IDF and by term recall."""
    weights = inputs.claim_terms[..., [1, -1]]
    weights = weights / (weights.sum(axis=1, keepdims=True) + 1e-6)
    matches = np.einsum("bctm,btw->bcmw", inputs.matches, weights).reshape(*inputs.mask.shape, -1)
    return np.concatenate([inputs.features, matches], axis=-1).reshape(inputs.mask.size, -1)


def predict_with_boosted_trees(dataset: FoldDataset, test_inputs: RerankerInputs) -> np.ndarray:
    model = HistGradientBoostingClassifier(
        learning_rate=0.05, max_iter=200, max_leaf_nodes=12, min_samples_leaf=100, max_features=0.3, random_state=0
    ).fit(flatten_inputs(dataset.inputs), dataset.targets.ravel())
    return model.predict_proba(flatten_inputs(test_inputs))[:, 1].reshape(test_inputs.mask.shape)


def rank_with_systems(retriever, texts, dataset, cross_encoder, fold: int) -> Iterator[tuple[str, list[Hits]]]:
    """Yield each system's name and its rankings for `texts`, the claims of `fold`."""
    ensemble: Ensemble = retriever.reranker
    searches = [search_passages(retriever.corpus, ensemble.encoder, text) for text in texts]
    neighbor_index, _ = ensemble.build_components(fold)
    chunks = list(ensemble.iter_shortlists(texts, neighbor_index, dataset.prefilter_weights))
    prefiltered = [rows for rankings, _ in chunks for rows in rankings]
    chunk_inputs = [inputs for _, inputs in chunks]
    test_inputs = RerankerInputs(*map(np.concatenate, zip(*chunk_inputs, strict=True)))
    yield "BM25", [Hits(search.hits.rows, NO_SCORES) for search in searches]
    yield "BM25, expanded query", [Hits(search.expanded_hits.rows, NO_SCORES) for search in searches]
    yield "Linear prefilter", [Hits(rows, NO_SCORES) for rows in prefiltered]
    yield "MiniLM cross-encoder", [Hits(rows, NO_SCORES) for rows in map(cross_encoder, texts, prefiltered)]
    yield "Boosted trees", list(map(sort_by_scores, prefiltered, predict_with_boosted_trees(dataset, test_inputs)))
    reranked = ensemble.rank_passages(texts, fold)
    yield DEFAULT_SYSTEM, reranked
    yield "Transformer, fixed evidence count", [Hits(hits.rows, NO_SCORES) for hits in reranked]


def compute_f_scores(rankings: list[Hits], gold: list[np.ndarray]) -> np.ndarray:
    """Return each claim's F. The evidence count maximizes expected F, or is the best fixed count without scores."""
    f_by_count = np.array([compute_f_by_count(hits.rows, rows) for hits, rows in zip(rankings, gold, strict=True)])
    if not len(rankings[0].scores):
        return f_by_count[:, f_by_count.mean(axis=0).argmax()]
    mean_gold_count = float(np.mean([len(rows) for rows in gold]))
    return f_by_count[range(len(gold)), [select_evidence_count(hits.scores, mean_gold_count) - 1 for hits in rankings]]


def format_interval(values: np.ndarray, sign: str = "") -> str:
    return f"{values.mean():{sign}.3f} ± {1.96 * values.std(ddof=1) / len(values) ** 0.5:.3f}"


def run_benchmark(arguments: argparse.Namespace) -> None:
    retriever = common.fit_pipeline_without_llm(arguments).retriever
    corpus, claims, ensemble = retriever.corpus, retriever.claims, retriever.reranker
    print(f"{retriever.report.reason} Recall within 300 candidates: {retriever.report.candidate_recall:.3f}")
    cross_encoder, rankings, test_claims, is_novel = load_cross_encoder(corpus), defaultdict(list), [], []
    with use_single_thread():
        folds = ensemble.folds[: arguments.folds]
        for fold, dataset in zip(folds, ensemble.iter_datasets(folds), strict=True):
            fold_claims = [claim for claim in claims if claim.fold == fold]
            train_gold = np.concatenate([claim.gold_rows for claim in claims if claim.fold != fold])
            test_claims += fold_claims
            is_novel += [not np.isin(claim.gold_rows, train_gold).any() for claim in fold_claims]
            texts = [claim.text for claim in fold_claims]
            for name, fold_rankings in rank_with_systems(retriever, texts, dataset, cross_encoder, fold):
                rankings[name] += fold_rankings

    gold = [claim.gold_rows for claim in test_claims]
    f_scores = {name: compute_f_scores(system_rankings, gold) for name, system_rankings in rankings.items()}
    header = ["system", f"F ({len(gold):,} claims)", "difference from default", f"F, unseen gold ({sum(is_novel)})"]
    rows = [
        [name, format_interval(f), format_interval(f - f_scores[DEFAULT_SYSTEM], "+"), format_interval(f[is_novel])]
        for name, f in f_scores.items()
    ]
    common.print_table(header, rows)
    if count := arguments.llm_claims:
        baseline = rankings[DEFAULT_SYSTEM][:count]
        reranked, seconds = rerank_with_llm(corpus, test_claims[:count], baseline)
        gains = compute_f_scores(reranked, gold[:count]) - compute_f_scores(baseline, gold[:count])
        print(f"\nLLM reranking changes F by {format_interval(gains, '+')} on {len(gains)} claims.")
        print(f"It takes {seconds / len(gains):.2f} s per claim.")


if __name__ == "__main__":
    parser = common.build_parser(__doc__)
    parser.add_argument("--folds", type=int, help="number of folds to evaluate (default: all)")
    parser.add_argument("--llm-claims", type=int, default=300, help="number of claims to rerank with the LLM")
    run_benchmark(parser.parse_args())
