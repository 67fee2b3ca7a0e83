"""Class-balanced L2 logistic regression, many fits at once, in CPU float64.

    f(b, w) = sum_i c_i log(1 + exp(-s_i (x_i w + b))) + l2 |w|^2 / 2

with s_i = +-1 and c_i = 1 / (2 n_class). f is strictly convex, so the solver does not matter:
a fit is accepted once the largest entry of its gradient is within the tolerance.

A design holds one row per parameter: ones for the intercept, then the centred columns. Centring
only moves the free intercept, and it keeps a column with a large mean from ruining the Hessian.
"""

import contextlib
import math
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor
from torch.nn.functional import logsigmoid

from engine.numerics.kernels import linear, scratch

WIDEST_FOR_NEWTON = 128
LBFGS_STEPS_PER_ITERATION = 10
STEPS_PER_RENEWAL = 16  # Of LBFGS, between passes in float64.
CURVATURE = 1 / 100  # A typical p (1 - p) at the solution, for scaling the steps of LBFGS.
# More axes are flattened where there are more examples, since each step then costs more.
FEWEST_AXES, MOST_AXES, EXAMPLES_PER_AXIS = 32, 160, 50
HISTORY = 10  # Steps that LBFGS remembers.
# The last Hessian serves for another step while each step cuts the gradient to this share.
GOOD_CONTRACTION = 0.05


@dataclass(frozen=True)
class Problem:
    """Fits that each have their own design, or share one (its first axis is then 1)."""

    design: Float[Tensor, "fit parameter example"]
    offset: Float[Tensor, "fit parameter"]  # The means taken out of the design's rows.
    signs: Float[Tensor, "fit example"]
    weights: Float[Tensor, "fit example"]
    penalty: Float[Tensor, " parameter"]
    workspace: Tensor  # Fresh memory for each Hessian would cost as much as its product.

    @staticmethod
    def balanced(
        design: Tensor, offset: Tensor, positive: Bool[Tensor, "fit example"], l2: float
    ) -> "Problem":
        n_positive = positive.sum(1, keepdim=True).double()
        weights = 0.5 / torch.where(positive, n_positive, positive.shape[1] - n_positive)
        penalty = torch.full(design.shape[1:2], l2, dtype=torch.float64)
        penalty[0] = 0
        together = len(positive) if len(penalty) - 1 <= WIDEST_FOR_NEWTON else 1
        workspace = scratch(together * design[0].numel())
        return Problem(design, offset, positive.double() * 2 - 1, weights, penalty, workspace)

    def narrowed(self, width: int) -> "Problem":
        """The same fits on the first `width` parameters."""
        design, offset = self.design[:, :width], self.offset[:, :width]
        return replace(self, design=design, offset=offset, penalty=self.penalty[:width])

    def only(self, fits: Tensor | slice) -> "Problem":
        own = fits if len(self.design) > 1 else slice(None)
        parts = (self.design[own], self.offset[own], self.signs[fits], self.weights[fits])
        return Problem(*parts, self.penalty, self.workspace)

    def margins(self, point: Float[Tensor, "fit parameter"]) -> Float[Tensor, "fit example"]:
        return logits(point, self.design).mul_(self.signs)

    def objective(self, point: Tensor, margins: Tensor) -> Float[Tensor, " fit"]:
        return point.square() @ self.penalty / 2 - logsigmoid(margins).mul_(self.weights).sum(1)

    def gradient(self, point: Tensor, pull: Tensor) -> Float[Tensor, "fit parameter"]:
        """The objective's gradient. `pull` is each example's weight times P(its wrong class)."""
        return self.penalty * point - logits(pull * self.signs, self.design.mT)

    def hessian(self, curvature: Float[Tensor, "fit example"]) -> Tensor:
        shape = (len(curvature), *self.design.shape[1:])
        weighted = self.workspace[: math.prod(shape)].view(shape)
        hessian = torch.mul(self.design, curvature[:, None], out=weighted) @ self.design.mT
        # The relative ridge keeps duplicate columns of a large scale factorisable.
        hessian.diagonal(dim1=1, dim2=2).mul_(1 + 1e-13).add_(self.penalty)
        return hessian

    def size(self, gradient: Tensor) -> Float[Tensor, " fit"]:
        """The largest gradient entry, as it is for the columns before centring."""
        return gradient.addcmul(self.offset, gradient[:, :1]).abs_().amax(1)


