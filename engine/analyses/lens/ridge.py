"""The first step of a fit: least squares from each layer's state to the head's input."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.lens.translators import States
from engine.numerics.kernels import linear


@dataclass(frozen=True)
class Regression:
    """target = weight @ (state - mean) + offset, for each layer before the last."""

    mean: Float[Tensor, "layer width"]
    covariance: Float[Tensor, "layer width width"]
    weight: Float[Tensor, "layer width width"]
    offset: Float[Tensor, "layer width"]


def regress(shards: Iterable[States], scale_free: bool) -> Regression:
    """With a `scale_free` head, targets are first brought to one length, which it cannot see."""
    n = 0
    for shard in shards:
        states, target = shard[:-1], shard[-1]
        if not n:  # Sums about a rough mean keep their precision in float32.
            origin, length = states.mean(1), target.norm(dim=-1).mean()
            sums, squares, products = (
                states.new_zeros(len(states), *[states.shape[-1]] * rank) for rank in (1, 2, 2)
            )
            target_sum = torch.zeros_like(target[0])
        if scale_free:
            target = torch.nn.functional.normalize(target, dim=-1) * length
        target_sum += target.sum(0)
        for layer, rows in enumerate(states):
            columns = (rows - origin[layer]).T.contiguous()
            sums[layer] += columns.sum(1)
            squares[layer] += linear(columns, columns)
            products[layer] += linear(columns, target.T)
        n += len(target)
    shift, offset = sums / n, target_sum / n
    covariance = squares.div_(n).sub_(shift[:, :, None] * shift[:, None])
    cross = products.div_(n).sub_(shift[:, :, None] * offset)
    # The penalty is that of one more token per coordinate, so it fades as the text grows.
    penalty = covariance.shape[-1] / n
    weight = [(damped_inverse(c, penalty) @ p).T for c, p in zip(covariance, cross, strict=True)]
    return Regression(origin + shift, covariance, torch.stack(weight), offset.repeat(len(sums), 1))


def damped_inverse(matrix: Float[Tensor, "width width"], damping: float) -> Tensor:
    """(M + damping * m * I)^-1, with m the median eigenvalue: a few huge ones rule the mean."""
    values, vectors = torch.linalg.eigh(matrix.cpu().double())
    values = values.clamp(min=0)
    floor = max(damping * float(values.median()), 1e-6 * float(values.max()), 1e-20)
    return ((vectors / (values + floor)) @ vectors.T).to(matrix)
