"""The headlines of several runs of one kind, on one chart."""

from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

import altair as alt
import pandas as pd

from dashboard.charts.style import LAYER_LABEL, PALETTE, Layered, spread_scale
from dashboard.charts.text import PAGE_INK, wrapping

Tables = Mapping[str, pd.DataFrame]
SHAPES = ["circle", "cross", "square"]  # Of the series.
SHIFT = 7  # Pixels sideways from one run's marks to the next's, so that equal curves both show.
SHIFTS_ROOM = 450  # Pixels for all of them, along the whole axis.
KEY = "Dashed lines are controls. Runs are shifted sideways a little, so that equal ones show."


class Overlay(NamedTuple):
    """Which column of an analysis's headline is compared, and along what.

    Along k, a run shows its `chosen` layer. Along the layers, it shows each series' largest k.
    """

    headline: Callable[[Tables], pd.DataFrame]
    x: Literal["k", "layer"]
    y: str
    title: str  # Of y.
    series: tuple[str, ...]  # The result, then its control, and then any other.
    caption: str = ""
    spread: bool = False  # Whether y spans orders of magnitude.
    usual_runs: int = 1  # How many the overview starts with.


def overlay_rows(overlay: Overlay, runs: Mapping[str, Tables]) -> pd.DataFrame:
    """A row per run, series and x. Several classes count as their mean."""
    parts = []
    for name, tables in runs.items():
        rows = overlay.headline(tables)
        rows = rows[rows["series"].isin(overlay.series)]
        if overlay.x == "k":
            rows = rows[rows["chosen"]]
        elif "k" in rows:
            rows = rows[rows["k"] == rows.groupby("series")["k"].transform("max")]
        means = rows.groupby(["series", overlay.x], as_index=False)[overlay.y].mean()
        parts.append(means.assign(run=name)[["run", *means]])
    return pd.concat(parts, ignore_index=True)


def layer_axis(layers: pd.Series) -> alt.X:
    """An axis with every layer between the first of these and the last."""
    domain = list(range(layers.min(), layers.max() + 1))
    axis = alt.Axis(labelExpr=LAYER_LABEL, labelAngle=0, labelOverlap=True, grid=True)
    return alt.X("layer:O", title="Layer", scale=alt.Scale(domain=domain), axis=axis)


def run_curves(
    overlay: Overlay, rows: pd.DataFrame, x: alt.X, y_title: str | None, first_colour: int = 0
) -> Layered:
    """Each run in a colour of its own, and each series in a shape. A control is dashed."""
    names = list(rows["run"].unique())
    numbers = range(first_colour, first_colour + len(names))
    colour = alt.Color(
        "run:N",
        scale=alt.Scale(domain=names, range=[PALETTE[n % len(PALETTE)] for n in numbers]),
        legend=alt.Legend(
            title=None, symbolLimit=0, symbolType="square", symbolStrokeWidth=0, **wrapping()
        ),
    )
    words = "replace(datum.label, '_', ' ')"
    shape = alt.Shape(
        "series:N",
        scale=alt.Scale(domain=overlay.series, range=SHAPES),
        legend=alt.Legend(
            title=None, symbolFillColor=PAGE_INK, symbolStrokeWidth=0, labelExpr=words
        ),
    )
    is_control = alt.FieldOneOfPredicate(field="series", oneOf=list(overlay.series[1:2]))
    dashes = alt.condition(is_control, alt.value([5, 3]), alt.value([1, 0]))
    axis = spread_scale(rows[overlay.y]) if overlay.spread else {}
    # In a deep model the runs move closer, so that each stays at its own layer.
    step = min(SHIFT, SHIFTS_ROOM / rows[overlay.x].nunique() / len(names))
    shifts = {name: step * (n - (len(names) - 1) / 2) for n, name in enumerate(names)}
    base = alt.Chart(rows.assign(shift=rows["run"].map(shifts))).encode(
        x, alt.Y(f"{overlay.y}:Q", title=y_title, **axis), colour
    )
    shift = alt.expr("datum.shift")
    lines = base.mark_line(xOffset=shift).encode(detail="series:N", strokeDash=dashes)
    points = base.mark_point(xOffset=shift, filled=True, opacity=1, size=60).encode(
        shape,
        tooltip=["run:N", "series:N", overlay.x, alt.Tooltip(overlay.y, format=".3f")],
    )
    return alt.layer(lines, points)


def overlay_chart(overlay: Overlay, runs: Mapping[str, Tables]) -> Layered:
    """`runs` holds each run's tables, by the name to show."""
    rows = overlay_rows(overlay, runs)
    if overlay.x == "layer":
        x = layer_axis(rows["layer"])
    else:
        scale = alt.Scale(type="log", nice=False, padding=SHIFT * len(runs))
        axis = alt.Axis(values=sorted(set(rows["k"])), format="d")
        x = alt.X("k:Q", title="k, log scale", scale=scale, axis=axis)
    height = max(400, 60 * len(runs))  # The legend of long names needs room too.
    return run_curves(overlay, rows, x, overlay.title).properties(height=height)
