"""The Lens page, as navigation, the sidebar, comparisons and reports know it."""

import pandas as pd

from dashboard.charts import lens
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, OverviewPanel, Tables
from engine.core.analysis import Deferred


def _run_charts(tables: Tables) -> Charts:
    for metric, title in lens.METRICS.items():
        yield title, lens.layer_chart(tables["lens_layers"], metric)
    if len(tables["lens_curve"]):
        yield "Learning curve", lens.learning_curve(tables["lens_curve"])


def _trajectory_charts(tables: Tables) -> Charts:
    tokens = tables["trajectory_tokens"]
    for name, cells in tables["trajectory_cells"].groupby("lens"):
        last = cells[cells["position"] > cells["position"].max() - lens.TOKENS_SHOWN]
        chart = lens.trajectory_heat_map(last, tokens[tokens["lens"] == name], "probability")
        yield f"Top tokens of the {name} lens", chart.properties(width=900)


def _overlay_rows(tables: Tables) -> pd.DataFrame:
    return tables["lens_layers"].rename(columns={"layer": "x", "kl": "y", "lens": "series"})


LENS = AnalysisPage(
    kind="lens",
    path="lens",
    title="Lens",
    icon=":material/lens_blur:",
    question="When does the prediction form?",
    answer="The logit lens and a tuned lens decode every layer: how far each is from the final "
    "output, and what it predicts for your prompt.",
    draw=Deferred("dashboard.views.lens.results:draw"),
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"lens": _run_charts, "trajectory": _trajectory_charts},
    overlay=Overlay(
        _overlay_rows,
        "Layer",
        "KL to the final output (nats)",
        ("tuned", "logit"),
        False,
        "Layer -1 is the embedding.",
    ),
    overview=OverviewPanel(
        "Lens KL to the final output (nats), square-root scale",
        """
        SELECT run_id, layer, kl AS value, lens = 'logit' AS control, lens AS part
        FROM lens_layers WHERE run_id = ANY(?) AND lens <> 'untrained'
        """,
    ),
)
