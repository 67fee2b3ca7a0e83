"""What every analysis page has: the choice of run, its self-checks and its record."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd
import streamlit as st

from dashboard.views import PAGES
from dashboard.widgets import url
from dashboard.widgets.exports import export_buttons
from dashboard.widgets.messages import finding, text_table
from dashboard.widgets.names import run_titles
from engine.store import folders, queries


@dataclass(frozen=True)
class Run:
    id: str
    tables: Mapping[str, pd.DataFrame]
    title: str = ""

    @property
    def record(self) -> pd.Series:
        return self.tables["runs"].iloc[0]

    @property
    def config(self) -> dict:
        return json.loads(self.record["config"])

    def selection(self, **choices: object) -> dict[str, str]:
        """What a saved figure says that it shows."""
        return {"Run": self.title} | {name: str(value) for name, value in choices.items()}


@st.cache_resource(show_spinner=False, max_entries=16)
def load_run(run_id: str, kind: str) -> Run:
    """Finished runs never change, so they are read once."""
    return Run(run_id, queries.run_tables(run_id, kind))


def stored_runs() -> pd.DataFrame:
    """Every run, with the `title` by which the pages call it."""
    runs = queries.list_runs()
    return runs.assign(title=run_titles(runs))


def waiting_notice() -> None:
    if waiting := folders.waiting():
        st.warning(
            f"{len(waiting)} finished run(s) are safe, and appear once the other program that has "
            "`results.duckdb` open closes it."
        )


def run_options(runs: pd.DataFrame) -> dict[str, str]:
    """Runs as a select box offers them, by id. Typing the id finds one too."""
    pairs = zip(runs["run_id"].tolist(), runs["title"].tolist(), strict=True)
    return {run_id: f"{title} · {run_id}" for run_id, title in pairs}


def choose_run(kind: str) -> Run | None:
    """The page's title and run picker. The URL names the run."""
    page = PAGES[kind]
    heading, picker = st.columns([6, 5], vertical_alignment="center")
    heading.title(page.question, anchor=False)
    notice = st.container()
    runs = stored_runs().query("kind == @kind")
    if runs.empty:
        st.info(f"{page.answer} Start a first run in the sidebar; the defaults need no file.")
        return None
    options = run_options(runs)
    if url.get("run") is None:
        url.update(run=next(iter(options)))
    elif url.get("run") not in options:
        notice.warning("The run in this link is not in this store. This is the latest one instead.")
    others = [name for name in url.names() if name not in ("run", "tab")]
    with picker:
        run_id = url.choice("run", "Run", options, resets=others, label_visibility="collapsed")
    return replace(load_run(run_id, kind), title=runs.set_index("run_id").at[run_id, "title"])


def opening(run: Run, sentence: str) -> None:
    """A run's finding, and whether its self-checks pass."""
    finding(sentence)
    checks = run.tables["checks"]
    with st.container(horizontal=True):
        if run.record["example"]:
            st.badge("Example run", icon=":material/school:", color="gray")
        if checks["passed"].all():
            st.badge(f"{len(checks)} self-checks pass", icon=":material/check:", color="green")
        else:
            st.badge("A self-check failed: see below", icon=":material/error:", color="red")


def tiles(values: Sequence[tuple[str, str, str | None, str]]) -> None:
    """A row of figures. Each has a title, a value, a remark beside it or None, and a meaning."""
    for column, (title, value, remark, meaning) in zip(
        st.columns(len(values)), values, strict=True
    ):
        column.metric(
            title,
            value,
            remark,
            delta_color="off",
            delta_arrow="off",
            help=meaning,
            border=True,
            height="stretch",
        )


def remarks(run: Run, *sentences: str) -> None:
    """Some sentences on a run's input, and then the run's own notes."""
    if lines := [*sentences, *run.tables["notes"]["note"]]:
        st.text("\n".join(lines))


def checks_and_record(run: Run) -> None:
    st.subheader("Self-checks", anchor=False)
    checks = run.tables["checks"]
    shown = {
        "Result": checks["passed"].map({True: "PASS", False: "FAIL"}),
        "Check": checks["name"],
        "Value": checks["value"],
        "Meaning": checks["meaning"],
    }
    text_table(pd.DataFrame(shown))
    st.subheader("Repeat this run", anchor=False)
    st.code(run.record["command"], language=None, wrap_lines=True)
    export_buttons(run.id)
    with st.expander("Settings, weights and versions"):
        fields = ["created", "seconds", "weights", "data_hash", "device", "dtype", "versions"]
        record = run.record[fields].to_dict() | run.config
        lines = "\n".join(f"{name}: {value}" for name, value in record.items())
        st.code(lines, language=None, wrap_lines=True)
