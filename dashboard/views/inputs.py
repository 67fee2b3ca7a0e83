"""What a page object says of the user's input: the form's layout, and the follow-ups."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from engine.core.errors import InputError
from engine.model.sizes import Sizes
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS
from engine.text.files import suffix_of

Values = dict[str, Any]  # A form's settings, as they were typed.


@dataclass(frozen=True)
class FormLayout:
    groups: dict[str, tuple[str, ...]]  # The folded settings, by purpose.
    unused: Callable[[Values], Iterator[str]]  # These are neither shown nor sent.
    check: Callable[[Any, Sizes], None]  # Refuses what a model's sizes rule out.


@dataclass(frozen=True)
class FollowUp:
    """A kind of small run that a page starts on top of its own."""

    title: str
    # Gives `run_id` and the choices that select each stored one, named as in the page's URL.
    selections: str
    tab: str | None = None  # The page's tab that has its panel.


def unused_reading(source: str) -> Iterator[str]:
    """The settings for reading a file that mean nothing for a source."""
    if source in (*BUNDLED_SETS, BUNDLED_CORPUS):
        yield from ("part", "encoding", "trim")
    elif suffix_of(Path(source)) == ".xlsx":
        yield "encoding"
    elif suffix_of(Path(source)) == ".parquet":
        yield from ("part", "encoding")
    elif suffix_of(Path(source)) in (".csv", ".tsv", ".txt", ".jsonl", ".conllu"):
        yield "part"


def unused_for_corpus(values: Values) -> Iterator[str]:
    yield from unused_reading(values["corpus"])
    if values["corpus"] == BUNDLED_CORPUS:
        yield "text_column"


def check_window(config: Any, model: Sizes) -> None:
    if "window" not in config.automatic and 0 < model.context <= config.window:
        message = f"The model's context is {model.context:,} tokens, and the BOS takes one."
        raise InputError(message, "window")
