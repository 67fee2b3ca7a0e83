"""95% intervals. Tokens of one document are not independent, so whole documents are resampled."""

from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

DRAWS = 1000
LEVELS = (0.025, 0.975)
Z = 1.959964


def resampled_means(
    values: Float[Tensor, "*batch token"], documents: Int[Tensor, " token"], seed: int
) -> Float[Tensor, "resample *batch"]:
    """The mean itself, then its value on each resample. One seed gives the same resamples."""
    _, documents, sizes = documents.unique(return_inverse=True, return_counts=True)
    flat = values.reshape(-1, len(documents)).cpu().double()
    sums = flat.new_zeros(len(sizes), len(flat)).index_add_(0, documents, flat.T)
    generator = torch.Generator().manual_seed(seed)
    means = flat.new_empty(DRAWS, len(flat))
    for mean in means:
        picks = torch.randint(len(sizes), (len(sizes),), generator=generator)
        counts = picks.bincount(minlength=len(sizes))
        torch.div(counts.double() @ sums, (counts * sizes).sum(), out=mean)
    if len(sizes) < 2:
        means.fill_(torch.nan)
    return torch.cat([flat.mean(1)[None], means]).view(-1, *values.shape[:-1])


def value_and_interval(resampled: Float[Tensor, "resample *batch"]) -> Float[Tensor, "3 *batch"]:
    ends = resampled[1:].quantile(torch.tensor(LEVELS, dtype=torch.float64), dim=0)
    return torch.cat([resampled[:1], ends])


def mean_and_interval(values: Tensor, documents: Tensor, seed: int) -> Float[Tensor, "3 *batch"]:
    return value_and_interval(resampled_means(values, documents, seed))


def wilson_interval(share: Any, n: int) -> tuple[Any, Any]:
    """Wilson's interval for a share of n trials. It has a width at 0% and at 100% too.

    SciPy's takes only whole counts, and a trial here may be a mean over draws of noise.
    """
    middle = share + Z**2 / (2 * n)
    spread = Z * (share * (1 - share) / n + (Z / (2 * n)) ** 2) ** 0.5
    scale = 1 + Z**2 / n
    return ((middle - spread) / scale).clip(0, 1), ((middle + spread) / scale).clip(0, 1)
