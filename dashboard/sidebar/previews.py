"""The sidebar's preview of a source, as the engine reads it."""

import codecs
from collections import Counter
from os.path import expanduser
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st
from pydantic import TypeAdapter, ValidationError

from dashboard.sidebar.form import Form
from dashboard.sidebar.sources import is_new, version_of
from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.labels import READING, read_labels
from engine.core.errors import InputError
from engine.core.fields import Encoding
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS
from engine.text.annotated import Annotated
from engine.text.corpus import read_corpus
from engine.text.files import suffix_of
from engine.text.labelled import open_table
from engine.text.roles import NO_GROUPS
from engine.text.tables import SUFFIXES
from engine.text.treebank import TREEBANK_COLUMNS, TREEBANK_GROUPS, is_treebank

COLUMNS = ("text_column", "label_column", "more_labels", "group_column")
PREVIEW_ROWS = 20
ENCODINGS = ("utf-8", "cp1252", "utf-16", "mac-roman", "cp1250", "cp1251", "gb18030", "cp932")


@st.cache_data(show_spinner=False, max_entries=20)
def _columns(source: str, part: str | None, encoding: str, version: int) -> dict[str, list[str]]:
    """The choices for each column setting. `version` only keys the cache."""
    if is_treebank(source):
        return dict(
            zip(COLUMNS, ([], list(TREEBANK_COLUMNS), [], list(TREEBANK_GROUPS)), strict=True)
        )
    names = list(open_table(source, part, encoding=encoding).columns)
    return dict(zip(COLUMNS, (names, names, names, [*names, NO_GROUPS]), strict=True))


@st.cache_data(show_spinner=False, max_entries=20)
def _as_read(
    settings: dict[str, Any], version: int
) -> tuple[pd.DataFrame, str, Counter[str], list[str]]:
    """The first rows, what a row is, each label's count, and the notes."""
    data = read_labels(ProbeConfig(**settings))
    if isinstance(data, Annotated):
        pairs = zip(data.texts, data.spans, strict=True)
        rows = [
            (name, text[s.start : s.end])
            for text, spans in pairs
            for s in spans
            for name in s.labels
        ]
        unit, notes = "labelled words" if data.words else "spans", data.notes
    else:
        rows, unit = list(zip(data[0].labels, data[0].texts, strict=True)), "rows"
        said = f"Text from {data[0].columns[0]!r}, labels from {data[0].columns[1]!r}."
        notes = [said, *data[0].notes]
    first = pd.DataFrame(rows[:PREVIEW_ROWS], columns=["label", "text"])
    return first, unit, Counter(label for label, _ in rows), notes


def _encoding(form: Form) -> str:
    """The form's encoding, or UTF-8 while the form refuses what is typed there."""
    try:
        return TypeAdapter(Encoding).validate_python(form.values["encoding"])
    except ValidationError:
        return "utf-8"


def _report(form: Form, source_field: str, error: Exception | None = None) -> None:
    """Put a source's error by its setting, and offer the encoding where it matters.

    The menu stays while the encoding is not UTF-8, since the next file may not share it.
    """
    field = getattr(error, "field", None)
    if error:
        form.errors[source_field if field in (None, "encoding") else field] = str(error)
    if field == "encoding" or _encoding(form) != "utf-8":
        _encoding_menu(form)


def _encoding_menu(form: Form) -> None:
    """A menu that fills the encoding's own box, which is folded away under More settings."""
    menu = f"form-{form.draft.kind}-encoding-offered"
    st.menu_button(
        f"Encoding: {codecs.lookup(_encoding(form)).name}",
        ENCODINGS,
        key=menu,
        on_click=lambda: form.draft.set("encoding", st.session_state[menu]),
        width="stretch",
    )


def _drop_absent_columns(form: Form, options: dict[str, list[str]]) -> None:
    """Of the columns that were chosen for another source, keep those that this one has."""
    for name in COLUMNS:
        value = form.draft.values[name] or []
        if not set([value] if isinstance(value, str) else value) <= set(options[name]):
            form.draft.reset(name)


def labelled_preview(form: Form) -> None:
    source, part = expanduser(form.values["data"]), form.values["part"]
    bundled = source in BUNDLED_SETS
    if not source:
        return  # The form says that it cannot be empty.
    if form.values["clt"] or form.values["frontier"]:
        st.caption("The model is that of the stored run chosen under More settings.")
    elif form.values["matrix"]:
        st.caption("Your matrix is probed, not a model. Its own labels hold unless you add a file.")
    readable = bundled or suffix_of(Path(source)) in SUFFIXES or is_treebank(source)
    if not readable or form.values["battery"] or form.values["matrix"]:
        with st.expander("Columns"):  # These are read when the run starts.
            for name in COLUMNS:
                form.add(name)
        return
    encoding = _encoding(form)
    summary = st.container()
    try:
        options = _columns(source, part, encoding, version_of(source))
        if is_new(form.draft, "data"):
            _drop_absent_columns(form, options)
        with st.expander("Columns"):
            for name in COLUMNS:
                form.add(name, options[name], errors_in=summary)
        settings = {name: form.values[name] for name in sorted(READING)} | {"encoding": encoding}
        rows, unit, classes, notes = _as_read(settings, version_of(source))
    except (InputError, OSError) as error:
        with summary:
            _report(form, "data", error)
        return
    with summary:
        _report(form, "data")
    with summary.expander(
        f"{classes.total():,} {unit}, {len(classes)} classes", expanded=not bundled
    ):
        st.dataframe(rows, hide_index=True, height=130, row_height=24)
        st.text(" · ".join(f"{label} {count:,}" for label, count in sorted(classes.items())))
        st.text("\n".join(["Model-written and model-labelled."] if bundled else notes))


@st.cache_data(show_spinner=False, max_entries=20)
def _corpus(
    source: str, part: str | None, column: str | None, encoding: str, version: int
) -> tuple[str, str]:
    """A corpus's size, and its notes and first lines. `version` only keys the cache."""
    corpus = read_corpus(source, part, column, encoding)
    words = sum(document.count(" ") + 1 for document in corpus.documents)
    size = f"{words:,} words"
    if source == BUNDLED_CORPUS:
        size += ", model-generated"
    return size, "\n".join([*corpus.notes, corpus.documents[0][:300] + "…"])


def corpus_preview(form: Form) -> None:
    source = expanduser(form.values["corpus"])
    if "corpus" in form.draft.unused:
        return
    if source != BUNDLED_CORPUS and not Path(source).is_file():
        return  # A folder or a dataset is read when the run starts.
    try:
        size, start = _corpus(
            source,
            form.values["part"],
            form.values["text_column"],
            _encoding(form),
            version_of(source),
        )
    except (InputError, OSError) as error:
        _report(form, "corpus", error)
        return
    _report(form, "corpus")
    st.expander(size).text(start)
