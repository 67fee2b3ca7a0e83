"""Texts as token sequences, and batches of those with little padding."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Bool, Int
from torch import Tensor

from engine.activations.batch import Batch
from engine.core.cache import Cache, content_key
from engine.model.model import Model

# A batch ends early rather than pad a text to more than this much of its length.
MOST_PADDING = 1.15
FEWEST_BATCH_TOKENS = 256
CHARACTERS_PER_TOKEN = 8  # A first guess, well above that of prose.
SPARE_TOKENS = 32  # Cutting a text changes only the tokens near the cut.


@dataclass(frozen=True)
class Tokens:
    """The distinct token sequences of some texts, longest first."""

    sequences: tuple[Tensor, ...]
    of_text: Int[Tensor, " text"]  # Which sequence each text became.
    is_cut: Bool[Tensor, " text"]
    first: int  # The first position that belongs to the text: 1 after a BOS.

    @property
    def lengths(self) -> Int[Tensor, " text"]:
        """Each text's number of tokens, without BOS."""
        ends = torch.tensor([len(sequence) for sequence in self.sequences])
        return ends[self.of_text] - self.first

    @property
    def whole_texts(self) -> Int[Tensor, "text 3"]:
        """Each text's sequence, first position and end."""
        starts = torch.full_like(self.of_text, self.first)
        return torch.stack([self.of_text, starts, starts + self.lengths], dim=1)

    def batches(self, wanted: Sequence[int], most: int) -> Iterator[tuple[list[int], Batch]]:
        """The ascending sequences `wanted`, about `most` tokens at a time, padded on the right."""
        lengths, start = [len(self.sequences[n]) for n in wanted], 0
        for end in range(1, len(lengths) + 1):
            size = (end - start) * lengths[start]
            if (
                end == len(lengths)
                or size + lengths[start] > most
                or (size >= FEWEST_BATCH_TOKENS and lengths[end] * MOST_PADDING < lengths[start])
            ):
                rows = [self.sequences[n] for n in wanted[start:end]]
                ids = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True)
                positions, ends = torch.arange(ids.shape[1]), torch.tensor(lengths[start:end])
                mask = (self.first <= positions) & (positions < ends[:, None])
                yield list(wanted[start:end]), Batch(ids, mask)
                start = end


def leading_part(model: Model, text: str, limit: int) -> str:
    """A start of a text that has its first `limit` tokens and more, or else the whole text."""
    needed = limit + SPARE_TOKENS
    size = CHARACTERS_PER_TOKEN * needed
    while size < len(text) and len(next(model.encode([text[:size]]))) < needed:
        size *= 2
    return text[:size]


def tokenize(
    model: Model, texts: Sequence[str], limit: int, bos: bool, cache: Cache | None = None
) -> Tokens:
    """The first `limit` tokens of each text. The rest of a long text is never tokenised."""

    def compute() -> dict[str, Tensor]:
        start = (model.bos,) if bos else ()
        rows, is_cut = [], []
        for ids in model.encode([leading_part(model, text, limit) for text in texts]):
            rows.append(start + tuple(ids[:limit]))
            is_cut.append(len(ids) > limit)
        distinct = sorted(set(rows), key=lambda row: (-len(row), row))
        places = {row: place for place, row in enumerate(distinct)}
        return {
            "ids": torch.tensor([token for row in distinct for token in row], dtype=torch.int64),
            "lengths": torch.tensor([len(row) for row in distinct]),
            "of_text": torch.tensor([places[row] for row in rows]),
            "is_cut": torch.tensor(is_cut),
        }

    key = content_key("first tokens", model.key, texts, limit, bos)
    found = cache.remember(key, compute) if cache else compute()
    sequences = found["ids"].split(found["lengths"].tolist())
    return Tokens(sequences, found["of_text"], found["is_cut"], int(bos))
