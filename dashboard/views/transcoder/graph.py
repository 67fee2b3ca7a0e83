"""The Transcoder page's panel that traces a typed prompt."""

from functools import partial

import pandas as pd
import streamlit as st

from dashboard.charts.graph import USUAL_NODES, classed_nodes, graph_chart
from dashboard.views.transcoder.features import feature_card, portraits
from dashboard.widgets import url
from dashboard.widgets.downloads import download_button
from dashboard.widgets.figures import figure
from dashboard.widgets.follow_up import FollowUpPanel, provenance
from dashboard.widgets.messages import finding
from dashboard.widgets.run_page import Run
from dashboard.widgets.terms import meaning
from engine.analyses.transcoder.neuronpedia import graph_json
from engine.analyses.transcoder.report import graph_finding, graph_sentence

HINT = "The capital of France is"
NEIGHBOURS = 8


def graph_panel(run: Run, features: pd.DataFrame) -> None:
    panel = FollowUpPanel(run, "graph")
    prompt = panel.prompt(HINT)
    empty = "Press Trace to see how features build the next token. A dozen tokens take seconds."
    shown = panel.result({"prompt": prompt}, "Trace", empty)
    if not shown:
        return
    finding(graph_finding(shown.tables))
    nodes, edges = classed_nodes(shown.tables["graph_nodes"], features), shown.tables["graph_edges"]
    with st.container(horizontal=True, vertical_alignment="bottom", gap="medium"):
        label = "Features and errors shown"
        count = url.number("nodes", label, USUAL_NODES, 10, 400, st.slider, step=10)
        content = partial(graph_json, shown.id, shown.record["model"], shown.tables)
        download_button("Neuronpedia JSON", content, f"{shown.id}.json", "application/json")
    # A node's number means nothing in another graph, so the URL names both.
    numbers = {f"{shown.id}:{node}": node for node in nodes["node"].tolist()}
    chosen = numbers.get(url.get("node") or "")

    def show_node(mark: dict[str, int]) -> None:
        url.update(node=f"{shown.id}:{mark['node']}")
        st.toast("That node's feature and edges are below the graph.")

    figure(
        graph_chart(nodes, edges, count, chosen),
        "Attribution graph",
        "Influence flows upwards. Each node's strongest inputs are drawn, grey if they raise it "
        "and red if they lower it; diamonds are what the transcoder misses. Click a node to see "
        "its feature and its edges.",
        run.selection(Prompt=prompt),
        **url.clicks("graph", show_node),
    )
    if chosen is not None:
        with st.container(border=True):
            _node_card(run, features, nodes.set_index("node"), edges, chosen)
    words = (
        f"Replacement: {meaning('replacement', 'graphs')} Completeness: {meaning('completeness')}"
    )
    st.text(graph_sentence(shown.tables), help=words)
    provenance(shown)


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
