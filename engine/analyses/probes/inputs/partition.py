"""A probe run's labels and splits, settled before any activation is read."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.fit.split import Split, stratified_split
from engine.analyses.probes.grouping.groups import group_texts
from engine.analyses.probes.inputs.examples import Examples
from engine.core.errors import InputError
from engine.text.labelled import class_key
from engine.text.tables import listing

FEWEST_GROUPS = 4  # With a label and without it, for a label of a battery to be probed.
VALIDATION_FRACTION = 0.3


@dataclass(frozen=True)
class Partition:
    """Which labels are probed, and which examples train and test them."""

    probed: list[int]  # Of the examples' labels.
    strata: Int[Tensor, " example"]
    groups: Int[Tensor, " example"]
    similar: Int[Tensor, " example"]  # One id for copies and twins, grouped or not.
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
    """Choose the labels to probe, and split the examples.

    A rare class of one label column is an error. A rare label of a battery is left out.
    """
    grouping = group_texts(config, examples)
    groups, members = grouping.groups[examples.text_of], examples.members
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
    probed, notes = _probed(config, examples, usable), list(grouping.notes)
    if rare := [name for name, kept in zip(examples.names, usable, strict=True) if not kept]:
        notes.append(f"Too rare, or too common, to be on both sides: {listing(rare, 20)}.")
    trials = []
    for validation in _validations(split.train, strata, groups, config.n_validations, generator):
        present = on_both_sides(members, validation)
        if labels := [label for label in probed if present[label]]:
            trials.append((validation, labels))
    validated = {label for _, labels in trials for label in labels}
    if rest := [label for label in probed if label not in validated]:
        names = listing(examples.names[label] for label in rest)
        notes.append(f"Too small for a validation split, so training F1 chose the layer: {names}.")
        trials.append((Split(split.train, split.train), rest))
    similar = grouping.similar[examples.text_of]
    return Partition(probed, strata, groups, similar, split, trials, notes)


def _validations(
    train: Int[Tensor, " train"],
    strata: Int[Tensor, " example"],
    groups: Int[Tensor, " example"],
    count: int,
    generator: torch.Generator,
) -> Iterator[Split]:
    """Splits of the training rows by whole groups. There are none if a class is too small."""
    with contextlib.suppress(InputError):
        for _ in range(count):
            inner = stratified_split(strata[train], VALIDATION_FRACTION, generator, groups[train])
            yield Split(train[inner.train], train[inner.test])


def _probed(config: ProbeConfig, examples: Examples, usable: Bool[Tensor, " label"]) -> list[int]:
    """The labels to probe. Of two opposite ones that is the rarer, or the last of equals."""
    names, members = examples.names, examples.members
    probed = torch.where(usable)[0].tolist()
    if config.positive_label is None:
        kept: list[int] = []
        unpaired = None
        for label in probed:
            if unpaired is not None and torch.equal(members[unpaired], ~members[label]):
                kept[-1] = unpaired if members[unpaired].sum() < members[label].sum() else label
                unpaired = None
            else:
                kept.append(label)
                unpaired = label
        return kept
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
