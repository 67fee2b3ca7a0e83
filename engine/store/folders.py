"""Run folders: a finished run, complete in itself.

    <run id>/manifest.json            its row of `runs`
             tables/<name>.parquet    its rows of each other table, less run_id
             <artifact>.safetensors   weights

A folder is written under `staging/`, published by a rename into `inbox/`, and moved to `runs/` once
its rows are in the database.
"""

import json
import os
import platform
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

import psutil
from safetensors import SafetensorError

from engine import paths
from engine.core.config import RunConfig
from engine.core.outcome import Outcome, StoredRun
from engine.store.schema import VERSION

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow
    from torch import Tensor

PACKAGES = ("layerscope", "torch", "transformer-lens", "transformers", "numpy", "duckdb")
STALE_SECONDS = 3600


def publish(run_id: str, config: RunConfig, outcome: Outcome, seconds: float) -> None:
    with staged(run_id) as draft:
        write(draft, config, outcome, seconds)


def write(folder: Path, config: RunConfig, outcome: Outcome, seconds: float) -> None:
    """The folder's name is the run's id."""
    import pandas as pd

    versions = {name: version(name) for name in PACKAGES} | {"python": platform.python_version()}
    manifest = asdict(outcome.origin) | {
        "schema_version": VERSION,
        "run_id": folder.name,
        "kind": config.kind,
        "config": config.changed(**outcome.settled).model_dump(mode="json"),
        "parent_id": next((getattr(config, name) for name in config.parents()), None),
        "seed": config.seed,
        "created": datetime.now(UTC).replace(tzinfo=None).isoformat(),
        "seconds": seconds,
        "versions": versions,
        "command": config.command(),
        "example": False,
    }
    tables = outcome.tables | {
        "checks": pd.DataFrame(outcome.checks),
        "notes": pd.DataFrame({"note": outcome.notes}),
    }
    (folder / "tables").mkdir(parents=True)
    for name, table in tables.items():
        if len(table):
            with (folder / "tables" / f"{name}.parquet").open("wb") as file:
                table.to_parquet(file, index=False, compression="zstd")
    for name, tensors in outcome.artifacts.items():
        tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        try:
            import_module("safetensors.torch").save_file(tensors, folder / f"{name}.safetensors")
        except SafetensorError as error:
            raise OSError(f"The weights cannot be saved: {error}") from error
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def publish_copy(source: Path) -> None:
    with staged(source.name) as draft:
        shutil.copytree(source, draft, dirs_exist_ok=True, copy_function=shutil.copyfile)
        for part in (draft, draft / "tables"):  # The source may be a read-only installation.
            part.chmod(0o755)


@contextmanager
def staged(run_id: str) -> Iterator[Path]:
    """A folder to fill, which is published if the block ends well."""
    for left in paths.folder("staging").glob("[0-9]*-*/"):  # By a process that was killed.
        if not psutil.pid_exists(int(left.name.split("-")[0])) and _is_stale(left):
            shutil.rmtree(left, ignore_errors=True)
    with _scratch() as staging:
        draft = Path(staging) / run_id
        draft.mkdir()
        yield draft
        for path in draft.rglob("*.*"):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        draft.rename(paths.folder("inbox") / run_id)


def discard(folder: Path) -> None:
    """Remove a run's folder in one step, as far as any reader can tell."""
    with _scratch() as staging:
        folder.rename(Path(staging) / folder.name)


def _scratch() -> TemporaryDirectory:
    return TemporaryDirectory(prefix=f"{os.getpid()}-", dir=paths.folder("staging"))


def _is_stale(path: Path) -> bool:
    """A process on another computer may share the store, so its id alone proves nothing."""
    return os.path.exists(path) and time.time() - path.stat().st_mtime > STALE_SECONDS


def locate(run_id: str) -> Path | None:
    """A published run's folder, committed or not."""
    places = (paths.folder(name) / run_id for name in ("inbox", "runs"))
    return next((place for place in places if place.is_dir()), None)


def waiting() -> list[Path]:
    """Published runs that are not in the database yet."""
    return sorted(path for path in paths.folder("inbox").iterdir() if path.is_dir())


def read_manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "manifest.json").read_bytes())


def read_arrow(folder: Path, *names: str) -> "dict[str, pyarrow.Table]":
    """Read with Arrow, because DuckDB takes brackets in a path for a pattern."""
    from pyarrow.parquet import ParquetFile

    tables = {}
    for path in sorted((folder / "tables").glob("*.parquet")):
        if path.stem in names or not names:
            with ParquetFile(path) as file:
                tables[path.stem] = file.read()
    return tables


def read_tables(folder: Path, *names: str) -> "dict[str, pd.DataFrame]":
    return {name: table.to_pandas() for name, table in read_arrow(folder, *names).items()}


def read_artifact(folder: Path, name: str) -> "dict[str, Tensor] | None":
    path = folder / f"{name}.safetensors"
    return import_module("safetensors.torch").load_file(path) if path.exists() else None


def stored_at(folder: Path) -> StoredRun:
    artifact, tables = partial(read_artifact, folder), partial(read_tables, folder)
    return StoredRun(folder.name, read_manifest(folder), artifact, tables)
