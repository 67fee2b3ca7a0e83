"""The tables of results.duckdb and its version."""

from duckdb import DuckDBPyConnection

from engine.analyses import ANALYSES
from engine.core.errors import LayerscopeError

# MIGRATIONS[n] is the SQL that takes version n + 1 to n + 2. A new table needs none.
MIGRATIONS: tuple[str, ...] = ("ALTER TABLE probe_data ADD COLUMN unit VARCHAR DEFAULT 'text'",)
VERSION = 1 + len(MIGRATIONS)

COMMON_TABLES = {
    "runs": """
        kind VARCHAR, model VARCHAR, data VARCHAR, config JSON, seed INTEGER, created TIMESTAMP,
        seconds DOUBLE, weights VARCHAR, data_hash VARCHAR, device VARCHAR, dtype VARCHAR,
        versions JSON, command VARCHAR, example BOOLEAN, parent_id VARCHAR
    """,
    "checks": "name VARCHAR, passed BOOLEAN, value DOUBLE, meaning VARCHAR",
    "notes": "note VARCHAR",
    "annotations": "name VARCHAR, note VARCHAR",
    "inputs": "key VARCHAR",
}
TABLES = COMMON_TABLES | {
    name: columns for analysis in ANALYSES.values() for name, columns in analysis.tables.items()
}
FOLLOW_UPS = [kind for kind, analysis in ANALYSES.items() if analysis.follow_up]
SEARCHED_TABLES = ("clt_portraits",)  # Too large to read whole for a page.


def is_current(connection: DuckDBPyConnection) -> bool:
    """Whether the database needs no upgrade. One from a later release is refused."""
    version, tables = _state(connection)
    return version == VERSION and tables >= set(TABLES)


def upgrade(connection: DuckDBPyConnection) -> None:
    version, _ = _state(connection)
    connection.begin()
    for migration in MIGRATIONS[version - 1 :] if version else ():
        connection.execute(migration)
    for name, columns in TABLES.items():
        connection.execute(f"CREATE TABLE IF NOT EXISTS {name} (run_id VARCHAR, {columns})")
    connection.execute(f"CREATE OR REPLACE TABLE schema_version AS SELECT {VERSION} AS version")
    connection.commit()


def _state(connection: DuckDBPyConnection) -> tuple[int, set[str]]:
    tables = {
        name for (name,) in connection.sql("SELECT table_name FROM duckdb_tables()").fetchall()
    }
    if "schema_version" not in tables:
        return 0, tables
    [(version,)] = connection.sql("SELECT version FROM schema_version").fetchall()
    if version > VERSION:
        raise LayerscopeError(
            f"This store has schema version {version}, and this Layerscope reads up to {VERSION}. "
            "Upgrade Layerscope; the store was left as it is."
        )
    return version, tables
