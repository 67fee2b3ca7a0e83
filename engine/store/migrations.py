"""All that the store knows of earlier releases: their manifests and their databases.

A manifest is upgraded each time that it is read, and a database once. A new table or column needs
only its declaration. A new setting needs a line in `ADDED_SETTINGS`.

The values here say what a released version did. They do not follow today's defaults.
"""

import json
import shlex
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from engine.core.errors import LayerscopeError
from engine.store import schema

VERSION = 3
Manifest = dict[str, Any]

# For each kind, the settings that some release lacked, with the value that describes its runs.
ADDED_SETTINGS: dict[str, dict[str, Any]] = {
    "probe": {
        # Not in 0.1.0:
        "selector": "mean_difference",
        "battery": False,
        "more_labels": [],
        "n_splits": 0,
        "max_examples": 25_000,
        "matrix": None,
        "clt": None,
        "sae": None,
        "frontier": None,
        "channel": "behavior",
        "channel_k": 128,
        # Not in 0.2.0:
        "encoding": "utf-8",
        "trim": True,
        "keep_similar_together": False,
        "n_validations": 1,
        "whole_texts": False,
    },
    "lens": {"encoding": "utf-8"},
    "frontier": {"encoding": "utf-8"},
    "invert": {"encoding": "utf-8"},
    "clt": {"encoding": "utf-8"},
}
# Settings whose default changed in version 3. An older run's command must name them to repeat it.
CHANGED_DEFAULTS = {
    "probe": ("selector", "preprocess", "keep_similar_together", "n_validations", "whole_texts")
}
# Before version 3 a run had one parent at most, in one of these settings.
PARENT_SETTINGS = {
    "probe": ("clt", "frontier"),
    "neurons": ("probe",),
    "trajectory": ("lens",),
    "invert": ("frontier",),
    "graph": ("clt",),
}
# Such a run stored these settings of its own, but used its parent's.
IGNORED_SETTINGS = {
    "probe": ("model", "revision"),
    "invert": ("model", "revision", "corpus", "text_column", "part", "protocol", "n_calibration"),
}


def upgrade_manifest(manifest: Manifest, config_of: Callable[[str], dict[str, Any]]) -> Manifest:
    """A manifest as this version would have written it.

    `config_of` gives the stored config of another run, or an empty one if that is not at hand.
    """
    if manifest["schema_version"] > VERSION:
        raise ValueError("it is from a later version of Layerscope")
    added = ADDED_SETTINGS.get(manifest["kind"], {})
    missing = {name: value for name, value in added.items() if name not in manifest["config"]}
    config = manifest["config"] | missing
    upgraded = manifest | {"schema_version": VERSION, "config": config}
    if manifest["schema_version"] < 3:
        changed = CHANGED_DEFAULTS.get(manifest["kind"], ())
        flags = {name: config[name] for name in changed}
        if config.get("battery"):
            flags["whole_texts"] = config["whole_texts"]
        command = _with_flags(manifest["command"], flags)
        upgraded |= {"automatic": [], "parents": {}, "command": command}
        if manifest["parent_id"]:
            upgraded |= _declared_lineage(upgraded, config_of(manifest["parent_id"]))
        upgraded |= _without_folder_revision(upgraded)
    return upgraded


def _without_folder_revision(manifest: Manifest) -> Manifest:
    """An old run's config and command without a revision, if its model was a folder.

    Only hub models have revisions. Before version 3, a folder's was stored and then ignored.
    """
    config = manifest["config"]
    if not (config.get("revision") and Path(config["model"]).is_absolute()):
        return {}
    return {
        "config": config | {"revision": None},
        "command": _with_flags(manifest["command"], {"revision": None}),
    }


def _declared_lineage(manifest: Manifest, parent_config: dict[str, Any]) -> Manifest:
    """The parents, config and command of an old run, with its parent's full id and settings."""
    kind, config, parent_id = manifest["kind"], manifest["config"], manifest["parent_id"]
    parents = {name: parent_id for name in PARENT_SETTINGS[kind] if config[name]}
    ignored = IGNORED_SETTINGS.get(kind, ())
    known = {"model": manifest["model"]} | parent_config
    used = {name: known[name] for name in ignored if name in known}
    flags = dict.fromkeys(ignored) | parents
    return {
        "parents": parents,
        "config": config | used | parents,
        "command": _with_flags(manifest["command"], flags),
    }


