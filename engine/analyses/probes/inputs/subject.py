"""All that a probe run works on: its examples, their split, and a matrix for each layer."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from engine.analyses.probes.config import OWN_MATRIX, ProbeConfig
from engine.analyses.probes.costs import BYTES_PER_VALUE
from engine.analyses.probes.inputs.activations import Activations
from engine.analyses.probes.inputs.automatic import fit_to_data, fit_to_model
from engine.analyses.probes.inputs.examples import Examples, text_examples, token_examples
from engine.analyses.probes.inputs.labels import read_labels
from engine.analyses.probes.inputs.matrix import Matrix, read_matrix
from engine.analyses.probes.inputs.partition import Partition, plan_partition
from engine.analyses.probes.inputs.spaces import Space, layers_among, open_space
from engine.core.errors import InputError
from engine.core.limits import require_memory
from engine.core.outcome import Context, Origin
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.text.annotated import Annotated


@dataclass(frozen=True)
class Subject:
    settings: Sizing[ProbeConfig]  # Its config has the values that the run uses.
    examples: Examples
    partition: Partition
    space: Space
    pooled: Callable[[int], Matrix]  # Before any release.
    origin: Origin
    model: Model | None = None


def open_subject(config: ProbeConfig, context: Context) -> Subject:
    if config.matrix:
        return _own_matrix(config, Path(config.matrix), context)
    context.progress.stage("Reading the text")
    data = read_labels(config)
    context.progress.stage("Loading the model")
    model, parent = context.model, context.parents.get("clt") or context.parents.get("frontier")
    settings = Sizing(config)
    fit_to_model(settings, model.shape(context.cache), parent)
    config = settings.config
    space = open_space(config, model, parent, context)
    if isinstance(data, Annotated):
        examples = token_examples(data, config, model, context.cache)
    else:
        examples = text_examples(data, config, model, context.cache)
    partition = _partition(settings, examples, space)
    assert examples.tokens and examples.places is not None
    activations = Activations(model, examples.tokens, examples.places, space, config.pool, context)
    activations.extract()
    name = Path(config.data).name if Path(config.data).is_absolute() else config.data
    origin = model.origin(name, examples.data_hash)
    return Subject(settings, examples, partition, space, activations.layer, origin, model)


def _own_matrix(config: ProbeConfig, path: Path, context: Context) -> Subject:
    context.progress.stage("Reading the matrix")
    matrices, examples = read_matrix(config, path)
    layers = layers_among(config, matrices, max(matrices) + 1)
    space = Space("matrix", "matrix", {layer: matrices[layer].shape[1] for layer in layers})
    settings = Sizing(config)
    partition = _partition(settings, examples, space)
    origin = Origin(OWN_MATRIX, "", "cpu", "float32", path.name, examples.data_hash)
    return Subject(settings, examples, partition, space, matrices.__getitem__, origin)


def _partition(settings: Sizing[ProbeConfig], examples: Examples, space: Space) -> Partition:
    """Split the examples, once the settings are known to fit them and the memory."""
    widths = space.widths.values()
    fit_to_data(settings, len(examples.text_of), min(widths))
    config = settings.config
    if config.ks[-1] > min(widths):
        message = f"k = {config.ks[-1]} is more than the {min(widths)} coordinates of {space.name}."
        raise InputError(message, "ks")
    size = BYTES_PER_VALUE * len(examples.text_of) * max(widths)
    if examples.unit in ("word", "token"):
        require_memory(size, "Lower max_examples.", "max_examples")
    require_memory(size, "Use fewer rows.")
    return plan_partition(config, examples)
