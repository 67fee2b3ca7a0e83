"""Training a transcoder on shards of activations, with a learning curve and checkpoints."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from jaxtyping import Float
from torch import Tensor

from engine.analyses.transcoder.clt import SquaredError, Transcoder
from engine.analyses.transcoder.learner import Learner
from engine.core.cache import Cache
from engine.core.errors import LayerscopeError
from engine.core.progress import Progress

Pairs = Float[Tensor, "2 layer token width"]  # The MLPs' inputs, and their outputs.
BATCH_TOKENS = 512
FEWEST_STEPS = 200  # Batches shrink to reach this, on little text.
FULL_RATE_STEPS = 320  # Longer training ends lower with smaller steps.
SAMPLE_TOKENS = 8192  # They give the scaling and the first encoder.
CURVE_POINTS = 12
CHECKPOINT_SECONDS = 60
CHECKPOINT_SHARE = 0.03  # Of the time, at most.


@dataclass(frozen=True)
class Recipe:
    features: int
    active: float
    epochs: int
    seed: int


class Checkpoints:
    """A training's saved state: a cache entry per layer, and one that names the whole set."""

    def __init__(self, cache: Cache, key: str) -> None:
        self._cache, self._key = cache, key
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def load(self, learner: Learner) -> tuple[int, list[Tensor]] | None:
        """The shards done and the curve so far. None means that the learner is now unusable."""
        head = self._cache.get(self._key)
        if head is None:
            return 0, []
        for layer in range(len(learner.encoders)):
            saved = self._cache.get(f"{self._key}.{int(head['done'])}.{layer}")
            if saved is None:
                self._cache.drop(f"{self._key}*")
                return None
            learner.restore(layer, saved)
        return int(head["done"]), list(head["curve"])

    def save(self, learner: Learner, done: int, curve: list[Tensor], now: bool) -> None:
        started = time.monotonic()
        if not now and started < self._due:
            return
        earlier = self._cache.get(self._key)
        for layer in range(len(learner.encoders)):
            self._cache.put(f"{self._key}.{done}.{layer}", learner.state(layer))
        self._cache.put(self._key, {"done": torch.tensor(done), "curve": torch.stack(curve)})
        if earlier and int(earlier["done"]) != done:
            self._cache.drop(f"{self._key}.{int(earlier['done'])}.*")
        took = time.monotonic() - started
        self._due = time.monotonic() + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)


@torch.no_grad()
def train_transcoder(
    shards: Sequence[Pairs],
    validation: Pairs,
    recipe: Recipe,
    progress: Progress,
    checkpoints: Checkpoints | None = None,
) -> tuple[Transcoder, pd.DataFrame]:
    """The transcoder, and its normalised error on `validation` as it learned.

    `validation` also sets the thresholds. Only one shard is in memory at a time. All but the last
    have the same size.
    """
    size = shards[0].shape[2]
    total = recipe.epochs * len(shards)
    batch = min(BATCH_TOKENS, max(32, total * size // FEWEST_STEPS))
    top_rate = min(1, (FULL_RATE_STEPS * batch / (total * size)) ** 0.35)
    learner = _new_learner(shards, size, recipe)
    resumed = checkpoints.load(learner) if checkpoints else (0, [])
    if resumed is None:
        learner, resumed = _new_learner(shards, size, recipe), (0, [])
    first, curve = resumed
    progress.stage("Training the transcoder", total - first)
    tokens = int(curve[-1][0]) if curve else 0
    for done in range(first, total):
        epoch, place = divmod(done, len(shards))
        # The first epoch goes in order, so that its first shards are still in memory or cached.
        order = _shuffled(len(shards), recipe.seed, -epoch) if epoch else range(len(shards))
        shard = shards[int(order[place])]
        rows = _shuffled(shard.shape[2], recipe.seed, done + 1).to(shard.device)
        batches = rows.tensor_split(math.ceil(len(rows) / batch))
        for n, picked in enumerate(batches):
            inputs, outputs = shard.index_select(2, picked)
            learner.step(inputs, outputs, top_rate * (1 - (done + n / len(batches)) / total))
        tokens += len(rows)
        point = torch.full((1 + len(learner.encoders),), torch.nan, dtype=torch.float64)
        point[0] = tokens
        if (done + 1) * CURVE_POINTS // total > done * CURVE_POINTS // total:
            error = SquaredError()
            error.add(validation[1], learner.predict(validation[0]))
            point[1:] = error.normalised
            if not point.isfinite().all():
                raise LayerscopeError("Training diverged. Try more features, or fewer active ones.")
        curve = [*(kept for kept in curve if kept.isfinite().all()), point]
        if checkpoints:
            checkpoints.save(learner, done + 1, curve, now=done + 1 == total)
        progress.advance()
    table = pd.DataFrame(
        {"tokens": int(point[0]), "layer": layer, "nmse": nmse}
        for point in curve
        for layer, nmse in enumerate(point[1:].tolist())
    )
    return learner.finish(validation[0]), table


def _new_learner(shards: Sequence[Pairs], size: int, recipe: Recipe) -> Learner:
    count = min(len(shards), math.ceil(max(SAMPLE_TOKENS, recipe.features) / size), 8)
    inputs, outputs = torch.cat([shards[n] for n in range(count)], dim=2)
    return Learner(inputs, outputs, recipe.features, recipe.active, recipe.seed)


def _shuffled(length: int, seed: int, draw: int) -> Tensor:
    """The same for the same draw, so that a resumed run repeats an unbroken one."""
    generator = torch.Generator().manual_seed((seed * 1_000_003 + draw) % 2**32)
    return torch.randperm(length, generator=generator)
