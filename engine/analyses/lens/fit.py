"""Fitting translators to minimise KL(final distribution || lens distribution), with no labels.

Ridge regression gives the start. Each step then follows the damped natural gradient

    weight -= rate * (F + a I)^-1 gradient (S + b I)^-1

with S the covariance of the layer's states and F the Fisher information of the head at the
translator's output (Martens and Grosse 2015, K-FAC). The rate has no units, so one value serves
every model. Each layer keeps whichever of its translators did best on validation text.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import torch

from engine.analyses.lens.lens import Lens, States
from engine.analyses.lens.metrics import mean_kl
from engine.analyses.lens.objective import Objective
from engine.core.progress import Progress
from engine.model.head import Head
from engine.numerics.divergence import Decode
from engine.numerics.kernels import linear
from engine.numerics.moments import Moments, damped_inverse, damping_of

BATCH_TOKENS = 256
RATE = 0.15
# A step's noise grows with the number of weights, so a and b grow with the width.
DAMPING_PER_WIDTH = 0.04
RIDGE_SHARDS = 32
FISHER_BATCHES = 8
CURVE_POINTS = 5


@dataclass(frozen=True)
class Fit:
    translators: Lens
    curve: list[dict]  # Rows of stage, tokens, layer index and validation KL.


def fit_translators(
    shards: Sequence[States],
    n_tokens: int,
    validation: States,
    head: Decode,
    epochs: float,
    seed: int,
    progress: Progress,
) -> Fit:
    """Fit a translator for each layer, and keep each one's best on `validation`.

    `shards` hold `n_tokens` training tokens in all; only one is in memory at a time.
    """
    n_layers, _, width = validation.shape
    best = Lens.identity(n_layers, width, validation.device)
    lowest = torch.full((n_layers - 1,), math.inf)
    curve: list[dict] = []

    def validate(stage: str, tokens: int, translators: Lens) -> None:
        for layer, kl in enumerate(mean_kl(validation, translators, head)):
            curve.append({"stage": stage, "tokens": tokens, "layer": layer, "kl": kl})
            if kl < lowest[layer]:
                lowest[layer] = kl
                best.weight[layer] = translators.weight[layer]
                best.bias[layer] = translators.bias[layer]

    progress.stage("Reading hidden states", min(len(shards), RIDGE_SHARDS))
    validate("identity", 0, best)
    moments = _moments(shards, isinstance(head, Head), progress)
    # The penalty is that of one more token per coordinate, so it fades as the text grows.
    weight = torch.stack([m.ridge(damping_of(m.covariance, width / m.count)) for m in moments])
    offset = torch.stack([m.target_mean for m in moments])
    mean = torch.stack([m.mean for m in moments])

    def current() -> Lens:
        return Lens(weight, offset - (weight @ mean[..., None])[..., 0])

    validate("ridge", 0, current())
    n_steps = math.ceil(epochs * n_tokens / BATCH_TOKENS)
    if not n_steps:
        return Fit(best, curve)

    progress.stage("Fitting translators", n_steps)
    generator = torch.Generator().manual_seed(seed)
    fisher = torch.zeros_like(weight)
    for batch in islice(_batches(shards, generator), FISHER_BATCHES):
        objective = Objective(head, batch[-1], generator)
        for layer, rows in enumerate(batch[:-1] - mean[:, None]):
            drawn = objective.drawn_gradient(linear(rows, weight[layer], offset[layer])).T
            fisher[layer] += linear(drawn, drawn) / (FISHER_BATCHES * len(rows))
    damping = DAMPING_PER_WIDTH * width
    by_output = [damped_inverse(matrix, damping).to(weight) for matrix in fisher]
    by_input = [damped_inverse(m.covariance, damping).to(weight) for m in moments]
    del fisher, moments

    every, seen = math.ceil(max(n_steps / CURVE_POINTS, 64)), 0
    for step, batch in enumerate(islice(_batches(shards, generator), n_steps), 1):
        objective = Objective(head, batch[-1], generator)
        rate = RATE * min(1, step / 4) * (1 - (step - 1) / n_steps) / BATCH_TOKENS
        for layer, rows in enumerate(batch[:-1] - mean[:, None]):
            gradient = objective.gradient(linear(rows, weight[layer], offset[layer]))
            pull = linear(gradient, by_output[layer]).mul_(rate)
            weight[layer] -= linear(pull.T, linear(rows, by_input[layer]).T)
            offset[layer] -= pull.sum(0)
        seen += batch.shape[1]
        if step % every == 0 or step == n_steps:
            validate("descent", seen, current())
        progress.advance()
    return Fit(best, curve)


def _moments(shards: Sequence[States], scale_free: bool, progress: Progress) -> list[Moments]:
    """For each layer before the last, the moments of its states with the head's input as target.

    With a `scale_free` head, the targets are first brought to one length, which it cannot see.
    """
    moments: list[Moments] = []
    for index in range(min(len(shards), RIDGE_SHARDS)):
        *layers, target = shards[index]
        if not moments:
            moments, length = [Moments() for _ in layers], target.norm(dim=-1).mean()
        if scale_free:
            target = torch.nn.functional.normalize(target, dim=-1) * length
        for own, rows in zip(moments, layers, strict=True):
            own.add(rows, target)
        progress.advance()
    return moments


def _batches(shards: Sequence[States], generator: torch.Generator) -> Iterator[States]:
    while True:
        for index in torch.randperm(len(shards), generator=generator).tolist():
            shard = shards[index]
            for rows in torch.randperm(shard.shape[1], generator=generator).split(BATCH_TOKENS):
                yield shard.index_select(1, rows.to(shard.device))
