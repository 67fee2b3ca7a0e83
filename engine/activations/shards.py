"""Activations of many windows of text, a shard at a time, from the cache or from the model."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.core.cache import Cache, content_key
from engine.model.model import Model

SHARD_TOKENS = 2048
Activations = Float[Tensor, "*sites token width"]


class Shards(Sequence[Activations]):
    """The activations of some windows, as a sequence of shards that are read on demand.

    Shards past the first `n_cached` tokens are computed again when needed, to bound disk use.
    `compact` keeps a shard as its mean and bfloat16 differences from that, cached or not.
    """

    def __init__(
        self,
        model: Model,
        tokens: Int[Tensor, "window position"],
        read: Callable[[Int[Tensor, "window position"]], Activations],
        name: str,
        cache: Cache,
        n_cached: float,
        compact: bool = False,
    ) -> None:
        self._model, self._read, self._name, self._cache = model, read, name, cache
        self._parts = tokens.split(max(1, SHARD_TOKENS // tokens.shape[1]))
        self._n_cached, self._compact = n_cached // self._parts[0].numel(), compact

    def __len__(self) -> int:
        return len(self._parts)

    def __getitem__(self, index: Any) -> Any:
        tokens = self._parts[index]

        def compute() -> dict[str, Tensor]:
            states = self._read(tokens)
            if not self._compact:
                return {"states": states}
            mean = states.mean(-2, keepdim=True)
            return {"mean": mean, "states": states.sub_(mean).to(torch.bfloat16)}

        key = content_key(self._name, self._model.key, tokens)
        found = self._cache.remember(key, compute) if index < self._n_cached else compute()
        states = found["states"].to(self._model.device)
        return states.float().add_(found["mean"].to(states.device)) if self._compact else states
