"""Cards for jobs, whether the dashboard, the command line or Python started them."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets.messages import problem
from dashboard.widgets.names import short
from dashboard.widgets.navigation import open_run
from dashboard.widgets.selections import PARENT_KINDS
from engine.core.errors import InputError
from engine.jobs import queue, records
from engine.jobs.records import Job
from engine.paths import TOY
from engine.store import folders

POLL_SECONDS = 0.7


def job_cards(jobs: list[Job], place: str) -> None:
    """Only the cards of live jobs are drawn again, and only until one of those ends."""
    if live := [job.id for job in jobs if job.live]:
        _live_cards(live, place)
    for job in jobs:
        if not job.live:
            with st.container(border=True, gap="xsmall"):
                _ended_card(job, place)


@st.fragment(run_every=POLL_SECONDS)
def _live_cards(job_ids: list[str], place: str) -> None:
    live = {job.id: job for job in queue.watch() if job.live}
    if not live.keys() >= set(job_ids):
        st.rerun()
    for job in map(live.__getitem__, job_ids):
        with st.container(border=True, gap="xsmall"):
            st.text(job_title(job))
            if job.message:
                st.text(job.message)
            with st.container(horizontal=True, vertical_alignment="center", wrap=False):
                st.progress(job.fraction, _status(job))
                st.button(
                    "Cancel",
                    key=f"cancel-{place}-{job.id}",
                    on_click=_cancel,
                    args=(job.id,),
                    disabled=job.cancel_requested,
                )


def _cancel(job_id: str) -> None:
    with suppress(InputError):  # It ended a moment ago.
        records.cancel(job_id)


def _ended_card(job: Job, place: str) -> None:
    with st.container(horizontal=True, vertical_alignment="center", wrap=False):
        st.text(job_title(job), width="stretch")
        if job.state == "cancelled":
            st.badge("Cancelled", color="gray")
        elif job.state == "done" and not _has_page(job):
            st.badge("Done", color="green")
        elif job.state == "done" and st.button(
            "Open results", key=f"open-{place}-{job.id}", icon=":material/check:"
        ):
            open_run(job.kind, job.id)
    if job.state == "failed":
        problem(job.message, "Failed")
    elif job.state == "done" and job.message:
        st.text(job.message)


def _has_page(job: Job) -> bool:
    shown = job.kind in PAGES or (job.kind in PARENT_KINDS and bool(job.parent_ids))
    return shown and folders.locate(job.id) is not None


def job_title(job: Job) -> str:
    """What a job does and to what, and when it was asked for."""
    config = job.config
    if job.kind in PARENT_KINDS:
        names = [PAGES[PARENT_KINDS[job.kind]].follow_ups[job.kind].title]
        names.append(short(config.get("prompt") or config.get("label") or ""))
    else:
        names = [PAGES[job.kind].title if job.kind in PAGES else job.kind.capitalize()]
        if not config.get("matrix"):
            names.append(Path(config.get("model", "")).name)
        if config.get("model") != TOY:
            source = config.get("matrix") or config.get("data") or config.get("corpus") or ""
            names.append(Path(source).name)
    names.append(f"{datetime.fromtimestamp(job.created, UTC):%H:%M:%S} UTC")
    return " · ".join(filter(None, names))


def _status(job: Job) -> str:
    if job.cancel_requested:
        return "Cancelling"
    if job.state == "queued":
        return "Queued"
    if job.seconds_left is None:
        return job.stage
    if job.seconds_left > 90:
        return f"{job.stage}: {job.seconds_left / 60:.0f} min left"
    return f"{job.stage}: {job.seconds_left:.0f} s left"
