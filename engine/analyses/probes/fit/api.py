"""Sparse probes on any activation matrix: no model, no store.

The split comes before every learned statistic. Leakage that is already in the matrix, such as
scaling by statistics of all rows, cannot be detected here.
"""

import operator
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from engine.analyses.probes.fit.split import stratified_split
from engine.analyses.probes.fit.sweep import Plan, sweep_labels
from engine.analyses.probes.fit.task import Task
from engine.analyses.probes.results import FitSettings, ProbeFit, Sweep
from engine.core.errors import ConvergenceError, InputError

Array = Tensor | np.ndarray


def fit_sparse_probe(
    X: Array,
    y: Array,
    k: int,
    *,
    positive_label: int = 1,
    groups: Array | None = None,
    **settings: Any,
) -> ProbeFit:
    """Fit one binary probe on the k coordinates that its selector chooses on training rows.

    The arguments are those of `sweep_sparse_probe`.
    """
    task = _task(X, y, groups, FitSettings(**settings), positive_label)
    return _converged_sweeps(task, _plan(task, [k]))[0].results[0]


def sweep_sparse_probe(
    X: Array,
    y: Array,
    ks: Sequence[int],
    *,
    positive_label: int = 1,
    groups: Array | None = None,
    n_random_subsets: int = 20,
    n_label_shuffles: int = 20,
    dense: bool = False,
    **settings: Any,
) -> Sweep:
    """Fit a binary probe and both controls at each k, all on one split.

    Args:
        X: Finite floats, [example, feature].
        y: Booleans or integers with exactly two values, one of them `positive_label`.
        ks: Strictly increasing numbers of coordinates.
        groups: One id per example. A group stays on one side of the split.
        n_random_subsets: Fits on random coordinates at each k.
        n_label_shuffles: Fits on permuted training labels at each k.
        dense: Also fit on all coordinates, as the ceiling.
        settings: `selector`, `test_fraction`, `preprocess`, `l2_strength`, `seed`,
            `gradient_tolerance` and `max_iter`, as in `FitSettings`.

    Raises:
        ValueError: An argument breaks these rules.
        ConvergenceError: A main fit did not converge. Such a control is only recorded.
    """
    task = _task(X, y, groups, FitSettings(**settings), positive_label)
    plan = _plan(task, ks, n_random_subsets, n_label_shuffles, dense)
    return _converged_sweeps(task, plan)[0]


def sweep_one_vs_rest(
    X: Array,
    y: Array,
    ks: Sequence[int],
    *,
    groups: Array | None = None,
    n_random_subsets: int = 20,
    n_label_shuffles: int = 20,
    dense: bool = False,
    **settings: Any,
) -> dict[int, Sweep]:
    """`sweep_sparse_probe` for each class against the rest, on one split stratified over all."""
    task = _task(X, y, groups, FitSettings(**settings), None)
    plan = _plan(task, ks, n_random_subsets, n_label_shuffles, dense)
    sweeps = zip(task.labels, _converged_sweeps(task, plan), strict=True)
    return {label: sweep for (label, _), sweep in sweeps}


def _converged_sweeps(task: Task, plan: Plan) -> list[Sweep]:
    sweeps = sweep_labels(task, plan)
    for probe in (probe for sweep in sweeps for probe in sweep.main_fits):
        if not probe.converged:
            raise ConvergenceError(
                f"The probe at k = {probe.k} did not converge: its gradient is "
                f"{probe.gradient_inf_norm:.3g}, above {task.settings.gradient_tolerance:.3g}. "
                "Standardize the columns or raise l2_strength."
            )
    return sweeps


def _task(
    X: Array, y: Array, groups: Array | None, settings: FitSettings, positive_label: int | None
) -> Task:
    features, labels = _tensor(X, "X"), _tensor(y, "y").cpu()
    if features.ndim != 2 or not features.numel() or not features.is_floating_point():
        raise InputError(
            "X must be a non-empty [example, feature] matrix of floats, "
            f"not {features.dtype} of shape {tuple(features.shape)}."
        )
    if not (features.amax().isfinite() and features.amin().isfinite()):
        raise InputError("X must hold only finite values; it has a NaN or an infinity.")
    if labels.shape != features.shape[:1] or labels.is_floating_point() or labels.is_complex():
        raise InputError(f"y must be {len(features)} Booleans or integers, one per row of X.")
    labels = labels.long()
    values, classes = labels.unique(return_inverse=True)
    if len(values) < 2:
        raise InputError("y must hold at least two classes; it has one.")
    if positive_label is not None:
        if len(values) > 2:
            raise InputError(
                f"y must hold exactly two classes; it has {len(values)}. Use sweep_one_vs_rest."
            )
        if positive_label not in values.tolist():
            raise InputError(f"positive_label {positive_label!r} is not among {values.tolist()}.")
        classes = (labels == int(positive_label)).long()
    if groups is not None:
        ids = groups.cpu().numpy() if isinstance(groups, Tensor) else np.asarray(groups)
        if ids.shape != labels.shape:
            raise InputError(f"groups must be {len(labels)} ids, one per row of X.")
        codes, _ = pd.factorize(ids, sort=True)
        if codes.min() < 0:
            raise InputError("groups has a missing id.")
        groups = torch.from_numpy(codes)
    generator = torch.Generator().manual_seed(settings.seed)
    split = stratified_split(classes, settings.test_fraction, generator, groups)
    present = values.tolist()
    positives = present if positive_label is None else [int(positive_label)]
    pairs = [(label, sum(present) - label if len(present) == 2 else None) for label in positives]
    return Task(features, labels == torch.tensor(positives)[:, None], pairs, split, settings)


def _tensor(array: Array, name: str) -> Tensor:
    if isinstance(array, Tensor):
        return array.detach()
    try:
        return torch.from_numpy(np.require(array, requirements=["C", "W"]))
    except TypeError as error:
        raise InputError(f"{name} must be a tensor or an array of numbers.") from error


def _plan(
    task: Task, ks: Sequence[int], n_random: int = 0, n_shuffles: int = 0, dense: bool = False
) -> Plan:
    try:
        n_random, n_shuffles, *sizes = map(operator.index, (n_random, n_shuffles, *ks))
    except TypeError as error:
        raise InputError("Each k and each number of controls must be an integer.") from error
    width = task.features.shape[1]
    if not sizes or min(sizes) < 1 or max(sizes) > width:
        raise InputError(f"k must be from 1 to the {width} features of X, not {sizes}.")
    if any(left >= right for left, right in pairwise(sizes)):
        raise InputError(f"ks must be strictly increasing, without duplicates, not {sizes}.")
    if min(n_random, n_shuffles) < 0:
        raise InputError("n_random_subsets and n_label_shuffles cannot be negative.")
    return Plan(tuple(sizes), n_random, n_shuffles, dense)
