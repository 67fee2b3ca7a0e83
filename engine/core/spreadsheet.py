"""CSV files whose values are whole, and whose text stays text in a spreadsheet."""

import csv
import io
import json
import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"^(?=[=+\-@\t\r])(?!-?[\d.]+(e[+-]?\d+)?$)")


def inert(cell: Any) -> Any:
    """An apostrophe goes before text that would run as a formula. Numbers stay as they are."""
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell


def inert_csv(table: "pd.DataFrame") -> str:
    """A table as CSV. A list or a struct is written as JSON, and a missing value as nothing."""
    text = io.StringIO()
    # With this line ending, a carriage return in a cell is quoted and cannot start a row.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(map(inert, table.columns))
    for row in table.astype(object).where(table.notna(), None).to_numpy():
        writer.writerow(map(_cell, row))
    return text.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple | dict) or getattr(value, "ndim", 0) > 0:
        return json.dumps(value, ensure_ascii=False, default=_plain)
    return inert(value)


def _plain(value: Any) -> Any:
    """A NumPy array or number as Python's own, and any other value as text."""
    return value.tolist() if hasattr(value, "tolist") else str(value)
