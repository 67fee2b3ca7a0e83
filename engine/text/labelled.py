"""Texts with class labels, and an account of every row that was not taken as it stood."""

import re
import unicodedata
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace

from engine.core.errors import InputError
from engine.paths import BUNDLED, BUNDLED_SETS
from engine.text.tables import Table, fold, listing, read_table

NO_GROUPS = "none"
MAX_CLASSES = 100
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


def open_table(source: str, part: str | None = None, *columns: str | None) -> Table:
    if source in BUNDLED_SETS:
        source = str(BUNDLED / "labelled" / f"{source}.csv")
    return read_table(source, part, [name for name in columns if name])


def labelled_rows(
    table: Table,
    text_column: str | None = None,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Labelled:
    """Columns that are not named are inferred, where only one fits."""
    label = table.find(label_column, "label_column") if label_column else None
    ungrouped = group_column == NO_GROUPS
    group = table.find(group_column, "group_column") if group_column and not ungrouped else None
    text = choose_text_column(table, text_column, taken=(label, group))
    label = label or _choose_label_column(table, taken=(text, group))
    notes = list(table.notes)
    if not group_column and (group := next((n for n in table.named("group") if n != label), None)):
        notes.append(f"Rows with one value of {group!r} stay on one side of the split.")
    if text == label:
        raise InputError(f"{text!r} cannot be both the text and the label.", "label_column")

    texts, spelt = table.columns[text], [cell.strip() for cell in table.columns[label]]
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
        _check_no_rows_swallowed(table, table.separator, label, set(names))
    _check_classes(data)
    return data


def class_key(label: str) -> str:
    """Labels with one key are one class: letter case, spacing and "1.0" for "1" do not count."""
    return re.sub(r"^(-?\d+)[.,]0$", r"\1", fold(unicodedata.normalize("NFKC", label)))


def choose_text_column(table: Table, given: str | None, taken: tuple[str | None, ...] = ()) -> str:
    if given:
        text = table.find(given, "text_column")
    else:
        text = _infer_text_column(table, taken)
    table.require_plain(text, "text", "text_column")
    return text


def _infer_text_column(table: Table, taken: tuple[str | None, ...]) -> str:
    free = [name for name, cells in table.columns.items() if name not in taken and any(cells)]
    varied = [name for name in free if not _has_few_values(table.columns[name])] or free
    wordy = [name for name in varied if _share(table.columns[name], r"\s|[^\x00-\x7f]") > 0.2]
    lettered = [name for name in varied if _share(table.columns[name], r"[^\W\d]") > 0.5]
    named = [name for name in table.named("text") if name in (wordy or free)]
    exact = [name for name in free if fold(name) == "text"]
    return _only(exact or named or wordy or lettered, "text", table)


def _choose_label_column(table: Table, taken: tuple[str | None, ...]) -> str:
    free = [name for name, cells in table.columns.items() if name not in taken and any(cells)]
    named = [name for name in table.named("label") if name in free]
    few = [name for name in free if _has_few_values(table.columns[name])]
    several = [name for name in few if len(set(table.columns[name]) - {""}) > 1]
    not_ids = [name for name in several if not re.search(r"(^|[\W_])id$", fold(name))]
    return _only(named or not_ids or several or free, "label", table)


def _only(candidates: list[str], role: str, table: Table) -> str:
    if len(candidates) == 1:
        return candidates[0]
    if not candidates:
        raise InputError(
            f"None of the columns {listing(table.columns)} looks like the {role}.", f"{role}_column"
        )
    raise InputError(
        f"Name the {role} column: it could be any of {listing(candidates)}.", f"{role}_column"
    )


def _has_few_values(cells: list[str]) -> bool:
    return len(set(map(fold, cells)) - {""}) <= min(MAX_CLASSES, len(cells) / 2)


def _share(cells: list[str], pattern: str) -> float:
    sample = [cell for cell in cells[:: 1 + len(cells) // 500] if cell]
    return sum(bool(re.search(pattern, cell)) for cell in sample) / max(1, len(sample))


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


def _check_no_rows_swallowed(table: Table, separator: str, label: str, classes: set[str]) -> None:
    """Two stray quote marks make valid CSV of the rows between them, as one long cell.

    Its lines then have a class where a row has its label.
    """
    width, place = len(table.columns), list(table.columns).index(label)
    for column, cells in enumerate(table.columns.values()):
        for cell, line in zip(cells, table.lines, strict=True):
            if "\n" not in cell:
                continue
            rows = [part.split(separator) for part in cell.split("\n") if part]
            if column <= place:  # The label of the last line is outside the cell, or of the first.
                found = [row[place - width] for row in rows[:-1] if len(row) > width - place]
            else:
                found = [row[place] for row in rows[1:] if len(row) > place + 1]
            if sum(class_key(value) in classes for value in found) >= max(1, (len(rows) - 1) / 3):
                raise InputError(
                    f"The quote mark that opens on line {line} takes in {len(rows)} lines that "
                    "look like separate rows. Put each text in quotes and double the quotes inside "
                    "it, or save the table as JSON Lines."
                )
