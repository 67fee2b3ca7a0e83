"""A tuned lens for any torch classifier: no language model, no store."""

from collections.abc import Sequence

import torch
from jaxtyping import Int
from torch import Tensor

from engine.analyses.lens.assess import HeldOut, LensReport, assess
from engine.analyses.lens.fit import fit_translators
from engine.core.errors import InputError
from engine.core.progress import Progress
from engine.numerics.divergence import Decode

SHARD_EXAMPLES = 2048


@torch.no_grad()
def fit_tuned_lens(
    train: Tensor | Sequence[Tensor],
    held_out: Tensor | Sequence[Tensor],
    head: Decode,
    *,
    targets: Int[Tensor, " example"] | None = None,
    groups: Int[Tensor, " example"] | None = None,
    output: Tensor | None = None,
    epochs: float = 10,
    seed: int = 0,
    progress: Progress | None = None,
) -> LensReport:
    """Fit a translator per layer, and compare the logit, untrained and tuned lens.

    Args:
        train: Hidden states, [layer, example, width]. The last layer is the head's input. A tenth
            of the examples, up to 2,048, is kept for validation.
        held_out: The same layers for other examples. Every reported figure comes from these.
        head: Maps [example, width] to logits, differentiably. It is never changed.
        targets: The true class of each held-out example, for the loss. Fitting uses no labels.
        groups: An id per held-out example; intervals resample whole groups.
        output: The model's own logits for the held-out examples, to check `head` against.
    """
    train, held_out = _stacked(train, "train"), _stacked(held_out, "held_out")
    if train.shape[::2] != held_out.shape[::2] or train.shape[1] < 10:
        raise InputError("train needs 10 examples or more, and the layers and width of held_out.")
    for name, given in (("targets", targets), ("groups", groups), ("output", output)):
        if given is not None and len(given) != held_out.shape[1]:
            raise InputError(f"{name} must have one entry per held-out example.")
    progress = progress or Progress()
    order = torch.randperm(train.shape[1], generator=torch.Generator().manual_seed(seed))
    aside = min(len(order) // 10, SHARD_EXAMPLES)
    shards = [train[:, rows] for rows in order[aside:].split(SHARD_EXAMPLES)]
    validation = train[:, order[:aside]]
    fit = fit_translators(shards, len(order) - aside, validation, head, epochs, seed, progress)
    groups = torch.arange(held_out.shape[1]) if groups is None else groups.cpu()
    test = HeldOut([held_out], groups, targets, output)
    return assess(fit.translators, fit.curve, test, head, range(len(train)), seed, progress)


def _stacked(states: Tensor | Sequence[Tensor], name: str) -> Tensor:
    if len(states) < 2 or states[0].ndim != 2 or len({layer.shape for layer in states}) > 1:
        raise InputError(f"{name} must be two or more layers of one shape, [example, width].")
    stacked = torch.stack(list(states)).float()
    if not stacked.numel() or not stacked.isfinite().all():
        raise InputError(f"{name} must hold finite values.")
    return stacked
