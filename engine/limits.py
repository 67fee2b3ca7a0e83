"""Refusing work that cannot fit, before any of it is done."""

import shutil
from pathlib import Path

import psutil

from engine.errors import InputError


def require_memory(n_bytes: float, advice: str, field: str | None = None) -> None:
    _require(n_bytes, psutil.virtual_memory().available, "memory", advice, field)


def require_disk(n_bytes: float, folder: Path, advice: str, field: str | None = None) -> None:
    _require(n_bytes, shutil.disk_usage(folder).free, "disk space", advice, field)


def _require(needed: float, free: float, what: str, advice: str, field: str | None) -> None:
    if needed > free:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB of {what}, and {free / 1e9:,.1f} GB is free. "
            f"{advice}",
            field,
        )
