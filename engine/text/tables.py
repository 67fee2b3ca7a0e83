"""Any table of text, from a file or a Hugging Face dataset, as named columns of strings."""

import json
import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow.parquet
import python_calamine

from engine.core.errors import InputError
from engine.text.delimited import Row, split_rows
from engine.text.header import find_start
from engine.text.structured import describe, is_structured

MAX_BYTES = 500 * 10**6
MAX_ROWS = 2_000_000
DELIMITED = {".csv": ",", ".tsv": "\t", ".tab": "\t", ".txt": "\t"}
SUFFIXES = (*DELIMITED, ".jsonl", ".ndjson", ".json", ".parquet", ".xlsx")
ROLE_NAMES = {
    "text": {"text", "sentence", "content", "review", "prompt", "document", "body", "tweet"},
    "label": {"label", "labels", "class", "category", "target"},
    "group": {"group", "group_id"},
}


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[str]]
    lines: Sequence[int]  # Where each row starts in its file, for messages.
    notes: list[str] = field(default_factory=list)
    separator: str | None = None
    trimmed: bool = False  # Whether any cell lost white space.
    structured: frozenset[str] = frozenset()  # The columns of lists or objects, kept as JSON text.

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
                "one plain value in each row: name another column, or add one.",
                setting,
            )

    def named(self, role: str) -> list[str]:
        """The columns whose name says that they hold the text, the label or the group."""
        return [name for name in self.columns if fold(name) in ROLE_NAMES[role]]


def fold(name: str) -> str:
    return " ".join(name.casefold().split())


def listing(items: Iterable[object], most: int = 8) -> str:
    shown = [repr(item[:40] if isinstance(item, str) else item) for item in items]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" * (len(shown) > most))


def read_text(path: Path, encoding: str = "utf-8") -> str:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path.name} is larger than the limit of {MAX_BYTES // 10**6} MB.")
    try:
        return path.read_text(encoding=encoding).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path.name} is not {encoding.upper()} (line {line}). Set the encoding to the file's "
            "own, such as cp1252 for Excel's plain CSV or utf-16 for its Unicode text.",
            "encoding",
        ) from error


def read_table(
    source: str,
    part: str | None = None,
    expected: Sequence[str] = (),
    encoding: str = "utf-8",
    trim: bool = True,
) -> Table:
    """`part` is a workbook's sheet, or a dataset's "config", "split" or "config:split".

    `expected` are column names that the user gave, which help to find the header.
    """
    path = Path(source)
    suffix = path.suffix.lower()
    if not path.is_file():
        if not path.is_dir() and (suffix in SUFFIXES or source.startswith(("/", ".", "~"))):
            raise InputError(f"There is no file at {source}.")
        return _from_dataset(source, part)
    if suffix in DELIMITED:
        rows, separator = split_rows(read_text(path, encoding), DELIMITED[suffix])
        return _from_rows(rows, expected, separator, trim)
    if suffix == ".xlsx":
        return _from_rows(_sheet_rows(path, part), expected, None, trim)
    if suffix == ".parquet":
        return _from_parquet(path)
    if suffix in SUFFIXES:
        return _from_json(read_text(path, encoding))
    raise InputError(f"{path.name} is not a kind of file that can be read: {', '.join(SUFFIXES)}.")


def cell_text(value: Any) -> str:
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def _require_size(n_rows: int, n_bytes: int = 0) -> None:
    if n_rows > MAX_ROWS or n_bytes > MAX_BYTES:
        raise InputError(
            f"The table is over the limit of {MAX_ROWS:,} rows or {MAX_BYTES // 10**6} MB."
        )
    if not n_rows:
        raise InputError("The table has no rows of data.")


def _from_columns(columns: dict[str, list[Any]]) -> Table:
    cells = {name: list(map(cell_text, values)) for name, values in columns.items()}
    structured = frozenset(name for name, values in columns.items() if is_structured(values))
    return Table(cells, range(1, len(next(iter(cells.values()))) + 1), structured=structured)


def _from_parquet(path: Path) -> Table:
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            _require_size(file.metadata.num_rows, sum(group.total_byte_size for group in groups))
            return _from_columns(file.read().to_pydict())
    except pyarrow.ArrowException as error:
        raise InputError(f"{path.name} is not a readable Parquet file: {error}") from error


