"""What a config's run depends on: its settings, its files and its model."""

from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import xxhash

from engine.core.config import RunConfig
from engine.jobs.lineage import FindRun, ancestors, config_of
from engine.model.source import file_hash, fingerprint

if TYPE_CHECKING:
    from engine.model.model import Model


def model_of(config: RunConfig, find: FindRun) -> tuple[str, str | None] | None:
    """The name and revision of the language model that a run loads, or None if it loads none."""
    configs = [config, *map(config_of, ancestors(config, find))]
    return next(filter(None, (each.language_model for each in configs)), None)


def visible_files(folder: Path) -> list[Path]:
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [folder / path for path in found if not any(x.startswith(".") for x in path.parts)]


def inputs_key(config: RunConfig, live: "Model | None" = None) -> str:
    """A hash that is the same for two pinned configs exactly when one run can stand for both."""
    parts: list[object] = [version("layerscope"), config.kind, config.asked()]
    if live:
        parts.append(live.weights)
    elif config.language_model:  # Otherwise a parent's id fixes the weights.
        parts.append(fingerprint(*config.language_model))
    parts += [
        file_hash(path) if path.is_file() else stamps(visible_files(path))
        for name, path in config.paths().items()
        if name != "model"
    ]
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def stamps(files: list[Path]) -> str:
    """A hash that changes when any file does. A folder may hold gigabytes, so they are not read."""
    found = [(file, file.stat().st_size, file.stat().st_ctime_ns) for file in files]
    return xxhash.xxh3_64_hexdigest(repr(found).encode())
