"""Influence, scores and pruning of an attribution graph, by circuit-tracer's definitions.

A is the absolute edge weights with each target's row scaled to sum to one, and w holds the logits'
probabilities. The influence of the nodes is w (A + A^2 + ...).
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Bool, Float
from torch import Tensor

Matrix = Float[Tensor, "target source"]
PerNode = Float[Tensor, " node"]


@dataclass(frozen=True)
class Kinds:
    """How many nodes there are of each kind, in their order. The logits are the rest."""

    features: int
    errors: int
    tokens: int


@dataclass(frozen=True)
class Pruned:
    nodes: Bool[Tensor, " node"]
    sources: Tensor
    targets: Tensor
    influence: PerNode  # These and the scores are of the whole graph.
    cumulative: PerNode  # The share of all influence that a node and the stronger ones have.
    replacement: float
    completeness: float


def prune(
    edges: Matrix, kinds: Kinds, probabilities: Tensor, node_share: float, edge_share: float
) -> Pruned:
    inner = kinds.features + kinds.errors
    errors, tokens = slice(kinds.features, inner), slice(inner, inner + kinds.tokens)
    weights = torch.cat([edges.new_zeros(tokens.stop), probabilities])
    shares = _shares(edges)
    influence = _influence(shares, weights)
    explained, unexplained = influence[tokens].sum(), influence[errors].sum()
    importance = influence + weights
    completeness = (1 - shares[:, errors].sum(1)) @ importance / importance.sum()
    ranked, order = influence.sort(descending=True, stable=True)
    cumulative = torch.empty_like(ranked).index_copy_(0, order, ranked.cumsum(0) / ranked.sum())
    del shares

    strong = influence >= _cutoff(influence, node_share)
    kept = torch.where(strong | (torch.arange(len(edges)) >= inner))[0]
    shares = _shares(edges[kept][:, kept])
    scores = shares * (_influence(shares, weights[kept]) + weights[kept])[:, None]
    links = (scores >= _cutoff(scores.flatten(), edge_share)) & (scores > 0)
    alive = torch.ones(len(kept), dtype=torch.bool)
    while True:
        feeds, fed = links.any(0) | (kept >= inner), links.any(1) | (kept >= kinds.features)
        if not (lost := alive & ~(feeds & fed)).any():
            break
        alive &= ~lost
        links &= alive & alive[:, None]
    nodes = torch.zeros(len(edges), dtype=torch.bool).index_fill_(0, kept[alive], True)
    targets, sources = kept[links.nonzero().T]
    replacement = float(explained / (explained + unexplained))
    return Pruned(nodes, sources, targets, influence, cumulative, replacement, float(completeness))


def _shares(edges: Matrix) -> Matrix:
    sizes = edges.abs()
    return sizes.div_(sizes.sum(1, keepdim=True).clamp_(min=1e-30))


def _influence(shares: Matrix, weights: PerNode) -> PerNode:
    """The graph has no cycle, so the series ends."""
    total = torch.zeros_like(weights)
    while (weights := weights @ shares).any():
        total += weights
    return total


def _cutoff(values: Tensor, share: float) -> float:
    """The smallest of the fewest large values that reach this share of the total."""
    ranked = np.sort(values.numpy())[::-1]
    totals = ranked.cumsum(dtype=np.float64)
    return float(ranked[min(int(totals.searchsorted(share * totals[-1])), len(ranked) - 1)])
