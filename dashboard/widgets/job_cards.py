"""Live progress of jobs, whether the sidebar, the command line or Python started them."""

import time
from contextlib import suppress
from pathlib import Path

import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets.messages import problem
from dashboard.widgets.navigation import open_run
from engine.core.errors import InputError
from engine.jobs import queue, records
from engine.jobs.records import GRID, Job
from engine.paths import TOY

ENDED_SHOWN_SECONDS = 24 * 3600
TITLES = {kind: view.title for kind, view in PAGES.items()} | {GRID: "Grid"}


@st.fragment(run_every=1)
def job_cards(place: str, ended: int) -> None:
    """A card for each live job, and for the latest `ended` others."""
    jobs = [job for job in queue.watch() if job.kind in TITLES]
    over = [job for job in jobs if not job.live]
    recent = [job for job in over if time.time() - job.created < ENDED_SHOWN_SECONDS]
    for job in [job for job in reversed(jobs) if job.live] + recent[:ended]:
        with st.container(border=True, gap="xsmall"):
            _card(job, f"{place}-{job.id}")
    ids = {job.id for job in over}
    seen = st.session_state.get("ended-jobs", ids)
    st.session_state["ended-jobs"] = ids
    if ids - seen:
        st.rerun()  # The page's lists of runs are out of date.


def _card(job: Job, key: str) -> None:
    source = job.config.get("data") or job.config.get("corpus") or ""
    source = job.config.get("matrix") or ("" if job.config.get("model") == TOY else source)
    borrowed = any(job.config.get(name) for name in ("matrix", "clt", "frontier"))
    model = "" if borrowed else job.config.get("model", "")
    names = (TITLES[job.kind], Path(model).name, Path(source).name)
    st.text(" · ".join(filter(None, names)))
    if job.live:
        if job.message:
            st.text(job.message)
        live_progress(job, key)
    elif job.state == "done":
        if job.message:
            st.text(job.message)
        if job.kind in PAGES and st.button(
            "Open results", key=f"open-{key}", type="primary", icon=":material/check:"
        ):
            open_run(job.kind, job.id)
    elif job.state == "failed":
        problem(job.message, "Failed")
    else:
        st.badge("Cancelled", color="gray")


def live_progress(job: Job, key: str) -> None:
    st.progress(job.fraction, _status(job))
    if st.button("Cancel", key=f"cancel-{key}", disabled=job.cancel_requested):
        with suppress(InputError):  # It ended a moment ago.
            records.cancel(job.id)


def _status(job: Job) -> str:
    if job.cancel_requested:
        return "Cancelling"
    if job.state == "queued":
        return "Queued"
    if job.seconds_left is None:
        return job.stage
    left = job.seconds_left
    return (
        f"{job.stage}: {left / 60:.0f} min left" if left > 90 else f"{job.stage}: {left:.0f} s left"
    )
