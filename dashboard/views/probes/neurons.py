"""The Probes page's panel that shows what the chosen neurons fire on, and ablates them."""

import numpy as np
import streamlit as st

from dashboard.charts.neurons import ablation_chart, class_histograms
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import follow_up
from dashboard.widgets.highlights import highlighted
from dashboard.widgets.run_page import Run
from engine.analyses.probes.config import NeuronsConfig
from engine.analyses.probes.report import ablation_summary
from engine.core.fields import layer_name


def neurons_panel(run: Run, label: str, layer: int, k: int) -> None:
    st.subheader("Look closer", anchor=False)
    words = f"Inspect and ablate the {k} chosen at layer {layer_name(layer)}"
    asked = NeuronsConfig(probe=run.id, label=label, layer=layer, k=k, **run.placement)
    shown = follow_up(run, "neurons", asked if st.button(words, type="primary") else None)
    if not shown:
        st.caption("See what each one fires on, and whether the model's predictions need them.")
        return
    about, histograms = shown.tables["neuron_data"].iloc[0], shown.tables["neuron_histograms"]
    place = f"layer {layer_name(about['layer'])}, k = {len(about['features'])}"
    st.text("\n".join([f"Showing {about['label']!r}, {place}.", *shown.tables["notes"]["note"]]))
    feature = st.pills(
        "Neuron",
        features := histograms["feature"].unique().tolist(),
        default=features[0],
        required=True,
        key=f"neuron-{shown.id}",
    )
    left, right = st.columns(2, gap="medium")
    with left:
        figure(
            class_histograms(histograms[histograms["feature"] == feature]), "Activations by class"
        )
    texts, ablations = shown.tables["neuron_texts"], shown.tables["neuron_ablations"]
    if texts.empty:
        return
    with right:
        st.markdown("**Top-activating texts**")
        texts = texts[texts["feature"] == feature]
        values = np.concatenate(texts["activations"].tolist())
        low = np.median(values) if values.min() < 0 else 0
        span = max(values.max() - low, 1e-30)
        highlighted(
            [
                (f"{x.value:.3g} · {x.label}", x.tokens, (x.activations - low) / span)
                for x in texts.itertuples()
            ]
        )
    left, right = st.columns(2, gap="medium")
    with left:
        figure(
            ablation_chart(ablations),
            "Mean-ablating them",
            "The model uses these neurons on a class if its 95% interval lies beyond the random "
            "sets. No change may also mean that other neurons carry the same information.",
        )
    names = {
        "change_low": "low",
        "change_high": "high",
        "random_min": "random: min",
        "random_max": "max",
    }
    right.dataframe(ablation_summary(ablations).rename(columns=names).round(3), hide_index=True)
    right.code(shown.record["command"], language=None, wrap_lines=True)
