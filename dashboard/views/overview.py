"""The Overview page: all that the store knows about one model, layer by layer."""

import pandas as pd
import streamlit as st

from dashboard.charts.overview import overview_chart
from dashboard.views import PAGES
from dashboard.widgets.figures import figure
from dashboard.widgets.run_page import run_titles, stored_runs
from engine.store import queries


@st.cache_data(show_spinner=False, max_entries=40)
def _rows(kind: str, run_ids: list[str]) -> pd.DataFrame:
    return queries.query(PAGES[kind].overview.sql, [run_ids]).sort_values(
        ["run_id", "part", "layer"]
    )


def page() -> None:
    heading, picker = st.columns(2, vertical_alignment="bottom")
    heading.title("One model, every study", anchor=False)
    runs = stored_runs()
    runs = runs[runs["kind"].isin(list(PAGES)) & (runs["weights"] != "")]
    if runs.empty:
        st.info("No run on a model yet. Start one in the sidebar.")
        return
    models = {
        w: f"{name} · weights {w[:8]}"
        for w, name in runs.groupby("weights", sort=False)["model"].first().items()
    }
    runs = runs[
        runs["weights"] == picker.selectbox("Model", models, format_func=models.__getitem__)
    ]
    titles, own = run_titles(runs), runs.set_index("run_id")
    short = own["name"].where(own["name"] != "", own["data"].str[:24])
    panels, missing = {}, []
    with st.expander("Runs shown"):
        for kind, shown in PAGES.items():
            options = own.index[own["kind"] == kind].tolist()
            chosen = st.multiselect(
                shown.title, options, options[: shown.overview.usual_runs], titles.__getitem__
            )
            if chosen and len(rows := _rows(kind, chosen)):
                names = short[chosen].mask(
                    short[chosen].duplicated(keep=False), pd.Series(chosen, chosen)
                )
                prefix = rows["run_id"].map(names) + ": " if len(chosen) > 1 else ""
                panels[shown.overview.title] = rows.assign(series=prefix + rows["part"])
            else:
                missing.append(shown.title)
    if panels:
        caption = "Layer l is the output of block l. Dashed lines are controls."
        figure(overview_chart(panels), "Model overview", caption, width="content")
    if missing:
        st.info(f"Not shown for this model: {', '.join(missing)}. Start those in the sidebar.")


page()
