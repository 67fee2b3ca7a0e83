"""The sidebar: recent jobs, and the form that starts a run."""

import streamlit as st

from dashboard.form import Form
from dashboard.job_cards import job_cards
from dashboard.navigation import VIEWS
from dashboard.previews import PREVIEWS
from engine.analyses import ANALYSES
from engine.jobs import queue, records


def sidebar(path: str) -> None:
    if not st.session_state.get("started"):
        job_cards("sidebar", ended=1)
    own = next((kind for kind, view in VIEWS.items() if view.path == path), None)
    if own and st.session_state.get("last-page") != path:
        st.session_state["analysis"] = own
    st.session_state["last-page"] = path
    _new_run()


@st.fragment
def _new_run() -> None:
    st.subheader("New run", anchor=False)
    kind = st.selectbox("Analysis", VIEWS, format_func=lambda k: VIEWS[k].title, key="analysis")
    form = Form(ANALYSES[kind].config)
    form.draw(PREVIEWS[kind])
    config = form.validated()
    blocked = bool(form.errors)
    last = next(iter(records.list_jobs()), None)
    if config and last and last.field and last.config == config.model_dump(mode="json"):
        form.errors.setdefault(last.field, last.message)  # What only the model could tell.
    form.show_errors()
    jobs = st.container()
    pressed = st.button(
        "Start run", type="primary", icon=":material/play_arrow:", width="stretch", disabled=blocked
    )
    if pressed and config:
        queue.submit(config)
        st.session_state["started"] = True
        st.rerun()
    if st.session_state.get("started"):  # Here, since the top may be scrolled out of sight.
        with jobs:
            job_cards("sidebar", ended=1)
