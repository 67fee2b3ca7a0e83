"""The tables of results.duckdb, as they are declared today."""

from functools import cache

import duckdb

from engine.analyses import ANALYSES

# The store fills these from a run's manifest, and from what the user says of the run.
RECORD_TABLES = {
    "runs": """
        kind VARCHAR, model VARCHAR, data VARCHAR, config JSON, seed INTEGER, created TIMESTAMP,
        seconds DOUBLE, weights VARCHAR, data_hash VARCHAR, device VARCHAR, dtype VARCHAR,
        versions JSON, command VARCHAR, example BOOLEAN, parent_id VARCHAR
    """,
    "parents": "field VARCHAR, parent_id VARCHAR",
    "annotations": "name VARCHAR, note VARCHAR",
}
# A run of any kind returns these.
COMMON_TABLES = {
    "checks": "name VARCHAR, passed BOOLEAN, value DOUBLE, meaning VARCHAR",
    "notes": "note VARCHAR",
    "inputs": "key VARCHAR",
}
TABLES = (RECORD_TABLES | COMMON_TABLES) | {
    name: columns for analysis in ANALYSES.values() for name, columns in analysis.tables.items()
}
FOLLOW_UPS = [kind for kind, analysis in ANALYSES.items() if analysis.follow_up]


def tables_of(kind: str) -> list[str]:
    """The names of the tables in which a run of this kind may have rows."""
    return [*RECORD_TABLES, *COMMON_TABLES, *ANALYSES[kind].tables]


def definition(table: str) -> str:
    """A table's name and columns, as they follow CREATE TABLE."""
    return f"{table} (run_id VARCHAR, {TABLES[table]})"


def blank_database() -> duckdb.DuckDBPyConnection:
    """A connection to a database in memory. Its temporary tables end when it is closed."""
    return _in_memory().cursor()


@cache
def _in_memory() -> duckdb.DuckDBPyConnection:
    """One for the process, since starting a database takes longer than reading most tables."""
    settings = {"threads": "1", "temp_directory": "", "autoinstall_known_extensions": "false"}
    return duckdb.connect(config={**settings})


@cache
def columns_of(table: str) -> dict[str, tuple[str, str | None]]:
    """A declared table's columns, each with its SQL type and its default."""
    with blank_database() as connection:
        connection.execute(f"CREATE TEMP TABLE {definition(table)}")
        described = connection.execute(f"DESCRIBE {table}").fetchall()
    return {name: (kind, default) for name, kind, _, _, default, _ in described}
