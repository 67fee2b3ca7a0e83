"""The Overview page: all that the store knows about one model, layer by layer."""

import streamlit as st

from dashboard.charts.overview import CAPTION, overview_chart
from dashboard.views import PAGES
from dashboard.widgets.figures import figure
from dashboard.widgets.run_page import load_run, run_titles, stored_runs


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
    panels, missing = {}, []
    with st.expander("Runs shown"):
        for kind, shown in PAGES.items():
            options = own.index[own["kind"] == kind].tolist()
            chosen = st.multiselect(
                shown.title, options, options[: shown.overview.usual_runs], titles.__getitem__
            )
            if chosen:
                panels[shown.overview] = {titles[run]: load_run(run, kind).tables for run in chosen}
            else:
                missing.append(shown.title)
    if panels:
        figure(overview_chart(panels), "Model overview", CAPTION)
    if missing:
        st.info(f"Not shown for this model: {', '.join(missing)}. Start those in the sidebar.")


page()