@dataclass(frozen=True)
class Solution:
    point: Float[Tensor, "fit parameter"]
    gradient_size: Float[Tensor, " fit"]
    iterations: Int[Tensor, " fit"]


def logits(point: Float[Tensor, "fit a"], design: Float[Tensor, "fit a b"]) -> Tensor:
    return point @ design[0] if len(design) == 1 else torch.bmm(point[:, None], design)[:, 0]


def solve(
    problem: Problem, tolerance: float, max_iter: int, start: Tensor | None = None
) -> Solution:
    """Minimise every fit. The caller compares `gradient_size` with the tolerance."""
    n_fits, width = len(problem.signs), len(problem.penalty)
    point = problem.penalty.new_zeros(n_fits, width) if start is None else start
    if width - 1 <= WIDEST_FOR_NEWTON:
        return _newton(problem, point, tolerance, max_iter)
    point, steps = _lbfgs(problem, point, tolerance, max_iter * LBFGS_STEPS_PER_ITERATION)
    # Newton returns at once where LBFGS got there, and finishes the ill-conditioned rest.
    ends = [
        _newton(problem.only(slice(fit, fit + 1)), point[fit : fit + 1], tolerance, max_iter)
        for fit in range(n_fits)
    ]
    return Solution(
        torch.cat([end.point for end in ends]),
        torch.cat([end.gradient_size for end in ends]),
        torch.cat([end.iterations for end in ends]) + steps,
    )


def _newton(problem: Problem, point: Tensor, tolerance: float, max_iter: int) -> Solution:
    margins = problem.margins(point)
    iterations = torch.zeros(len(point), dtype=torch.int64)
    previous = torch.zeros(len(point), dtype=torch.float64)
    value = None  # The objective at `point`, where the last line search left it.
    for done in range(max_iter + 1):
        miss = margins.neg().sigmoid_()
        pull = miss * problem.weights
        gradient = problem.gradient(point, pull)
        size = problem.size(gradient)
        active = size > tolerance
        n_active = int(active.sum())
        if n_active == 0 or done == max_iter:
            break
        if n_active <= len(point) // 3:  # Go on with the stragglers alone.
            rest = _newton(problem.only(active), point[active], tolerance, max_iter - done)
            point[active], size[active] = rest.point, rest.gradient_size
            iterations[active] += rest.iterations
            break
        if (size > (GOOD_CONTRACTION * previous).clamp_(min=tolerance)).any():
            hessian = problem.hessian(pull.addcmul_(pull, miss, value=-1))
            factor = torch.linalg.cholesky_ex(hessian).L
        step = torch.cholesky_solve(-gradient[..., None], factor)[..., 0]
        step = step.nan_to_num_(0, 0, 0).mul_(active[:, None])
        change = problem.margins(step)
        # The loss has |f'''| <= f'', so a step that moves no margin by more than 1 always
        # descends. That spares most line searches, and all those too fine for float64.
        if change.abs().amax() > 1:
            before = problem.objective(point, margins) if value is None else value
            slope = (gradient * step).sum(1)
            length, value = _backtrack(problem, point, margins, step, change, slope, before)
            step, change = step * length, change.mul_(length)
        else:
            value = None
        point = point + step
        margins += change
        previous = size
        iterations += active
    return Solution(point, size, iterations)


def _backtrack(
    problem: Problem,
    point: Tensor,
    margins: Tensor,
    step: Tensor,
    change: Tensor,
    slope: Tensor,
    before: Tensor,
) -> tuple[Float[Tensor, "fit 1"], Float[Tensor, " fit"]]:
    """Each step's length, halved until it meets Armijo's condition, and the objective there."""
    length = torch.ones(len(point), 1, dtype=torch.float64)
    reach = change.abs().amax(1)
    while True:
        after = problem.objective(point.addcmul(length, step), margins.addcmul(length, change))
        too_long = (reach * length[:, 0] > 1) & ~(after <= before + 1e-4 * length[:, 0] * slope)
        if not too_long.any():
            return length, after
        length[too_long] /= 2


