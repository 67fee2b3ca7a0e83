"""The stored runs that a config builds on, and what it takes from them."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.core.outcome import StoredRun

FindRun = Callable[[str, str], StoredRun]  # From a run's id, and the kind that it must be.


def config_of(run: StoredRun) -> RunConfig:
    return run.analysis.config(**run.manifest["config"])


def parents_of(config: RunConfig, find: FindRun) -> dict[str, StoredRun]:
    """The runs that a config names, by field."""
    return {
        field: with_parents(find(getattr(config, field), parent.kind), find)
        for field, parent in config.parents().items()
    }


def with_parents(run: StoredRun, find: FindRun) -> StoredRun:
    """A run that can find its own parents."""
    return replace(run, parents=partial(parents_of, config_of(run), find))


def ancestors(config: RunConfig, find: FindRun) -> Iterator[StoredRun]:
    """A config's parents, each followed by its own ancestors."""
    for parent in parents_of(config, find).values():
        yield parent
        yield from ancestors(config_of(parent), find)


def pin_parents(config: RunConfig, find: FindRun) -> RunConfig:
    """The config with each parent's full id, its dtype, and the settings that it supplies.

    A supplied setting that the user set to another value is refused, since it would be ignored.
    """
    pinned: dict[str, Any] = {}
    for field, parent in parents_of(config, find).items():
        pinned[field], theirs = parent.id, config_of(parent)
        for name in config.parents()[field].supplies:
            pinned[name] = getattr(theirs, name)
            if name in config.model_fields_set and getattr(config, name) != pinned[name]:
                message = f"{parent.id} supplies this setting, as {pinned[name]}. Leave it out."
                raise InputError(message, name)
        if "dtype" in config.automatic and parent.manifest["dtype"] != config.dtype:
            pinned["dtype"] = parent.manifest["dtype"]
    return config.changed(**pinned) if pinned else config
