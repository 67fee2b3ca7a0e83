"""The tuned lens's parameters: logits at layer l = head(weight[l] @ state + bias[l])."""

from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.numerics.kernels import linear

# Hidden states at each layer in order. The last layer is the head's input.
States = Float[Tensor, "layer token width"]


@dataclass(frozen=True)
class Translators:
    weight: Float[Tensor, "layer width width"]
    bias: Float[Tensor, "layer width"]

    @staticmethod
    def identity(n_layers: int, width: int, device: torch.device | str = "cpu") -> "Translators":
        weight = torch.eye(width, device=device).repeat(n_layers, 1, 1)
        return Translators(weight, weight.new_zeros(n_layers, width))

    def __call__(self, states: Float[Tensor, "*batch width"], layer: int) -> Tensor:
        return linear(states, self.weight[layer], self.bias[layer])

    def to(self, device: torch.device) -> "Translators":
        return Translators(self.weight.to(device), self.bias.to(device))
