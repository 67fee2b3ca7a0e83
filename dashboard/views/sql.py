"""The SQL page."""

from functools import partial

import pandas as pd
import streamlit as st

from dashboard.widgets import url
from dashboard.widgets.controls import pressed
from dashboard.widgets.downloads import download_button
from dashboard.widgets.messages import problem, text_table
from dashboard.widgets.terms import meaning
from engine.core.errors import InputError
from engine.core.spreadsheet import inert_csv
from engine.store import sandbox, schema

FIRST_QUERY = """SELECT data, label, layer, k, round(f1, 3) AS f1
FROM probe_fits JOIN runs USING (run_id)
WHERE arm = 'probe'
ORDER BY f1 DESC, k
LIMIT 20"""


def page() -> None:
    st.title("SQL", anchor=False)
    sql = url.text("query", "Query", FIRST_QUERY, st.text_area, resets=["answered"], height=150)
    with st.container(horizontal=True, vertical_alignment="center"):
        asked = pressed("Run query", "run-query", type="primary")
        st.caption(
            "One SELECT in DuckDB's SQL. It can read the tables below and nothing else, and is "
            f"stopped after {sandbox.MOST_SECONDS} seconds.",
            width="stretch",
        )
    if asked:
        url.update(answered="yes")
        st.session_state.pop("answer", None)
    with st.container():
        if url.get("answered"):
            _show_answer(sql)
    _columns()


def _show_answer(sql: str) -> None:
    """The answer is kept with its query, so that another query never shows it."""
    answered, answer = st.session_state.get("answer", (None, None))
    if answered != sql:
        try:
            answer = sandbox.confined_query(sql)
        except InputError as error:
            answer = str(error)
        st.session_state["answer"] = (sql, answer)
    if isinstance(answer, str):
        problem(answer, "The query did not run")
        return
    rows, more = answer
    with st.container(horizontal=True, vertical_alignment="center"):
        count = f"{len(rows):,} row(s)."
        st.caption(f"The first {count}" if more else count, width="stretch")
        download_button("CSV", partial(inert_csv, rows), "query.csv", "text/csv")
        parquet = partial(rows.to_parquet, index=False)
        download_button("Parquet", parquet, "query.parquet", "application/vnd.apache.parquet")
    st.dataframe(rows, hide_index=True)


def _columns() -> None:
    st.subheader("What the tables hold", anchor=False)
    table = url.choice("table", "Table", sorted(schema.TABLES), "probe_fits", width=320)
    columns = schema.columns_of(table).items()
    rows = [(name, kind, meaning(name, table)) for name, (kind, _) in columns]
    text_table(pd.DataFrame(rows, columns=["Column", "Type", "Meaning"]))


page()
