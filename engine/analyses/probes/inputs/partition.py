"""A probe run's labels and splits, settled before any activation is read."""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.fit.split import Split, stratified_split
from engine.analyses.probes.inputs.examples import Examples
from engine.core.errors import InputError
from engine.text.labelled import class_key
from engine.text.tables import listing

FEWEST_GROUPS = 4  # With a label and without it, for a label of a battery to be probed.
VALIDATION_FRACTION = 0.3


@dataclass(frozen=True)
class Partition:
    probed: list[int]  # Of the examples' labels.
    strata: Int[Tensor, " example"]
    groups: Int[Tensor, " example"]
    split: Split
    trials: list[tuple[Split, list[int]]]  # Of the training rows: they choose these labels' layers.
    notes: list[str]

    def split_again(self, test_fraction: float, seed: int) -> Split:
        generator = torch.Generator().manual_seed(seed)
        return stratified_split(self.strata, test_fraction, generator, self.groups)


def on_both_sides(members: Bool[Tensor, "label example"], split: Split) -> Bool[Tensor, " label"]:
    train, test = members[:, split.train], members[:, split.test]
    return train.any(1) & test.any(1) & ~train.all(1) & ~test.all(1)


def plan_partition(config: ProbeConfig, examples: Examples) -> Partition:
    """A rare class of one label column is an error. A rare label of a battery is left out."""
    ties: list[list] = [examples.twins.tolist()] if config.keep_duplicates_together else []
    ties += [examples.groups] if examples.groups else []
    groups, members = _connect(len(examples.twins), ties)[examples.text_of], examples.members
    one_column = examples.unit in ("text", "row") and not config.more_labels
    spreads = torch.tensor([[len(groups[x].unique()) for x in (row, ~row)] for row in members])
    usable = spreads.view(-1, 2).amin(1) >= (2 if one_column else FEWEST_GROUPS)
    if one_column and not usable.all():
        raise InputError(
            f"All rows of class {examples.names[spreads[:, 0].argmin()]!r} are in one group or "
            "have one text, so the class cannot be on both sides of the split.",
            "group_column" if examples.groups else "data",
        )
    if not usable.any():
        raise InputError(f"No label is both in and absent from {FEWEST_GROUPS} texts or groups.")
    strata = members.int().argmax(0) if one_column else _strata(members[usable], groups)
    generator = torch.Generator().manual_seed(config.seed)
    split = stratified_split(strata, config.test_fraction, generator, groups)
    usable &= on_both_sides(members, split)
    try:
        inner = stratified_split(
            strata[split.train], VALIDATION_FRACTION, generator, groups[split.train]
        )
        validation = Split(split.train[inner.train], split.train[inner.test])
    except InputError:  # A class has too few training rows to split again.
        validation = Split(split.train, split.train)
    probed, notes = _probed(config, examples, usable), []
    if rare := [name for name, kept in zip(examples.names, usable, strict=True) if not kept]:
        notes.append(f"Too rare, or too common, to be on both sides: {listing(rare, 20)}.")
    validated = on_both_sides(members, validation) & (validation.test is not split.train)
    some, rest = ([label for label in probed if validated[label] == x] for x in (True, False))
    if rest:
        names = listing(examples.names[label] for label in rest)
        notes.append(f"Too small for a validation split, so training F1 chose the layer: {names}.")
    trials = [(validation, some), (Split(split.train, split.train), rest)]
    return Partition(probed, strata, groups, split, [trial for trial in trials if trial[1]], notes)


def _probed(config: ProbeConfig, examples: Examples, usable: Tensor) -> list[int]:
    """Of two labels that are each other's opposite, only the last."""
    names, members = examples.names, examples.members
    probed = torch.where(usable)[0].tolist()
    if config.positive_label is None:
        pairs = zip(probed, probed[1:], strict=False)
        mirrors = {a for a, b in pairs if torch.equal(members[a], ~members[b])}
        return [label for label in probed if label not in mirrors]
    wanted = [n for n in probed if class_key(names[n]) == class_key(config.positive_label)]
    if not wanted:
        choices = listing(names[n] for n in probed)
        message = f"There is no class {config.positive_label!r}, only {choices}."
        raise InputError(message, "positive_label")
    return wanted


def _strata(members: Bool[Tensor, "label example"], groups: Tensor) -> Int[Tensor, " example"]:
    """Each example's rarest label. A stratum in too few groups joins the largest."""
    rarity = members / members.sum(1, keepdim=True)
    strata = torch.where(members.any(0), rarity.argmax(0), len(members))
    for stratum in strata.unique():
        if len(groups[strata == stratum].unique()) < FEWEST_GROUPS:
            strata[strata == stratum] = strata.bincount().argmax()
    return strata.unique(return_inverse=True)[1]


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
