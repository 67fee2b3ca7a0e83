"""Home: what Layerscope answers, live jobs and recent runs."""

from pathlib import Path

import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets.navigation import open_run, page_of
from dashboard.widgets.run_page import stored_runs

RECENT_RUNS = 10
WIDTHS = [1.1, 2, 2, 2, 1, 1.7, 1]

st.title("Layerscope", anchor=False)
st.write("Questions about a language model's hidden states, each answered against a control.")
for column, (kind, view) in zip(st.columns(max(2, len(PAGES))), PAGES.items(), strict=False):
    with column.container(border=True, height="stretch"):
        st.subheader(view.question, anchor=False)
        st.write(view.answer)
        st.page_link(page_of(kind))

st.header("Recent runs", anchor=False)
runs = stored_runs()
runs = runs[runs["kind"].isin(list(PAGES))]
if runs.empty:
    st.info("No runs yet. Press **Start run** in the sidebar: the defaults need no file.")
else:
    titles = ("Analysis", "Model", "Text", "Ended (UTC)", "Took", "Self-checks", "")
    for column, title in zip(st.columns(WIDTHS), titles, strict=True):
        column.caption(title)
for run in runs.head(RECENT_RUNS).itertuples():
    *cells, status, action = st.columns(WIDTHS, vertical_alignment="center")
    ended = f"{run.created:%Y-%m-%d %H:%M}"
    texts = (
        PAGES[run.kind].title,
        Path(run.model).name,
        run.name or run.data,
        ended,
        f"{run.seconds:,.0f} s",
    )
    for cell, text in zip(cells, texts, strict=True):
        cell.text(text)
    verdict = ":red-badge[FAIL]" if run.failed_checks else ":green-badge[PASS]"
    status.markdown(verdict + " :gray-badge[Example]" * run.example)
    if action.button("Open", key=f"recent-{run.run_id}"):
        open_run(run.kind, run.run_id)
if len(runs) > RECENT_RUNS:
    st.caption(f"The latest {RECENT_RUNS} of {len(runs):,}. The Runs page lists them all.")
