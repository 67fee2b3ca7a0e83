"""Cutting documents into equal windows of tokens, for parts of a study that must not overlap."""

import random
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from engine.core.cache import content_key
from engine.model.model import Model
from engine.text.corpus import SHORTEST_DOCUMENT, Corpus, joined, passages, split_at

SHARED_RUN = 24  # No run of this many tokens is in two parts.
EXCERPTS_AT_ONCE = 32
MOST_REMEMBERED = 500_000  # Runs of training text. Past this, a sample of them finds repeats.
LONG_DOCUMENT = 20_000  # Characters. A corpus with a longer one is sampled by excerpts.
LONG_WINDOW = 513  # Tokens. An ordinary document holds no longer window.
CHARACTERS_PER_TOKEN = 5  # Few texts have more.
EXCERPT_WINDOWS = 3

Window = tuple[int, ...]


@dataclass(frozen=True)
class Windows:
    """Runs of text with no BOS. The last token of each is only there to be predicted."""

    tokens: Int[Tensor, "window position+1"]
    documents: Int[Tensor, " window"]

    def __len__(self) -> int:
        return len(self.tokens)

    def __getitem__(self, rows: Tensor | slice) -> "Windows":
        return Windows(self.tokens[rows], self.documents[rows])

    @property
    def inputs(self) -> Int[Tensor, "window position"]:
        return self.tokens[:, :-1]

    @property
    def targets(self) -> Int[Tensor, "window position"]:
        """The token that follows each of the inputs."""
        return self.tokens[:, 1:]

    def split(self, most_tokens: int) -> list["Windows"]:
        """Parts with up to this many input tokens, and at least one window."""
        size = max(1, most_tokens // self.inputs.shape[1])
        return [self[first : first + size] for first in range(0, len(self), size)]


@dataclass(frozen=True)
class Part:
    """Held-out text. A limit on the windows from each excerpt makes it span many documents."""

    count: int
    per_excerpt: int


class Excerpts:
    """A corpus as the pieces that are drawn at random. Only those that are drawn are tokenised.

    An excerpt is a whole document. Where documents are long, a few of them would fill a sample, so
    there it is a stretch of a few windows.
    """

    def __init__(self, model: Model, corpus: Corpus, length: int) -> None:
        self.model, self.length = model, length
        documents, self.notes = split_at(corpus.documents, _special_tokens(model))
        one_window = CHARACTERS_PER_TOKEN * length
        shortest = one_window if length > LONG_WINDOW else min(one_window, SHORTEST_DOCUMENT)
        excerpt = max(SHORTEST_DOCUMENT, (EXCERPT_WINDOWS + 1) * one_window)
        self.documents = joined(documents, shortest, EXCERPT_WINDOWS * one_window)
        if len(self.documents) < len(documents):
            self.notes.append(
                f"Joined documents that are shorter than a window to their neighbours: "
                f"{len(documents):,} became {len(self.documents):,}."
            )
        if max(map(len, self.documents), default=0) > LONG_DOCUMENT:
            self.data_hash = content_key(*self.documents)
        else:
            self.data_hash = content_key(self.documents)
            excerpt = LONG_DOCUMENT
        self._spans = [
            (document, span)
            for document, text in enumerate(self.documents)
            for span in passages(text, excerpt)
        ]
        self._ids: dict[int, array] = {}

    def shuffled(self, draw: random.Random) -> list[int]:
        """The excerpts' numbers, in a random order."""
        return draw.sample(range(len(self._spans)), len(self._spans))

    def read(self, numbers: Sequence[int], skip: set[int]) -> Iterator[tuple[int, array]]:
        """The document and the token ids of each excerpt that is not in a document to `skip`."""
        numbers = [number for number in numbers if self._spans[number][0] not in skip]
        for first in range(0, len(numbers), EXCERPTS_AT_ONCE):
            batch = numbers[first : first + EXCERPTS_AT_ONCE]
            new = [number for number in batch if number not in self._ids]
            texts = [self._text(number) for number in new]
            for number, ids in zip(new, self.model.encode(texts), strict=True):
                self._ids[number] = array("i", ids)
            yield from ((self._spans[number][0], self._ids[number]) for number in batch)

    def sizes(self) -> list[int]:
        """The number of tokens in each excerpt. This tokenises the whole corpus."""
        return [len(ids) for _, ids in self.read(range(len(self._spans)), set())]

    def _text(self, number: int) -> str:
        document, span = self._spans[number]
        return self.documents[document][span]


def cut_windows(
    excerpts: Excerpts, held_out: Sequence[Part], n_training: int, seed: int
) -> list[Windows]:
    """Windows for each held-out part and then for training, from documents of their own.

    No window is used twice, and held-out windows do not change with the amount of training text.
    Where the corpus runs out, a part has fewer windows than were asked for.
    """
    cutter = _Cutter(excerpts, seed)
    return [*(cutter.held_out(part) for part in held_out), cutter.training(n_training)]


class _Cutter:
    """One random pass over a corpus, which remembers what the held-out parts have taken."""

    def __init__(self, excerpts: Excerpts, seed: int) -> None:
        self.excerpts, self.length = excerpts, excerpts.length
        self.draw = random.Random(seed)
        self.order = excerpts.shuffled(self.draw)
        self.taken_documents: set[int] = set()
        self.taken_runs: set[Window] = set()

    def held_out(self, part: Part) -> Windows:
        found: dict[Window, int] = {}
        offers = self._offers()
        while len(found) < part.count and (offer := next(offers, None)):
            document, windows = offer
            self.taken_documents.add(document)
            drawn = self.draw.sample(windows, min(part.per_excerpt, len(windows)))
            found |= dict.fromkeys(drawn, document)
        kept = list(found.items())[: part.count]
        self.taken_runs.update(run for window, _ in kept for run in _runs(window))
        return self._stacked(kept)

    def training(self, count: int) -> Windows:
        found: dict[Window, int] = {}
        seen: set[int] = set()
        sampling = 1 + count * self.length // MOST_REMEMBERED
        offers = self._offers()
        while len(found) < count and (offer := next(offers, None)):
            document, windows = offer
            windows = [window for window in windows if _is_new(window, seen, sampling)]
            found |= dict.fromkeys(self.draw.sample(windows, len(windows)), document)
        kept = list(found.items())[:count]
        self.draw.shuffle(kept)
        return self._stacked(kept)

    def _offers(self) -> Iterator[tuple[int, list[Window]]]:
        """Each excerpt's document and windows, without what earlier parts have taken."""
        for document, ids in self.excerpts.read(self.order, set(self.taken_documents)):
            starts = range(0, len(ids) - self.length + 1, self.length)
            windows = [tuple(ids[start : start + self.length]) for start in starts]
            yield document, [w for w in windows if self.taken_runs.isdisjoint(_runs(w))]

    def _stacked(self, kept: list[tuple[Window, int]]) -> Windows:
        tokens = torch.tensor([window for window, _ in kept], dtype=torch.int64)
        documents = torch.tensor([document for _, document in kept], dtype=torch.int64)
        return Windows(tokens.view(len(kept), self.length), documents)


def _special_tokens(model: Model) -> set[str]:
    """The tokens that mark a boundary for this model. The one for unknown text marks none."""
    tokenizer = model.bridge.tokenizer
    added = [token.content for token in tokenizer.added_tokens_decoder.values() if token.special]
    special = {*tokenizer.all_special_tokens, *added} - {tokenizer.unk_token}
    return special | {tokenizer.convert_ids_to_tokens(model.bos)}


def _runs(window: Window) -> Iterator[Window]:
    run = min(SHARED_RUN, len(window))
    return (window[start : start + run] for start in range(len(window) - run + 1))


def _is_new(window: Window, seen: set[int], sampling: int) -> bool:
    """Whether at most half of a window's runs are among those `seen`, to which they are added."""
    marks = [mark for mark in map(hash, _runs(window)) if mark % sampling == 0]
    repeated = sum(mark in seen for mark in marks)
    seen.update(marks)
    return repeated <= len(marks) / 2
