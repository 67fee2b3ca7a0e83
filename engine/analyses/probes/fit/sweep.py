"""Sparse probes, their controls and the dense ceiling, on a split that is already made.

Each arm picks coordinates and fits the same classifier on training rows, then meets the true test
labels:

    probe               the k that the selector chooses
    random_coordinates  k coordinates drawn without replacement
    shuffled_labels     training labels permuted before both selection and fitting
    dense               every coordinate

A control repeat is one draw for all k: one permutation of the coordinates, or of the labels.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from jaxtyping import Float, Int
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from engine.analyses.probes.fit.columns import Columns
from engine.analyses.probes.fit.controls import control_arms
from engine.analyses.probes.fit.logistic import WIDEST_FOR_NEWTON, logits
from engine.analyses.probes.fit.metrics import Metrics, binary_metrics, each_fit
from engine.analyses.probes.fit.selectors import select
from engine.analyses.probes.fit.task import Task
from engine.analyses.probes.results import Classes, ProbeFit, Sweep

MAIN_BATCH_ELEMENTS = 2**17  # Of one batch of designs, which are padded to the widest.


@dataclass(frozen=True)
class Plan:
    """The fits to make for each positive label."""

    ks: tuple[int, ...]
    n_random_subsets: int = 0
    n_label_shuffles: int = 0
    dense: bool = False


def sweep_labels(task: Task, plan: Plan) -> list[Sweep]:
    """Sweep each label against the rest. Every label meets the same random draws."""
    n_train, width, seed = len(task.split.train), task.features.shape[1], task.settings.seed
    subsets = _permutations(plan.n_random_subsets, width, seed + 1)[:, : plan.ks[-1]]
    truths = task.members[:, task.split.train]
    shuffled = truths[:, _permutations(plan.n_label_shuffles, n_train, seed + 2)]
    labellings = torch.cat([truths[:, None], shuffled], dim=1)
    scores, chosen = select(
        task.features, task.split.train, labellings.flatten(0, 1), plan.ks, task.settings.selector
    )
    scores = scores[:: labellings.shape[1]].clone()
    chosen = [supports.unflatten(0, labellings.shape[:2]) for supports in chosen]
    columns = task.columns(torch.cat([subsets.flatten(), *(x.flatten() for x in chosen)]))
    wanted = [
        _MainFit(label, supports[label, 0], scores[label])
        for supports in chosen
        for label in range(len(labellings))
    ]
    probes = [
        probe for batch in _batches(wanted, n_train) for probe in _probes(task, columns, batch)
    ]
    sweeps = []
    for label, labelling in enumerate(labellings):
        shuffled_supports = [supports[label, 1:] for supports in chosen]
        controls = control_arms(task, columns, label, labelling, subsets, shuffled_supports)
        sweeps.append(Sweep(plan.ks, tuple(probes[label :: len(labellings)]), *controls, None))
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
    wanted = [_MainFit(label, everything, own) for label, own in enumerate(scores)]
    return list(_probes(task, task.columns(everything), wanted))


class _MainFit(NamedTuple):
    """A fit on a label's true training labels, yet to be made."""

    label: int
    support: Int[Tensor, " k"]
    scores: Float[Tensor, " feature"]


def _batches(wanted: list[_MainFit], n_train: int) -> Iterator[list[_MainFit]]:
    """Small fits cost only their overhead, so they go together. `wanted` ascends in k."""
    batch: list[_MainFit] = []
    for fit in wanted:
        k = len(fit.support)
        if batch and (k > WIDEST_FOR_NEWTON or len(batch) * k * n_train > MAIN_BATCH_ELEMENTS):
            yield batch
            batch = []
        batch.append(fit)
    yield batch


def _permutations(count: int, length: int, seed: int) -> Int[Tensor, "count length"]:
    generator = torch.Generator().manual_seed(seed)
    draws = torch.empty(count, length, dtype=torch.int64)
    for draw in draws:
        torch.randperm(length, generator=generator, out=draw)
    return draws


def _probes(task: Task, columns: Columns, wanted: list[_MainFit]) -> Iterator[ProbeFit]:
    """Make some main fits at once. A narrower one's design is padded with rows of zeros."""
    ks = [len(fit.support) for fit in wanted]
    supports = pad_sequence([fit.support for fit in wanted], True, float(wanted[0].support[0]))
    is_shared = min(ks) == max(ks) and bool((supports == supports[0]).all())
    design = columns.design(supports[:1] if is_shared else supports)
    if min(ks) < max(ks):
        used = torch.arange(max(ks) + 1) <= torch.tensor(ks)[:, None]
        design = replace(design, train=design.train * used[..., None], offset=design.offset * used)
    positive = task.members[[fit.label for fit in wanted]]
    train, test = positive[:, task.split.train], positive[:, task.split.test]
    problem = task.problem(design, train)
    solution = task.solve(problem)
    objectives = problem.objective(solution.point, problem.margins(solution.point))
    intercepts = solution.point[:, 0] - (solution.point * design.offset).sum(1)
    test_logits = logits(solution.point, design.test)
    counts = torch.stack([side.sum(1) for side in (train, ~train, test, ~test)], dim=1).tolist()
    metrics: dict[int, Metrics[float]] = {}
    for label in {fit.label for fit in wanted}:
        own = [n for n, fit in enumerate(wanted) if fit.label == label]
        metrics.update(
            zip(own, each_fit(binary_metrics(test_logits[own], test[own[0]])), strict=True)
        )
    means = design.mean - design.offset
    for n, (fit, k) in enumerate(zip(wanted, ks, strict=True)):
        own_columns = (0 if is_shared else n, slice(1, k + 1))
        yield ProbeFit(
            feature_scores=fit.scores,
            selected_features=fit.support.clone(),
            coefficients=solution.point[n, 1 : k + 1],
            intercept=float(intercepts[n]),
            preprocess_mean=means[own_columns],
            preprocess_scale=design.scale[own_columns],
            constant_features=design.constant[own_columns],
            train_indices=task.split.train,
            test_indices=task.split.test,
            classes=Classes(*task.labels[fit.label], *counts[n]),
            metrics=metrics[n],
            objective=float(objectives[n]),
            gradient_inf_norm=float(solution.gradient_size[n]),
            iterations=int(solution.iterations[n]),
            settings=task.settings,
        )
