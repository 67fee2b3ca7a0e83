"""Recognising columns of lists or objects, which must never be taken for text or for labels."""

import ast
import json
import re
from collections.abc import Sequence
from typing import Any

SAMPLE_CELLS = 100
LONGEST_PARSED = 20_000  # Characters. A longer cell is judged by its two ends.
NULLS = {"", "nan", "none", "null", "na", "n/a"}
CONTAINER = re.compile(
    r"""\[\s*([]["'{(\d-]|None|null|nan|[Tt]rue|[Ff]alse|array\(|tensor\(|np\.).*(?<=\])"""
    r"""|\{\s*["'}].*(?<=\})|\(["'].*\)|(array|tensor)\(\[.*\)""",
    re.DOTALL,
)
# pandas saves an array to CSV as NumPy prints it: with no commas, or with the names of its types.
NUMPY_ARRAY = re.compile(
    r"""\[[][\s\d.e+-]+\]|\[\s*(\{'.*\}|['"].*['"])\s*\]|.*\b(array|tensor|np\.\w+)\(.*""",
    re.DOTALL,
)
SPEAKER_KEY = re.compile(r"""["'](role|from|speaker)["']\s*:\s*['"]""")


def is_structured(values: Sequence[Any]) -> bool:
    """Whether a column holds a list or an object, or nearly all its cells are the source of one."""
    if any(isinstance(value, list | tuple | dict) for value in values):
        return True
    texts = [value for value in values if isinstance(value, str) and value]
    sample = texts[:: 1 + len(texts) // SAMPLE_CELLS]
    filled = [text for text in map(str.strip, sample) if text.lower() not in NULLS]
    return sum(map(_is_source, filled)) > 0.9 * len(filled)


def _is_source(cell: str) -> bool:
    if not CONTAINER.fullmatch(cell):
        return False
    if len(cell) > LONGEST_PARSED or NUMPY_ARRAY.fullmatch(cell):
        return True
    return isinstance(parse_cell(cell), list | tuple | dict)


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
