"""Estimates, the refusals before a run starts, and every analysis on each device and dtype."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import torch

import engine
from engine.analyses import ANALYSES
from engine.core.errors import InputError
from engine.jobs.estimates import estimate
from engine.model.sizes import model_sizes
from engine.store.queries import stored_run
from tests.engine.transcoder.conftest import SMALL
from tests.real import REAL_MODELS
from tests.tiny import reference


@pytest.mark.parametrize("name", REAL_MODELS)
def test_sizes_from_the_config_are_near_the_true_ones(name):
    true = sum(parameter.numel() for parameter in reference(name)[0].parameters())
    assert model_sizes(name, None).parameters == pytest.approx(true, rel=0.15)


FOLLOW_UPS = {
    "neurons": ({"probe": "example-probe-language"}, {"eval_tokens": 20_000}),
    "trajectory": ({"lens": "example-lens", "prompt": "Hello"}, {"prompt": "Hello " * 40}),
    "invert": ({"model": "EleutherAI/pythia-70m", "prompt": "Hello"}, {"model": "gpt2"}),
    "graph": ({"clt": "example-clt", "prompt": "Hello"}, {"prompt": "Hello " * 10}),
}


@pytest.mark.parametrize("kind", ANALYSES)
@pytest.mark.usefixtures("examples")
def test_every_kind_has_an_estimate_that_grows_with_its_work(kind):
    given, more = FOLLOW_UPS.get(kind, ({}, {"preset": "standard"}))
    small = estimate(ANALYSES[kind].config(**given), stored_run)
    large = estimate(ANALYSES[kind].config(**given | more), stored_run)
    assert small.memory > 5e8 and "GB of memory" in str(small)
    assert large.seconds > small.seconds > 0


@pytest.mark.parametrize(
    ("config", "sizes", "field"),
    [
        (engine.CltConfig, {"hidden_size": 768, "features": 2**20}, "features"),
        (
            engine.FrontierConfig,
            {"hidden_size": 2048, "n_calibration": 10**6, "window": 500},
            "n_calibration",
        ),
        (engine.ProbeConfig, {"hidden_size": 10**5}, "model"),
    ],
)
def test_what_cannot_fit_is_refused_from_the_config_alone(
    tmp_path, monkeypatch, config, sizes, field
):
    described = {"hidden_size": sizes.pop("hidden_size"), "n_layer": 24, "vocab_size": 1000}
    (tmp_path / "config.json").write_text(json.dumps(described))
    monkeypatch.setattr("engine.jobs.compute.open_context", None)
    with pytest.raises(InputError, match="This needs about") as caught:
        engine.run(config(model=tmp_path, **sizes))
    assert caught.value.field == field


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        gated = "gated" in self.path
        self.send_response(403 if gated else 404)
        self.send_header("X-Error-Code", "GatedRepo" if gated else "RepoNotFound")
        self.end_headers()

    def log_message(self, *_):
        pass


def test_a_gated_unknown_unreachable_or_encoder_model_gets_one_sentence(tmp_path):
    def complaint(model):
        command = [Path(sys.executable).with_name("layerscope"), "lens", "--model", model]
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=300
        )
        assert result.returncode == 1
        [line] = result.stderr.splitlines()
        return line

    with HTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        own = {
            "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
        }
        environment = {k: v for k, v in os.environ.items() if not k.startswith("HF_")} | own
        assert "is gated: accept its terms" in complaint("some/gated")
        assert "neither a folder nor a model" in complaint("some/other")
        hub.shutdown()
    assert "hub cannot be reached" in complaint("some/other")
    (tmp_path / "config.json").write_text('{"architectures": ["BertForMaskedLM"]}')
    assert "not a causal (decoder-only)" in complaint(tmp_path)


def every_analysis(model, pairs, **common):
    """The failed self-checks, and one figure of each kind of run. Checks where each ran."""
    prompt = {"prompt": "good food", **common}
    sizes = {"ks": [4], "n_calibration": 64, "n_evaluation": 4, "n_prefixes": 1}
    probe = engine.run(
        engine.ProbeConfig(model=model, data=pairs, selector="mutual_information", **common)
    )
    lens = engine.run(engine.LensConfig(model=model, train_tokens=2048, eval_tokens=256, **common))
    frontier = engine.run(engine.FrontierConfig(model=model, **sizes, **common))
    clt = engine.run(engine.CltConfig(model=model, **SMALL, **common))
    figures = {
        probe: "f1 FROM probe_fits",
        engine.run(
            engine.NeuronsConfig(probe=probe, n_random=1, **common)
        ): "loss FROM neuron_ablations",
        lens: "kl FROM lens_means",
        engine.run(engine.TrajectoryConfig(lens=lens, **prompt)): "entropy FROM trajectory_cells",
        frontier: "margin_median FROM frontier_points",
        engine.run(
            engine.InvertConfig(frontier=frontier, **prompt)
        ): "correct::INT FROM inversion_tokens",
        clt: "nmse FROM clt_layers",
        engine.run(engine.GraphConfig(clt=clt, **prompt)): "completeness FROM graphs",
    }
    runs = engine.query("SELECT device, dtype FROM runs WHERE run_id = ANY(?)", [list(figures)])
    assert len(runs) == len(ANALYSES) and runs["device"].str.startswith(common["device"]).all()
    assert set(runs["dtype"]) == {common["dtype"]}
    checks = engine.query("SELECT name, passed FROM checks WHERE run_id = ANY(?)", [list(figures)])
    failed = set(checks["name"][~checks["passed"]])
    return failed, [
        engine.query(f"SELECT {sql} WHERE run_id = ?", [x]).iloc[:, 0].mean()
        for x, sql in figures.items()
    ]


CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize(
    ("device", "dtype"),
    [("cpu", "bfloat16"), *(pytest.param("cuda", x, marks=CUDA) for x in ("float32", "bfloat16"))],
)
def test_every_analysis_honours_the_device_and_dtype(tiny, pairs, device, dtype):
    failed_on_cpu, expected = every_analysis(tiny(), pairs, device="cpu", dtype="float32")
    failed, found = every_analysis(tiny(), pairs, device=device, dtype=dtype)
    assert found == pytest.approx(expected, rel=0.15)
    # The features of a random model's small transcoder need not fall into two classes.
    assert failed | failed_on_cpu <= {"backbone_matters_more"}
