"""Passes over an activation matrix: scoring its columns, and gathering some into designs.

Both work on a few rows at a time, so neither copies the whole matrix.
"""

from dataclasses import dataclass

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.analyses.probes.fit.split import Split
from engine.numerics.kernels import linear, scratch

CHUNK_ELEMENTS = 2**19


def mean_differences(
    features: Float[Tensor, "example feature"],
    train: Int[Tensor, " train"],
    positive: Bool[Tensor, "labelling train"],
) -> Float[Tensor, "labelling feature"]:
    """mean(positive rows) - mean(negative rows), on training rows, for many labellings at once."""
    dtype = torch.promote_types(features.dtype, torch.float32)
    members = torch.cat([positive, torch.ones_like(positive[:1])]).to(features.device, dtype)
    train = train.to(features.device)
    # Summing about one training row makes a constant column score exactly zero, and keeps a large
    # mean from using up the precision.
    origin = features[train[0]].to(dtype)
    sums = members.new_zeros(len(members), features.shape[1])
    size = max(1, CHUNK_ELEMENTS // features.shape[1])
    for rows, member in zip(train.split(size), members.split(size, dim=1), strict=True):
        sums += linear(member, features.index_select(0, rows).to(dtype).sub_(origin).T)
    sums = sums.cpu().double()
    n_positive = positive.sum(1, keepdim=True)
    return sums[:-1] / n_positive - (sums[-1] - sums[:-1]) / (len(train) - n_positive)


def top_columns(scores: Float[Tensor, "labelling feature"], k: int) -> Int[Tensor, "labelling k"]:
    """The k largest absolute scores. A tie goes to the lower index."""
    sizes = scores.abs()
    ranked = []
    for size, cutoff in zip(sizes, sizes.topk(k).values[:, -1], strict=True):
        candidates = torch.where(size >= cutoff)[0]
        ranked.append(candidates[size[candidates].argsort(descending=True, stable=True)[:k]])
    return torch.stack(ranked)


@dataclass(frozen=True)
class Design:
    """Selected columns as rows, under a row of ones, centred and scaled by training statistics."""

    train: Float[Tensor, "fit parameter train"]
    test: Float[Tensor, "fit parameter test"]
    mean: Float[Tensor, "fit parameter"]
    scale: Float[Tensor, "fit parameter"]
    constant: Bool[Tensor, "fit parameter"]
    offset: Float[Tensor, "fit parameter"]  # The mean that the stated objective leaves in.


class Columns:
    """The columns that some supports need, gathered once in split order."""

    def __init__(self, features: Tensor, split: Split, supports: Tensor, standardize: bool) -> None:
        self._wanted = supports.unique()
        wanted = self._wanted.to(features.device)
        size = max(1, CHUNK_ELEMENTS // features.shape[1])
        sides = []
        for indices in (split.train, split.test):
            side = scratch(1 + len(wanted), len(indices))
            side[0] = 1
            chunks = indices.to(features.device).split(size)
            for rows, target in zip(chunks, side[1:].split(size, dim=1), strict=True):
                block = features.index_select(0, rows).gather(1, wanted.expand(len(rows), -1))
                target.copy_(block.cpu().T)
            sides.append(side)
        train, test = sides
        constant = train.amax(1) == train.amin(1)
        mean = torch.where(constant, train[:, 0], train.mean(1))
        mean[0] = 0
        train -= mean[:, None]
        test -= mean[:, None]
        scale = torch.ones_like(mean)
        if standardize:
            deviation = torch.linalg.vector_norm(train, dim=1) / train.shape[1] ** 0.5
            scale = torch.where(constant, 1, deviation)
            train /= scale[:, None]
            test /= scale[:, None]
        offset = torch.zeros_like(mean) if standardize else mean
        self._parts = (train, test, mean, scale, constant, offset)

    def design(self, supports: Int[Tensor, "fit k"]) -> Design:
        if supports.shape == (1, len(self._wanted)) and torch.equal(supports[0], self._wanted):
            return Design(*(part[None] for part in self._parts))
        rows = torch.nn.functional.pad(1 + torch.searchsorted(self._wanted, supports), (1, 0))
        train, test = (
            torch.index_select(side, 0, rows.flatten(), out=scratch(rows.numel(), side.shape[1]))
            for side in self._parts[:2]
        )
        statistics = (part[rows] for part in self._parts[2:])
        return Design(train.unflatten(0, rows.shape), test.unflatten(0, rows.shape), *statistics)
