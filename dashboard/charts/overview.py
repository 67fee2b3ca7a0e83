"""What each analysis found in one model, on one layer axis."""

import altair as alt
import pandas as pd

from dashboard.charts.style import PALETTE
from engine.core.fields import layer_name

SIZE = {"width": 720, "height": 130}


def overview_chart(panels: dict[str, pd.DataFrame]) -> alt.ConcatChart:
    """Each panel's title, and its rows: layer, value, series and `control`, which is dashed."""
    layers = sorted({layer for table in panels.values() for layer in table["layer"]})
    names = list(map(layer_name, range(layers[0], layers[-1] + 1)))
    x = alt.X("name:O", scale=alt.Scale(domain=names), axis=alt.Axis(labelAngle=0, grid=True))
    charts = []
    for n, (title, table) in enumerate(panels.items(), 1):
        order = list(table.sort_values("control", kind="stable")["series"].unique())
        legend = alt.Legend(title=None, labelLimit=260, symbolLimit=9)
        base = alt.Chart(table.assign(name=table["layer"].map(layer_name), panel=title)).encode(
            x.title("Layer" if n == len(panels) else None),
            alt.Y(
                "value:Q",
                title=None,
                scale=alt.Scale(type="sqrt" if "KL" in title else "linear"),
                axis=alt.Axis(minExtent=34),
            ),
            alt.Color("series:N", scale=alt.Scale(domain=order, range=PALETTE), legend=legend),
        )
        dashes = alt.condition(alt.datum.control, alt.value([4, 3]), alt.value([1, 0]))
        tooltip = ["series:N", "name:O", alt.Tooltip("value:Q", format=".3f")]
        marks = base.mark_line().encode(strokeDash=dashes), base.mark_circle(size=45, opacity=1)
        chart = alt.layer(marks[0], marks[1].encode(tooltip=tooltip))
        charts.append(chart.properties(title=alt.Title(title, anchor="start"), **SIZE))
    return alt.concat(*charts, columns=1).resolve_scale(color="independent")
