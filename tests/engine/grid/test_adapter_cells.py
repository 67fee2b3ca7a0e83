"""A worker sees none of the caller's folders, so an adapter's base must travel with it."""

import shutil

import numpy as np
import torch
from distributed import Client

import engine
from engine.cli.main import main
from engine.jobs.grid import remote
from tests.engine.model.conftest import with_lora
from tests.tiny import reference


def test_an_adapters_local_base_goes_to_the_worker(tiny, tmp_path, pairs, monkeypatch):
    base, adapter = shutil.copytree(tiny(), tmp_path / "base"), tmp_path / "adapter"
    with_lora(reference(str(base))[0]).save_pretrained(adapter)
    settings = {"data": pairs, "layers": [1], "ks": [2], "n_splits": 0}
    lines = [f"{name} = {value!r}" for name, value in (settings | {"model": str(adapter)}).items()]
    (tmp_path / "grid.toml").write_text("\n".join(["[[probe]]", *lines]))
    compute = remote._compute

    def compute_without_the_base(order, root):
        hidden = base.rename(tmp_path / "hidden")
        try:
            return compute(order, root)
        finally:
            hidden.rename(base)

    monkeypatch.setattr(remote, "_compute", compute_without_the_base)
    # The worker is in this process, whose settings it must leave alone.
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    one_thread = {"processes": False, "n_workers": 1, "threads_per_worker": 1}
    loopback = {"protocol": "tcp", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**one_thread, **loopback, local_directory=tmp_path) as client:
        main(["grid", str(tmp_path / "grid.toml"), "--scheduler", client.scheduler.address])
    there = engine.load(engine.query("FROM runs WHERE NOT example")["run_id"].item())
    here = engine.probe(adapter, **settings)
    np.testing.assert_allclose(there.probe().score(["abc"]), here.probe().score(["abc"]), rtol=1e-4)
