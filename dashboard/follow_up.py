"""Small runs that a page starts on top of its own run, such as one prompt through a lens."""

import json

import streamlit as st

from dashboard.job_cards import live_progress
from dashboard.messages import problem
from dashboard.run_page import Run, load_run
from engine.config import RunConfig
from engine.jobs import queue
from engine.store import queries

POLL_SECONDS = 0.2


def follow_up(parent: Run, kind: str, asked: RunConfig | None) -> Run | None:
    """The run to show: the one `asked` for once it has ended, else the one shown last."""
    key = f"follow-up-{kind}-{parent.id}"
    sql = "SELECT run_id, config FROM runs WHERE parent_id = ? AND kind = ? ORDER BY created DESC"
    stored = {
        run.run_id: json.loads(run.config)
        for run in queries.query(sql, [parent.id, kind]).itertuples()
    }
    if asked:
        same = (
            run_id for run_id, config in stored.items() if config == asked.model_dump(mode="json")
        )
        st.session_state[key] = next(same, None) or queue.submit(asked).id
    wanted = st.session_state.get(key, "")
    job = next((job for job in queue.watch() if job.id == wanted), None)
    if wanted in stored:
        return load_run(wanted, kind)
    if job and job.state != "cancelled":
        if job.live or not job.message:
            _wait(job.id)
        else:
            problem(job.message)
        return None
    return load_run(next(iter(stored)), kind) if stored else None


@st.fragment(run_every=POLL_SECONDS)
def _wait(job_id: str) -> None:
    job = next((job for job in queue.watch() if job.id == job_id), None)
    if not job or not job.live:
        st.rerun()
    live_progress(job, f"follow-up-{job.id}")
