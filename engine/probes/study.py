"""A probe run's classes and splits, settled before any activation is read."""

from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from engine.errors import InputError
from engine.probes.config import ProbeConfig
from engine.probes.split import Split, stratified_split
from engine.text.labelled import Labelled, class_key
from engine.text.tables import listing


@dataclass(frozen=True)
class Study:
    names: list[str]
    classes: Int[Tensor, " example"]
    positives: list[int]
    groups: Int[Tensor, " example"]
    split: Split
    validation: Split  # Of the training rows alone. It chooses the layer.


def plan_study(config: ProbeConfig, data: Labelled, sequences: Int[Tensor, " example"]) -> Study:
    """`sequences` has one id for all the texts that the model sees as identical."""
    names = sorted(set(data.labels), key=class_key)
    classes = torch.tensor([names.index(label) for label in data.labels])
    positives = [1] if len(names) == 2 else list(range(len(names)))
    if config.positive_label is not None:
        wanted = class_key(config.positive_label)
        positives = [index for index, name in enumerate(names) if class_key(name) == wanted]
        if not positives:
            raise InputError(
                f"There is no class {config.positive_label!r}, only {listing(names)}.",
                "positive_label",
            )
    ties: list[list] = [sequences.tolist()] if config.keep_duplicates_together else []
    groups = _connect(len(classes), ties + ([data.groups] if data.groups else []))
    for index, name in enumerate(names):
        if len(groups[classes == index].unique()) < 2:
            raise InputError(
                f"All rows of class {name!r} are in one group or have one text, so the class "
                "cannot be on both sides of the split.",
                "group_column" if data.groups else "data",
            )
    generator = torch.Generator().manual_seed(config.seed)
    split = stratified_split(classes, config.test_fraction, generator, groups)
    try:
        inner = stratified_split(classes[split.train], 0.3, generator, groups[split.train])
        validation = Split(split.train[inner.train], split.train[inner.test])
    except InputError:  # A class has too few training rows to split again.
        validation = Split(split.train, split.train)
    return Study(names, classes, positives, groups, split, validation)


def _connect(n_rows: int, ties: list[list]) -> Int[Tensor, " example"]:
    """Group ids such that rows with the same value in any of the `ties` share one."""
    parents = list(range(n_rows))

    def root(row: int) -> int:
        while parents[row] != row:
            parents[row] = parents[parents[row]]
            row = parents[row]
        return row

    for values in ties:
        first_with: dict = {}
        for row, value in enumerate(values):
            if value != "":  # A row with no group stands alone.
                parents[root(row)] = root(first_with.setdefault(value, row))
    return torch.tensor([root(row) for row in range(n_rows)])
