"""From spans of tokens to one pooled activation matrix per layer, a cached batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.pooling import Places, read_pooled
from engine.activations.tokens import Tokens
from engine.analyses.probes.inputs.spaces import Space
from engine.core.cache import content_key
from engine.core.limits import require_disk
from engine.core.outcome import Context
from engine.model.model import Model


@dataclass(frozen=True)
class _Entry:
    """The spans of one batch, which the cache keeps as an entry for each layer."""

    tokens: Int[Tensor, "batch position"]
    places: Places  # With the sequences numbered within the batch.
    key: str


class Activations:
    """The pooled matrices of a probe run. One layer is in memory; the others wait in the cache."""

    def __init__(
        self,
        model: Model,
        tokens: Tokens,
        places: Places,
        space: Space,
        pool: str,
        context: Context,
    ) -> None:
        self._model, self._space, self._pool = model, space, pool
        self._cache, self._progress = context.cache, context.progress
        distinct, self._of_example = places.unique(dim=0, return_inverse=True)
        self._batches = list(self._plan(tokens, distinct))

    def extract(self) -> None:
        """Run the batches that are not cached yet."""
        widths = self._space.widths
        todo = [
            (batch, layers)
            for batch in self._batches
            if (layers := [n for n in widths if not self._cache.has(f"{batch.key}.{n}")])
        ]
        size = sum(4 * len(batch.places) * widths[n] for batch, ns in todo for n in ns)
        require_disk(size, self._cache.folder.parent, "Choose fewer layers.", "layers")
        self._progress.stage("Reading activations", sum(batch.tokens.numel() for batch, _ in todo))
        for batch, layers in todo:
            self._compute(batch, layers)
            self._progress.advance(batch.tokens.numel())

    def layer(self, layer: int) -> Float[Tensor, "example feature"]:
        sizes = [len(batch.places) for batch in self._batches]
        matrix = torch.empty(sum(sizes), self._space.widths[layer])
        for batch, target in zip(self._batches, matrix.split(sizes), strict=True):
            entry = self._cache.get(f"{batch.key}.{layer}")
            if entry is None:  # Deleted or damaged since it was extracted.
                rest = [n for n in self._space.widths if n >= layer]
                entry = {"pooled": self._compute(batch, rest)[0]}
            target.copy_(entry["pooled"])
        return matrix.index_select(0, self._of_example)

    def _plan(self, tokens: Tokens, places: Places) -> Iterator[_Entry]:
        wanted, local, counts = places[:, 0].unique(return_inverse=True, return_counts=True)
        bounds, done = [0, *counts.cumsum(0).tolist()], 0
        for some, batch in tokens.batches(wanted.tolist(), self._model.batch_tokens):
            rows = slice(bounds[done], bounds[done + len(some)])
            own = torch.cat([local[rows, None] - done, places[rows, 1:]], dim=1)
            settings = (self._model.key, self._space.site, self._space.key, self._pool)
            yield _Entry(batch.ids, own, content_key("pooled", settings, batch.ids, own))
            done += len(some)

    def _compute(self, batch: _Entry, layers: list[int]) -> list[Tensor]:
        space = self._space
        pooled = read_pooled(
            self._model, batch.tokens, batch.places, space.site, layers, self._pool, space.encode
        )
        for layer, rows in zip(layers, pooled, strict=True):
            self._cache.put(f"{batch.key}.{layer}", {"pooled": rows})
        return pooled
