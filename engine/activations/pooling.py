"""One vector for each text or span of tokens, from the states of its tokens."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.tokens import Tokens
from engine.core.errors import InputError
from engine.model.model import Model

Pool = Literal["mean", "last", "max"]
Places = Int[Tensor, "example 3"]  # A sequence, a first position and an end.
Encode = Callable[[Tensor, int], Tensor]  # From a layer's states, and its number, to features.


def unencoded(states: Tensor, layer: int) -> Tensor:
    """The `Encode` whose features are the states' own coordinates."""
    return states


def pool_spans(
    states: Float[Tensor, "row position feature"], places: Places, pool: str
) -> Float[Tensor, "example feature"]:
    """The mean, last or max of the states in each span."""
    rows, starts, ends = places.T
    if pool == "last":
        return states[rows, ends - 1]
    sizes = ends - starts
    offsets = sizes.cumsum(0) - sizes
    shifts = (rows * states.shape[1] + starts - offsets).repeat_interleave(sizes)
    members = shifts + torch.arange(len(shifts), device=shifts.device)
    table = states.flatten(0, 1).contiguous()
    return torch.nn.functional.embedding_bag(members, table, offsets, mode=pool)


def read_pooled(
    model: Model,
    ids: Int[Tensor, "row position"],
    places: Places,
    site: str,
    layers: Sequence[int],
    pool: str,
    encode: Encode,
) -> list[Float[Tensor, "example feature"]]:
    """For each of some ascending layers, the pooled features of some spans of one batch."""
    order, places = iter(layers), places.to(model.device)
    return model.read(
        ids, site, layers, lambda states: pool_spans(encode(states, next(order)), places, pool)
    )


def pooled_texts(
    model: Model,
    tokens: Tokens,
    site: str,
    layers: Sequence[int],
    pool: str,
    encode: Encode = unencoded,
) -> Float[Tensor, "layer text feature"]:
    """Each text's pooled features, at some ascending layers of one width. Nothing is cached."""
    if len(empty := torch.where(tokens.lengths == 0)[0]):
        raise InputError(f"Text {int(empty[0])} (from 0) gives this model no tokens.", "texts")
    parts = []
    for _, batch in tokens.batches(range(len(tokens.sequences)), model.batch_tokens):
        pooled = read_pooled(model, batch.ids, batch.spans, site, layers, pool, encode)
        parts.append(torch.stack(pooled))
    return torch.cat(parts, dim=1)[:, tokens.of_text]


def text_list(texts: object) -> list[str]:
    """One text, or a list, array or column of them, as a list."""
    if isinstance(texts, str):
        return [texts]
    flat = hasattr(texts, "__iter__") and getattr(texts, "ndim", 1) == 1
    found = list(texts) if flat and not isinstance(texts, dict) else []  # type: ignore[call-overload]
    if not found or not all(isinstance(text, str) for text in found):
        raise InputError("Give a text, or a list or column of texts with none missing.", "texts")
    return found
