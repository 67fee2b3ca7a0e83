"""Opening a model by its name or folder. The last one opened stays loaded."""

from functools import lru_cache
from typing import Any

import torch

from engine.core.config import RunConfig
from engine.core.errors import InputError
from engine.model.devices import CPU, choose_device
from engine.model.model import Model
from engine.model.process import process_unchanged
from engine.model.source import Source, find_source, recorded_source, require_named


def open_model(name: str, revision: str | None, config: RunConfig) -> Model:
    """A folder's or hub name's model. The last one opened stays loaded while it is unchanged."""
    source = find_source(name, revision)
    return _open(source, revision, source.fingerprint(), config)


def reopen_model(name: str, revision: str | None, weights: str, config: RunConfig) -> Model:
    """The model with exactly the `weights` that a run recorded, wherever `revision` is now."""
    require_named(name)
    return _open(recorded_source(name, weights), revision, weights, config)


def forget_model() -> None:
    """Stop keeping the last model that was opened."""
    _kept_model.cache_clear()


def _open(source: Source, revision: str | None, weights: str, config: RunConfig) -> Model:
    device = choose_device(config.device)
    may_fall_back = config.device == "auto" and device != CPU
    model = _kept_model(source, weights, device, config.dtype, may_fall_back)
    model.revision = revision
    if model.device != CPU:  # Loading tests the device, which must be settled before any work.
        try:
            _ = model.bridge
        except InputError as error:
            if error.field != "device" or not may_fall_back:
                raise
            model.device = CPU
            model.notes.append(f"{error} The CPU was used instead.")
    return model


@lru_cache(maxsize=1)
def _kept_model(
    source: Source, weights: str, device: torch.device, dtype: str, _may_fall_back: bool
) -> Model:
    def load(device: torch.device) -> Any:
        with process_unchanged():
            from engine.model.boot import boot  # Importing TransformerLens takes seconds.

            return boot(source, weights, device, getattr(torch, dtype))

    model = Model(source.name, weights, device, dtype, load)
    if source.adapter == source.base:
        model.notes.append(f"The adapter in {source.name} was applied to the weights beside it.")
    elif source.adapter:
        model.notes.append(f"The adapter {source.name} was applied to {source.base.name}.")
    return model
