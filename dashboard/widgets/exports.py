"""Taking a run away."""

import io
from functools import partial

import streamlit as st

from dashboard.reports import html_report
from dashboard.widgets.downloads import download_button
from engine.store import archive, folders

MOST_BYTES = 10**9  # A download passes through the server's memory.
ICON = ":material/download:"


def export_buttons(run_id: str) -> None:
    with st.container(horizontal=True):
        report = partial(html_report, run_id)
        download_button("HTML report", report, f"{run_id}.html", "text/html", icon=ICON)
        if _size(run_id) > MOST_BYTES:
            st.caption("Its weights are too large for the browser: use `layerscope export`.")
        else:
            packed = partial(_packed, run_id)
            download_button("Run archive", packed, f"{run_id}.zip", "application/zip", icon=ICON)


def _size(run_id: str) -> int:
    folder = folders.locate(run_id)
    return sum(path.stat().st_size for path in folder.glob("*.safetensors")) if folder else 0


def _packed(run_id: str) -> bytes:
    content = io.BytesIO()
    archive.pack(archive.run_folders(run_id), content)
    return content.getvalue()
