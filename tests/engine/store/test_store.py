import contextlib
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import duckdb
import pandas as pd
import pytest
import torch

import engine
from engine import ProbeConfig, paths
from engine.analyses import ANALYSES
from engine.core.cache import Cache
from engine.core.errors import InputError, LayerscopeError, StoreBusyError
from engine.core.outcome import Check, Origin, Outcome
from engine.jobs import deletion, records
from engine.store import database, folders, migrations, queries, schema


def publish(run_id, label="a"):
    classes = pd.DataFrame({"label": [label], "n_train": [1], "n_test": [2]})
    outcome = Outcome(Origin(*"mwdtxh"), {"probe_classes": classes}, [Check("c", True, 0, "")])
    folders.publish(run_id, ProbeConfig(), outcome, 1.0)


def own_runs():
    return engine.query("SELECT run_id FROM runs WHERE NOT example ORDER BY 1")["run_id"].tolist()


@contextlib.contextmanager
def held(read_only):
    code = f"import duckdb, sys; c = duckdb.connect(sys.argv[1], {read_only}); print(); input()"
    command = [sys.executable, "-u", "-c", code, database.database_path()]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"\n"
        try:
            yield holder
        finally:
            holder.communicate(b"\n")


@pytest.mark.usefixtures("examples")
def test_a_new_store_has_the_examples_and_a_deleted_one_stays_away():
    examples = engine.query("FROM runs")
    assert len(examples) >= 2 and examples["example"].all()
    assert engine.query("SELECT bool_and(passed) AS ok FROM checks")["ok"][0]
    deletion.delete(gone := examples["run_id"][0])
    for table in schema.TABLES:
        assert engine.query(f"FROM {table} WHERE run_id = ?", [gone]).empty
    assert folders.locate(gone) is None
    files = [path for path in (paths.BUNDLED / "examples").rglob("*") if path.is_file()]
    assert sum(path.stat().st_size for path in files) < 8e6


def test_a_commit_is_idempotent_and_text_stays_text(home):
    publish("one", label="'); DROP TABLE runs; --")
    database.commit_waiting()
    shutil.move(home / "runs" / "one", home / "inbox")  # As after a crash before the move.
    labels = engine.query("SELECT label FROM probe_classes WHERE run_id = 'one'")["label"]
    assert labels.tolist() == ["'); DROP TABLE runs; --"] and not folders.waiting()


def test_a_query_leaves_no_lock_and_cannot_write():
    with pytest.raises(InputError, match="read-only"):
        engine.query("DELETE FROM runs")
    with held(read_only=False) as holder:
        assert holder.poll() is None


@pytest.mark.parametrize("read_only", [True, False])
def test_a_run_waits_while_another_program_holds_the_file(read_only, tiny, pairs, caplog):
    assert own_runs() == []
    with held(read_only) as holder:
        run_id = engine.run(ProbeConfig(model=tiny(), data=pairs, layers=[0]))
        assert f"PID {holder.pid}" in caplog.text
        if read_only:
            assert own_runs() == []
        else:
            with pytest.raises(StoreBusyError, match=f"PID {holder.pid}"):
                own_runs()
    assert own_runs() == [run_id]


def test_a_connection_in_this_process_is_named_too():
    own_runs()
    publish("one")
    with duckdb.connect(database.database_path()), pytest.raises(StoreBusyError, match="this proc"):
        own_runs()
    assert own_runs() == ["one"]


def test_a_damaged_folder_is_set_aside_whole(home):
    publish("bad")
    publish("good")
    bad = pd.DataFrame({"label": ["a"], "n_train": ["not a number"]})
    bad.to_parquet(home / "inbox" / "bad" / "tables" / "probe_classes.parquet")
    publish("torn")
    torn = home / "inbox" / "torn" / "tables" / "checks.parquet"
    torn.write_bytes(b"PAR1" + bytes(200) + torn.read_bytes()[204:])
    assert own_runs() == ["good"] and (home / "damaged" / "bad").is_dir()
    assert engine.query("FROM checks WHERE run_id = 'bad'").empty


@pytest.mark.usefixtures("examples")
def test_a_lost_database_is_rebuilt_from_the_run_folders():
    publish("one")
    before = queries.list_runs()
    database.database_path().unlink()
    assert queries.list_runs().equals(before)


@pytest.mark.usefixtures("examples")
def test_a_newer_store_is_refused_untouched_and_an_older_one_is_migrated(monkeypatch):
    own_runs()
    with monkeypatch.context() as later:
        later.setitem(schema.TABLES, "notes", "note VARCHAR, added INTEGER")
        later.setattr(schema, "columns_of", schema.columns_of.__wrapped__)
        later.setattr(migrations, "VERSION", migrations.VERSION + 1)
        assert engine.query("SELECT added FROM notes")["added"].isna().all()
    publish("one")
    before = database.database_path().read_bytes()
    with pytest.raises(LayerscopeError, match=f"schema version {migrations.VERSION + 1}"):
        own_runs()
    assert database.database_path().read_bytes() == before


def test_the_cache_drops_the_least_recently_used_above_its_cap(tmp_path, monkeypatch):
    monkeypatch.setenv("LAYERSCOPE_CACHE_GB", "0.00001")
    cache = Cache(tmp_path / "cache")
    for written, key in enumerate("abc"):
        cache.put(key, {"x": torch.zeros(1000)})
        os.utime(cache.folder / key, (written, written))
    cache.get("a")
    cache.trim()
    assert [key for key in "abc" if cache.has(key)] == ["a", "c"]


def test_tables_are_read_from_the_inbox_while_the_database_is_held_and_after_the_move():
    own_runs()
    with held(read_only=False):
        publish("one")
        tables = queries.load_run("one").tables
        assert tables["probe_classes"].to_numpy().tolist() == [["one", "a", 1, 2]]
    assert own_runs() == ["one"] and tables["checks"]["name"].tolist() == ["c"]
    deletion.delete("one")
    with pytest.raises(InputError, match="has been deleted"):
        tables["notes"]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"lens_means": {"lens": ["a"], "surprise": [1]}}, "undeclared columns: surprise"),
        ({"probe_classes": {"label": ["a"]}}, "probe_classes, which it does not declare"),
        ({"lens_means": {"kl": ["many"]}}, "values that do not fit"),
    ],
)
def test_an_undeclared_table_or_column_fails_the_job(tables, message, home, monkeypatch):
    frames = {name: pd.DataFrame(columns) for name, columns in tables.items()}
    outcome = Outcome(Origin(*"mwdtxh"), frames, [])
    monkeypatch.setitem(ANALYSES, "lens", replace(ANALYSES["lens"], run=lambda *_: outcome))
    with pytest.raises(LayerscopeError, match=message):
        engine.run(engine.LensConfig(model="toy"))
    assert [job.state for job in records.list_jobs()] == ["failed"]
    assert own_runs() == [] and not (home / "damaged").exists()


@pytest.mark.usefixtures("examples")
def test_reports_print_neither_run_ids_nor_missing_value_marks_in_their_tables():
    for run in map(queries.load_run, queries.list_runs()["run_id"]):
        report = ANALYSES[run.manifest["kind"]].report(run.tables)
        assert "run_id" not in report and "<NA>" not in report, run.id
