"""The Transcoder page's panel that traces a typed prompt."""

from functools import partial

import pandas as pd
import streamlit as st

from dashboard.charts.graph import USUAL_NODES, classed_nodes, graph_chart
from dashboard.views.transcoder.features import feature_card, portraits
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import follow_up, prompt_form
from dashboard.widgets.run_page import Run
from engine.analyses.transcoder.config import GraphConfig
from engine.analyses.transcoder.neuronpedia import graph_json
from engine.analyses.transcoder.report import graph_sentence

HINT = "The capital of France is"
NEIGHBOURS = 8


def graph_panel(run: Run, features: pd.DataFrame) -> None:
    prompt = prompt_form(HINT, "Trace")
    asked = GraphConfig(clt=run.id, prompt=prompt, **run.placement) if prompt else None
    shown = follow_up(run, "graph", asked)
    if not shown:
        st.caption("A dozen tokens take seconds, once the model is loaded.")
        return
    nodes, edges = classed_nodes(shown.tables["graph_nodes"], features), shown.tables["graph_edges"]
    words, slider, button = st.columns([3, 2, 1.2], vertical_alignment="bottom")
    words.text("\n".join([graph_sentence(shown.tables), *shown.tables["notes"]["note"]]))
    count = slider.slider("Features and errors shown", 10, 400, USUAL_NODES, 10)
    button.download_button(
        "Neuronpedia JSON",
        partial(graph_json, shown.id, shown.record["model"], shown.tables),
        f"{shown.id}.json",
        "application/json",
        on_click="ignore",
    )
    key, chosen = f"graph-{shown.id}", f"node-{shown.id}"

    def follow_click() -> None:
        for picked in st.session_state[key]["selection"]["node"]:
            st.session_state[chosen] = picked["node"]

    left, right = st.columns([5, 2], gap="medium")
    with left:
        figure(
            graph_chart(nodes, edges, count, st.session_state.get(chosen)),
            "Attribution graph",
            "Influence flows upwards. Each node's strongest inputs are drawn, grey if they raise "
            "it and red if they lower it; diamonds are what the transcoder misses.",
            key=key,
            on_select=follow_click,
        )
    with right:
        if chosen in st.session_state:
            _node_card(run, features, nodes.set_index("node"), edges, st.session_state[chosen])
        else:
            st.info("Click a node to see its feature and its edges.")


def _node_card(
    run: Run, features: pd.DataFrame, nodes: pd.DataFrame, edges: pd.DataFrame, chosen: int
) -> None:
    node = nodes.loc[chosen]
    if node["kind"] == "feature":
        own = features[
            (features["layer"] == node["layer"]) & (features["feature"] == node["feature"])
        ]
        feature_card(run, portraits(run.id, own).iloc[0])
    else:
        st.text(f"{node['kind'].capitalize()} at position {node['position']}: {node['token']}")
    for title, near, far in (("Inputs", "target", "source"), ("Outputs", "source", "target")):
        links = edges[edges[near] == chosen].sort_values("weight", key=abs, ascending=False)
        table = links.head(NEIGHBOURS).join(nodes.drop(columns="run_id"), on=far)
        if len(table):
            st.caption(title)
            st.dataframe(
                table[["weight", "class", "layer", "feature", "token"]].round(2),
                hide_index=True,
                row_height=24,
            )
