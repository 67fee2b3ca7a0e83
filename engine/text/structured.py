"""Recognising columns of lists or objects, which must never be taken for text or for labels."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

SAMPLE_CELLS = 100
LONGEST_PARSED = 20_000  # Characters. A longer cell is judged by its two ends.
CONTAINER = re.compile(r"""\[\s*[]["'{(\d-].*(?<=\])|\{\s*["'}].*(?<=\})""", re.DOTALL)
# NumPy prints an array with no commas, and pandas saves that to CSV.
NUMPY_ARRAY = re.compile(r"""\[[][\s\d.e+-]+\]|\[\s*(\{'.*\}|['"].*['"])\s*\]""", re.DOTALL)
SPEAKER_KEY = re.compile(r"""["'](role|from|speaker)["']\s*:\s*['"]""")


def is_structured(values: Sequence[Any]) -> bool:
    """Whether a column holds a list or an object, or nearly all its cells are the source of one."""
    if any(isinstance(value, list | tuple | dict) for value in values):
        return True
    texts = [value for value in values if isinstance(value, str) and value]
    sample = texts[:: 1 + len(texts) // SAMPLE_CELLS]
    return sum(_is_source(text.strip()) for text in sample) > 0.9 * len(sample)


def _is_source(cell: str) -> bool:
    if not CONTAINER.fullmatch(cell):
        return False
    if len(cell) > LONGEST_PARSED or NUMPY_ARRAY.fullmatch(cell):
        return True
    return isinstance(parse_cell(cell), list | dict)


def parse_cell(cell: str) -> Any:
    """The value that a cell spells in JSON or as Python prints it, or None."""
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(cell)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    return None


def holds_conversations(cells: list[str]) -> bool:
    return any(SPEAKER_KEY.search(cell) for cell in cells[:SAMPLE_CELLS])


def describe(cells: list[str]) -> str:
    """What a structured column holds, with the start of one cell, for a message."""
    containers = filter(CONTAINER.fullmatch, map(str.strip, cells))
    cell = next((cell for cell in containers if len(cell) > 2), "[]")
    if holds_conversations(cells):
        kind = "conversations"
    elif re.match(r"\[\s*-?\d", cell):
        kind = "lists of numbers"
    elif re.match(r"""\[\s*["']""", cell):
        kind = "lists of strings"
    elif cell.startswith("{"):
        kind = "objects"
    else:
        kind = "lists"
    if len(cell) > 50:
        cell = cell[:50] + "…"
    return f"{kind}, such as {' '.join(cell.split())!r}"
