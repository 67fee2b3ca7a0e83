"""Splitting CSV and TSV text into rows, without ever merging or dropping a line silently."""

import csv
import io
import re
from collections import Counter
from itertools import islice
from typing import NamedTuple

from engine.core.errors import InputError

SEPARATORS = "\t,;|"
SAMPLE_ROWS = 200
QUOTED = re.compile(r'"(?:[^"]|"")*"')

csv.field_size_limit(2**31 - 1)


class Row(NamedTuple):
    line: int
    cells: list[str]


def split_rows(text: str, usual: str) -> tuple[list[Row], str]:
    """The rows and their separator. `usual` is the one that the file's extension suggests."""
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
    reader = csv.reader(io.StringIO(text), delimiter=separator, strict=True, skipinitialspace=True)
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
