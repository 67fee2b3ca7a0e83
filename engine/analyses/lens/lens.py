"""The tuned lens: logits at layer l = head(weight[l] @ state + bias[l]) (Belrose et al. 2023)."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from jaxtyping import Float
from torch import Tensor

from engine.core.errors import InputError
from engine.core.outcome import Context, StoredRun
from engine.core.saving import load_fitted, save_fitted
from engine.numerics.kernels import linear
from engine.paths import TOY

# Hidden states at each layer in order. The last layer is the head's input.
States = Float[Tensor, "layer token width"]


@dataclass(frozen=True, eq=False)
class Lens:
    """An affine translator for each layer, from its states to the head's input."""

    weight: Float[Tensor, "layer width width"] = field(repr=False)
    bias: Float[Tensor, "layer width"] = field(repr=False)
    first_layer: int = 0  # A language model's is -1, the embedding.
    model: str | None = None  # The name of the model that it was made for.

    @staticmethod
    def identity(n_layers: int, width: int, device: torch.device | str = "cpu") -> "Lens":
        weight = torch.eye(width, device=device).repeat(n_layers, 1, 1)
        return Lens(weight, weight.new_zeros(n_layers, width))

    @property
    def layers(self) -> range:
        return range(self.first_layer, self.first_layer + len(self.weight))

    def __call__(self, states: Float[Tensor, "*batch width"], layer: int) -> Tensor:
        """A layer's states, translated. The model's final norm and head give their logits."""
        if not self.first_layer and layer < 0:  # With no embedding, it counts from the end.
            layer += len(self.weight)
        if layer not in self.layers:
            raise InputError(f"This lens has layers {self.layers[0]} to {self.layers[-1]}.")
        index = self.layers.index(layer)
        return linear(states.float(), self.weight[index], self.bias[index]).to(states.dtype)

    def to(self, device: torch.device | str) -> "Lens":
        return replace(self, weight=self.weight.to(device), bias=self.bias.to(device))

    def tensors(self) -> dict[str, Tensor]:
        return {"weight": self.weight, "bias": self.bias}

    def save(self, folder: str | Path) -> None:
        """Write lens.safetensors and lens.json."""
        settings = {"first_layer": self.first_layer, "model": self.model}
        save_fitted(folder, "lens", self.tensors(), settings)

    @staticmethod
    def load(folder: str | Path) -> "Lens":
        tensors, settings = load_fitted(folder, "lens")
        return Lens(tensors["weight"], tensors["bias"], **settings)


def stored_lens(run: StoredRun, _: Context | None) -> Lens:
    saved, model = run.artifact("lens"), run.manifest["model"]
    if saved is None:
        raise run.lacks("its lens weights")
    return Lens(saved["weight"], saved["bias"], 0 if model == TOY else -1, model)