def _with_flags(command: str, values: dict[str, Any]) -> str:
    """A command in which some settings of one value are given anew. None takes a flag out."""
    words = shlex.split(command)
    for name, value in values.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):  # Only for switches that the command's release did not have.
            words.append(f"--{flag}" if value else f"--no-{flag}")
            continue
        words = [word for word in words if not word.startswith(f"--{flag}=")]
        at = words.index(f"--{flag}") if f"--{flag}" in words else len(words)
        words[at : at + 2] = [] if value is None else [f"--{flag}", str(value)]
    return shlex.join(words)


def is_current(connection: DuckDBPyConnection) -> bool:
    """Whether a database needs no upgrade. One from a later release is refused."""
    return _state(connection) == (VERSION, _declarations_hash())


def upgrade_database(connection: DuckDBPyConnection) -> None:
    """Bring an empty or older database up to date, in one transaction."""
    version, _ = _state(connection)
    connection.begin()
    _add_tables_and_columns(connection)
    _upgrade_runs(connection, version)
    connection.execute(f"CREATE OR REPLACE TABLE schema_version AS SELECT {VERSION} AS version")
    connection.execute(f"COMMENT ON TABLE schema_version IS '{_declarations_hash()}'")
    connection.commit()


def _add_tables_and_columns(connection: DuckDBPyConnection) -> None:
    found = connection.execute("SELECT table_name, column_name FROM duckdb_columns()").fetchall()
    tables = {table for table, _ in found}
    for table in schema.TABLES:
        if table not in tables:
            connection.execute(f"CREATE TABLE {schema.definition(table)}")
            continue
        for column, (kind, default) in schema.columns_of(table).items():
            if (table, column) not in found:
                addition = f'"{column}" {kind} DEFAULT {default or "NULL"}'
                connection.execute(f"ALTER TABLE {table} ADD COLUMN {addition}")


def _upgrade_runs(connection: DuckDBPyConnection, version: int) -> None:
    """Give each row of `runs` the config, command and parents of its upgraded manifest."""
    names = ("run_id", "kind", "model", "config", "command", "parent_id")
    rows = connection.execute(f"SELECT {', '.join(names)} FROM runs").fetchall()
    runs = [dict(zip(names, row, strict=True)) for row in rows]
    configs = {run["run_id"]: json.loads(run["config"]) for run in runs}
    changes, parents = [], []
    for run in runs:
        run_id = run["run_id"]
        old = run | {"schema_version": version, "config": configs[run_id]}
        new = upgrade_manifest(old, lambda parent_id: configs.get(parent_id, {}))
        changes.append([run_id, json.dumps(new["config"]), new["command"]])
        parents += [[run_id, *parent] for parent in new.get("parents", {}).items()]
    connection.execute(
        """
        UPDATE runs SET config = x[2], command = x[3]
        FROM unnest(?::VARCHAR[][]) AS given(x) WHERE run_id = x[1]
        """,
        [changes],
    )
    connection.execute(
        "INSERT INTO parents SELECT x[1], x[2], x[3] FROM unnest(?::VARCHAR[][]) AS given(x)",
        [parents],
    )


def _declarations_hash() -> str:
    return str(zlib.crc32(json.dumps(schema.TABLES).encode()))


def _state(connection: DuckDBPyConnection) -> tuple[int, str | None]:
    """A database's version, and the hash of the declarations that it was last fitted to."""
    sql = "SELECT comment FROM duckdb_tables() WHERE table_name = 'schema_version'"
    found = connection.execute(sql).fetchone()
    if found is None:
        return 0, None
    [(version,)] = connection.execute("SELECT version FROM schema_version").fetchall()
    if version > VERSION:
        raise LayerscopeError(
            f"This store has schema version {version}, and this Layerscope reads up to {VERSION}. "
            "Upgrade Layerscope; the store was left as it is."
        )
    return version, found[0]
