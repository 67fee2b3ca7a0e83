"""Short-lived connections to results.duckdb, and committing run folders into it.

DuckDB allows one writing process or several readers, and fails at once instead of waiting. So every
Layerscope process takes a file lock first, and holds a connection only for one query or commit.
"""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import filelock
from duckdb import DuckDBPyConnection

from engine import paths
from engine.core.errors import LayerscopeError, StoreBusyError
from engine.store import folders, migrations, schema, staging
from engine.store.tables import add_rows

LOCK_SECONDS = 30
OFFLINE: dict[str, Any] = {"autoinstall_known_extensions": False}
DATABASE = "results.duckdb"
EXAMPLES = paths.BUNDLED / "examples"
MADE = "database-made"  # Exists once the store has had a database, and holds an unusual name of it.
UNREADABLE = (ValueError, KeyError, TypeError, duckdb.DataError, duckdb.BinderException)
UNWRITABLE = (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException)


def database_path() -> Path:
    """The store's database. It takes another name if the user's own file had the usual one."""
    usual, made = paths.home() / DATABASE, paths.home() / MADE
    taken = not made.exists() and usual.exists()
    other = paths.beside(usual)
    return other if taken or (made.exists() and made.read_text() == other.name) else usual


@contextmanager
def connect() -> Iterator[DuckDBPyConnection]:
    """A reading connection that sees every published run, unless another program blocks writes."""
    if not paths.writable():
        with _open_unwritable() as connection:
            yield connection
        return
    with _locked():
        if folders.waiting():
            with suppress(StoreBusyError):  # The folders wait for the next opener.
                _catch_up()
        with open_file(database_path()) as connection:
            if migrations.is_current(connection):
                yield connection
                return
        _catch_up()
        with open_file(database_path()) as connection:
            yield connection


@contextmanager
def exclusive() -> Iterator[Path]:
    """The path of the database, which has every published run and is the block's alone."""
    paths.require_writable()
    with _locked():
        _catch_up()
        yield database_path()


def commit_waiting() -> None:
    """Commit every published run, or raise StoreBusyError to say what holds the database."""
    with exclusive():
        pass


def require_usable() -> None:
    """Refuse a store that could never take a run, before any work is done for it."""
    paths.require_writable()
    with suppress(StoreBusyError), connect():
        pass


def commit_if_free() -> None:
    with suppress(StoreBusyError):  # The folders wait for the next opener.
        commit_waiting()


@contextmanager
def _locked() -> Iterator[None]:
    """Hold the store's lock. The database exists inside the block."""
    try:
        lock = paths.lock(paths.home() / "results.lock")
        held = lock.acquire(timeout=LOCK_SECONDS, poll_interval=0.01)
    except filelock.Timeout as error:
        raise StoreBusyError("Another Layerscope query is holding the results.") from error
    with held:
        if not database_path().exists():
            _create()
        yield


@contextmanager
def open_file(path: Path, write: bool = False) -> Iterator[DuckDBPyConnection]:
    """A connection to a database file. The caller holds the store's lock, if it has one."""
    # By default a large query spills beside the database, where other accounts may read.
    spill = str(staging.spill()) if paths.writable() else ""
    settings = OFFLINE | {"temp_directory": spill}
    try:
        connection = duckdb.connect(path, not write, settings)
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
    with connection:
        if write:  # DuckDB would make its log readable by all.
            _log_of(path).touch(paths.PRIVATE_FILE)
        yield connection


def _log_of(database: Path) -> Path:
    return database.with_name(f"{database.name}.wal")


def install(draft: Path, path: Path) -> None:
    """Put a finished database in the place of the store's, in one step."""
    draft.chmod(paths.PRIVATE_FILE)
    _log_of(path).unlink(missing_ok=True)
    draft.replace(path)


def _create() -> None:
    """Make the database, with the example runs or, if it was lost, with the store's own runs."""
    path = database_path()
    if not (paths.home() / MADE).exists():
        folders.publish_copies(
            example
            for example in folders.runs_in(EXAMPLES)
            if not folders.locate(example.name) and not folders.occupants(example.name)
        )
        paths.replace_file(paths.home() / MADE, path.name.encode())
    with staging.scratch() as scratch:
        with open_file(scratch / DATABASE, write=True) as connection:
            migrations.upgrade_database(connection)
            for folder in folders.runs_in(paths.folder("runs")):
                if not _commit(connection, [folder]):
                    _move(folder, "damaged")
        install(scratch / DATABASE, path)


