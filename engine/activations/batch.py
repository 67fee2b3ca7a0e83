"""A batch of tokens, with a mask of the positions that count."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import torch
from jaxtyping import Bool, Float, Int
from torch import Tensor

from engine.model.edits import Change, Edit
from engine.model.model import Model
from engine.model.sites import Point


@dataclass(frozen=True)
class Batch:
    """The ids that a model is given. A BOS and padding are among them, but are masked out.

    An axis called `token` runs over the positions that count, row by row.
    """

    ids: Int[Tensor, "row position"]
    mask: Bool[Tensor, "row position"]

    @staticmethod
    def of(model: Model, tokens: Int[Tensor, "row length"], bos: bool = True) -> "Batch":
        """Rows of text of one length, each after a BOS unless `bos` is false."""
        mask = torch.ones_like(tokens, dtype=torch.bool)
        if not bos:
            return Batch(tokens, mask)
        return Batch(model.with_bos(tokens), torch.nn.functional.pad(mask, (1, 0)))

    @property
    def tokens(self) -> Int[Tensor, " token"]:
        return self.ids[self.mask]

    @property
    def spans(self) -> Int[Tensor, "row 3"]:
        """Each row's number, and the start and end of its counted positions, which are one run."""
        starts = self.mask.int().argmax(1)
        return torch.stack([torch.arange(len(starts)), starts, starts + self.mask.sum(1)], dim=1)

    def without_first(self) -> "Batch":
        """The first position masked out even if it is text: its state is an outlier."""
        return replace(self, mask=self.mask & (torch.arange(self.mask.shape[1]) > 0))

    def only_last(self) -> "Batch":
        """All but each row's last counted position masked out."""
        counted = self.mask.cumsum(1)
        return replace(self, mask=self.mask & (counted == self.mask.sum(1, keepdim=True)))

    def select(self, states: Float[Tensor, "*sites row position width"]) -> Tensor:
        """The states at the positions that count: [*sites, token, width]."""
        return states.flatten(-3, -2).index_select(-2, self._places.to(states.device))

    def read(self, model: Model, points: Sequence[Point]) -> Float[Tensor, "point token width"]:
        """The states that count at some points of one width."""
        return torch.stack(model.read_points(self.ids, points, self.select))

    def edit(self, site: str, layer: int, change: Change) -> Edit:
        """An edit of the positions that count."""
        return Edit(site, layer, self.mask, change)

    @cached_property
    def _places(self) -> Int[Tensor, " token"]:
        return torch.where(self.mask.flatten())[0]
