"""What a deletion leaves, and what it must not."""

import json
import shutil
from pathlib import Path

import duckdb
import pytest

import engine
from engine import paths
from engine.core.errors import InputError, StoreBusyError
from engine.jobs import deletion, queue, records
from engine.store import database, folders, queries, staging, uploads
from tests.conftest import write_pairs
from tests.engine.store.test_store import held, own_runs, publish


def holders(home, word):
    files = (path for path in home.rglob("*") if path.is_file())
    return [path for path in files if word.encode() in path.read_bytes() or word in path.name]


def cache_keys(home):
    return {path.name for path in (home / "cache").iterdir()}


def probe(model, data, **settings):
    quick = {"layers": [0], "ks": [1], "n_splits": 0, "n_random_subsets": 0, "n_label_shuffles": 0}
    return engine.run(engine.ProbeConfig(model=model, data=data, **quick | settings))


@pytest.mark.parametrize("recorded", [True, False])
def test_none_of_a_deleted_runs_text_is_left(recorded, home, tiny, pairs, tmp_path):
    kept = probe(tiny(), pairs)
    needed = cache_keys(home)
    source = write_pairs(tmp_path / "a.csv", 90, labels=("quokkafish-label", "other"))
    upload = uploads.keep("quokkafish-file.csv", Path(source).read_bytes())
    uploads.keep("quokkafish-copy.csv", upload.read_bytes())
    run_id = probe(tiny(), upload)
    view = engine.run(engine.NeuronsConfig(probe=run_id, n_random=1))
    with pytest.raises(InputError):
        engine.run(engine.NeuronsConfig(probe=run_id, label="quokkafish-typo"))
    with pytest.raises(InputError):
        probe(tiny(), upload, positive_label="quokkafish-typo")
    engine.annotate(run_id, "quokkafish first name", "quokkafish first note " * 500)
    engine.annotate(run_id, "quokkafish second name", "")
    with queue.worker_lock():
        queue.worker_log().write_text("Traceback: quokkafish")
    for place in ("jobs", "cache"):
        (home / place / ".0123456789ab.part").write_text("quokkafish")
    shutil.copytree(folders.locate(run_id), staging.root() / "0123456789ab" / run_id)
    shutil.copytree(folders.locate(run_id), home / "staging" / "4194305-abcd_123" / run_id)
    if not recorded:
        for each in (run_id, view):
            (folders.locate(each) / folders.CACHE_KEYS).unlink()
    assert database.database_path() in holders(home, "quokkafish") and cache_keys(home) > needed

    assert deletion.delete(run_id) == [run_id, view]
    assert holders(home, "quokkafish") == holders(home, run_id) == []
    assert cache_keys(home) == needed and not list((home / "uploads").iterdir())
    assert own_runs() == [job.id for job in records.list_jobs()] == [kept]


def test_what_another_run_or_a_live_job_uses_stays(home, tiny, pairs):
    upload = uploads.keep("pairs.csv", Path(pairs).read_bytes())
    writer, reader = probe(tiny(), upload), probe(tiny(), upload, seed=1)
    for job in records.list_jobs():
        job.forget()
    entries = cache_keys(home)
    deletion.delete(writer)
    assert upload.exists() and cache_keys(home) == entries
    queued = records.Job.new(engine.ProbeConfig(model=tiny(), data=upload))
    queued.save()
    queued.cache_log.write_text(min(entries))
    deletion.delete(reader)
    assert upload.exists() and cache_keys(home) == {min(entries)}


@pytest.mark.usefixtures("examples")
def test_other_rows_and_the_users_own_tables_survive_in_order():
    before = engine.query("FROM probe_fits")
    with duckdb.connect(database.database_path()) as connection:
        connection.execute("CREATE TABLE \"my table\" AS SELECT 'example-lens' AS run_id")
        connection.execute('CREATE VIEW mine AS FROM "my table"')
    assert deletion.delete("example-lens") == ["example-lens", "example-trajectory"]
    assert engine.query("FROM probe_fits").equals(before) and len(engine.query("FROM mine")) == 1


def test_a_deletion_that_is_refused_or_cut_short_loses_no_other_run(monkeypatch):
    publish("one")
    publish("two")
    own_runs()
    with held(read_only=True), pytest.raises(StoreBusyError, match="PID"):
        deletion.delete("one")
    assert folders.locate("one")
    with monkeypatch.context() as cut, pytest.raises(ZeroDivisionError):
        cut.setattr(database, "install", lambda *_: 1 / 0)
        deletion.delete("one")
    assert own_runs() == ["one", "two"]
    deletion.delete("one")
    assert own_runs() == ["two"] and folders.locate("two")


def test_a_second_parent_counts_like_the_first():
    for run_id in ("first", "second", "study"):
        publish(run_id)
    path = paths.folder("inbox") / "study" / "manifest.json"
    lineage = {"parents": {"clt": "first", "frontier": "second"}, "parent_id": "first"}
    path.write_text(json.dumps(json.loads(path.read_text()) | lineage))
    assert queries.children(["second"]) == {"study": "probe"}
    with pytest.raises(InputError, match="study was made from it"):
        deletion.delete("second")
