"""Pretrained relevance models, as baselines for the reranker."""

import time
from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from claimsift.retrieval.corpus import Corpus, Hits
from claimsift.retrieval.reranker.ensemble import sort_by_scores
from claimsift.retrieval.retriever import TrainingClaim

CROSS_ENCODER_NAME, CROSS_ENCODER_TOP_K = "cross-encoder/ms-marco-MiniLM-L6-v2", 20
LLM_NAME, LLM_TOP_K = "HuggingFaceTB/SmolLM2-135M-Instruct", 10


def load_cross_encoder(corpus: Corpus) -> Callable[[str, np.ndarray], np.ndarray]:
    """Return a function that reranks the first `CROSS_ENCODER_TOP_K` of a claim's rows."""
    tokenizer = AutoTokenizer.from_pretrained(CROSS_ENCODER_NAME)
    model = AutoModelForSequenceClassification.from_pretrained(CROSS_ENCODER_NAME, dtype=torch.bfloat16)

    @torch.inference_mode()
    def rerank_rows(claim: str, rows: np.ndarray) -> np.ndarray:
        pairs = [(claim, corpus[row].text) for row in rows[:CROSS_ENCODER_TOP_K]]
        logits = model(**tokenizer(pairs, padding=True, truncation=True, max_length=160, return_tensors="pt")).logits
        return sort_by_scores(rows, logits[:, 0].float().numpy()).rows

    return rerank_rows


def rerank_with_llm(
    corpus: Corpus, claims: Sequence[TrainingClaim], rankings: Sequence[Hits]
) -> tuple[list[Hits], float]:
    """Fuse log P(claim | passage) with the reranker's log-odds by cross-validated logistic regression.

    Returns the new rankings and the LLM's scoring time in seconds.
    """
    tokenizer = AutoTokenizer.from_pretrained(LLM_NAME)
    model = AutoModelForCausalLM.from_pretrained(LLM_NAME, dtype=torch.bfloat16)

    @torch.inference_mode()
    def compute_log_likelihood(claim: str, row: int) -> float:
        context_ids = tokenizer(f"Passage: {corpus[row].text}\nRelated claim:").input_ids
        claim_ids = tokenizer(f" {claim}").input_ids
        input_ids = torch.tensor([context_ids + claim_ids[:-1]])
        logits = model(input_ids, logits_to_keep=len(claim_ids), use_cache=False).logits[0]
        return float(logits.float().log_softmax(dim=-1)[range(len(claim_ids)), claim_ids].sum())

    likelihood_rows, targets, start_time = [], [], time.perf_counter()
    for claim, hits in zip(claims, rankings, strict=True):
        likelihood_rows.append([compute_log_likelihood(claim.text, row) for row in hits.rows[:LLM_TOP_K]])
        targets.append(np.isin(hits.rows[:LLM_TOP_K], claim.gold_rows))
    seconds = time.perf_counter() - start_time

    likelihoods = np.array(likelihood_rows)
    z_scores = (likelihoods - likelihoods.mean(axis=1, keepdims=True)) / likelihoods.std(axis=1, keepdims=True)
    features = np.c_[logit([hits.scores[:LLM_TOP_K] for hits in rankings]).ravel(), z_scores.ravel()]
    fused = cross_val_predict(LogisticRegression(), features, np.concatenate(targets), cv=5, method="predict_proba")
    reranked = [
        sort_by_scores(hits.rows, np.r_[probabilities, hits.scores[LLM_TOP_K:]])
        for probabilities, hits in zip(fused[:, 1].reshape(-1, LLM_TOP_K), rankings, strict=True)
    ]
    return reranked, seconds
