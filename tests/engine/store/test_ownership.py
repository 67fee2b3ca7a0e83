"""A store in a folder that holds the user's own files, and one that cannot be written."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import duckdb
import pytest
import safetensors.torch
import torch

import engine
from engine import paths
from engine.core.errors import InputError
from engine.jobs import deletion, queue, records
from engine.store import database, folders, queries
from tests.conftest import write_pairs
from tests.engine.store.test_store import publish

RELEASED = Path(__file__).parents[2] / "stores" / "0.2.0.zip"
MANIFEST = json.dumps({"run_id": "x", "kind": "probe", "schema_version": 1, "versions": {}})
PROJECT = {
    "runs/x/manifest.json": MANIFEST,
    "runs/example-lens/checkpoint.pt": "weights",
    "runs/probe-0123abcd/tables/scores.parquet": "scores",
    "inbox/x/manifest.json": MANIFEST,
    "inbox/letter.txt": "Dear",
    "damaged/x/photo.jpg": "photo",
    f"cache/{'0123456789abcdef' * 2}": "a cache of theirs " * 10,
    "cache/deep/er.bin": "more",
    "cache/.download.part": "half",
    "jobs/train.json": json.dumps({"id": "train", "kind": "probe", "config": {}}),
    "jobs/old.json/inner": "a folder",
    "staging/4194305-my_files/site/index.html": "page",
    "staging/results.duckdb": "their draft",
    "claims": "a file where the store wants a folder",
    "worker.log": "their log",
    "results.lock": "their lock",
}


def snapshot(files):
    return {file: (file.read_bytes(), file.stat().st_mode, file.stat().st_mtime) for file in files}


@pytest.mark.parametrize("used_before", [False, True])
@pytest.mark.usefixtures("examples")
def test_the_users_files_are_left_alone_and_ours_are_private(used_before, home, tiny, monkeypatch):
    home.mkdir(parents=True)
    if used_before:
        shutil.unpack_archive(RELEASED, home)
    released = set(home.rglob("*"))
    for name, content in PROJECT.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content)
    (home / "uploads" / ("a" * 16)).mkdir(parents=True)
    data = write_pairs(home / "uploads" / ("a" * 16) / "pairs.csv")
    safetensors.torch.save_file({"x": torch.ones(9)}, home / "cache" / ("f" * 32))
    theirs = [home / name for name in PROJECT] + [Path(data), home / "cache" / ("f" * 32)]
    if not used_before:
        with duckdb.connect(home / "results.duckdb") as connection:
            connection.execute("CREATE TABLE runs AS SELECT 1 AS mine")
        theirs.append(home / "results.duckdb")
    before, existing = snapshot(theirs), set(home.rglob("*"))

    config = engine.ProbeConfig(model=tiny(), data=data, layers=[0], ks=[1], n_splits=0)
    monkeypatch.setenv("LAYERSCOPE_CACHE_GB", "0")
    first = engine.run(config)
    monkeypatch.delenv("LAYERSCOPE_CACHE_GB")
    kept = engine.run(config)
    deletion.delete(first)
    database.database_path().unlink()
    engine.annotate(kept, "A name")
    paths.folder("claims")

    assert [job.id for job in records.list_jobs()] == [kept]
    assert kept in set(queries.list_runs()["run_id"]) and not folders.waiting()
    assert queue.worker_log() != home / "worker.log"
    assert snapshot(theirs) == before
    made = set(home.rglob("*")) - existing | {database.database_path()}
    assert [path for path in made - released if path.stat().st_mode & 0o077] == []


def test_a_run_does_not_take_the_place_of_the_users_folder(home):
    (home / "runs" / "one").mkdir(parents=True)
    with pytest.raises(InputError, match="in the way"):
        publish("one")
    assert list((home / "runs" / "one").iterdir()) == []


def test_the_databases_log_is_private_while_it_exists():
    with database.exclusive() as path, database.open_file(path, write=True) as connection:
        connection.execute("INSERT INTO notes VALUES ('a', 'b')")
        log = path.with_name("results.duckdb.wal").stat()
        assert log.st_size and not log.st_mode & 0o077


READER = """
import sys, engine
from engine.cli.main import main

for words in (["runs"], ["show", "probe"], ["sql", "SELECT count(*) AS parents FROM parents"]):
    main(words)
main(["export", "clt", sys.argv[1] + "/run.zip"])
main(["export", "probe", sys.argv[1] + "/run.html"])
print(len(engine.query("FROM runs")), "runs")
for words in (
    ["delete", "probe"],
    ["annotate", "probe", "--name", "x"],
    ["import", sys.argv[1] + "/run.zip"],
    ["lens", "--model", "toy"],
    ["sql", "DELETE FROM runs"],
):
    try:
        main(words)
    except SystemExit as refusal:
        print(refusal)
"""


@pytest.mark.parametrize("state", ["released", "current"])
def test_a_read_only_store_is_read_and_never_written(state, home, tmp_path):
    shutil.unpack_archive(RELEASED, home)
    if state == "current":
        queries.list_runs()
    else:
        next((home / "runs").glob("graph-*")).rename(home / "inbox" / "graph-02d38dc0")
    command = [sys.executable, "-c", READER, tmp_path]
    if os.geteuid() == 0:  # Root ignores modes unless it gives up these powers.
        if not shutil.which("setpriv"):
            pytest.skip("root needs setpriv to obey file modes")
        command = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-all", *command]
    everything = [home, *home.rglob("*")]
    for path in everything:
        path.chmod(0o555 if path.is_dir() else 0o444)
    before = snapshot(path for path in everything if path.is_file())
    try:
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        assert snapshot(path for path in home.rglob("*") if path.is_file()) == before
    finally:
        for path in everything:
            path.chmod(0o700)
    assert (result.returncode, result.stderr) == (0, "")
    assert "A name" in result.stdout and "parents\n4\n" in result.stdout
    assert "9 runs" in result.stdout and "read-only mode" in result.stdout
    assert result.stdout.count("is read-only: set LAYERSCOPE_HOME") == 4
    assert any("graph" in name for name in zipfile.ZipFile(tmp_path / "run.zip").namelist())
