"""What a config's run depends on: its files, its model, and the stored runs that it builds on."""

from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

import xxhash

from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.outcome import StoredRun
from engine.model.source import file_hash, fingerprint

Stored = Callable[[str, str], StoredRun]


def lineage(config: RunConfig, stored: Stored) -> list[tuple[StoredRun, RunConfig]]:
    """The run that it builds on, then the one that that builds on. A kind's name is its field's."""
    for kind, analysis in ANALYSES.items():
        if run_id := getattr(config, kind, None):
            parent = stored(run_id, kind)
            earlier = analysis.config(**parent.manifest["config"])
            return [(parent, earlier), *lineage(earlier, stored)]
    return []


def model_of(config: RunConfig, stored: Stored) -> tuple[str, str | None] | None:
    """The name and revision of the language model that the run loads, if it loads one."""
    return [config, *(earlier for _, earlier in lineage(config, stored))][-1].language_model


def visible_files(folder: Path) -> list[Path]:
    found = (path.relative_to(folder) for path in sorted(folder.rglob("*")) if path.is_file())
    return [folder / path for path in found if not any(x.startswith(".") for x in path.parts)]


def inputs_key(config: RunConfig, stored: Stored) -> str:
    """The same for two runs exactly when one can stand in for the other."""
    model = model_of(config, stored)
    parts: list[object] = [version("layerscope"), config.kind, config.model_dump_json()]
    parts.append(fingerprint(*model) if model else None)
    parts += [
        file_hash(path) if path.is_file() else stamps(visible_files(path))
        for name, path in config.paths().items()
        if name != "model"
    ]
    return xxhash.xxh3_128_hexdigest(repr(parts).encode())


def stamps(files: list[Path]) -> str:
    """Changes when any of the files does. A folder may hold gigabytes, so they are not read."""
    found = [(file, file.stat().st_size, file.stat().st_ctime_ns) for file in files]
    return xxhash.xxh3_64_hexdigest(repr(found).encode())