def _catch_up() -> None:
    """Upgrade the database, and commit the runs that wait. Runs published together go together."""
    path = database_path()
    with open_file(path) as connection:  # A later version is not touched.
        current = migrations.is_current(connection)
    with open_file(path, write=True) as connection:
        if not current:
            with suppress(PermissionError):  # It belongs to another member of the group.
                path.chmod(path.stat().st_mode & paths.PRIVATE_FILE)
            migrations.upgrade_database(connection)
        batches = folders.batches()
        singles = [[folder] for folder in folders.runs_in(paths.folder("inbox"))]
        for group in [*map(folders.runs_in, batches), *singles]:
            place = "runs" if _commit(connection, group) else "damaged"
            for folder in group:
                _move(folder, place)
        for batch in batches:
            shutil.rmtree(batch)


def _commit(connection: DuckDBPyConnection, group: Sequence[Path]) -> bool:
    """Insert some runs, and say whether they could be read."""
    try:
        insert(connection, group)
    except UNREADABLE as error:
        names = ", ".join(folder.name for folder in group)
        logging.getLogger(__name__).warning(
            "The store cannot read %s, and sets it aside: %s", names, error
        )
        return False
    except UNWRITABLE as error:
        raise StoreBusyError(f"{database_path()} cannot be written: {error}.") from error
    return True


def _move(folder: Path, place: str) -> None:
    target = paths.folder(place) / folder.name
    if folders.is_run(target):
        shutil.rmtree(target)
    elif os.path.lexists(target):  # The user's own folder has that name.
        target = paths.beside(paths.folder("damaged")) / folder.name
        target.parent.mkdir(mode=paths.PRIVATE_FOLDER, exist_ok=True)
    folder.rename(target)


def insert(connection: DuckDBPyConnection, group: Sequence[Path]) -> None:
    """Add the rows of some run folders in one transaction, but for runs that are there already."""
    with connection.cursor() as transaction:  # Closing it without a commit rolls it back.
        transaction.begin()
        for folder in group:
            sql = "SELECT 1 FROM runs WHERE run_id = ?"
            if not transaction.execute(sql, [folder.name]).fetchall():
                _insert_run(transaction, folder)
        transaction.commit()


def _insert_run(connection: DuckDBPyConnection, folder: Path) -> None:
    try:
        manifest = folders.read_manifest(folder)
        names = schema.tables_of(manifest["kind"])
        tables = {name: folders.stored_rows(folder, name) for name in names}
    except OSError as error:  # Arrow's word for a damaged file, too.
        raise ValueError(error) from error
    if manifest["run_id"] != folder.name:
        raise ValueError("its manifest names another run")
    if unknown := {path.stem for path in (folder / "tables").glob("*.parquet")} - set(names):
        raise ValueError(f"unknown tables {sorted(unknown)}")
    for name, rows in tables.items():
        if rows is not None:
            add_rows(connection, name, folder.name, rows)


@contextmanager
def _open_unwritable() -> Iterator[DuckDBPyConnection]:
    """Read a store that cannot be written. If its database is behind, a copy is caught up."""
    path, waiting = database_path(), tuple(folders.waiting())
    if path.exists() and not waiting:
        with open_file(path) as connection:
            if migrations.is_current(connection):
                yield connection
                return
    copy = _caught_up_copy(path, path.stat().st_mtime_ns if path.exists() else None, waiting)
    with open_file(Path(copy.name, DATABASE)) as connection:
        yield connection


@lru_cache(maxsize=1)
def _caught_up_copy(
    path: Path, changed: int | None, waiting: tuple[Path, ...]
) -> TemporaryDirectory[str]:
    """A folder outside the store, which lasts until the store changes or the process ends."""
    folder = TemporaryDirectory(prefix="layerscope-")
    copy, missing = Path(folder.name, DATABASE), list(waiting)
    if changed is None:
        missing += folders.runs_in(paths.folder("runs"))
    else:
        shutil.copyfile(path, copy)
        with suppress(FileNotFoundError):
            shutil.copyfile(_log_of(path), _log_of(copy))
    with open_file(copy, write=True) as connection:
        migrations.upgrade_database(connection)
        for run in missing:
            _commit(connection, [run])
    return folder
