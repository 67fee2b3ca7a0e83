"""Reading a probe run's labels, from any kind of file. No torch: previews use this too."""

from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from engine.analyses.probes.config import ProbeConfig
from engine.core.errors import InputError
from engine.paths import BUNDLED_SETS
from engine.text.annotated import RULES, Annotated, annotated_rows, span_column
from engine.text.corpus import PLAIN_SUFFIXES, read_corpus
from engine.text.labelled import Labelled, labelled_rows, open_table
from engine.text.tables import Table
from engine.text.treebank import is_treebank, read_treebank

READING = {"data", "part", "battery", "text_column", "label_column", "more_labels", "group_column"}


def read_labels(config: ProbeConfig) -> Annotated | list[Labelled]:
    """Spans, or the rows that have a value in every label column."""
    path, only = (
        Path(config.data),
        ProbeConfig.model_construct(**config.model_dump(include=READING)),
    )
    return _kept(only, path.stat().st_ctime_ns) if path.is_file() else _read(only)


@lru_cache(maxsize=1)
def _kept(config: ProbeConfig, _changed: int) -> Annotated | list[Labelled]:
    """A preview, an estimate and the run itself all ask for the same file."""
    return _read(config)


def _read(config: ProbeConfig) -> Annotated | list[Labelled]:
    if config.battery:
        data = _unlabelled(config)
    elif is_treebank(config.data):
        data = read_treebank(config.data, config.label_column, config.group_column)
    elif spans := span_column(table := table_of(config), config.label_column):
        data = annotated_rows(table, spans, config.text_column, config.group_column)
    else:
        return label_columns(table, config, config.text_column)
    if config.more_labels:
        raise InputError("Further label columns go only with one label per text.", "more_labels")
    return data


def table_of(config: ProbeConfig) -> Table:
    columns = (config.text_column, config.label_column, config.group_column, *config.more_labels)
    return open_table(config.data, config.part, *columns)


def label_columns(table: Table, config: ProbeConfig, text_column: str | None) -> list[Labelled]:
    more = [table.find(name, "more_labels") for name in config.more_labels]
    rest = replace(table, columns={k: v for k, v in table.columns.items() if k not in more})
    hidden = bool(more) and not config.label_column  # So that the first is inferred among the rest.
    text_column = text_column and table.find(text_column, "text_column")
    group = config.group_column
    first = labelled_rows(rest if hidden else table, text_column, config.label_column, group)
    if first.columns[1] in more:
        raise InputError(f"{first.columns[1]!r} is the first label already.", "more_labels")
    found = [first, *(labelled_rows(table, first.columns[0], name, group) for name in more)]
    shared = set.intersection(*(set(data.lines) for data in found))
    labels = {data.columns[1] for data in found}
    others = {name: cells for name, cells in first.others.items() if name not in labels}
    found[0] = replace(first, others=others)
    return [replace(data.only(shared), others=found[0].only(shared).others) for data in found]


def _unlabelled(config: ProbeConfig) -> Annotated:
    if is_treebank(config.data):
        data = read_treebank(config.data, None, config.group_column)
        columns = ("text", RULES, data.columns[2])
        return replace(data, spans=[[]] * len(data.texts), columns=columns, words=False)
    plain = (
        Path(config.data).suffix.lower() in (*PLAIN_SUFFIXES, "") or not Path(config.data).is_file()
    )
    if config.data in BUNDLED_SETS or config.text_column or config.group_column or not plain:
        return annotated_rows(table_of(config), None, config.text_column, config.group_column)
    corpus = read_corpus(config.data, config.part)
    count, columns = len(corpus.documents), ("text", RULES, None)
    lines = list(range(1, count + 1))
    return Annotated(corpus.documents, [[]] * count, None, lines, columns, False, corpus.notes)
