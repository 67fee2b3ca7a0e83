"""What runs are called on the pages."""

from pathlib import Path

import pandas as pd

LONGEST_TEXT = 48


def short(text: str) -> str:
    """The start of a text, on one line."""
    line = " ".join(text.split())
    return line if len(line) <= LONGEST_TEXT else f"{line[: LONGEST_TEXT - 1]}…"


def run_titles(runs: pd.DataFrame) -> pd.Series:
    """Each run's name, or else its model and text. Equals of one kind get their time, or id."""
    columns = (runs[name].tolist() for name in ("name", "model", "data"))
    titles = pd.Series(
        [
            name.strip() or f"{Path(model).name} on {short(data)}"
            for name, model, data in zip(*columns, strict=True)
        ],
        runs.index,
        dtype="str",
    )
    distinct = titles
    for detail in (runs["created"].dt.strftime("%b %d %H:%M"), runs["run_id"]):
        alike = runs[["kind"]].assign(title=distinct).duplicated(keep=False)
        distinct = distinct.mask(alike, titles + ", " + detail)
    return distinct
