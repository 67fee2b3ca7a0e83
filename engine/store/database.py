"""Short-lived connections to results.duckdb, and committing run folders into it.

DuckDB allows one writing process or several readers, and fails at once instead of waiting. So every
Layerscope process takes a file lock first, and holds a connection only for one query or commit.
"""

import json
import logging
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import duckdb
import filelock
from duckdb import DuckDBPyConnection

from engine import paths
from engine.core.errors import LayerscopeError, StoreBusyError
from engine.store import folders, schema

LOCK_SECONDS = 30
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}


def database_path() -> Path:
    return paths.home() / "results.duckdb"


@contextmanager
def connect(write: bool = False) -> Iterator[DuckDBPyConnection]:
    """A connection that sees every published run, unless another program is blocking writes."""
    with _locked():
        if not database_path().exists():
            _create()
        if folders.waiting():
            with suppress(StoreBusyError):  # The folders wait for the next opener.
                _catch_up()
        with _open(database_path(), write) as connection:
            if schema.is_current(connection):
                yield connection
                return
        _catch_up()
        with _open(database_path(), write) as connection:
            yield connection


def commit_waiting() -> None:
    """Commit every published run, or raise StoreBusyError to say what holds the database."""
    with _locked():
        if not database_path().exists():
            _create()
        _catch_up()


def require_usable() -> None:
    """Refuse a store that could never take a run, before any work is done for it."""
    with suppress(StoreBusyError), connect():
        pass


def commit_if_free() -> None:
    with suppress(StoreBusyError):  # The folders wait for the next opener.
        commit_waiting()


@contextmanager
def _locked() -> Iterator[None]:
    try:
        held = filelock.FileLock(paths.home() / "results.lock").acquire(
            timeout=LOCK_SECONDS, poll_interval=0.01
        )
    except filelock.Timeout as error:
        raise StoreBusyError("Another Layerscope query is holding the results.") from error
    with held:
        yield


def _open(path: Path, write: bool) -> DuckDBPyConnection:
    try:
        return duckdb.connect(path, not write, OFFLINE)
    except duckdb.ConnectionException as error:
        raise StoreBusyError(f"A connection in this process holds {path}. Close it.") from error
    except duckdb.IOException as error:
        if not re.search("Could not set lock|being used by another process", str(error)):
            raise LayerscopeError(
                f"{path} cannot be opened ({error}). If it is damaged, move it away: it is rebuilt "
                "from the run folders beside it."
            ) from error
        holder = re.search(r"(?:held|open) in\s+(.*?\(PID \d+\))", str(error))
        name = holder[1] if holder else "Another program"
        raise StoreBusyError(f"{name} holds {path}. Close it there.") from error


def _create() -> None:
    """A new store gets the example runs. One that lost its database gets its own runs back."""
    if not (paths.home() / "database-made").exists():
        for example in sorted((paths.BUNDLED / "examples").glob("*/")):
            if not folders.locate(example.name):
                folders.publish_copy(example)
        (paths.home() / "database-made").touch()
    for folder in list(paths.folder("runs").glob("*/")):
        folder.rename(paths.folder("inbox") / folder.name)
    draft = paths.folder("staging") / "results.duckdb"
    for leftover in (*draft.parent.glob("results.duckdb*"), paths.home() / "results.duckdb.wal"):
        leftover.unlink(missing_ok=True)
    with _open(draft, write=True) as connection:
        schema.upgrade(connection)
    draft.rename(database_path())


def _catch_up() -> None:
    with _open(database_path(), write=False) as connection:  # A later version is not touched.
        current = schema.is_current(connection)
    with _open(database_path(), write=True) as connection:
        if not current:
            schema.upgrade(connection)
        for folder in folders.waiting():
            try:
                insert(connection, folder)
                target = paths.folder("runs") / folder.name
            except (ValueError, KeyError, duckdb.DataError, duckdb.BinderException) as error:
                target = paths.folder("damaged") / folder.name
                logging.warning("Moved an unreadable run to %s: %s", target, error)
            except (
                duckdb.IOException,
                duckdb.TransactionException,
                duckdb.FatalException,
            ) as error:
                raise StoreBusyError(f"{database_path()} cannot be written: {error}.") from error
            shutil.rmtree(target, ignore_errors=True)
            folder.rename(target)


def insert(connection: DuckDBPyConnection, folder: Path) -> None:
    """Add a run's rows in one transaction, unless they are there already."""
    import pyarrow

    try:
        manifest, tables = folders.read_manifest(folder), folders.read_arrow(folder)
    except OSError as error:  # Arrow's word for a damaged file, too.
        raise ValueError(error) from error
    if (run_id := manifest.pop("run_id")) != folder.name:
        raise ValueError("its manifest names another run")
    if manifest.pop("schema_version") > schema.VERSION:
        raise ValueError("it is from a later version of Layerscope")
    if connection.execute("SELECT 1 FROM runs WHERE run_id = ?", [run_id]).fetchall():
        return
    row = {k: json.dumps(v) if isinstance(v, dict) else v for k, v in manifest.items()}
    tables["runs"] = pyarrow.Table.from_pylist([row])
    if unknown := set(tables) - set(schema.TABLES):
        raise ValueError(f"unknown tables {sorted(unknown)}")
    with connection.cursor() as transaction:  # Closing it without a commit rolls it back.
        transaction.begin()
        for name, rows in tables.items():
            transaction.register("incoming", rows)
            transaction.execute(
                f"INSERT INTO {name} BY NAME SELECT ? AS run_id, * FROM incoming", [run_id]
            )
        transaction.commit()
