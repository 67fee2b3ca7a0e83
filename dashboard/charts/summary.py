"""One figure of a model's frontier and transcoder studies."""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts import frontier, transcoder
from engine.analyses.privacy.report import USEFUL_KL, frontier_headline
from engine.core.fields import layer_name

PANEL = {"width": 230, "height": 190}
Tables = Mapping[str, pd.DataFrame]


def summary_figure(clt: Tables, threshold: float, releases: Tables | None) -> alt.ConcatChart:
    """Up to twelve lettered panels, at one threshold. `releases` are a frontier run's tables."""
    panels: dict[str, Any] = _frontier_panels(releases) if releases else {}
    panels |= transcoder.main_charts(clt, threshold)
    titled = [
        chart.properties(title=alt.Title(f"{letter}  {title}", anchor="start"), **PANEL)
        for letter, (title, chart) in zip(ascii_lowercase, panels.items(), strict=False)
    ]
    channels: Any = dict.fromkeys(("color", "shape", "strokeDash"), "independent")
    return alt.concat(*titled, columns=3, spacing=30).resolve_scale(**channels)


def _frontier_panels(tables: Tables) -> dict[str, Any]:
    headline = frontier_headline(tables).query("chosen")
    layer = headline["layer"].iloc[0]
    points = tables["frontier_points"].query("layer == @layer")
    spectrum = tables["frontier_spectrum"].query("layer == @layer")
    return {
        f"Gradient energy, layer {layer_name(layer)}": frontier.spectrum_chart(spectrum),
        "Utility against k": frontier.against_k(headline, "kl"),
        "Margin against k": frontier.against_k(headline, "margin_fraction"),
        "The frontier": frontier.frontier_chart(points, "kl", "recovery", USEFUL_KL),
    }
