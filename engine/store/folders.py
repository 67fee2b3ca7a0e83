"""Run folders: a finished run, complete in itself.

    <run id>/manifest.json            its rows of `runs` and `parents`
             tables/<name>.parquet    its rows of each other table, less run_id
             <artifact>.safetensors   weights, perhaps with <artifact>.json
             cache-keys.txt           the cache entries that it read or wrote

A folder is written under `staging/`, published by a rename into `inbox/`, and moved to `runs/` once
its rows are in the database. Those places may hold the user's own folders, which are left alone.
"""

import json
import os
import platform
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict
from datetime import UTC, datetime
from functools import partial
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
from safetensors import SafetensorError

from engine import paths
from engine.analyses import ANALYSES
from engine.core.config import RunConfig
from engine.core.errors import InputError, LayerscopeError
from engine.core.outcome import Outcome, StoredRun
from engine.store import migrations, schema, staging
from engine.store.tables import RunTables, as_declared

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow
    from torch import Tensor

PACKAGES = ("layerscope", "torch", "transformer-lens", "transformers", "numpy", "duckdb")
CACHE_KEYS = "cache-keys.txt"
BATCH_PREFIX = ".layerscope-batch-"  # A folder in the inbox of runs that were published together.


def publish(
    run_id: str, config: RunConfig, outcome: Outcome, seconds: float, cache_keys: Iterable[str] = ()
) -> None:
    """Store a finished run. `cache_keys` name the entries that are kept for as long as it is."""
    with staged() as batch:
        write(batch / run_id, config, outcome, seconds)
        (batch / run_id / CACHE_KEYS).write_text("\n".join(sorted(cache_keys)))


def write(folder: Path, config: RunConfig, outcome: Outcome, seconds: float) -> None:
    """Write a run into a new folder, whose name is the run's id."""
    import pandas as pd

    versions = {name: version(name) for name in PACKAGES} | {"python": platform.python_version()}
    parents = {name: getattr(config, name) for name in config.parents()}
    manifest = asdict(outcome.origin) | {
        "schema_version": migrations.VERSION,
        "run_id": folder.name,
        "kind": config.kind,
        "config": config.changed(**outcome.settled).model_dump(mode="json"),
        "automatic": sorted(config.automatic),  # The settings that the run chose for itself.
        "parents": parents,
        "parent_id": next(iter(parents.values()), None),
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
        _write_table(folder, config.kind, name, table)
    for name, tensors in outcome.artifacts.items():
        tensors = {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}
        try:
            import_module("safetensors.torch").save_file(tensors, folder / f"{name}.safetensors")
        except SafetensorError as error:
            raise OSError(f"The weights cannot be saved: {error}") from error
    (folder / "manifest.json").write_text(json.dumps(manifest, indent=2) + "\n")


def _write_table(folder: Path, kind: str, name: str, table: "pd.DataFrame") -> None:
    """Write a table that has rows. One that the database would not take is refused."""
    import pyarrow.parquet

    returned = f"The {kind} analysis returned the table {name}"
    if name not in schema.tables_of(kind) or name in schema.RECORD_TABLES:
        raise LayerscopeError(f"{returned}, which it does not declare.")
    declared = schema.columns_of(name).keys() - {"run_id"}
    if extra := [str(column) for column in table.columns if column not in declared]:
        raise LayerscopeError(f"{returned} with undeclared columns: {', '.join(extra)}.")
    if table.empty:
        return
    rows = pyarrow.Table.from_pandas(table, preserve_index=False)
    try:
        as_declared(name, folder.name, rows)
    except duckdb.Error as error:
        raise LayerscopeError(f"{returned} with values that do not fit it: {error}") from error
    with (folder / "tables" / f"{name}.parquet").open("wb") as file:
        pyarrow.parquet.write_table(rows, file, compression="zstd")


def publish_copies(sources: Iterable[Path]) -> None:
    with staged() as batch:
        for source in sources:
            shutil.copytree(source, batch / source.name, copy_function=shutil.copyfile)


@contextmanager
def staged() -> Iterator[Path]:
    """A folder to fill with run folders. If the block ends well, one rename publishes them all."""
    with staging.scratch() as scratch:
        batch = scratch / f"{BATCH_PREFIX}{scratch.name}"
        batch.mkdir(mode=paths.PRIVATE_FOLDER)
        yield batch
        for path in batch.rglob("*"):
            path.chmod(paths.PRIVATE_FOLDER if path.is_dir() else paths.PRIVATE_FILE)
            if path.is_file():
                with path.open("rb+") as file:
                    os.fsync(file.fileno())
        drafts = list(batch.iterdir())
        if taken := [place for draft in drafts for place in occupants(draft.name)]:
            raise InputError(f"{taken[0]} is in the way of the run of that name. Move it first.")
        if drafts:
            whole = drafts[0] if len(drafts) == 1 else batch
            whole.rename(paths.folder("inbox") / whole.name)


def occupants(run_id: str) -> list[Path]:
    """Whatever stands in the places that a new run with this id would take."""
    places = (paths.folder(name) / run_id for name in ("inbox", "runs"))
    return [place for place in places if os.path.lexists(place)]


def is_run(folder: Path) -> bool:
    """Whether Layerscope made a folder. Its manifest then names both the folder and Layerscope."""
    try:
        manifest = _stored_manifest(folder)
        named = manifest["run_id"] == folder.name and "layerscope" in manifest["versions"]
        return named and "schema_version" in manifest
    except (OSError, ValueError, KeyError, TypeError):
        return False


def runs_in(place: Path) -> list[Path]:
    """The run folders directly inside a folder."""
    try:
        return sorted(filter(is_run, place.iterdir()))
    except FileNotFoundError:
        return []


def batches() -> list[Path]:
    return sorted(paths.folder("inbox").glob(f"{BATCH_PREFIX}*/"))


def waiting() -> list[Path]:
    """Published runs that are not in the database yet."""
    return [run for place in (paths.folder("inbox"), *batches()) for run in runs_in(place)]


def locate(run_id: str) -> Path | None:
    """A published run's folder, committed or not."""
    places = (*batches(), paths.folder("inbox"), paths.folder("runs"))
    return next((place / run_id for place in places if is_run(place / run_id)), None)


def _stored_manifest(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "manifest.json").read_bytes())


