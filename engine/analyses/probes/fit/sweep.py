"""Sparse probes, their controls and the dense ceiling, on a split that is already made.

Each arm picks coordinates and fits the same classifier on training rows, then meets the true test
labels:

    probe               the k that the selector chooses
    random_coordinates  k coordinates drawn without replacement
    shuffled_labels     training labels permuted before both selection and fitting
    dense               every coordinate

A control repeat is one draw for all k: its support at a larger k extends its support at k.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.analyses.probes.fit.columns import Columns, Design
from engine.analyses.probes.fit.logistic import WIDEST_FOR_NEWTON, Problem, Solution, logits, solve
from engine.analyses.probes.fit.metrics import METRICS, binary_metrics, one_fit
from engine.analyses.probes.fit.selectors import Choice, select
from engine.analyses.probes.fit.split import Split
from engine.analyses.probes.results import Classes, Control, FitSettings, ProbeFit, Rejection, Sweep

BATCH_ELEMENTS = 2**20  # Of one batch of designs: about what the processor's cache holds.


@dataclass(frozen=True)
class Plan:
    """The fits to make for each positive label."""

    ks: tuple[int, ...]
    n_random_subsets: int = 0
    n_label_shuffles: int = 0
    dense: bool = False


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


def sweep_labels(task: Task, plan: Plan) -> list[Sweep]:
    """Sweep each label against the rest. Every label meets the same random draws."""
    n_train, width, seed = len(task.split.train), task.features.shape[1], task.settings.seed
    subsets = _permutations(plan.n_random_subsets, width, seed + 1)[:, : plan.ks[-1]]
    truths = task.members[:, task.split.train]
    shuffled = truths[:, _permutations(plan.n_label_shuffles, n_train, seed + 2)]
    labellings = torch.cat([truths[:, None], shuffled], dim=1)
    scores, choices = select(
        task.features, task.split.train, labellings.flatten(0, 1), plan.ks, task.settings.selector
    )
    scores = scores[:: labellings.shape[1]].clone()
    columns = task.columns(torch.cat([subsets.flatten(), *(c.supports.flatten() for c in choices)]))
    sweeps = []
    for label, labelling in enumerate(labellings):
        own = slice(label * len(labelling), (label + 1) * len(labelling))
        chosen = [Choice(ks, supports[own]) for ks, supports in choices]
        sweeps.append(_sweep(task, columns, label, scores[label], labelling, chosen, subsets))
    del columns
    if not plan.dense:
        return sweeps
    ceilings = zip(sweeps, dense_probes(task, scores), strict=True)
    return [replace(sweep, dense=ceiling) for sweep, ceiling in ceilings]


def dense_probes(
    task: Task, scores: Float[Tensor, "label feature"] | None = None
) -> list[ProbeFit]:
    everything = torch.arange(task.features.shape[1])
    scores = torch.zeros(len(task.labels), len(everything)) if scores is None else scores
    wanted = [(label, len(everything), own) for label, own in enumerate(scores)]
    return list(_probes(task, task.columns(everything), everything, wanted))


def _sweep(
    task: Task,
    columns: Columns,
    label: int,
    scores: Float[Tensor, " feature"],
    labelling: Bool[Tensor, "labelling train"],
    choices: list[Choice],
    subsets: Int[Tensor, "draw widest"],
) -> Sweep:
    """The first labelling is the true one."""
    positive = torch.cat([labelling[0].expand(len(subsets), -1), labelling[1:]])
    probes: list[ProbeFit] = []
    controls: tuple[list[Control], list[Control]] = ([], [])
    rejections: list[Rejection] = []
    arms = {"random_coordinates": slice(len(subsets)), "shuffled_labels": slice(len(subsets), None)}
    for ks, supports in choices:
        for some in _batches_of_ks(ks, len(task.split.train)):
            wanted = [(label, k, scores) for k in some]
            probes += _probes(task, columns, supports[0, : some[-1]], wanted)
        draws = torch.cat([subsets[:, : ks[-1]], supports[1:]])
        fits = _controls(task, columns, label, ks, draws, positive)
        for kept, (name, rows) in zip(controls, arms.items(), strict=True):
            converged, lost = fits.arm(name, rows)
            kept += converged
            rejections += lost
    random, shuffled = map(tuple, controls)
    return Sweep(
        tuple(x.k for x in probes), tuple(probes), random, shuffled, tuple(rejections), None
    )


def _batches_of_ks(ks: tuple[int, ...], n_train: int) -> list[tuple[int, ...]]:
    """Small fits cost only their overhead, so they go together. The others go alone."""
    small = tuple(k for k in ks if k <= WIDEST_FOR_NEWTON and k * n_train <= BATCH_ELEMENTS // 16)
    return [batch for batch in (small, *((k,) for k in ks[len(small) :])) if batch]


def _permutations(count: int, length: int, seed: int) -> Int[Tensor, "count length"]:
    generator = torch.Generator().manual_seed(seed)
    draws = torch.empty(count, length, dtype=torch.int64)
    for draw in draws:
        torch.randperm(length, generator=generator, out=draw)
    return draws


def _probes(
    task: Task,
    columns: Columns,
    support: Int[Tensor, " k"],
    wanted: Sequence[tuple[int, int, Float[Tensor, " feature"]]],
) -> Iterator[ProbeFit]:
    """A main fit for each (label, k, scores), on the first k of the support."""
    labels, ks, _ = zip(*wanted, strict=True)
    design = columns.design(support[None])
    positive = task.members[list(labels)]
    train, test = positive[:, task.split.train], positive[:, task.split.test]
    problem = task.problem(design, train)
    if min(ks) < len(support):  # A row of zeros keeps its coefficient at zero.
        used = torch.arange(len(support) + 1) <= torch.tensor(ks)[:, None]
        problem = replace(
            problem, design=problem.design * used[..., None], offset=problem.offset * used
        )
    solution = task.solve(problem)
    objectives = problem.objective(solution.point, problem.margins(solution.point))
    intercepts = solution.point[:, 0] - solution.point @ design.offset[0]
    test_logits = logits(solution.point, design.test)
    counts = torch.stack([side.sum(1) for side in (train, ~train, test, ~test)], dim=1).tolist()
    for fit, (label, k, scores) in enumerate(wanted):
        yield ProbeFit(
            feature_scores=scores,
            selected_features=support[:k].clone(),
            coefficients=solution.point[fit, 1 : k + 1],
            intercept=float(intercepts[fit]),
            preprocess_mean=(design.mean - design.offset)[0, 1 : k + 1],
            preprocess_scale=design.scale[0, 1 : k + 1],
            constant_features=design.constant[0, 1 : k + 1],
            train_indices=task.split.train,
            test_indices=task.split.test,
            classes=Classes(*task.labels[label], *counts[fit]),
            metrics=one_fit(binary_metrics(test_logits[fit : fit + 1], test[fit]), 0),
            objective=float(objectives[fit]),
            gradient_inf_norm=float(solution.gradient_size[fit]),
            iterations=int(solution.iterations[fit]),
            settings=task.settings,
        )


@dataclass(frozen=True)
class _ControlFits:
    """Both control arms, fitted side by side."""

    ks: tuple[int, ...]
    supports: Int[Tensor, "draw widest"]
    metrics: dict[str, Float[Tensor, "k draw"]]
    gradient_sizes: Float[Tensor, "k draw"]
    tolerance: float

    def arm(self, name: str, draws: slice) -> tuple[tuple[Control, ...], tuple[Rejection, ...]]:
        controls, rejections = [], []
        for index, k in enumerate(self.ks):
            sizes, supports = self.gradient_sizes[index, draws], self.supports[draws, :k]
            converged = sizes <= self.tolerance
            kept = torch.where(converged)[0]
            metrics = {key: values[index, draws][kept] for key, values in self.metrics.items()}
            controls.append(Control(**metrics, repeats=kept, supports=supports[kept]))
            for repeat in torch.where(~converged)[0].tolist():
                rejections.append(
                    Rejection(name, k, repeat, supports[repeat], float(sizes[repeat]))
                )
        return tuple(controls), tuple(rejections)


def _controls(
    task: Task,
    columns: Columns,
    label: int,
    ks: tuple[int, ...],
    supports: Int[Tensor, "draw widest"],
    positive: Bool[Tensor, "draw train"],
) -> _ControlFits:
    shape = (len(ks), len(supports))
    test_logits = torch.empty(*shape, len(task.split.test), dtype=torch.float64)
    gradient_sizes = torch.empty(shape, dtype=torch.float64)
    # An even batch keeps pairs of cores busy; a wide fit has no use for company.
    size = 2 * max(1, BATCH_ELEMENTS // (2 * (ks[-1] + 1) * len(task.split.train)))
    size = size if ks[-1] <= WIDEST_FOR_NEWTON else 1
    for first in range(0, len(supports), size):
        batch = slice(first, first + size)
        design = columns.design(supports[batch])
        problem = task.problem(design, positive[batch])
        start = torch.zeros_like(design.offset)
        for index, k in enumerate(ks):
            solution = task.solve(problem.narrowed(k + 1), start[:, : k + 1])
            start[:, : k + 1] = solution.point.nan_to_num(0, 0, 0)  # The next k starts here.
            test_logits[index, batch] = logits(solution.point, design.test[:, : k + 1])
            gradient_sizes[index, batch] = solution.gradient_size
    metrics = binary_metrics(test_logits.flatten(0, 1), task.members[label, task.split.test])
    by_name = {name: getattr(metrics, name).view(shape) for name in METRICS}
    return _ControlFits(ks, supports, by_name, gradient_sizes, task.settings.gradient_tolerance)
