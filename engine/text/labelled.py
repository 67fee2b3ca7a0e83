"""Texts with class labels, and an account of every row that was not taken as it stood."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from engine.core.errors import InputError
from engine.paths import BUNDLED, BUNDLED_SETS
from engine.text.cells import fold, listing
from engine.text.roles import (
    MAX_CLASSES,
    choose_group_column,
    choose_label_column,
    choose_text_column,
    refuse_pairs,
)
from engine.text.tables import Table, read_table

LONGEST_WORD = 20  # Characters. A longer text with no spaces is a sentence, as in Chinese.
ENTITY_TAG = re.compile(r"[BIESLU]-.+|[BIO]")
MISSING = {"", "n/a", "#n/a"}


@dataclass(frozen=True)
class Labelled:
    texts: list[str]
    labels: list[str]
    groups: list[str] | None
    lines: list[int]
    columns: tuple[str, str, str | None]  # Of the text, the label and the group.
    rows_read: int
    notes: list[str]
    # The plain columns that are not the text, a label or the group, for the same rows.
    others: dict[str, list[str]] = field(default_factory=dict)

    def only(self, lines: set[int]) -> "Labelled":
        rows = [row for row, line in enumerate(self.lines) if line in lines]

        def kept(column: list) -> list:
            return [column[row] for row in rows]

        return replace(
            self,
            texts=kept(self.texts),
            labels=kept(self.labels),
            groups=self.groups and kept(self.groups),
            lines=kept(self.lines),
            others={name: kept(cells) for name, cells in self.others.items()},
        )


def open_table(
    source: str,
    part: str | None = None,
    *columns: str | None,
    encoding: str = "utf-8",
    trim: bool = True,
) -> Table:
    """A bundled set, or any other table. `columns` are the names that the user gave."""
    if source in BUNDLED_SETS:
        return read_table(str(BUNDLED / "labelled" / f"{source}.csv"))
    return read_table(source, part, [name for name in columns if name], encoding, trim)


def labelled_rows(
    table: Table,
    text_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Labelled:
    """The rows that have a text and a label. Columns not named are inferred, if only one fits."""
    text, label, group = _choose_columns(table, text_column, label_column, group_column)
    notes = list(table.notes)
    if group and not group_column:
        notes.append(f"Rows with one value of {group!r} stay on one side of the split.")
    texts = table.columns[text]
    spelt = [cell.strip() for cell in table.columns[label]]
    keys = list(map(class_key, spelt))
    kept = [row for row, key in enumerate(keys) if texts[row].strip() and key not in MISSING]
    if len(kept) < len(texts):
        skipped = sorted(set(table.lines) - {table.lines[row] for row in kept})
        notes.append(
            f"Skipped {len(skipped)} row(s) with no text or no label: line {listing(skipped)}."
        )
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for row in kept:
        spellings[keys[row]][spelt[row]] += 1
    names = {key: counts.most_common(1)[0][0] for key, counts in spellings.items()}
    notes += [
        f"Took {listing(counts)} as one class." for counts in spellings.values() if len(counts) > 1
    ]
    data = Labelled(
        texts=[texts[row] for row in kept],
        labels=[names[keys[row]] for row in kept],
        groups=[table.columns[group][row].strip() for row in kept] if group else None,
        lines=[table.lines[row] for row in kept],
        columns=(text, label, group),
        rows_read=len(texts),
        notes=notes,
        others={
            name: [cells[row].strip() for row in kept]
            for name, cells in table.columns.items()
            if name not in (text, label, group) and name not in table.structured
        },
    )
    if table.separator:
        _check_no_rows_swallowed(table, table.separator, label)
    _check_not_running_words(data, table.after_gap)
    _check_classes(data)
    return data


def class_key(label: str) -> str:
    """Labels with one key are one class: letter case, spacing and "1.0" for "1" do not count."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", fold(unicodedata.normalize("NFKC", label)))


