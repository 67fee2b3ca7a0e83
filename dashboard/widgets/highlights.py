"""Users' tokens, shaded by activation. Each is escaped, so that it stays text."""

from collections.abc import Sequence
from html import escape
from itertools import groupby

import streamlit as st

from engine.core.characters import characters

LINE = (
    '<div class="highlighted" style="white-space:pre-wrap;overflow-wrap:anywhere;margin:0 0 .45em">'
    '<span style="opacity:.8;font-size:.85em">{}&ensp;</span>{}</div>'
)
TOKEN = '<span style="background:rgba(230,159,0,{:.2f});border-radius:3px">{}</span>'
FULL_SHADE = 0.5  # The most at which a dark theme's white text keeps a contrast of 4.5:1.


def highlighted(lines: Sequence[tuple[str, Sequence[str], Sequence[float]]]) -> None:
    """Each line is a remark, its tokens, and each token's strength from 0 to 1."""
    html = [
        LINE.format(escape(remark), _shaded(tokens, levels)) for remark, tokens, levels in lines
    ]
    st.html("".join(html))


def _shaded(tokens: Sequence[str], strengths: Sequence[float]) -> str:
    """Tokens as HTML. A character that several of them share is as strong as the strongest."""
    html = ""
    for level, same in groupby(characters(tokens), lambda c: max(strengths[n] for n in c.tokens)):
        text = escape("".join(character.text for character in same).replace("␣", " "))
        html += TOKEN.format(FULL_SHADE * level, text) if level > 0 else text
    return html
