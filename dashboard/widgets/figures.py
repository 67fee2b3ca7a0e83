"""Drawing a chart on a page, with its downloads."""

from collections.abc import Callable
from functools import partial
from typing import Any

import streamlit as st

from dashboard.charts import files
from dashboard.charts.files import Selection
from dashboard.charts.text import PAGE_INK
from dashboard.widgets.downloads import download_button

FORMATS: dict[str, tuple[Any, str]] = {
    "SVG": (files.svg, "image/svg+xml"),
    "PNG": (files.png, "image/png"),
    "CSV": (files.csv, "text/csv"),
    "Parquet": (files.parquet, "application/vnd.apache.parquet"),
}


def figure(
    chart: Any, title: str, caption: str = "", selection: Selection | None = None, **options: Any
) -> None:
    """A chart under its title. `title` and `caption` are Markdown, and hold no text of the user's.

    `selection` may: it says which run, class and so on the chart shows, in a saved file.
    """
    heading(chart, title, selection)
    ink = {"labelColor": PAGE_INK, "titleColor": PAGE_INK}  # Streamlit's grey is too faint.
    themed = chart.configure(
        axis={"labelPadding": 6, "titlePadding": 10, **ink},
        legend=ink,
        axisYBand={"labelFlush": False},  # Or the first row's label leaves the middle of its row.
    )
    st.altair_chart(themed, alt=title, **options)
    if caption:
        st.caption(caption)


def heading(chart: Any, title: str, selection: Selection | None = None) -> None:
    """A chart's title, and its menu of downloads."""
    name = files.file_name(title, selection or {})

    def saved(write: Callable[[Any], str | bytes]) -> str | bytes:
        return write(files.titled(chart, title, selection or {}))

    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{title}**", width="content")
        with st.popover("Save", icon=":material/download:", type="tertiary"):
            for label, (write, mime) in FORMATS.items():
                download_button(
                    label,
                    partial(saved, write),  # Made only when it is asked for.
                    f"{name}.{label.lower()}",
                    mime,
                    key=f"save-{title}-{label}",
                    width="stretch",
                )


def figure_grid(panels: list[tuple[Any, str, str]], selection: Selection | None = None) -> None:
    """Charts in two columns. Each panel is a chart, its title and its caption."""
    for first in range(0, len(panels), 2):
        row = zip(st.columns(2, gap="medium"), panels[first : first + 2], strict=False)
        for column, (chart, title, caption) in row:
            with column:
                figure(chart, title, caption, selection)
