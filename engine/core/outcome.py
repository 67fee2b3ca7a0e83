"""What an analysis is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from engine.core.errors import InputError

if TYPE_CHECKING:
    from pandas import DataFrame
    from torch import Tensor

    from engine.core.analysis import Analysis
    from engine.core.cache import Cache
    from engine.core.progress import Progress
    from engine.model.model import Model


@dataclass(frozen=True)
class StoredRun:
    """A finished run, as the engine reads it."""

    id: str
    analysis: Analysis
    manifest: dict[str, Any]
    artifact: Callable[[str], dict[str, Tensor] | None]
    tables: Mapping[str, DataFrame]  # Every table of its kind, read when first asked for.
    parents: Callable[[], dict[str, StoredRun]] = dict  # By the field that names each.

    def fitted(self, context: Context | None = None) -> Any:
        """What the run fitted. With a context, a part that it did not store may be made again."""
        assert self.analysis.fitted, f"a {self.manifest['kind']} run fits nothing"
        return self.analysis.fitted(self, context)

    def lacks(self, what: str) -> InputError:
        """The error for something that was not stored with this run. It says what to run again."""
        command = self.manifest["command"]
        return InputError(f"{self.id} was stored without {what}. Run it again with: {command}")

    def require_same_data(self, origin: Origin, field: str) -> None:
        if origin.data_hash != self.manifest["data_hash"]:
            raise InputError(
                f"The data no longer reads as it did when {self.id} ran. Repeat that run with: "
                f"{self.manifest['command']}",
                field,
            )


@dataclass(frozen=True)
class Context:
    """A run's resolved inputs, and the services that it may use."""

    progress: Progress
    cache: Cache
    parents: dict[str, StoredRun] = field(default_factory=dict)  # By the field that names each.
    language_model: Model | None = None

    @property
    def model(self) -> Model:
        assert self.language_model, "this run has no language model"
        return self.language_model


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


@dataclass(frozen=True)
class Outcome:
    origin: Origin
    tables: dict[str, DataFrame]
    checks: list[Check]
    notes: list[str] = field(default_factory=list)
    artifacts: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    # The values that the run chose for automatic settings. They are stored in its config.
    settled: dict[str, Any] = field(default_factory=dict)
