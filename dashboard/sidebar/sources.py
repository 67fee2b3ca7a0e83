"""Naming the model of a run, and naming or uploading its input files."""

from functools import partial
from pathlib import Path

import streamlit as st

from dashboard.sidebar.draft import Draft
from dashboard.widgets.controls import controlled
from dashboard.widgets.messages import problem
from engine import paths
from engine.core.errors import LayerscopeError
from engine.store import uploads
from engine.text.tables import SUFFIXES
from engine.text.treebank import TREEBANK_SUFFIXES

TEXT_SUFFIXES = (*SUFFIXES, *TREEBANK_SUFFIXES, ".md", ".gz")


def _set(draft: Draft, name: str, text: str) -> None:
    optional = draft.config.model_fields[name].default is None
    draft.set(name, text.strip() or (None if optional else ""))
    st.session_state[f"new-{draft.kind}-{name}"] = True


def is_new(draft: Draft, name: str) -> bool:
    """Whether the user has named another source since this was last asked."""
    return st.session_state.pop(f"new-{draft.kind}-{name}", False)


def name_widget(draft: Draft, name: str, offered: tuple[str, ...], label: str, help: str) -> None:
    """A text box, with a menu that fills it.

    A select box with `accept_new_options` cuts its current value out of what is typed: with gpt2
    chosen, gpt2-medium becomes -medium.
    """
    key, save = f"form-{draft.kind}-{name}", partial(_set, draft, name)
    with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
        controlled(partial(st.text_input, label, help=help), key, draft.values[name] or "", save)
        if offered:
            menu = f"{key}-offered"
            st.menu_button("Pick", offered, key=menu, on_click=lambda: save(st.session_state[menu]))


def source_widget(
    draft: Draft,
    name: str,
    label: str,
    help: str,
    offered: tuple[str, ...] = (),
    suffixes: tuple[str, ...] = TEXT_SUFFIXES,
) -> None:
    """One of those offered, a typed path or dataset name, or an upload."""
    state, key = st.session_state, f"form-{draft.kind}-{name}"
    path = Path(draft.values[name] or "")
    uploaded = _is_upload(path)
    if uploaded and not path.exists():  # It was deleted with its run.
        draft.reset(name)
        st.rerun()
    if uploaded:
        with st.container(horizontal=True, vertical_alignment="bottom", gap="xsmall"):
            st.text_input(label, path.name, disabled=True, help=help)
            st.button("Remove", key=f"{key}-remove", on_click=_remove, args=(draft, name))
    else:
        name_widget(draft, name, offered, label, help)
    uploader = f"{key}-upload-{state.setdefault(f'{key}-uploads', 0)}"

    def keep() -> None:
        if not (upload := state[uploader]):
            return
        state[f"{key}-uploads"] += 1  # The draft has the file now, and a new uploader is empty.
        try:
            _set(draft, name, str(uploads.keep(upload.name, upload.getvalue())))
        except (LayerscopeError, OSError) as error:
            state[f"{key}-refusal"] = str(error)

    st.file_uploader(
        f"Upload {label.lower()}",
        type=suffixes,
        key=uploader,
        on_change=keep,
        label_visibility="collapsed",
    )
    if refusal := state.pop(f"{key}-refusal", None):
        problem(refusal, "Not uploaded")


def _remove(draft: Draft, name: str) -> None:
    _set(draft, name, "")
    draft.reset(name)


def _is_upload(path: Path) -> bool:
    try:
        return (
            path.is_absolute() and path.parent.parent.resolve() == paths.folder("uploads").resolve()
        )
    except (LayerscopeError, OSError):  # The page says why the store is unusable.
        return False


def version_of(source: str) -> int:
    """Changes when the file does, so that a preview is never stale."""
    path = Path(source)
    return path.stat().st_ctime_ns if path.is_file() else 0
