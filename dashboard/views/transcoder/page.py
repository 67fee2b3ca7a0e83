"""The Transcoder page, as navigation, the sidebar, comparisons and reports know it."""

from dashboard.charts import graph, transcoder
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, Tables
from dashboard.views.transcoder.inputs import FOLLOW_UPS, FORM
from engine.analyses.transcoder.report import clt_headline, own_threshold
from engine.core.analysis import Deferred
from engine.store import queries


def _run_charts(tables: Tables) -> Charts:
    yield from transcoder.main_charts(tables, own_threshold(tables)).items()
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
    yield "Attribution graph", chart


TRANSCODER = AnalysisPage(
    kind="clt",
    path="transcoder",
    title="Transcoder",
    icon=":material/account_tree:",
    question="Which features drive predictions?",
    answer="A cross-layer transcoder splits the MLPs into sparse features: which move the loss, "
    "which only record the input, and how they build one prompt's answer.",
    draw=Deferred("dashboard.views.transcoder.results:draw"),
    form=FORM,
    follow_ups=FOLLOW_UPS,
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"clt": _run_charts, "graph": _graph_charts},
    overlay=Overlay(
        clt_headline,
        x="layer",
        y="nmse",
        title="Normalised MSE on held-out text",
        series=("transcoder", "mean"),
        caption="Errors compare only at equal numbers of active features.",
    ),
    overview=Overlay(
        clt_headline,
        x="layer",
        y="backbone",
        title="Backbone share of the measured features, at each run's threshold",
        series=("transcoder",),
    ),
    pictured=("example-graph", "Attribution graph"),
)
