"""The coordinates that a probe chooses from: a site's own, a dictionary's features, a channel's."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, get_args

import pandas as pd
import torch
from jaxtyping import Int
from torch import Tensor

from engine.activations.encoder import Encoder, Writes
from engine.analyses.probes.config import ProbeConfig, Site
from engine.analyses.probes.inputs.sae import read_sae
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.fields import layer_name, resolve_layers
from engine.core.outcome import Check, Context, StoredRun
from engine.model.model import Model
from engine.model.sites import Shape
from engine.text.tables import listing


class Channel(NamedTuple):
    """One of a frontier's subspaces, at one layer."""

    layer: int
    subspace: str
    k: int
    draw: int


@dataclass(frozen=True)
class Space:
    """The coordinates of a probe run, as a map from one site's states."""

    name: str  # Stored as the fits' site.
    site: str  # Of the states that it reads.
    widths: dict[int, int]  # By layer.
    encoders: dict[int, Encoder] = field(default_factory=dict)  # They act before pooling.
    decoder: Callable[[int, Int[Tensor, " feature"]], Writes] | None = None
    channels: dict[Channel, Callable[[Tensor], Tensor]] = field(default_factory=dict)  # After it.
    classes: pd.DataFrame | None = None  # Of a transcoder's features.
    checks: list[Check] = field(default_factory=list)

    @cached_property
    def key(self) -> str:
        """Names the encoders, for the cache."""
        return content_key(*(x for each in self.encoders.values() for x in each.tensors().values()))

    def encode(self, states: Tensor, layer: int) -> Tensor:
        return self.encoders[layer](states) if self.encoders else states

    def released(self, rows: Tensor, layer: int) -> Tensor:
        """Pooled rows as the probed channel keeps them, or whole if no channel is probed."""
        for channel, keep in self.channels.items():
            if (channel.layer, channel.subspace) == (layer, self.name):
                return keep(rows.cpu()).to(rows.device)
        return rows

    def writes(self, layer: int, features: Int[Tensor, " feature"]) -> Writes:
        """What a unit of each of some coordinates adds to the model's states."""
        if self.decoder:
            return self.decoder(layer, features)
        if not len(features):
            return {(self.site, layer): torch.zeros(0, self.widths[layer])}
        units = torch.nn.functional.one_hot(features, self.widths[layer]).float()
        # In a channel, the smallest move within it that changes only that one of these coordinates.
        moves = self.released(units, layer) - self.released(torch.zeros_like(units), layer)
        return {(self.site, layer): torch.linalg.pinv(moves[:, features], rtol=1e-3) @ moves}


def open_space(
    config: ProbeConfig, model: Model, parent: StoredRun | None, context: Context
) -> Space:
    shape = model.shape(context.cache)
    if parent and config.clt:
        return _transcoder_space(config, model, shape, parent)
    if parent:
        return _channel_space(config, shape, parent, context)
    if config.sae:
        return _sae_space(config, Path(config.sae), model, shape)
    widths = site_widths(config, shape, config.site)
    if missing := [layer for layer, width in widths.items() if not width]:
        present = [
            site
            for site in get_args(Site)
            if all(shape.widths[site][max(layer, 0)] for layer in widths)
        ]
        cause = ""
        if config.site == "mlp_post":
            cause = " A mixture of experts has no single layer of neurons."
        raise InputError(
            f"This model has no {config.site} at layer {listing(missing)}.{cause} "
            f"Choose the site {' or '.join(present)}.",
            "site",
        )
    return Space(config.site, config.site, widths)


def site_widths(config: ProbeConfig, shape: Shape, site: str) -> dict[int, int]:
    """A site's width at each of the config's layers: zero where the model lacks it."""
    layers = resolve_layers(config.layers, shape.n_layers, embed=site == "resid_post")
    return {layer: shape.widths[site][max(layer, 0)] for layer in layers}


def layers_among(config: ProbeConfig, present: Collection[int], n_layers: int) -> list[int]:
    """The config's layers, for features that exist only at the `present` ones."""
    if "all" in config.layers:
        return sorted(present)
    layers = resolve_layers(config.layers, n_layers, embed=True)
    if not set(layers) <= set(present):
        names = ", ".join(map(layer_name, sorted(present)))
        raise InputError(f"These features exist only at layer {names}.", "layers")
    return layers


def _transcoder_space(config: ProbeConfig, model: Model, shape: Shape, parent: StoredRun) -> Space:
    clt = parent.fitted().to(model.device)
    layers = layers_among(config, range(shape.n_layers), shape.n_layers)
    return Space(
        "clt",
        clt.reads,
        widths=dict.fromkeys(layers, clt.n_features),
        encoders={layer: clt.encoder(layer) for layer in range(shape.n_layers)},
        decoder=clt.decoder_rows,
        classes=parent.tables["clt_features"].drop(columns="run_id"),
    )


def _channel_space(config: ProbeConfig, shape: Shape, parent: StoredRun, context: Context) -> Space:
    k = config.channel_k
    if k >= shape.d_model:
        raise InputError(f"It must be below the model's width of {shape.d_model}.", "channel_k")
    if k > (gradients := parent.manifest["config"]["n_calibration"]):
        raise InputError(f"{parent.id} has only {gradients} gradients.", "channel_k")
    releases = parent.fitted(context)
    layers = layers_among(config, releases.layers, shape.n_layers)
    draws = [("behavior", 0), ("identity", 0), *(("random", n) for n in range(releases.n_random))]
    wanted = [Channel(layer, name, k, draw) for layer in layers for name, draw in draws]
    channels = {channel: releases(**channel._asdict()).code for channel in wanted}
    widths = dict.fromkeys(layers, shape.d_model)
    return Space(config.channel, "resid_post", widths, channels=channels)


def _sae_space(config: ProbeConfig, folder: Path, model: Model, shape: Shape) -> Space:
    sae = read_sae(folder, shape, model.device)
    [layer] = layers_among(config, [sae.layer], shape.n_layers)
    return Space(
        "sae",
        sae.site,
        widths={layer: len(sae.decoder)},
        encoders={layer: sae.encoder},
        decoder=lambda _, features: {(sae.site, layer): sae.decoder[features]},
        checks=[sae.check(model)],
    )
