"""CoNLL-U treebanks, as sentences with a span for each word."""

import re
from collections.abc import Iterator
from pathlib import Path

from engine.core.errors import InputError
from engine.text.annotated import Annotated, Span
from engine.text.cells import fold, listing
from engine.text.files import read_text, suffix_of
from engine.text.roles import NO_GROUPS

TREEBANK_SUFFIXES = (".conllu", ".conll")
TREEBANK_COLUMNS = {"upos": 3, "xpos": 4, "feats": 5, "deprel": 7}
TREEBANK_GROUPS = ("document", "sentence")
FEWEST_DOCUMENTS = 10  # With fewer, the split is by sentence unless the user says otherwise.


def is_treebank(source: str) -> bool:
    return suffix_of(Path(source)) in TREEBANK_SUFFIXES


def read_treebank(
    source: str, label_column: str | None, group_column: str | None, encoding: str = "utf-8"
) -> Annotated:
    """A treebank's labelled words. `label_column` is in TREEBANK_COLUMNS, or is one feature."""
    if not Path(source).is_file():
        raise InputError(f"There is no file at {source}.")
    column, unit = fold(label_column or "upos"), fold(group_column or "")
    if unit not in ("", NO_GROUPS, *TREEBANK_GROUPS):
        raise InputError("A treebank is split by document or by sentence.", "group_column")
    texts, spans, groups, lines = [], [], [], []
    unplaced = 0
    document = ""  # The line on which the current document starts.
    for line, comments, rows in _sentences(read_text(Path(source), encoding)):
        if any(key.startswith("newdoc") for key in comments):
            document = str(line)
        text, words = _place_words(line, comments.get("text"), rows)
        unplaced += sum(row[0].isdecimal() for row in rows) - len(words)
        labelled = (Span(start, end, _labels(row, column)) for start, end, row in words)
        texts.append(text)
        spans.append([span for span in labelled if span.labels or column == "feats"])
        groups.append(document)
        lines.append(line)
    if not any(span.labels for some in spans for span in some):
        message = f"No word has {column!r}. Choose {', '.join(TREEBANK_COLUMNS)}, or one feature."
        raise InputError(message, "label_column")
    if unit == "document" and not document:
        raise InputError("This treebank has no `# newdoc` lines.", "group_column")
    by_document = unit == "document" or (not unit and len(set(groups)) >= FEWEST_DOCUMENTS)
    unit = "document" if by_document else "sentence"
    notes = [f"Whole {unit}s stay on one side of the split."]
    if unplaced:
        notes.append(f"Left out {unplaced:,} word(s) inside contractions that do not spell them.")
    columns = ("form", column, unit)
    return Annotated(texts, spans, groups if by_document else None, lines, columns, True, notes)


def _sentences(content: str) -> Iterator[tuple[int, dict[str, str], list[list[str]]]]:
    """Each sentence's first line, its comments, and its rows other than empty nodes."""
    comments: dict[str, str] = {}
    rows: list[list[str]] = []
    first = 0
    for number, line in enumerate([*content.split("\n"), ""], 1):
        if line.startswith("#"):
            key, _, value = line[1:].partition("=")
            comments[fold(key)] = value.strip()
        elif line.strip():
            cells = line.strip().split("\t")
            if len(cells) != 10 or not re.fullmatch(r"\d+([-.]\d+)?", cells[0]):
                raise InputError(
                    f"Line {number} is not CoNLL-U, which has a number and nine more cells, "
                    "separated by tabs. Give other tagged sentences as JSON Lines with spans."
                )
            first = first if rows else number
            rows.append(cells)
        elif rows:
            yield first, comments, [row for row in rows if "." not in row[0]]
            comments, rows = {}, []


def _place_words(
    line: int, text: str | None, rows: list[list[str]]
) -> tuple[str, list[tuple[int, int, list[str]]]]:
    """The sentence, and where each word lies in it."""
    pieces: list[tuple[list[str], list[list[str]]]] = []  # A written form, and its words.
    covered = 0
    for row in rows:
        if "-" in row[0]:
            pieces.append((row, []))
            covered = int(row[0].split("-")[1])
        elif int(row[0]) <= covered:
            pieces[-1][1].append(row)
        else:
            pieces.append((row, [row]))
    if not text:
        forms = (row[1] if "SpaceAfter=No" in row[9] else f"{row[1]} " for row, _ in pieces)
        text = "".join(forms).rstrip()
    placed, cursor = [], 0
    for form, words in pieces:
        start = text.find(form[1], cursor)
        if start < 0 or text[cursor:start].strip():
            raise InputError(
                f"In the sentence on line {line}, the word {listing([form[1]])} is not what comes "
                "next in its `# text`."
            )
        cursor = start + len(form[1])
        if "".join(word[1] for word in words) == form[1]:
            for word in words:
                placed.append((start, start + len(word[1]), word))
                start += len(word[1])
    return text, placed


def _labels(row: list[str], column: str) -> tuple[str, ...]:
    value = row[TREEBANK_COLUMNS.get(column, TREEBANK_COLUMNS["feats"])]
    if value == "_":
        return ()
    if column in TREEBANK_COLUMNS and column != "feats":
        return (value,)
    return tuple(
        f"{name}={option}"
        for name, _, options in (feature.partition("=") for feature in value.split("|"))
        for option in options.split(",")
        if column in ("feats", fold(name))
    )
