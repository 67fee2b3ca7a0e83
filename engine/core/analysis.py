"""The declaration of an analysis: all that the commands, the jobs and the store know of it."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pandas import DataFrame

    from engine.core.config import RunConfig
    from engine.core.limits import Cost
    from engine.core.outcome import Context, Outcome, StoredRun
    from engine.model.sizes import Sizes


@dataclass(frozen=True)
class Deferred:
    """A function, written "module:name", that is imported when it is first called.

    Listing the analyses then loads neither torch nor pandas.
    """

    name: str

    def __call__(self, *arguments: Any) -> Any:
        return pkgutil.resolve_name(self.name)(*arguments)


@dataclass(frozen=True)
class Analysis:
    config: type[RunConfig]
    tables: dict[str, str]  # Each table's SQL columns, less run_id.
    run: Callable[[Any, Context], Outcome]
    cost: Callable[[Any, Sizes], Cost]
    # The rows that carry the result and its control. Reports and comparisons draw from them.
    headline: Callable[[Mapping[str, DataFrame]], DataFrame]
    finding: Callable[[Mapping[str, DataFrame]], str]  # The result in one or two sentences.
    report: Callable[[Mapping[str, DataFrame]], str]  # The results in full, as text.
    fitted: Callable[[StoredRun, Context | None], Any] | None = None  # Reads what a run fitted.
    # Does part i of n of a run's work for a cluster, and returns the cache keys that it filled.
    share: Callable[[Any, Context, int, int], list[str]] | None = None
    follow_up: bool = False  # It is shown, exported and deleted with the run that it builds on.
    next_step: str = ""  # Printed after the report, with the run's id for {}.
