"""The Probes page's panel that shows what the chosen neurons fire on, and ablates them."""

import numpy as np
import pandas as pd
import streamlit as st

from dashboard.charts.neurons import ablation_chart, class_histograms
from dashboard.widgets import url
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import FollowUpPanel, provenance
from dashboard.widgets.highlights import highlighted
from dashboard.widgets.messages import finding, text_table
from dashboard.widgets.run_page import Run
from engine.analyses.probes.report import neurons_finding, neurons_headline
from engine.core.fields import layer_name

EMPTY = "See what each one fires on, and whether the model's predictions need them."
HEADINGS = {
    "label": "Class",
    "examples": "Examples",
    "loss": "Intact loss",
    "change": "Change",
    "change_low": "95% low",
    "change_high": "95% high",
    "random_min": "Random, least",
    "random_max": "Random, most",
}


def neurons_panel(run: Run, label: str, layer: int, k: int) -> None:
    panel = FollowUpPanel(run, "neurons", "Look closer")
    action = f"Inspect and ablate the {k} chosen at layer {layer_name(layer)}"
    shown = panel.result({"label": label, "layer": layer, "k": k}, action, EMPTY)
    if not shown:
        return
    finding(neurons_finding(shown.tables))
    place = run.selection(Class=label, Layer=layer_name(layer), k=k)
    if len(shown.tables["neuron_ablations"]):
        figure(
            ablation_chart(shown.tables["neuron_ablations"]),
            "Mean-ablating them",
            "Each is set to its mean. The model uses these neurons on a class if its 95% interval "
            "lies beyond the random sets. No change may also mean that other neurons carry the "
            "same information.",
            place,
        )
        text_table(neurons_headline(shown.tables)[list(HEADINGS)].rename(columns=HEADINGS))
    histograms, texts = shown.tables["neuron_histograms"], shown.tables["neuron_texts"]
    features = histograms["feature"].unique().tolist()
    feature = url.choice("neuron", "Neuron", features, widget=st.pills, required=True)
    left, right = st.columns(2, gap="medium")
    with left:
        figure(
            class_histograms(histograms[histograms["feature"] == feature]),
            "Activations by class",
            selection=place | {"Neuron": str(feature)},
        )
    if len(texts):
        with right:
            _top_texts(texts[texts["feature"] == feature])
    provenance(shown)


def _top_texts(texts: pd.DataFrame) -> None:
    st.markdown("**Top-activating texts**")
    values = np.concatenate(texts["activations"].tolist())
    low = np.median(values) if values.min() < 0 else 0
    span = max(values.max() - low, 1e-30)
    highlighted(
        [
            (f"{x.value:.3g} · {x.label}", x.tokens, (x.activations - low) / span)
            for x in texts.itertuples()
        ]
    )
