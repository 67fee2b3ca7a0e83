"""The sidebar's preview of a source, as the engine reads it."""

from collections import Counter
from os.path import expanduser
from pathlib import Path
from typing import Any

import pandas as pd
import streamlit as st

from dashboard.form import Form
from dashboard.sources import version_of
from engine.analyses.probes.config import ProbeConfig
from engine.analyses.probes.inputs.labels import READING, read_labels
from engine.core.errors import InputError
from engine.paths import BUNDLED_CORPUS, BUNDLED_SETS
from engine.text.annotated import Annotated
from engine.text.corpus import read_corpus
from engine.text.labelled import open_table
from engine.text.roles import NO_GROUPS
from engine.text.tables import SUFFIXES
from engine.text.treebank import TREEBANK_COLUMNS, TREEBANK_GROUPS, is_treebank

COLUMNS = ("text_column", "label_column", "group_column")
PREVIEW_ROWS = 20


@st.cache_data(show_spinner=False, max_entries=20)
def _columns(source: str, part: str | None, version: int) -> dict[str, list[str]]:
    if is_treebank(source):
        return dict(zip(COLUMNS, ([], list(TREEBANK_COLUMNS), list(TREEBANK_GROUPS)), strict=True))
    names = list(open_table(source, part).columns)
    return dict(zip(COLUMNS, (names, names, [*names, NO_GROUPS]), strict=True))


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


def labelled_preview(form: Form) -> None:
    source, part = expanduser(form.values["data"]), form.values["part"]
    bundled = source in BUNDLED_SETS
    if form.values["clt"] or form.values["frontier"]:
        st.caption("The model is that of the stored run chosen under More settings.")
    elif form.values["matrix"]:
        st.caption("Your matrix is probed, not a model. Its own labels hold unless you add a file.")
    readable = bundled or Path(source).suffix.lower() in SUFFIXES or is_treebank(source)
    if not readable or form.values["battery"] or form.values["matrix"]:
        with st.expander("Columns"):  # These are read when the run starts.
            for name in COLUMNS:
                form.add(name)
        return
    summary = st.container()
    try:
        options = _columns(source, part, version_of(source))
        with st.expander("Columns"):
            for name in COLUMNS:
                form.add(name, options[name], errors_in=summary)
        settings = {name: form.values[name] for name in sorted(READING)}
        rows, unit, classes, notes = _as_read(settings, version_of(source))
    except (InputError, OSError) as error:
        form.errors[getattr(error, "field", None) or "data"] = str(error)
        return
    with summary.expander(
        f"{classes.total():,} {unit}, {len(classes)} classes", expanded=not bundled
    ):
        st.dataframe(rows, hide_index=True, height=130, row_height=24)
        st.text(" · ".join(f"{label} {count:,}" for label, count in sorted(classes.items())))
        st.text("\n".join(["Model-written and model-labelled."] if bundled else notes))


@st.cache_data(show_spinner=False, max_entries=20)
def _corpus(source: str, part: str | None, column: str | None, version: int) -> tuple[str, str]:
    corpus = read_corpus(source, part, column)
    words = sum(document.count(" ") + 1 for document in corpus.documents)
    size = f"{words:,} words" + ", model-generated" * (source == BUNDLED_CORPUS)
    return size, "\n".join([*corpus.notes, corpus.documents[0][:300] + "…"])


def corpus_preview(form: Form) -> None:
    source = expanduser(form.values["corpus"])
    if source != BUNDLED_CORPUS and not Path(source).is_file():
        return  # A folder or a dataset is read when the run starts.
    try:
        size, start = _corpus(
            source, form.values["part"], form.values["text_column"], version_of(source)
        )
    except (InputError, OSError) as error:
        form.errors[getattr(error, "field", None) or "corpus"] = str(error)
        return
    st.expander(size).text(start)


PREVIEWS = {"probe": labelled_preview} | dict.fromkeys(("lens", "frontier", "clt"), corpus_preview)
