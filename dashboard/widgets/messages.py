"""Messages and small tables that may quote users' text.

Streamlit's alerts, labels and captions render Markdown and fetch its images, so users' text goes
only to `st.text`, `st.code`, `st.dataframe`, the options of a select box, and the functions here.
"""

from collections.abc import Mapping
from html import escape

import pandas as pd
import streamlit as st

LONGEST_WORD = 24  # A cell with a longer word may break inside it.


def problem(message: str, title: str = "Needs a change") -> None:
    with st.container(border=True, gap="xsmall"):
        st.badge(title, icon=":material/error:", color="red")
        st.text(message)


def finding(sentence: str) -> None:
    """What a run found, at the head of its page or panel."""
    st.html(f'<p class="finding">{escape(sentence)}</p>')


def text_table(table: pd.DataFrame, meanings: Mapping[str, str] | None = None) -> None:
    """A small table whose cells wrap, so that none is cut. `meanings` explain its headings."""
    head = ""
    for name in table.columns:
        title = escape(str(name))
        if meanings and name in meanings:
            title = f'<abbr title="{escape(meanings[name])}">{title}</abbr>'
        head += f"<th>{title}</th>"
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in table.itertuples(index=False))
    st.html(f'<table class="text-table"><tr>{head}</tr>{body}</table>')


def _cell(value: object) -> str:
    text = str(value)
    if isinstance(value, float):
        text = "–" if pd.isna(value) else f"{value:.3g}" if abs(value) < 1000 else f"{value:,.0f}"
        return f'<td style="white-space: nowrap">{text}</td>'
    if any(len(word) > LONGEST_WORD for word in text.split()):
        return f'<td class="long">{escape(text)}</td>'
    return f"<td>{escape(text)}</td>"
