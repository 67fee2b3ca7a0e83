"""A language model's residual stream at every layer, a shard of windows at a time."""

from functools import partial

import torch
from jaxtyping import Int
from torch import Tensor

from engine.activations.shards import Shards
from engine.analyses.lens.costs import CACHED_BYTES
from engine.analyses.lens.translators import States
from engine.core.cache import Cache
from engine.model.model import Model


def residual_states(model: Model, tokens: Int[Tensor, "window position"], n_blocks: int) -> States:
    """The embedding and each block's output after a BOS, whose own position is left out."""
    layers = model.read(model.with_bos(tokens), "resid_post", range(-1, n_blocks))
    return torch.stack([layer[:, 1:] for layer in layers]).flatten(1, 2)


def residual_shards(
    model: Model, tokens: Int[Tensor, "window position"], cache: Cache, reused: bool
) -> Shards:
    shape = model.shape(cache)
    n_cached = reused * CACHED_BYTES / (4 * (shape.n_layers + 1) * shape.d_model)
    read = partial(residual_states, model, n_blocks=shape.n_layers)
    return Shards(model, tokens, read, "states", cache, n_cached)
