"""The page object of an analysis: all that the dashboard knows of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from dashboard.charts.overlays import Overlay
from dashboard.views.inputs import FollowUp, FormLayout

Tables = Mapping[str, pd.DataFrame]
Charts = Iterator[tuple[str, Any]]  # Each is a title and an Altair chart.


@dataclass(frozen=True)
class AnalysisPage:
    """Reports use this without Streamlit, so the functions that draw widgets are `Deferred`."""

    kind: str  # Of the runs that it shows.
    path: str  # Of its URL.
    title: str
    icon: str
    question: str
    answer: str
    draw: Callable[[Any], None]  # Draws the results of a `Run`.
    form: FormLayout
    follow_ups: dict[str, FollowUp]  # By kind.
    preview: Callable[[Any], None]  # Shows the text of a `Form` as the engine reads it.
    charts: dict[str, Callable[[Tables], Charts]]  # For reports: its kind and its follow-ups'.
    overlay: Overlay  # Compares runs on the Runs page.
    overview: Overlay  # Its panel on the Overview page, along the layers.
    pictured: tuple[str, str]  # An example run, and the title of the chart that Home shows of it.

    @property
    def picture(self) -> Path:
        """That chart in small, as `make examples` draws it."""
        return Path(__file__).parents[1] / "pictures" / f"{self.kind}.svg"
