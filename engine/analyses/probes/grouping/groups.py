"""The groups of a run's texts or matrix rows: each stays on one side of every split."""

from dataclasses import dataclass

import numpy as np
import torch
from jaxtyping import Int
from torch import Tensor

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.grouping.columns import column_links
from engine.analyses.probes.grouping.links import Ids, Links, Pairs, equal_pairs, join
from engine.analyses.probes.grouping.rows import row_links
from engine.analyses.probes.grouping.texts import TWINS, text_links
from engine.analyses.probes.inputs.examples import Examples
from engine.text.roles import NO_GROUPS


@dataclass(frozen=True)
class Grouping:
    groups: Int[Tensor, " text"]
    similar: Int[Tensor, " text"]  # One id for copies and twins, even if the split may part them.
    notes: list[str]


def group_texts(config: ProbeConfig, examples: Examples) -> Grouping:
    identical, classes = examples.identical.numpy(), _classes(examples)
    similar, counts = join(identical, _tiers(config, examples, classes), classes)
    given = [equal_pairs(identical)] if config.keep_duplicates_together else []
    if examples.groups:
        given.append(equal_pairs(examples.groups))
    groups = _given_groups(len(identical), given)
    notes = []
    if counts and config.keep_duplicates_together and config.keep_similar_together:
        groups, _ = join(groups, [Links("similar", equal_pairs(similar), share=0.5)], classes)
        kinds = "; ".join(f"{reason} ({n:,} rows)" for reason, n in counts.items())
        sizes = np.bincount(groups)
        notes.append(
            f"Kept on one side of the split: {kinds}. The {len(groups):,} rows are in "
            f"{np.count_nonzero(sizes):,} groups of at most {sizes.max():,}."
        )
    return Grouping(torch.from_numpy(groups).long(), torch.from_numpy(similar).long(), notes)


def _given_groups(n_rows: int, given: list[Pairs]) -> Ids:
    """The groups that identical texts and a group column make, however large.

    A merged group keeps the id of the one that it joins. The split draws groups in order of their
    ids, so a stored run meets its own split again only under this numbering.
    """
    from scipy.cluster.hierarchy import DisjointSet

    sets, ids = DisjointSet(range(n_rows)), np.arange(n_rows)
    for pairs in given:
        for row, first in pairs.T.tolist():
            kept = ids[sets[first]]
            sets.merge(row, first)
            ids[sets[first]] = kept
    return ids[[sets[row] for row in range(n_rows)]]


def _classes(examples: Examples) -> Ids:
    """Each text's class in the first label column. Texts with labels on their words have none."""
    if examples.classes is None:
        return np.zeros(len(examples.identical), np.int64)
    return np.unique(examples.classes, return_inverse=True)[1]


def _tiers(config: ProbeConfig, examples: Examples, classes: Ids) -> list[Links]:
    """Twins are sought in the texts only where no column says which rows belong together."""
    if examples.texts is None:
        tiers = row_links(examples.matrices, examples.identical.numpy())
    else:
        tiers = text_links(examples.texts, classes)
    copies = [links for links in tiers if links.reason != TWINS]
    if examples.groups:
        return copies
    by_column = [] if config.group_column == NO_GROUPS else column_links(examples.others, classes)
    if any(len(np.unique(links.pairs)) > len(classes) / 2 for links in by_column):
        return by_column + copies
    return by_column + tiers
