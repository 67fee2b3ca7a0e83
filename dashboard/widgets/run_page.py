"""What every analysis page has: the choice of run, its self-checks and its record."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets.exports import export_buttons
from engine.store import folders, queries


@dataclass(frozen=True)
class Run:
    id: str
    tables: Mapping[str, pd.DataFrame]

    @property
    def record(self) -> pd.Series:
        return self.tables["runs"].iloc[0]

    @property
    def config(self) -> dict:
        return json.loads(self.record["config"])

    @property
    def placement(self) -> dict:
        """For its follow-ups."""
        return {name: self.config[name] for name in ("device", "dtype")}


@st.cache_resource(show_spinner=False, max_entries=16)
def load_run(run_id: str, kind: str) -> Run:
    """Finished runs never change, so they are read once."""
    return Run(run_id, queries.run_tables(run_id, kind))


def stored_runs() -> pd.DataFrame:
    runs = queries.list_runs()
    if waiting := folders.waiting():
        st.warning(
            f"{len(waiting)} finished run(s) are safe, and appear once the other program that has "
            "`results.duckdb` open closes it."
        )
    return runs


def run_titles(runs: pd.DataFrame) -> dict[str, str]:
    columns = (runs[name].tolist() for name in ("run_id", "name", "model", "data", "example"))
    return {
        run_id: f"{name or f'{Path(model).name} on {data}'} · {run_id}" + " · example" * example
        for run_id, name, model, data, example in zip(*columns, strict=True)
    }


def choose_run(kind: str) -> Run | None:
    """The page's title and run picker. The URL names the run."""
    view = PAGES[kind]
    heading, picker = st.columns([1, 1], vertical_alignment="bottom")
    heading.title(view.question, anchor=False)
    runs = stored_runs().query("kind == @kind")
    if runs.empty:
        st.info(f"{view.answer} Start a first run in the sidebar; the defaults need no file.")
        return None
    names = run_titles(runs)
    wanted = st.query_params.get("run")
    if wanted and wanted not in names:
        st.warning("The run in this link is not in this store. This is the latest one instead.")
    key = f"run-{kind}"
    st.session_state[key] = wanted if wanted in names else next(iter(names))
    run_id = picker.selectbox(
        "Run",
        names,
        format_func=names.__getitem__,
        key=key,
        on_change=lambda: st.query_params.update(run=st.session_state[key]),
    )
    st.query_params["run"] = run_id
    return load_run(run_id, kind)


def badges(run: Run) -> None:
    checks = run.tables["checks"]
    with st.container(horizontal=True):
        if run.record["example"]:
            st.badge("Example run", icon=":material/school:", color="gray")
        if checks["passed"].all():
            st.badge(f"{len(checks)} self-checks pass", icon=":material/check:", color="green")
        else:
            st.badge("A self-check failed: see below", icon=":material/error:", color="red")


def checks_and_record(run: Run) -> None:
    st.subheader("Self-checks", anchor=False)
    checks = run.tables["checks"]
    shown = {
        "Result": checks["passed"].map({True: "PASS", False: "FAIL"}),
        "Check": checks["name"],
        "Value": checks["value"].map("{:.3g}".format),
        "Meaning": checks["meaning"],
    }
    st.dataframe(pd.DataFrame(shown), hide_index=True)
    st.subheader("Repeat this run", anchor=False)
    st.code(run.record["command"], language=None, wrap_lines=True)
    export_buttons(run.id)
    with st.expander("Settings, weights and versions"):
        fields = ["created", "seconds", "weights", "data_hash", "device", "dtype", "versions"]
        record = run.record[fields].to_dict() | run.config
        st.code("\n".join(f"{name}: {value}" for name, value in record.items()), language=None)
