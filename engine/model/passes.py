"""Forward passes that do not simply start at the tokens and read states."""

import contextlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.model.model import Model


def run_from(
    model: Model,
    tokens: Int[Tensor, "batch position"],
    layer: int,
    states: Float[Tensor, "batch position width"],
) -> Float[Tensor, "batch position width"]:
    """The last block's output if `layer` had given `states`. Earlier blocks are not run."""
    last = len(model.bridge.blocks) - 1
    if layer == last:
        return states
    states = states.to(getattr(torch, model.dtype))
    with _skipping(model, layer, states), model.hooked("resid_post", {layer: lambda _: states}):
        return model.bridge(
            tokens.to(model.device), stop_at_layer=last + 1, use_cache=False
        ).float()


@contextlib.contextmanager
def _skipping(model: Model, layer: int, states: Tensor) -> Iterator[None]:
    """The bridge's own `start_at_layer` still runs the earlier blocks, so they are stubbed."""
    blocks = list(model.bridge.blocks)[: layer + 1]
    output = (states, *[None] * model.block_extras) if model.block_extras is not None else states
    try:
        for block in blocks:
            vars(block)["forward"] = lambda *_, **__: output
        yield
    finally:
        for block in blocks:
            del vars(block)["forward"]


def states_and_gradients(
    model: Model,
    tokens: Int[Tensor, "batch position"],
    targets: Int[Tensor, " batch"],
    layers: Sequence[int],
) -> tuple[Float[Tensor, "layer batch position width"], Float[Tensor, "layer batch width"]]:
    """Each layer's states, and the gradient of -log p(target) at the last position's state."""
    seen: dict[int, Tensor] = {}
    head = model.head

    def keep(layer: int, state: Tensor) -> Tensor:
        seen[layer] = state if state.requires_grad else state.detach().requires_grad_()
        return seen[layer]

    hooks: dict[int, Any] = {layer: partial(keep, layer) for layer in layers}
    with torch.enable_grad(), model.hooked("resid_post", hooks):
        depth = len(model.bridge.blocks)
        last = model.bridge(tokens.to(model.device), stop_at_layer=depth, use_cache=False)[:, -1]
        loss = torch.nn.functional.cross_entropy(
            head(last), targets.to(model.device), reduction="sum"
        )
        gradients = torch.autograd.grad(loss, [seen[layer] for layer in layers])
    for layer, gradient in zip(layers, gradients, strict=True):
        model.require_finite(seen[layer], layer)
        model.require_finite(gradient, layer)
    states = torch.stack([seen[layer].detach() for layer in layers])
    return states.float(), torch.stack([gradient[:, -1] for gradient in gradients]).float()
