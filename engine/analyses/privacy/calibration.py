"""What the calibration text says about each layer, and the subspaces that follow from it.

With g the gradient of the next-token loss at the last token's state, C = mean(g g^T) says which
directions move the prediction. S is the covariance of the states. Both are summed in float64.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.windows import Windows
from engine.core.cache import content_key
from engine.core.outcome import Context
from engine.model.gradients import loss_gradients
from engine.model.model import Model
from engine.numerics.moments import Matrix, Moments, Spectrum

BATCH_TOKENS = 1024


@dataclass(frozen=True)
class Statistics:
    """What calibration found at one layer, in float64 on the CPU."""

    center: Float[Tensor, " width"]  # The mean state, or zero under the raw protocol.
    covariance: Matrix  # Without the first position of a sequence, whose state is an outlier.
    fisher: Matrix

    @cached_property
    def gradient_spectrum(self) -> Spectrum:
        return Spectrum.of(self.fisher)

    @cached_property
    def state_spectrum(self) -> Spectrum:
        return Spectrum.of(self.covariance)

    @cached_property
    def _fisher_weighted(self) -> tuple[Matrix, Matrix]:
        """S^-1/2 V and S^1/2 V, with V the eigenvectors of S^1/2 C S^1/2, largest first."""
        floor = 1e-8 * float(self.state_spectrum.values.max())
        root = self.state_spectrum.power(0.5, floor)
        directions = Spectrum.of(root @ self.fisher @ root).largest(len(root))
        return self.state_spectrum.power(-0.5, floor) @ directions, root @ directions

    def bases(self, subspace: str, k: int, seed: int) -> tuple[Tensor, Tensor]:
        """A and B, each [width, k], such that x A B^T is the part of a row x that is picked out."""
        if subspace == "fisher":
            return self._fisher_weighted[0][:, :k], self._fisher_weighted[1][:, :k]
        if subspace == "random":  # Drawn a direction at a time, so a larger k extends a smaller.
            width, generator = len(self.center), torch.Generator().manual_seed(seed)
            gaussian = torch.randn(width, width, generator=generator, dtype=torch.float64)
            basis = torch.linalg.qr(gaussian[:k].T).Q
        elif subspace == "pca":
            basis = self.state_spectrum.largest(k)
        else:
            basis = self.gradient_spectrum.largest(k)
        return basis, basis

    def noise_deviation(self, shape: str) -> Float[Tensor, " width"]:
        """The noise's deviation per coordinate at level 1, which has the states' total variance."""
        weight = self.fisher.diagonal()
        variance = 1 / weight.clamp(min=1e-6 * float(weight.mean()) + 1e-300)
        variance = variance if shape == "fisher" else torch.ones_like(weight)
        return (variance / variance.sum() * self.covariance.trace()).sqrt()


class Calibration:
    """The states and gradients of the calibration windows, a cached batch at a time."""

    def __init__(
        self,
        model: Model,
        windows: Windows,
        layers: Sequence[int],
        centered: bool,
        context: Context,
    ) -> None:
        self.layers, self.device, self.centered = list(layers), model.device, centered
        self._model, self._cache, self._progress = model, context.cache, context.progress
        self._parts = windows.split(BATCH_TOKENS)
        self.key = content_key("calibration", model.key, windows.tokens, self.layers, centered)
        found = context.cache.remember(self.key, self._moments)
        centers = found["mean"] if centered else torch.zeros_like(found["mean"])
        self.statistics = {
            layer: Statistics(centers[n], found["covariance"][n], found["fisher"][n])
            for n, layer in enumerate(layers)
        }

    def released_states(self, stage: str) -> Iterator[Float[Tensor, "layer token width"]]:
        """The states at every position that the protocol releases."""
        for batch, entry in self._passes(stage):
            yield batch.select(entry["states"]).to(self.device)

    def _passes(self, stage: str) -> Iterator[tuple[Batch, dict[str, Tensor]]]:
        self._progress.stage(stage, len(self._parts))
        for part in self._parts:
            batch = Batch.of(self._model, part.inputs, bos=self.centered)
            key = content_key("gradients", self._model.key, part.tokens, self.layers, self.centered)
            yield batch, self._cache.remember(key, partial(self._read, batch, part.targets[:, -1]))
            self._progress.advance()

    def _read(self, batch: Batch, targets: Int[Tensor, " row"]) -> dict[str, Tensor]:
        """Each layer's states, and the gradient of -log p(target) at each row's last state."""
        last, points = batch.only_last(), [("resid_post", layer) for layer in self.layers]
        states, gradients = loss_gradients(self._model, batch.ids, last.mask, targets, points)
        return {"states": torch.stack(states), "gradients": last.select(torch.stack(gradients))}

    def _moments(self) -> dict[str, Tensor]:
        of_states = [Moments() for _ in self.layers]
        of_gradients = [Moments() for _ in self.layers]
        for batch, entry in self._passes("Calibrating"):
            states = batch.without_first().select(entry["states"])
            for n in range(len(self.layers)):
                of_states[n].add(states[n].cpu().double())
                of_gradients[n].add(entry["gradients"][n].cpu().double())
        return {
            "mean": torch.stack([m.mean for m in of_states]),
            "covariance": torch.stack([m.covariance for m in of_states]),
            "fisher": torch.stack([m.covariance.addr(m.mean, m.mean) for m in of_gradients]),
        }
