"""The results on the Frontier page."""

import pandas as pd
import streamlit as st

from dashboard.charts import frontier as charts
from dashboard.views.frontier.inversion import inversion_panel
from dashboard.widgets.figures import figure, figure_grid
from dashboard.widgets.run_page import Run, badges, checks_and_record
from engine.analyses.privacy.report import USEFUL_KL, budget_answer, sizes_sentence
from engine.core.fields import layer_name

UTILITY = {"kl": "KL", "dppl": "dPPL", "agreement": "Top-1 agreement"}
LEAKAGE = {
    "recovery": "Recovery",
    "informed_recovery": "Informed recovery",
    "margin_fraction": "Margin",
}


def draw(run: Run) -> None:
    badges(run)
    st.text("\n".join([sizes_sentence(run.tables["frontier_data"]), *run.tables["notes"]["note"]]))
    _frontier(run.id, run.tables["frontier_points"])
    _subspaces(run)
    inversion_panel(run)
    checks_and_record(run)


def _frontier(key: str, points: pd.DataFrame) -> None:
    st.subheader("The frontier", anchor=False)
    chart, controls = st.columns([3, 1], gap="medium")
    with controls:
        most_kl = st.number_input("Budget: KL below", 0.0, value=USEFUL_KL, step=0.1)
        cost = st.selectbox("Cost", UTILITY, format_func=UTILITY.__getitem__)
        leak = st.selectbox("Leakage", LEAKAGE, format_func=LEAKAGE.__getitem__)
        for column, label in (("layer", "Layers"), ("bits", "Bits"), ("noise", "Noise")):
            values = sorted(set(points[column]))
            name = layer_name if column == "layer" else "{:g}".format
            kept = st.pills(
                label, values, selection_mode="multi", format_func=name, key=f"{column}-{key}"
            )
            points = points[points[column].isin(kept or values)]
    chart.info(budget_answer(points, most_kl))
    with chart:
        figure(
            charts.frontier_chart(points, cost, leak, most_kl),
            "Cost against leakage",
            "Each mark is a release, and rings are those that no other beats on both counts; a "
            "small margin is not privacy while recovery stays high.",
        )


def _subspaces(run: Run) -> None:
    st.subheader("Subspaces, without noise", anchor=False)
    points, config = run.tables["frontier_points"], run.config
    controls = st.columns(4)
    layer = controls[0].selectbox("Layer", sorted(set(points["layer"])), format_func=layer_name)
    bits = controls[1].selectbox("Bits per coordinate", config["bits"][::-1])
    metric = controls[2].selectbox("Utility", UTILITY, format_func=UTILITY.__getitem__)
    k = controls[3].selectbox("k of the distributions", config["ks"], index=len(config["ks"]) // 2)

    def chosen(table: pd.DataFrame) -> pd.DataFrame:
        return table[(table["layer"] == layer) & (table["bits"] == bits) & (table["noise"] == 0)]

    margins = chosen(run.tables["frontier_margins"])
    margins = margins[(margins["k"] == k) | (margins["subspace"] == "full")]
    spectrum = run.tables["frontier_spectrum"]
    panels = [
        (
            charts.against_k(chosen(points), metric),
            "Utility against k",
            "Past the crossover, the top k gradient directions predict better than all the others "
            "together; bands are 95% intervals.",
        ),
        (
            charts.against_k(chosen(points), "margin_fraction"),
            "Margin against k",
            "A subspace that lies on the random band hides no more than any other of its rank.",
        ),
        (
            charts.spectrum_chart(spectrum[spectrum["layer"] == layer]),
            "Gradient energy",
            "The higher the curve is above the random line, the fewer directions move the loss.",
        ),
        (
            charts.margin_distributions(
                margins.merge(run.tables["frontier_prefixes"], on="prefix")
            ),
            f"Margins at k = {k}",
            "A dot is a prefix and a bar the median; point at a dot for its nearest rival token.",
        ),
    ]
    figure_grid(panels)
