"""What each analysis found in one model, on one layer axis."""

from collections.abc import Mapping
from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts.overlays import KEY, Overlay, Tables, layer_axis, overlay_rows, run_curves

CAPTION = f"Layer l is the output of block l. {KEY}"


def overview_chart(panels: Mapping[Overlay, Mapping[str, Tables]]) -> alt.VConcatChart:
    """A panel for each analysis, from its runs' tables by the name to show."""
    rows = {overlay: overlay_rows(overlay, runs) for overlay, runs in panels.items()}
    x = layer_axis(pd.concat(table["layer"] for table in rows.values()))
    charts = []
    colours_taken = 0
    for overlay, table in rows.items():
        chart = run_curves(overlay, table, x, None, colours_taken)
        title = alt.Title(overlay.title, anchor="start", fontSize=13, offset=10)
        height = max(130, 40 * len(panels[overlay]))
        charts.append(chart.properties(title=title, width=600, height=height))
        colours_taken += len(panels[overlay])
    channels: Any = dict.fromkeys(("color", "shape"), "independent")
    return alt.vconcat(*charts).resolve_scale(**channels)
