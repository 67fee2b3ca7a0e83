"""Texts with labelled character spans, and reading them from a column of a table."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from engine.core.errors import InputError
from engine.text.labelled import NO_GROUPS, choose_text_column, class_key
from engine.text.tables import Table, fold, listing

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
    """A word is an example if `words` is set. Otherwise every token is, with or without a span."""

    texts: list[str]
    spans: list[list[Span]]
    groups: list[str] | None
    lines: list[int]
    columns: tuple[str, str, str | None]
    words: bool = False
    notes: list[str] = field(default_factory=list)


def span_column(table: Table, label_column: str | None) -> str | None:
    """The column to take spans from: one whose cells are lists of objects or of lists."""
    names = [table.find(label_column, "label_column")] if label_column else list(table.columns)
    lists = [
        name
        for name in names
        if any(re.match(r'\[\s*(\{\s*"|\[\s*\d)', cell) for cell in table.columns[name])
        and all(not cell or cell[0] + cell[-1] == "[]" for cell in table.columns[name])
    ]
    if not label_column and set(table.named("label")) - set(lists):
        return None
    named = [name for name in lists if fold(name) in ("spans", "entities", "label", "labels")]
    if len(named or lists) > 1:
        raise InputError(f"Name the column of spans: {listing(lists)}.", "label_column")
    return next(iter(named or lists), None)


def annotated_rows(
    table: Table, spans: str | None, text_column: str | None, group_column: str | None
) -> Annotated:
    """With no column of spans, the texts are there for the rules to label."""
    group = None
    if group_column != NO_GROUPS:
        named = [*table.named("group"), *(n for n in table.columns if fold(n) == "document")]
        group = (
            table.find(group_column, "group_column") if group_column else next(iter(named), None)
        )
    text = choose_text_column(table, text_column, taken=(spans, group))
    group = None if group == text else group
    kept = [row for row, cell in enumerate(table.columns[text]) if cell.strip()]
    texts, lines = [table.columns[text][row] for row in kept], [table.lines[row] for row in kept]
    spellings: dict[str, str] = {}
    found = [
        list(_spans(table.columns[spans][row], len(content), line, spellings)) if spans else []
        for row, content, line in zip(kept, texts, lines, strict=True)
    ]
    if spans and table.trimmed:
        raise InputError(
            "This kind of file loses the white space around a text, which would shift its spans. "
            "Save it as JSON Lines."
        )
    groups = [table.columns[group][row].strip() for row in kept] if group else None
    notes = [f"Rows with one value of {group!r} stay on one side of the split."] * bool(group)
    if skipped := sorted(set(table.lines) - set(lines)):
        notes.append(f"Skipped {len(skipped)} row(s) with no text: line {listing(skipped)}.")
    return Annotated(
        texts, found, groups, lines, (text, spans or RULES, group), False, table.notes + notes
    )


def _spans(cell: str, length: int, line: int, spellings: dict[str, str]) -> Iterator[Span]:
    try:
        items = [_span(item) for item in json.loads(cell or "[]")]
    except (ValueError, TypeError, IndexError) as error:
        raise InputError(
            f'On line {line}, each span must be {{"start": 0, "end": 5, "label": "A"}} or '
            '[0, 5, "A"].'
        ) from error
    for start, end, labels in items:
        if not 0 <= start < end <= length:
            raise InputError(
                f"On line {line}, the span {start} to {end} is not within its text of {length} "
                "characters."
            )
        yield Span(start, end, tuple(spellings.setdefault(class_key(x), x) for x in labels))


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
