"""The two ways in which a stored run can change: its name and note, and its removal."""

import io
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb

from engine import paths
from engine.core.errors import InputError, StoreBusyError
from engine.store import database, folders, queries, schema, staging


def annotate(run_id: str, name: str | None = None, note: str | None = None) -> None:
    """Set a run's name or note. They are kept in its folder too, so an export carries them."""
    import pyarrow.parquet

    paths.require_writable()
    run_id = queries.find_run(run_id)
    with database.exclusive() as path, database.open_file(path, write=True) as connection:
        sql = "SELECT name, note FROM annotations WHERE run_id = ?"
        old = connection.execute(sql, [run_id]).fetchone() or ("", "")
        row = {"name": old[0] if name is None else name, "note": old[1] if note is None else note}
        if not (folder := folders.locate(run_id)):
            raise InputError(f"The folder of run {run_id} has been removed.")
        content = io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), content)
        paths.replace_file(folder / "tables" / "annotations.parquet", content.getvalue())
        connection.begin()
        connection.execute("DELETE FROM annotations WHERE run_id = ?", [run_id])
        connection.execute("INSERT INTO annotations VALUES (?, ?, ?)", [run_id, *row.values()])
        connection.commit()


def doomed_with(run_id: str) -> list[str]:
    """The ids of a run and its follow-ups. A study built on any of them forbids their deletion."""
    doomed = [run_id, *reversed(queries.follow_ups(run_id))]
    if studies := [child for child in queries.children(doomed) if child not in doomed]:
        raise InputError(
            f"{run_id} cannot be deleted, because {', '.join(studies)} was made from it. "
            "Delete that first."
        )
    return doomed


@contextmanager
def deleting(run_ids: Sequence[str]) -> Iterator[None]:
    """Remove some runs' rows and folders, after the block has removed their other traces.

    Deleted rows stay in the bytes of a DuckDB file, so the other rows are copied to a new one. That
    takes its place last: a deletion that is cut short leaves the runs listed, to be deleted again.
    """
    with database.exclusive() as path, staging.scratch() as scratch:
        draft = scratch / database.DATABASE
        try:
            _copy_without(path, draft, run_ids)
        except database.UNWRITABLE as error:
            raise StoreBusyError(f"{path} cannot be written: {error}.") from error
        yield
        shutil.rmtree(staging.spill(), ignore_errors=True)
        for number, folder in enumerate(_folders_of(run_ids)):
            folder.rename(scratch / str(number))
        database.install(draft, path)


def _folders_of(run_ids: Sequence[str]) -> Iterator[Path]:
    """The runs' folders, and those of follow-ups on them that were set aside as unreadable."""
    for folder in folders.runs_in(paths.home() / "damaged"):
        stored = (folder / "manifest.json").read_text()
        if any(f'"{run_id}"' in stored for run_id in run_ids):
            yield folder
    yield from filter(None, map(folders.locate, reversed(run_ids)))


def _copy_without(source: Path, target: Path, run_ids: Sequence[str]) -> None:
    """Copy a database but for some runs' rows. Tables that the user added are copied whole."""
    with duckdb.connect(config=database.OFFLINE | {"temp_directory": ""}) as connection:
        connection.execute(f"ATTACH {_quoted(source)} AS old; ATTACH {_quoted(target)} AS new")
        connection.execute("CHECKPOINT old; COPY FROM DATABASE old TO new (SCHEMA)")
        sql = "SELECT schema_name, table_name FROM duckdb_tables() WHERE database_name = 'old'"
        tables = connection.execute(f"{sql} ORDER BY table_oid").fetchall()
        connection.begin()
        for space, name in tables:
            table = ".".join('"' + part.replace('"', '""') + '"' for part in (space, name))
            copy = f"INSERT INTO new.{table} FROM old.{table}"
            if space == "main" and name in schema.TABLES:
                connection.execute(f"{copy} WHERE NOT list_contains(?, run_id)", [list(run_ids)])
            else:
                connection.execute(copy)
        connection.commit()
        connection.execute("CHECKPOINT new")


def _quoted(path: Path) -> str:
    return "'" + str(path).replace("'", "''") + "'"
