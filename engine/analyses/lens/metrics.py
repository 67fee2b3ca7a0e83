"""How close each lens is to the final distribution, token by token, in nats."""

from collections.abc import Iterator
from statistics import fmean

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.lens.lens import Lens, States
from engine.core.progress import Progress
from engine.numerics.divergence import CHUNK_TOKENS, Decode, Final, entropy

METRICS = ("kl", "entropy", "agreement", "loss")


def _compare(final: Final, log_q: Tensor, targets: Tensor | None) -> Float[Tensor, "metric token"]:
    """Each token's METRICS for a lens's distribution. With no targets, the loss is NaN."""
    kl = final.kl(log_q)
    loss = kl * torch.nan if targets is None else -log_q.gather(1, targets[:, None])[:, 0]
    return torch.stack([kl, entropy(log_q), final.agrees(log_q), loss])


def _chunks(states: States, head: Decode) -> Iterator[tuple[slice, Final]]:
    for first in range(0, states.shape[1], CHUNK_TOKENS):
        rows = slice(first, min(first + CHUNK_TOKENS, states.shape[1]))
        yield rows, Final(head(states[-1, rows]))


def mean_kl(states: States, translators: Lens, head: Decode) -> list[float]:
    """A lens's mean KL to the final distribution, for each layer before the last."""
    found: list[list[float]] = [[] for _ in states[:-1]]
    for rows, final in _chunks(states, head):
        for layer, values in enumerate(found):
            values += final.kl(
                head(translators(states[layer, rows], layer)).log_softmax(-1)
            ).tolist()
    return [fmean(values) for values in found]


def token_metrics(
    states: States,
    lenses: list[Lens | None],
    head: Decode,
    targets: Int[Tensor, " token"] | None,
    progress: Progress,
) -> Float[Tensor, "lens layer metric token"]:
    """Each lens's METRICS on each token. A lens of None is the logit lens.

    The head runs once for states that several lenses translate identically.
    """
    found = torch.empty(len(lenses), len(states), len(METRICS), states.shape[1])
    for rows, final in _chunks(states, head):
        wanted = None if targets is None else targets[rows].to(states.device)
        for layer, raw in enumerate(states[:, rows]):
            inputs = [raw if lens is None else lens(raw, layer) for lens in lenses]
            for lens, state in enumerate(inputs):
                twin = next(n for n, other in enumerate(inputs) if n == lens or other.equal(state))
                found[lens, layer, :, rows] = (
                    found[twin, layer, :, rows]
                    if twin < lens
                    else _compare(final, head(state).log_softmax(-1), wanted)
                )
        progress.advance(len(final.p))
    return found
