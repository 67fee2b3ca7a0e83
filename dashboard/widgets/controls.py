"""Widgets whose values live elsewhere: in the URL, or in a draft.

Streamlit forgets a widget that it does not draw, so no widget is the owner of its value.
"""

from collections.abc import Callable
from typing import Any

import streamlit as st


def controlled(
    widget: Callable[..., Any], key: str, value: Any, save: Callable[[Any], None]
) -> Any:
    """Draw a widget that shows `value`, and hands the user's changes to `save`."""
    state = st.session_state
    if key not in state or state[key] != value:  # Setting it always would undo typing.
        state[key] = value
    return widget(key=key, on_change=lambda: save(state[key]))


def pressed(label: str, key: str, **options: Any) -> bool:
    """A button whose click is not lost when the page is drawn again before it gets here."""
    flag = f"{key}-pressed"
    st.button(label, key=key, on_click=st.session_state.update, args=({flag: True},), **options)
    return st.session_state.pop(flag, False)
