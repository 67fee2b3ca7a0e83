"""The sidebar: recent jobs, and the form that starts a run."""

from typing import Any

import streamlit as st

from dashboard.sidebar.form import Form
from dashboard.views import PAGES
from dashboard.widgets.job_cards import job_cards
from engine import paths
from engine.analyses import ANALYSES
from engine.core.errors import LayerscopeError
from engine.core.limits import total_memory
from engine.jobs import queue, records
from engine.jobs.estimates import estimate
from engine.store import queries


def sidebar(path: str) -> None:
    if not st.session_state.get("started"):
        job_cards("sidebar", ended=1)
    own = next((kind for kind, view in PAGES.items() if view.path == path), None)
    if own and st.session_state.get("last-page") != path:
        st.session_state["analysis"] = own
    st.session_state["last-page"] = path
    _new_run()


def start_from(kind: str, config: dict[str, Any]) -> None:
    """A callback that fills the form with a stored run's settings."""
    _, edition = st.session_state.get(f"start-{kind}", ({}, 0))
    st.session_state.update({f"start-{kind}": (config, edition + 1), "analysis": kind})
    st.toast("The sidebar now has that run's settings.")


@st.cache_data(show_spinner=False, max_entries=50, ttl=20)
def _estimate(kind: str, settings: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """What the run needs, in words, and the setting at fault if it cannot start."""
    words = ""
    try:
        needs = estimate(ANALYSES[kind].config(**settings), queries.stored_run)
        words = str(needs)
        # The worker gives up the model that it holds, so what is free now says too little.
        needs.require_room(paths.home(), total_memory())
    except (LayerscopeError, OSError) as error:
        return words, {getattr(error, "field", None) or "": str(error)}
    return words, {}


@st.fragment
def _new_run() -> None:
    st.subheader("New run", anchor=False)
    kind = st.selectbox("Analysis", PAGES, format_func=lambda k: PAGES[k].title, key="analysis")
    form = Form(ANALYSES[kind].config, *st.session_state.get(f"start-{kind}", ({}, 0)))
    form.draw(PAGES[kind].preview)
    config = form.validated()
    needs, refusal = _estimate(kind, config.asked()) if config and not form.errors else ("", {})
    form.errors |= refusal
    blocked = bool(form.errors)
    last = next(iter(records.list_jobs()), None)
    if config and last and last.field and last.config == config.asked():
        form.errors.setdefault(last.field, last.message)  # What only the model could tell.
    form.show_errors()
    st.caption(needs, help="A rough guess, with nothing cached." if needs else None)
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
