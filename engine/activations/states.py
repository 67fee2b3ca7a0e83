"""The states themselves, for a Python caller: no run, no store and no cache."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

import torch
from jaxtyping import Float
from pydantic import TypeAdapter
from torch import Tensor

from engine.activations.pooling import Pool, pooled_texts, text_list
from engine.activations.tokens import tokenize
from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.core.fields import Layers, resolve_layers
from engine.model.live import given_model
from engine.model.process import plain_torch


@plain_torch()
@torch.no_grad()
def activations(
    model: Any,
    texts: str | Iterable[str],
    *,
    tokenizer: Any = None,
    site: Literal["resid_post", "mlp_post", "attn_out", "mlp_out", "mlp_in"] = "resid_post",
    layers: int | str | Iterable[int | str] = "all",
    pool: Pool = "last",
    bos: bool = True,
    max_tokens: int | None = None,
) -> Float[Tensor, "layer text width"]:
    """Each text's pooled states, in float32 on the model's device.

    Args:
        model: A hub name, a folder, or a loaded Transformers or PEFT model with its `tokenizer`.
        site: The residual stream, MLP neurons, attention output, MLP output or MLP input.
        layers: Block numbers from 0, middle, last, all or embed, in the order that they are wanted.
        pool: How the states of a text's tokens become one vector: last, mean or max.
        bos: Start each text with one BOS token, which pooling leaves out.
        max_tokens: Cut texts to this length. Without it, one that is too long is refused.
    """
    texts = text_list(texts)
    if pool not in get_args(Pool):
        raise InputError(f"Choose from {', '.join(get_args(Pool))}.", "pool")
    opened = given_model(model, tokenizer, RunConfig())
    shape = opened.shape()
    wanted = [
        layer
        for item in TypeAdapter(Layers).validate_python(layers)
        for layer in resolve_layers([item], shape.n_layers, embed=site == "resid_post")
    ]
    if site not in shape.widths or not all(shape.widths[site][max(n, 0)] for n in wanted):
        raise InputError(f"{opened.name} has no {site} at these layers.", "site")
    room = shape.context - bos
    if max_tokens is not None and not 1 <= max_tokens <= room:
        raise InputError(f"{opened.name} takes from 1 to {room} tokens.", "max_tokens")
    tokens = tokenize(opened, texts, max_tokens or room, bos)
    if max_tokens is None and tokens.is_cut.any():
        raise InputError(
            f"Text {int(tokens.is_cut.int().argmax())} (from 0) is longer than the {room} tokens "
            f"that {opened.name} takes. Give max_tokens to cut it.",
            "max_tokens",
        )
    ascending = sorted(set(wanted))
    states = pooled_texts(opened, tokens, site, ascending, pool)
    return states if wanted == ascending else states[list(map(ascending.index, wanted))]
