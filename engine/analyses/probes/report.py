"""A probe run's tables, summed up for reading. No torch: the dashboard uses this too."""

from collections.abc import Mapping

import pandas as pd

from engine.core.characters import joined
from engine.core.fields import layer_name

BAND = (0.05, 0.95)
CONTROLS = ("random_coordinates", "shuffled_labels")
METRICS = {"f1": "F1", "roc_auc": "ROC-AUC", "average_precision": "Average precision"}
NOUNS = {"mlp_post": "neuron", "clt": "feature", "sae": "latent"}
SHOWN_COORDINATES = 8
SHOWN_TEXTS = 8


def noun_of(site: str) -> str:
    """What one coordinate of a site is called."""
    return NOUNS.get(site, "coordinate")


def _counted(number: int, site: str) -> str:
    return f"1 {noun_of(site)}" if number == 1 else f"{number} {noun_of(site)}s"


def curves(fits: pd.DataFrame, metric: str = "f1") -> pd.DataFrame:
    """A metric per label, layer, arm and k: its median `value` over repeats, and its band."""
    values = fits.dropna(subset=metric).groupby(["label", "layer", "arm", "k"], sort=False)[metric]
    summary = {
        "value": values.median(),
        "low": values.quantile(BAND[0]),
        "high": values.quantile(BAND[1]),
        "fits": values.size(),
    }
    return pd.DataFrame(summary).reset_index()


def probe_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Held-out F1 per label, layer, arm and k. `chosen` marks the layer chosen on training rows."""
    table = curves(tables["probe_fits"]).rename(columns={"arm": "series", "value": "f1"})
    return table.merge(tables["probe_layers"][["label", "layer", "chosen"]])


def probe_finding(
    tables: Mapping[str, pd.DataFrame],
    label: str | None = None,
    layer: int | None = None,
    k: int | None = None,
    metric: str = "f1",
) -> str:
    """One probe's score beside its controls, or, without a label, that of all classes together.

    By default a class is taken at its chosen layer, and at the largest k.
    """
    fits = tables["probe_fits"]
    site = fits["site"].iloc[0]
    k = k or int(fits.loc[fits["arm"] == "probe", "k"].max())
    places = tables["probe_layers"]
    places = places[places["chosen"] if layer is None else places["layer"] == layer]
    if label is not None:
        places = places[places["label"] == label]
    table = curves(fits[fits["k"] == k].merge(places[["label", "layer"]]), metric)
    if "probe" not in set(table["arm"]):
        return f"{METRICS[metric]} is not defined on these held-out rows."
    wide = table.pivot(index="label", columns="arm", values=["value", "high"])
    scores = wide["value"]["probe"]
    names = dict(zip(CONTROLS, (f"random {noun_of(site)}s", "shuffled labels"), strict=True))
    tops = wide["high"].filter(CONTROLS).rename(columns=names)
    if len(scores) == 1:
        result = (
            f"A probe on {_counted(k, site)} of layer {layer_name(table['layer'].iloc[0])} finds "
            f"“{scores.index[0]}” in held-out rows with {METRICS[metric]} {scores.item():.2f}."
        )
    else:
        result = (
            f"Probes on {_counted(k, site)} each find the {len(scores)} classes in held-out rows "
            f"with {METRICS[metric]} {scores.min():.2f} to {scores.max():.2f}."
        )
    return f"{result} {_against_controls(scores, tops)}"


def _against_controls(scores: pd.Series, tops: pd.DataFrame) -> str:
    """Whether each class's score is above the top of its bands. `tops` has a column per control."""
    if tops.columns.empty:
        return "No control was run."
    above = scores > tops.max(axis="columns")
    if len(scores) > 1:
        return (
            f"That is above the 95th percentile of {' and of '.join(tops)} for {above.sum()} of "
            f"the {len(scores)}."
        )
    reached = " and ".join(f"{name} {top:.2f}" for name, top in tops.iloc[0].items())
    verdict = "is above" if above.item() else "does not stand clear of"
    return f"That {verdict} what the controls reach: {reached} (95th percentile)."


def rows_sentence(data: pd.DataFrame) -> str:
    """What became of the rows of the data."""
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


def probe_report(tables: Mapping[str, pd.DataFrame]) -> str:
    parts = [f"{rows_sentence(tables['probe_data'])}\n{_columns_sentence(tables)}"]
    headline = probe_headline(tables)
    for _, own in headline[headline["chosen"]].groupby("label", sort=False):
        parts.append(_class_report(own, tables))
    parts.append(search_sentence(tables["probe_searches"]))
    if len(tables["probe_channels"]):
        kept = tables["probe_channels"].pivot_table("f1", ["label", "layer"], "subspace")
        parts.append(f"F1 of a dense probe in each channel\n{kept.round(3).to_string()}")
    if len(tables["probe_feature_classes"]):
        counts = tables["probe_feature_classes"]["class"].value_counts().items()
        parts.append("Chosen features: " + ", ".join(f"{n} {name}" for name, n in counts))
    return "\n\n".join(filter(None, parts))


