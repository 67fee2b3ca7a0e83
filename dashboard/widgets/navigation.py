"""Going from one page to another."""

import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets.run_page import choose_run

TOOLS = {"Overview": ":material/layers:", "Runs": ":material/list:", "SQL": ":material/database:"}


def page_of(kind: str) -> st.Page:
    page = PAGES[kind]

    def draw() -> None:
        if run := choose_run(kind):
            page.draw(run)

    return st.Page(draw, title=page.title, icon=page.icon, url_path=page.path)


def all_pages() -> list[st.Page]:
    home = st.Page("views/home.py", title="Home", icon=":material/home:", default=True)
    tools = (
        st.Page(f"views/{name.lower()}.py", title=name, icon=icon) for name, icon in TOOLS.items()
    )
    return [home, *map(page_of, PAGES), *tools]


def open_run(kind: str, run_id: str) -> None:
    st.switch_page(page_of(kind), query_params={"run": run_id})
