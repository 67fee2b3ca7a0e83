"""Lens and trajectory tables, summed up for reading. No torch: the dashboard uses this too."""

from collections.abc import Mapping

import pandas as pd

from engine.core.characters import named_pieces, named_prediction
from engine.core.fields import layer_name

BAR_WIDTH = 44
METRICS = ["kl", "entropy", "agreement", "loss"]


def lens_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each layer's metrics for the tuned lens, and for the logit lens as its control."""
    layers = tables["lens_layers"].rename(columns={"lens": "series"})
    layers = layers[layers["series"].isin(["tuned", "logit"])]
    return layers[["series", "layer", *METRICS]]


def lens_finding(tables: Mapping[str, pd.DataFrame]) -> str:
    """From which layer each lens agrees with the model, and how far it is on average."""
    agreement = lens_headline(tables).pivot(index="layer", columns="series", values="agreement")
    kl = tables["lens_means"].set_index("lens")["kl"]
    return (
        "The tuned lens names the model's final prediction at least half the time "
        f"{_from_layer(agreement['tuned'] >= 0.5)}, and the logit lens "
        f"{_from_layer(agreement['logit'] >= 0.5)}. Before the last layer, their mean KL to the "
        f"final output is {kl['tuned']:.2f} and {kl['logit']:.2f} nats on held-out text."
    )


def _from_layer(holds: pd.Series) -> str:
    """The layer from which something holds up to the last one, in words. `holds` is by layer."""
    holds = holds.sort_index()
    lasting = holds.index[holds[::-1].cummin()[::-1]]
    if len(lasting) <= 1:
        return "only at the last layer"
    return "from the embedding on" if lasting[0] < 0 else f"from layer {lasting[0]} on"


def sizes_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    fitted = f"Fitted on {row['train_tokens']:,} tokens" if row["train_tokens"] else "Imported"
    return (
        f"{fitted}; measured on {row['eval_tokens']:,} held-out tokens from "
        f"{row['eval_documents']:,} documents."
    )


def lens_report(tables: Mapping[str, pd.DataFrame]) -> str:
    wide = tables["lens_layers"].pivot(index="layer", columns="lens", values=METRICS)
    shown = [(metric, lens) for metric in METRICS for lens in ("logit", "tuned")]
    shown.insert(1, ("kl", "untrained"))
    table = wide[shown].rename(index=layer_name).rename_axis(columns=[None, None])
    means = [
        f"  {row.lens:<10}{row.kl:8.3f}  ({row.kl_low:.3f} to {row.kl_high:.3f})"
        for row in tables["lens_means"].itertuples()
    ]
    parts = [
        sizes_sentence(tables["lens_data"]),
        table.to_string(float_format="{:.3f}".format),
        _kl_bars(lens_headline(tables)),
        "\n".join(["Mean KL over the layers before the last, with its 95% interval", *means]),
    ]
    return "\n\n".join(parts)


def _kl_bars(headline: pd.DataFrame) -> str:
    """A bar chart in characters, with two bars for each layer."""
    unit = max(headline["kl"].max(), 1e-9) / BAR_WIDTH
    lines = ["KL to the final output, in nats (. logit lens, # tuned lens)"]
    for layer, kl in headline.pivot(index="layer", columns="series", values="kl").iterrows():
        for name, mark, value in ((layer_name(layer), ".", kl["logit"]), ("", "#", kl["tuned"])):
            lines.append(f"{name:>5} |{mark * round(value / unit)} {value:.2f}")
    return "\n".join(lines)


def trajectory_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Each lens's top token at each layer and position."""
    return named_cells(tables["trajectory_cells"], tables["trajectory_tokens"])


def named_cells(cells: pd.DataFrame, tokens: pd.DataFrame) -> pd.DataFrame:
    """Cells with their prompt `token` and its `settles`, and with split characters named."""
    labels = tokens.drop_duplicates("position").sort_values("position")["token"].tolist()
    predictions = zip(cells["position"], cells["top_token"], strict=True)
    named = cells.assign(
        token=cells["position"].map(dict(enumerate(named_pieces(labels)))),
        top_token=[named_prediction(labels, position, top) for position, top in predictions],
    )
    return named.merge(tokens[["lens", "position", "settles"]], on=["lens", "position"])


def trajectory_finding(tables: Mapping[str, pd.DataFrame]) -> str:
    """The prediction after the whole prompt, and the layer from which each lens makes it."""
    cells = trajectory_headline(tables)
    cells = cells[cells["position"] == cells["position"].max()]
    final = cells.loc[cells["layer"].idxmax()]
    settling = [
        f"the {lens} lens {_from_layer(own.set_index('layer').eval('layer >= settles'))}"
        for lens, own in cells.sort_values("lens", ascending=False).groupby("lens", sort=False)
    ]
    return (
        f"After the whole prompt, the model predicts “{final['top_token']}” "
        f"({final['probability']:.0%}). That is the top token of {', and of '.join(settling)}."
    )


def trajectory_report(tables: Mapping[str, pd.DataFrame]) -> str:
    parts = []
    for lens, cells in trajectory_headline(tables).groupby("lens"):
        tokens = cells.groupby("position")[["token", "settles"]].first()
        grid = cells.pivot(index="position", columns="layer", values="top_token")
        grid = grid.rename(columns=layer_name).assign(settles=tokens["settles"].map(layer_name))
        grid.index = pd.Index(tokens["token"], name="after")
        parts.append(f"Top prediction of the {lens} lens\n{grid.to_string()}")
    return "\n\n".join(parts)