def _columns_sentence(tables: Mapping[str, pd.DataFrame]) -> str:
    """The columns that were read, and the size of each class."""
    data = tables["probe_data"].iloc[0]
    columns = ", ".join(
        f"{role} column {data[f'{role}_column']!r}"
        for role in ("text", "label", "group")
        if pd.notna(data[f"{role}_column"])
    )
    classes = tables["probe_classes"].itertuples()
    sizes = "Train + test rows: " + ", ".join(
        f"{x.label} {x.n_train} + {x.n_test}" for x in classes
    )
    return f"{columns[0].upper()}{columns[1:]}. {sizes}" if columns else sizes


def _class_report(headline: pd.DataFrame, tables: Mapping[str, pd.DataFrame]) -> str:
    """F1 against k, from the headline's rows for one class at its chosen layer."""
    label = headline["label"].iloc[0]
    layer = headline["layer"].iloc[0]
    arms = {arm: rows.set_index("k").sort_index() for arm, rows in headline.groupby("series")}
    table = pd.DataFrame({"F1": arms["probe"]["f1"].map("{:.3f}".format)})
    for arm in CONTROLS:
        if arm in arms:
            table[arm] = arms[arm].apply("{0.f1:.2f} ({0.low:.2f}-{0.high:.2f})".format, axis=1)
    splits = tables["probe_splits"]
    for k, f1 in splits[splits["label"] == label].groupby("k")["f1"]:
        table.loc[k, "other_splits"] = "{:.2f}-{:.2f}".format(*f1.quantile(list(BAND)))

    title = f"{label!r} at layer {layer_name(layer)} (chosen on training rows)"
    if "dense" in arms:
        title += f"; dense F1 {arms['dense']['f1'].item():.3f}"
    fits = tables["probe_fits"]
    probes = fits[(fits["label"] == label) & (fits["layer"] == layer) & (fits["arm"] == "probe")]
    top = probes.nlargest(1, "k")["features"].item()[:SHOWN_COORDINATES]
    title += f"; top coordinates {' '.join(map(str, top))}"
    return f"{title}\n{table.reset_index().to_string(index=False, na_rep='')}"


def ablation_summary(ablations: pd.DataFrame) -> pd.DataFrame:
    """Per class: the chosen neurons' change in loss, and the range of the random sets'."""
    columns = ["label", "examples", "loss", "change", "change_low", "change_high"]
    random = ablations[ablations["arm"] == "random"].groupby("label")["change"]
    ends = random.agg(random_min="min", random_max="max")
    return ablations[ablations["arm"] == "chosen"][columns].join(ends, on="label")


def neurons_headline(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """What ablating the neurons does to each class's loss, beside random sets."""
    return ablation_summary(tables["neuron_ablations"])


def neurons_finding(tables: Mapping[str, pd.DataFrame]) -> str:
    """What ablating the neurons does to the loss on their own class, beside random sets."""
    about = tables["neuron_data"].iloc[0]
    chosen = (
        f"the {_counted(len(about['features']), about['site'])} chosen for “{about['label']}” at "
        f"layer {layer_name(about['layer'])}"
    )
    summary = neurons_headline(tables)
    own = next(summary[summary["label"] == about["label"]].itertuples(), None)
    if own is None:
        return f"No change in loss on that class was measured for {chosen}."
    interval = ""
    if pd.notna(own.change_low):
        interval = f" (95% interval {own.change_low:+.3f} to {own.change_high:+.3f})"
    return (
        f"Mean-ablating {chosen} changes the held-out loss on that class by {own.change:+.3f} nats "
        f"per token{interval}. Random sets of that size change it by {own.random_min:+.3f} to "
        f"{own.random_max:+.3f}."
    )


def neurons_report(tables: Mapping[str, pd.DataFrame]) -> str:
    about = tables["neuron_data"].iloc[0]
    parts = [
        f"{about['label']!r}, {about['site']} at layer {layer_name(about['layer'])}: "
        + " ".join(map(str, about["features"]))
    ]
    if len(tables["neuron_texts"]):
        texts = tables["neuron_texts"].query("rank <= 2").head(SHOWN_TEXTS).itertuples()
        parts.append("\n".join(f"{x.feature:>6} {x.value:7.2f}  {joined(x.tokens)}" for x in texts))
        parts.append(
            "Change in held-out loss when they are mean-ablated, in nats, with its 95% interval\n"
            + neurons_headline(tables).to_string(index=False, float_format="{:.4f}".format)
        )
    return "\n\n".join(parts)
