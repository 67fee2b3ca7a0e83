"""The results on the Probes page."""

from typing import Any

import pandas as pd
import streamlit as st

from dashboard.charts import probes as charts
from dashboard.charts.probes import METRICS
from dashboard.views.probes.neurons import neurons_panel
from dashboard.widgets import url
from dashboard.widgets.figures import figure
from dashboard.widgets.messages import text_table
from dashboard.widgets.run_page import Run, checks_and_record, opening, remarks, tiles
from dashboard.widgets.terms import VALUE_TITLES, meaning
from engine.analyses.probes.report import (
    noun_of,
    probe_finding,
    rows_sentence,
    search_sentence,
    stability,
)
from engine.core.characters import named_pieces
from engine.core.fields import layer_name

NUMBER = st.column_config.NumberColumn
BEST_LAYER = (
    "The best layer has the highest mean F1 over k on splits of the training rows. Picking another "
    "by its test score overstates that score."
)
OTHER_ARMS = {
    "random_coordinates": (
        "Random coordinates, median",
        "The median of probes on k random coordinates.",
    ),
    "shuffled_labels": (
        "Shuffled labels, median",
        "The median of probes fitted to shuffled labels.",
    ),
    "dense": ("Dense ceiling", "A probe on all of the layer's coordinates."),
}
SCORES = {
    "mean_difference": "its mean in the class less its mean in the other training rows",
    "mutual_information": "its mutual information with the training labels, in nats",
}


def draw(run: Run) -> None:
    head = st.container()
    label, layer, k, metric = _choices(run)
    with head:
        opening(run, probe_finding(run.tables, label, layer, k, metric))
    all_fits, layers = run.tables["probe_fits"], run.tables["probe_layers"]
    fits = all_fits[all_fits["label"] == label]
    here = fits[fits["layer"] == layer]
    place = run.selection(Class=label, Layer=layer_name(layer))
    left, right = st.columns(2, gap="medium")
    with left:
        figure(
            charts.curve_chart(here, metric),
            f"{METRICS[metric]} against k, layer {layer_name(layer)}",
            "A curve above both bands (5th to 95th percentile of the control fits) means that the "
            "class can be decoded from these few coordinates, not that the model uses them.",
            place,
        )
    with right:
        figure(
            charts.layer_heat_map(fits, metric, layer, k),
            "Every layer",
            "Brighter is better; click a cell to see its curve and its coordinates.",
            run.selection(Class=label, Metric=METRICS[metric]),
            **url.clicks("layers", lambda cell: url.update(layer=cell["layer"], k=cell["k"])),
        )
    _scores(here, k, metric)
    if layers["label"].nunique() > 1:
        figure(
            charts.label_heat_map(all_fits, layers, metric, k),
            f"Every label, k = {k}",
            "An outline is the layer chosen on training rows, and brackets mean no better than a "
            "control. Click a cell to see it above.",
            run.selection(Metric=METRICS[metric]),
            **url.clicks("labels", _show_above),
        )
    _channels(run, layer)
    _details(run, here.query("arm == 'probe' and k == @k").iloc[0])
    _alignment(run.tables["probe_alignment"])
    neurons_panel(run, label, layer, k)
    checks_and_record(run)


def _choices(run: Run) -> tuple[str, int, int, str]:
    """The class, the layer, k and the metric."""
    choices, ks = run.tables["probe_layers"], run.config["ks"]
    columns = st.columns([3, 3, 2, 3])
    with columns[0]:
        label = url.choice("label", "Class", choices["label"].unique().tolist(), resets=["layer"])
    choices = choices[choices["label"] == label]
    best = int(choices.loc[choices["chosen"], "layer"].item())
    layers = {layer: layer_name(layer) for layer in choices["layer"].tolist()}
    layers[best] += " (best in training)"
    with columns[1]:
        layer = url.choice("layer", "Layer", layers, best, help=BEST_LAYER)
    with columns[2]:
        k = url.choice("k", "k", ks, ks[-1], help="How many coordinates the probe may use.")
    with columns[3]:
        words = meaning(url.chosen("metric", METRICS, "f1"))
        metric = url.choice("metric", "Metric", METRICS, help=words)
    return label, layer, k, metric


def _show_above(cell: dict[str, Any]) -> None:
    url.update(label=cell["label"], layer=cell["layer"])
    st.toast(f"The charts above now show that class at layer {layer_name(cell['layer'])}.")


def _channels(run: Run, layer: int) -> None:
    channels = run.tables["probe_channels"]
    if len(channels):
        figure(
            charts.channel_chart(channels[channels["layer"] == layer]),
            "What survives a release",
            "A concept that a channel keeps as well as the full state is given away with it. The "
            "random subspaces have the rank of the behavior channel.",
            run.selection(Layer=layer_name(layer)),
        )


def _alignment(words: pd.DataFrame) -> None:
    if len(words):
        st.subheader("How the labels meet the tokens", anchor=False)
        line = url.choice("line", "Text on line", words["line"].unique().tolist(), width=240)
        own = words[words["line"] == line][["word", "tokens", "labels"]]
        pieces = iter(named_pieces([token for tokens in own["tokens"] for token in tokens]))
        own["tokens"] = [[next(pieces) for _ in tokens] for tokens in own["tokens"]]
        st.dataframe(own, hide_index=True, height=260, row_height=28)


def _scores(fits: pd.DataFrame, k: int, metric: str) -> None:
    medians = fits[(fits["k"] == k) | (fits["arm"] == "dense")].groupby("arm")[metric].median()
    arms = {"probe": (f"{METRICS[metric]} at k = {k}", meaning(metric))} | OTHER_ARMS
    tiles(
        [
            (title, f"{medians[arm]:.3f}" if arm in medians else "not run", None, words)
            for arm, (title, words) in arms.items()
        ]
    )


def _details(run: Run, fit: pd.Series) -> None:
    features = run.tables["probe_features"]
    place = ["label", "layer", "k"]
    chosen = features[(features[place] == fit[place]).all(axis=1)]
    noun = noun_of(fit["site"])
    shown = chosen[["rank", "feature", "score", "coefficient"]]
    splits, classes = run.tables["probe_splits"], run.tables["probe_feature_classes"]
    splits = splits[(splits[place] == fit[place]).all(axis=1)]
    score = SCORES.get(run.config["selector"], "its F statistic")
    sentences = [
        f"A {noun}'s score is {score}.",
        search_sentence(run.tables["probe_searches"]),
    ]
    if len(splits):
        interval, shares = stability(splits)
        shown = shown.assign(stable=shown["feature"].map(shares).fillna(0))
        sentences.insert(0, f"**{interval}.**")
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
                "Other splits",
                help="How often other splits choose it too.",
                format="percent",
                max_value=1,
            ),
        },
    )
    left.caption(" ".join(sentences))
    with right:
        st.subheader("Test rows", anchor=False)
        confusion = {
            "Truth": ["In the class", "Not in it"],
            "Called in": fit[["true_positives", "false_positives"]].tolist(),
            "Called out": fit[["false_negatives", "true_negatives"]].tolist(),
        }
        text_table(pd.DataFrame(confusion))
        st.subheader("Rows per class", anchor=False)
        names = {"label": "Class", "n_train": "Training", "n_test": "Test"}
        text_table(run.tables["probe_classes"][list(names)].rename(columns=names))
    site = VALUE_TITLES.get(fit["site"])
    read = [f"The probes read the {site} ({fit['site']})."] if site else []
    remarks(run, *read, rows_sentence(run.tables["probe_data"]))
