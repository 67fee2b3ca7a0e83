"""Choosing k columns from training rows alone, for many labellings at once.

    mean_difference     the largest |mean(positive) - mean(negative)|
    f_statistic         the largest one-way ANOVA F
    mutual_information  the largest information between the label and the column's quantile bin
    l1, best_subset     searches among the columns with the largest F: see lasso.py, subsets.py

The first three rank the columns, so a larger k extends a smaller. The searches need not.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.analyses.probes.fit import subsets
from engine.analyses.probes.fit.columns import CHUNK_ELEMENTS, mean_differences, top_columns
from engine.analyses.probes.fit.lasso import lasso_supports
from engine.numerics.kernels import linear

# Eighths, and finer tails so that a rare label can have a bin of its own.
QUANTILES = np.array([1, 4, 16, 32, 48, 64, 80, 96, 112, 124, 127]) / 128
BINNING_ROWS = 4096
CANDIDATES = 128
EXACT_CANDIDATES = {1: 128, 2: 128, 3: 48, 4: 28}  # Each makes at most about 20,000 subsets.
GRAM_ELEMENTS = 2**20  # Of the correlations that are searched at once.
Features = Float[Tensor, "example feature"]
Labellings = Bool[Tensor, "labelling train"]
Scores = Float[Tensor, "labelling feature"]


class ColumnSearch(NamedTuple):
    """How the columns at one k are found, and among how many."""

    search: str  # ranking, path, exact or swap.
    candidates: int


def search_of(selector: str, k: int, ks: tuple[int, ...], width: int) -> ColumnSearch:
    if selector not in ("l1", "best_subset"):
        return ColumnSearch("ranking", width)
    if selector == "best_subset" and k in EXACT_CANDIDATES:
        return ColumnSearch("exact", min(width, EXACT_CANDIDATES[k]))
    return ColumnSearch(
        "path" if selector == "l1" else "swap", min(width, max(CANDIDATES, 2 * ks[-1]))
    )


def select(
    features: Features, train: Tensor, positive: Labellings, ks: tuple[int, ...], selector: str
) -> tuple[Scores, list[Int[Tensor, "labelling k"]]]:
    """Every column's score, and the chosen columns at each k."""
    rankings = {"mean_difference": mean_differences, "mutual_information": mutual_informations}
    scores = rankings.get(selector, f_statistics)(features, train, positive)
    searches = [search_of(selector, k, ks, features.shape[1]) for k in ks]
    if searches[0].search == "ranking":
        ranked = top_columns(scores, ks[-1])
        return scores, [ranked[:, :k] for k in ks]
    pools = top_columns(scores, max(search.candidates for search in searches))
    used, places = pools.unique(return_inverse=True)
    columns = _standardised(features, train, used)
    if selector == "best_subset":  # Its eliminations divide by pivots as small as the ridge.
        columns = columns.double()
    size, found = max(1, GRAM_ELEMENTS // pools.shape[1] ** 2), []
    # Where the pools overlap enough, one product of all their columns is less work than one each.
    shared = linear(columns, columns) if len(used) ** 2 < pools.numel() * pools.shape[1] else None
    for own, labels in zip(places.split(size), positive.split(size), strict=True):
        gram, pull = _correlations(columns, own, labels, shared)
        if selector == "l1":
            found.append(lasso_supports(gram, pull, ks))
        else:
            best = [_best_subsets(*one, ks, searches) for one in zip(gram, pull, strict=True)]
            found.append([np.array(at_k) for at_k in zip(*best, strict=True)])
    by_k = (torch.from_numpy(np.concatenate(batches)) for batches in zip(*found, strict=True))
    return scores, [pools.gather(1, chosen) for chosen in by_k]


def _standardised(features: Features, train: Tensor, used: Tensor) -> Float[Tensor, "column train"]:
    """The used columns, centred and of unit length, so that their products are correlations."""
    dtype = torch.promote_types(features.dtype, torch.float32)
    columns, done = torch.empty(len(used), len(train), dtype=dtype), 0
    used = used.to(features.device)
    for rows in _chunks(features, train):
        columns[:, done : done + len(rows)] = rows.gather(1, used.expand(len(rows), -1)).T
        done += len(rows)
    columns -= columns.mean(1, keepdim=True)
    lengths = columns.norm(dim=1, keepdim=True)
    return columns.div_(torch.where(lengths > 0, lengths, 1))


def _correlations(
    columns: Float[Tensor, "column train"],
    pools: Int[Tensor, "labelling candidate"],
    positive: Labellings,
    shared: Float[Tensor, "column column"] | None,
) -> tuple[
    Float[np.ndarray, "labelling candidate candidate"], Float[np.ndarray, "labelling candidate"]
]:
    """Each labelling's candidates' correlations with one another, and with that labelling.

    `shared` has the correlations of all the columns, if those were worth computing.
    """
    targets = positive.to(columns.dtype)
    targets = torch.nn.functional.normalize(targets - targets.mean(1, keepdim=True))
    pull = linear(targets, columns).gather(1, pools).double()
    if shared is None:
        room = columns.new_empty(pools.shape[1], columns.shape[1])
        candidates = (torch.index_select(columns, 0, pool, out=room) for pool in pools)
        gram = torch.stack([linear(rows, rows) for rows in candidates]).double()
    else:
        gram = shared[pools[:, :, None], pools[:, None]].double()
    gram.diagonal(dim1=1, dim2=2).add_(subsets.RIDGE)
    return gram.numpy(), pull.numpy()


def _best_subsets(
    gram: subsets.Gram, pull: subsets.Pull, ks: tuple[int, ...], searches: list[ColumnSearch]
) -> list[list[int]]:
    found: list[list[int]] = []
    for k, (search, size) in zip(ks, searches, strict=True):
        if search == "exact":
            found.append(subsets.exact_subset(gram[:size, :size], pull[:size], k))
        else:
            found.append(subsets.swap_subset(gram, pull, k, found[-1] if found else []))
    return found


def _chunks(features: Features, train: Tensor) -> Iterator[Tensor]:
    """The training rows about the first of them, a few at a time, in at least float32."""
    train, dtype = train.to(features.device), torch.promote_types(features.dtype, torch.float32)
    for rows in train.split(max(1, CHUNK_ELEMENTS // features.shape[1])):
        yield features.index_select(0, rows).to(dtype).sub_(features[train[0]].to(dtype))


def f_statistics(features: Features, train: Tensor, positive: Labellings) -> Scores:
    n, n_positive = len(train), positive.sum(1, keepdim=True)
    moments = [torch.stack([x.sum(0), x.square().sum(0)]).cpu() for x in _chunks(features, train)]
    sums, squares = torch.stack(moments).double().sum(0)
    total = squares - sums.square() / n
    between = (
        mean_differences(features, train, positive).square() * n_positive * (n - n_positive) / n
    )
    return between * max(1, n - 2) / (total - between).maximum(1e-6 * total).clamp(min=1e-300)


def mutual_informations(features: Features, train: Tensor, positive: Labellings) -> Scores:
    """The information between each labelling and each column's bin, in nats.

    The bins end at quantiles of at most BINNING_ROWS evenly spaced training rows.
    """
    spaced = train[:: -(-len(train) // BINNING_ROWS)]
    sample = np.sort(torch.cat(list(_chunks(features, spaced))).T.contiguous().cpu().numpy())
    ends = sample[:, (QUANTILES * len(spaced)).astype(int)]
    ends = np.minimum(ends, np.nextafter(sample[:, -1:], -np.inf))  # The top bin is never empty.
    edges = torch.from_numpy(ends.T.copy()).to(features.device)
    members = torch.cat([positive, torch.ones_like(positive[:1])]).to(features.device).float()
    above, done = members.new_zeros(len(edges) + 2, len(members), features.shape[1]), 0
    above[0] = members.sum(1, keepdim=True)
    for rows in _chunks(features, train):
        own, done = members[:, done : done + len(rows)], done + len(rows)
        for counts, edge in zip(above[1:], edges, strict=False):
            counts += linear(own, (rows > edge).float().T)
    counts = -above.cpu().double().diff(dim=0) / len(train)
    inside, both = counts[:, :-1], counts[:, -1:]
    share = positive.double().mean(1, keepdim=True)
    entr = torch.special.entr
    joint = (entr(inside) + entr((both - inside).clamp(min=0))).sum(0)
    return (entr(both).sum(0) + entr(share) + entr(1 - share) - joint).clamp(min=0)
