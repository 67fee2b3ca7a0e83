"""Kills, a full disk, runs that start at once, and stores of earlier releases."""

import io
import multiprocessing
import random
import time
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

import engine
from dashboard.reports import run_charts
from engine.cli.main import main
from engine.jobs.records import list_jobs
from engine.store import folders
from engine.store.queries import list_runs
from tests.engine.store import faults

KILLS = 100
STORES = sorted((Path(__file__).parents[2] / "stores").glob("*.zip"))
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [faults.__name__, "engine.core.cache", "engine.analyses.lens.costs", "pyarrow.parquet"]
)


@pytest.fixture
def empty(home):
    home.mkdir(parents=True)
    (home / "database-made").touch()
    return str(home)


def writer(home, **options):
    ours, theirs = PROCESSES.Pipe(duplex=False)
    process = PROCESSES.Process(target=faults.write, args=(home, theirs), kwargs=options)
    process.start()
    theirs.close()
    ours.recv()
    return process, ours


def logged(pipe):
    with suppress(EOFError):
        while True:
            yield pipe.recv()


@pytest.mark.long
def test_killed_writers_lose_no_finished_run_and_leave_none_partial_or_doubled(empty, home):
    stop, reads = PROCESSES.Event(), PROCESSES.Value("i", 0)
    readers = [PROCESSES.Process(target=faults.read, args=(empty, stop, reads)) for _ in range(2)]
    draw, finished, moments = random.Random(0), set(), Counter()
    try:
        for reader in readers:
            reader.start()
        for kill in range(KILLS):
            process, pipe = writer(empty)
            if kill % 2:  # Half of the kills are aimed at a commit.
                while not folders.waiting() and process.is_alive():
                    time.sleep(0.001)
            time.sleep(draw.uniform(0, 0.08 if kill % 2 else 0.6))
            assert process.is_alive()
            process.kill()
            process.join()
            moments["in a commit" if folders.waiting() else "elsewhere"] += 1
            finished |= {run_id for run_id, _, _ in logged(pipe)}
            jobs = list_jobs()
            assert not any(job.live for job in jobs)
            finished |= {job.id for job in jobs if job.state == "done"}
    finally:
        stop.set()
    for reader in readers:
        reader.join()
        assert reader.exitcode == 0
    runs = engine.query(faults.WHOLE)
    faults.assert_whole(runs)
    assert finished == set(runs["run_id"]) == {path.name for path in (home / "runs").iterdir()}
    assert moments["in a commit"] >= 10 and reads.value >= 20 and not (home / "damaged").exists()
    print(f"{dict(moments)}, {len(finished)} finished runs, {reads.value} reads")


@pytest.mark.parametrize(("most_bytes", "state"), [(3000, "failed"), (11_000, "done")])
def test_a_full_disk_fails_a_run_whole_or_keeps_it_for_later(empty, most_bytes, state):
    """The first limit stops the run's folder, the second only its commit."""
    [(earlier, _, _)] = logged(writer(empty, count=1)[1])
    (run_id, ended, message), readable = logged(writer(empty, count=1, most_bytes=most_bytes)[1])
    assert ended == state and "too large" in message and readable == 1
    runs = engine.query(faults.WHOLE)
    faults.assert_whole(runs)
    assert set(runs["run_id"]) == {earlier, run_id if state == "done" else earlier}


@pytest.mark.parametrize("store", STORES, ids=lambda path: path.stem)
@pytest.mark.parametrize("rebuilt", [False, pytest.param(True, marks=pytest.mark.long)])
def test_a_released_store_opens_whole_and_takes_new_runs(store, rebuilt, home):
    with zipfile.ZipFile(store) as archive:
        archive.extractall(home)
    if rebuilt:
        (home / "results.duckdb").unlink()
    stored = {
        path.name: {x.stem: pd.read_parquet(io.BytesIO(x.read_bytes())) for x in path.glob("*/*")}
        for path in (home / "runs").iterdir()
    }
    assert set(list_runs()["run_id"]) == set(stored) and len(stored) >= 5
    for run_id, tables in stored.items():
        for name, table in tables.items():
            found = engine.query(f"FROM {name} WHERE run_id = ?", [run_id])
            assert len(found) == len(table)
            for column in table.select_dtypes("number"):
                assert found[column].sum() == pytest.approx(table[column].sum())
        main(["show", run_id])
        assert all(chart.to_dict() for chart in run_charts(run_id).values())
    assert engine.query("SELECT unit FROM probe_data")["unit"].tolist() == ["text"]
    assert engine.run(engine.LensConfig(model="toy", train_tokens=256)) in set(
        list_runs()["run_id"]
    )
