"""The results on the Transcoder page."""

from typing import Any

import pandas as pd
import streamlit as st

from dashboard.charts import files
from dashboard.charts import transcoder as charts
from dashboard.charts.summary import summary_figure
from dashboard.views.transcoder.features import feature_browser
from dashboard.views.transcoder.graph import graph_panel
from dashboard.widgets import url
from dashboard.widgets.figures import figure_grid, heading
from dashboard.widgets.messages import text_table
from dashboard.widgets.run_page import (
    Run,
    checks_and_record,
    load_run,
    opening,
    remarks,
    run_options,
    stored_runs,
    tiles,
)
from dashboard.widgets.terms import meaning, meanings
from engine.analyses.transcoder.report import (
    all_replaced,
    classify,
    clt_finding,
    scaffold_share,
    sizes_sentence,
)

THRESHOLDS = [step * 10.0**power for power in range(-4, 1) for step in (1, 1.5, 2, 3, 5, 7)]
SCOPES = {"layer": "That layer's features", "stack": "Those of all layers up to it"}


def draw(run: Run) -> None:
    head, own = st.container(), run.config["threshold"]
    thresholds = sorted({round(value, 6) for value in THRESHOLDS} | {own})
    threshold = url.choice(
        "threshold",
        "Backbone threshold (nats)",
        {value: f"{value:g}" for value in thresholds},
        own,
        st.select_slider,
        help="A feature is backbone if removing one of its firings changes the loss by more than "
        "this, on average and to first order. The others are scaffold: they only record the input.",
    )
    with head:
        opening(run, clt_finding(run.tables, threshold))
    stored = run.tables["clt_features"][["layer", "feature", "score", "fire_count"]]
    features = stored.assign(**{"class": classify(stored, threshold, run.config["min_fires"])})
    parts = {
        "Quality": lambda: _quality(run),
        "Scaffold and backbone": lambda: _classes(run, features, threshold),
        "Features": lambda: feature_browser(run, features),
        "Support codes": lambda: _codes(run),
        "Attribution graph": lambda: graph_panel(run, features),
        "Summary figure": lambda: _summary(run, threshold),
    }
    url.tabs("tab", parts)
    st.subheader("The run in figures", anchor=False)
    _figures(run, features)
    remarks(run, sizes_sentence(run.tables["clt_data"]))
    checks_and_record(run)


def _figures(run: Run, features: pd.DataFrame) -> None:
    layers, kl = run.tables["clt_layers"], all_replaced(run.tables["clt_replacements"])["kl"]
    measured = features["class"].isin(["scaffold", "backbone"]).sum()
    share = f"{scaffold_share(features['class']):.0%}" if measured else "–"
    active, dead = f"{layers['active'].sum():.0f}", f"{layers['dead'].mean():.1%} dead"
    tiles(
        [
            (
                "Normalised MSE",
                f"{layers['nmse'].mean():.3f}",
                "the mean scores 1",
                meaning("nmse"),
            ),
            ("Active per token", active, dead, meaning("active")),
            ("KL, MLPs replaced", f"{kl['clt']:.2f}", f"{kl['mean']:.2f} by means", meaning("kl")),
            ("Scaffold", share, f"of {measured:,} measured", meaning("class")),
        ]
    )


def _quality(run: Run) -> None:
    panels = [
        (
            charts.error_chart(run.tables["clt_layers"]),
            "Reconstruction error",
            "The share of each MLP's variance that the features miss. The rest of this page "
            "describes only what they capture.",
        ),
        (
            charts.replacement_chart(run.tables["clt_replacements"]),
            "Replacing one MLP",
            "How far the predictions move; bands are 95% intervals over documents.",
        ),
    ]
    if len(run.tables["clt_curve"]):
        caption = "The mean over layers, in a band from the best layer to the worst."
        panels.append((charts.learning_curve(run.tables["clt_curve"]), "Learning curve", caption))
    figure_grid(panels, run.selection())
    costs = run.tables["clt_replacements"].dropna(subset="layer")
    wide = costs.pivot(index="layer", columns="replacement", values=["kl", "loss"])
    wide.columns = [f"{metric}, by {replacement}" for metric, replacement in wide.columns]
    with st.expander(
        f"Each layer (the intact loss is {run.tables['clt_data']['loss'].item():.3f})"
    ):
        table = run.tables["clt_layers"].drop(columns="run_id").join(wide, on="layer")
        text_table(table, meanings(table))


