"""The Overview page: all that the store knows about one model, layer by layer."""

from pathlib import Path

import streamlit as st

from dashboard.charts.overview import CAPTION, overview_chart
from dashboard.views import PAGES
from dashboard.widgets import url
from dashboard.widgets.figures import figure
from dashboard.widgets.run_page import load_run, stored_runs


def page() -> None:
    heading, picker = st.columns([6, 5], vertical_alignment="bottom")
    heading.title("One model, every study", anchor=False)
    runs = stored_runs()
    runs = runs[runs["kind"].isin(list(PAGES)) & (runs["weights"] != "")]
    if runs.empty:
        st.info("No run on a model yet. Start one in the sidebar.")
        return
    names = runs.groupby("weights", sort=False)["model"].first()
    models = {key: f"{Path(name).name} · weights {key[:8]}" for key, name in names.items()}
    if url.get("weights") is None:
        url.update(weights=next(iter(models)))
    with picker:
        weights = url.choice("weights", "Model", models, resets=PAGES)
    runs = runs[runs["weights"] == weights]
    panels, missing = {}, []
    with st.expander("Runs shown"):
        for kind, shown in PAGES.items():
            titles = runs[runs["kind"] == kind].set_index("run_id")["title"].to_dict()
            chosen = url.several(
                kind, shown.title, titles, list(titles)[: shown.overview.usual_runs]
            )
            if chosen:
                panels[shown.overview] = {titles[run]: load_run(run, kind).tables for run in chosen}
            else:
                missing.append(shown.title)
    if panels:
        figure(overview_chart(panels), "Model overview", CAPTION, {"Model": models[weights]})
    if missing:
        st.info(f"Not shown for this model: {', '.join(missing)}. Start those in the sidebar.")


page()
