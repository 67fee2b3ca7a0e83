"""Runs of earlier releases read as today's, by every route into a store."""

import json
import shlex
import shutil
from pathlib import Path

import duckdb
import pytest

import engine
from engine.analyses import ANALYSES
from engine.cli.main import parse_config
from engine.jobs.lineage import pin_parents
from engine.store import folders, queries, schema

STORES = Path(__file__).parents[2] / "stores"


def unpack(release, route, home, tmp_path):
    """Give the store a release's runs. The inversion names its frontier by a prefix."""
    old = tmp_path / "old" if route == "imported" else home
    shutil.unpack_archive(STORES / f"{release}.zip", old)
    [path] = (old / "runs").glob("invert-*/manifest.json")
    manifest = json.loads(path.read_text())
    manifest["config"]["frontier"] = "front"
    manifest["command"] = manifest["command"].replace(manifest["parent_id"], "front")
    path.write_text(json.dumps(manifest))
    with duckdb.connect(old / "results.duckdb") as connection:
        row = [json.dumps(manifest["config"]), manifest["command"]]
        connection.execute("UPDATE runs SET config = ?, command = ? WHERE kind = 'invert'", row)
    if route == "rebuilt":
        (home / "results.duckdb").unlink()
    if route == "imported":
        home.mkdir(parents=True)
        (home / "database-made").touch()
        assert all(engine.import_runs(shutil.make_archive(old, "zip", old / "runs")).values())


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
@pytest.mark.parametrize("route", ["migrated", "rebuilt", "imported"])
def test_old_runs_have_every_setting_and_their_parents(release, route, home, tmp_path):
    unpack(release, route, home, tmp_path)
    runs = queries.list_runs()
    for run in runs.itertuples():
        stored, config = queries.load_run(run.run_id), json.loads(run.config)
        assert (config, run.command) == (stored.manifest["config"], stored.manifest["command"])
        declared = ANALYSES[run.kind].config
        assert set(config) == set(declared.model_fields), "add it to migrations.ADDED_SETTINGS"
        loaded = pin_parents(declared(**config), queries.stored_run)
        assert stored.manifest["parents"] == {name: config[name] for name in loaded.parents()}
        if run.kind in ("probe", "invert"):
            asked = parse_config(declared, shlex.split(run.command)[2:])
            repeated = pin_parents(asked, queries.stored_run)
            differing = {name for name, value in loaded if getattr(repeated, name) != value}
            assert differing <= {"n_splits"}, "add it to migrations.CHANGED_DEFAULTS"
    lineage = engine.query("SELECT run_id, parent_id FROM parents").to_numpy().tolist()
    assert sorted(lineage) == sorted(runs[["run_id", "parent_id"]].dropna().to_numpy().tolist())
    configs = {run.kind: json.loads(run.config) for run in runs.itertuples()}
    assert configs["invert"]["frontier"] == queries.find_run("frontier")
    assert configs["invert"]["model"] == "EleutherAI/pythia-70m"
    assert configs["probe"]["selector"] == "mean_difference"
    assert configs["probe"]["n_splits"] == (0 if release == "0.1.0" else 10)


def test_a_runs_tables_are_those_that_a_query_gives(home, tmp_path):
    unpack("0.1.0", "migrated", home, tmp_path)
    for run in queries.list_runs().itertuples():
        tables = queries.load_run(run.run_id).tables
        assert list(tables) == schema.tables_of(run.kind)
        for name, table in tables.items():
            queried = engine.query(f"FROM {name} WHERE run_id = ?", [run.run_id])
            assert set(table) == set(queried) and table.equals(queried[table.columns]), name
    probe = queries.load_run("probe").tables
    assert probe["probe_splits"].empty and probe["probe_data"]["unit"].tolist() == ["text"]


@pytest.mark.usefixtures("examples")
def test_a_table_is_read_only_when_it_is_asked_for():
    folder = queries.find_folder("example-clt")
    (folder / "tables" / "clt_portraits.parquet").write_bytes(b"never read")
    tables = folders.stored_at(folder).tables
    assert "clt_portraits" in tables and len(tables["clt_layers"]) == 6
