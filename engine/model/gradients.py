"""The gradient of the next-token loss at some of a model's states."""

from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from engine.model.edits import Ids, States, last_states
from engine.model.model import Model
from engine.model.sites import Point
from engine.numerics.divergence import CHUNK_TOKENS, token_losses


@torch.enable_grad()
def loss_gradients(
    model: Model,
    ids: Ids,
    predicting: Bool[Tensor, "row position"],
    targets: Int[Tensor, " prediction"],
    points: Sequence[Point],
    also_read: Sequence[Point] = (),
) -> tuple[list[States], list[States]]:
    """The states at `points` and then at `also_read`, and the loss's gradient at `points`.

    The loss is the sum of -log p(target) over the `predicting` positions.
    """
    head = model.head
    seen: dict[Point, Tensor] = {}

    def track(point: Point, state: Tensor) -> Tensor:
        seen[point] = state if state.requires_grad else state.detach().requires_grad_()
        return seen[point]

    with ExitStack() as hooks:
        for site, layer in (*points, *also_read):
            keep = track if (site, layer) in points else seen.__setitem__
            hooks.enter_context(model.hooked(site, {layer: partial(keep, (site, layer))}))
        last = last_states(model, ids)[predicting]
    pulls: list[Tensor] = []  # A chunk at a time, so that no more than a chunk's logits are kept.
    chunks = zip(last.detach().split(CHUNK_TOKENS), targets.split(CHUNK_TOKENS), strict=True)
    for rows, wanted in chunks:
        pulls += torch.autograd.grad(token_losses(head, rows.requires_grad_(), wanted).sum(), rows)
    gradients = torch.autograd.grad(last, [seen[point] for point in points], torch.cat(pulls))

    def checked(point: Point, values: Tensor) -> States:
        model.require_finite(values, point[1])
        return values.detach().reshape(*ids.shape, -1).float()

    states = [checked(point, seen[point]) for point in (*points, *also_read)]
    return states, list(map(checked, points, gradients))
