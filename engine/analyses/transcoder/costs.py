"""Rough costs of transcoder and graph runs."""

from pathlib import Path

from engine.analyses.transcoder.config import TOKENS_PER_FEATURE, CltConfig, GraphConfig
from engine.core.fields import resolve_layers
from engine.core.limits import Cost
from engine.model.sizes import Sizes
from engine.text.corpus_files import HELD_OUT_SHARE, expected_size

SPARSE_SLOWDOWN = 12  # A product with scattered rows waits for memory.
USUAL_NODES_PER_CHARACTER = 50


def clt_cost(config: CltConfig, model: Sizes) -> Cost:
    depth, width = model.n_layers, model.width
    whole = model.forward(head=True)
    [layer] = resolve_layers([config.code_layer], depth or 10**6, False, "code_layer")
    train = expected_size(config, "train_tokens")
    held_out = expected_size(config, "eval_tokens", HELD_OUT_SHARE)
    intervened = min(config.intervention_tokens, held_out)
    features: float = config.features
    if "features" in config.automatic and train < config.train_tokens:
        features = min(features, train / TOKENS_PER_FEATURE)
    weights = 4 * features * width * depth * (depth + 3) / 2
    if config.checkpoint:
        files = Path(config.checkpoint).glob("W_*.safetensors")
        weights = sum(file.stat().st_size for file in files)
        train = 0
    encoding = 2 * features * width
    step = depth * encoding + SPARSE_SLOWDOWN * 3 * config.active * (depth + 1) * width
    operations = (
        train * (model.forward() + config.epochs * step)
        + held_out * (2 * whole + step)
        + (intervened * (2 * depth + 8) + 24_000) * whole
        + depth * encoding * model.vocabulary
        + config.n_prefixes * model.vocabulary * (layer + 1) * (model.forward(1) + 0.7 * encoding)
    )
    memory = 1.4 * weights + 120_000 * depth * width + 100 * config.n_positions**2
    setting = "checkpoint" if config.checkpoint else "features"
    return Cost(
        memory, (3 if train else 1) * weights, operations, setting, 4 * train * depth * width
    )


def graph_cost(config: GraphConfig, model: Sizes) -> Cost:
    """The run refuses a prompt by its true number of nodes."""
    nodes, tokens = USUAL_NODES_PER_CHARACTER * len(config.prompt), len(config.prompt) / 4
    operations = nodes * tokens * model.n_layers * 4 * model.width**2
    return Cost(40_000 * model.n_layers * model.width, 0, operations, "prompt")
