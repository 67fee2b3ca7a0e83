"""Intervals for means over tokens. Tokens of one document are not independent; documents are."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

DRAWS = 1000
LEVELS = (0.025, 0.975)


def mean_and_interval(
    values: Float[Tensor, "*batch token"], documents: Int[Tensor, " token"], seed: int
) -> Float[Tensor, "3 *batch"]:
    """The mean, and the ends of its 95% interval from resampling whole documents."""
    _, documents, sizes = documents.unique(return_inverse=True, return_counts=True)
    flat = values.reshape(-1, len(documents)).cpu().double()
    sums = flat.new_zeros(len(sizes), len(flat)).index_add_(0, documents, flat.T)
    generator = torch.Generator().manual_seed(seed)
    picks = torch.randint(len(sizes), (DRAWS, len(sizes)), generator=generator)
    counts = torch.zeros(picks.shape, dtype=torch.float64).scatter_(1, picks, 1, reduce="add")
    means = counts @ sums / (counts @ sizes.double())[:, None]
    ends = means.quantile(torch.tensor(LEVELS, dtype=torch.float64), dim=0)
    if len(sizes) < 2:
        ends.fill_(torch.nan)
    return torch.cat([flat.mean(1)[None], ends]).view(3, *values.shape[:-1])
