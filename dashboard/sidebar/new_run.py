"""The sidebar: the form that starts a run, and the current jobs."""

import time
from functools import partial
from typing import Any

import streamlit as st

from dashboard.sidebar.draft import Draft
from dashboard.sidebar.fields import label_of
from dashboard.sidebar.form import Form
from dashboard.views import PAGES
from dashboard.widgets import drafts
from dashboard.widgets.controls import controlled, pressed
from dashboard.widgets.job_cards import job_cards
from dashboard.widgets.messages import problem
from dashboard.widgets.navigation import tool_page
from dashboard.widgets.selections import PARENT_KINDS
from engine import paths
from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.errors import LayerscopeError
from engine.core.limits import total_memory
from engine.jobs import queue
from engine.jobs.estimates import estimate
from engine.jobs.inputs import model_of
from engine.model.sizes import model_sizes
from engine.store import queries

MOST_CARDS = 2
ENDED_SHOWN_SECONDS = 3600


def sidebar(path: str) -> None:
    """The form is that of the page's own analysis, or else the one that the user last worked on."""
    state = st.session_state
    opened = state.pop("opened-run", False)
    if drafts.get("form-page") != path:
        drafts.put("form-page", path)
        own = next((kind for kind, page in PAGES.items() if page.path == path), None)
        if opened and Draft(_working_kind()).own:  # Looking at a result does not hide a draft.
            own = None
        drafts.put("page-analysis", own)
    _new_run()


def _working_kind() -> str:
    return drafts.get("analysis", next(iter(PAGES)))


def choose_analysis(kind: str) -> None:
    """A callback that shows the form of an analysis."""
    drafts.put("analysis", kind)
    drafts.put("page-analysis", None)


def start_from(run_id: str) -> None:
    """A callback that fills the form with a stored run's settings."""
    manifest = queries.load_run(run_id).manifest
    Draft(manifest["kind"]).repeat(manifest)
    choose_analysis(manifest["kind"])
    st.toast("The sidebar now has that run's settings.")


@st.fragment
def _new_run() -> None:
    draft = Draft(drafts.get("page-analysis") or _working_kind())
    with st.container(horizontal=True, vertical_alignment="center"):
        st.subheader("New run", anchor=False)
        words = "Back to the default settings."
        st.button("Reset", type="tertiary", help=words, on_click=draft.replace, args=({},))
    box = partial(
        st.selectbox, "Analysis", options=PAGES, format_func=lambda kind: PAGES[kind].title
    )
    controlled(box, "analysis", draft.kind, choose_analysis)
    form = Form(draft)
    form.draw()
    config, needs = form.validated(), ""
    if config and not form.errors:
        needs, form.errors = _estimate(draft.kind, config.asked())
    blocking = list(form.errors)
    if config and not blocking and (last := queue.latest_for(config)) and last.field:
        form.errors[last.field] = last.message  # What only the model could tell.
    form.show_errors()
    with st.container(key="sidebar-foot", gap="xsmall"):
        with st.container(key="sidebar-jobs", gap="xsmall"):
            _jobs()
        _start(None if blocking else config, _what_blocks(blocking) if blocking else needs)


@st.cache_data(show_spinner=False, max_entries=50, ttl=20)
def _estimate(kind: str, settings: dict[str, Any]) -> tuple[str, dict[str, str]]:
    """What the run needs, in words, and the setting at fault if it cannot start."""
    config = ANALYSES[kind].config(**settings)
    try:
        needs = estimate(config, queries.stored_run)
        model = model_of(config, queries.stored_run)
        if model and (sizes := model_sizes(*model)).n_layers and sizes.width:
            PAGES[kind].form.check(config, sizes)
        # The worker gives up the model that it holds, so what is free now says too little.
        needs.require_room(paths.home(), total_memory())
    except (LayerscopeError, OSError) as error:
        return "", {getattr(error, "field", None) or "": str(error)}
    return str(needs), {}


def _what_blocks(fields: list[str]) -> str:
    names = (label_of(name).lower() or "the settings" for name in fields)
    return f":red[:material/error: To start, correct {' and '.join(names)} above.]"


def _start(config: RunConfig | None, remark: str) -> None:
    st.caption(remark, help="A rough guess, with nothing cached." if config else None)
    looks = {"type": "primary", "icon": ":material/play_arrow:", "width": "stretch"}
    if pressed("Start run", "start-run", disabled=not config, **looks) and config:
        try:
            queue.submit_once(config)
        except (LayerscopeError, OSError) as error:
            problem(str(error), "Not started")
        else:
            st.rerun()


def _jobs() -> None:
    """The first live jobs, and the latest run that has ended. The Jobs page has them all."""
    jobs = queue.watch()
    live = [job for job in reversed(jobs) if job.live]
    ended = [
        job
        for job in jobs
        if not job.live
        and job.kind not in PARENT_KINDS
        and time.time() - job.created < ENDED_SHOWN_SECONDS
    ]
    if len(live) > MOST_CARDS:
        st.page_link(tool_page("Jobs"), label=f"All {len(live)} running and queued jobs")
    job_cards((live + ended[:1])[:MOST_CARDS], "sidebar")