def _from_dataset(name: str, part: str | None) -> Table:
    import datasets  # Takes a second to import.

    subset, colon, split = (part or "").rpartition(":")
    if not colon and not re.match(r"(train|validation|test)\b", split):
        subset, split = split, ""
    try:
        builder = datasets.load_dataset_builder(name, subset or None)
        _require_size(1, builder.info.download_size or 0)
        data = datasets.load_dataset(name, subset or None, split=split or "train")
    except Exception as error:  # The hub, the network and each file format have their own.
        cause = " ".join(str(error).split())[:400]
        raise InputError(f"{name} is neither a file nor a dataset that loads: {cause}") from error
    _require_size(len(data), data.data.nbytes if "[" not in split else 0)
    columns = data.to_dict()
    for column, feature in data.features.items():
        if isinstance(feature, datasets.ClassLabel):  # -1 marks a row with no label.
            names = dict(enumerate(feature.names))
            columns[column] = [names.get(value) for value in columns[column]]
    return _from_columns(columns)


def _from_json(text: str) -> Table:
    whole = text.lstrip().startswith("[")
    parts = [(1, text)] if whole else list(enumerate(text.split("\n"), 1))
    records: dict[int, Any] = {}
    for line, part in parts:
        try:
            if part.strip():
                value = json.loads(part)
                json.dumps(value, ensure_ascii=False).encode()
                records.update(enumerate(value, 1) if whole else {line: value})
        except json.JSONDecodeError as error:
            raise InputError(f"Line {line + error.lineno - 1} is not JSON: {error.msg}.") from error
        except UnicodeEncodeError as error:
            raise InputError(f"Line {line} has half of a \\u surrogate pair.") from error
    _require_size(len(records))
    names: dict[str, str] = {}
    for line, record in records.items():
        if not isinstance(record, dict):
            raise InputError(f"Record {line} is not a JSON object with named fields.")
        for name in record:
            names.setdefault(fold(name), name.strip())
        records[line] = {fold(name): value for name, value in record.items()}
    columns = {
        name: [record.get(key) for record in records.values()] for key, name in names.items()
    }
    return replace(_from_columns(columns), lines=list(records))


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


def _from_rows(
    rows: list[Row], expected: Sequence[str], separator: str | None, trim: bool
) -> Table:
    padded = sum(cell != cell.strip() != "" for row in rows for cell in row.cells)
    rows = [Row(line, [cell.strip() for cell in cells]) for line, cells in rows]
    rows = [row for row in rows if any(row.cells)]
    _require_size(len(rows))
    known = {fold(name) for name in expected if not name.isdecimal()}.union(*ROLE_NAMES.values())
    first, has_header = find_start([[fold(cell) for cell in row.cells] for row in rows], known)
    top = rows[first].cells
    if (
        len(top) == 1
        and fold(top[0]) not in known
        and any(row.cells == top for row in rows[first + 1 :])
    ):
        has_header = False  # A lone column of labels starts with one of them.
    notes = [f"Trimmed white space around {padded:,} cell(s)."] if padded else []
    if first:
        notes.append(
            f"Left out {first} line(s) above the table, from {listing(rows[0].cells[:1])}."
        )
    header, body = (rows[first].cells, rows[first + 1 :]) if has_header else ([], rows[first:])
    if header and known.isdisjoint(map(fold, header)):
        notes.append(f"Took line {rows[first].line} as the header: {listing(header)}.")
    if repeats := [row.line for row in body if row.cells == header]:
        notes.append(f"Left out repeats of the header, on line(s) {listing(repeats)}.")
        body = [row for row in body if row.cells != header]
    _require_size(len(body))
    width = len(header) or Counter(len(row.cells) for row in body).most_common(1)[0][0]
    for line, cells in body:
        if any(cells[width:]):
            raise InputError(
                f"Line {line} has {len(cells)} cells where the table has {width}. If its text "
                "holds the separator, put the text in quotes."
            )
    columns: dict[str, list[str]] = {}
    for index in range(width):
        name = header[index] if header and header[index] else str(index + 1)
        values = [row.cells[index] if index < len(row.cells) else "" for row in body]
        columns[f"{name} ({index + 1})" if name in columns else name] = values
    if not has_header:
        notes.append("The table has no header, so its columns are numbered from 1.")
    structured = frozenset(name for name, cells in columns.items() if is_structured(cells))
    return Table(columns, [row.line for row in body], notes, separator, bool(padded), structured)
