"""Users' tokens, shaded by activation. Each is escaped, so that it stays text."""

import re
from collections.abc import Iterator, Sequence
from html import escape

import streamlit as st

BYTES = re.compile(r"(\\x[89a-f][0-9a-f])+")
LINE = (
    '<div class="highlighted" style="white-space:pre-wrap;overflow-wrap:anywhere;margin:0 0 .45em">'
    '<span style="opacity:.6;font-size:.85em">{}&ensp;</span>{}</div>'
)
TOKEN = '<span style="background:rgba(230,159,0,{:.2f});border-radius:3px">{}</span>'


def highlighted(lines: Sequence[tuple[str, Sequence[str], Sequence[float]]]) -> None:
    """Each line is a remark, its tokens, and each token's strength from 0 to 1."""
    html = ""
    for remark, tokens, strengths in lines:
        pairs = [
            (escape(text.replace("␣", " ")), level) for text, level in _whole(tokens, strengths)
        ]
        spans = (TOKEN.format(0.8 * level, text) if level > 0 else text for text, level in pairs)
        html += LINE.format(escape(remark), "".join(spans))
    st.html(html)


def _whole(tokens: Sequence[str], strengths: Sequence[float]) -> Iterator[tuple[str, float]]:
    """Tokens that split a character between them are shown as one, as strong as the strongest."""
    pending, level = "", 0.0
    for token, strength in zip(tokens, strengths, strict=True):
        if pending and not BYTES.match(token):
            yield pending, level
            pending, level = "", 0.0
        pending, level = BYTES.sub(_decoded, pending + token), max(level, strength)
        if not BYTES.fullmatch(pending[-4:]):
            yield pending, level
            pending, level = "", 0.0
    yield pending, level


def _decoded(found: re.Match) -> str:
    return bytes.fromhex(found[0].replace(r"\x", "")).decode(errors="backslashreplace")