def read_manifest(folder: Path) -> dict[str, Any]:
    """A run's manifest in today's form, whichever release wrote it."""

    def config_of(run_id: str) -> dict[str, Any]:
        for place in (folder.parent, folder.parent.parent / "runs"):
            if is_run(place / run_id):
                return _stored_manifest(place / run_id)["config"]
        return {}

    return migrations.upgrade_manifest(_stored_manifest(folder), config_of)


def stored_rows(folder: Path, table: str) -> "pyarrow.Table | None":
    """A run's rows of one table as its folder holds them, without run_id. None if it has none."""
    import pyarrow.parquet

    if table == "runs":
        manifest = read_manifest(folder)
        row = {name: manifest.get(name) for name in schema.columns_of("runs") if name != "run_id"}
        row |= {name: json.dumps(row[name]) for name in ("config", "versions")}
        return pyarrow.Table.from_pylist([row])
    if table == "parents":
        parents = read_manifest(folder)["parents"]
        rows = {"field": list(parents), "parent_id": list(parents.values())}
        return pyarrow.table(rows) if parents else None
    # Arrow reads the file, because DuckDB takes brackets in a path for a pattern.
    path = folder / "tables" / f"{table}.parquet"
    with suppress(FileNotFoundError), pyarrow.parquet.ParquetFile(path) as file:
        return file.read()
    (folder / "manifest.json").stat()  # A folder that has gone must not pass for an empty table.
    return None


def read_artifact(folder: Path, name: str) -> "dict[str, Tensor] | None":
    path = _followed(folder) / f"{name}.safetensors"
    return import_module("safetensors.torch").load_file(path) if path.exists() else None


def stored_at(folder: Path) -> StoredRun:
    """The run in a folder. It stays readable when the folder moves on from the inbox."""

    def read_rows(table: str) -> "pyarrow.Table | None":
        try:
            return stored_rows(folder, table)
        except FileNotFoundError:
            return stored_rows(_followed(folder), table)

    manifest = read_manifest(_followed(folder))
    tables = RunTables(folder.name, manifest["kind"], read_rows)
    analysis = ANALYSES[manifest["kind"]]
    return StoredRun(folder.name, analysis, manifest, partial(read_artifact, folder), tables)


def _followed(folder: Path) -> Path:
    """Where a run's folder is now."""
    found = folder if folder.exists() else locate(folder.name)
    if found is None:
        raise InputError(f"The run {folder.name} has been deleted.")
    return found
