"""A probe run's tables, summed up for reading. No torch: the dashboard uses this too."""

import pandas as pd

from engine.core.fields import layer_name

BAND = (0.05, 0.95)


def curves(fits: pd.DataFrame, metric: str = "f1") -> pd.DataFrame:
    """Per arm and k, the median of a metric and its band over repeats: value, low, high, fits."""
    values = fits.dropna(subset=metric).groupby(["arm", "k"])[metric]
    low, high = map(values.quantile, BAND)
    summary = {"value": values.median(), "low": low, "high": high, "fits": values.size()}
    return pd.DataFrame(summary).reset_index()


def rows_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    return (
        f"{row['rows_read']:,} rows read, {row['rows_skipped']:,} skipped, "
        f"{row['rows_truncated']:,} truncated, {row['rows_duplicate']:,} repeats of another text."
    )


def stability(splits: pd.DataFrame) -> tuple[str, pd.Series]:
    """For one label and k: the interval on F1 in words, and each neuron's share of the splits."""
    low, high = splits["f1"].quantile(list(BAND))
    words = f"F1 {low:.3f} to {high:.3f} (5th to 95th percentile of {len(splits)} other splits)"
    return words, splits["features"].explode().value_counts() / len(splits)


def search_sentence(searches: pd.DataFrame) -> str:
    """How each k was searched. A plain ranking needs no remark."""
    kinds = {"path": "lasso path", "exact": "exact best subset", "swap": "swap search"}
    found = searches[searches["search"] != "ranking"].groupby(["search", "candidates"], sort=False)
    parts = [
        f"k = {', '.join(map(str, ks))}: {kinds[search]} among the top {size} by F"
        for (search, size), ks in found["k"]
    ]
    return "; ".join(parts) + "." if parts else ""


def ablation_summary(ablations: pd.DataFrame) -> pd.DataFrame:
    """Per class: the chosen neurons' change in loss, and the range of the random sets'."""
    columns = ["label", "examples", "loss", "change", "change_low", "change_high"]
    random = ablations[ablations["arm"] == "random"].groupby("label")["change"]
    ends = random.agg(random_min="min", random_max="max")
    return ablations[ablations["arm"] == "chosen"][columns].join(ends, on="label")


def neurons_report(tables: dict[str, pd.DataFrame]) -> str:
    row = tables["neuron_data"].iloc[0]
    parts = [
        f"{row['label']!r}, {row['site']} at layer {layer_name(row['layer'])}: "
        + " ".join(map(str, row["features"]))
    ]
    if len(tables["neuron_texts"]):
        texts = tables["neuron_texts"].query("rank <= 2").head(8)
        parts.append(
            "\n".join(
                f"{x.feature:>6} {x.value:7.2f}  {''.join(x.tokens).replace('␣', ' ')}"
                for x in texts.itertuples()
            )
        )
        summary = ablation_summary(tables["neuron_ablations"])
        parts.append(
            "Change in held-out loss when they are mean-ablated, in nats, with its 95% interval\n"
            + summary.to_string(index=False, float_format="{:.4f}".format)
        )
    return "\n\n".join(parts)


def probe_report(tables: dict[str, pd.DataFrame]) -> str:
    fits, layers, data = tables["probe_fits"], tables["probe_layers"], tables["probe_data"]
    text, label, group = data.iloc[0][["text_column", "label_column", "group_column"]]
    classes = tables["probe_classes"].itertuples()
    parts = [
        f"{rows_sentence(data)}\n"
        + (f"Text column {text!r}, label" if pd.notna(text) else "Label")
        + f" column {label!r}"
        + (f", group column {group!r}" if pd.notna(group) else "")
        + ". Train + test rows: "
        + ", ".join(f"{row.label} {row.n_train} + {row.n_test}" for row in classes)
    ]
    for choice in layers[layers["chosen"]].itertuples():
        own = fits[(fits["label"] == choice.label) & (fits["layer"] == choice.layer)]
        summary = curves(own).set_index("k")
        table = pd.DataFrame({"F1": summary.query("arm == 'probe'")["value"].map("{:.3f}".format)})
        for arm, band in summary[~summary["arm"].isin(["probe", "dense"])].groupby("arm"):
            table[arm] = band.apply("{0.value:.2f} ({0.low:.2f}-{0.high:.2f})".format, axis=1)
        ceiling = "".join(f"; dense F1 {f1:.3f}" for f1 in own.query("arm == 'dense'")["f1"])
        top = own.query("arm == 'probe'").iloc[-1]["features"][:8]
        if len(tables["probe_splits"]):
            splits = tables["probe_splits"]
            splits = splits[splits["label"] == choice.label].groupby("k")["f1"]
            ends = pd.concat(map(splits.quantile, BAND), axis=1, keys=["low", "high"])
            table["other_splits"] = [
                "{:.2f}-{:.2f}".format(*ends.loc[k]) if k in ends.index else "" for k in table.index
            ]
        parts.append(
            f"{choice.label!r} at layer {layer_name(choice.layer)} (chosen on training rows)"
            f"{ceiling}; top coordinates {' '.join(map(str, top))}\n"
            + table.reset_index().to_string(index=False)
        )
    if len(tables["probe_searches"]):
        parts.append(search_sentence(tables["probe_searches"]))
    if len(tables["probe_channels"]):
        kept = tables["probe_channels"].pivot_table("f1", ["label", "layer"], "subspace")
        parts.append(f"F1 of a dense probe in each channel\n{kept.round(3).to_string()}")
    if len(tables["probe_feature_classes"]):
        counts = tables["probe_feature_classes"]["class"].value_counts().items()
        parts.append("Chosen features: " + ", ".join(f"{n} {name}" for name, n in counts))
    return "\n\n".join(filter(None, parts))
