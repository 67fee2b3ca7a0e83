"""Refusing work that cannot fit, before any of it is done."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import psutil

from engine.core.errors import InputError


@dataclass(frozen=True)
class Cost:
    """What an analysis needs beside its model, roughly, in bytes and floating-point operations."""

    memory: float
    disk: float
    operations: float
    setting: str  # The one to lower.
    spare_disk: float = 0  # Used if it is there.


def require_memory(
    n_bytes: float, advice: str, field: str | None = None, free: float | None = None
) -> None:
    _require(n_bytes, free or psutil.virtual_memory().available, "memory", advice, field)


def require_disk(n_bytes: float, folder: Path, advice: str, field: str | None = None) -> None:
    _require(n_bytes, shutil.disk_usage(folder).free, "disk space", advice, field)


def _require(needed: float, free: float, what: str, advice: str, field: str | None) -> None:
    if needed > free:
        raise InputError(
            f"This needs about {needed / 1e9:,.1f} GB of {what}, and {free / 1e9:,.1f} GB is free. "
            f"{advice}",
            field,
        )
