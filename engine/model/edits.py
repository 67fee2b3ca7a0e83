"""Changing a model's states during a pass. Ablations, replacements and releases are all edits."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.model.model import Model

Ids = Int[Tensor, "row position"]
States = Float[Tensor, "row position width"]
Change = Callable[[Float[Tensor, "token width"]], Tensor | None]


@dataclass(frozen=True)
class Edit:
    """A function of the float32 states at some positions of one site and layer.

    What `change` returns replaces those states, and may be one state for all of them. With None
    they stay as they are, so an edit can also just look.
    """

    site: str
    layer: int
    positions: Bool[Tensor, "row position"]
    change: Change

    def __call__(self, states: Tensor) -> Tensor | None:
        """A site's states after this edit, in their own shape and dtype, or None if unchanged."""
        flat = states.reshape(self.positions.numel(), -1)
        places = torch.where(self.positions.flatten())[0].to(states.device)
        changed = self.change(flat.index_select(0, places).float())
        if changed is None:
            return None
        changed = changed.to(states.dtype).expand(len(places), -1)
        return flat.index_copy(0, places, changed).view(states.shape)


class Start(NamedTuple):
    """A layer's output that is known already, so that the blocks up to it need not run."""

    layer: int
    states: States


def last_states(
    model: Model, ids: Ids, edits: Sequence[Edit] = (), start: Start | None = None
) -> States:
    """The last block's output under some edits. Those at one place apply in the order given."""
    with contextlib.ExitStack() as stack:
        for edit in edits:
            if start and (edit.site, edit.layer) == ("resid_post", start.layer):
                changed = edit(start.states)
                start = start if changed is None else Start(start.layer, changed)
            elif start and edit.layer <= start.layer:
                raise ValueError(f"Layer {edit.layer} is skipped, so it cannot be edited.")
            else:
                stack.enter_context(model.hooked(edit.site, {edit.layer: edit}))
        if start and start.layer == model.n_layers - 1:
            return start.states
        if start:
            stack.enter_context(_starting_at(model, start))
        depth = model.n_layers
        return model.bridge(ids.to(model.device), stop_at_layer=depth, use_cache=False).float()


def own_logits(
    model: Model, last: Float[Tensor, "position width"]
) -> Float[Tensor, "position vocabulary"]:
    """What the model itself outputs if its last block gives these states. `Head` is not used."""
    with _starting_at(model, Start(model.n_layers - 1, last[None])):
        return model.logits(torch.full((1, len(last)), model.bos))[0]


@contextlib.contextmanager
def _starting_at(model: Model, start: Start) -> Iterator[None]:
    """The bridge's own `start_at_layer` still runs the earlier blocks, so they are stubbed."""
    states = start.states.to(getattr(torch, model.dtype))
    blocks = list(model.bridge.blocks)[: start.layer + 1]
    extras = model.bridge.block_extras
    output = states if extras is None else (states, *[None] * extras)
    try:
        for block in blocks:
            vars(block)["forward"] = lambda *_, **__: output
        with model.hooked("resid_post", {start.layer: lambda _: states}):
            yield
    finally:
        for block in blocks:
            del vars(block)["forward"]
