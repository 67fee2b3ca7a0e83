"""The Transcoder page, as navigation, the sidebar, comparisons and reports know it."""

import json

import pandas as pd

from dashboard.charts import graph, transcoder
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, OverviewPanel, Tables
from engine.core.analysis import Deferred
from engine.store import queries


def _run_charts(tables: Tables) -> Charts:
    threshold = json.loads(tables["runs"]["config"].item())["threshold"]
    yield from transcoder.main_charts(tables, threshold).items()
    yield "Replacing one MLP", transcoder.replacement_chart(tables["clt_replacements"])
    yield (
        "Hamming distances",
        transcoder.hamming_chart(transcoder.of_scope(tables["clt_pairs"], "layer")),
    )
    if len(tables["clt_curve"]):
        yield "Learning curve", transcoder.learning_curve(tables["clt_curve"])


def _graph_charts(tables: Tables) -> Charts:
    sql = "SELECT layer, feature, class FROM clt_features WHERE run_id = ?"
    features = queries.query(sql, [tables["runs"]["parent_id"].item()])
    chart = graph.graph_chart(
        graph.classed_nodes(tables["graph_nodes"], features), tables["graph_edges"]
    )
    yield "Attribution graph", chart.properties(width=1000)


def _overlay_rows(tables: Tables) -> pd.DataFrame:
    own = tables["clt_layers"].rename(columns={"layer": "x", "nmse": "y"})
    return pd.concat([own.assign(series="transcoder"), own.assign(series="mean", y=1.0)])


TRANSCODER = AnalysisPage(
    kind="clt",
    path="transcoder",
    title="Transcoder",
    icon=":material/account_tree:",
    question="Which features drive predictions?",
    answer="A cross-layer transcoder splits the MLPs into sparse features: which move the loss, "
    "which only record the input, and how they build one prompt's answer.",
    draw=Deferred("dashboard.views.transcoder.results:draw"),
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"clt": _run_charts, "graph": _graph_charts},
    overlay=Overlay(
        _overlay_rows,
        "Layer",
        "Normalised MSE on held-out text",
        ("transcoder", "mean"),
        False,
        "Errors compare only at equal numbers of active features.",
    ),
    overview=OverviewPanel(
        "Backbone share of the measured features, at each run's threshold",
        """
        SELECT run_id, layer, avg((class = 'backbone')::INT) AS value, false AS control,
            'backbone' AS part
        FROM clt_features WHERE run_id = ANY(?) AND class IN ('backbone', 'scaffold')
        GROUP BY run_id, layer
        """,
    ),
)
