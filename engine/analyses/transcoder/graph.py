"""A graph run: a prompt and a stored transcoder -> the pruned attribution graph."""

import pandas as pd
import torch

from engine.activations.batch import Batch
from engine.analyses.transcoder.attribution import Attribution, attribute
from engine.analyses.transcoder.config import GraphConfig
from engine.analyses.transcoder.pruning import Kinds, prune
from engine.analyses.transcoder.sparse import Code
from engine.core.cache import content_key
from engine.core.errors import InputError
from engine.core.limits import require_memory
from engine.core.outcome import Check, Context, Outcome
from engine.model.frozen import LINEAR_WITHIN, Frozen, why_untraceable
from engine.model.model import Model

MOST_NODES = 16_000
BYTES_PER_PAIR = 12  # The edges, their shares, and a passing copy.


@torch.no_grad()
def run_graph(config: GraphConfig, context: Context) -> Outcome:
    parent = context.parents["clt"]
    clt, window = parent.fitted(), parent.manifest["config"]["window"]
    context.progress.stage("Loading the model")
    model = context.model
    ids = model.encode_prompt(config.prompt, model.shape(context.cache).context - 1)
    _require_room(len(ids), len(ids) * (parent.tables["clt_layers"]["active"].sum()))
    clt = clt.to(model.device)
    if reason := why_untraceable(model, clt.reads):
        raise InputError(reason, "clt")
    batch = Batch.of(model, torch.tensor([ids]))
    frozen = Frozen(model, batch.ids[0], clt.reads)
    counted = torch.where(batch.mask[0])[0].to(model.device)
    codes = clt.codes(frozen.inputs[:, counted])
    kinds = Kinds(sum(len(code.values) for code in codes), clt.n_layers * len(ids), len(ids) + 1)
    _require_room(len(ids), kinds.features)

    graph = attribute(frozen, counted, clt, codes, model.head, context.progress)
    context.progress.stage("Pruning")
    pruned = prune(graph.edges, kinds, graph.probabilities, config.node_share, config.edge_share)
    nodes = _nodes(model, batch.ids[0].tolist(), counted.cpu(), codes, graph).assign(
        influence=pruned.influence.numpy(), cumulative=pruned.cumulative.numpy()
    )
    weights = graph.edges[pruned.targets, pruned.sources]
    summary = {
        "prompt": config.prompt,
        "n_layers": clt.n_layers,
        "nodes": len(nodes),
        "edges": int(graph.edges.count_nonzero()),
        "replacement": pruned.replacement,
        "completeness": pruned.completeness,
    }
    tables = {
        "graphs": pd.DataFrame([summary]),
        "graph_nodes": nodes[pruned.nodes.numpy()].reset_index(names="node"),
        "graph_edges": pd.DataFrame(
            {"source": pruned.sources, "target": pruned.targets, "weight": weights}
        ),
    }
    gap, most = graph.gap, LINEAR_WITHIN[model.dtype]
    meaning = f"most that a node's edges and bias miss its value by; should be at most {most:g}"
    notes = []
    if len(ids) > window:
        notes.append(f"The transcoder was assessed on only {window} positions.")
    origin = model.origin(config.prompt[:60], content_key(ids))
    return Outcome(origin, tables, [Check("edges_sum_to_nodes", gap <= most, gap, meaning)], notes)


def _require_room(n_tokens: int, n_nodes: float) -> None:
    size = BYTES_PER_PAIR * n_nodes**2
    if n_nodes > MOST_NODES:
        raise InputError(
            f"{n_tokens:,} tokens make about {n_nodes:,.0f} feature nodes, whose edges need "
            f"{size / 1e9:,.0f} GB. The limit is {MOST_NODES:,} nodes: about "
            f"{n_tokens * MOST_NODES // n_nodes:.0f} tokens with this transcoder.",
            "prompt",
        )
    require_memory(size, "Shorten the prompt.", "prompt")


def _nodes(
    model: Model, ids: list[int], counted: torch.Tensor, codes: list[Code], graph: Attribution
) -> pd.DataFrame:
    """A row for each node. For a token or a logit, `feature` is its token id."""
    depth = len(codes)
    parts = [
        {
            "kind": "feature",
            "layer": layer,
            "position": counted[code.tokens.cpu()],
            "feature": code.features.cpu(),
            "activation": code.values.cpu(),
        }
        for layer, code in enumerate(codes)
    ]
    parts += [{"kind": "error", "layer": n, "position": counted} for n in range(depth)]
    parts.append({"kind": "token", "layer": -1, "position": range(len(ids)), "feature": ids})
    logits = {"feature": graph.logits, "probability": graph.probabilities}
    parts.append({"kind": "logit", "layer": depth, "position": len(ids) - 1, **logits})
    nodes = pd.concat(map(pd.DataFrame, parts), ignore_index=True).astype({"feature": "Int32"})
    tokens = [ids[position] for position in nodes["position"]]
    tokens[-len(graph.logits) :] = graph.logits.tolist()
    labels = {token: model.token_label(token) for token in set(tokens)}
    return nodes.assign(token=[labels[token] for token in tokens])
