"""A model on one prompt, with its attention patterns and norm scales held at their real values.

What is left is affine: from the token embeddings and the MLPs' outputs, which are given, to the
MLPs' inputs and the final norm's output.
"""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.model.edits import last_states
from engine.model.model import Model
from engine.model.sites import Hook, attached

FROZEN_HOOKS = (".hook_pattern", ".hook_scale")
LINEAR_WITHIN = {"float32": 1e-3, "bfloat16": 0.1, "float16": 0.05}  # Relative rounding.
Rows = Float[Tensor, "batch position width"]


class Frozen:
    """One prompt's real pass, to be run again on other embeddings and MLP outputs.

    `embedding`, `inputs` and `outputs` are those of the real pass, the BOS position included.
    """

    def __init__(self, model: Model, tokens: Int[Tensor, " position"], reads: str) -> None:
        self._model, self._tokens, self._reads = model, tokens.to(model.device), reads
        self._head, self._depth = model.head, model.n_layers
        points = model.bridge.hook_dict
        self._embed = points["embed.hook_out"]
        self._real: dict[Any, list[Tensor]] = defaultdict(list)
        frozen = {point for name, point in points.items() if name.endswith(FROZEN_HOOKS)}
        outputs: list[Tensor] = []
        with (
            torch.no_grad(),
            attached({point: self._real[point].append for point in {*frozen, self._embed}}),
            model.hooked("mlp_out", dict.fromkeys(range(self._depth), outputs.append)),
        ):
            *inputs, self.final = (state[0] for state in self._pass(1))
        self.embedding = self._real.pop(self._embed)[0][0].float()
        self.inputs = torch.stack(inputs)
        self.outputs = torch.stack([state.reshape(len(tokens), -1).float() for state in outputs])

    def run(self, embedding: Rows, outputs: list[Rows]) -> list[Rows]:
        """Each layer's MLP input, and then the final norm's output."""

        def held(values: Iterator[Tensor], state: Tensor) -> Tensor:
            return next(values).repeat(len(embedding), *[1] * (state.ndim - 1))

        def given(value: Tensor, state: Tensor) -> Tensor:
            return value.reshape(state.shape).to(state.dtype)

        hooks: dict[Any, Hook] = {p: partial(held, iter(real)) for p, real in self._real.items()}
        with (
            warnings.catch_warnings(action="ignore"),  # That an edited norm rounds differently.
            attached(hooks | {self._embed: partial(given, embedding)}),
            self._model.hooked("mlp_out", {n: partial(given, x) for n, x in enumerate(outputs)}),
        ):
            return self._pass(len(embedding))

    def _pass(self, batch: int) -> list[Rows]:
        tokens = self._tokens.expand(batch, -1)
        inputs: list[Tensor] = []
        with self._model.hooked(self._reads, dict.fromkeys(range(self._depth), inputs.append)):
            last = last_states(self._model, tokens)
        return [x.reshape(*tokens.shape, -1).float() for x in (*inputs, self._head.norm(last))]


@torch.no_grad()
def why_untraceable(model: Model, reads: str) -> str | None:
    """Why a model has no attribution graphs, or None if freezing it does make it affine.

    An affine f has f(embedding, outputs) = f(embedding, 0) + f(0, outputs) - f(0, 0).
    """
    frozen = Frozen(model, torch.tensor([model.bos, 11, 22, 33, 44, 55]), reads)
    keeps_embedding, keeps_outputs = torch.tensor([[1, 0, 0], [0, 1, 0]], device=model.device)
    states = frozen.run(
        keeps_embedding[:, None, None] * frozen.embedding,
        [keeps_outputs[:, None, None] * output for output in frozen.outputs],
    )
    from_embedding, from_outputs, from_nothing = torch.stack(states, dim=1)
    missed = (
        from_embedding
        + from_outputs
        - from_nothing
        - torch.cat([frozen.inputs, frozen.final[None]])
    )
    sizes = from_embedding.norm(dim=-1) + from_outputs.norm(dim=-1)
    gap = float((missed.norm(dim=-1) / sizes).max())
    if gap <= LINEAR_WITHIN[model.dtype]:
        return None
    return (
        f"{model.name} is not linear once its attention patterns and norm scales are frozen "
        f"(it is off by {gap:.2g}), so its features have no attribution graph."
    )
