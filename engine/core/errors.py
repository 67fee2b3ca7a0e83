"""Failures whose message is written for the user and shown without a traceback."""


class LayerscopeError(Exception):
    """A run or a query cannot go on, for the reason in the message."""


class InputError(LayerscopeError, ValueError):
    """Bad input. `field` names the setting to change, where one is at fault."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class ConvergenceError(LayerscopeError, RuntimeError):
    """A fit did not reach its gradient threshold."""


class StoreBusyError(LayerscopeError):
    """The database cannot be used now: another program holds it, or the disk is full."""


class CancelledError(LayerscopeError):
    """The user cancelled the job."""
