"""What a probe run chooses when nothing is set."""

import numpy as np
import pytest
import torch

import engine
from engine import ProbeConfig
from engine.activations.tokens import tokenize
from engine.analyses.probes.run import run_probe
from engine.core.errors import InputError
from engine.model.model import Model
from engine.model.opening import open_model
from engine.store.queries import run_tables, stored_run
from tests.conftest import called

FEW = {"n_random_subsets": 0, "n_label_shuffles": 0, "n_splits": 0}
ALTERNATE = np.arange(200) % 2


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


@pytest.fixture
def on_matrix(tmp_path, context):
    def run(arrays, **settings):
        np.savez(tmp_path / "a.npz", **arrays)
        return called(run_probe, ProbeConfig(matrix=tmp_path / "a.npz", **FEW | settings), context)

    return run


@pytest.mark.parametrize(("n_fraud", "expected"), [(20, "fraud"), (100, "normal"), (180, "normal")])
def test_the_rarer_of_two_classes_is_positive(on_matrix, n_fraud, expected):
    y = np.where(np.arange(200) < n_fraud, "fraud", "normal")
    assert set(on_matrix({"X": noise(200, 8), "y": y}).tables["probe_fits"]["label"]) == {expected}
    arrays = {"X": noise(200, 8), "y": y, "z": np.arange(200) % 4 > 0}
    labels = set(on_matrix(arrays, more_labels=["z"]).tables["probe_fits"]["label"].str.lower())
    assert labels == {f"y={expected}", "z=false"}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("scale", [1e-3, 1e-9])
def test_a_separating_column_of_tiny_scale_is_found_and_fitted(on_matrix, scale, dtype):
    X = 100 * noise(200, 300)
    X[:, 17] = scale * (ALTERNATE + X[:, 17] / 2000)
    arrays = {"X": X.astype(dtype), "y": ALTERNATE}
    outcome = on_matrix(arrays)
    fits = outcome.tables["probe_fits"].query("arm == 'probe'")
    assert [x[0] for x in fits["features"]] == [17] * 5 and (fits["f1"] == 1).all()
    assert all(check.passed for check in outcome.checks)
    published = on_matrix(arrays, preset="paper").tables["probe_fits"].iloc[0]
    assert published["features"] != [17]


def test_several_validation_splits_find_the_better_layer_more_often(on_matrix):
    """Sixty labels of 20 rows each. Layer 1 holds every one more clearly than layer 0."""
    y = np.arange(1200) % 60
    X = noise(2, 1200, 60) + np.array([2.6, 3.4])[:, None, None] * np.eye(60)[y]
    right = [
        on_matrix({"X": X, "y": y}, ks=[1], dense=False, **more)
        .tables["probe_layers"]
        .query("chosen")["layer"]
        .mean()
        for more in ({"n_validations": 1}, {})
    ]
    assert right[0] < right[1] and right[1] > 0.85


def test_a_fit_that_does_not_converge_is_stored_as_failed(tmp_path):
    X = 1e14 * noise(200, 4)
    np.savez(tmp_path / "a.npz", X=X, y=ALTERNATE)
    run_id = engine.run(ProbeConfig(matrix=tmp_path / "a.npz", preprocess="none", **FEW))
    tables = run_tables(run_id, "probe")
    assert tables["checks"].query("not passed")["name"].tolist() == ["probes_converged"]
    assert not tables["probe_fits"]["converged"].all()
    with pytest.raises(engine.ConvergenceError):
        engine.fit_sparse_probe(X, ALTERNATE, 4)


def test_the_check_sees_coefficients_that_the_solver_wrongly_trusts(on_matrix, monkeypatch):
    monkeypatch.setattr(
        "engine.analyses.probes.fit.logistic.Problem.size", lambda _, x: 0 * x[:, 0]
    )
    outcome = on_matrix({"X": noise(200, 4), "y": ALTERNATE})
    assert outcome.tables["probe_fits"]["converged"].all()
    assert [check.name for check in outcome.checks if not check.passed] == ["probes_converged"]


def test_ks_fit_a_narrow_matrix_unless_they_are_set(on_matrix):
    arrays = {"X": noise(200, 8), "y": ALTERNATE}
    outcome = on_matrix(arrays)
    assert outcome.settled == {"ks": (1, 2, 4, 8)} and "Set ks to 1, 2, 4, 8" in outcome.notes[0]
    with pytest.raises(InputError, match="k = 16 is more than the 8"):
        on_matrix(arrays, ks=(1, 2, 4, 8, 16))


def test_a_mixture_of_experts_gets_a_site_that_exists_or_advice(tiny, pairs):
    run_id = engine.run(ProbeConfig(model=tiny("mixtral"), data=pairs, **FEW))
    config = stored_run(run_id, "probe").manifest["config"]
    assert (config["site"], config["max_tokens"]) == ("resid_post", 127)
    engine.run(engine.NeuronsConfig(probe=run_id, n_random=1))
    with pytest.raises(InputError, match="Choose the site resid_post or"):
        engine.run(ProbeConfig(model=tiny("mixtral"), data=pairs, site="mlp_post"))


def test_a_channel_fits_the_model_unless_its_rank_is_set(tiny, pairs, context):
    sizes = {"ks": [8], "n_calibration": 64, "n_evaluation": 2, "n_prefixes": 1, "noise": []}
    parent = engine.run(engine.FrontierConfig(model=tiny(), **sizes))
    config = ProbeConfig(frontier=parent, data=pairs, **FEW)
    assert called(run_probe, config, context).settled["channel_k"] == 16
    with pytest.raises(InputError, match="below the model's width"):
        called(run_probe, config.changed(channel_k=128), context)


@pytest.mark.parametrize("battery", [False, True])
def test_the_dropped_part_of_a_long_text_is_never_tokenised(
    tiny, context, monkeypatch, tmp_path, battery
):
    model, text = open_model(tiny(), None, ProbeConfig()), "The food, 12 dishes, was good. " * 3000
    [whole] = model.encode([text])
    for name in ("encode", "offsets"):

        def short_only(self, texts, original=getattr(Model, name)):  # noqa: B008
            assert len("".join(texts)) < len(text) / 4
            return original(self, texts)

        monkeypatch.setattr(Model, name, short_only)
    tokens = tokenize(model, [text], 100, False, context.cache)
    assert torch.equal(tokens.sequences[0], torch.tensor(whole[:100])) and tokens.is_cut.all()
    rows = [f'"{n} {text}",{n % 2}' for n in range(12)]
    (tmp_path / "a.csv").write_text("\n".join(["text,label", *rows]))
    config = ProbeConfig(
        model=tiny(), data=tmp_path / "a.csv", battery=battery, whole_texts=False, layers=[0], **FEW
    )
    assert called(run_probe, config, context).tables["probe_data"]["rows_truncated"].item() == 12
