"""Going from one page to another."""

import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets import url
from dashboard.widgets.run_page import choose_run
from dashboard.widgets.selections import PARENT_KINDS, stored_selections
from engine.store import queries

TOOLS = {
    "Overview": ":material/layers:",
    "Runs": ":material/list:",
    "Jobs": ":material/pending_actions:",
    "SQL": ":material/database:",
}


def page_of(kind: str) -> st.Page:
    page = PAGES[kind]

    def draw() -> None:
        if run := choose_run(kind):
            page.draw(run)

    return st.Page(draw, title=page.title, icon=page.icon, url_path=page.path)


def tool_page(title: str) -> st.Page:
    return st.Page(f"views/{title.lower()}.py", title=title, icon=TOOLS[title])


def all_pages() -> list[st.Page]:
    home = st.Page("views/home.py", title="Home", icon=":material/home:", default=True)
    return [home, *map(page_of, PAGES), *map(tool_page, TOOLS)]


def open_run(kind: str, run_id: str) -> None:
    """Go to a run's page. A follow-up is shown on that of its parent."""
    choices = {"run": run_id}
    if kind in PARENT_KINDS:
        parent = queries.run_tables(run_id, kind)["runs"]["parent_id"].item()
        choices = {"run": parent} | stored_selections(kind, parent).get(run_id, {})
        if tab := PAGES[PARENT_KINDS[kind]].follow_ups[kind].tab:
            choices["tab"] = tab
        kind = PARENT_KINDS[kind]
        st.session_state["opened-follow-up"] = True
    st.session_state["opened-run"] = True
    url.leave()
    st.switch_page(page_of(kind), query_params=choices)
