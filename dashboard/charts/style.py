"""One colour and line per role on every page.

The hues are Okabe and Ito's, which colour-blind readers tell apart, at a lightness that shows on
both a light and a dark background. Lines differ in dashes too.
"""

from collections.abc import Mapping
from typing import Any, Final

import altair as alt
import pandas as pd

from dashboard.charts.text import bottom_legend

ROLES = {
    "result": ("#2b8cd6", [1, 0]),
    "control": ("#e69f00", [5, 3]),
    "second control": ("#cc79a7", [2, 2]),
    "ceiling": ("#009e73", [9, 4]),
    "rival": ("#8c8c8c", [7, 2, 2, 2]),
    "second rival": ("#d55e00", [12, 2]),
}
# For users' own classes and runs.
PALETTE = ["#2b8cd6", "#e69f00", "#cc79a7", "#009e73", "#8c8c8c", "#d55e00", "#56b4e9", "#b3a700"]
NEUTRAL = "#8c8c8c"
MARKER = "#d55e00"  # What the reader has selected.
Layered = alt.LayerChart | alt.FacetChart  # What `alt.layer` returns.
HEAT: Final = "cividis"
LAYER_LABEL = "datum.value < 0 ? 'embed' : datum.value"


def series(field: str, roles: Mapping[str, str]) -> tuple[alt.Color, alt.StrokeDash]:
    """Colour and dashes for a field, from the role of each of its values."""
    colours, dashes = zip(*(ROLES[role] for role in roles.values()), strict=True)
    legend = bottom_legend(
        roles, symbolType="stroke", symbolOpacity=1, symbolSize=400, symbolStrokeWidth=2.5
    )
    return (
        alt.Color(f"{field}:N", scale=alt.Scale(domain=list(roles), range=colours), legend=legend),
        alt.StrokeDash(
            f"{field}:N", scale=alt.Scale(domain=list(roles), range=dashes), legend=legend
        ),
    )


def dot_colours(field: str, roles: Mapping[str, str]) -> alt.Color:
    """The colours of `series`, with a legend for dots instead of lines."""
    return series(field, roles)[0].legend(bottom_legend(roles, symbolOpacity=1))


def spread_scale(values: pd.Series) -> dict[str, Any]:
    """A scale and axis for values from zero to very large: linear near zero, then logarithmic."""
    top = max(float(values.max()), 1e-6)
    steps = (1, 2, 5) if top < 300 else (1,)
    ticks = [step * 10.0**power for power in range(-6, 12) for step in steps]
    knee = top / 50 if top < 300 else 10
    ticks = [0, *(tick for tick in ticks if knee <= tick <= 1.05 * top)]
    scale = alt.Scale(type="symlog", constant=knee, nice=False, padding=8)
    return {"scale": scale, "axis": alt.Axis(values=ticks, format=",~r")}
