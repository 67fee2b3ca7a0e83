"""Comparing a distribution q with a model's final one p, exactly, over the whole vocabulary."""

from collections.abc import Callable

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

CHUNK_TOKENS = 128  # Their logits stay in the processor's cache.
Decode = Callable[[Tensor], Tensor]  # From last-block states to logits.
LogProbabilities = Float[Tensor, "token vocabulary"]


class Final:
    """The final distribution of some tokens."""

    def __init__(self, logits: Float[Tensor, "token vocabulary"]) -> None:
        log_p = logits.log_softmax(-1)
        self.p, self._top = log_p.exp(), log_p.argmax(-1, keepdim=True)
        self._own = (self.p * log_p).sum(-1)

    def kl(self, log_q: LogProbabilities) -> Float[Tensor, " token"]:
        """KL(p || q) in nats."""
        return (self._own - (self.p * log_q).sum(-1)).clamp_(min=0)

    def agrees(self, log_q: LogProbabilities) -> Bool[Tensor, " token"]:
        return log_q.gather(1, self._top)[:, 0] == log_q.amax(-1)


class Comparison:
    """Compares the predictions in some windows after an intervention with those before it.

    It takes the last block's states, with a row for each of the targets.
    """

    def __init__(
        self,
        head: Decode,
        last: Float[Tensor, "token width"],
        targets: Int[Tensor, "window position"],
    ) -> None:
        self._head, self._n_windows = head, len(targets)
        self._targets = targets.to(last.device).reshape(-1, 1).split(CHUNK_TOKENS)
        self._finals = [Final(head(rows)) for rows in last.split(CHUNK_TOKENS)]

    def __call__(self, last: Float[Tensor, "token width"]) -> Float[Tensor, "3 window"]:
        """Each window's mean loss, KL and top-1 agreement."""
        found, chunks = [], last.split(CHUNK_TOKENS)
        for rows, final, target in zip(chunks, self._finals, self._targets, strict=True):
            log_q = self._head(rows).log_softmax(-1)
            loss = -log_q.gather(1, target)[:, 0]
            found.append(torch.stack([loss, final.kl(log_q), final.agrees(log_q)]))
        return torch.cat(found, dim=1).view(3, self._n_windows, -1).cpu().double().mean(-1)


def token_losses(
    head: Decode, last: Float[Tensor, "*batch width"], targets: Int[Tensor, "*batch"]
) -> Float[Tensor, "*batch"]:
    rows, wanted = last.flatten(0, -2), targets.to(last.device).flatten()
    chunks = zip(rows.split(CHUNK_TOKENS), wanted.split(CHUNK_TOKENS), strict=True)
    losses = [torch.nn.functional.cross_entropy(head(x), y, reduction="none") for x, y in chunks]
    return torch.cat(losses).view(targets.shape)


def entropy(log_q: LogProbabilities) -> Float[Tensor, " token"]:
    return -log_q.exp().mul_(log_q).sum(-1)
