"""Mounting browser.js, which names the browser, tidies its history and listens for changes."""

from pathlib import Path

import streamlit as st

from dashboard.widgets import changes, drafts

SCRIPT = Path(__file__).with_name("browser.js").read_text(encoding="utf-8")
STYLE = Path(__file__).with_name("layout.css")


def connect_browser() -> None:
    """Call it before the page reads the store, so that no change falls between the two."""
    st.html(STYLE)
    _listen(changes.stamp())


@st.fragment
def _listen(stamp: str) -> None:
    """A fragment, since its rerun waits for a page that is being drawn instead of stopping it."""
    if changes.stamp() != stamp:
        st.rerun()
    st.components.v2.component("browser", js=SCRIPT)(
        key="browser-script",
        data={
            "cookie": f"{drafts.COOKIE}={drafts.browser_id()}",
            "changes": f"{changes.ROUTE}?stamp={stamp}",
        },
        on_changed_change=lambda: None,
    )
