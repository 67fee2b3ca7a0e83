"""The edges of an attribution graph (Ameisen et al. 2025, Circuit Tracing).

With attention patterns and norm scales frozen, each feature's pre-activation and each logit is a
bias plus one term for each source: a token's embedding, an earlier feature's writes, or an error
(an MLP's output less its reconstruction). That term is the edge. At the BOS position the MLPs'
outputs count as bias.

Nodes are ordered: features (by layer, position), errors (by layer, position), tokens, logits.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.transcoder.clt import Transcoder
from engine.analyses.transcoder.sparse import Code
from engine.core.progress import Progress
from engine.model.frozen import Frozen
from engine.model.head import Head

MOST_LOGITS = 10
LOGIT_SHARE = 0.95
# Copies of the prompt, each carrying one target's gradient. Every batch reads all the writes once.
BATCH_COPIES, BATCH_TOKENS = 52, 2048


@dataclass(frozen=True)
class Attribution:
    edges: Float[Tensor, "target source"]  # Square. Errors and tokens have empty rows.
    logits: Int[Tensor, " logit"]
    probabilities: Float[Tensor, " logit"]
    values: Float[Tensor, " node"]  # Of the features and logits, in the real model.
    biases: Float[Tensor, " node"]  # Their values with every source at zero.

    @property
    def gap(self) -> float:
        """The most that any node's edges and bias miss its value by, over the edges' total size."""
        missed = (self.edges.sum(1) - (self.values - self.biases)).abs()
        return float((missed / self.edges.abs().sum(1).clamp(min=1e-12)).max())


@dataclass(frozen=True)
class _Targets:
    """Readings of one site of the frozen model: direction . state[position] + offset."""

    site: int
    first_node: int
    positions: Int[Tensor, " target"]
    directions: Float[Tensor, "target width"]
    offsets: Tensor | float

    def read(self, states: Float[Tensor, "position width"]) -> Float[Tensor, " target"]:
        return (states[self.positions] * self.directions).sum(1) + self.offsets


def attribute(
    frozen: Frozen,
    counted: Int[Tensor, " token"],
    clt: Transcoder,
    codes: list[Code],
    head: Head,
    progress: Progress,
) -> Attribution:
    """Every edge of a prompt's graph. `codes` are those of the `counted` positions."""
    depth, length, _ = frozen.outputs.shape
    errors = frozen.outputs[:, counted] - clt.decode(codes)
    logits, probabilities = _salient_logits(head, frozen.final[-1])
    n_sources = sum(len(code.values) for code in codes) + depth * len(counted) + length
    size, targets, first = n_sources + len(logits), [], 0
    for layer, code in enumerate(codes):
        weights = clt.encoders[layer][code.features], clt.encoder_bias[layer][code.features]
        targets.append(_Targets(layer, first, counted[code.tokens], *weights))
        first += len(code.values)
    directions = head.weight[logits] - head.weight.mean(0)
    targets.append(_Targets(depth, n_sources, torch.full_like(logits, length - 1), directions, 0))

    constant = frozen.outputs.clone()
    constant[:, counted] = clt.decoder_bias[:, None]
    empty = frozen.run(torch.zeros_like(frozen.embedding)[None], list(constant[:, None]))
    edges, values, biases = (torch.zeros(shape) for shape in ((size, size), size, size))
    sources = _Sources(frozen, counted, clt, codes, errors)
    progress.stage("Tracing the edges", sum(len(x.positions) * (x.site + 1) for x in targets))
    for group in targets:
        nodes = slice(group.first_node, group.first_node + len(group.positions))
        values[nodes] = group.read([*frozen.inputs, frozen.final][group.site]).cpu()
        biases[nodes] = group.read(empty[group.site][0]).cpu()
        for some in torch.arange(len(group.positions)).split(sources.batch):
            if len(some):
                edges[group.first_node + some, :n_sources] = sources.edges_to(group, some).cpu()
            progress.advance(len(some) * (group.site + 1))
    return Attribution(edges, logits.cpu(), probabilities.cpu(), values, biases)


def _salient_logits(head: Head, final: Float[Tensor, " width"]) -> tuple[Tensor, Tensor]:
    probabilities = head.finish(head.weight @ final + head.bias).softmax(0)
    top = probabilities.topk(min(MOST_LOGITS, len(probabilities)))
    kept = top.values.cumsum(0) - top.values < LOGIT_SHARE
    return top.indices[kept], top.values[kept]


class _Sources:
    """One frozen pass over copies of the prompt, which serves every batch of targets."""

    def __init__(
        self, frozen: Frozen, counted: Tensor, clt: Transcoder, codes: list[Code], errors: Tensor
    ) -> None:
        self._embedding, self._counted, self._errors = frozen.embedding, counted, errors
        self.batch = min(BATCH_COPIES, max(4, BATCH_TOKENS // len(frozen.embedding)))
        self._leaves = [
            x.repeat(self.batch, 1, 1).requires_grad_() for x in (frozen.embedding, *frozen.outputs)
        ]
        with torch.enable_grad():
            self._sites = frozen.run(self._leaves[0], self._leaves[1:])
        # For each layer and position: which features write there, and what.
        tokens = torch.cat([code.tokens for code in codes])
        self._n_features, self._writes = len(tokens), []
        writes = [
            clt.decoders[layer][code.features] * code.values[:, None, None]
            for layer, code in enumerate(codes)
        ]
        for layer in range(len(codes)):
            vectors = torch.cat([writes[n][:, layer - n] for n in range(layer + 1)])
            at = [torch.where(tokens[: len(vectors)] == n)[0] for n in range(codes[0].n_tokens)]
            self._writes.append([(rows, vectors[rows]) for rows in at])

    def edges_to(self, group: _Targets, some: Tensor) -> Float[Tensor, "target source"]:
        site, count = self._sites[group.site], len(some)
        seed = torch.zeros_like(site)
        seed[range(count), group.positions[some]] = group.directions[some]
        leaves = self._leaves[: group.site + 1]
        first, *later = (
            x[:count] for x in torch.autograd.grad(site, leaves, seed, retain_graph=True)
        )
        features = site.new_zeros(self._n_features, count)
        errors = site.new_zeros(count, *self._errors.shape[:2])
        reach = int(
            (self._counted <= group.positions[some].max()).sum()
        )  # No later token has an edge.
        for layer, whole in enumerate(later):
            gradient = whole.index_select(1, self._counted)
            errors[:, layer] = (gradient * self._errors[layer]).sum(2)
            for token, (rows, vectors) in enumerate(self._writes[layer][:reach]):
                features.index_add_(0, rows, vectors @ gradient[:, token].T)
        return torch.cat([features.T, errors.flatten(1), (first * self._embedding).sum(2)], dim=1)
