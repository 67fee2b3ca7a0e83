"""The results on the Frontier page."""

from typing import Any

import pandas as pd
import streamlit as st

from dashboard.charts import frontier as charts
from dashboard.views.frontier.inversion import inversion_panel
from dashboard.widgets import url
from dashboard.widgets.figures import figure, figure_grid
from dashboard.widgets.run_page import Run, checks_and_record, opening, remarks
from dashboard.widgets.terms import meaning
from engine.analyses.privacy.report import (
    USEFUL_KL,
    budget_answer,
    frontier_finding,
    sizes_sentence,
)
from engine.core.fields import layer_name

UTILITY = {"kl": "KL", "dppl": "dPPL", "agreement": "Top-1 agreement"}
LEAKAGE = {
    "recovery": "Recovery",
    "informed_recovery": "Informed recovery",
    "margin_fraction": "Margin",
}


def draw(run: Run) -> None:
    _frontier(run)
    remarks(run, sizes_sentence(run.tables["frontier_data"]))
    _subspaces(run)
    inversion_panel(run)
    checks_and_record(run)


def _frontier(run: Run) -> None:
    head, points = st.container(), run.tables["frontier_points"]
    chart, controls = st.columns([7, 3], gap="medium")
    filters = {}
    with controls:
        most_kl = url.number("budget", "Budget: KL below", USEFUL_KL, 0.0, step=0.1)
        cost = url.choice("cost", "Cost", UTILITY)
        st.caption(meaning(cost))
        leak = url.choice("leakage", "Leakage", LEAKAGE)
        st.caption(meaning(leak))
        for column, label in (("layer", "Layers"), ("bits", "Bits"), ("noise", "Noise")):
            name = layer_name if column == "layer" else "{:g}".format
            values = {x: name(x) for x in sorted(set(run.tables["frontier_points"][column]))}
            looks: dict[str, Any] = {"selection_mode": "multi", "help": meaning(column)}
            if kept := url.several(f"only_{column}", label, values, widget=st.pills, **looks):
                points = points[points[column].isin(kept)]
                filters[label] = " ".join(map(name, kept))
    if points.empty:
        with head:
            opening(run, "No release matches these filters: noise is tried only at the most bits.")
        return
    with head:
        filtered = {"frontier_points": points, "frontier_data": run.tables["frontier_data"]}
        opening(run, frontier_finding(filtered, most_kl))
    with chart:
        figure(
            charts.frontier_chart(points, cost, leak, most_kl),
            "Cost against leakage",
            "Each mark is a release, and rings are those that no other beats on both counts; a "
            f"small margin is not privacy while recovery stays high. {meaning('subspace')}",
            run.selection(Cost=UTILITY[cost], Leakage=LEAKAGE[leak], **filters),
        )
    st.info(budget_answer(points, most_kl))


def _subspaces(run: Run) -> None:
    st.subheader("Subspaces, without noise", anchor=False)
    points, ks = run.tables["frontier_points"], run.config["ks"]
    with st.grid(4, min_column_width=150):
        layers = {layer: layer_name(layer) for layer in sorted(set(points["layer"]))}
        layer = url.choice("at_layer", "Layer", layers)
        bits = url.choice("at_bits", "Bits per coordinate", run.config["bits"][::-1])
        words = meaning(url.chosen("utility", UTILITY, "kl"))
        metric = url.choice("utility", "Utility", UTILITY, help=words)
        k = url.choice("at_k", "k of the distributions", ks, ks[len(ks) // 2])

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
    figure_grid(panels, run.selection(Layer=layer_name(layer), Bits=bits))
