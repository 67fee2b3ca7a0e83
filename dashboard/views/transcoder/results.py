"""The results on the Transcoder page."""

import pandas as pd
import streamlit as st

from dashboard.charts import files
from dashboard.charts import transcoder as charts
from dashboard.charts.summary import summary_figure
from dashboard.views.transcoder.features import feature_browser
from dashboard.views.transcoder.graph import graph_panel
from dashboard.widgets.figures import figure_grid, heading
from dashboard.widgets.run_page import Run, badges, checks_and_record, load_run
from engine.analyses.transcoder.report import all_replaced, classify, scaffold_share, sizes_sentence
from engine.store import queries

THRESHOLDS = [step * 10.0**power for power in range(-4, 1) for step in (1, 1.5, 2, 3, 5, 7)]
SCOPES = {"layer": "That layer's features", "stack": "Those of all layers up to it"}
FRONTIERS = """
    SELECT run_id FROM runs WHERE kind = 'frontier' AND weights = ? ORDER BY example, created DESC
"""


def draw(run: Run) -> None:
    badges(run)
    headline, notes = st.container(), st.container()
    notes.text("\n".join([sizes_sentence(run.tables["clt_data"]), *run.tables["notes"]["note"]]))
    threshold = st.select_slider(
        "Backbone threshold (nats)",
        sorted({round(value, 6) for value in THRESHOLDS} | {run.config["threshold"]}),
        run.config["threshold"],
        format_func="{:g}".format,
        key=f"threshold-{run.id}",
        help="A feature is backbone if removing one of its firings changes the loss by more than "
        "this, on average and to first order.",
    )
    stored = run.tables["clt_features"][["layer", "feature", "score", "fire_count"]]
    features = stored.assign(**{"class": classify(stored, threshold, run.config["min_fires"])})
    with headline:
        _headline(run, features)
    parts = {
        "Quality": lambda: _quality(run),
        "Scaffold and backbone": lambda: _classes(run, features, threshold),
        "Features": lambda: feature_browser(run, features),
        "Support codes": lambda: _codes(run),
        "Attribution graph": lambda: graph_panel(run, features),
        "Summary figure": lambda: _summary(run, features, threshold),
    }
    for tab, draw in zip(
        st.tabs(list(parts), on_change="rerun", key="transcoder-tab"), parts.values(), strict=True
    ):
        if tab.open:
            with tab:
                draw()
    checks_and_record(run)


def _headline(run: Run, features: pd.DataFrame) -> None:
    layers, kl = run.tables["clt_layers"], all_replaced(run.tables["clt_replacements"])["kl"]
    measured, share = (
        features["class"].isin(["scaffold", "backbone"]),
        scaffold_share(features["class"]),
    )
    metrics = [
        ("Normalised MSE", f"{layers['nmse'].mean():.3f}", "the mean scores 1"),
        ("Active per token", f"{layers['active'].sum():.0f}", f"{layers['dead'].mean():.1%} dead"),
        ("KL with all MLPs replaced", f"{kl['clt']:.2f}", f"{kl['mean']:.2f} by their means"),
        ("Scaffold", f"{share:.0%}" if measured.any() else "–", f"of {measured.sum():,} measured"),
    ]
    for column, (title, value, beside) in zip(st.columns(4), metrics, strict=True):
        column.metric(title, value, beside, delta_color="off", delta_arrow="off", border=True)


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
    figure_grid(panels)
    costs = run.tables["clt_replacements"].dropna(subset="layer")
    wide = costs.pivot(index="layer", columns="replacement", values=["kl", "loss"])
    wide.columns = [f"{metric}, by {replacement}" for metric, replacement in wide.columns]
    with st.expander(
        f"Each layer (the intact loss is {run.tables['clt_data']['loss'].item():.3f})"
    ):
        table = run.tables["clt_layers"].drop(columns="run_id").join(wide, on="layer")
        st.dataframe(table.round(3), hide_index=True)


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
    figure_grid(panels)


def _codes(run: Run) -> None:
    label = f"Codes at layer {run.tables['clt_data']['code_layer'].item()}"
    scope = st.radio(label, SCOPES, format_func=SCOPES.__getitem__, horizontal=True)
    names = ("codes", "collisions", "pairs", "margins", "prefix_margins")
    codes, collisions, pairs, margins, prefixes = (
        charts.of_scope(run.tables[f"clt_{name}"], scope) for name in names
    )
    row = codes.iloc[0]
    st.write(
        f"**{row['unique_positions']:,} of {row['positions']:,}** prompt positions have a support "
        f"of their own. Support and amplitude distances have a Spearman correlation of "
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
    figure_grid(panels)
    st.dataframe(margins.drop(columns=["run_id", "scope"]).round(3), hide_index=True)
    if len(collisions):
        st.markdown("**Positions that share a support**")
        st.dataframe(collisions[["collision", "active", "text"]], hide_index=True)


def _summary(run: Run, features: pd.DataFrame, threshold: float) -> None:
    found = queries.query(FRONTIERS, [run.record["weights"]])["run_id"]
    frontier = st.selectbox("With the frontier run", found) if len(found) else None
    if not frontier:
        st.info("Run a frontier on this model to add its four panels.")
    chart, picture = _drawn(run.id, threshold, frontier, features)
    heading(chart, "Summary figure")
    st.image(picture, width="stretch", alt="The summary figure")


@st.cache_resource(show_spinner="Drawing", max_entries=8)
def _drawn(run_id: str, threshold: float, frontier: str | None, _features: pd.DataFrame) -> tuple:
    """As a picture, which shrinks to the page's width."""
    releases = load_run(frontier, "frontier").tables if frontier else None
    tables = {**load_run(run_id, "clt").tables, "clt_features": _features}
    chart = summary_figure(tables, threshold, releases)
    return chart, files.svg(chart)
