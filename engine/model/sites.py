"""The places in a model where states are read or changed, and hooks on them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor

HOOKS = {
    "mlp_post": "blocks.{}.mlp.hook_post",
    "resid_post": "blocks.{}.hook_out",
    "attn_out": "blocks.{}.hook_attn_out",
    "mlp_out": "blocks.{}.hook_mlp_out",
    "resid_mid": "blocks.{}.hook_resid_mid",
    "mlp_normalized": "blocks.{}.ln2.hook_normalized",
    "mlp_in": "blocks.{}.mlp.hook_in",
}
EMBEDDING_HOOK = "blocks.0.hook_in"
Point = tuple[str, int]  # A site and a layer.
Hook = Callable[[Tensor], Tensor | None]


@dataclass(frozen=True)
class Shape:
    n_layers: int
    context: int
    widths: dict[str, list[int]]  # Per site and layer. Zero where the model has no such site.
    has_layer_norm: bool = True  # Its norms subtract the mean, as RMS norms do not.

    @property
    def d_model(self) -> int:
        return self.widths["resid_post"][0]


@contextlib.contextmanager
def attached(hooks: Mapping[Any, Hook]) -> Iterator[None]:
    """Put each hook on its hook point for the block. Hooks that others put there stay."""
    with contextlib.ExitStack() as stack:
        for point, function in hooks.items():
            point.add_hook(lambda state, hook, function=function: function(state))
            stack.callback(_detach, point, point.fwd_hooks[-1])
        yield


def _detach(point: Any, handle: Any) -> None:
    handle.hook.remove()
    point.fwd_hooks = [other for other in point.fwd_hooks if other is not handle]
