"""The dashboard's entry point: `streamlit run dashboard/Home.py`.

Streamlit finds the `st.App` below and imports this file once, to serve it. The app then runs the
same file as `__main__` each time that a page is drawn.
"""

import secrets

import streamlit as st
from starlette.middleware import Middleware
from starlette.routing import WebSocketRoute

from dashboard.access.gate import Gate
from dashboard.access.startup import announced
from dashboard.widgets import changes


def draw_page() -> None:
    # Imported here because their caches need Streamlit's runtime, which starts with the app.
    from dashboard.sidebar.new_run import sidebar
    from dashboard.widgets import url
    from dashboard.widgets.browser import connect_browser
    from dashboard.widgets.downloads import explain_failed_downloads
    from dashboard.widgets.messages import problem
    from dashboard.widgets.navigation import all_pages
    from dashboard.widgets.run_page import waiting_notice
    from engine.core.errors import LayerscopeError

    st.set_page_config(
        page_title="Layerscope", page_icon="🔬", layout="wide", initial_sidebar_state=360
    )
    page = st.navigation(all_pages(), position="top")
    url.enter(page.url_path)
    connect_browser()
    explain_failed_downloads()
    try:
        with st.container():  # Always there, so that the widgets below keep their places.
            waiting_notice()
        page.run()
    except LayerscopeError as error:
        problem(str(error), "The results cannot be read")
    with st.sidebar:  # After the page, since its estimate may have to wait for the hub.
        sidebar(page.url_path)


if __name__ == "__main__":
    draw_page()
else:
    token = secrets.token_hex(24)
    app = st.App(
        __file__,
        routes=[WebSocketRoute(changes.ROUTE, changes.tell_of_change)],
        middleware=[Middleware(Gate, token)],
        lifespan=lambda _: announced(token),
    )
