"""A frontier's calibration as it is stored, and the releases that follow from it."""

from collections.abc import Iterable
from dataclasses import fields
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, validate_call
from torch import Tensor

from engine.analyses.privacy.building import build_releases, projection_of, release_of
from engine.analyses.privacy.calibration import Calibration, Statistics
from engine.analyses.privacy.config import UNQUANTISED, Bits, FrontierConfig, NoiseShape, Subspace
from engine.analyses.privacy.release import Release, Setting
from engine.analyses.privacy.study import LEARNED, prepare
from engine.core.errors import InputError
from engine.core.fields import layer_name
from engine.core.outcome import Context, StoredRun

ARTIFACT = "calibration"
SAME_SPECTRUM = 0.01  # Of the gradients' total energy.


def calibration_tensors(calibration: Calibration, releases: Iterable[Release]) -> dict[str, Tensor]:
    """Each layer's statistics, and the range of each quantiser among some releases."""
    tensors = {
        f"{part.name}.{layer}": getattr(statistics, part.name).clone()
        for layer, statistics in calibration.statistics.items()
        for part in fields(Statistics)
    }
    for release in releases:
        if release.largest is not None:
            tensors[_range_name(release.setting)] = release.largest.clone()
    return tensors


def _range_name(setting: Setting) -> str:
    return f"largest.{setting.layer}.{setting.subspace}.{setting.k}.{setting.draw}"


class StoredReleases:
    """Gives any release at a stored frontier's layers, whether or not it was in its grid.

    With a context, the corpus is read again for what the run did not store.
    """

    def __init__(self, run: StoredRun, context: Context | None) -> None:
        self._run, self._context = run, context
        self._config = FrontierConfig(**run.manifest["config"])
        self._saved = run.artifact(ARTIFACT) or {}
        self._statistics: dict[int, Statistics] = {}  # Kept for their eigenvectors.
        self.layers = sorted(set(run.tables["frontier_points"]["layer"].tolist()))
        self.width = int(run.tables["frontier_data"]["d_model"].item())
        self.n_random = self._config.n_random

    @validate_call
    def __call__(
        self,
        *,
        layer: int | None = None,
        subspace: Subspace = "full",
        k: PositiveInt | None = None,
        draw: NonNegativeInt = 0,
        bits: Bits = UNQUANTISED,
        noise: NonNegativeFloat = 0,
        noise_shape: NoiseShape | Literal["none"] = "isotropic",
    ) -> Release:
        """The release with these columns of `frontier_points`. One layer needs no naming."""
        if layer is None and len(self.layers) > 1:
            raise InputError(f"Name one of the layers {self.layers}.", "layer")
        if k is None and subspace != "full":
            raise InputError(f"Give the rank of the {subspace} subspace.", "k")
        if noise and noise_shape == "none":
            raise InputError("Noise is isotropic or fisher.", "noise_shape")
        layer = self.layers[0] if layer is None else layer
        shape = noise_shape if noise else "none"
        return self.of(Setting(layer, subspace, k or self.width, draw, bits, noise, shape))

    def of(self, setting: Setting) -> Release:
        """A setting's release, on the CPU."""
        self._require_defined(setting)
        if setting == Setting(setting.layer, "full", self.width) and self._context:
            return Release.clean(setting.layer, self.width)
        largest = self._saved.get(_range_name(setting))
        if not self._saved or (largest is None and setting.bits != UNQUANTISED):
            return self._recalibrated(setting).to("cpu")
        if setting.layer not in self._statistics:
            parts = (self._saved[f"{part.name}.{setting.layer}"] for part in fields(Statistics))
            self._statistics[setting.layer] = Statistics(*parts)
        statistics = self._statistics[setting.layer]
        project = projection_of(setting, statistics, self._config.seed, torch.device("cpu"))
        ranges = {} if largest is None else {setting.projected: largest}
        return release_of(setting, project, statistics, ranges)

    def _require_defined(self, setting: Setting) -> None:
        if setting.layer not in self.layers:
            message = f"{self._run.id} was not calibrated at layer {layer_name(setting.layer)}."
            raise InputError(message, "layer")
        if setting.k > self.width or (setting.subspace == "full" and setting.k != self.width):
            message = f"k is at most the width, {self.width}, and the full state has all of it."
            raise InputError(message, "k")
        if setting.subspace in LEARNED and self._config.n_calibration < setting.k < self.width:
            message = f"{self._run.id} has only {self._config.n_calibration} gradients."
            raise InputError(message, "k")

    def _recalibrated(self, setting: Setting) -> Release:
        if self._context is None:
            if self._saved:
                raise InputError(
                    f"{self._run.id} did not quantise {setting.subspace} at k = {setting.k}, so "
                    "it has no range for that. Run a frontier with it in the grid."
                )
            raise self._run.lacks("its releases")
        seed, cache = self._config.seed, self._context.cache
        return build_releases([setting], self._calibration, seed, cache)[setting]

    @cached_property
    def _calibration(self) -> Calibration:
        """The run's calibration again, shown to have the gradient spectrum that it stored."""
        assert self._context
        study = prepare(self._config, self._context)
        self._run.require_same_data(study.origin, "frontier")
        for layer, stored in self._run.tables["frontier_spectrum"].groupby("layer"):
            values = study.calibration.statistics[layer].gradient_spectrum.values.numpy()
            if np.abs(np.sort(stored["eigenvalue"]) - values).sum() > SAME_SPECTRUM * values.sum():
                raise self._run.lacks("its releases, and calibrating again gives other ones")
        return study.calibration
