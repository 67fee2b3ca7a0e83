"""Home: the way to a first result, what each analysis gives, and recent runs."""

import pandas as pd
import streamlit as st

from dashboard.sidebar.new_run import choose_analysis
from dashboard.views import PAGES
from dashboard.widgets.navigation import open_run, page_of, tool_page
from dashboard.widgets.run_page import stored_runs

RECENT_RUNS = 8
STEPS = {
    "Choose a model": "In the sidebar, keep `gpt2`, or give any hub name or folder of your own.",
    "Bring some text": "Keep the bundled set, or upload a table with a text and a label column.",
    "Press Start run": "It shows its progress there, and then a button that opens your result.",
}


def first_steps() -> None:
    with st.container(border=True):
        for number, (column, step) in enumerate(zip(st.columns(len(STEPS)), STEPS, strict=True), 1):
            column.markdown(f"**{number}. {step}**  \n{STEPS[step]}")


def analysis_cards() -> None:
    """Each analysis with a picture of its example, a link to its page, and a way to start one."""
    pages = list(PAGES.values())
    for first in range(0, len(pages), 2):
        for column, page in zip(st.columns(2), pages[first : first + 2], strict=False):
            with column.container(border=True, height="stretch", gap="xsmall"):
                picture, words = st.columns([2, 3])
                picture.image(page.picture, width="stretch", alt=f"{page.title}: an example")
                words.markdown(f"**{page.question}**")
                words.caption(page.answer)
                with st.container(horizontal=True, vertical_alignment="center"):
                    st.page_link(page_of(page.kind))
                    st.button(
                        "Set up your own",
                        key=f"set-up-{page.kind}",
                        type="tertiary",
                        icon=":material/arrow_back:",
                        on_click=set_up,
                        args=(page.kind,),
                    )


def set_up(kind: str) -> None:
    choose_analysis(kind)
    st.toast(f"The sidebar has the form for {PAGES[kind].title}. Its defaults need no file.")


def recent_runs(runs: pd.DataFrame) -> None:
    st.header("Recent runs", anchor=False)
    for run in runs.head(RECENT_RUNS).itertuples():
        kind, title, ended, status, action = st.columns(
            [3, 9, 5, 4, 2.5], vertical_alignment="center"
        )
        kind.text(PAGES[run.kind].title)
        title.text(run.title)
        ended.text(f"{run.created:%Y-%m-%d %H:%M} UTC")
        if run.failed_checks:
            status.badge("A check failed", color="red")
        elif run.example:
            status.badge("Example", color="gray")
        else:
            status.badge("Checks pass", color="green")
        if action.button("Open", key=f"recent-{run.run_id}"):
            open_run(run.kind, run.run_id)
    if len(runs) > RECENT_RUNS:
        st.page_link(tool_page("Runs"), label=f"All {len(runs):,} runs")


def page() -> None:
    runs = stored_runs()
    runs = runs[runs["kind"].isin(list(PAGES))]
    with st.container(horizontal=True, vertical_alignment="bottom"):
        st.title("Layerscope", anchor=False, width="content")
        st.write("Questions about a language model's hidden states, each against a control.")
    if runs["example"].all():
        first_steps()
    analysis_cards()
    if len(runs):
        recent_runs(runs)


page()
