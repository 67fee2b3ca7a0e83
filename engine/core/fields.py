"""The kinds of setting that configs are made of: paths, lists, layers and the ids of parents."""

import io
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from engine.core.errors import InputError
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS, TOY

Preset = Literal["quick", "standard", "paper"]
# These never mean a path. A folder of the same name is ./code.
BUILT_IN = (*BUNDLED_SETS, BUNDLED_CORPUS, TOY)
MOST_PROMPT_TOKENS = 256


@dataclass(frozen=True)
class Shown:
    """How the sidebar shows a field. A field without this is folded away."""

    widget: Literal["plain", "model", "source", "column", "file"] = "plain"
    main: bool = True
    suggestions: tuple[str, ...] = ()  # For a file, its suffixes.


@dataclass(frozen=True)
class Automatic:
    """Marks a setting that the run fits to its model and text, unless the user sets it.

    Its default, or its preset's value, is then what the run aims for.
    """


@dataclass(frozen=True)
class Parent:
    """Marks a setting that holds the id of a stored run, which the new run builds on."""

    kind: str
    supplies: tuple[str, ...] = ()  # Settings that the new run takes from the stored one.


def _pin_path(value: str) -> str:
    """Make an existing path absolute, so that it means the same to a worker and later.

    A link keeps its own name, because that says what kind of file it is.
    """
    if not value.strip():
        raise ValueError("cannot be empty")
    path = Path(os.path.expanduser(value))
    if value in BUILT_IN or not os.path.exists(path):
        return value.strip()
    return str(path.parent.resolve() / path.name if path.is_file() else path.resolve())


def _known_encoding(name: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding=name)
    except LookupError as error:
        raise ValueError(f"{name!r} is not a text encoding, such as utf-8 or cp1252") from error
    return name


def _listed(value: Any) -> Any:
    """Accept one value, or text such as "1 2, 4", where a list is expected."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return value if isinstance(value, Iterable) else [value]


def _layer_words(value: Any) -> Any:
    words = [item.lower() if isinstance(item, str) else item for item in _listed(value)]
    for word in words:
        if (
            word not in ("all", "last", "middle", "embed")
            and not str(word).removeprefix("-").isdecimal()
        ):
            raise ValueError(f"{word!r} is not a layer number, all, last, middle or embed")
    return words


PathText = BeforeValidator(lambda value: os.fspath(value) if isinstance(value, Path) else value)
PINNED = AfterValidator(_pin_path)
Location = Annotated[str, PathText, PINNED]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Listed = BeforeValidator(_listed)
Ascending = AfterValidator(lambda values: tuple(sorted(set(values))))
Layer = int | Literal["last", "middle", "embed"]
Layers = Annotated[
    tuple[int | Literal["all", "last", "middle", "embed"], ...],
    BeforeValidator(_layer_words),
    Field(min_length=1),
]


def resolve_layers(
    layers: Iterable[int | str], n_layers: int, embed: bool, field: str = "layers"
) -> list[int]:
    """Block numbers in order. The embedding, where the analysis has one, is -1."""
    named = {
        "all": list(range(n_layers)),
        "last": [n_layers - 1],
        "middle": [n_layers // 2],
        "embed": [-1],
    }
    found = {n for item in layers for n in (named[item] if isinstance(item, str) else [item])}
    lowest = -1 if embed else 0
    for layer in found:
        if not lowest <= layer < n_layers:
            raise InputError(
                f"There is no layer {layer_name(layer)} here: choose from 0 to {n_layers - 1}"
                f"{', embed' if embed else ''}, middle or last.",
                field,
            )
    return sorted(found)


def layer_name(layer: int) -> str:
    return "embed" if layer == -1 else str(layer)
