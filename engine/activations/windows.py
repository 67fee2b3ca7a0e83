"""Cutting a corpus into equal windows of tokens, for parts of a study that must not overlap."""

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from jaxtyping import Int
from torch import Tensor

from engine.core.errors import InputError
from engine.model.model import Model
from engine.text.corpus import Corpus

SHARED_RUN = 24  # No run of this many tokens is in two parts.
DOCUMENTS_AT_ONCE = 32
MOST_REMEMBERED = 500_000  # Runs of training text. Past this, a sample of them finds repeats.


@dataclass(frozen=True)
class Windows:
    tokens: Int[Tensor, "window position"]  # With no BOS.
    documents: Int[Tensor, " window"]


@dataclass(frozen=True)
class Part:
    """Held-out text. A limit per document makes a small part span many documents."""

    count: int
    per_document: int


def cut_windows(
    model: Model,
    corpus: Corpus,
    length: int,
    held_out: Sequence[Part],
    n_training: int,
    seed: int,
    setting: str,
) -> list[Windows]:
    """Windows for each held-out part and then for training, from documents of their own.

    No window is used twice, and held-out windows do not change with the amount of training text.
    `setting` is the one to lower if the corpus is too small.
    """
    counts = [part.count for part in held_out] + [n_training]
    draw = random.Random(seed)
    order = draw.sample(range(len(corpus.documents)), len(corpus.documents))
    documents = zip(order, _encoded(model, [corpus.documents[n] for n in order]), strict=True)
    run, n_tokens = min(SHARED_RUN, length), 0
    taken: set[tuple[int, ...]] = set()
    seen: set[int] = set()
    sampling = 1 + n_training * length // MOST_REMEMBERED
    parts = []
    for index, count in enumerate(counts):
        training = index == len(counts) - 1
        found: dict[tuple[int, ...], int] = {}
        while len(found) < count:
            document, ids = next(documents, (-1, []))
            if document < 0:
                missing = (sum(counts[index:]) - len(found)) * length
                raise _too_small(corpus, n_tokens, missing, sum(counts[:-1]) * length, setting)
            n_tokens += len(ids)
            cuts = [tuple(ids[n : n + length]) for n in range(0, len(ids) - length + 1, length)]
            fresh = [c for c in cuts if model.bos not in c and taken.isdisjoint(_runs(c, run))]
            if training:
                fresh = [window for window in fresh if _is_new(window, run, seen, sampling)]
            most = len(fresh) if training else held_out[index].per_document
            found |= dict.fromkeys(draw.sample(fresh, min(most, len(fresh))), document)
        kept = list(found.items())[:count]
        if training:
            draw.shuffle(kept)
        else:
            taken.update(part for window, _ in kept for part in _runs(window, run))
        tokens = torch.tensor([window for window, _ in kept], dtype=torch.int64).view(count, length)
        parts.append(Windows(tokens, torch.tensor([document for _, document in kept])))
    return parts


def _encoded(model: Model, texts: list[str]) -> Iterator[list[int]]:
    for first in range(0, len(texts), DOCUMENTS_AT_ONCE):
        yield from model.encode(texts[first : first + DOCUMENTS_AT_ONCE])


def _runs(window: tuple[int, ...], run: int) -> Iterator[tuple[int, ...]]:
    return (window[start : start + run] for start in range(len(window) - run + 1))


def _is_new(window: tuple[int, ...], run: int, seen: set[int], sampling: int) -> bool:
    """Whether a window is more than a shifted copy of those seen, which it then joins."""
    marks = [mark for mark in map(hash, _runs(window, run)) if mark % sampling == 0]
    repeated = sum(mark in seen for mark in marks)
    seen.update(marks)
    return repeated <= len(marks) / 2


def _too_small(corpus: Corpus, has: int, missing: int, held_out: int, setting: str) -> InputError:
    # The ends of documents, and the rest of each held-out document, go unused.
    needed = has + 1.4 * missing + max(0, 3 * held_out - has)
    return InputError(
        f"{corpus.name} has {has:,} tokens, and these settings need about "
        f"{max(1000, round(needed, -3)):,.0f} of text that does not repeat. "
        f"Add text, or lower {setting}.",
        "corpus",
    )
