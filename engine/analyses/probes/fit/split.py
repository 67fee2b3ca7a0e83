"""Stratified train/test splits, by row or by whole groups.

A class of n rows holds out clamp(ceil(test_fraction * n), 1, n - 1) of them. Whole groups can only
approach that count.
"""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from engine.core.errors import InputError

GROUP_DRAWS = 20


@dataclass(frozen=True)
class Split:
    train: Int[Tensor, " train"]
    test: Int[Tensor, " test"]


def stratified_split(
    classes: Int[Tensor, " example"],
    test_fraction: float,
    generator: torch.Generator,
    groups: Int[Tensor, " example"] | None = None,
) -> Split:
    """Split rows so that each class, numbered from zero, is on both sides."""
    counts = classes.bincount()
    if counts.min() < 2:
        raise InputError("Each class needs at least two examples: one to train and one to test.")
    wanted = (test_fraction * counts.double()).ceil().long().clamp(min=1).minimum(counts - 1)
    if groups is not None:
        distinct, groups = groups.unique(return_inverse=True)
        if len(distinct) < len(classes):
            held_out = _hold_out_groups(classes, groups, wanted, generator)[groups]
            return Split(torch.where(~held_out)[0], torch.where(held_out)[0])
    train, test = [], []
    for value, n_test in enumerate(wanted.tolist()):
        rows = torch.where(classes == value)[0]
        rows = rows[torch.randperm(len(rows), generator=generator)]
        train.append(rows[n_test:])
        test.append(rows[:n_test])
    return Split(torch.cat(train), torch.cat(test))


def _hold_out_groups(
    classes: Int[Tensor, " example"],
    groups: Int[Tensor, " example"],
    wanted: Int[Tensor, " class"],
    generator: torch.Generator,
) -> Tensor:
    """In random order, take each group that brings the held-out class counts nearer to `wanted`."""
    sizes = np.zeros((int(groups.max()) + 1, len(wanted)))
    np.add.at(sizes, (groups.numpy(), classes.numpy()), 1)
    if (sizes > 0).sum(0).min() < 2:
        raise InputError(
            "A class lies wholly in one group, so it cannot be on both sides of the split.",
            "group_column",
        )
    total = sizes.sum(0)
    shares = sizes / total**0.5  # A chi-square distance: a row of a rare class weighs more.
    half_square = (shares**2).sum(1) / 2
    reached = 0.25 / total**0.5  # With no whole row missing, no group can help.
    for _ in range(GROUP_DRAWS):
        held_out = np.zeros(len(sizes), dtype=bool)
        left, missing = total.copy(), wanted.numpy() / total**0.5
        order = torch.randperm(len(sizes), generator=generator).tolist()
        for group in order:
            if shares[group] @ missing > half_square[group] and (left > sizes[group]).all():
                held_out[group] = True
                left -= sizes[group]
                missing -= shares[group]
                if (missing < reached).all():
                    break
        for group in order:  # A class that comes only in large groups may still be absent.
            absent = left == total
            if not absent.any():
                break
            if sizes[group, absent].any() and (left > sizes[group]).all():
                held_out[group] = True
                left -= sizes[group]
        if (left < total).all():
            return torch.from_numpy(held_out)
    raise InputError(
        "No split of these groups was found with every class on both sides. Use more groups.",
        "group_column",
    )
