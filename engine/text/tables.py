"""Any table of text, from a file or a Hugging Face dataset, as named columns of strings."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import python_calamine

from engine.core.errors import InputError
from engine.text.arrow import parquet_columns
from engine.text.cells import cell_text, fold, listing
from engine.text.dataset import dataset_columns
from engine.text.delimited import Row, split_rows
from engine.text.files import read_text, require_within_limits, suffix_of
from engine.text.header import find_start
from engine.text.records import json_columns
from engine.text.structured import describe, is_structured

DELIMITED = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
NO_ROWS = "The table has no rows of data."
ROLE_NAMES = {
    "text": {
        "text",
        "sentence",
        "statement",
        "content",
        "review",
        "prompt",
        "document",
        "body",
        "tweet",
    },
    "label": {"label", "labels", "class", "category", "target"},
    "group": {"group", "group_id"},
}


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]
    lines: Sequence[int]  # Where each row starts in its file, for messages.
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    trimmed: frozenset[str] = frozenset()  # The columns in which a cell lost white space.
    structured: frozenset[str] = frozenset()  # The columns of lists or objects, kept as JSON text.
    after_gap: frozenset[int] = frozenset()  # The lines of the rows that follow an empty row.

    def find(self, name: str, setting: str) -> str:
        """The column that a user means by a name in any letter case, or by a number from 1."""
        names = list(self.columns)
        matches = [column for column in names if fold(column) == fold(name)]
        if name in names or len(matches) == 1:
            return name if name in names else matches[0]
        if name.isdecimal() and 1 <= int(name) <= len(names):
            return names[int(name) - 1]
        raise InputError(f"There is no column {name!r}. The columns are {listing(names)}.", setting)

    def require_plain(self, column: str, role: str, setting: str) -> None:
        """Refuse a column of lists or objects in the role of the text, a label or the group."""
        if column in self.structured:
            raise InputError(
                f"Column {column!r} holds {describe(self.columns[column])}. The {role} must be "
                "one plain value in each row: name such a column, or add one.",
                setting,
            )

    def named(self, role: str) -> list[str]:
        """The columns whose name says that they hold the text, the label or the group."""
        return [name for name in self.columns if fold(name) in ROLE_NAMES[role]]


def read_table(
    source: str,
    part: str | None = None,
    expected: Sequence[str] = (),
    encoding: str = "utf-8",
    trim: bool = True,
) -> Table:
    """The table in a file, or in a dataset given by its folder or its name on the hub.

    `part` is a workbook's sheet, or a dataset's "config", "split" or "config:split". `expected`
    are column names that the user gave, which help to find the header. `trim` removes stray white
    space around the cells of a delimited file or a workbook.
    """
    path = Path(source)
    suffix = suffix_of(path)
    if not path.is_file():
        if not path.is_dir() and (suffix in SUFFIXES or source.startswith(("/", ".", "~"))):
            raise InputError(f"There is no file at {source}.")
        return _from_columns(dataset_columns(source, part, encoding))
    if suffix not in SUFFIXES:
        raise InputError(
            f"{path.name} is not a kind of file that can be read. A table's name must end in one "
            f"of {', '.join(SUFFIXES)}."
        )
    if suffix == ".xlsx":
        return _from_rows(_sheet_rows(path, part), expected, trim)
    if part and part != "train":  # That is what `datasets` calls the whole of a single file.
        raise InputError(
            f"{path.name} is a single table, with no part {part!r}. Only a workbook has sheets, "
            "and only a dataset or a folder has splits and slices.",
            "part",
        )
    if suffix == ".parquet":
        return _from_columns(parquet_columns(path))
    text = read_text(path, encoding)
    if suffix in DELIMITED:
        rows, separator = split_rows(text, DELIMITED[suffix])
        return replace(_from_rows(rows, expected, trim), separator=separator)
    columns, lines = json_columns(text)
    return replace(_from_columns(columns), lines=lines)


def _require_rows(count: int) -> None:
    if not count:
        raise InputError(NO_ROWS)
    require_within_limits(count)


def _from_columns(columns: dict[str, list[Any]]) -> Table:
    count = max(map(len, columns.values()), default=0)
    _require_rows(count)
    cells = {name: list(map(cell_text, values)) for name, values in columns.items()}
    structured = frozenset(name for name, values in columns.items() if is_structured(values))
    return Table(cells, range(1, count + 1), structured=structured)


def _sheet_rows(path: Path, wanted: str | None) -> list[Row]:
    try:
        with python_calamine.CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False)
                for name in book.sheet_names
            }
    except python_calamine.CalamineError as error:
        raise InputError(f"{path.name} is not a readable workbook: {error}") from error
    if wanted:
        names = [name for name in sheets if fold(name) == fold(wanted)]
    else:  # A cover sheet or a few lines of notes is no rival to the table.
        tallest = max(sheet.height for sheet in sheets.values())
        names = [name for name, sheet in sheets.items() if sheet.height >= min(tallest, 6)]
    if len(names) != 1:
        raise InputError(f"Name one sheet as the part: {listing(sheets)}.", "part")
    grid = sheets[names[0]].to_python(skip_empty_area=False)
    return [Row(line, list(map(cell_text, cells))) for line, cells in enumerate(grid, 1)]


def _from_rows(rows: list[Row], expected: Sequence[str], trim: bool) -> Table:
    empty = {row.line for row in rows if not any(map(str.strip, row.cells))}
    rows = [row for row in rows if row.line not in empty]
    if not rows:
        raise InputError(NO_ROWS)
    known = {fold(name) for name in expected if not name.isdecimal()}.union(*ROLE_NAMES.values())
    header, body, notes = _header_and_body(rows, known)
    _require_rows(len(body))
    exact = _columns_of(header, body)
    columns = {name: _trimmed(cells) for name, cells in exact.items()} if trim else exact
    changed = {
        name: sum(old != new != "" for old, new in zip(exact[name], cells, strict=True))
        for name, cells in columns.items()
    }
    trimmed = [name for name, count in changed.items() if count]
    if trimmed:
        notes.append(
            f"Trimmed white space around {sum(changed.values()):,} cell(s) of {listing(trimmed)}. "
            "Turn trim off (--no-trim) to keep it."
        )
    return Table(
        columns,
        [row.line for row in body],
        notes,
        trimmed=frozenset(trimmed),
        structured=frozenset(name for name, cells in columns.items() if is_structured(cells)),
        after_gap=frozenset(row.line for row in body if row.line - 1 in empty),
    )


def _header_and_body(rows: list[Row], known: set[str]) -> tuple[list[str], list[Row], list[str]]:
    """The column names (none if there is no header), the rows of data, and notes on both."""
    first, has_header = find_start([list(map(fold, row.cells)) for row in rows], known)
    top = [cell.strip() for cell in rows[first].cells]
    repeats = {row.line for row in rows[first + 1 :] if list(map(str.strip, row.cells)) == top}
    if len(top) == 1 and fold(top[0]) not in known and repeats:
        has_header = False  # A lone column of labels starts with one of them.
    notes = []
    if first:
        title = listing([rows[0].cells[0].strip()])
        notes.append(f"Left out {first} line(s) above the table, from {title}.")
    if not has_header:
        notes.append("The table has no header, so its columns are numbered from 1.")
        return [], rows[first:], notes
    if known.isdisjoint(map(fold, top)):
        notes.append(f"Took line {rows[first].line} as the header: {listing(top)}.")
    if repeats:
        notes.append(f"Left out repeats of the header, on line(s) {listing(sorted(repeats))}.")
    return top, [row for row in rows[first + 1 :] if row.line not in repeats], notes


def _columns_of(header: list[str], body: list[Row]) -> dict[str, list[str]]:
    width = len(header) or Counter(len(row.cells) for row in body).most_common(1)[0][0]
    for line, cells in body:
        if any(map(str.strip, cells[width:])):
            raise InputError(
                f"Line {line} has {len(cells)} cells where the table has {width}. If its text "
                "holds the separator, put the text in quotes."
            )
    columns: dict[str, list[str]] = {}
    for index in range(width):
        name = header[index] if header and header[index] else str(index + 1)
        values = [row.cells[index] if index < len(row.cells) else "" for row in body]
        columns[f"{name} ({index + 1})" if name in columns else name] = values
    return columns


def _trimmed(cells: list[str]) -> list[str]:
    """A column's cells without the white space around them, except where that is evidently meant.

    It is meant in a cell of several lines, such as code, and in a column where it is all that
    tells many texts apart, as with the tokens " cat" and "cat".
    """
    bare = [cell.strip() for cell in cells]
    distinct = len(set(bare))
    if distinct > len(cells) / 3 and distinct < 0.8 * len(set(cells)):
        return cells
    return [cell if "\n" in inner else inner for cell, inner in zip(cells, bare, strict=True)]
