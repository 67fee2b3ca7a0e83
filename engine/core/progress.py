"""A run's stage and how much of it is left."""

import time
from collections.abc import Callable


class Progress:
    """Calls `listener` on every change. The listener cancels the run by raising."""

    def __init__(self, listener: Callable[["Progress"], None] = lambda _: None) -> None:
        self._listener = listener
        self.name, self.total, self.done = "Starting", 0.0, 0.0
        self.warning = ""
        self._started = time.monotonic()

    def stage(self, name: str, total: float = 0) -> None:
        """Begin a stage of `total` units of work, or of unknown length."""
        self.name, self.total, self.done = name, total, 0
        self._started = time.monotonic()
        self._listener(self)

    def warn(self, text: str) -> None:
        """Tell the user something now, while they can still cancel."""
        self.warning = text
        self._listener(self)

    def advance(self, units: float = 1) -> None:
        self.done += units
        self._listener(self)

    @property
    def fraction(self) -> float:
        return min(1, self.done / self.total) if self.total else 0

    @property
    def seconds_left(self) -> float | None:
        if not self.fraction:
            return None
        return (time.monotonic() - self._started) * (1 / self.fraction - 1)
