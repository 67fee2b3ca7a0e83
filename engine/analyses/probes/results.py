"""Settings and results of probe fits. Every tensor is on the CPU; floats are float64."""

from dataclasses import dataclass

from jaxtyping import Bool, Float, Int
from pydantic import Field
from torch import Tensor

from engine.analyses.probes.config import Fitting
from engine.analyses.probes.fit.metrics import Metrics


class FitSettings(Fitting):
    """What every fit of a sweep shares."""

    seed: int = Field(default=0, ge=0, lt=2**63)
    gradient_tolerance: float = Field(default=1e-7, gt=0)
    max_iter: int = Field(default=100, ge=1)


@dataclass(frozen=True)
class Classes:
    """The two labels and their realised counts. `negative_label` is None for "all the rest"."""

    positive_label: int
    negative_label: int | None
    train_positive: int
    train_negative: int
    test_positive: int
    test_negative: int


@dataclass(frozen=True)
class ProbeFit:
    """One fitted probe.

    logit = (x[selected_features] - preprocess_mean) / preprocess_scale @ coefficients + intercept
    """

    feature_scores: Float[Tensor, " feature"]
    selected_features: Int[Tensor, " k"]
    coefficients: Float[Tensor, " k"]
    intercept: float
    preprocess_mean: Float[Tensor, " k"]
    preprocess_scale: Float[Tensor, " k"]
    constant_features: Bool[Tensor, " k"]
    train_indices: Int[Tensor, " train"]
    test_indices: Int[Tensor, " test"]
    classes: Classes
    metrics: Metrics[float]
    objective: float
    gradient_inf_norm: float
    iterations: int
    settings: FitSettings

    @property
    def k(self) -> int:
        return len(self.selected_features)

    @property
    def converged(self) -> bool:
        return self.gradient_inf_norm <= self.settings.gradient_tolerance


@dataclass(frozen=True)
class Control(Metrics[Tensor]):
    """One control's raw distribution at one k: an entry for each repeat that converged."""

    repeats: Int[Tensor, " repeat"]
    supports: Int[Tensor, "repeat k"]


@dataclass(frozen=True)
class Rejection:
    """A control fit that did not converge."""

    arm: str
    k: int
    repeat: int
    support: Int[Tensor, " k"]
    gradient_inf_norm: float


@dataclass(frozen=True)
class Sweep:
    """Probes and controls on one split, aligned with `ks`."""

    ks: tuple[int, ...]
    results: tuple[ProbeFit, ...]
    random_coordinate_controls: tuple[Control, ...]
    label_shuffle_controls: tuple[Control, ...]
    rejections: tuple[Rejection, ...]
    dense: ProbeFit | None

    @property
    def main_fits(self) -> tuple[ProbeFit, ...]:
        """The fits that are not controls."""
        return (*self.results, self.dense) if self.dense else self.results
