"""Drawing a chart on a page, with its downloads."""

import re
from functools import partial
from typing import Any

import streamlit as st

from dashboard.charts import files

FORMATS: dict[str, tuple[Any, str]] = {
    "SVG": (files.svg, "image/svg+xml"),
    "PNG": (files.png, "image/png"),
    "CSV": (files.csv, "text/csv"),
    "Parquet": (files.parquet, "application/vnd.apache.parquet"),
}


def figure(chart: Any, title: str, caption: str = "", **options: Any) -> None:
    """`title` and `caption` are Markdown, so they hold no text of the user's."""
    heading(chart, title)
    # Streamlit's theme would pull the first row's label off the middle of its row.
    st.altair_chart(chart.configure_axisYBand(labelFlush=False), alt=title, **options)
    if caption:
        st.caption(caption)


def heading(chart: Any, title: str) -> None:
    """A chart's title, and its menu of downloads."""
    name = re.sub(r"\W+", "-", title.lower()).strip("-")
    with st.container(horizontal=True, vertical_alignment="center"):
        st.markdown(f"**{title}**", width="content")
        with st.popover("Save", icon=":material/download:", type="tertiary"):
            for label, (write, mime) in FORMATS.items():
                st.download_button(
                    label,
                    partial(write, chart),  # Made only when it is asked for.
                    f"{name}.{label.lower()}",
                    mime,
                    key=f"save-{name}-{label}",
                    on_click="ignore",
                    width="stretch",
                )


def figure_grid(panels: list[tuple[Any, str, str]], per_row: int = 2) -> None:
    """Each panel is a chart, its title and its caption."""
    for first in range(0, len(panels), per_row):
        row = zip(st.columns(per_row, gap="medium"), panels[first : first + per_row], strict=False)
        for column, panel in row:
            with column:
                figure(*panel)
