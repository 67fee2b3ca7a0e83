"""The gradient of KL(final || lens) for one batch, on a sample of a large vocabulary."""

import torch
from jaxtyping import Float
from torch import Tensor
from torch.nn.functional import pad

from engine.model.head import Head
from engine.numerics.divergence import Decode

SAMPLED_TOKENS = 3000


class Objective:
    """One batch's KL to the final distribution, as gradients at the head's input.

    A large vocabulary is sampled, once for all layers. A token is kept with a chance that grows
    with its probability in the batch, and both sides' logits are raised by -log(chance), so that
    each kept token stands for those like it that were not. The minimum stays at lens = final.
    """

    def __init__(
        self, head: Decode, final: Float[Tensor, "token width"], generator: torch.Generator
    ) -> None:
        self._head, self._generator, self._raise = head, generator, final.new_zeros(())
        if isinstance(head, Head) and len(head.weight) > 2 * SAMPLED_TOKENS:
            mass = torch.stack([head(part).softmax(-1).sum(0) for part in final.split(128)]).sum(0)
            chance = (SAMPLED_TOKENS * (2 * mass / len(final) + 1 / (3 * len(mass)))).clamp_(max=1)
            kept = torch.where(self._uniform(len(mass)).to(mass) < chance)[0]
            # Each new matrix size keeps a compiled kernel in memory, so sizes are rounded up.
            padding = (0, -len(kept) % 256)
            self._head = head.only(pad(kept, padding))
            self._raise = pad(-chance[kept].log(), padding, value=-torch.inf)
        with torch.no_grad():
            self._target = (self._head(final) + self._raise).softmax(-1)

    def gradient(self, output: Float[Tensor, "token width"]) -> Float[Tensor, "token width"]:
        """The gradient of each token's KL. At the logits it is the lens's distribution less p."""
        logits, guess = self._forward(output)
        return torch.autograd.grad(logits, output, guess.sub_(self._target))[0]

    def drawn_gradient(self, output: Float[Tensor, "token width"]) -> Float[Tensor, "token width"]:
        """The gradient of the loss on a token drawn from the lens, whose covariance is Fisher's."""
        logits, guess = self._forward(output)
        drawn = torch.searchsorted(guess.cumsum(-1), self._uniform(len(guess), 1).to(guess))
        guess[torch.arange(len(guess)), drawn[:, 0].clamp(max=guess.shape[1] - 1)] -= 1
        return torch.autograd.grad(logits, output, guess)[0]

    def _forward(self, output: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            logits = self._head(output.requires_grad_())
        return logits, (logits.detach() + self._raise).softmax(-1)

    def _uniform(self, *shape: int) -> Tensor:
        return torch.rand(shape, generator=self._generator)
