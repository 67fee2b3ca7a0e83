"""Several runs of one kind on one chart."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import altair as alt
import pandas as pd

from dashboard.charts.style import PALETTE, Layered

Tables = Mapping[str, pd.DataFrame]
DASHES = [[1, 0], [4, 3]]


class Overlay(NamedTuple):
    rows: Callable[[Tables], pd.DataFrame]  # Columns x, y and series.
    x_title: str
    y_title: str
    series: tuple[str, str]  # The result, and its control.
    log_x: bool
    caption: str


def _probe(tables: Tables) -> pd.DataFrame:
    fits = tables["probe_fits"].merge(tables["probe_layers"].query("chosen")[["label", "layer"]])
    medians = fits.groupby(["arm", "k", "label"])["f1"].median()
    return medians.groupby(["arm", "k"]).mean().rename_axis(["series", "x"]).reset_index(name="y")


def _lens(tables: Tables) -> pd.DataFrame:
    return tables["lens_layers"].rename(columns={"layer": "x", "kl": "y", "lens": "series"})


def _frontier(tables: Tables) -> pd.DataFrame:
    points = tables["frontier_points"].query(
        "noise == 0 and bits == bits.max() and layer == layer.min()"
    )
    medians = points.groupby(["subspace", "k"])["kl"].median()
    return medians.rename_axis(["series", "x"]).reset_index(name="y")


def _clt(tables: Tables) -> pd.DataFrame:
    own = tables["clt_layers"].rename(columns={"layer": "x", "nmse": "y"})
    return pd.concat([own.assign(series="transcoder"), own.assign(series="mean", y=1.0)])


OVERLAYS = {
    "probe": Overlay(
        _probe,
        "k (coordinates used), log scale",
        "F1 on held-out rows",
        ("probe", "shuffled_labels"),
        True,
        "The mean over each run's labels, each at its chosen layer.",
    ),
    "lens": Overlay(
        _lens,
        "Layer",
        "KL to the final output (nats)",
        ("tuned", "logit"),
        False,
        "Layer -1 is the embedding.",
    ),
    "frontier": Overlay(
        _frontier,
        "k (directions), log scale",
        "KL to the intact model (nats)",
        ("behavior", "random"),
        True,
        "Each run's first layer, at its most bits and without noise.",
    ),
    "clt": Overlay(
        _clt,
        "Layer",
        "Normalised MSE on held-out text",
        ("transcoder", "mean"),
        False,
        "Errors compare only at equal numbers of active features.",
    ),
}


def overlay_chart(kind: str, runs: dict[str, Tables]) -> Layered:
    """`runs` are by the name to show."""
    overlay = OVERLAYS[kind]
    table = pd.concat(overlay.rows(tables).assign(run=name) for name, tables in runs.items())
    table = table[table["series"].isin(overlay.series)][["run", "series", "x", "y"]]
    scale = alt.Scale(type="log" if overlay.log_x else "linear", nice=False, zero=False, padding=12)
    legend = alt.Legend(orient="bottom", title=None, labelLimit=500, direction="vertical")
    base = alt.Chart(table).encode(
        alt.X("x:Q", title=overlay.x_title, scale=scale).axis(
            values=sorted(set(table["x"])), format="d"
        ),
        alt.Y("y:Q", title=overlay.y_title),
        alt.Color("run:N", scale=alt.Scale(domain=list(runs), range=PALETTE), legend=legend),
    )
    dashes = alt.Scale(domain=list(overlay.series), range=DASHES)
    lines = base.mark_line().encode(alt.StrokeDash("series:N", scale=dashes, legend=legend))
    tooltip = ["run:N", "series:N", "x:Q", alt.Tooltip("y:Q", format=".3f")]
    return alt.layer(lines, base.mark_circle(opacity=1).encode(tooltip=tooltip)).properties(
        height=440
    )
