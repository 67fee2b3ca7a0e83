"""What the theme in .streamlit/config.toml has no setting for."""

import streamlit as st

STYLE = """<style>
/* Streamlit fades captions and hints to a contrast below 4.5:1. */
[data-testid="stCaptionContainer"] { opacity: 0.8 }
.stApp ::placeholder, [data-testid="stFileUploaderDropzoneInstructions"] span {
    color: light-dark(#5f5d58, #b8b6b0);
}
/* A blue that reads on a dark page is too light for white text. */
.stApp [data-testid^="stBaseButton-primary"]:enabled { color: light-dark(white, black) }
[data-testid="stFileUploaderDropzoneInstructions"] span { white-space: normal }
/* The usual margins take a sixth of what the sidebar leaves of a laptop's screen. */
[data-testid="stMainBlockContainer"] { padding-left: 2rem; padding-right: 2rem }
</style>"""


def apply_theme() -> None:
    st.html(STYLE)
