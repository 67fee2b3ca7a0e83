"""A release of a hidden state h. Utility, margins and inversion all use this one definition.

    code(h)    = quantise(project(h - center))
    release(h) = center + code(h) + noise

Quantisation and noise act on the model's own coordinates.
"""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.privacy.config import UNQUANTISED
from engine.core.saving import load_fitted, save_fitted
from engine.numerics.kernels import linear

Rows = Float[Tensor, "*batch width"]
Vector = Float[Tensor, " width"]


class Setting(NamedTuple):
    """A point of the grid, as the tables name it. `full` has k = width."""

    layer: int
    subspace: str
    k: int
    draw: int = 0
    bits: int = UNQUANTISED
    noise: float = 0.0
    noise_shape: str = "none"

    @property
    def quiet(self) -> "Setting":
        return self._replace(noise=0.0, noise_shape="none")

    @property
    def projected(self) -> "Setting":
        return self.quiet._replace(bits=UNQUANTISED)


@dataclass(frozen=True, eq=False)
class Projection:
    center: Vector
    read: Float[Tensor, "k width"] | None = None  # None keeps everything.
    write: Float[Tensor, "width k"] | None = None
    complement: bool = False

    def __call__(self, states: Rows) -> Rows:
        centred = states - self.center
        if self.read is None or self.write is None:
            return centred
        picked = linear(linear(centred, self.read), self.write)
        return centred.sub_(picked) if self.complement else picked

    @property
    def rank(self) -> int:
        k = len(self.center if self.read is None else self.read)
        return len(self.center) - k if self.complement else k


@dataclass(frozen=True, eq=False)
class Release:
    """What is sent in place of one layer's states. Call it on them."""

    setting: Setting  # Its layer, and its name in a frontier's tables.
    project: Projection = field(repr=False)
    # The calibration maximum of each projected coordinate's size.
    largest: Vector | None = field(default=None, repr=False)
    deviation: Vector | None = field(default=None, repr=False)  # Of the noise.

    @staticmethod
    def clean(layer: int, width: int) -> "Release":
        """The release that changes nothing."""
        return Release(Setting(layer, "full", width), Projection(torch.zeros(width)))

    @property
    def levels(self) -> int:
        """How many levels the quantiser has on each side of zero."""
        return 2 ** (self.setting.bits - 1) - 1

    @cached_property
    def step(self) -> Vector | None:
        return None if self.largest is None else self.largest.clamp(min=1e-20) / self.levels

    def quantise(self, projected: Rows) -> Rows:
        if self.step is None:
            return projected
        return (projected / self.step).round_().clamp_(-self.levels, self.levels).mul_(self.step)

    def code(self, states: Rows) -> Rows:
        """The release less its center, before any noise."""
        return self.quantise(self.project(states))

    def __call__(self, states: Rows, generator: torch.Generator | None = None) -> Rows:
        """The released states, in their own dtype. With no generator, noise is new each time."""
        released = self.code(states.float()) + self.project.center
        if self.deviation is not None:
            if generator is None:
                generator = torch.Generator()
                generator.seed()
            noise = torch.randn(states.shape, generator=generator, device=generator.device)
            released += self.deviation * noise.to(released)
        return released.to(states.dtype)

    def tensors(self) -> dict[str, Tensor]:
        project = self.project
        named = {"center": project.center, "read": project.read, "write": project.write}
        named |= {"largest": self.largest, "deviation": self.deviation}
        return {name: tensor for name, tensor in named.items() if tensor is not None}

    def to(self, device: torch.device | str) -> "Release":
        return Release.of(self.setting, {name: x.to(device) for name, x in self.tensors().items()})

    def save(self, folder: str | Path) -> None:
        """Write release.safetensors and release.json."""
        save_fitted(folder, "release", self.tensors(), self.setting._asdict())

    @staticmethod
    def load(folder: str | Path) -> "Release":
        tensors, settings = load_fitted(folder, "release")
        return Release.of(Setting(**settings), tensors)

    @staticmethod
    def of(setting: Setting, tensors: dict[str, Tensor]) -> "Release":
        """The release with these `tensors`."""
        complement = setting.subspace == "identity"
        project = Projection(
            tensors["center"], tensors.get("read"), tensors.get("write"), complement
        )
        return Release(setting, project, tensors.get("largest"), tensors.get("deviation"))
