"""The Lens page, as navigation, the sidebar, comparisons and reports know it."""

from dashboard.charts import lens
from dashboard.charts.overlays import Overlay
from dashboard.views.lens.inputs import FOLLOW_UPS, FORM
from dashboard.views.page import AnalysisPage, Charts, Tables
from engine.analyses.lens.report import lens_headline
from engine.core.analysis import Deferred

KL_BY_LAYER = Overlay(
    lens_headline,
    x="layer",
    y="kl",
    title="Lens KL to the final output (nats), log-like scale",
    series=("tuned", "logit"),
    caption="The logit lens is the control.",
    spread=True,
)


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
        yield f"Top tokens of the {name} lens", chart


LENS = AnalysisPage(
    kind="lens",
    path="lens",
    title="Lens",
    icon=":material/lens_blur:",
    question="When does the prediction form?",
    answer="The logit lens and a tuned lens decode every layer: how far each is from the final "
    "output, and what it predicts for your prompt.",
    draw=Deferred("dashboard.views.lens.results:draw"),
    form=FORM,
    follow_ups=FOLLOW_UPS,
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"lens": _run_charts, "trajectory": _trajectory_charts},
    overlay=KL_BY_LAYER,
    overview=KL_BY_LAYER,
    pictured=("example-trajectory", "Top tokens of the tuned lens"),
)
