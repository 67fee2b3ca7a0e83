"""Fitting a run's sizes to its model and text. A size that the user set is never changed."""

from typing import Any, Generic, TypeVar

from engine.core.config import RunConfig
from engine.core.errors import InputError

Config = TypeVar("Config", bound=RunConfig)


class Sizing(Generic[Config]):
    """A config whose automatic settings are being settled. `config` always has the latest values.

    A run returns `settled` and `notes` in its Outcome.
    """

    def __init__(self, config: Config) -> None:
        self.config = config
        self.automatic = config.automatic
        self._aims = config
        self._reasons: dict[str, str] = {}

    def settle(self, name: str, value: Any, reason: str) -> None:
        """Give an automatic setting a value. `reason` is a clause: "the model's width is 128"."""
        assert name in self.automatic, f"the user set {name}"
        if value != getattr(self.config, name):
            self.config = self.config.changed(**{name: value})
            self._reasons[name] = reason

    def offer(self, name: str, value: Any, reason: str) -> None:
        """Settle a setting if it is automatic, and leave it alone if the user set it."""
        if name in self.automatic:
            self.settle(name, value, reason)

    def at_most(self, name: str, limit: int, reason: str) -> None:
        """Lower a setting to a limit if it is automatic, and refuse it if the user set it."""
        if getattr(self.config, name) > limit:
            self._move(name, limit, "at most", reason)

    def at_least(self, name: str, limit: int, reason: str) -> None:
        """Raise a setting to a limit if it is automatic, and refuse it if the user set it."""
        if getattr(self.config, name) < limit:
            self._move(name, limit, "at least", reason)

    def _move(self, name: str, limit: int, bound: str, reason: str) -> None:
        if name not in self.automatic:
            raise InputError(f"Set {name} to {bound} {limit:,}: {reason}.", name)
        self.settle(name, limit, reason)

    @property
    def settled(self) -> dict[str, Any]:
        """The settings whose values are no longer those that the preset aims for."""
        values = {name: getattr(self.config, name) for name in self._reasons}
        return {name: value for name, value in values.items() if value != getattr(self._aims, name)}

    @property
    def notes(self) -> list[str]:
        return [
            f"Set {name} to {_shown(value)} instead of {_shown(getattr(self._aims, name))}: "
            f"{self._reasons[name]}."
            for name, value in self.settled.items()
        ]


def _shown(value: int | str | tuple[int, ...]) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    return f"{value:,}" if isinstance(value, int) else value
