"""Comparing a distribution q with a model's final one p, exactly, over the whole vocabulary."""

from jaxtyping import Bool, Float
from torch import Tensor

CHUNK_TOKENS = 128  # Their logits stay in the processor's cache.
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


def entropy(log_q: LogProbabilities) -> Float[Tensor, " token"]:
    return -log_q.exp().mul_(log_q).sum(-1)
