"""One run's tables, in the form that their declarations give them."""

from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING

import duckdb

from engine.store import schema

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow


class RunTables(Mapping[str, "pd.DataFrame"]):
    """Every table of a run's kind, by name. Each is read when it is first asked for.

    A table has `run_id` and its declared columns, with the types that a query would give. One in
    which the run has no rows is empty.
    """

    def __init__(
        self, run_id: str, kind: str, read: "Callable[[str], pyarrow.Table | None]"
    ) -> None:
        self._run_id = run_id
        self._names = schema.tables_of(kind)
        self._read = read
        self._loaded: dict[str, pd.DataFrame] = {}

    def __getitem__(self, name: str) -> "pd.DataFrame":
        if name not in self:
            raise KeyError(f"{self._run_id} has no table {name!r}, only {', '.join(self)}")
        if name not in self._loaded:
            self._loaded[name] = as_declared(name, self._run_id, self._read(name))
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        return f"<tables of {self._run_id}: {', '.join(self)}>"


def as_declared(table: str, run_id: str, rows: "pyarrow.Table | None") -> "pd.DataFrame":
    """A run's rows as the database would return them. Raises duckdb.Error if they do not fit."""
    with schema.blank_database() as connection:
        connection.execute(f"CREATE TEMP TABLE {schema.definition(table)}")
        if rows is not None:
            add_rows(connection, table, run_id, rows)
        return connection.execute(f"FROM {table}").df()


def add_rows(
    connection: duckdb.DuckDBPyConnection, table: str, run_id: str, rows: "pyarrow.Table"
) -> None:
    """Insert a run's rows. A declared column that they lack gets its default."""
    connection.register("incoming", rows)
    connection.execute(f"INSERT INTO {table} BY NAME SELECT ? AS run_id, * FROM incoming", [run_id])
    connection.unregister("incoming")
