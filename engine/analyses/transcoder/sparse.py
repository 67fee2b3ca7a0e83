"""One layer's active features, and the products with a decoder that cost only those."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import embedding_bag

from engine.numerics.kernels import places_above

Decoder = Float[Tensor, "feature target width"]  # Target j is the layer j after the feature's own.
Entries = Float[Tensor, " entry"]
Vectors = Float[Tensor, "token width"]


@dataclass(frozen=True)
class Code:
    """An entry for each token and feature that fires on it, in the order of the tokens."""

    tokens: Int[Tensor, " entry"]
    features: Int[Tensor, " entry"]
    values: Entries
    n_tokens: int

    @staticmethod
    def above(pre: Float[Tensor, "token feature"], threshold: Tensor | float) -> "Code":
        places = places_above(pre, threshold)
        width = pre.shape[1]
        return Code(places // width, places % width, pre.view(-1)[places].float(), len(pre))

    def only(self, kept: Bool[Tensor, " entry"] | Int[Tensor, " kept"]) -> "Code":
        parts = {name: getattr(self, name)[kept] for name in ("tokens", "features", "values")}
        return replace(self, **parts)

    def dense(self, n_features: int) -> Float[Tensor, "token feature"]:
        empty = self.values.new_zeros(self.n_tokens, n_features)
        return empty.index_put_((self.tokens, self.features), self.values)

    def write(self, decoder: Decoder, target: int) -> Vectors:
        """What the active features add to one target layer."""
        rows, table = self.features * decoder.shape[1] + target, decoder.flatten(0, 1)
        return embedding_bag(rows, table, self._starts, mode="sum", per_sample_weights=self.values)

    def dots(self, decoder: Decoder, vectors: Float[Tensor, "token target width"]) -> Entries:
        """For each entry, its feature's decoder rows times its token's vectors."""
        groups = self.by_feature  # In this order each row is fetched from memory once.
        found = torch.ops.aten._embedding_bag_per_sample_weights_backward(
            vectors.flatten(1),
            decoder.flatten(1),
            groups.features[groups.of_entry],
            self._starts,
            groups.tokens,
            0,
        )
        return torch.empty_like(found).index_copy_(0, groups.order, found)

    @cached_property
    def _starts(self) -> Int[Tensor, " token"]:
        return torch.searchsorted(self.tokens, torch.arange(self.n_tokens).to(self.tokens))

    @cached_property
    def by_feature(self) -> "Groups":
        features, order = self.features.sort(stable=True)
        present, of_entry, sizes = features.unique_consecutive(True, True)
        return Groups(present, order, of_entry, self.tokens[order], sizes.cumsum(0) - sizes)


@dataclass(frozen=True)
class Groups:
    """A code's entries, sorted into a group for each feature that fires at all."""

    features: Int[Tensor, " group"]
    order: Int[Tensor, " entry"]
    of_entry: Int[Tensor, " entry"]
    tokens: Int[Tensor, " entry"]
    starts: Int[Tensor, " group"]

    def sums(
        self, vectors: Vectors, weights: Entries, scales: Float[Tensor, " group"] | None = None
    ) -> Float[Tensor, "group width"]:
        """The weighted sum of the vectors of each feature's tokens, times its scale."""
        weights = weights[self.order]
        if scales is not None:
            weights *= scales[self.of_entry]
        return embedding_bag(
            self.tokens, vectors.contiguous(), self.starts, mode="sum", per_sample_weights=weights
        )


def written(codes: list[Code], decoders: list[Decoder], layer: int) -> Vectors:
    """What the features of all layers up to `layer` add to its MLP's output."""
    total = codes[0].write(decoders[0], layer)
    for source in range(1, layer + 1):
        total += codes[source].write(decoders[source], layer - source)
    return total
