"""A frontier's text, layers and grid of releases."""

import math
from dataclasses import dataclass
from itertools import product
from typing import Any

from engine.activations.split import Layout, Size, fit_window, split_corpus
from engine.activations.windows import Part, Windows
from engine.analyses.privacy.calibration import Calibration
from engine.analyses.privacy.config import FrontierConfig
from engine.analyses.privacy.release import Setting
from engine.core.errors import InputError
from engine.core.fields import resolve_layers
from engine.core.outcome import Context, Origin
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.text.corpus import corpus_of

MOST_RELEASES = 5000
FEWEST_CALIBRATION = 64
FEWEST_EVALUATION = 8
FEWEST_PREFIXES = 5
LEARNED = {"behavior", "identity", "fisher"}  # The subspaces that come from gradients.


@dataclass(frozen=True)
class FrontierStudy:
    """What a frontier's releases are built from and measured on."""

    config: FrontierConfig  # With its automatic sizes settled.
    settled: dict[str, Any]
    model: Model
    width: int
    origin: Origin
    notes: list[str]
    prefixes: Windows
    evaluation: Windows
    calibration: Calibration


def prepare(config: FrontierConfig, context: Context) -> FrontierStudy:
    """Fit the settings to the model and the corpus, split the corpus, and calibrate."""
    context.progress.stage("Reading the text")
    corpus = corpus_of(config)
    context.progress.stage("Loading the model")
    model = context.model
    model.require_head()
    shape = model.shape(context.cache)
    layers = resolve_layers(config.layers, shape.n_layers, embed=True)
    sizing = Sizing(config)
    fit_ranks(sizing, shape.d_model)
    if "window" in sizing.automatic and "prefix_tokens" not in sizing.automatic:
        sizing.at_least("window", config.prefix_tokens, "a prefix must fit in a window")
    fit_window(sizing, corpus, shape.context)
    sizing.at_most("prefix_tokens", sizing.config.window, "a prefix must fit in a window")
    if (size := len(grid(sizing.config, layers, shape.d_model))) > MOST_RELEASES:
        raise InputError(
            f"The grid has {size:,} releases; the limit is {MOST_RELEASES:,}.", "layers"
        )

    text = split_corpus(sizing, model, corpus, frontier_layout(sizing.config, shape.d_model))
    prefixes, evaluation = text.held_out
    centered = config.protocol == "centered"
    return FrontierStudy(
        config=sizing.config,
        settled=sizing.settled,
        model=model,
        width=shape.d_model,
        origin=text.origin,
        notes=text.notes + sizing.notes,
        prefixes=prefixes,
        evaluation=evaluation,
        calibration=Calibration(model, text.training, layers, centered, context),
    )


def fit_ranks(sizing: Sizing[FrontierConfig], width: int) -> None:
    """Fit `ks` to the model's width, and `ks` and `n_calibration` to each other."""
    config = sizing.config
    if config.subspaces == ("full",):
        return
    if config.ks[-1] > width:
        if "ks" not in sizing.automatic:
            raise InputError(
                f"k = {config.ks[-1]} is more than the model's width of {width}.", "ks"
            )
        sizing.settle("ks", _halved(config.ks, width - 1), f"the model's width is {width}")
    reason = "each window gives one gradient, and a subspace of rank k needs k of them"
    if "ks" in sizing.automatic and _gradients_needed(sizing.config, width) > config.n_calibration:
        sizing.settle("ks", _halved(sizing.config.ks, config.n_calibration), reason)
    sizing.at_least("n_calibration", _gradients_needed(sizing.config, width), reason)


def _halved(ks: tuple[int, ...], most: int) -> tuple[int, ...]:
    """Ascending ranks, all halved until none is above `most`."""
    while ks[-1] > max(1, most):
        ks = tuple(max(1, k // 2) for k in ks)
    return ks


def _gradients_needed(config: FrontierConfig, width: int) -> int:
    if LEARNED.isdisjoint(config.subspaces):
        return 0
    return max((k for k in config.ks if k < width), default=0)


def frontier_layout(config: FrontierConfig, width: int) -> Layout:
    """The held-out parts are the prefixes and the windows for utility. The rest calibrates."""
    held_out = [
        Size("n_prefixes", FEWEST_PREFIXES, in_tokens=False),
        Size("n_evaluation", FEWEST_EVALUATION, in_tokens=False),
    ]
    fewest = max(FEWEST_CALIBRATION, _gradients_needed(config, width))
    return Layout(held_out, Size("n_calibration", fewest, in_tokens=False), _parts)


def _parts(config: FrontierConfig, n_documents: int) -> tuple[list[Part], int]:
    spread = min(32, max(1, n_documents // 8))  # Documents for each held-out part.
    counts = (config.n_prefixes, config.n_evaluation)
    return [Part(count, math.ceil(count / spread)) for count in counts], config.n_calibration


def grid(config: FrontierConfig, layers: list[int], width: int) -> list[Setting]:
    """A frontier's releases: each subspace, rank and number of bits, and then those with noise.

    Noise is tried at the most bits only, and on the first random draw.
    """
    settings = []
    for layer, subspace in product(layers, config.subspaces):
        ks = [width] if subspace == "full" else config.ks
        for k, draw in product(ks, range(config.n_random if subspace == "random" else 1)):
            settings += [Setting(layer, subspace, k, draw, bits) for bits in config.bits]
            if draw == 0:
                settings += [
                    Setting(layer, subspace, k, 0, config.bits[-1], float(level), shape)
                    for level, shape in product(config.noise, config.noise_shapes)
                    if level > 0
                ]
    return settings
