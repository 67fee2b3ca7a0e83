"""What all the fits of one sweep share."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxtyping import Bool, Float
from torch import Tensor

from engine.analyses.probes.fit.columns import Columns, Design
from engine.analyses.probes.fit.logistic import Problem, Solution, solve
from engine.analyses.probes.fit.split import Split
from engine.analyses.probes.results import FitSettings


@dataclass(frozen=True)
class Task:
    """A checked matrix, its labels and its split."""

    features: Float[Tensor, "example feature"]
    members: Bool[Tensor, "label example"]
    labels: Sequence[tuple[int, int | None]]  # Each one's value, and that of its only rival.
    split: Split
    settings: FitSettings

    def columns(self, supports: Tensor) -> Columns:
        standardize = self.settings.preprocess == "standardize"
        return Columns(self.features, self.split, supports, standardize)

    def problem(self, design: Design, positive: Bool[Tensor, "fit train"]) -> Problem:
        return Problem.balanced(design.train, design.offset, positive, self.settings.l2_strength)

    def solve(self, problem: Problem, start: Tensor | None = None) -> Solution:
        return solve(problem, self.settings.gradient_tolerance, self.settings.max_iter, start)
