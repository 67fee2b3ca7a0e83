"""Text in charts that stays whole and readable, in a light or a dark theme."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import altair as alt
import pandas as pd

from engine.core.characters import LOOSE_BYTE

PAGE_INK = "currentColor"  # No one grey has a contrast of 4.5:1 on both white and black.
HALF_PAGE = 340  # Pixels for the legend of a chart in one of two columns, at a width of 1280.
LABEL_CHARACTERS = 26  # On one line of an axis label or of a legend's entry.
LINE_HEIGHT = 14
CELL_LINES = 3


def text_width(text: str) -> float:
    """About how many pixels a text takes in a 12-pixel sans-serif font."""
    return sum(map(_character_width, text))


def _character_width(character: str) -> float:
    if unicodedata.east_asian_width(character) in "WF" or character in "MWmw@%—…":
        return 12
    if character in "ijlft.,:;!|'()/ ":
        return 4
    return 6.8 if character.isascii() and not character.isupper() else 8.6


def without_bytes(tokens: pd.Series) -> pd.Series:
    """Tokens with "(part)" for bytes whose character is not known. A tooltip can have those."""
    return tokens.str.replace(f"({LOOSE_BYTE.pattern})+", "(part)", regex=True)


def cell_lines(token: str, width: float) -> str:
    """A token on up to three lines of this many pixels. One that is longer still ends in …"""
    lines = [""]
    for character in token:
        if text_width(lines[-1] + character) > width:
            lines.append("")
        lines[-1] += character
    if len(lines) > CELL_LINES:
        lines[CELL_LINES - 1 :] = [lines[CELL_LINES - 1][:-2] + "…"]
    return "\n".join(lines)


def cell_words(cells: alt.Chart, colour: Any) -> alt.Chart:
    """The field `words`, made by `cell_lines`, in the middle of each cell."""
    lift = alt.expr(f"(1 - length(split(datum.words, '\\n'))) * {LINE_HEIGHT / 2}")
    words = cells.mark_text(fontSize=12, lineBreak="\n", lineHeight=LINE_HEIGHT, dy=lift)
    return words.encode(text="words:N", color=colour)


def ink(field: str) -> Any:
    """Black or white, whichever has more contrast on a cell that is coloured by this field."""
    light = f"isValid(datum.{field}) && luminance(scale('color', datum.{field})) > 0.179"
    return alt.condition(light, alt.value("#000000"), alt.value("#ffffff"))


def wrapping(characters: int = LABEL_CHARACTERS) -> dict[str, Any]:
    """Options of an axis or a legend that break its labels into lines instead of cutting them."""
    line = f"regexp('(.{{1,{characters}}})( +|$)|(.{{{characters}}})', 'g')"
    lines = f"split(trim(replace(datum.label, {line}, '$1$3\\n')), '\\n')"
    return {"labelExpr": lines, "labelLimit": 0}


def row_height(labels: Iterable[str], least: int) -> int:
    """A height for the rows of a `names_axis` at which its wrapped labels stay apart."""
    longest = max(map(len, labels), default=0)
    if longest <= LABEL_CHARACTERS:
        return least
    return max(least, LINE_HEIGHT * (longest * 3 // (2 * LABEL_CHARACTERS) + 1) + 6)


def names_axis(**options: Any) -> alt.Axis:
    """A vertical axis of users' class names, on which each is shown in full."""
    return alt.Axis(labelOverlap=False, maxExtent=400, **wrapping(), **options)


def bottom_legend(labels: Iterable[str], **options: Any) -> alt.Legend:
    """A legend under its chart, in as many columns as fit half a page."""
    widest = max((text_width(label[:LABEL_CHARACTERS]) for label in labels), default=0)
    columns = max(1, int(HALF_PAGE // (widest + 40)))
    return alt.Legend(orient="bottom", title=None, columns=columns, **wrapping(), **options)
