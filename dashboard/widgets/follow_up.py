"""Small runs that a page starts on top of its own run, such as one prompt through a lens."""

from contextlib import suppress

import streamlit as st

from dashboard.widgets.job_cards import live_progress
from dashboard.widgets.messages import problem
from dashboard.widgets.run_page import Run, load_run
from engine.core.config import RunConfig
from engine.core.errors import LayerscopeError
from engine.jobs import queue
from engine.jobs.inputs import inputs_key
from engine.jobs.lineage import pin_parents
from engine.store import queries

POLL_SECONDS = 0.5


def prompt_form(hint: str, action: str) -> str | None:
    """The prompt, when it has just been sent. An empty box stands for the hint."""
    with st.form(action, border=False), st.container(horizontal=True, vertical_alignment="bottom"):
        prompt = st.text_area("Prompt", placeholder=hint, height=68, max_chars=20_000) or hint
        return prompt if st.form_submit_button(action, type="primary") else None


def follow_up(parent: Run, kind: str, asked: RunConfig | None) -> Run | None:
    """The run to show: the one `asked` for once it has ended, else the one shown last."""
    key = f"follow-up-{kind}-{parent.id}"
    stored = queries.follow_ups(parent.id, [kind])
    if asked:
        st.session_state[key] = _stored_already(asked) or queue.submit(asked).id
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


def _stored_already(config: RunConfig) -> str | None:
    with suppress(LayerscopeError, OSError):  # The job will fail with that, and show it.
        return queries.runs_by_inputs().get(inputs_key(pin_parents(config, queries.stored_run)))
    return None


@st.fragment(run_every=POLL_SECONDS)
def _wait(job_id: str) -> None:
    job = next((job for job in queue.watch() if job.id == job_id), None)
    if not job or not job.live:
        st.rerun()
    live_progress(job, f"follow-up-{job.id}")
