"""Rough costs of lens and trajectory runs."""

from engine.analyses.lens.config import LensConfig, TrajectoryConfig
from engine.core.fields import MOST_PROMPT_TOKENS
from engine.core.limits import Cost
from engine.model.sizes import Sizes
from engine.text.corpus_files import HELD_OUT_SHARE, expected_size

CACHED_BYTES = 3e9  # Of states. Those past this are computed again when needed.
MATRICES_PER_LAYER = 8  # Translators, moments and preconditioners alive at once while fitting.


def lens_cost(config: LensConfig, model: Sizes) -> Cost:
    depth, width = model.n_layers + 1, model.width
    head = model.forward(0, head=True)
    train = 0 if config.checkpoint else expected_size(config, "train_tokens")
    held_out = expected_size(config, "eval_tokens", HELD_OUT_SHARE)
    fitting = model.forward() + depth * 4 * width**2 + config.epochs * depth * head / 3
    operations = train * fitting + held_out * (model.forward() + 3 * depth * head)
    memory = 4 * depth * width * ((MATRICES_PER_LAYER if train else 2) * width + 8192)
    cached = min(CACHED_BYTES, 4 * depth * width * train)
    return Cost(memory, 4 * depth * width**2, operations, "model", cached)


def trajectory_cost(config: TrajectoryConfig, model: Sizes) -> Cost:
    tokens = min(len(config.prompt), MOST_PROMPT_TOKENS)
    operations = tokens * 2 * model.n_layers * model.forward(1, head=True)
    return Cost(16 * tokens * model.vocabulary, 0, operations, "prompt")
