"""The Jobs page: all that is running or queued, and how the latest jobs ended."""

import pandas as pd
import streamlit as st

from dashboard.widgets.job_cards import job_cards, job_title
from dashboard.widgets.messages import text_table
from engine.jobs import queue
from engine.jobs.records import KEPT_ENDED_JOBS


def page() -> None:
    st.title("Jobs", anchor=False)
    jobs = queue.watch()
    st.subheader("Running and queued", anchor=False)
    if live := [job for job in reversed(jobs) if job.live]:
        job_cards(live, "jobs")
    else:
        st.caption("None. Jobs from the command line and from Python appear here too.")
    st.subheader("Ended", anchor=False)
    st.caption(f"The latest {KEPT_ENDED_JOBS} are listed. Their results stay on the Runs page.")
    job_cards([job for job in jobs if not job.live], "jobs")
    if jobs:
        with st.expander("The command of each job"):
            rows = [(job_title(job), job.id, job.command()) for job in jobs]
            text_table(pd.DataFrame(rows, columns=["Job", "Id", "Command"]))


page()
