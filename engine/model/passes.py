"""Forward passes that do not simply start at the tokens and read states."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.model.model import Model
from engine.numerics.divergence import CHUNK_TOKENS, token_losses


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
        return last_states(model, tokens)


def last_states(
    model: Model, tokens: Int[Tensor, "batch position"], known: tuple[int, Tensor] | None = None
) -> Float[Tensor, "batch position width"]:
    """The last block's output. `known` is a layer and its states, from which to start."""
    if known:
        return run_from(model, tokens, *known)
    depth = len(model.bridge.blocks)
    return model.bridge(tokens.to(model.device), stop_at_layer=depth, use_cache=False).float()


@contextlib.contextmanager
def _skipping(model: Model, layer: int, states: Tensor) -> Iterator[None]:
    """The bridge's own `start_at_layer` still runs the earlier blocks, so they are stubbed."""
    blocks = list(model.bridge.blocks)[: layer + 1]
    extras = model.bridge.block_extras
    output = states if extras is None else (states, *[None] * extras)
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
        last = last_states(model, tokens)[:, -1]
        loss = torch.nn.functional.cross_entropy(
            head(last), targets.to(model.device), reduction="sum"
        )
        gradients = torch.autograd.grad(loss, [seen[layer] for layer in layers])
    for layer, gradient in zip(layers, gradients, strict=True):
        model.require_finite(seen[layer], layer)
        model.require_finite(gradient, layer)
    states = torch.stack([seen[layer].detach() for layer in layers])
    return states.float(), torch.stack([gradient[:, -1] for gradient in gradients]).float()


def mlp_states(
    model: Model, tokens: Int[Tensor, "window position"], reads: str
) -> Float[Tensor, "2 layer token width"]:
    """Each MLP's input side and its output, after a BOS whose own position is left out."""
    layers = range(len(model.bridge.blocks))
    points = [(site, layer) for site in (reads, "mlp_out") for layer in layers]
    states = model.read_points(model.with_bos(tokens), points, lambda state: state[:, 1:])
    return torch.stack(states).view(2, len(layers), tokens.numel(), -1)


def mlp_gradients(
    model: Model, windows: Int[Tensor, "window position"], reads: str
) -> Float[Tensor, "3 layer token width"]:
    """`mlp_states` of all but the last tokens, and the summed loss's gradient at each output."""
    tokens = model.with_bos(windows[:, :-1]).to(model.device)
    layers = len(model.bridge.blocks)
    head = model.head
    inputs: dict[int, Tensor] = {}
    outputs: dict[int, Tensor] = {}

    def keep(layer: int, state: Tensor) -> Tensor:
        outputs[layer] = state if state.requires_grad else state.detach().requires_grad_()
        return outputs[layer]

    with (
        torch.enable_grad(),
        model.hooked(reads, {n: partial(inputs.__setitem__, n) for n in range(layers)}),
        model.hooked("mlp_out", {n: partial(keep, n) for n in range(layers)}),
    ):
        last = last_states(model, tokens)[:, 1:].flatten(0, 1)
        pulls = []  # A chunk at a time, so that no more than a chunk's logits are kept.
        targets = windows[:, 1:].flatten().split(CHUNK_TOKENS)
        for rows, wanted in zip(last.detach().split(CHUNK_TOKENS), targets, strict=True):
            loss = token_losses(head, rows.requires_grad_(), wanted).sum()
            pulls += torch.autograd.grad(loss, rows)
        gradients = torch.autograd.grad(last, list(outputs.values()), torch.cat(pulls))
    found = [*inputs.values(), *outputs.values(), *gradients]
    states = torch.stack([x.detach().reshape(*tokens.shape, -1)[:, 1:].float() for x in found])
    states = states.view(3, layers, len(last), -1)
    for layer in range(layers):
        model.require_finite(states[:, layer], layer)
    return states


def run_edited(
    model: Model,
    tokens: Int[Tensor, "batch position"],
    site: str,
    edits: Mapping[int, Callable[[Float[Tensor, "batch position width"]], Tensor]],
    before: Float[Tensor, "batch position width"] | None = None,
) -> Float[Tensor, "batch position width"]:
    """The last block's output, with some layers' states edited. No edit sees the BOS position.

    `tokens` has no BOS. `before` is the input of the first edited block, to skip those before it.
    """
    tokens = model.with_bos(tokens)

    def hook(layer: int, state: Tensor) -> Tensor:
        changed = state.reshape(*tokens.shape, -1).clone()
        changed[:, 1:] = edits[layer](changed[:, 1:].float())
        return changed.view(state.shape)

    with model.hooked(site, {layer: partial(hook, layer) for layer in edits}):
        return last_states(model, tokens, None if before is None else (min(edits) - 1, before))[
            :, 1:
        ]
