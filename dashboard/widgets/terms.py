"""The meanings of terms and columns, from terms.toml, for pages to give where the terms stand."""

import tomllib
from collections.abc import Iterable
from pathlib import Path

MEANINGS = tomllib.loads(Path(__file__).with_name("terms.toml").read_text(encoding="utf-8"))
ENDINGS = {
    "low": "The lower end of the 95% interval of {}.",
    "high": "The upper end of the 95% interval of {}.",
    "median": "The median of {}.",
    "p10": "The 10th percentile of {}.",
    "p90": "The 90th percentile of {}.",
}
VALUE_TITLES = {
    "mlp_post": "MLP neurons",
    "resid_post": "residual stream",
    "attn_out": "attention output",
    "mlp_out": "MLP output",
}


def meaning(name: str, table: str = "general") -> str:
    """What a term, or a table's column, means. It is empty for one that has no entry."""
    entries = MEANINGS["general"] | MEANINGS.get(table, {})
    stem, _, ending = name.rpartition("_")
    if name in entries or stem not in entries or ending not in ENDINGS:
        return entries.get(name, "")
    return f"{ENDINGS[ending].format(stem)} {entries[stem]}"


def meanings(names: Iterable[str], table: str = "general") -> dict[str, str]:
    return {name: words for name in names if (words := meaning(name, table))}
