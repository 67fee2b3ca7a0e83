"""The Runs page: find, name, compare, repeat, export and delete."""

from pathlib import Path

import pandas as pd
import streamlit as st

from dashboard.charts.overlays import KEY, overlay_chart
from dashboard.charts.style import PALETTE
from dashboard.sidebar.new_run import start_from
from dashboard.views import PAGES
from dashboard.widgets import drafts, url
from dashboard.widgets.controls import pressed
from dashboard.widgets.exports import export_buttons
from dashboard.widgets.figures import figure
from dashboard.widgets.messages import problem, text_table
from dashboard.widgets.navigation import open_run
from dashboard.widgets.run_page import load_run, stored_runs
from engine.core.errors import LayerscopeError
from engine.jobs import deletion
from engine.store import archive, editing, queries
from engine.store.comparison import differences, incomparable

ROWS_IN_VIEW = 7
TABLE_HEIGHT = 280  # Leaves what a tick opens in view on a laptop.
SEARCHED = ["run_id", "title", "note", "model", "data", "kind"]
HEADINGS = {
    "title": st.column_config.TextColumn("Run", width=345),
    "kind": st.column_config.TextColumn("Kind", width=70),
    "model": "Model",
    "created": st.column_config.DatetimeColumn("Ended (UTC)", format="YYYY-MM-DD HH:mm", width=125),
    "checks": st.column_config.TextColumn("Checks", width=65),
    "note": "Note",
}


def page() -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Runs", anchor=False)
        with st.popover("Import", icon=":material/upload:"):
            _import()
    runs = stored_runs()
    # A follow-up is listed only where no page of a stored run shows it.
    runs = _filtered(runs[runs["kind"].isin(list(PAGES)) | ~runs["parent_id"].isin(runs["run_id"])])
    table = runs.assign(
        model=[Path(model).name for model in runs["model"]],
        checks=["FAIL" if failed else "PASS" for failed in runs["failed_checks"]],
    )
    if len(runs) == 1:  # Ticked, so that it stays open when a new run matches too.
        url.update(runs=runs["run_id"].tolist())
    ticked = url.rows(
        "runs",
        table[list(HEADINGS)],
        runs["run_id"].tolist(),
        height=TABLE_HEIGHT if len(runs) > ROWS_IN_VIEW else "content",
        column_config=HEADINGS,
    )
    if len(ticked) > 1:
        _compare(runs.iloc[ticked])
    elif ticked:
        _one(runs.iloc[ticked[0]])
    else:
        st.caption(f"{len(runs):,} runs. Tick one to work with it, or several to compare them.")


def _filtered(runs: pd.DataFrame) -> pd.DataFrame:
    """The runs of the chosen kinds and models that have every word of the search."""
    columns = st.columns([3, 2, 2])
    with columns[0]:
        hint = "Name, note, model, data or id"
        words = url.text("search", "Search", resets=["runs"], placeholder=hint).casefold().split()
    keep = pd.Series(True, runs.index)
    for place, name in zip(columns[1:], ("kind", "model"), strict=True):
        with place:
            wanted = url.several(name, name.capitalize(), runs[name].unique(), placeholder="All")
        if wanted:
            keep &= runs[name].isin(wanted)
    if words:
        texts = runs[SEARCHED[0]].str.cat(runs[SEARCHED[1:]], sep=" ").str.casefold()
        for word in words:
            keep &= texts.str.contains(word, regex=False)
    return runs[keep]


def _import() -> None:
    upload = st.file_uploader("A run archive", type=".zip")
    if upload is None:
        return
    file_id, sentences = st.session_state.get("imported", (None, []))
    if file_id != upload.file_id:
        try:
            sentences = [each.sentence for each in archive.import_archive(upload).values()]
        except (LayerscopeError, OSError) as error:
            problem(str(error), "Not imported")
            return
        st.session_state["imported"] = (upload.file_id, sentences)
        st.rerun()
    st.success("Its runs are in the list.")
    st.text("\n".join(sentences))


def _one(run: pd.Series) -> None:
    run_id, kind = run["run_id"], run["kind"]
    with st.container(horizontal=True):
        if kind in PAGES:
            if st.button("Open", type="primary"):
                open_run(kind, run_id)
            words = "Fills the sidebar's form with this run's settings."
            st.button("Rerun with changes", on_click=start_from, args=(run_id,), help=words)
        if st.button("Delete", icon=":material/delete:"):
            _confirm_deletion(run_id, run["title"])
        export_buttons(run_id)
    left, right = st.columns(2, gap="medium")
    with left:
        _annotate(run)
    right.text(f"{run['title']}\n{run_id}, which took {run['seconds']:,.0f} s")
    right.code(run["command"], language=None, wrap_lines=True)


def _annotate(run: pd.Series) -> None:
    name_draft, note_draft = f"name-{run['run_id']}", f"note-{run['run_id']}"
    name = drafts.text(name_draft, "Name", run["name"]).strip()
    note = drafts.text(note_draft, "Note", run["note"], st.text_area)
    with st.container(horizontal=True, vertical_alignment="center"):
        save = pressed("Save name and note", f"annotate-{run['run_id']}")
        if (name, note) != (run["name"], run["note"]):
            st.caption("Not saved yet.")
    if save:
        try:
            editing.annotate(run["run_id"], name, note)
        except LayerscopeError as error:
            problem(str(error), "Not saved")
        else:
            drafts.discard(name_draft)
            drafts.discard(note_draft)
            st.toast("Saved.")
            st.rerun()


@st.dialog("Delete this run?")
def _confirm_deletion(run_id: str, title: str) -> None:
    doomed = f"“{title}” ({run_id})"
    if others := queries.follow_ups(run_id):
        doomed += f" and its {len(others)} follow-up(s)"
    st.text(f"{doomed} will be gone for good, with any upload that no other run uses.")
    if st.button("Delete for good", type="primary"):
        try:
            deletion.delete(run_id)
        except (LayerscopeError, OSError) as error:
            problem(str(error), "Not deleted")
        else:
            url.update(runs=None)
            st.rerun()


def _compare(runs: pd.DataFrame) -> None:
    kind = runs["kind"].iloc[0]
    if runs["kind"].nunique() > 1 or kind not in PAGES or len(runs) > len(PALETTE):
        st.info(f"To overlay runs, tick up to {len(PALETTE)} of one kind of study.")
        return
    if reasons := incomparable(runs):
        st.warning(
            f"These runs differ in {', '.join(reasons)}: their numbers measure different things."
        )
    titles = runs.set_index("run_id")["title"].to_dict()
    tables = {title: load_run(run_id, kind).tables for run_id, title in titles.items()}
    overlay = PAGES[kind].overlay
    selection = {"Runs": "; ".join(tables)}
    figure(overlay_chart(overlay, tables), "Overlay", f"{overlay.caption} {KEY}", selection)
    st.markdown("**Settings that differ**")
    if (table := differences(runs)).empty:
        st.caption("None.")
    else:
        text_table(table.rename(columns=titles).reset_index(allow_duplicates=True))


page()
