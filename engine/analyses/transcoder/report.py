"""Transcoder and graph tables, summed up for reading. No torch: the dashboard uses this too."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from engine.core.characters import named_pieces, named_prediction

CLASSES = ("backbone", "scaffold", "unmeasured", "dead")
SHOWN_NODES = 12


def classify(features: pd.DataFrame, threshold: float, min_fires: int) -> pd.Categorical:
    """Each feature's class, from how often it fired and from its score."""
    counts = features["fire_count"].to_numpy()
    cases = {
        "dead": counts == 0,
        "unmeasured": counts < min_fires,
        "scaffold": features["score"].to_numpy() <= threshold,
    }
    codes = np.select(
        list(cases.values()), [CLASSES.index(name) for name in cases], CLASSES.index("backbone")
    )
    return pd.Categorical.from_codes(codes, CLASSES)


def own_threshold(tables: Mapping[str, pd.DataFrame]) -> float:
    """The threshold at which a run classed its features and ablated the classes."""
    return json.loads(tables["runs"]["config"].item())["threshold"]


def classed_features(tables: Mapping[str, pd.DataFrame], threshold: float) -> pd.DataFrame:
    """A run's features, with their classes at any threshold."""
    features = tables["clt_features"]
    min_fires = json.loads(tables["runs"]["config"].item())["min_fires"]
    return features.assign(**{"class": classify(features, threshold, min_fires)})


def scaffold_share(classes: Any) -> float:
    """The share of scaffold among the features that fired often enough to be judged."""
    scaffold = int((classes == "scaffold").sum())
    measured = scaffold + int((classes == "backbone").sum())
    return scaffold / measured if measured else np.nan


def spearman(first: Any, second: Any) -> float:
    """The rank correlation of two sequences, or NaN if either does not vary."""
    table = pd.DataFrame({"first": np.asarray(first), "second": np.asarray(second)}, dtype=float)
    return float(table.corr(method="spearman").iloc[0, 1])


def sizes_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    made = f"trained on {row['train_tokens']:,} tokens" if row["train_tokens"] else "imported"
    return (
        f"{row['features']:,} features per layer, {made}; measured on {row['eval_tokens']:,} "
        f"held-out tokens from {row['eval_documents']:,} documents, with interventions on "
        f"{row['intervention_tokens']:,} of them."
    )


def all_replaced(replacements: pd.DataFrame) -> pd.DataFrame:
    """The cost of replacing all MLPs at once, indexed by what replaced them: clt or mean."""
    return replacements[replacements["layer"].isna()].set_index("replacement")


