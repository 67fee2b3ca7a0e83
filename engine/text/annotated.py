"""Texts with labelled character spans, and reading them from a column of a table."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from engine.core.errors import InputError
from engine.text.cells import fold, listing
from engine.text.labelled import class_key
from engine.text.roles import choose_group_column, choose_text_column
from engine.text.structured import holds_conversations, parse_cell
from engine.text.tables import Table

SPAN_NAMES = ("spans", "entities", "label", "labels")
LIST_OF_ITEMS = re.compile(r"""\s*\[\s*(\{\s*["']|[\[(]\s*\d)""")
RULES = "rules"  # In place of a label column.
SPAN_KEYS = (
    ("start", "start_offset", "begin"),
    ("end", "end_offset"),
    ("label", "labels", "type", "tag", "entity"),
)


class Span(NamedTuple):
    start: int  # In characters; `end` is not included.
    end: int
    labels: tuple[str, ...]


@dataclass(frozen=True)
class Annotated:
    """Texts with labelled spans.

    Each span is one example if `words` is set. Otherwise each token is, with or without a span.
    """

    texts: list[str]
    spans: list[list[Span]]
    groups: list[str] | None
    lines: list[int]
    columns: tuple[str, str, str | None]
    words: bool = False
    notes: list[str] = field(default_factory=list)


def span_column(table: Table, label_column: str | None) -> str | None:
    """The column to take spans from, or None if each text has one label."""
    if label_column:
        name = table.find(label_column, "label_column")
        return name if _first_items(table, name) else None
    lists = {name: cell for name in table.columns if (cell := _first_items(table, name))}
    if set(table.named("label")) - set(lists):
        return None
    named = [name for name in lists if fold(name) in SPAN_NAMES]
    found = named or [name for name, cell in lists.items() if _parse_spans(cell)]
    if len(found) > 1:
        raise InputError(f"Name the column of spans: {listing(found)}.", "label_column")
    return next(iter(found), None)


def _first_items(table: Table, column: str) -> str | None:
    """A column's first cell that is a list of objects or of offsets, and so may be spans."""
    cells = table.columns[column]
    if column not in table.structured or holds_conversations(cells):
        return None
    return next(filter(LIST_OF_ITEMS.match, cells), None)


def annotated_rows(
    table: Table, spans: str | None, text_column: str | None, group_column: str | None
) -> Annotated:
    """A table's texts with their spans. With no column of spans, the rules will label them."""
    documents = [name for name in table.columns if fold(name) == "document"]
    group = choose_group_column(table, group_column, inferred=table.named("group") + documents)
    text = choose_text_column(table, text_column, taken=(spans, group))
    if group == text:
        group = None
    if spans and text in table.trimmed:
        raise InputError(
            "Trimming the white space around a text would shift its spans. Turn trim off "
            "(--no-trim), or save the table as JSON Lines.",
            "trim",
        )
    kept = [row for row, cell in enumerate(table.columns[text]) if cell.strip()]
    texts, lines = [table.columns[text][row] for row in kept], [table.lines[row] for row in kept]
    spellings: dict[str, str] = {}
    found = [
        list(_spans(table.columns[spans][row], len(content), line, spellings)) if spans else []
        for row, content, line in zip(kept, texts, lines, strict=True)
    ]
    groups = [table.columns[group][row].strip() for row in kept] if group else None
    notes = list(table.notes)
    if group:
        notes.append(f"Rows with one value of {group!r} stay on one side of the split.")
    if skipped := sorted(set(table.lines) - set(lines)):
        notes.append(f"Skipped {len(skipped)} row(s) with no text: line {listing(skipped)}.")
    return Annotated(texts, found, groups, lines, (text, spans or RULES, group), False, notes)


def _spans(cell: str, length: int, line: int, spellings: dict[str, str]) -> Iterator[Span]:
    items = _parse_spans(cell.strip() or "[]")
    if items is None:
        raise InputError(
            f'On line {line}, each span must be {{"start": 0, "end": 5, "label": "A"}} or '
            '[0, 5, "A"].'
        )
    for start, end, labels in items:
        if not 0 <= start < end <= length:
            raise InputError(
                f"On line {line}, the span {start} to {end} is not within its text of {length} "
                "characters."
            )
        yield Span(start, end, tuple(spellings.setdefault(class_key(x), x) for x in labels))


def _parse_spans(cell: str) -> list[Span] | None:
    """The spans that a cell lists, or None if it is not a list of spans."""
    try:
        return [_span(item) for item in parse_cell(cell)]
    except (ValueError, TypeError, IndexError):
        return None


def _span(item: Any) -> Span:
    if isinstance(item, dict):
        folded = {fold(key): value for key, value in item.items()}
        item = [[folded[key] for key in keys if key in folded][0] for keys in SPAN_KEYS]
    start, end, labels = item
    labels = labels if isinstance(labels, list) else [labels]
    if not labels or not all(isinstance(x, str | int) and str(x).strip() for x in labels):
        raise ValueError("a span has no label")
    if not (float(start).is_integer() and float(end).is_integer()):
        raise ValueError("an offset is not a whole number")
    return Span(int(start), int(end), tuple(str(label).strip() for label in labels))
