"""Naming the model of a run, and naming or uploading its input files."""

from pathlib import Path

import streamlit as st
from streamlit.runtime.uploaded_file_manager import UploadedFile

from dashboard.widgets.messages import problem
from engine.core.errors import LayerscopeError
from engine.store import uploads
from engine.text.tables import SUFFIXES
from engine.text.treebank import TREEBANK_SUFFIXES

TEXT_SUFFIXES = (*SUFFIXES, *TREEBANK_SUFFIXES, ".md", ".gz")


def name_widget(label: str, default: str, offered: tuple[str, ...], *, key: str, help: str) -> str:
    """A text box, with a menu that fills it.

    A select box with `accept_new_options` cuts its current value out of what is typed: with gpt2
    chosen, gpt2-medium becomes -medium.
    """
    state, menu = st.session_state, f"{key}-offered"
    state.setdefault(key, default)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        typed = st.text_input(label, key=key, help=help)
        if offered:
            st.menu_button(
                "Pick", offered, key=menu, on_click=lambda: state.update({key: state[menu]})
            )
    return typed.strip()


def source_widget(
    label: str,
    default: str,
    offered: tuple[str, ...] = (),
    suffixes: tuple[str, ...] = TEXT_SUFFIXES,
    *,
    key: str,
    help: str,
) -> str:
    """One of those offered, a typed path or dataset name, or the path of an upload."""
    choice = st.container()
    resets = st.session_state.setdefault(f"{key}-resets", 0)  # A new key empties the uploader.
    upload = st.file_uploader(
        f"Upload {label.lower()}",
        type=suffixes,
        key=f"{key}-upload-{resets}",
        label_visibility="collapsed",
    )
    kept = None
    try:
        kept = _keep(upload.file_id, upload) if upload else None
    except LayerscopeError as error:
        problem(str(error), "Not uploaded")
    if kept and not kept.exists():  # It was deleted with its run.
        st.session_state[f"{key}-resets"] += 1
        st.rerun()
    with choice:
        if kept is None:
            return name_widget(label, default, offered, key=key, help=help)
        st.text_input(label, kept.name, disabled=True, help=help)
    return str(kept)


@st.cache_data(show_spinner=False, max_entries=20)
def _keep(file_id: str, _upload: UploadedFile) -> Path:
    """Save an upload in the store, once."""
    return uploads.keep(_upload.name, _upload.getvalue())


def version_of(source: str) -> int:
    """Changes when the file does, so that a preview is never stale."""
    path = Path(source)
    return path.stat().st_ctime_ns if path.is_file() else 0
