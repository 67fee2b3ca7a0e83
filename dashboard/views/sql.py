"""The SQL page."""

from functools import partial

import pandas as pd
import streamlit as st

from dashboard.widgets.messages import problem
from engine.core.errors import InputError
from engine.core.spreadsheet import inert_csv
from engine.store import queries, sandbox

FIRST_QUERY = """SELECT data, label, layer, k, round(f1, 3) AS f1
FROM probe_fits JOIN runs USING (run_id)
WHERE arm = 'probe'
ORDER BY f1 DESC, k
LIMIT 20"""
COLUMNS = """
    SELECT table_name, column_name AS "column", data_type AS type FROM duckdb_columns()
    WHERE NOT internal ORDER BY table_name, column_index
"""


@st.cache_data(show_spinner=False)
def _columns() -> pd.DataFrame:
    return queries.query(COLUMNS).set_index("table_name")


def page() -> None:
    st.title("SQL", anchor=False)
    left, right = st.columns([3, 1], gap="medium")
    with right:
        tables = _columns().index.unique().tolist()
        table = st.selectbox("Table", tables, tables.index("probe_fits"))
        st.dataframe(_columns().loc[[table]], hide_index=True, height="content", row_height=26)
    with left:
        with st.form("query", border=False):
            sql = st.text_area("Query", FIRST_QUERY, height=170)
            if st.form_submit_button("Run query", type="primary"):
                try:
                    st.session_state["answer"] = sandbox.confined_query(sql)
                except InputError as error:
                    st.session_state["answer"] = str(error)
        st.caption(
            "One SELECT in DuckDB's SQL. It can read these tables and nothing else, and is stopped "
            f"after {sandbox.MOST_SECONDS} seconds. Every table has `run_id`."
        )
        answer = st.session_state.get("answer")
        if isinstance(answer, str):
            problem(answer, "The query did not run")
        elif answer:
            _result(*answer)


def _result(rows: pd.DataFrame, more: bool) -> None:
    st.dataframe(rows, hide_index=True)
    with st.container(horizontal=True, vertical_alignment="center"):
        count = f"{len(rows):,} row(s)."
        st.caption(f"The first {count}" if more else count, width="stretch")
        st.download_button("CSV", partial(inert_csv, rows), "query.csv", on_click="ignore")
        parquet = partial(rows.to_parquet, index=False)
        st.download_button("Parquet", parquet, "query.parquet", on_click="ignore")


page()
