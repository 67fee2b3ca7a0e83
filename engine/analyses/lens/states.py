"""A language model's residual stream at every layer, a shard of windows at a time."""

from functools import partial

from jaxtyping import Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.shards import Shards
from engine.analyses.lens.costs import CACHED_BYTES
from engine.analyses.lens.lens import States
from engine.core.cache import Cache
from engine.model.model import Model


def residual_states(model: Model, tokens: Int[Tensor, "window position"]) -> States:
    """The embedding and each block's output, on some windows of text."""
    points = [("resid_post", layer) for layer in range(-1, model.n_layers)]
    return Batch.of(model, tokens).read(model, points)


def residual_shards(
    model: Model, tokens: Int[Tensor, "window position"], cache: Cache, reused: bool
) -> Shards:
    shape = model.shape(cache)
    n_cached = reused * CACHED_BYTES / (4 * (shape.n_layers + 1) * shape.d_model)
    read = partial(residual_states, model)
    return Shards(model, tokens, read, "states", cache, n_cached)
