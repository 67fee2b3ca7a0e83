"""Widgets whose values live elsewhere: in the URL, or in a draft.

Streamlit forgets a widget that it does not draw, so no widget is the owner of its value.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st


def controlled(widget: partial, key: str, value: Any, save: Callable[[Any], None]) -> Any:
    """Draw a widget that shows `value`, and hands the user's changes to `save`.

    `widget` is one of Streamlit's with its arguments, of which `options` must be a keyword. The
    value is given as its default, since the browser may miss one that is set in the session state.
    """
    key = key_showing(key, lambda shown: shown == value)
    parameters = inspect.signature(widget).parameters
    if "index" in parameters:
        options = list(widget.keywords["options"])
        start = {"index": options.index(value) if value in options else None}
    else:
        start = {"default" if "default" in parameters else "value": value}
    return widget(key=key, on_change=lambda: save(st.session_state[key]), **start)


def key_showing(name: str, is_right: Callable[[Any], bool]) -> str:
    """A widget's key: the last one while that widget's state is right, and else a new one."""
    editions = st.session_state.setdefault("editions", {})
    key = f"{name}-{editions.setdefault(name, 0)}"
    if key in st.session_state and not is_right(st.session_state[key]):
        editions[name] += 1
    return f"{name}-{editions[name]}"


def pressed(label: str, key: str, **options: Any) -> bool:
    """A button whose click is not lost when the page is drawn again before it gets here."""
    flag = f"{key}-pressed"
    st.button(label, key=key, on_click=st.session_state.update, args=({flag: True},), **options)
    return st.session_state.pop(flag, False)
