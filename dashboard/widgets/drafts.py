"""What the user has typed but not sent. It outlasts a change of page, and a reload.

Each tab has its own drafts. A new tab starts from the latest ones of its browser, which the server
holds in memory only.
"""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from dashboard.widgets.controls import controlled

COOKIE = "drafts"


def browser_id() -> str:
    """The name under which this browser's drafts are held. Its page keeps it as a cookie."""
    if "browser" not in st.session_state:
        known = st.context.cookies.get(COOKIE)
        st.session_state["browser"] = known if isinstance(known, str) else secrets.token_hex(16)
    return st.session_state["browser"]


@st.cache_resource(show_spinner=False, max_entries=50)
def _of_browser(browser: str) -> dict[str, Any]:
    return {}


def _of_tab() -> dict[str, Any]:
    if "drafts" not in st.session_state:
        st.session_state["drafts"] = dict(_of_browser(browser_id()))
    return st.session_state["drafts"]


def get(name: str, default: Any = None) -> Any:
    """A draft. Do not change it in place, since other tabs may hold it too."""
    return _of_tab().get(name, default)


def put(name: str, value: Any) -> None:
    _of_tab()[name] = _of_browser(browser_id())[name] = value


def discard(name: str) -> None:
    for drafts in (_of_tab(), _of_browser(browser_id())):
        drafts.pop(name, None)


def text(name: str, label: str, start: str, widget: Callable[..., Any] = st.text_input) -> str:
    """A box that shows the draft of this name, or `start` while there is none."""
    return controlled(partial(widget, label), f"draft-{name}", get(name, start), partial(put, name))
