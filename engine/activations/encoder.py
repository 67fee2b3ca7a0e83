"""A map from states to sparse features: one layer of a transcoder, or a sparse autoencoder.

z = state @ weight.T + bias
feature = z where z > threshold and, if k is set, z is among the token's k largest; else 0
"""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.model.sites import Point
from engine.numerics.kernels import linear

# What a unit of each of some features adds to the model's states, wherever it writes.
Writes = dict[Point, Float[Tensor, "feature width"]]


@dataclass(frozen=True, eq=False)
class Encoder:
    weight: Float[Tensor, "feature width"]
    bias: Float[Tensor, " feature"]
    threshold: Float[Tensor, " feature"]
    k: int = 0

    def __call__(self, states: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch feature"]:
        values = linear(states.float(), self.weight, self.bias)
        values.masked_fill_(values <= self.threshold, 0)
        if not self.k:
            return values
        top = values.topk(self.k)
        return torch.zeros_like(values).scatter_(-1, top.indices, top.values)

    def to(self, device: torch.device | str) -> "Encoder":
        return Encoder(
            self.weight.to(device), self.bias.to(device), self.threshold.to(device), self.k
        )

    def tensors(self) -> dict[str, Tensor]:
        return {
            "encoder_weight": self.weight,
            "encoder_bias": self.bias,
            "encoder_threshold": self.threshold,
            "encoder_k": torch.tensor(self.k),
        }

    @staticmethod
    def from_tensors(tensors: dict[str, Tensor]) -> "Encoder | None":
        """The encoder among some tensors, if they hold one."""
        if "encoder_weight" not in tensors:
            return None
        return Encoder(
            tensors["encoder_weight"],
            tensors["encoder_bias"],
            tensors["encoder_threshold"],
            int(tensors["encoder_k"]),
        )
