"""From spans of tokens to one pooled activation matrix per layer, a cached batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.activations.tokens import Tokens
from engine.analyses.probes.inputs.spaces import Space
from engine.core.cache import content_key
from engine.core.limits import require_disk
from engine.core.outcome import Context
from engine.model.model import Model

Places = Int[Tensor, "example 3"]  # A sequence, a first position and an end.


@dataclass(frozen=True)
class _Batch:
    tokens: Int[Tensor, "batch position"]
    places: Places  # With the sequences numbered within the batch.
    key: str


class Activations:
    """Only the layer being probed is in memory; the others wait in the cache."""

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

    def _plan(self, tokens: Tokens, places: Places) -> Iterator[_Batch]:
        wanted, local, counts = places[:, 0].unique(return_inverse=True, return_counts=True)
        bounds, done = [0, *counts.cumsum(0).tolist()], 0
        for some, ids in tokens.batches(wanted.tolist(), self._model.batch_tokens):
            rows = slice(bounds[done], bounds[done + len(some)])
            own = torch.cat([local[rows, None] - done, places[rows, 1:]], dim=1)
            settings = (self._model.key, self._space.site, self._space.key, self._pool)
            yield _Batch(ids, own, content_key("pooled", settings, ids, own))
            done += len(some)

    def _compute(self, batch: _Batch, layers: list[int]) -> list[Tensor]:
        order, places = iter(layers), batch.places.to(self._model.device)
        pooled = self._model.read(
            batch.tokens,
            self._space.site,
            layers,
            lambda states: pool_spans(self._space.encode(states, next(order)), places, self._pool),
        )
        for layer, rows in zip(layers, pooled, strict=True):
            self._cache.put(f"{batch.key}.{layer}", {"pooled": rows})
        return pooled


def pool_spans(
    states: Float[Tensor, "batch position feature"], places: Places, pool: str
) -> Float[Tensor, "example feature"]:
    """The mean, last or max of the states in each span."""
    rows, starts, ends = places.T
    if pool == "last":
        return states[rows, ends - 1]
    sizes = ends - starts
    offsets = sizes.cumsum(0) - sizes
    shifts = (rows * states.shape[1] + starts - offsets).repeat_interleave(sizes)
    members = shifts + torch.arange(len(shifts), device=shifts.device)
    table = states.flatten(0, 1).contiguous()
    return torch.nn.functional.embedding_bag(members, table, offsets, mode=pool)