def _choose_columns(
    table: Table, text_column: str | None, label_column: str | None, group_column: str | None
) -> tuple[str, str, str | None]:
    """The names of the text, label and group columns."""
    if len(table.columns) == 1 and not table.structured:
        raise InputError(
            f"There is only one column, {listing(table.columns)}, and a probe needs a table with "
            "a text and a label in each row. Labels are not taken from the names of files or "
            "folders, from a second file, or from the first word of a line."
        )
    label = table.find(label_column, "label_column") if label_column else None
    if not label:
        refuse_pairs(table)
    group = choose_group_column(table, group_column, inferred=[])
    text = choose_text_column(table, text_column, taken=(label, group))
    label = label or choose_label_column(table, taken=(text, group))
    table.require_plain(label, "label", "label_column")
    if text == label:
        raise InputError(f"{text!r} cannot be both the text and the label.", "label_column")
    named = [name for name in table.named("group") if name != label]
    return text, label, choose_group_column(table, group_column, inferred=named)


def _check_not_running_words(data: Labelled, after_gap: frozenset[int]) -> None:
    """Refuse tagged sentences with a word in each row, which would be probed out of context."""
    words = [text for text in data.texts if len(text.split()) == 1 and len(text) <= LONGEST_WORD]
    if len(words) <= 0.95 * len(data.texts) or all(map(str.isdecimal, words)):
        return
    blocks: list[set[str]] = []  # The labels between one empty row and the next.
    for line, label in zip(data.lines, data.labels, strict=True):
        if line in after_gap or not blocks:
            blocks.append(set())
        blocks[-1].add(label)
    mixed = sum(len(labels) > 1 for labels in blocks)
    tags = set(data.labels)
    if all(map(ENTITY_TAG.fullmatch, tags)) and any(tag.startswith(("B-", "I-")) for tag in tags):
        sign = f"its labels are tags such as {listing(sorted(tags)[:2])}"
    elif mixed >= max(3, len(blocks) / 2) and len(words) <= 60 * len(blocks):
        sign = "empty rows divide them into sentences (if they do not, remove those rows)"
    elif words.count(".") >= max(3, len(words) / 100):
        sign = "full stops have rows of their own"
    else:
        return
    raise InputError(
        f"This table has a word in each row, and {sign}. Each word would be probed alone, without "
        "its sentence. Give the sentences as CoNLL-U, or as JSON Lines with spans."
    )


def _check_classes(data: Labelled) -> None:
    counts, column = Counter(data.labels), data.columns[1]
    if not 2 <= len(counts) <= MAX_CLASSES:
        raise InputError(
            f"Column {column!r} has {len(counts):,} different label(s); a probe needs 2 to "
            f"{MAX_CLASSES} classes.",
            "label_column",
        )
    for label, line in zip(data.labels, data.lines, strict=True):
        if counts[label] == 1:
            raise InputError(
                f"Class {listing([label])} has only one row (line {line}); each class needs at "
                "least two. Correct its label or remove the row."
            )


def _check_no_rows_swallowed(table: Table, separator: str, label: str) -> None:
    """Refuse a cell that is several rows, which two stray quote marks have joined as valid CSV.

    Such a cell's lines have a class where a row has its label. Where other cells of several lines
    are commoner, the quotes are a CSV writer's and the likeness is chance.
    """
    classes = set(table.columns[label]) - {""}
    if label in table.trimmed:
        classes |= {f" {name}" for name in classes} | {f"{name} " for name in classes}
    width, place = len(table.columns), list(table.columns).index(label)
    for column, cells in enumerate(table.columns.values()):
        long_cells = [pair for pair in zip(table.lines, cells, strict=True) if "\n" in pair[1]]
        suspects = []
        for line, cell in long_cells:
            rows = [part.split(separator) for part in cell.split("\n") if part]
            if column <= place:  # The label of the last line is outside the cell, or of the first.
                found = [row[place - width] for row in rows[:-1] if len(row) > width - place]
            else:
                found = [row[place] for row in rows[1:] if len(row) > place + 1]
            if sum(value in classes for value in found) >= max(1, (len(rows) - 1) / 3):
                suspects.append((line, len(rows)))
        if suspects and len(suspects) >= len(long_cells) / 2:
            line, count = suspects[0]
            raise InputError(
                f"The quote mark that opens on line {line} takes in {count} lines that look like "
                "separate rows. Put each text in quotes and double the quotes inside it, or save "
                "the table as JSON Lines."
            )
