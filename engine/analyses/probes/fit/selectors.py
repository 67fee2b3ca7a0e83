"""Choosing k columns from training rows alone, for many labellings at once.

    mean_difference     the largest |mean(positive) - mean(negative)|
    f_statistic         the largest one-way ANOVA F
    mutual_information  the largest information between the label and the column's quantile bin
    l1, best_subset     searches among the columns with the largest F: see subsets.py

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
from engine.numerics.kernels import linear

# Eighths, and finer tails so that a rare label can have a bin of its own.
QUANTILES = np.array([1, 4, 16, 32, 48, 64, 80, 96, 112, 124, 127]) / 128
BINNING_ROWS = 4096
CANDIDATES = 128
EXACT_CANDIDATES = {1: 128, 2: 128, 3: 48, 4: 28}  # Each makes at most about 20,000 subsets.
Features = Float[Tensor, "example feature"]
Labellings = Bool[Tensor, "labelling train"]
Scores = Float[Tensor, "labelling feature"]


class ColumnSearch(NamedTuple):
    search: str  # ranking, path, exact or swap.
    candidates: int


class Choice(NamedTuple):
    """The support at each of `ks` is the first k columns."""

    ks: tuple[int, ...]
    supports: Int[Tensor, "labelling widest"]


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
) -> tuple[Scores, list[Choice]]:
    rankings = {"mean_difference": mean_differences, "mutual_information": mutual_informations}
    scores = rankings.get(selector, f_statistics)(features, train, positive)
    searches = [search_of(selector, k, ks, features.shape[1]) for k in ks]
    if searches[0].search == "ranking":
        return scores, [Choice(ks, top_columns(scores, ks[-1]))]
    pools = top_columns(scores, max(search.candidates for search in searches))
    used, places = pools.unique(return_inverse=True)
    columns = _standardised(features, train, used)
    found = [
        [pool[subset] for subset in _search(columns[own], labels, ks, searches)]
        for pool, own, labels in zip(pools, places, positive, strict=True)
    ]
    by_k = zip(ks, zip(*found, strict=True), strict=True)
    return scores, [Choice((k,), torch.stack(supports)) for k, supports in by_k]


def _standardised(features: Features, train: Tensor, used: Tensor) -> Float[Tensor, "column train"]:
    """Centred and of unit length, so that their products are correlations."""
    used = used.to(features.device)
    columns = torch.cat([rows[:, used].cpu().double() for rows in _chunks(features, train)]).T
    columns = (columns - columns.mean(1, keepdim=True)).contiguous()
    return columns.div_(columns.norm(dim=1, keepdim=True).clamp_(min=1e-300))


def _search(
    columns: Tensor,
    labels: Bool[Tensor, " train"],
    ks: tuple[int, ...],
    searches: list[ColumnSearch],
) -> list[list[int]]:
    target = labels.double() - labels.double().mean()
    gram = (columns @ columns.T).numpy() + subsets.RIDGE * np.eye(len(columns))
    pull = (columns @ (target / target.norm())).numpy()
    if searches[0].search == "path":
        return subsets.lasso_supports(gram, pull, ks)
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
    """In nats. The bins end at quantiles of at most BINNING_ROWS evenly spaced training rows."""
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
