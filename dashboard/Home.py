"""The dashboard's entry point: `streamlit run dashboard/Home.py`."""

import streamlit as st

from dashboard.messages import problem
from dashboard.navigation import all_pages
from dashboard.sidebar import sidebar
from engine.core.errors import LayerscopeError

st.set_page_config(
    page_title="Layerscope", page_icon="🔬", layout="wide", initial_sidebar_state=360
)
page = st.navigation(all_pages(), position="top")
try:
    page.run()
except LayerscopeError as error:
    problem(str(error), "The results cannot be read")
with st.sidebar:  # After the page, since its estimate may have to wait for the hub.
    sidebar(page.url_path)
