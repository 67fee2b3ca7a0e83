"""The Runs page: find, name, compare, repeat, export and delete."""

from pathlib import Path

import pandas as pd
import streamlit as st

from dashboard.charts.overlays import overlay_chart
from dashboard.charts.style import PALETTE
from dashboard.sidebar.new_run import start_from
from dashboard.views import PAGES
from dashboard.widgets.exports import export_buttons
from dashboard.widgets.figures import figure
from dashboard.widgets.messages import problem
from dashboard.widgets.navigation import open_run
from dashboard.widgets.run_page import load_run, stored_runs
from engine.core.errors import LayerscopeError
from engine.jobs import deletion
from engine.store import archive, editing, queries
from engine.store.comparison import differences, incomparable

SEARCHED = ["run_id", "name", "note", "model", "data"]


def page() -> None:
    with st.container(horizontal=True, vertical_alignment="center"):
        st.title("Runs", anchor=False)
        with st.popover("Import", icon=":material/upload:"):
            _import()
    runs = stored_runs()
    # A follow-up is listed only where no page of a stored run shows it.
    runs = runs[runs["kind"].isin(list(PAGES)) | ~runs["parent_id"].isin(runs["run_id"])]
    controls = st.columns([3, 2, 2])
    text = controls[0].text_input("Search", placeholder="Name, note, model, data or id").casefold()
    kinds = controls[1].multiselect("Kind", runs["kind"].unique(), placeholder="All")
    models = controls[2].multiselect("Model", runs["model"].unique(), placeholder="All")
    for column, wanted in (("kind", kinds), ("model", models)):
        runs = runs[runs[column].isin(wanted)] if wanted else runs
    if text and len(runs):
        joined = runs[SEARCHED].agg(" ".join, axis=1)
        runs = runs[joined.str.casefold().str.contains(text, regex=False)]
    table = runs[["name", "kind", "model", "data", "created", "seconds", "run_id", "note"]].assign(
        model=[Path(model).name for model in runs["model"]],
        seconds=runs["seconds"].round(),
        checks=["FAIL" if failed else "PASS" for failed in runs["failed_checks"]],
    )
    picked = st.dataframe(
        table,
        hide_index=True,
        on_select="rerun",
        key=f"runs-{hash(tuple(runs['run_id']))}",  # A selection must not pass to other rows.
        column_config={
            "created": st.column_config.DatetimeColumn("ended (UTC)", format="YYYY-MM-DD HH:mm")
        },
    )["selection"]["rows"]
    if len(picked) > 1:
        _compare(runs.iloc[picked])
    elif picked or len(runs) == 1:
        _one(runs.iloc[picked[0] if picked else 0])
    else:
        st.caption(f"{len(runs):,} runs. Tick one to work with it, or several to compare them.")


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
    left, right = st.columns(2, gap="medium")
    with left.form(f"annotate-{run_id}"):
        name, note = st.text_input("Name", run["name"]), st.text_area("Note", run["note"])
        if st.form_submit_button("Save name and note"):
            try:
                editing.annotate(run_id, name, note)
            except LayerscopeError as error:
                problem(str(error), "Not saved")
            else:
                st.rerun()
    with right:
        st.code(run["command"], language=None, wrap_lines=True)
        with st.container(horizontal=True):
            if kind in PAGES:
                if st.button("Open", type="primary"):
                    open_run(kind, run_id)
                words = "Fills the sidebar's form with this run's settings."
                st.button("Rerun with changes", on_click=_rerun, args=(run_id,), help=words)
            if st.button("Delete", icon=":material/delete:"):
                _confirm_deletion(run_id)
        export_buttons(run_id)


def _rerun(run_id: str) -> None:
    """Fill the form with a run's settings. Those that it chose for itself are left open again."""
    manifest = queries.load_run(run_id).manifest
    settings = manifest["config"].items()
    asked = {name: value for name, value in settings if name not in manifest.get("automatic", ())}
    start_from(manifest["kind"], asked)


@st.dialog("Delete this run?")
def _confirm_deletion(run_id: str) -> None:
    others = queries.follow_ups(run_id)
    doomed = f"{run_id} and its {len(others)} follow-up(s)" if others else run_id
    st.text(f"{doomed} will be gone for good, with any upload that no other run uses.")
    if st.button("Delete for good", type="primary"):
        try:
            deletion.delete(run_id)
        except (LayerscopeError, OSError) as error:
            problem(str(error), "Not deleted")
        else:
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
    names = [f"{x.name} · {x.run_id}".removeprefix(" · ") for x in runs.itertuples()]
    tables = [load_run(run_id, kind).tables for run_id in runs["run_id"]]
    left, right = st.columns([3, 2], gap="medium")
    with left:
        figure(
            overlay_chart(PAGES[kind].overlay, dict(zip(names, tables, strict=True))),
            "Overlay",
            PAGES[kind].overlay.caption,
        )
    right.markdown("**Settings that differ**")
    if (table := differences(runs)).empty:
        right.caption("None.")
    else:
        right.dataframe(table)


page()
