"""An attribution graph as the JSON that Neuronpedia's and circuit-tracer's viewers read."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd


def graph_json(run_id: str, model: str, tables: Mapping[str, pd.DataFrame]) -> str:
    nodes, summary = tables["graph_nodes"], tables["graphs"].iloc[0]
    tokens = nodes[nodes["kind"] == "token"]["token"].str.replace("␣", " ").tolist()
    described = {row.node: _node(row, len(tokens)) for row in nodes.itertuples()}
    first_logit = nodes[nodes["kind"] == "logit"]["node"].min()
    described[first_logit]["is_target_logit"] = True
    edges = tables["graph_edges"]
    graph = {
        "metadata": {
            "slug": run_id,
            "scan": Path(model).name,
            "transcoder_list": [],
            "prompt_tokens": tokens,
            "prompt": summary["prompt"],
            "node_threshold": float(nodes[nodes["kind"] == "feature"]["cumulative"].max())
            if (nodes["kind"] == "feature").any()
            else 1.0,
            "schema_version": 1,
        },
        "qParams": {
            "pinnedIds": [],
            "supernodes": [],
            "linkType": "both",
            "clickedId": "",
            "sg_pos": "",
        },
        "nodes": list(described.values()),
        "links": [
            {"source": described[s]["node_id"], "target": described[t]["node_id"], "weight": w}
            for s, t, w in edges[["source", "target", "weight"]].itertuples(index=False)
        ],
    }
    return json.dumps(graph, allow_nan=False)


def _node(row: Any, n_tokens: int) -> dict[str, Any]:
    layer, position = row.layer, row.position
    number = -1 if row.kind == "error" else int(row.feature)
    # circuit-tracer names an error 0_layer_position, which a feature of layer 0 may be called too.
    kind, node_id, shown_layer, feature, script_id = {
        "feature": (
            "cross layer transcoder",
            f"{layer}_{number}_{position}",
            layer,
            (layer + number) * (layer + number + 1) // 2 + number,
            f"{layer}_{number}-0",
        ),
        "error": (
            "mlp reconstruction error",
            f"error_{layer}_{position}",
            layer,
            -1,
            f"error_{layer}_{position}-0",
        ),
        "token": ("embedding", f"E_{number}_{position}", "E", position, f"E_{number}-{position}"),
        "logit": (
            "logit",
            f"{layer + 1}_{number}_{position}",
            layer + 1,
            number,
            f"L_{number}-{position}",
        ),
    }[row.kind]
    logit, word = row.kind == "logit", row.token.replace("␣", " ")
    return {
        "node_id": node_id,
        "feature": feature,
        "layer": str(shown_layer),
        "ctx_idx": position,
        "reverse_ctx_idx": n_tokens - 1 - position,
        "run_idx": 0,
        "feature_type": kind,
        "jsNodeId": script_id,
        "clerp": f'Output "{word}" (p={row.probability:.3f})' if logit else "",
        "token_prob": row.probability if logit else 0.0,
        "is_target_logit": False,
        "influence": None if logit else row.cumulative,
        "activation": row.activation if row.kind == "feature" else None,
    }
