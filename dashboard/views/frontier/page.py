"""The Frontier page, as navigation, the sidebar, comparisons and reports know it."""

import pandas as pd

from dashboard.charts import frontier
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, OverviewPanel, Tables
from engine.analyses.privacy.report import USEFUL_KL
from engine.core.analysis import Deferred
from engine.core.fields import layer_name


def _run_charts(tables: Tables) -> Charts:
    points, spectrum = tables["frontier_points"], tables["frontier_spectrum"]
    yield "The frontier", frontier.frontier_chart(points, "kl", "recovery", USEFUL_KL)
    quiet = "noise == 0 and bits == bits.max()"
    margins = (
        tables["frontier_margins"].query(quiet).merge(tables["frontier_prefixes"], on="prefix")
    )
    for layer, own in points.query(quiet).groupby("layer"):
        where, k = f"layer {layer_name(layer)}", own["k"].min()
        yield f"Utility against k, {where}", frontier.against_k(own, "kl")
        yield f"Margin against k, {where}", frontier.against_k(own, "margin_fraction")
        yield (
            f"Gradient energy, {where}",
            frontier.spectrum_chart(spectrum[spectrum["layer"] == layer]),
        )
        some = margins[(margins["layer"] == layer) & margins["k"].isin([k, own["k"].max()])]
        some = some[(some["k"] == k) | (some["subspace"] == "full")]
        yield f"Margins at k = {k}, {where}", frontier.margin_distributions(some)


def _inversion_charts(tables: Tables) -> Charts:
    chart = frontier.recovered_tokens(tables["inversion_tokens"])
    yield "The recovered tokens", chart.properties(width=900)


def _overlay_rows(tables: Tables) -> pd.DataFrame:
    points = tables["frontier_points"].query(
        "noise == 0 and bits == bits.max() and layer == layer.min()"
    )
    medians = points.groupby(["subspace", "k"])["kl"].median()
    return medians.rename_axis(["series", "x"]).reset_index(name="y")


FRONTIER = AnalysisPage(
    kind="frontier",
    path="frontier",
    title="Frontier",
    icon=":material/shield:",
    question="What does a state give away?",
    answer="Project, quantise or blur a hidden state before it is released: what that costs in "
    "predictions, and whether the prompt can still be recovered.",
    draw=Deferred("dashboard.views.frontier.results:draw"),
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"frontier": _run_charts, "invert": _inversion_charts},
    overlay=Overlay(
        _overlay_rows,
        "k (directions), log scale",
        "KL to the intact model (nats)",
        ("behavior", "random"),
        True,
        "Each run's first layer, at its most bits and without noise.",
    ),
    overview=OverviewPanel(
        "Median margin (L2): the full state, and the widest behavior and random subspaces",
        """
        WITH quiet AS (
            FROM frontier_points
            WHERE run_id = ANY(?) AND noise = 0 AND subspace IN ('full', 'behavior', 'random')
            QUALIFY (k, bits) = max((k, bits)) OVER (PARTITION BY run_id, subspace)
        )
        SELECT run_id, layer, median(margin_median) AS value, subspace = 'random' AS control,
            subspace AS part
        FROM quiet GROUP BY run_id, layer, subspace
        """,
    ),
)
