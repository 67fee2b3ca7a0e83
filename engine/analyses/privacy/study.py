"""A frontier's text, layers and grid of releases."""

import math
from dataclasses import dataclass
from itertools import product

from engine.activations.windows import Part, Windows, cut_windows
from engine.analyses.privacy.calibration import Calibration
from engine.analyses.privacy.config import FrontierConfig
from engine.analyses.privacy.release import Setting
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.fields import resolve_layers
from engine.core.outcome import Context, Origin, StoredRun
from engine.model.model import Model
from engine.text.corpus import read_corpus

MOST_RELEASES = 5000


@dataclass(frozen=True)
class Study:
    model: Model
    width: int
    origin: Origin
    notes: list[str]
    prefixes: Windows
    evaluation: Windows
    calibration: Calibration


def prepare(config: FrontierConfig, context: Context) -> Study:
    """Check the settings against the model, split the corpus, and calibrate."""
    context.progress.stage("Reading the text")
    corpus = read_corpus(config.corpus, config.part, config.text_column)
    context.progress.stage("Loading the model")
    model = context.model
    shape = model.shape(context.cache)
    layers, width = resolve_layers(config.layers, shape.n_layers, embed=True), shape.d_model
    if config.subspaces != ("full",) and config.ks[-1] > width:
        raise InputError(f"k = {config.ks[-1]} is more than the model's width of {width}.", "ks")
    if config.window >= shape.context:
        raise InputError(f"This model takes windows of up to {shape.context - 1}.", "window")
    if config.prefix_tokens > config.window:
        raise InputError(f"A prefix must fit in a window of {config.window}.", "prefix_tokens")
    learned = {"behavior", "identity", "fisher"} & set(config.subspaces)
    if learned and config.n_calibration < max((k for k in config.ks if k < width), default=0):
        raise InputError(
            "Each window gives one gradient, so k of them are needed.", "n_calibration"
        )
    if (size := len(grid(config, layers, width))) > MOST_RELEASES:
        raise InputError(
            f"The grid has {size:,} releases; the limit is {MOST_RELEASES:,}.", "layers"
        )

    spread = min(32, max(1, len(corpus.documents) // 8))  # Documents for each held-out part.
    parts = [Part(n, math.ceil(n / spread)) for n in (config.n_prefixes, config.n_evaluation)]
    prefixes, evaluation, calibrating = cut_windows(
        model, corpus, config.window + 1, parts, config.n_calibration, config.seed, "n_calibration"
    )
    calibration = Calibration(
        model, calibrating.tokens, layers, config.protocol == "centered", context
    )
    origin = model.origin(corpus.name, content_key(corpus.documents))
    return Study(model, width, origin, corpus.notes, prefixes, evaluation, calibration)


def prepare_stored(run: StoredRun, context: Context) -> Study:
    """A stored frontier's study again, from the cache where it still is."""
    study = prepare(FrontierConfig(**run.manifest["config"]), context)
    run.require_same_data(study.origin, "frontier")
    return study


def grid(config: FrontierConfig, layers: list[int], width: int) -> list[Setting]:
    """Every subspace, rank and number of bits; then noise, at the most bits and on one draw."""
    settings = []
    for layer, subspace in product(layers, config.subspaces):
        ks = [width] if subspace == "full" else config.ks
        for k, draw in product(ks, range(config.n_random if subspace == "random" else 1)):
            settings += [Setting(layer, subspace, k, draw, bits) for bits in config.bits]
            for level, shape in product(filter(None, config.noise), config.noise_shapes):
                if not draw:
                    settings.append(
                        Setting(layer, subspace, k, 0, config.bits[-1], float(level), shape)
                    )
    return settings
