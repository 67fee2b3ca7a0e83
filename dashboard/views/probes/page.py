"""The Probes page, as navigation, the sidebar, comparisons and reports know it."""

import pandas as pd

from dashboard.charts import neurons, probes
from dashboard.charts.overlays import Overlay
from dashboard.views.page import AnalysisPage, Charts, OverviewPanel, Tables
from engine.core.analysis import Deferred
from engine.core.fields import layer_name

MOST_CURVES = 24


def _run_charts(tables: Tables) -> Charts:
    fits, layers = tables["probe_fits"], tables["probe_layers"]
    best, k = layers[layers["chosen"]], int(tables["probe_features"]["k"].max())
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


def _overlay_rows(tables: Tables) -> pd.DataFrame:
    fits = tables["probe_fits"].merge(tables["probe_layers"].query("chosen")[["label", "layer"]])
    medians = fits.groupby(["arm", "k", "label"])["f1"].median()
    return medians.groupby(["arm", "k"]).mean().rename_axis(["series", "x"]).reset_index(name="y")


PROBES = AnalysisPage(
    kind="probe",
    path="probes",
    title="Probes",
    icon=":material/scatter_plot:",
    question="Which neurons hold a concept?",
    answer="Sparse probes on your labelled text: F1 against the number of neurons, over what random "
    "neurons and shuffled labels reach.",
    draw=Deferred("dashboard.views.probes.results:draw"),
    preview=Deferred("dashboard.sidebar.previews:labelled_preview"),
    charts={"probe": _run_charts, "neurons": _neurons_charts},
    overlay=Overlay(
        _overlay_rows,
        "k (coordinates used), log scale",
        "F1 on held-out rows",
        ("probe", "shuffled_labels"),
        True,
        "The mean over each run's labels, each at its chosen layer.",
    ),
    overview=OverviewPanel(
        "Probe F1 at the largest k, mean over labels",
        """
        WITH medians AS (
            SELECT run_id, layer, arm, k, label, median(f1) AS f1 FROM probe_fits
            WHERE run_id = ANY(?) AND arm IN ('probe', 'shuffled_labels')
            GROUP BY run_id, layer, arm, k, label
            QUALIFY k = max(k) OVER (PARTITION BY run_id)
        )
        SELECT run_id, layer, avg(f1) AS value, arm <> 'probe' AS control,
            if(control, 'shuffled', 'probe') AS part
        FROM medians GROUP BY run_id, layer, arm
        """,
        usual_runs=3,
    ),
)
