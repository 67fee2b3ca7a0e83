"""Taking a run away."""

import io
from functools import partial

import streamlit as st

from dashboard.reports import html_report
from engine.store import archive, folders

MOST_BYTES = 10**9  # A download passes through the server's memory.


def export_buttons(run_id: str) -> None:
    with st.container(horizontal=True):
        for label, write, suffix, mime in (
            ("HTML report", html_report, "html", "text/html"),
            ("Run archive", _packed, "zip", "application/zip"),
        ):
            large = suffix == "zip" and _size(run_id) > MOST_BYTES
            st.download_button(
                label,
                partial(write, run_id),
                f"{run_id}.{suffix}",
                mime,
                icon=":material/download:",
                on_click="ignore",
                disabled=large,
                help="Its weights are too large for the browser: use `layerscope export`." * large
                or None,
            )


def _size(run_id: str) -> int:
    folder = folders.locate(run_id)
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) if folder else 0


def _packed(run_id: str) -> io.BytesIO:
    content = io.BytesIO()
    archive.pack(archive.run_folders(run_id), content)
    return content
