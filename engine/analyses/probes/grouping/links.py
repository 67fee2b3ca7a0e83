"""Links between rows, and the groups that they make without chaining into giants."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Int

Ids = Int[np.ndarray, " row"]
Pairs = Int[np.ndarray, "2 pair"]
SMALL_GROUP = 4  # This many rows may be linked in any class that has three times as many.


@dataclass(frozen=True)
class Links:
    """Pairs of rows that belong together, and the largest group for which that is believed."""

    reason: str
    pairs: Pairs
    share: float = 0.1  # Of any one class.
    most: float = np.inf


def equal_pairs(values: Sequence | np.ndarray) -> Pairs:
    """Each row with the first row that has its value. An empty string equals nothing."""
    column = pd.Series(values)
    codes = column.factorize()[0]
    firsts = np.unique(codes, return_index=True)[1][codes]
    rows = np.flatnonzero((column != "").to_numpy() & (firsts != np.arange(len(codes))))
    return np.stack([rows, firsts[rows]])


def connect(groups: Ids, pairs: Pairs) -> Ids:
    """The groups, numbered from zero, after merging those that a pair of rows joins."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    size = groups.max() + 1
    graph = coo_array((np.ones(pairs.shape[1], bool), tuple(groups[pairs])), shape=(size, size))
    return connected_components(graph, directed=False)[1][groups]


def join(start: Ids, tiers: Sequence[Links], classes: Ids) -> tuple[Ids, dict[str, int]]:
    """Merge the groups of `start` by each tier of links in turn, the surest first.

    Links that would make too large a group show a template, not copies, so that group's parts stay
    as the earlier tiers left them. Sizes are counted in groups of `start`. Also returns how many
    rows were merged for each reason.
    """
    n_classes = classes.max() + 1
    counted = np.unique(start * n_classes + classes, return_index=True)[1]
    whole = np.unique(start, return_index=True)[1]
    totals = np.bincount(classes[counted])
    groups, moved = start, dict.fromkeys((x.reason for x in tiers), np.zeros(len(start), bool))
    for links in tiers:
        pairs = links.pairs[:, groups[links.pairs[0]] != groups[links.pairs[1]]]
        if not pairs.size:
            continue
        merged = connect(groups, pairs)
        allowed = np.maximum(links.share * totals, np.clip(totals // 3, 1, SMALL_GROUP))
        cells, sizes = np.unique((merged * n_classes + classes)[counted], return_counts=True)
        too_large = np.bincount(merged[whole]) > links.most
        too_large[cells[sizes > allowed[cells % n_classes]] // n_classes] = True
        kept = pairs[:, ~too_large[merged[pairs[0]]]]
        moved[links.reason] = moved[links.reason] | np.isin(groups, groups[kept])
        groups = connect(groups, kept)
    return groups, {reason: int(rows.sum()) for reason, rows in moved.items() if rows.any()}
