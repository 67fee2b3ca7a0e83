"""A model's head: everything between its last hidden state and its logits."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from jaxtyping import Float, Int
from torch import Tensor

from engine.numerics.kernels import linear


@dataclass(frozen=True)
class Head:
    """logits = finish(norm(state) @ weight.T + bias), in float32.

    `norm` takes its statistics from the state that it is given. `finish` is any scale or soft cap.
    """

    norm: Callable[[Tensor], Tensor]
    weight: Float[Tensor, "vocabulary width"]
    bias: Float[Tensor, " vocabulary"]
    finish: Callable[[Tensor], Tensor]

    def __call__(self, states: Float[Tensor, "*batch width"]) -> Float[Tensor, "*batch vocabulary"]:
        return self.finish(linear(self.norm(states), self.weight, self.bias))

    def only(self, tokens: Int[Tensor, " token"]) -> "Head":
        """The same head for a part of the vocabulary."""
        return replace(self, weight=self.weight[tokens], bias=self.bias[tokens])