def _classes(run: Run, features: pd.DataFrame, threshold: float) -> None:
    panels = [
        (
            charts.class_shares(features),
            "Classes by layer",
            f"Unmeasured features fired on fewer than {run.config['min_fires']} held-out tokens, "
            "and dead ones on none.",
        ),
        (
            charts.sensitivity_chart(features, threshold),
            "Sensitivity to the threshold",
            "Where the curve is steep, the scaffold share says more about the threshold than about "
            "the model.",
        ),
        (
            charts.score_histogram(features, threshold),
            "Scores",
            "Two separate kinds of feature would show as two humps.",
        ),
        (
            charts.ablation_chart(run.tables["clt_ablations"]),
            "Ablating groups",
            f"At the run's own threshold of {run.config['threshold']:g}, with 95% intervals.",
        ),
        (
            charts.score_check_chart(run.tables["clt_score_checks"]),
            "Scores against ablations",
            "A sample of features; on the dashed line the score is the real change in loss.",
        ),
    ]
    figure_grid(panels, run.selection(Threshold=f"{threshold:g}"))


def _codes(run: Run) -> None:
    label = f"Codes at layer {run.tables['clt_data']['code_layer'].item()}"
    scope = url.choice("scope", label, SCOPES, widget=st.radio, horizontal=True)
    names = ("codes", "collisions", "pairs", "margins", "prefix_margins")
    codes, collisions, pairs, margins, prefixes = (
        charts.of_scope(run.tables[f"clt_{name}"], scope) for name in names
    )
    row = codes.iloc[0]
    st.write(
        f"**{row['unique_positions']:,} of {row['positions']:,}** prompt positions have a support "
        "(the set of features that fire) of their own. Distances between supports, and between "
        "amplitudes (the features' values), have a Spearman correlation of "
        f"**{row['spearman']:.2f}**, or {row['shared_spearman']:.2f} over shared features alone."
    )
    panels = [
        (
            charts.margin_chart(prefixes),
            "One-step margins",
            "The distance to the nearest other token's code. A dot is a prefix, a bar the median.",
        ),
        (charts.hamming_chart(pairs), "Hamming distances", "Between two positions' supports."),
        (charts.distance_chart(pairs), "Support against amplitude", "A dot is a sampled pair."),
    ]
    figure_grid(panels, run.selection(Scope=scope))
    margins = margins.drop(columns=["run_id", "scope"])
    headings = {name: name.replace("_", " ") for name in margins}
    text_table(margins.rename(columns=headings), {headings[x]: meaning(x) for x in margins})
    if len(collisions):
        st.markdown("**Positions that share a support**")
        st.dataframe(collisions[["collision", "active", "text"]], hide_index=True)


def _summary(run: Run, threshold: float) -> None:
    runs = stored_runs()
    runs = runs[(runs["kind"] == "frontier") & (runs["weights"] == run.record["weights"])]
    frontier, selection = None, run.selection(Threshold=f"{threshold:g}")
    if len(runs):
        frontier = url.choice("frontier", "With the frontier run", run_options(runs))
        selection["Frontier"] = runs.set_index("run_id").at[frontier, "title"]
    else:
        st.info("Run a frontier on this model to add its four panels.")
    chart, picture = _drawn(run.id, threshold, frontier)
    heading(chart, "Summary figure", selection)
    st.image(picture, width="stretch", alt="The summary figure")
    if threshold != run.config["threshold"]:
        st.caption(
            "Ablating groups is left out: it was measured at the run's own threshold of "
            f"{run.config['threshold']:g}."
        )


@st.cache_resource(show_spinner="Drawing", max_entries=8)
def _drawn(run_id: str, threshold: float, frontier: str | None) -> tuple[Any, str]:
    """The summary figure, and the same as a picture, which shrinks to the page's width."""
    releases = load_run(frontier, "frontier").tables if frontier else None
    chart = summary_figure(load_run(run_id, "clt").tables, threshold, releases)
    return chart, files.svg(chart)