def clt_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each layer's error and classes, and the KL when its MLP alone is replaced.

    The control replaces an MLP by its mean, whose normalised error is 1 by definition.
    """
    alone = tables["clt_replacements"].dropna(subset="layer").astype({"layer": int})
    kl = alone.pivot(index="layer", columns="replacement", values="kl")
    scaffold = tables["clt_features"].groupby("layer")["class"].agg(scaffold_share).astype(float)
    layers = tables["clt_layers"].set_index("layer")[["active", "dead", "nmse"]]
    own = layers.assign(series="transcoder", kl=kl["clt"], scaffold=scaffold, backbone=1 - scaffold)
    mean = layers[[]].assign(series="mean", kl=kl["mean"], nmse=1.0)
    return pd.concat([own, mean]).reset_index()


def clt_finding(tables: Mapping[str, pd.DataFrame], threshold: float | None = None) -> str:
    """How well the transcoder stands in for the MLPs, and how many features move the loss."""
    threshold = threshold or own_threshold(tables)
    kl = all_replaced(tables["clt_replacements"])["kl"]
    fidelity = (
        f"Replacing all MLPs by the transcoder moves held-out predictions by KL {kl['clt']:.2f} "
        f"nats, against {kl['mean']:.2f} for replacing them by their means."
    )
    counts = classed_features(tables, threshold)["class"].value_counts()
    measured = counts["backbone"] + counts["scaffold"]
    if not measured:
        return f"{fidelity} No feature fired often enough to be scored."
    return (
        f"{fidelity} Of {measured:,} features that fired often enough to be scored, "
        f"{counts['backbone'] / measured:.0%} are backbone: a firing is estimated to move the loss "
        f"by over {threshold:g} nats."
    )


def clt_report(tables: Mapping[str, pd.DataFrame]) -> str:
    data = tables["clt_data"]
    classes = tables["clt_features"]["class"]
    headline = clt_headline(tables).set_index(["series", "layer"])
    own = headline.loc["transcoder"]
    layers = own[["active", "dead", "nmse", "scaffold"]].assign(
        kl_replaced=own["kl"], kl_mean=headline.loc["mean"]["kl"]
    )
    whole = all_replaced(tables["clt_replacements"])
    margins = ["pairwise_median", "margin_median", "margin_p10", "margin_p90", "relative_median"]
    parts = [
        sizes_sentence(data),
        _printed(layers.reset_index()),
        f"Mean normalised MSE {layers['nmse'].mean():.3f} at {layers['active'].sum():.0f} active "
        f"features per token.\nAll MLPs replaced: KL {whole.at['clt', 'kl']:.3f} and loss "
        f"{whole.at['clt', 'loss']:.3f}; by their means {whole.at['mean', 'kl']:.3f} and "
        f"{whole.at['mean', 'loss']:.3f}; intact loss {data['loss'].item():.3f}.",
        ", ".join(f"{(classes == name).sum():,} {name}" for name in CLASSES)
        + f". Scaffold is {scaffold_share(classes):.0%} of those measured.",
        _printed(tables["clt_ablations"]),
        f"Support codes at layer {data['code_layer'].item()}\n{_printed(tables['clt_codes'])}",
        _printed(tables["clt_margins"][["scope", "code", *margins]]),
    ]
    return "\n\n".join(filter(None, parts))


def _printed(table: pd.DataFrame) -> str:
    """A table as text, without its run's id. An empty table prints nothing."""
    if table.empty:
        return ""
    table = table.drop(columns="run_id", errors="ignore")
    return table.to_string(index=False, float_format="{:.3f}".format)


def named_nodes(nodes: pd.DataFrame) -> pd.DataFrame:
    """A graph's nodes, with split characters named in their tokens."""
    is_logit = nodes["kind"] == "logit"
    known = nodes[~is_logit].groupby("position")["token"].first()
    labels = known.reindex(range(nodes["position"].max() + 1), fill_value=" ").tolist()
    tokens = nodes["position"].map(dict(enumerate(named_pieces(labels))))
    predicted = nodes.loc[is_logit, "token"].map(
        lambda token: named_prediction(labels, len(labels) - 1, token)
    )
    return nodes.assign(token=tokens.mask(is_logit, predicted))


def graph_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The tokens that the model predicts, and the features with the most influence on them."""
    nodes = named_nodes(tables["graph_nodes"])
    features = nodes[nodes["kind"] == "feature"].nlargest(SHOWN_NODES, "influence")
    return pd.concat([nodes[nodes["kind"] == "logit"], features])


def graph_finding(tables: Mapping[str, pd.DataFrame]) -> str:
    """The model's prediction, and how much of it the graph accounts for."""
    top = graph_headline(tables).nlargest(1, "probability").iloc[0]
    return (
        f"The model predicts “{top['token']}” ({top['probability']:.0%}). The graph traces "
        f"{tables['graphs']['replacement'].item():.0%} of the influence on its likeliest tokens "
        "back to the prompt; the rest starts at what the transcoder misses."
    )


def graph_sentence(tables: Mapping[str, pd.DataFrame]) -> str:
    """A graph's two scores, and its size before and after pruning."""
    row = tables["graphs"].iloc[0]
    return (
        f"Replacement score {row['replacement']:.2f}, completeness {row['completeness']:.2f}. "
        f"Pruning keeps {len(tables['graph_nodes']):,} of {row['nodes']:,} nodes and "
        f"{len(tables['graph_edges']):,} of {row['edges']:,} edges."
    )


def graph_report(tables: Mapping[str, pd.DataFrame]) -> str:
    nodes = graph_headline(tables)
    logits = nodes[nodes["kind"] == "logit"]
    columns = ["layer", "feature", "position", "token", "activation", "influence"]
    features = nodes.loc[nodes["kind"] == "feature", columns]
    parts = [
        graph_sentence(tables),
        "Next: " + ", ".join(f"{row.token} {row.probability:.1%}" for row in logits.itertuples()),
        "Most influential features\n"
        + features.to_string(index=False, float_format="{:.3g}".format),
    ]
    return "\n\n".join(parts)
