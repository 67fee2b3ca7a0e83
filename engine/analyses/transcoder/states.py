"""What a transcoder reads and reconstructs: the inputs and outputs of a model's MLPs."""

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.activations.windows import Windows
from engine.model.gradients import loss_gradients
from engine.model.model import Model


def mlp_states(
    model: Model, tokens: Int[Tensor, "window position"], reads: str
) -> Float[Tensor, "2 layer token width"]:
    """Each MLP's input, at the site that the transcoder `reads`, and its output."""
    points = [(site, layer) for site in (reads, "mlp_out") for layer in range(model.n_layers)]
    return Batch.of(model, tokens).read(model, points).unflatten(0, (2, -1))


def mlp_gradients(model: Model, text: Windows, reads: str) -> Float[Tensor, "3 layer token width"]:
    """The `mlp_states`, and then the gradient of the summed next-token loss at each output."""
    batch, layers = Batch.of(model, text.inputs), range(model.n_layers)
    states, gradients = loss_gradients(
        model,
        batch.ids,
        batch.mask,
        text.targets.flatten(),
        points=[("mlp_out", layer) for layer in layers],
        also_read=[(reads, layer) for layer in layers],
    )
    outputs, inputs = states[: len(layers)], states[len(layers) :]
    return torch.stack(list(map(batch.select, inputs + outputs + gradients))).unflatten(0, (3, -1))
