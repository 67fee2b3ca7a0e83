"""A table's values as text: for the model, for matching names, and for messages."""

import json
import math
from collections.abc import Iterable
from typing import Any


def cell_text(value: Any) -> str:
    """A value as a table holds it: empty if it is missing, and JSON if it is a list or object."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, bool | list | dict):
        return json.dumps(value, default=str, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)


def fold(name: str) -> str:
    """A name with its letter case and spacing evened out."""
    return " ".join(name.casefold().split())


def listing(items: Iterable[object], most: int = 8) -> str:
    """The first few items, quoted and cut short, and the number of the rest."""
    shown = [repr(item[:40] if isinstance(item, str) else item) for item in items]
    if len(shown) > most:
        return f"{', '.join(shown[:most])} and {len(shown) - most} more"
    return ", ".join(shown)
