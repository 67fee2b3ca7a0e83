"""Texts as token sequences, and batches of those with little padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from engine.core.cache import Cache, content_key
from engine.model.model import Model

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

    @property
    def whole_texts(self) -> Int[Tensor, "text 3"]:
        """Each text's sequence, first position and end."""
        ends = torch.tensor([len(sequence) for sequence in self.sequences])[self.of_text]
        return torch.stack([self.of_text, torch.full_like(ends, self.first), ends], dim=1)

    def batches(self, wanted: Sequence[int], most: int) -> Iterator[tuple[list[int], Tensor]]:
        """Some of the ascending `wanted` at a time, and their ids, padded on the right."""
        lengths, start = [len(self.sequences[n]) for n in wanted], 0
        for end in range(1, len(lengths) + 1):
            size = (end - start) * lengths[start]
            if (
                end == len(lengths)
                or size + lengths[start] > most
                or (size >= FEWEST_BATCH_TOKENS and lengths[end] * MOST_PADDING < lengths[start])
            ):
                rows = [self.sequences[n] for n in wanted[start:end]]
                yield list(wanted[start:end]), torch.nn.utils.rnn.pad_sequence(rows, True)
                start = end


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
