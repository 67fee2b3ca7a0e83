"""Fitting a probe run's automatic settings to its model, its data and its parent run."""

import math

from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.spaces import site_widths
from engine.core.outcome import StoredRun
from engine.core.sizing import Sizing
from engine.model.sites import Shape

ENOUGH_EXAMPLES = 5000  # From here on, one validation split is steady enough.


def fit_to_model(sizing: Sizing[ProbeConfig], shape: Shape, parent: StoredRun | None) -> None:
    config = sizing.config
    most = min(config.max_tokens, shape.context - config.bos)
    sizing.offer("max_tokens", most, "the model's context is no longer")
    if parent and config.frontier:
        rank = config.channel_k if config.channel_k < shape.d_model else shape.d_model // 2
        gradients = parent.manifest["config"]["n_calibration"]
        reason = f"the model's width is {shape.d_model}, and there are {gradients} gradients"
        sizing.offer("channel_k", min(rank, gradients), reason)
    elif not (parent or config.sae or all(site_widths(config, shape, config.site).values())):
        sizing.offer("site", "resid_post", "this model has no single layer of MLP neurons")


def fit_to_data(sizing: Sizing[ProbeConfig], n_examples: int, width: int) -> None:
    ks = tuple(k for k in sizing.config.ks if k <= width)
    sizing.offer("ks", ks, f"there are only {width} coordinates")
    count = min(sizing.config.n_validations, math.ceil(ENOUGH_EXAMPLES / n_examples))
    sizing.offer("n_validations", count, f"{n_examples:,} examples need no more")
