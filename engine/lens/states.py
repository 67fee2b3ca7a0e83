"""A language model's residual stream at every layer, a shard of windows at a time."""

from collections.abc import Sequence
from typing import Any

import torch
from jaxtyping import Int
from torch import Tensor

from engine.cache import Cache, content_key
from engine.lens.translators import States
from engine.model.model import Model

SHARD_TOKENS = 2048
CACHED_BYTES = 3e9  # Shards past this are computed again when needed, so disk use is bounded too.


def residual_states(model: Model, tokens: Int[Tensor, "window position"], n_blocks: int) -> States:
    """The embedding and each block's output after a BOS, whose own position is left out."""
    layers = model.read(model.with_bos(tokens), "resid_post", range(-1, n_blocks))
    return torch.stack([layer[:, 1:] for layer in layers]).flatten(1, 2)


class Shards(Sequence[States]):
    def __init__(
        self, model: Model, tokens: Int[Tensor, "window position"], cache: Cache, reused: bool
    ) -> None:
        self._model, self._cache, self._shape = model, cache, model.shape(cache)
        self._parts = tokens.split(max(1, SHARD_TOKENS // tokens.shape[1]))
        size = 4 * self._parts[0].numel() * (self._shape.n_layers + 1) * self._shape.d_model
        self._n_cached = int(CACHED_BYTES // size) * reused

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        tokens = self._parts[index]

        def compute() -> dict[str, Tensor]:
            return {"states": residual_states(self._model, tokens, self._shape.n_layers)}

        if index >= self._n_cached:
            return compute()["states"]
        found = self._cache.remember(content_key("states", self._model.key, tokens), compute)
        return found["states"].to(self._model.device)
