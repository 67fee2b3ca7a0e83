"""A probe run's tables, summed up for reading. No torch: the dashboard uses this too."""

import pandas as pd

from engine.config import layer_name

BAND = (0.05, 0.95)


def curves(fits: pd.DataFrame, metric: str = "f1") -> pd.DataFrame:
    """Per arm and k, the median of a metric and its band over repeats: value, low, high, fits."""
    values = fits[fits["converged"]].groupby(["arm", "k"])[metric]
    low, high = map(values.quantile, BAND)
    summary = {"value": values.median(), "low": low, "high": high, "fits": values.size()}
    return pd.DataFrame(summary).reset_index()


def rows_sentence(data: pd.DataFrame) -> str:
    row = data.iloc[0]
    return (
        f"{row['rows_read']:,} rows read, {row['rows_skipped']:,} skipped, "
        f"{row['rows_truncated']:,} truncated, {row['rows_duplicate']:,} repeats of another text."
    )


def report(tables: dict[str, pd.DataFrame]) -> str:
    fits, layers, data = tables["probe_fits"], tables["probe_layers"], tables["probe_data"]
    text, label, group = data.iloc[0][["text_column", "label_column", "group_column"]]
    classes = tables["probe_classes"].itertuples()
    parts = [
        f"{rows_sentence(data)}\nText column {text!r}, label column {label!r}"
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
        parts.append(
            f"{choice.label!r} at layer {layer_name(choice.layer)} (chosen on training rows)"
            f"{ceiling}; top coordinates {' '.join(map(str, top))}\n"
            + table.reset_index().to_string(index=False)
        )
    return "\n\n".join(parts)
