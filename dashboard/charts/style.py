"""One colour and line per role on every page.

The hues are Okabe and Ito's, which colour-blind readers tell apart, at a lightness that shows on
both a light and a dark background. Lines differ in dashes too.
"""

from collections.abc import Mapping
from typing import Any, Final

import altair as alt

ROLES = {
    "result": ("#2b8cd6", [1, 0]),
    "control": ("#e69f00", [5, 3]),
    "second control": ("#cc79a7", [2, 2]),
    "ceiling": ("#009e73", [9, 4]),
}
MARKER = "#d55e00"  # What the reader has selected.
Layered = alt.LayerChart | alt.FacetChart  # What `alt.layer` returns.
HEAT: Final = "cividis"


def series(field: str, roles: Mapping[str, str]) -> tuple[alt.Color, alt.StrokeDash]:
    """Colour and dashes for a field, from the role of each of its values."""
    colours, dashes = zip(*(ROLES[role] for role in roles.values()), strict=True)
    legend = alt.Legend(
        orient="bottom",
        title=None,
        symbolType="stroke",
        symbolOpacity=1,
        symbolSize=400,
        labelLimit=260,
    )
    return (
        alt.Color(f"{field}:N", scale=alt.Scale(domain=list(roles), range=colours), legend=legend),
        alt.StrokeDash(
            f"{field}:N", scale=alt.Scale(domain=list(roles), range=dashes), legend=legend
        ),
    )


def ink(field: str, midpoint: float) -> Any:
    """Text that can be read on a heat-map cell."""
    return alt.condition(alt.datum[field] > midpoint, alt.value("#111111"), alt.value("#ffffff"))
