"""The built-in `toy` model: a 6 -> 10 (ReLU) x 4 -> 4 softmax classifier, trained on the spot.

The class is 2 * (x0 and x1 differ in sign) + ((x2, x3) lies outside a ring); x4 and x5 are noise.
"""

import math
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.functional import cross_entropy, linear

SIZES = (6, 10, 10, 10, 10, 4)
TRAINING_EXAMPLES, STEPS = 2048, 600


def examples(n: int, generator: torch.Generator) -> tuple[Tensor, Int[Tensor, " example"]]:
    x = 2 * torch.rand(n, SIZES[0], generator=generator) - 1
    outside = x[:, 2:4].square().sum(1) > 2 / math.pi  # The radius that halves the square.
    return x, 2 * (x[:, 0] * x[:, 1] < 0) + outside


@dataclass(frozen=True)
class Classifier:
    layers: list[tuple[Tensor, Tensor]]

    def states(self, x: Tensor) -> Float[Tensor, "layer example width"]:
        found = [x]
        for weight, bias in self.layers[:-1]:
            found.append(linear(found[-1], weight, bias).relu())
        return torch.stack(found[1:])

    def head(self, states: Tensor) -> Tensor:
        return linear(states, *self.layers[-1])

    def __call__(self, x: Tensor) -> Tensor:
        return self.head(self.states(x)[-1])


@torch.enable_grad()
def trained_classifier(generator: torch.Generator) -> Classifier:
    layers = [
        (torch.randn(out, n_in, generator=generator) * (2 / n_in) ** 0.5, torch.full((out,), 0.1))
        for n_in, out in zip(SIZES, SIZES[1:], strict=False)
    ]
    parameters = [part.requires_grad_() for layer in layers for part in layer]
    model, optimizer = Classifier(layers), torch.optim.Adam(parameters, lr=0.01)
    x, y = examples(TRAINING_EXAMPLES, generator)
    for _ in range(STEPS):
        optimizer.zero_grad()
        cross_entropy(model(x), y).backward()
        optimizer.step()
    return Classifier([(weight.detach(), bias.detach()) for weight, bias in layers])
