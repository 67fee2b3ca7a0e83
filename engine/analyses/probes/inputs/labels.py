"""Reading a probe run's labels, from any kind of file. No torch: previews use this too."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from engine.analyses.probes.config import ProbeConfig
from engine.core.errors import InputError
from engine.paths import BUNDLED_SETS
from engine.text.annotated import RULES, Annotated, annotated_rows, span_column
from engine.text.corpus import read_corpus
from engine.text.files import suffix_of
from engine.text.labelled import Labelled, labelled_rows, open_table
from engine.text.tables import SUFFIXES, Table
from engine.text.treebank import is_treebank, read_treebank

READING = {
    "data",
    "part",
    "battery",
    "text_column",
    "label_column",
    "more_labels",
    "group_column",
    "encoding",
    "trim",
}


def read_labels(config: ProbeConfig) -> Annotated | list[Labelled]:
    """Spans, or the rows that have a value in every label column."""
    path = Path(config.data)
    reading = ProbeConfig.model_construct(**config.model_dump(include=READING))
    return _read_once(reading, path.stat().st_ctime_ns) if path.is_file() else _read(reading)


@lru_cache(maxsize=1)
def _read_once(config: ProbeConfig, _changed: int) -> Annotated | list[Labelled]:
    """The last file's labels are kept, as a preview, an estimate and the run all ask for them."""
    return _read(config)


def _read(config: ProbeConfig) -> Annotated | list[Labelled]:
    if config.battery:
        data = _unlabelled(config)
    elif is_treebank(config.data):
        data = read_treebank(config.data, config.label_column, config.group_column, config.encoding)
    elif spans := span_column(table := table_of(config), config.label_column):
        data = annotated_rows(table, spans, config.text_column, config.group_column)
    else:
        return label_columns(table, config, config.text_column)
    if config.more_labels:
        raise InputError("Further label columns go only with one label per text.", "more_labels")
    return data


def table_of(config: ProbeConfig) -> Table:
    columns = (config.text_column, config.label_column, config.group_column, *config.more_labels)
    return open_table(
        config.data, config.part, *columns, encoding=config.encoding, trim=config.trim
    )


def label_columns(table: Table, config: ProbeConfig, text_column: str | None) -> list[Labelled]:
    """The rows that have every label, once for each label column."""
    more = [table.find(name, "more_labels") for name in config.more_labels]
    for name in more:
        table.require_plain(name, "label", "more_labels")
    text_column = text_column and table.find(text_column, "text_column")
    group = config.group_column
    candidates = table
    if not config.label_column:  # The first label is inferred among the other columns.
        rest = {name: cells for name, cells in table.columns.items() if name not in more}
        candidates = replace(table, columns=rest)
    first = labelled_rows(candidates, text_column, config.label_column, group)
    text, label, _ = first.columns
    if label in more:
        raise InputError(f"{label!r} is the first label already.", "more_labels")
    found = [first, *(labelled_rows(table, text, name, group) for name in more)]
    shared = set.intersection(*(set(data.lines) for data in found))
    others = {name: cells for name, cells in first.only(shared).others.items() if name not in more}
    return [replace(data.only(shared), others=others) for data in found]


def _unlabelled(config: ProbeConfig) -> Annotated:
    """Any source's texts with no spans, for the battery's rules to label."""
    if is_treebank(config.data):
        data = read_treebank(config.data, None, config.group_column, config.encoding)
        columns = ("text", RULES, data.columns[2])
        return replace(data, spans=[[]] * len(data.texts), columns=columns, words=False)
    path = Path(config.data)
    is_table = path.is_file() and suffix_of(path) in SUFFIXES and suffix_of(path) != ".txt"
    if is_table or config.data in BUNDLED_SETS or config.text_column or config.group_column:
        return annotated_rows(table_of(config), None, config.text_column, config.group_column)
    corpus = read_corpus(config.data, config.part, encoding=config.encoding)
    count = len(corpus.documents)
    lines = list(range(1, count + 1))
    columns = ("text", RULES, None)
    return Annotated(corpus.documents, [[]] * count, None, lines, columns, False, corpus.notes)
