"""The results on the Probes page."""

from typing import Any

import pandas as pd
import streamlit as st

from dashboard.charts import probes as charts
from dashboard.charts.probes import METRICS
from dashboard.views.probes.neurons import neurons_panel
from dashboard.widgets.figures import figure
from dashboard.widgets.run_page import Run, badges, checks_and_record
from engine.analyses.probes.report import rows_sentence, search_sentence, stability
from engine.core.fields import layer_name

NUMBER = st.column_config.NumberColumn
NOUNS = {"mlp_post": "neuron", "clt": "feature", "sae": "latent"}
SCORES = {
    "mean_difference": "its mean in the class less its mean in the other training rows",
    "mutual_information": "its mutual information with the training labels, in nats",
}


def draw(run: Run) -> None:
    badges(run)
    all_fits, all_choices = run.tables["probe_fits"], run.tables["probe_layers"]
    controls, labels = st.columns(4), all_choices["label"].unique()
    label = controls[0].selectbox("Class", labels, key=f"class-{run.id}")
    fits, choices = (table[table["label"] == label] for table in (all_fits, all_choices))
    layers, ks = choices["layer"].tolist(), run.config["ks"]
    best = int(choices.loc[choices["chosen"], "layer"].item())
    st.session_state.setdefault(f"layer-{run.id}-{label}", best)
    st.session_state.setdefault(f"k-{run.id}", ks[-1])

    def layer_label(layer: int) -> str:
        name = layer_name(layer)
        return f"{name} (best on training rows)" if layer == best else name

    layer = controls[1].selectbox(
        "Layer",
        layers,
        format_func=layer_label,
        key=f"layer-{run.id}-{label}",
        help="The best layer has the highest mean F1 over k on splits of the training rows. "
        "Picking another by its test score overstates that score.",
    )
    k = controls[2].selectbox("k", ks, key=f"k-{run.id}")
    metric = controls[3].selectbox("Metric", METRICS, format_func=METRICS.__getitem__)

    def clickable(key: str) -> dict[str, Any]:
        def follow_click() -> None:
            for cell in st.session_state[key]["selection"]["cell"]:
                own = st.session_state[f"class-{run.id}"] = cell.get("label", label)
                st.session_state[f"layer-{run.id}-{own}"] = cell["layer"]
                st.session_state[f"k-{run.id}"] = cell.get("k", k)

        return {"key": key, "on_select": follow_click}

    here = fits[fits["layer"] == layer]
    _headline(here, k, metric)
    left, right = st.columns([3, 2], gap="medium")
    with left:
        figure(
            charts.curve_chart(here, metric),
            f"{METRICS[metric]} against k, layer {layer_name(layer)}",
            "A curve above both bands (5th to 95th percentile of the control fits) means that the "
            "class can be decoded from these few coordinates, not that the model uses them.",
        )
    with right:
        figure(
            charts.layer_heat_map(fits, metric, layer, k),
            "Every layer",
            "Brighter is better; click a cell to see its curve and its coordinates.",
            **clickable(f"map-{run.id}-{label}"),
        )
    if len(labels) > 1:
        figure(
            charts.label_heat_map(all_fits, all_choices, metric, k),
            f"Every label, k = {k}",
            "An outline is the layer chosen on training rows, and brackets mean no better than a "
            "control. Click a cell to see it above.",
            **clickable(f"labels-{run.id}"),
        )
    _channels(run.tables["probe_channels"], layer)
    _details(run, here.query("arm == 'probe' and k == @k").iloc[0])
    _alignment(run.tables["probe_alignment"])
    neurons_panel(run, label, layer, k)
    checks_and_record(run)


def _channels(channels: pd.DataFrame, layer: int) -> None:
    if len(channels):
        figure(
            charts.channel_chart(channels[channels["layer"] == layer]),
            "What survives a release",
            "A concept that a channel keeps as well as the full state is given away with it. The "
            "random subspaces have the rank of the behavior channel.",
        )


def _alignment(words: pd.DataFrame) -> None:
    if len(words):
        st.subheader("How the labels meet the tokens", anchor=False)
        line = st.selectbox("Text on line", words["line"].unique(), width=240)
        own = words[words["line"] == line][["word", "tokens", "labels"]]
        st.dataframe(own, hide_index=True, height=260, row_height=28)


def _headline(fits: pd.DataFrame, k: int, metric: str) -> None:
    medians = fits[(fits["k"] == k) | (fits["arm"] == "dense")].groupby("arm")[metric].median()
    titles = {
        "probe": f"{METRICS[metric]} at k = {k}",
        "random_coordinates": "Random coordinates, median",
        "shuffled_labels": "Shuffled labels, median",
        "dense": "Dense ceiling",
    }
    for column, (arm, title) in zip(st.columns(4), titles.items(), strict=True):
        column.metric(title, f"{medians[arm]:.3f}" if arm in medians else "not run", border=True)


def _details(run: Run, fit: pd.Series) -> None:
    features = run.tables["probe_features"]
    place = ["label", "layer", "k"]
    chosen = features[(features[place] == fit[place]).all(axis=1)]
    noun, shown = (
        NOUNS.get(fit["site"], "coordinate"),
        chosen[["rank", "feature", "score", "coefficient"]],
    )
    splits, classes = run.tables["probe_splits"], run.tables["probe_feature_classes"]
    splits = splits[(splits[place] == fit[place]).all(axis=1)]
    score = SCORES.get(run.config["selector"], "its F statistic")
    remarks = [
        f"A {noun}'s score is {score}.",
        search_sentence(run.tables["probe_searches"]),
    ]
    if len(splits):
        interval, shares = stability(splits)
        shown = shown.assign(stable=shown["feature"].map(shares).fillna(0))
        remarks.insert(0, f"**{interval}.**")
    if len(classes):
        own = classes[classes["layer"] == fit["layer"]].set_index("feature")["class"]
        shown = shown.assign(Class=shown["feature"].map(own))
    left, right = st.columns([3, 2], gap="medium")
    left.subheader(f"Chosen {noun}s", anchor=False)
    left.dataframe(
        shown,
        hide_index=True,
        column_config={
            "rank": NUMBER("Rank"),
            "feature": NUMBER(noun.capitalize()),
            "score": NUMBER("Score", format="%.4g"),
            "coefficient": NUMBER("Coefficient", format="%.4g"),
            "stable": st.column_config.ProgressColumn(
                "Chosen on other splits", format="percent", max_value=1
            ),
        },
    )
    left.caption(" ".join(remarks))
    with right:
        st.subheader("Test rows", anchor=False)
        confusion = {
            "Truth": ["In the class", "Not in it"],
            "Called in": fit[["true_positives", "false_positives"]].tolist(),
            "Called out": fit[["false_negatives", "true_negatives"]].tolist(),
        }
        st.dataframe(pd.DataFrame(confusion), hide_index=True)
        st.subheader("Classes", anchor=False)
        names = {"label": "Class", "n_train": "Training rows", "n_test": "Test rows"}
        st.dataframe(
            run.tables["probe_classes"][list(names)].rename(columns=names), hide_index=True
        )
        st.text("\n".join([rows_sentence(run.tables["probe_data"]), *run.tables["notes"]["note"]]))
