"""From texts to one pooled activation matrix per layer, a cached batch at a time."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.cache import Cache, content_key
from engine.limits import require_disk
from engine.model.model import Model
from engine.outcome import Context

# A batch ends early rather than pad a text to more than this much of its length.
MOST_PADDING = 1.15
FEWEST_BATCH_TOKENS = 256


@dataclass(frozen=True)
class Tokens:
    """The distinct token sequences of some texts, longest first."""

    sequences: tuple[Tensor, ...]
    of_text: Int[Tensor, " text"]  # Which sequence each text became.
    full_lengths: Int[Tensor, " text"]  # Before any cut, without BOS.
    first: int  # The first position that belongs to the text: 1 after a BOS.


def tokenize(model: Model, texts: Sequence[str], limit: int, bos: bool, cache: Cache) -> Tokens:
    def compute() -> dict[str, Tensor]:
        rows, full_lengths = [], []
        for ids in model.encode(texts):
            rows.append((model.bos,) * bos + tuple(ids[:limit]))
            full_lengths.append(len(ids))
        distinct = sorted(set(rows), key=lambda row: (-len(row), row))
        places = {row: place for place, row in enumerate(distinct)}
        return {
            "ids": torch.tensor([token for row in distinct for token in row], dtype=torch.int64),
            "lengths": torch.tensor([len(row) for row in distinct]),
            "of_text": torch.tensor([places[row] for row in rows]),
            "full_lengths": torch.tensor(full_lengths),
        }

    found = cache.remember(content_key("tokens", model.key, texts, limit, bos), compute)
    sequences = found["ids"].split(found["lengths"].tolist())
    return Tokens(sequences, found["of_text"], found["full_lengths"], int(bos))


@dataclass(frozen=True)
class _Batch:
    tokens: Int[Tensor, "batch position"]
    lengths: Int[Tensor, " batch"]
    key: str


class Activations:
    """Only the layer being probed is in memory; the others wait in the cache."""

    def __init__(
        self,
        model: Model,
        tokens: Tokens,
        site: str,
        pool: str,
        widths: dict[int, int],
        context: Context,
    ) -> None:
        self._model, self._tokens, self._site, self._pool = model, tokens, site, pool
        self._widths, self._cache, self._progress = widths, context.cache, context.progress
        self._batches = list(self._plan())

    def extract(self) -> None:
        """Run the batches that are not cached yet."""
        todo = [
            (batch, layers)
            for batch in self._batches
            if (layers := [n for n in self._widths if not self._cache.has(f"{batch.key}.{n}")])
        ]
        size = sum(4 * len(batch.tokens) * self._widths[n] for batch, ns in todo for n in ns)
        require_disk(size, self._cache.folder.parent, "Choose fewer layers.", "layers")
        self._progress.stage("Reading activations", sum(batch.tokens.numel() for batch, _ in todo))
        for batch, layers in todo:
            self._compute(batch, layers)
            self._progress.advance(batch.tokens.numel())

    def layer(self, layer: int) -> Float[Tensor, "sequence feature"]:
        """One row per distinct sequence."""
        matrix = torch.empty(len(self._tokens.sequences), self._widths[layer])
        targets = matrix.split([len(batch.tokens) for batch in self._batches])
        for batch, target in zip(self._batches, targets, strict=True):
            entry = self._cache.get(f"{batch.key}.{layer}")
            if entry is None:  # Deleted or damaged since it was extracted.
                rest = [n for n in self._widths if n >= layer]
                entry = {"pooled": self._compute(batch, rest)[0]}
            target.copy_(entry["pooled"])
        return matrix

    def _plan(self) -> Iterator[_Batch]:
        sequences, start = self._tokens.sequences, 0
        lengths = [len(sequence) for sequence in sequences]
        for end in range(1, len(lengths) + 1):
            size = (end - start) * lengths[start]
            if (
                end == len(lengths)
                or size + lengths[start] > self._model.batch_tokens
                or (size >= FEWEST_BATCH_TOKENS and lengths[end] * MOST_PADDING < lengths[start])
            ):
                ids = torch.nn.utils.rnn.pad_sequence(list(sequences[start:end]), batch_first=True)
                kept = torch.tensor(lengths[start:end])
                settings = (self._model.key, self._site, self._pool, self._tokens.first)
                yield _Batch(ids, kept, content_key("pooled", settings, ids, kept))
                start = end

    def _compute(self, batch: _Batch, layers: list[int]) -> list[Tensor]:
        lengths, first = batch.lengths.to(self._model.device), self._tokens.first
        pooled = self._model.read(
            batch.tokens,
            self._site,
            layers,
            lambda states: pool_states(states[:, first:], lengths - first, self._pool),
        )
        for layer, rows in zip(layers, pooled, strict=True):
            self._cache.put(f"{batch.key}.{layer}", {"pooled": rows})
        return pooled


def pool_states(
    states: Float[Tensor, "batch position feature"], lengths: Int[Tensor, " batch"], pool: str
) -> Float[Tensor, "batch feature"]:
    """The mean, last or max of each row's first `lengths` positions."""
    if pool == "last":
        return states[torch.arange(len(states)), lengths - 1]
    # Rows of one length lie together, so each slice needs no mask.
    sizes, counts = lengths.unique_consecutive(return_counts=True)
    reduce = torch.mean if pool == "mean" else torch.amax
    parts = zip(states.split(counts.tolist()), sizes.tolist(), strict=True)
    return torch.cat([reduce(rows[:, :size], 1) for rows, size in parts])
