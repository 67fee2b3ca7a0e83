"""A label's control fits: on random coordinates, and on shuffled labels."""

from dataclasses import replace

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.analyses.probes.fit.columns import Columns
from engine.analyses.probes.fit.logistic import WIDEST_FOR_NEWTON, logits
from engine.analyses.probes.fit.metrics import METRICS, binary_metrics
from engine.analyses.probes.fit.task import Task
from engine.analyses.probes.results import Control, Rejection

BATCH_ELEMENTS = 2**20  # Of one batch of designs: about what the processor's cache holds.
Supports = list[Int[Tensor, "draw k"]]  # One entry for each k.


def control_arms(
    task: Task,
    columns: Columns,
    label: int,
    labellings: Bool[Tensor, "1+shuffle train"],
    subsets: Int[Tensor, "subset widest"],
    shuffled: Supports,
) -> tuple[tuple[Control, ...], tuple[Control, ...], tuple[Rejection, ...]]:
    """The random and the shuffled control at each k, and the fits that did not converge.

    The first labelling is the true one. `shuffled` is what the selector chose for the others.
    """
    supports = [torch.cat([subsets[:, : own.shape[1]], own]) for own in shuffled]
    positive = torch.cat([labellings[0].expand(len(subsets), -1), labellings[1:]])
    if not len(positive):
        empty = dict.fromkeys(METRICS, torch.zeros(0, dtype=torch.float64))
        none = tuple(Control(**empty, repeats=torch.arange(0), supports=own) for own in supports)
        return none, none, ()
    test_logits, gradients = _fit_draws(task, columns, supports, positive)
    metrics = binary_metrics(test_logits.flatten(0, 1), task.members[label, task.split.test])
    by_name = {name: getattr(metrics, name).view(gradients.shape) for name in METRICS}
    arms = {"random_coordinates": slice(len(subsets)), "shuffled_labels": slice(len(subsets), None)}
    controls: dict[str, list[Control]] = {arm: [] for arm in arms}
    rejections = []
    for arm, draws in arms.items():
        for index, at_k in enumerate(supports):
            sizes, own = gradients[index, draws], at_k[draws]
            converged = sizes <= task.settings.gradient_tolerance
            kept = torch.where(converged)[0]
            scores = {name: values[index, draws][kept] for name, values in by_name.items()}
            controls[arm].append(Control(**scores, repeats=kept, supports=own[kept]))
            rejections += [
                Rejection(arm, own.shape[1], repeat, own[repeat], float(sizes[repeat]))
                for repeat in torch.where(~converged)[0].tolist()
            ]
    random, shuffles = map(tuple, controls.values())
    return random, shuffles, tuple(rejections)


def _fit_draws(
    task: Task, columns: Columns, supports: Supports, positive: Bool[Tensor, "draw train"]
) -> tuple[Float[Tensor, "k draw test"], Float[Tensor, "k draw"]]:
    """Each draw's test logits and gradient size. A fit starts from that at the k before."""
    shape, widest = (len(supports), len(positive)), supports[-1].shape[1]
    test_logits = torch.empty(*shape, len(task.split.test), dtype=torch.float64)
    gradients = torch.empty(shape, dtype=torch.float64)
    # An even batch keeps pairs of cores busy; a wide fit has no use for company.
    size = 2 * max(1, BATCH_ELEMENTS // (2 * (widest + 1) * len(task.split.train)))
    size = size if widest <= WIDEST_FOR_NEWTON else 1
    for first in range(0, len(positive), size):
        batch = slice(first, first + size)
        full = columns.design(supports[-1][batch])
        problem = task.problem(full, positive[batch])
        before, point = supports[0][batch, :0], torch.zeros_like(full.offset[:, :1])
        for index, at_k in enumerate(supports):
            own, k = at_k[batch], at_k.shape[1]
            is_nested = torch.equal(own, supports[-1][batch, :k])
            design = full if is_nested else columns.design(own)
            narrow = replace(problem, design=design.train, offset=design.offset).narrowed(k + 1)
            solution = task.solve(narrow, _carried_over(point, before, own))
            before, point = own, solution.point.nan_to_num(0, 0, 0)
            test_logits[index, batch] = logits(solution.point, design.test[:, : k + 1])
            gradients[index, batch] = solution.gradient_size
    return test_logits, gradients


def _carried_over(
    point: Float[Tensor, "draw 1+old"], old: Int[Tensor, "draw old"], new: Int[Tensor, "draw new"]
) -> Float[Tensor, "draw 1+new"]:
    """The intercept, and the coefficients of the columns that are in both supports."""
    same = new[:, :, None] == old[:, None, :]
    return torch.cat([point[:, :1], (same * point[:, None, 1:]).sum(2)], dim=1)
