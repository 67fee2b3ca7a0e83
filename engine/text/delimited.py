"""Splitting CSV and TSV text into rows, without ever merging or dropping a line silently."""

import csv
import io
import re
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import NamedTuple

from engine.core.errors import InputError
from engine.text import files
from engine.text.structured import is_structured

SEPARATORS = "\t,;|"
SAMPLE_ROWS = 200
QUOTED = re.compile(r'"(?:[^"]|"")*"')
ROW = re.compile(r'(?:"[^"]*+"|[^"\n]++)++')
FIELD_LIMIT_LOCK = threading.Lock()


class Row(NamedTuple):
    line: int
    cells: list[str]


@contextmanager
def _long_cells_allowed() -> Iterator[None]:
    """Briefly lift the csv module's limit on a cell's length, which is process-wide."""
    with FIELD_LIMIT_LOCK:
        previous = csv.field_size_limit(2**31 - 1)
        try:
            yield
        finally:
            csv.field_size_limit(previous)


@_long_cells_allowed()
def split_rows(text: str, usual: str) -> tuple[list[Row], str]:
    """The rows and their separator. `usual` is the one that the file's extension suggests."""
    if text.count("\n") > files.MAX_ROWS:  # Count the rows before each takes memory.
        rows = islice(ROW.finditer(text), 2 * files.MAX_ROWS)
        files.require_within_limits(sum(1 for _ in rows) - 1)
    if is_structured(text[: 2**20].split("\n")[:SAMPLE_ROWS]):
        raise InputError(
            "The lines of this file are lists or objects, not rows of cells. If it is JSON Lines, "
            "end its name in .jsonl."
        )
    if declared := re.match(r"sep=(.)\n", text):  # Excel's own way to name it.
        separator, text = declared[1], text[5:]
    else:
        separator = max(SEPARATORS, key=lambda sep: (_regularity(text, sep), sep == usual))
        separator = separator if _regularity(text, separator) > 0.5 else usual
    if separator != "\t":
        return _quoted_rows(text, separator), separator

    # Many tab-separated files have no quoting: a quote mark in them is part of the text.
    literal = [Row(n, line.split("\t")) for n, line in enumerate(text.split("\n"), 1)]
    marked = [cell.strip() for row in literal for cell in row.cells if '"' in cell]
    if all(map(QUOTED.fullmatch, marked)):
        last = next((row for row in reversed(literal) if len(row.cells) > 1), literal[0])
        every_row = len(marked) >= sum(len(row.cells) > 1 for row in literal) - 1
        by_writer = any('""' in cell for cell in marked) or (every_row and '"' in str(last.cells))
        return (_quoted_rows(text, "\t") if by_writer else literal), separator
    try:
        quoted = _quoted_rows(text, "\t")
    except InputError:
        return literal, separator
    return (quoted if _flaws(quoted) < _flaws(literal) else literal), separator


def _quoted_rows(text: str, separator: str) -> list[Row]:
    """The rows under CSV quoting. Spaces are kept, unless typed before quotes, as in a, "b"."""
    if re.search(rf'(^|{re.escape(separator)}) +"(?!")', text, re.MULTILINE):
        skipped = _parse(text, separator, skip_spaces=True)
        try:
            exact = _parse(text, separator, skip_spaces=False)
        except InputError:
            return skipped
        return exact if _stripped(exact) == _stripped(skipped) else skipped
    return _parse(text, separator, skip_spaces=False)


def _stripped(rows: list[Row]) -> list[str]:
    return [cell.strip() for row in rows for cell in row.cells]


def _parse(text: str, separator: str, skip_spaces: bool) -> list[Row]:
    lines = io.StringIO(text)
    reader = csv.reader(lines, delimiter=separator, strict=True, skipinitialspace=skip_spaces)
    rows, line = [], 1
    try:
        for cells in reader:
            rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(
            f"Line {line} has a quote mark that is not closed at the end of its cell. Put the "
            'whole cell in quotes and double those inside it: "a ""b"" c".'
        ) from error
    return rows


def _widths(rows: list[list[str]]) -> Counter[int]:
    return Counter(len(cells) for cells in rows if "".join(cells).strip())


def _flaws(rows: list[Row]) -> tuple[int, int]:
    """The rows of an unusual width, then the rows with an empty cell."""
    widths = _widths([row.cells for row in rows])
    gaps = sum(any(row.cells) and not all(row.cells) for row in rows)
    return widths.total() - max(widths.values(), default=0), gaps


def _regularity(text: str, separator: str) -> float:
    """The share of the first rows that split into the commonest number of cells above one."""
    shares = [0.0]
    for quote in ['"', None] if separator == "\t" else ['"']:
        lines = io.StringIO(text[: 2**20])
        reader = csv.reader(lines, delimiter=separator, quotechar=quote, skipinitialspace=True)
        widths = _widths(list(islice(reader, SAMPLE_ROWS)))
        shares += [count / widths.total() for width, count in widths.items() if width > 1]
    return max(shares)
