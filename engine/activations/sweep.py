"""The vocabulary sweep: the states of every candidate token after one prefix.

Candidates are packed behind a single copy of the prefix, all at the same position, under a mask
that lets each see only the prefix and itself. A model on which that does not equal plain passes
(ALiBi, a sliding window, a recurrent state) gets the plain passes.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from jaxtyping import Float, Int
from torch import Tensor

from engine.core.cache import content_key
from engine.core.outcome import Context
from engine.core.progress import Progress
from engine.model.model import Model
from engine.model.sites import Point

PER_ROW = 192  # Longer rows repeat the prefix less often, but attention grows with their square.
ROUNDING = {"float32": 2e-3, "bfloat16": 5e-2, "float16": 1e-2}


class Candidates:
    """Reads candidate tokens' states: the outputs of `layers`, then those at the points `also`."""

    def __init__(
        self, model: Model, layers: Sequence[int], longest_prefix: int, also: Sequence[Point] = ()
    ) -> None:
        self._model, self.layers = model, list(layers)
        self._points = [*(("resid_post", layer) for layer in layers), *also]
        self.vocabulary = model.vocabulary
        size = longest_prefix + PER_ROW
        sample = self.vocabulary[torch.arange(size) * 389 % len(self.vocabulary)]
        prefix, row = sample.split([longest_prefix, PER_ROW])
        tokens = row[-8:]  # A local attention window fails first at the end of a full row.
        plain = self._plain(prefix, tokens)
        try:
            gap = _relative_gap(self._packed(prefix, row)[:, -8:], plain)
        except (RuntimeError, TypeError, ValueError, IndexError):
            gap = math.inf
        self.packs = gap <= ROUNDING[model.dtype]
        # How far two passes over the same tokens may differ, relative to the state's length.
        self.rounding = (
            gap if self.packs else _relative_gap(self._plain(prefix, tokens[:1]), plain[:, :1])
        )

    def prior(self, prefix: Int[Tensor, " position"]) -> Float[Tensor, " vocabulary"]:
        """The model's own logits for the next token."""
        return self._model.logits(prefix[None])[0, -1]

    def states(
        self, prefix: Int[Tensor, " position"], tokens: Int[Tensor, " candidate"]
    ) -> Float[Tensor, "layer candidate width"]:
        return torch.cat([states for _, states in self.chunks(prefix, tokens)], dim=1)

    def chunks(self, prefix: Tensor, tokens: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """The candidate tokens a chunk at a time, each chunk with its states."""
        per_row = PER_ROW if self.packs else 1
        rows = max(1, self._model.batch_tokens // (len(prefix) + per_row))
        for chunk in tokens.split(rows * per_row):
            yield chunk, (self._packed if self.packs else self._plain)(prefix, chunk)

    def rivals(
        self, prefix: Int[Tensor, " position"], token: int, progress: Progress
    ) -> Iterator[tuple[Tensor, Tensor]]:
        """Every token but the true one, in chunks with their states. It advances progress by 1."""
        rivals = self.vocabulary[self.vocabulary != token]
        for tokens, states in self.chunks(prefix, rivals):
            yield tokens, states
            progress.advance(len(tokens) / len(rivals))

    def sweep(
        self,
        rows: Int[Tensor, "prefix position+1"],
        measure: Callable[[Tensor, int], dict[str, Tensor]],
        key: str,
        context: Context,
    ) -> list[tuple[str, dict[str, Tensor]]]:
        """Measure each row's prefix and last token. Returns each result with its cache key.

        `key` names the measure. A run that was cut short resumes from its last prefix.
        """
        keys = [content_key("sweep", key, row) for row in rows]
        stage = "Sweeping the vocabulary" if self.packs else "Sweeping in plain passes"
        context.progress.stage(stage, sum(not context.cache.has(key) for key in keys))
        return [
            (key, context.cache.remember(key, partial(measure, row[:-1], int(row[-1]))))
            for key, row in zip(keys, rows, strict=True)
        ]

    def _plain(self, prefix: Tensor, tokens: Tensor) -> Tensor:
        rows = torch.cat([prefix.expand(len(tokens), -1), tokens[:, None]], dim=1)
        return torch.stack(self._model.read_points(rows, self._points, lambda x: x[:, -1]))

    def _packed(self, prefix: Tensor, tokens: Tensor) -> Tensor:
        n_rows = math.ceil(len(tokens) / PER_ROW)
        per_row, start = math.ceil(len(tokens) / n_rows), len(prefix)
        padded = torch.nn.functional.pad(tokens, (0, n_rows * per_row - len(tokens)))
        rows = torch.cat([prefix.expand(n_rows, -1), padded.view(n_rows, per_row)], dim=1)
        place = torch.arange(start + per_row, device=self._model.device)
        visible = (place == place[:, None]) | (place < place[:, None].clamp(max=start))
        dtype = getattr(torch, self._model.dtype)
        mask = torch.zeros_like(visible, dtype=dtype).masked_fill_(~visible, torch.finfo(dtype).min)
        states = self._model.read_points(
            rows,
            self._points,
            lambda x: x[:, start:].flatten(0, 1)[: len(tokens)],
            attention_mask=mask.expand(n_rows, 1, -1, -1),
            position_ids=place.clamp(max=start).expand(n_rows, -1),
        )
        return torch.stack(states)


def _relative_gap(a: Tensor, b: Tensor) -> float:
    return float(((a - b).norm(dim=-1) / b.norm(dim=-1).clamp(min=1e-30)).max())
