"""The Frontier page, as navigation, the sidebar, comparisons and reports know it."""

from dashboard.charts import frontier
from dashboard.charts.overlays import Overlay
from dashboard.views.frontier.inputs import FOLLOW_UPS, FORM
from dashboard.views.page import AnalysisPage, Charts, Tables
from engine.analyses.privacy.report import USEFUL_KL, frontier_headline
from engine.core.analysis import Deferred
from engine.core.fields import layer_name


def _run_charts(tables: Tables) -> Charts:
    yield (
        "The frontier",
        frontier.frontier_chart(tables["frontier_points"], "kl", "recovery", USEFUL_KL),
    )
    spectrum = tables["frontier_spectrum"]
    for layer, own in frontier_headline(tables).groupby("layer"):
        where = f"layer {layer_name(layer)}"
        yield f"Utility against k, {where}", frontier.against_k(own, "kl")
        yield f"Margin against k, {where}", frontier.against_k(own, "margin_fraction")
        energy = frontier.spectrum_chart(spectrum[spectrum["layer"] == layer])
        yield f"Gradient energy, {where}", energy
        k = own["k"].min()
        shown = own[(own["k"] == k) | (own["subspace"] == "full")]
        margins = tables["frontier_margins"].merge(
            shown[["layer", "bits", "noise", "subspace", "k"]]
        )
        margins = margins.merge(tables["frontier_prefixes"], on="prefix")
        yield f"Margins at k = {k}, {where}", frontier.margin_distributions(margins)


def _inversion_charts(tables: Tables) -> Charts:
    yield "The recovered tokens", frontier.recovered_tokens(tables["inversion_tokens"])


FRONTIER = AnalysisPage(
    kind="frontier",
    path="frontier",
    title="Frontier",
    icon=":material/shield:",
    question="What does a state give away?",
    answer="Project, quantise or blur a hidden state before it is released: what that costs in "
    "predictions, and whether the prompt can still be recovered.",
    draw=Deferred("dashboard.views.frontier.results:draw"),
    form=FORM,
    follow_ups=FOLLOW_UPS,
    preview=Deferred("dashboard.sidebar.previews:corpus_preview"),
    charts={"frontier": _run_charts, "invert": _inversion_charts},
    overlay=Overlay(
        frontier_headline,
        x="k",
        y="kl",
        title="KL to the intact model (nats)",
        series=("behavior", "random"),
        caption="Each run's first layer, at its most bits and without noise.",
    ),
    overview=Overlay(
        frontier_headline,
        x="layer",
        y="margin_median",
        title="Median margin (L2): the full state, and the widest subspaces",
        series=("behavior", "random", "full"),
    ),
    pictured=("example-frontier", "Utility against k, layer 3"),
)
