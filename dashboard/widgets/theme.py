"""What the theme in .streamlit/config.toml has no setting for."""

import streamlit as st

# Streamlit fades captions and hints to a contrast below 4.5:1, and its margins take a sixth of what
# the sidebar leaves of a laptop's screen.
STYLE = """<style>
[data-testid="stCaptionContainer"] { opacity: 0.8 }
[data-testid="stMainBlockContainer"] { padding-left: 2rem; padding-right: 2rem }
</style>"""


def apply_theme() -> None:
    st.html(STYLE)