class _Tracker:
    """Margins and gradients as float32 corrections to float64 ones, on a design that fits share.

    A pass over the design is bound by memory, so this is several times cheaper. The rounding is
    relative to the correction, which shrinks as the exact values are renewed.
    """

    def __init__(self, problem: Problem, start: Tensor, scale: Float[Tensor, " parameter"]) -> None:
        self._problem, self._scale = problem, scale
        self.design = torch.empty(problem.design.shape[1:], dtype=torch.float32)
        for rows, source, factors in zip(
            *(x.split(64) for x in (self.design, problem.design[0], scale)), strict=True
        ):
            rows.copy_(source * factors[:, None])
        self.renew(start)

    def renew(self, point: Tensor) -> float:
        """Recompute the margins and the gradient in float64. Returns the gradient's size."""
        problem = self._problem
        self._point, self._margins = point.clone(), problem.margins(point)
        self._pull = self._margins.neg().sigmoid_().mul_(problem.weights)
        self._gradient = problem.gradient(point, self._pull)
        return float(problem.size(self._gradient).max())

    def near(self, point: Tensor) -> tuple[Tensor, Tensor]:
        problem, step = self._problem, point - self._point
        margins = self._margins + problem.signs * linear(
            (step / self._scale).float(), self.design.T
        )
        change = margins.neg().sigmoid_().mul_(problem.weights).sub_(self._pull).mul_(problem.signs)
        pushed = linear(self.design, change.float()).T / self._scale
        return margins, self._gradient + problem.penalty * step - pushed


def _steepest_axes(
    design: Float[Tensor, "parameter example"], penalty: float
) -> tuple[Float[Tensor, "parameter axis"], Float[Tensor, " axis"]]:
    """A design's leading principal axes, and the factors that make them as flat as the last.

    Neurons are correlated, so a few directions are far steeper than the rest and slow LBFGS down.
    """
    generator = torch.Generator().manual_seed(0)
    count = min(max(FEWEST_AXES, design.shape[1] // EXAMPLES_PER_AXIS), MOST_AXES, *design.shape)
    axes = torch.randn(len(design), count, generator=generator, dtype=design.dtype)
    for _ in range(2):
        axes = torch.linalg.qr(linear(design, linear(axes.T, design.T))).Q
    along = linear(axes.T, design.T).double()
    variances, rotation = torch.linalg.eigh(along @ along.T / design.shape[1])
    curvatures = variances.clamp(min=0) * CURVATURE + penalty
    return axes.double() @ rotation, (curvatures[0] / curvatures).sqrt()


def _lbfgs(problem: Problem, start: Tensor, tolerance: float, max_steps: int) -> tuple[Tensor, int]:
    """Minimise the sum of the fits, so that those with one design share each pass over it."""
    variance = torch.linalg.vector_norm(problem.design, dim=2).square() / problem.design.shape[2]
    scale = (variance * CURVATURE + problem.penalty).rsqrt()
    scaled = torch.zeros_like(start)
    optimizer = torch.optim.LBFGS(
        [scaled],
        max_iter=STEPS_PER_RENEWAL,
        max_eval=3 * STEPS_PER_RENEWAL,
        history_size=HISTORY,
        tolerance_grad=0,
        tolerance_change=0,
        line_search_fn="strong_wolfe",
    )
    tracker = _Tracker(problem, start, scale[0])
    axes, shrink = _steepest_axes(tracker.design, float((problem.penalty * scale**2).mean()))

    def flatten(vector: Float[Tensor, "fit parameter"]) -> Tensor:
        return torch.addmm(vector, (vector @ axes) * (shrink - 1), axes.T)

    def current() -> Tensor:
        return start + flatten(scaled) * scale

    gain = 1e12  # Torch drops curvature pairs below an absolute 1e-10.

    def evaluate() -> Tensor:
        point = current()
        margins, gradient = tracker.near(point)
        if problem.size(gradient).max() <= tolerance and tracker.renew(point) <= tolerance:
            raise StopIteration
        scaled.grad = flatten(gain * gradient * scale)
        return gain * problem.objective(point, margins).sum()

    with contextlib.suppress(StopIteration):
        for _ in range(0, max_steps, STEPS_PER_RENEWAL):  # The optimizer keeps its history.
            before = scaled.clone()
            optimizer.step(evaluate)
            if torch.equal(before, scaled):
                break
            tracker.renew(current())
    return current(), optimizer.state[scaled].get("n_iter", 0)
