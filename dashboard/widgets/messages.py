"""Messages that may quote users' text.

Streamlit's alerts, labels and captions render Markdown and fetch its images, so users' text goes
only to `st.text`, `st.code`, `st.dataframe` and the options of a select box.
"""

import streamlit as st


def problem(message: str, title: str = "Needs a change") -> None:
    with st.container(border=True, gap="xsmall"):
        st.badge(title, icon=":material/error:", color="red")
        st.text(message)
