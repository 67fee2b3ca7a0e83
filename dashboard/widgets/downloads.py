"""Downloads that are made when they are asked for, and then arrive or say why not."""

import secrets
import threading
from collections.abc import Callable
from typing import Any

import streamlit as st
from streamlit import runtime

from dashboard.widgets import changes
from dashboard.widgets.messages import problem

HELD_SECONDS = 120


def download_button(
    label: str, make: Callable[[], str | bytes], file_name: str, mime: str, **options: Any
) -> None:
    failures = st.session_state.setdefault("failed-downloads", [])

    def made() -> bytes:
        try:
            content = make()
        except Exception as error:
            failures.append(f"{file_name}: {error}")
            changes.announce()
            raise
        data = content.encode() if isinstance(content, str) else content
        _hold(data, file_name, mime)
        return data

    st.download_button(label, made, file_name, mime, on_click="ignore", **options)


def _hold(data: bytes, file_name: str, mime: str) -> None:
    """Keep a file until the browser has had time to fetch it.

    Streamlit drops a file that no page shows as soon as any tab has been drawn twice. It names
    files by their content, so this one is the same as the one that it is about to offer.
    """
    files, place = runtime.get_instance().media_file_mgr, secrets.token_hex(8)
    files.add(data, mime, place, file_name, is_for_static_download=True)
    release = threading.Timer(HELD_SECONDS, files.add, [b"", mime, place])
    release.daemon = True
    release.start()


def explain_failed_downloads() -> None:
    """Streamlit itself says only that a download failed."""
    if failures := st.session_state.get("failed-downloads"):
        st.dialog("The file could not be made")(problem)("\n".join(failures), "Not saved")
        failures.clear()
