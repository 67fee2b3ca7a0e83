"""Rough costs of frontier and inversion runs."""

from engine.analyses.privacy.config import FrontierConfig, InvertConfig
from engine.core.fields import resolve_layers
from engine.core.limits import Cost
from engine.model.sizes import Sizes
from engine.text.corpus_files import HELD_OUT_SHARE, expected_size

GUIDE_TOKENS_PER_WIDTH = 32
WORKING_BYTES = 0.8e9


def frontier_cost(config: FrontierConfig, model: Sizes) -> Cost:
    layers = resolve_layers(config.layers, model.n_layers, embed=True) if model.n_layers else [0]
    bases = sum(
        1 if name == "full" else len(config.ks) * (config.n_random if name == "random" else 1)
        for name in config.subspaces
    )
    releases = bases * (len(config.bits) + 0.75 * len(config.noise) * len(config.noise_shapes))
    width, window = model.width, config.window
    calibrated = window * expected_size(config, "n_calibration", unit=window)
    evaluated = window * expected_size(config, "n_evaluation", HELD_OUT_SHARE, window)
    n_prefixes = expected_size(config, "n_prefixes", HELD_OUT_SHARE, window)
    after = sum(model.forward(model.n_layers - 1 - layer, head=True) for layer in layers)
    per_token = len(layers) * releases * 200 * width
    operations = (
        calibrated * (1.5 * model.forward() + per_token / 2)
        + evaluated * releases * after
        + n_prefixes * model.vocabulary * (model.forward(layers[-1] + 1) + per_token)
    )
    memory = WORKING_BYTES + 96 * len(layers) * width**2
    disk = 4 * len(layers) * calibrated * width
    return Cost(memory, disk, operations, "layers" if len(layers) > 1 else "n_calibration")


def inversion_cost(_: InvertConfig, model: Sizes) -> Cost:
    return Cost(
        WORKING_BYTES + 24 * model.width**2,
        0,
        GUIDE_TOKENS_PER_WIDTH * model.width * model.forward(),
        "model",
    )
