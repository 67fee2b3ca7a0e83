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


def overlay_chart(overlay: Overlay, runs: dict[str, Tables]) -> Layered:
    """`runs` are by the name to show."""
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
