"""Transcoder and graph tables, summed up for reading. No torch: the dashboard uses this too."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from engine.core.fields import layer_name

CLASSES = ("backbone", "scaffold", "unmeasured", "dead")
SHOWN_NODES = 12


def classify(features: pd.DataFrame, threshold: float, min_fires: int) -> pd.Categorical:
    counts = features["fire_count"].to_numpy()
    cases = [counts == 0, counts < min_fires, features["score"].to_numpy() <= threshold]
    return pd.Categorical.from_codes(np.select(cases, [3, 2, 1], 0), CLASSES)


def scaffold_share(classes: Any) -> float:
    """Among the features that fired often enough to be judged."""
    scaffold, backbone = (int((classes == name).sum()) for name in ("scaffold", "backbone"))
    return scaffold / (scaffold + backbone) if scaffold + backbone else np.nan


def spearman(first: Any, second: Any) -> float:
    """NaN where either does not vary."""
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
    return replacements[replacements["layer"].isna()].set_index("replacement")


def clt_report(tables: Mapping[str, pd.DataFrame]) -> str:
    layers, features, data = tables["clt_layers"], tables["clt_features"], tables["clt_data"]
    replaced = tables["clt_replacements"]
    alone = replaced.dropna(subset="layer").pivot(index="layer", columns="replacement", values="kl")
    table = layers.set_index("layer")[["active", "dead", "nmse"]].assign(
        scaffold=features.groupby("layer")["class"].agg(scaffold_share),
        kl_replaced=alone["clt"].to_numpy(),
        kl_mean=alone["mean"].to_numpy(),
    )
    whole, counts = all_replaced(replaced), features["class"].value_counts()
    text = {"index": False, "float_format": "{:.3f}".format}
    margins = ["scope", "code", "pairwise_median", "margin_median", "margin_p10", "margin_p90"]
    ablations = tables["clt_ablations"].drop(columns="run_id")
    parts = [
        sizes_sentence(data),
        table.reset_index().to_string(**text),
        f"Mean normalised MSE {layers['nmse'].mean():.3f} at {layers['active'].sum():.0f} active "
        f"features per token.\nAll MLPs replaced: KL {whole.at['clt', 'kl']:.3f} and loss "
        f"{whole.at['clt', 'loss']:.3f}; by their means {whole.at['mean', 'kl']:.3f} and "
        f"{whole.at['mean', 'loss']:.3f}; intact loss {data['loss'].item():.3f}.",
        ", ".join(f"{counts.get(name, 0):,} {name}" for name in CLASSES)
        + f". Scaffold is {scaffold_share(features['class']):.0%} of those measured.",
        ablations.to_string(**text) if len(ablations) else "",
        f"Support codes at layer {data['code_layer'].item()}\n"
        + tables["clt_codes"].drop(columns="run_id").to_string(**text),
        tables["clt_margins"].filter([*margins, "relative_median"]).to_string(**text),
    ]
    return "\n\n".join(filter(None, parts))


def graph_sentence(tables: Mapping[str, pd.DataFrame]) -> str:
    row = tables["graphs"].iloc[0]
    return (
        f"Replacement score {row['replacement']:.2f}, completeness {row['completeness']:.2f}. "
        f"Pruning keeps {len(tables['graph_nodes']):,} of {row['nodes']:,} nodes and "
        f"{len(tables['graph_edges']):,} of {row['edges']:,} edges."
    )


def graph_report(tables: Mapping[str, pd.DataFrame]) -> str:
    nodes = tables["graph_nodes"]
    logits = nodes[nodes["kind"] == "logit"]
    top = nodes[nodes["kind"] == "feature"].nlargest(SHOWN_NODES, "influence")
    shown = top.assign(layer=top["layer"].map(layer_name))
    columns = ["layer", "feature", "position", "token", "activation", "influence"]
    return "\n\n".join(
        [
            graph_sentence(tables),
            "Next: " + ", ".join(f"{x.token} {x.probability:.1%}" for x in logits.itertuples()),
            "Most influential features\n"
            + shown[columns].to_string(index=False, float_format="{:.3g}".format),
        ]
    )
