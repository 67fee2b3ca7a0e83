"""Reading the store. Each call opens the database read-only and closes it before it returns."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from engine.core.errors import InputError
from engine.core.outcome import StoredRun
from engine.store import folders
from engine.store.database import connect
from engine.store.schema import FOLLOW_UPS

if TYPE_CHECKING:
    import pandas as pd


@contextmanager
def _reading() -> Iterator[duckdb.DuckDBPyConnection]:
    with connect() as connection:
        try:
            yield connection
        except duckdb.Error as error:
            raise InputError(str(error)) from error


def query(sql: str, parameters: Sequence[Any] = ()) -> "pd.DataFrame":
    """The result of a read-only SQL query. Each `?` in it takes the next parameter."""
    with _reading() as connection:
        return connection.execute(sql, list(parameters)).df()


def query_text(sql: str) -> list[Sequence[str | None]]:
    """A header and then the rows, with each value as DuckDB writes it."""
    with _reading() as connection:
        result = connection.sql(sql)
        if result is None:
            return []
        casts = ", ".join(f"#{n}::VARCHAR" for n in range(1, len(result.columns) + 1))
        return [result.columns, *result.select(casts).fetchall()]


def find_run(text: str) -> str:
    """The id of the one run whose id starts with `text`."""
    with _reading() as connection:
        sql = "SELECT run_id FROM runs WHERE starts_with(run_id, ?)"
        found = [run_id for (run_id,) in connection.execute(sql, [text]).fetchall()]
    if text in found:
        return text
    if len(found) != 1 or not text:
        problem = f"{len(found)} runs start with" if found else "There is no run"
        raise InputError(f"{problem} {text!r}. `layerscope runs` lists them.")
    return found[0]


def find_folder(text: str) -> Path:
    """A run's folder. With a whole id, it is found even while the database is held."""
    folder = folders.locate(text) if re.fullmatch(r"[\w-]+", text) else None
    folder = folder or folders.locate(find_run(text))
    if folder is None:
        raise InputError(f"The folder of run {text} has been removed.")
    return folder


def load_run(text: str) -> StoredRun:
    """The run whose id starts with `text`."""
    return folders.stored_at(find_folder(text))


def stored_run(text: str, kind: str) -> StoredRun:
    """The run whose id starts with `text`, which must be of some kind."""
    run = load_run(text)
    if run.manifest["kind"] != kind:
        raise InputError(f"{run.id} is a {run.manifest['kind']} run, not a {kind} run.")
    return run


def children(run_ids: Sequence[str]) -> dict[str, str]:
    """The kinds of the runs that name any of some runs as a parent, by id and newest first."""
    sql = """
        SELECT run_id, kind FROM runs
        WHERE run_id IN (SELECT run_id FROM parents WHERE list_contains(?, parent_id))
        ORDER BY created DESC
    """
    with _reading() as connection:
        return dict(connection.execute(sql, [list(run_ids)]).fetchall())


def follow_ups(run_id: str, kinds: Sequence[str] = FOLLOW_UPS) -> list[str]:
    """The ids of a run's follow-ups of some kinds, and of theirs in turn, newest first."""
    sql = """
        WITH RECURSIVE family(run_id) AS (
            SELECT $run UNION
            SELECT parents.run_id FROM parents JOIN runs USING (run_id)
            JOIN family ON parents.parent_id = family.run_id WHERE list_contains($kinds, kind)
        )
        SELECT run_id FROM family JOIN runs USING (run_id) WHERE run_id != $run
        ORDER BY created DESC
    """
    with _reading() as connection:
        rows = connection.execute(sql, {"run": run_id, "kinds": list(kinds)}).fetchall()
    return [found for (found,) in rows]


def configs() -> dict[str, dict[str, Any]]:
    """Every run's settings, by its id."""
    with _reading() as connection:
        rows = connection.execute("SELECT run_id, config FROM runs").fetchall()
    return {run_id: json.loads(config) for run_id, config in rows}


def runs_by_inputs() -> dict[str, str]:
    """Run ids by the key of their settings, files and weights, with those that wait to be added."""
    with _reading() as connection:
        found = dict(connection.execute("SELECT key, run_id FROM inputs").fetchall())
    for folder in folders.waiting():
        found |= dict.fromkeys(folders.stored_at(folder).tables["inputs"]["key"], folder.name)
    return found


def list_runs() -> "pd.DataFrame":
    """Every run, the user's own newest first, with its name, note and number of failed checks."""
    return query(
        """
        SELECT runs.*, coalesce(failed, 0) AS failed_checks,
            coalesce(name, '') AS name, coalesce(note, '') AS note
        FROM runs LEFT JOIN annotations USING (run_id) LEFT JOIN (
            SELECT run_id, count(*) AS failed FROM checks WHERE NOT passed GROUP BY run_id
        ) USING (run_id)
        ORDER BY example, created DESC
        """
    )


def run_tables(run_id: str, kind: str) -> "Mapping[str, pd.DataFrame]":
    """The tables of a run that must be of some kind, read from its folder as they are needed."""
    return stored_run(run_id, kind).tables
