"""The coordinates that a probe chooses from: a site's own, a dictionary's features, a channel's."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

import pandas as pd
import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.analyses.privacy.release import Projection, Setting, build_releases
from engine.analyses.privacy.study import prepare_stored
from engine.analyses.probes.config import ProbeConfig, Site
from engine.analyses.probes.inputs.sae import read_sae
from engine.analyses.transcoder.clt import Transcoder
from engine.analyses.transcoder.exchange import stored_tensors
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.fields import layer_name, resolve_layers
from engine.core.outcome import Check, Context, StoredRun
from engine.model.model import Model
from engine.model.sites import Point, Shape
from engine.text.tables import listing

Writes = dict[Point, Float[Tensor, "feature width"]]


@dataclass(frozen=True)
class Space:
    name: str  # Stored as the fits' site.
    site: str  # Of the states that it reads.
    widths: dict[int, int]  # By layer.
    key: str = ""  # Of `encode`.
    encode: Callable[[Tensor, int], Tensor] = lambda states, layer: states
    # What a unit of each of some features adds to the model. Unset: that coordinate of `site`.
    decoder: Callable[[int, Int[Tensor, " feature"]], Writes] | None = None
    channels: dict[Setting, Projection] = field(default_factory=dict)  # They act after pooling.
    classes: pd.DataFrame | None = None  # Of a transcoder's features.
    checks: list[Check] = field(default_factory=list)

    def released(self, rows: Tensor, layer: int) -> Tensor:
        for setting, project in self.channels.items():
            if (setting.layer, setting.subspace) == (layer, self.name):
                return project(rows.to(project.center.device)).to(rows.device)
        return rows

    def writes(self, layer: int, features: Int[Tensor, " feature"]) -> Writes:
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
    saved = stored_tensors(parent)
    model.require_weights(saved["signature"], "transcoder", "clt")
    clt = Transcoder.from_tensors(saved).to(model.device)

    def encode(states: Tensor, layer: int) -> Tensor:
        code = clt.encode(states.reshape(-1, states.shape[-1]), layer)
        return code.dense(clt.n_features).view(*states.shape[:-1], -1)

    def decoder(layer: int, features: Tensor) -> Writes:
        targets = clt.decoders[layer][features].unbind(1)
        return {("mlp_out", layer + n): rows for n, rows in enumerate(targets)}

    layers = layers_among(config, range(shape.n_layers), shape.n_layers)
    key = content_key(*clt.encoders, clt.encoder_bias, clt.thresholds)
    classes = parent.tables["clt_features"][["layer", "feature", "class", "score", "fire_count"]]
    widths = dict.fromkeys(layers, clt.n_features)
    return Space("clt", clt.reads, widths, key, encode, decoder, classes=classes)


def _channel_space(config: ProbeConfig, shape: Shape, parent: StoredRun, context: Context) -> Space:
    if config.channel_k >= shape.d_model:
        raise InputError(f"It must be below the model's width of {shape.d_model}.", "channel_k")
    frontier: Any = parent.manifest["config"]
    present = resolve_layers(frontier["layers"], shape.n_layers, embed=True)
    layers = layers_among(config, present, shape.n_layers)
    if config.channel_k > frontier["n_calibration"]:
        raise InputError(
            f"{parent.id} has only {frontier['n_calibration']} gradients.", "channel_k"
        )
    draws = [
        ("behavior", 0),
        ("identity", 0),
        *(("random", n) for n in range(frontier["n_random"])),
    ]
    settings = [Setting(n, name, config.channel_k, draw) for n in layers for name, draw in draws]
    calibration = prepare_stored(parent, context).calibration
    releases = build_releases(settings, calibration, frontier["seed"], context.cache)
    channels = {setting: release.project for setting, release in releases.items()}
    widths = dict.fromkeys(layers, shape.d_model)
    return Space(config.channel, "resid_post", widths, channels=channels)


def _sae_space(config: ProbeConfig, folder: Path, model: Model, shape: Shape) -> Space:
    sae = read_sae(folder, shape, model.device)
    [layer] = layers_among(config, [sae.layer], shape.n_layers)
    return Space(
        "sae",
        sae.site,
        {layer: sae.n_latents},
        sae.key,
        lambda states, _: sae.encode(states),
        lambda _, features: {(sae.site, layer): sae.weights["W_dec"][features]},
        checks=[sae.check(model)],
    )
