"""Grids, here and on a real Dask scheduler with two worker processes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
from distributed import Client

import engine
from engine.cli.main import main
from engine.core.errors import InputError
from engine.jobs.grid.plan import read_grid
from engine.jobs.records import list_jobs
from tests.conftest import called, wait_for, write_pairs
from tests.engine.transcoder.conftest import trained

BIN = Path(sys.executable).parent
FRONTIER = """
[[frontier]]
ks = [4]
n_calibration = 64
n_evaluation = 4
n_prefixes = 4
"""
NUMBERS = {
    "probe": "SELECT model, seed, layer, k, arm, repeat, roc_auc AS value FROM probe_fits",
    "frontier": "SELECT model, subspace, draw, prefix, margin AS value FROM frontier_margins",
}


def grid_file(folder, text):
    (folder / "grid.toml").write_text(text)
    return folder / "grid.toml"


def own_runs():
    return engine.query("FROM runs WHERE NOT example")


def numbers(kind):
    clean = " AND bits = 32 AND noise = 0" if kind == "frontier" else ""
    return engine.query(
        f"{NUMBERS[kind]} JOIN runs USING (run_id) WHERE NOT example{clean} ORDER BY ALL"
    )


def test_lists_multiply_unless_the_setting_is_a_list(tmp_path, pairs):
    text = 'seed = [0, 1]\n[[probe]]\nmodel = ["a", "b"]\ndata = "pairs.csv"\nks = [1, 2]\n'
    cells = read_grid(
        grid_file(tmp_path, text + 'layers = [[0], ["last"]]\n[lens]\nmodel = "a"\nseed = 5')
    )
    assert [cell.config.model for cell in cells] == ["a"] * 5 + ["b"] * 4
    assert cells[1].title == "probe seed=0 model=a layers=['last']" and cells[4].config.seed == 5
    assert cells[0].config.data == pairs and cells[0].config.ks == (1, 2)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[[probe]\n", "not TOML"),
        ("[[probes]]", "no analysis 'probes'"),
        ("[[lens]]\nepoch = 1", "no setting 'epoch'"),
        ("[[lens]]\nepochs = [1, -1]", "epochs=-1"),
        ("seed = 1", "no table"),
        (f"[[lens]]\nseed = {list(range(200))}\nwindow = {list(range(8, 208))}", "40,000 cells"),
    ],
)
def test_a_bad_grid_is_refused_before_any_cell_runs(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_grid(grid_file(tmp_path, text))


def test_a_grid_goes_past_a_failure_and_skips_only_what_is_unchanged(tiny, tmp_path, pairs, capsys):
    text = f'[[probe]]\nmodel = ["./none", "{tiny()}"]\ndata = "pairs.csv"\nks = [[999], [1], [2]]'
    path = str(grid_file(tmp_path, text))
    engine.run(engine.ProbeConfig(model=tiny(), data=pairs, ks=[1]))
    main(["grid", path, "--plan"])
    assert "6 cells: 1 stored, 2 to run." in capsys.readouterr().out and len(own_runs()) == 1
    for expected in (2, 2, 4):
        if expected == 4:
            write_pairs(Path(pairs), n=70)
        with pytest.raises(SystemExit, match="4 of 6 cells failed"):
            main(["grid", path])
        assert len(own_runs()) == expected
    assert "k = 999 is more than" in capsys.readouterr().out
    assert (
        next(job for job in list_jobs() if job.kind == "grid").message == "2 of 6 cells are stored."
    )


@pytest.mark.long
def test_two_grids_at_once_store_each_cell_once(tmp_path):
    path = grid_file(tmp_path, '[lens]\nmodel = "toy"\nseed = [0, 1]\ntrain_tokens = 256\npart = 1')
    one_thread = os.environ | {"OMP_NUM_THREADS": "1"}
    grids = [subprocess.Popen([BIN / "layerscope", "grid", path], env=one_thread) for _ in range(2)]
    assert [grid.wait(300) for grid in grids] == [0, 0] and sorted(own_runs()["seed"]) == [0, 1]


@pytest.fixture
def cluster(tmp_path):
    """Workers on loopback, each with a folder of its own and a store that must stay unused."""
    about, quiet = tmp_path / "scheduler.json", {"stderr": subprocess.DEVNULL}
    common = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    common += ["--scheduler-file", about]
    processes = [psutil.Popen([BIN / "dask", "scheduler", "--port", "0", *common], **quiet)]
    try:
        environment = os.environ | {
            "LAYERSCOPE_HOME": str(tmp_path / "unused"),
            "OMP_NUM_THREADS": "1",
        }
        for name in "ab":
            own = ["--no-nanny", "--nthreads", "1", "--local-directory", tmp_path / name]
            processes.append(
                psutil.Popen([BIN / "dask", "worker", *own, *common], env=environment, **quiet)
            )
        with Client(scheduler_file=str(about), set_as_default=False) as client:
            client.wait_for_workers(2, timeout=300)
            yield client
    finally:
        for process in processes:
            process.kill()
    assert not (tmp_path / "unused").exists()


@pytest.mark.long
def test_dask_stores_each_cell_once_with_local_numbers_though_a_worker_is_killed(
    cluster, tiny, tmp_path, pairs, home, monkeypatch
):
    address = cluster.scheduler.address
    shared = grid_file(tmp_path, f'model = "{tiny()}"\n{FRONTIER}')
    main(["grid", str(shared), "--scheduler", address])
    sweeps = [
        event
        for topic, events in cluster.get_events().items()
        if "layerscope" in topic
        for event in events
    ]
    assert sweeps and all(any((tmp_path / name).rglob("layerscope/cache/*")) for name in "ab")

    models = [tiny(), tiny("gpt_neox")]
    text = (
        f'[[probe]]\nmodel = {json.dumps(models)}\ndata = "pairs.csv"\nseed = [0, 1, 2]\nks = [2]'
    )
    path = grid_file(tmp_path, f'model = "{tiny()}"\n{text}\n{FRONTIER}')
    pids = cluster.run(os.getpid)
    with subprocess.Popen([BIN / "layerscope", "grid", path, "--scheduler", address]) as caller:
        busy = wait_for(lambda: [worker for worker, tasks in cluster.processing().items() if tasks])
        os.kill(pids[busy[0]], 9)
        assert wait_for(
            lambda: any(
                job.kind == "grid" and job.live and "of 6 cells" in job.stage for job in list_jobs()
            )
        )
        assert caller.wait(300) == 0
    runs, remote = own_runs(), {kind: numbers(kind) for kind in NUMBERS}
    assert len(runs) == runs["command"].nunique() == 7 and set(runs["model"]) == set(models)
    assert not runs["config"].str.contains("/layerscope/").any() and not (home / "cache").exists()

    monkeypatch.setenv("LAYERSCOPE_HOME", str(tmp_path / "local"))
    main(["grid", str(path)])
    for kind, table in remote.items():
        pd.testing.assert_frame_equal(table, numbers(kind), rtol=1e-3, atol=1e-6)

    parent, _ = trained(tiny())  # A stored run goes out too, and a cell's error comes back.
    text = f'[[graph]]\nclt = "{parent}"\nprompt = ["good", "{"x" * 500}"]'
    with pytest.raises(SystemExit, match="1 of 2 cells failed"):
        main(["grid", str(grid_file(tmp_path, text)), "--scheduler", address])
    assert own_runs().query("kind == 'graph'")["parent_id"].tolist() == [parent]


def test_a_share_of_the_prefixes_spares_the_run_its_sweeps(tiny, context, tmp_path, monkeypatch):
    from engine.analyses.privacy import run

    config = engine.FrontierConfig(
        model=tiny(), ks=[4], n_calibration=64, n_evaluation=2, n_prefixes=3
    )
    keys = [called(run.share_frontier, config, context, part, 2) for part in range(2)]
    files = context.cache.files(keys[0] + keys[1])
    shutil.rmtree(context.cache.folder)
    context.cache.put_files(files)
    monkeypatch.setattr(run, "prefix_leakage", None)
    assert (
        list(map(len, keys)) == [2, 1]
        and len(called(run.run_frontier, config, context).tables["frontier_prefixes"]) == 3
    )
