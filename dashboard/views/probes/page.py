"""The Probes page, as navigation, the sidebar, comparisons and reports know it."""

from dashboard.charts import neurons, probes
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, Tables
from dashboard.views.probes.inputs import FOLLOW_UPS, FORM
from engine.analyses.probes.report import probe_headline
from engine.core.analysis import Deferred
from engine.core.fields import layer_name

MOST_CURVES = 24


def _run_charts(tables: Tables) -> Charts:
    fits = tables["probe_fits"]
    layers = tables["probe_layers"]
    best = layers[layers["chosen"]]
    k = int(tables["probe_features"]["k"].max())
    if len(best) > 1:
        yield f"Every label, k = {k}", probes.label_heat_map(fits, layers, "f1", k)
    for label, layer in best[["label", "layer"]][:MOST_CURVES].itertuples(index=False):
        own = fits[fits["label"] == label]
        yield f"{label}: F1 against k", probes.curve_chart(own[own["layer"] == layer])
        if len(best) == 1:
            yield f"{label}: every layer", probes.layer_heat_map(own, "f1", layer, k)
    for layer, channels in tables["probe_channels"].groupby("layer"):
        yield f"Channels at layer {layer_name(layer)}", probes.channel_chart(channels)


def _neurons_charts(tables: Tables) -> Charts:
    if len(tables["neuron_ablations"]):
        yield "Ablation", neurons.ablation_chart(tables["neuron_ablations"])
    for feature, own in tables["neuron_histograms"].groupby("feature", sort=False):
        yield f"Neuron {feature}", neurons.class_histograms(own)


PROBES = AnalysisPage(
    kind="probe",
    path="probes",
    title="Probes",
    icon=":material/scatter_plot:",
    question="Which neurons hold a concept?",
    answer="Sparse probes on your labelled text: F1 against the number of neurons, over what "
    "random neurons and shuffled labels reach.",
    draw=Deferred("dashboard.views.probes.results:draw"),
    form=FORM,
    follow_ups=FOLLOW_UPS,
    preview=Deferred("dashboard.sidebar.previews:labelled_preview"),
    charts={"probe": _run_charts, "neurons": _neurons_charts},
    overlay=Overlay(
        probe_headline,
        x="k",
        y="f1",
        title="F1 on held-out rows",
        series=("probe", "shuffled_labels"),
        caption="The mean over each run's labels, each at its chosen layer.",
    ),
    overview=Overlay(
        probe_headline,
        x="layer",
        y="f1",
        title="Probe F1 at the largest k, mean over labels",
        series=("probe", "shuffled_labels"),
        usual_runs=3,
    ),
    pictured=("example-probe-italian", "italian: F1 against k"),
)
