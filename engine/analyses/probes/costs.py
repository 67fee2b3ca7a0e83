"""Rough costs of probe and neuron runs."""

from pathlib import Path
from typing import NamedTuple

from engine.analyses.probes.config import NeuronsConfig, ProbeConfig
from engine.analyses.probes.inputs.labels import read_labels
from engine.core.limits import Cost
from engine.model.sizes import Sizes
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS
from engine.text.annotated import Annotated


class Amounts(NamedTuple):
    """The size of a run's data. Only `tokens` are read, but all the `characters` are held."""

    examples: float
    tokens: float
    labels: int
    characters: int


BYTES_PER_CHARACTER = 2
BYTES_PER_VALUE = 4 + 8 + 4  # A layer's matrix, and the dense probe's design in two precisions.
CHARACTERS_PER_TOKEN = 4
DICTIONARY_WIDTH = 4096  # Where the true width is known only once the weights are read.
UNREAD = Amounts(1000, 32_000, 1, 128_000)  # Assumed of a dataset yet to be fetched.
BATTERY_LABELS = 12
FIT_OPERATIONS = 1200  # Per row and coordinate of one fit, at the rate of matrix products.
DENSE_OPERATIONS = 2000
MEAN_TOKENS = 8192  # At most this many give the means that an ablation sets.


def probe_cost(config: ProbeConfig, model: Sizes) -> Cost:
    if config.matrix:
        size = Path(config.matrix).stat().st_size if Path(config.matrix).is_file() else 0
        return Cost(4 * size, 0, size * DENSE_OPERATIONS, "matrix")
    examples, tokens, labels, characters = _amounts(config)
    width = model.mlp_width if config.site == "mlp_post" else model.width
    width = DICTIONARY_WIDTH if config.clt or config.sae else width
    whole = "all" in config.layers and not (config.sae or config.frontier)
    layers = model.n_layers if whole else len(config.layers)
    fits = sum(config.ks) * labels * (2 + config.n_random_subsets + config.n_label_shuffles)
    per_row = float(fits * FIT_OPERATIONS)
    if config.dense:
        per_row += width * DENSE_OPERATIONS * (1 + labels / 8)
    operations = tokens * model.forward() + layers * examples * per_row
    # The exact sizes are checked again once the texts are tokens.
    memory = BYTES_PER_VALUE * examples * width + BYTES_PER_CHARACTER * characters
    disk = 4 * examples * width * layers
    return Cost(memory, 0, operations, "max_examples" if examples == tokens else "data", disk)


def _amounts(config: ProbeConfig) -> Amounts:
    if config.data not in (*BUNDLED_SETS, BUNDLED_CORPUS) and not Path(config.data).is_file():
        return UNREAD
    data = read_labels(config)
    texts = (data if isinstance(data, Annotated) else data[0]).texts
    tokens = sum(min(len(text) / CHARACTERS_PER_TOKEN + 1, config.max_tokens) for text in texts)
    characters = sum(map(len, texts))
    if config.battery and config.whole_texts:
        tokens = characters / CHARACTERS_PER_TOKEN + len(texts)
    if isinstance(data, Annotated):
        names = {name for spans in data.spans for span in spans for name in span.labels}
        taken = min(tokens, config.max_examples)
        return Amounts(taken, taken, len(names) or BATTERY_LABELS, characters)
    classes = [len(set(column.labels)) for column in data]
    labels = sum(1 if count == 2 else count for count in classes)
    return Amounts(len(texts), tokens, labels, characters)


def neurons_cost(config: NeuronsConfig, model: Sizes) -> Cost:
    operations = (config.n_random + 4) * config.eval_tokens * model.forward(head=True)
    return Cost(8 * MEAN_TOKENS * model.mlp_width, 0, operations, "eval_tokens")
