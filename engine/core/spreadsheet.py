"""Text that stays text when a CSV file is opened in a spreadsheet."""

import re
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

_FORMULA = re.compile(r"^(?=[=+\-@\t\r])(?!-?[\d.]+(e[+-]?\d+)?$)")


def inert(cell: Any) -> Any:
    """An apostrophe goes before text that would run as a formula. Numbers stay as they are."""
    return _FORMULA.sub("'", cell) if isinstance(cell, str) else cell


def inert_csv(table: "pd.DataFrame") -> str:
    """With this line ending, a carriage return in a cell is quoted and cannot start a row."""
    return (
        table.astype(object)
        .map(inert)
        .rename(columns=inert)
        .to_csv(index=False, lineterminator="\r\n")
    )
