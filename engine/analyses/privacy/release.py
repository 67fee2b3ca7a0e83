"""A release of a hidden state h. Utility, margins and inversion all use this one definition.

    code(h)    = quantise(project(h - center))
    release(h) = center + code(h) + noise

Quantisation and noise act on the model's own coordinates.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.privacy.calibration import Calibration
from engine.analyses.privacy.config import UNQUANTISED
from engine.core.cache import Cache, content_key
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
    project: Projection
    bits: int = UNQUANTISED
    largest: Vector | None = None  # The calibration maximum of each projected coordinate's size.
    deviation: Vector | None = None  # Of the noise.

    @property
    def levels(self) -> int:
        """On each side of zero."""
        return 2 ** (self.bits - 1) - 1

    @cached_property
    def step(self) -> Vector | None:
        return None if self.largest is None else self.largest.clamp(min=1e-20) / self.levels

    def quantise(self, projected: Rows) -> Rows:
        if self.step is None:
            return projected
        return (projected / self.step).round_().clamp_(-self.levels, self.levels).mul_(self.step)

    def code(self, states: Rows) -> Rows:
        return self.quantise(self.project(states))

    def __call__(self, states: Rows, generator: torch.Generator) -> Rows:
        released = self.code(states) + self.project.center
        if self.deviation is not None:
            released += self.deviation * torch.randn(states.shape, generator=generator).to(states)
        return released


def build_releases(
    settings: Sequence[Setting], calibration: Calibration, seed: int, cache: Cache
) -> dict[Setting, Release]:
    """Releases that differ only in bits or noise share one Projection."""

    def placed(tensor: Tensor) -> Tensor:
        return tensor.float().contiguous().to(calibration.device)

    projections = {}
    for setting in dict.fromkeys(setting.projected for setting in settings):
        statistics = calibration.statistics[setting.layer]
        projection = Projection(
            placed(statistics.center), complement=setting.subspace == "identity"
        )
        if setting.subspace != "full":
            read, write = statistics.bases(setting.subspace, setting.k, 1000 * seed + setting.draw)
            projection = replace(projection, read=placed(read.T), write=placed(write))
        projections[setting] = projection

    quantised = list(dict.fromkeys(s.projected for s in settings if s.bits != UNQUANTISED))

    def maxima() -> dict[str, Tensor]:
        found = torch.stack([torch.zeros_like(projections[s].center) for s in quantised])
        for states in calibration.released_states("Finding the quantiser's range"):
            for setting, largest in zip(quantised, found, strict=True):
                projected = projections[setting](states[calibration.layers.index(setting.layer)])
                torch.maximum(largest, projected.abs_().amax(0), out=largest)
        return {"largest": found}

    largest = {}
    if quantised:
        entry = cache.remember(content_key("range", calibration.key, quantised, seed), maxima)
        largest = dict(zip(quantised, placed(entry["largest"]), strict=True))
    releases = {}
    for setting in settings:
        deviation = calibration.statistics[setting.layer].noise_deviation(setting.noise_shape)
        releases[setting] = Release(
            projections[setting.projected],
            setting.bits,
            largest[setting.projected] if setting.bits != UNQUANTISED else None,
            placed(setting.noise * deviation) if setting.noise else None,
        )
    return releases
