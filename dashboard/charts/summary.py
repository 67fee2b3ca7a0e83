"""One figure of a model's frontier and transcoder studies."""

from collections.abc import Mapping
from string import ascii_lowercase
from typing import Any

import altair as alt
import pandas as pd

from dashboard.charts import frontier, transcoder
from engine.analyses.privacy.report import USEFUL_KL
from engine.core.fields import layer_name

PANEL = {"width": 290, "height": 220}
Tables = Mapping[str, pd.DataFrame]


def summary_figure(clt: Tables, threshold: float, releases: Tables | None) -> alt.ConcatChart:
    """Twelve panels. A study that was not run leaves its own out."""
    panels: dict[str, Any] = _frontier_panels(releases) if releases else {}
    panels |= transcoder.main_charts(clt, threshold)
    titled = [
        chart.properties(title=alt.Title(f"{letter}  {title}", anchor="start"), **PANEL)
        for letter, (title, chart) in zip(ascii_lowercase, panels.items(), strict=False)
    ]
    channels: Any = dict.fromkeys(("color", "shape", "strokeDash"), "independent")
    return alt.concat(*titled, columns=4, spacing=30).resolve_scale(**channels)


def _frontier_panels(tables: Tables) -> dict[str, Any]:
    points, spectrum = tables["frontier_points"], tables["frontier_spectrum"]
    layer = points["layer"].min()
    points, where = points[points["layer"] == layer], f"layer {layer_name(layer)}"
    quiet = points[(points["noise"] == 0) & (points["bits"] == points["bits"].max())]
    return {
        f"Gradient energy, {where}": frontier.spectrum_chart(spectrum[spectrum["layer"] == layer]),
        "Utility against k": frontier.against_k(quiet, "kl"),
        "Margin against k": frontier.against_k(quiet, "margin_fraction"),
        "The frontier": frontier.frontier_chart(points, "kl", "recovery", USEFUL_KL),
    }
