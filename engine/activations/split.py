"""Splitting a corpus into a study's parts, with automatic sizes lowered to what it holds."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from engine.activations.windows import (
    CHARACTERS_PER_TOKEN,
    Excerpts,
    Part,
    Windows,
    cut_windows,
)
from engine.core.errors import InputError
from engine.core.outcome import Origin
from engine.core.sizing import Sizing
from engine.model.model import Model
from engine.text.corpus import SHORTEST_DOCUMENT, Corpus
from engine.text.corpus_files import HELD_OUT_SHARE

FEWEST_EXCERPTS = 4  # For a held-out part, where the corpus is too small to spread it further.
SHORT_WINDOW = 128  # A longer automatic window is halved until the corpus holds FEWEST_WINDOWS.
FEWEST_WINDOWS = 256
FEWEST_TRAIN_TOKENS = 2048
FEWEST_EVAL_TOKENS = 512


@dataclass(frozen=True)
class Size:
    """A setting that says how large a part is."""

    setting: str
    fewest: int  # The lowest value that is still worth a run, if the setting is automatic.
    in_tokens: bool  # Otherwise it counts windows.


@dataclass(frozen=True)
class Layout:
    """The parts that an analysis needs."""

    held_out_sizes: list[Size]
    training_size: Size
    # From a config and the number of documents: the held-out parts, and the training windows.
    parts: Callable[[Any, int], tuple[list[Part], int]]


@dataclass(frozen=True)
class Split:
    """Each window has one more token than the config's `window`, as its last target."""

    held_out: list[Windows]
    training: Windows
    origin: Origin
    notes: list[str]


def token_layout(
    validation_tokens: int, per_document: int, validation_spread: int = 1, fewest_eval: int = 0
) -> Layout:
    """The parts for fitting on `train_tokens`: `eval_tokens` for the report, and validation.

    The report takes about `per_document` tokens from a document. Validation takes that over
    `validation_spread`. A config with a `checkpoint` fits nothing, and needs only the first part.
    """

    def parts(config: Any, _n_documents: int) -> tuple[list[Part], int]:
        n_evaluation = math.ceil(config.eval_tokens / config.window)
        n_validation = math.ceil(min(validation_tokens, config.eval_tokens) / config.window)
        n_training = math.ceil(config.train_tokens / config.window)
        if config.checkpoint:
            n_validation = n_training = 0
        most = max(1, min(round(per_document / config.window), n_evaluation // 8))
        validation = Part(n_validation, max(1, most // validation_spread))
        return [Part(n_evaluation, most), validation], n_training

    evaluation = Size("eval_tokens", max(FEWEST_EVAL_TOKENS, fewest_eval), in_tokens=True)
    return Layout([evaluation], Size("train_tokens", FEWEST_TRAIN_TOKENS, in_tokens=True), parts)


def fit_window(sizing: Sizing, corpus: Corpus, context: int) -> None:
    """Fit the setting `window` to a model's context and to a small corpus."""
    sizing.at_most("window", context - 1, f"the model's context is {context:,} tokens with the BOS")
    if "window" in sizing.automatic:
        n_tokens = sum(map(len, corpus.documents)) / CHARACTERS_PER_TOKEN
        window = sizing.config.window
        while window > SHORT_WINDOW and n_tokens < FEWEST_WINDOWS * window:
            window = max(SHORT_WINDOW, window // 2)
        sizing.settle("window", window, f"{corpus.name} holds too few longer windows")


def split_corpus(sizing: Sizing, model: Model, corpus: Corpus, layout: Layout) -> Split:
    """Cut a corpus into a layout's parts, and settle the sizes that it cannot fill.

    The windows depend only on the settled config, so a run with those values set has the same.
    """
    excerpts = Excerpts(model, corpus, sizing.config.window + 1)
    while True:
        parts, n_training = layout.parts(sizing.config, len(excerpts.documents))
        windows, missing = _cut(excerpts, parts, n_training, sizing.config.seed)
        *held_out, training = windows
        if not missing:
            origin = model.origin(corpus.name, excerpts.data_hash)
            return Split(held_out, training, origin, corpus.notes + excerpts.notes)
        if not _shrink(sizing, layout, corpus.name, excerpts, len(training)):
            raise _too_small(sizing, layout, corpus.name, excerpts, parts, missing)


def _cut(
    excerpts: Excerpts, parts: list[Part], n_training: int, seed: int
) -> tuple[list[Windows], int]:
    """Each part's windows, and how many are missing in all.

    The rest of a held-out document goes unused. If that leaves too little, the held-out parts
    take more from each of fewer documents.
    """
    wanted = sum(part.count for part in parts) + n_training
    windows = cut_windows(excerpts, parts, n_training, seed)
    spread = min(2 * FEWEST_EXCERPTS, max(FEWEST_EXCERPTS, len(excerpts.documents) // 8))
    packed = [Part(p.count, max(p.per_excerpt, math.ceil(p.count / spread))) for p in parts]
    if sum(map(len, windows)) < wanted and packed != parts:
        windows = cut_windows(excerpts, packed, n_training, seed)
    return windows, wanted - sum(map(len, windows))


def _shrink(sizing: Sizing, layout: Layout, name: str, excerpts: Excerpts, n_training: int) -> bool:
    """Lower some automatic size, now that only `n_training` windows were left for training.

    Returns whether any could be lowered.
    """
    sizes = excerpts.sizes()
    reason = f"{name} has {sum(sizes):,} tokens"

    def unit(size: Size) -> int:
        return sizing.config.window if size.in_tokens else 1

    def lower(size: Size, n_windows: int) -> bool:
        value = max(size.fewest, n_windows * unit(size))
        if size.setting not in sizing.automatic or value >= getattr(sizing.config, size.setting):
            return False
        sizing.settle(size.setting, value, reason)
        return True

    share = int(HELD_OUT_SHARE * sum(size // excerpts.length for size in sizes))
    lowered = [lower(size, share) for size in layout.held_out_sizes]
    if any(lowered):
        return True
    training = layout.training_size
    if n_training * unit(training) >= training.fewest and lower(training, n_training):
        return True
    halved = [
        lower(size, getattr(sizing.config, size.setting) // unit(size) // 2)
        for size in layout.held_out_sizes
    ]
    return any(halved) or lower(training, 0)


def _too_small(
    sizing: Sizing, layout: Layout, name: str, excerpts: Excerpts, parts: list[Part], missing: int
) -> InputError:
    """The refusal of a corpus that is `missing` some windows, with a size that is enough."""
    sizes = excerpts.sizes()
    has = sum(sizes)
    # The end of each excerpt goes unused, and so may most of each held-out one.
    whole_windows = sum(size // excerpts.length for size in sizes)
    per_window = max(1.5 * excerpts.length, has / max(1, whole_windows))
    per_character = has / max(1, sum(map(len, excerpts.documents)))
    per_excerpt = max([1.5 * SHORTEST_DOCUMENT * per_character, *sizes])
    n_held_out = sum(min(part.count, FEWEST_EXCERPTS) for part in parts)
    enough = has + missing * per_window + n_held_out * per_excerpt
    names = [size.setting for size in (layout.training_size, *layout.held_out_sizes)]
    chosen = [setting for setting in names if setting not in sizing.automatic]
    advice = f"Add text, or lower or leave out {' and '.join(chosen)}." if chosen else "Add text."
    return InputError(
        f"{name} has {has:,} tokens, which is too few. {math.ceil(enough / 1000) * 1000:,} are "
        f"enough, of text that does not repeat. {advice}",
        "corpus",
    )
