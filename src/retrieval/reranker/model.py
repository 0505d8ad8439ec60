"""The reranker: a small Transformer whose tokens are one claim's candidates.

A thousand claims are too few to learn language, so the inputs are term matches and scores instead of words.
Attention is biased by candidate similarity, because gold passages cluster and near-duplicates compete.

Shapes: B claims, C candidates, T claim terms, D hidden size, H heads.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

HEAD_COUNT, DROPOUT, MASKED_LOGIT = 4, 0.1, -1e4
TERM_SIZE, MLP_SIZE = 16, 128


class TermAttention(nn.Module):
    """Attention pooling of a candidate's matches over the claim terms, with separate weights per head."""

    def __init__(self, hidden_size: int, match_channels: int, term_channels: int) -> None:
        super().__init__()
        self.match = nn.Linear(match_channels, TERM_SIZE)
        self.term = nn.Linear(term_channels, TERM_SIZE)
        self.term_logits = nn.Sequential(
            nn.Linear(term_channels, TERM_SIZE), nn.GELU(), nn.Linear(TERM_SIZE, HEAD_COUNT)
        )
        self.out = nn.Sequential(nn.LayerNorm(HEAD_COUNT * TERM_SIZE), nn.Linear(HEAD_COUNT * TERM_SIZE, hidden_size))

    def forward(self, matches: Tensor, terms: Tensor) -> Tensor:
        activations = F.relu(self.match(matches) + self.term(terms)[:, None])  # (B, C, T, TERM_SIZE)
        weights = self.term_logits(terms).masked_fill(terms[..., :1] == 0, MASKED_LOGIT).softmax(dim=1)  # (B, T, H)
        return self.out(torch.einsum("bctw,bth->bchw", activations, weights).flatten(2))  # (B, C, D)


class TransformerBlock(nn.Module):
    """Pre-norm self-attention with an additive bias from pairwise `relations`, then a feed-forward layer."""

    def __init__(self, hidden_size: int, relation_channels: int) -> None:
        super().__init__()
        self.qkv = nn.Sequential(nn.LayerNorm(hidden_size), nn.Linear(hidden_size, 3 * hidden_size))
        self.affinity = nn.Parameter(torch.rand(HEAD_COUNT, relation_channels))
        self.out = nn.Sequential(nn.Linear(hidden_size, hidden_size), nn.Dropout(DROPOUT))
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(hidden_size),
            nn.Linear(hidden_size, 2 * hidden_size),
            nn.GELU(),
            nn.Linear(2 * hidden_size, hidden_size),
            nn.Dropout(DROPOUT),
        )

    def forward(self, x: Tensor, relations: Tensor, attention_mask: Tensor) -> Tensor:
        query, key, value = self.qkv(x).unflatten(-1, (3, HEAD_COUNT, -1)).permute(2, 0, 3, 1, 4)  # (B, H, C, D / H)
        bias = torch.einsum("bijr,hr->bhij", relations, 6 * self.affinity).masked_fill(attention_mask, MASKED_LOGIT)
        attention = (query @ key.mT / query.shape[-1] ** 0.5 + bias).softmax(dim=-1)  # (B, H, C, C)
        x = x + self.out((attention @ value).transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class Reranker(nn.Module):
    """Scores candidates. `input_sizes` are the last dimensions of the features, matches, terms and relations."""

    mean: Tensor
    std: Tensor

    def __init__(self, hidden_size: int, layer_count: int, *input_sizes: int) -> None:
        super().__init__()
        feature_count, match_channels, term_channels, relation_channels = input_sizes
        self.register_buffer("sizes", torch.tensor([hidden_size, layer_count, *input_sizes]))
        self.register_buffer("mean", torch.zeros(feature_count))
        self.register_buffer("std", torch.ones(feature_count))
        self.features = nn.Sequential(
            nn.Linear(feature_count, MLP_SIZE), nn.GELU(), nn.Linear(MLP_SIZE, hidden_size), nn.Dropout(DROPOUT)
        )
        self.term_attention = TermAttention(hidden_size, match_channels, term_channels)
        self.blocks = nn.ModuleList(TransformerBlock(hidden_size, relation_channels) for _ in range(layer_count))
        self.norm = nn.LayerNorm(hidden_size)
        self.score = nn.Linear(hidden_size, 1)
        nn.init.constant_(self.score.bias, -3.5)  # the prior log-odds: few candidates are evidence

    def forward(self, features: Tensor, matches: Tensor, terms: Tensor, relations: Tensor, mask: Tensor) -> Tensor:
        """Return the log-odds that each candidate is evidence, (B, C). `mask` is False for padding."""
        standardized = ((features - self.mean) / self.std).clamp(-6, 6)
        x = self.features(standardized) + self.term_attention(matches, terms)
        diagonal = torch.eye(mask.shape[1], dtype=torch.bool, device=x.device)
        for block in self.blocks:
            x = block(x, relations, ~mask[:, None, None, :] | diagonal)
        return self.score(self.norm(x)).squeeze(-1).float().masked_fill(~mask, MASKED_LOGIT)
