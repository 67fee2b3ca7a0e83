"""What an analysis is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from engine.core.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from engine.core.cache import Cache
    from engine.core.progress import Progress


@dataclass(frozen=True)
class StoredRun:
    """An earlier run that a new one builds on."""

    id: str
    manifest: dict[str, Any]
    artifact: Callable[[str], dict[str, Tensor] | None]
    tables: Callable[..., dict[str, DataFrame]]  # Those that are named, or all.

    def require_same(self, origin: Origin, field: str) -> None:
        if (origin.weights, origin.data_hash) != (
            self.manifest["weights"],
            self.manifest["data_hash"],
        ):
            raise InputError(f"The model or the data has changed since {self.id} ran.", field)


@dataclass(frozen=True)
class Context:
    progress: Progress
    cache: Cache
    stored: Callable[[str, str], StoredRun]  # From a run's id and the kind that it must be.


@dataclass(frozen=True)
class Check:
    """A self-check: what should hold, whether it did, and the measured value."""

    name: str
    passed: bool
    value: float
    meaning: str


@dataclass(frozen=True)
class Origin:
    """What a run was computed from."""

    model: str
    weights: str
    device: str
    dtype: str
    data: str
    data_hash: str
    parent_id: str | None = None  # The run that it builds on.


@dataclass(frozen=True)
class Outcome:
    origin: Origin
    tables: dict[str, DataFrame]
    checks: list[Check]
    notes: list[str] = field(default_factory=list)
    artifacts: dict[str, dict[str, Tensor]] = field(default_factory=dict)
