"""Building releases from what calibration found."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from engine.analyses.privacy.calibration import Calibration, Statistics
from engine.analyses.privacy.config import UNQUANTISED
from engine.analyses.privacy.release import Projection, Release, Setting, Vector
from engine.core.cache import Cache, content_key


def build_releases(
    settings: Sequence[Setting], calibration: Calibration, seed: int, cache: Cache
) -> dict[Setting, Release]:
    """Each setting's release. Those that differ only in bits or noise share one Projection."""
    statistics, device = calibration.statistics, calibration.device
    projections = {
        setting: projection_of(setting, statistics[setting.layer], seed, device)
        for setting in dict.fromkeys(setting.projected for setting in settings)
    }
    quantised = {s.projected: projections[s.projected] for s in settings if s.bits != UNQUANTISED}
    ranges: dict[Setting, Vector] = {}
    if quantised:
        key = content_key("range", calibration.key, list(quantised), seed)
        found = cache.remember(key, lambda: {"largest": _ranges(quantised, calibration)})
        ranges = dict(zip(quantised, found["largest"], strict=True))
    return {
        s: release_of(s, projections[s.projected], statistics[s.layer], ranges) for s in settings
    }


def projection_of(
    setting: Setting, statistics: Statistics, seed: int, device: torch.device
) -> Projection:
    center = statistics.center.float().to(device)
    if setting.subspace == "full":
        return Projection(center)
    read, write = statistics.bases(setting.subspace, setting.k, 1000 * seed + setting.draw)
    return Projection(
        center,
        read.T.to(center).contiguous(),
        write.to(center).contiguous(),
        complement=setting.subspace == "identity",
    )


def release_of(
    setting: Setting, project: Projection, statistics: Statistics, ranges: Mapping[Setting, Vector]
) -> Release:
    """A projection with its quantiser and noise. `ranges` are by setting, less bits and noise."""
    largest = deviation = None
    if setting.bits != UNQUANTISED:
        largest = ranges[setting.projected].to(project.center)
    if setting.noise:
        deviation = setting.noise * statistics.noise_deviation(setting.noise_shape)
        deviation = deviation.to(project.center)
    return Release(setting, project, largest, deviation)


def _ranges(projections: dict[Setting, Projection], calibration: Calibration) -> Tensor:
    """For each projection, the largest size of each coordinate on the calibration text."""
    found = torch.stack([torch.zeros_like(project.center) for project in projections.values()])
    for states in calibration.released_states("Finding the quantiser's range"):
        for (setting, project), largest in zip(projections.items(), found, strict=True):
            projected = project(states[calibration.layers.index(setting.layer)])
            torch.maximum(largest, projected.abs_().amax(0), out=largest)
    return found
