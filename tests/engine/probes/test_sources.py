"""Probes on the user's matrix, transcoder features, SAE latents and a frontier's channels."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import save_file

import engine
from engine import ProbeConfig
from engine.analyses.probes.inputs.sae import VECTORS
from engine.analyses.probes.inputs.subject import open_subject
from engine.cli.main import main
from engine.core.errors import InputError
from engine.store.queries import run_tables, stored_run
from tests.conftest import called
from tests.engine.transcoder.conftest import dense_codes, plain_pass, weights_of
from tests.tiny import reference

AS_A_RUN = {"selector": "l1", "preprocess": "standardize"}
FRONTIER = {"ks": [8], "n_calibration": 64, "n_evaluation": 2, "n_prefixes": 1, "noise": []}


def planted():
    X, y = np.random.default_rng(0).normal(size=(3, 80, 20)).astype(np.float32), np.arange(80) % 2
    X[1, :, 7] += 6 * y
    return X, y


def fits(**settings):
    return run_tables(engine.run(ProbeConfig(ks=[1, 2], **settings)), "probe")


def first_text(folder, pairs):
    model, tokenizer = reference(folder)
    return model, torch.tensor([[0, *tokenizer.encode(pd.read_csv(pairs)["text"][0])]])


def test_every_matrix_format_gives_the_model_free_result_and_a_stable_neuron(tmp_path):
    X, y = planted()
    np.savez(tmp_path / "a.npz", acts=X, Y=y[:, None], layers=[0, 1, 2])
    np.save(tmp_path / "b.npy", X.swapaxes(0, 1))
    layers = {f"gpt2_70m.layer{n}": torch.tensor(rows) for n, rows in enumerate(X)}
    save_file(layers | {"labels": torch.tensor(y)}, tmp_path / "c.safetensors")
    (tmp_path / "y.csv").write_text("\n".join(map(str, y)))
    expected = engine.sweep_sparse_probe(X[1], y, [1, 2], **AS_A_RUN)
    for name, more in (
        ("a.npz", {}),
        ("b.npy", {"data": tmp_path / "y.csv"}),
        ("c.safetensors", {}),
    ):
        tables = fits(matrix=tmp_path / name, **more)
        own = tables["probe_features"].query("layer == 1 and k == 2")
        assert own["coefficient"].tolist() == pytest.approx(
            expected.results[1].coefficients.tolist()
        )
        splits = tables["probe_splits"].query("k == 1")
        assert splits["features"].explode().tolist() == [7] * 10 and set(splits["layer"]) == {1}
    assert len({tuple(x) for x in tables["probe_splits"].query("k == 2")["features"]}) > 1


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"X": np.ones((80, 4))}, "holds no labels"),
        ({"X": np.ones((79, 4)), "y": planted()[1]}, "There are 80 labels"),
        ({"X": np.full((80, 4), np.nan), "y": planted()[1]}, "NaN"),
        ({"a": np.ones((80, 4)), "b": np.ones((80, 4)), "y": planted()[1]}, "one matrix"),
        ({"X": np.array([{}, {}]), "y": planted()[1]}, "Python objects"),
        ({"X": np.ones((80, 4)), "y": planted()[1]}, "one text"),
    ],
)
def test_a_bad_matrix_is_refused_with_its_cause(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        fits(matrix=tmp_path / "a.npz")


def test_transcoder_features_are_probed_with_their_classes_and_hold_their_run(
    tiny, tiny_clt, pairs, context
):
    parent, stored = tiny_clt, run_tables(tiny_clt, "clt")
    model, tokens = first_text(tiny(), pairs)
    codes = dense_codes(weights_of(parent), plain_pass(model, tokens)[1][:, 0, 1:])
    subject = called(open_subject, ProbeConfig(clt=parent, data=pairs), context)
    torch.testing.assert_close(subject.pooled(2)[0], codes[2].mean(0), atol=1e-4, rtol=1e-4)
    tables = fits(clt=parent, data=pairs)
    classes = tables["probe_feature_classes"].merge(stored["clt_features"], on=["layer", "feature"])
    assert len(classes) == 6 and classes["class_x"].equals(classes["class_y"])
    run_id = tables["runs"]["run_id"].item()
    with pytest.raises(SystemExit, match=f"because {run_id} was made from it"):
        main(["delete", parent])
    closer = run_tables(engine.run(engine.NeuronsConfig(probe=run_id, n_random=2)), "neurons")
    assert closer["checks"]["passed"].all() and closer["neuron_ablations"]["change"].abs().max() > 0
    main(["delete", run_id])
    main(["delete", parent])
    assert engine.query("FROM runs WHERE NOT example").empty


def sae_folder(folder, width=32, **config):
    draw = torch.Generator().manual_seed(0)
    shapes = {"W_enc": (width, 50), "W_dec": (50, width), "b_dec": (width,)}
    shapes |= dict.fromkeys(VECTORS[config.get("architecture", "standard")], (50,))
    weights = {name: 0.3 * torch.randn(shape, generator=draw) for name, shape in shapes.items()}
    folder.mkdir()
    save_file(weights, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(json.dumps(config))
    return weights


@pytest.mark.parametrize("kind", ["standard", "jumprelu", "topk", "gated", "oldest"])
def test_sae_latents_follow_their_definition(tiny, pairs, context, tmp_path, kind):
    hook = "blocks.2.hook_resid_pre"
    config = {"architecture": kind, "k": 5, "metadata": {"hook_name": hook}}
    w = sae_folder(tmp_path / "sae", **({"hook_point": hook} if kind == "oldest" else config))
    model, tokens = first_text(tiny(), pairs)
    states = model(tokens, output_hidden_states=True).hidden_states[2][0, 1:]
    product = (states - states.mean(1, keepdim=True) * (kind == "oldest") - w["b_dec"]) @ w["W_enc"]
    if kind == "gated":
        expected = (product + w["b_gate"] > 0) * (product * w["r_mag"].exp() + w["b_mag"]).relu()
    else:
        expected = (product + w["b_enc"]).relu()
    if kind == "jumprelu":
        expected *= expected > w["threshold"]
    if kind == "topk":
        expected *= expected >= expected.topk(5).values[:, -1:]
    subject = called(
        open_subject, ProbeConfig(model=tiny(), sae=tmp_path / "sae", data=pairs), context
    )
    torch.testing.assert_close(subject.pooled(1)[0], expected.mean(0), atol=1e-4, rtol=1e-4)
    assert list(subject.space.widths) == [1] and not subject.space.checks[0].passed


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"hook_name": "blocks.1.attn.hook_z"}, "It reads"),
        ({"hook_name": "blocks.9.hook_mlp_out"}, "has no"),
        ({"hook_name": "blocks.1.hook_mlp_out", "width": 16}, "W_enc of shape"),
        (
            {"hook_name": "blocks.1.hook_mlp_out", "normalize_activations": "layer_norm"},
            "normalises",
        ),
    ],
)
def test_an_sae_that_does_not_fit_is_refused(tiny, pairs, tmp_path, config, message):
    sae_folder(tmp_path / "sae", **config)
    with pytest.raises(InputError, match=message):
        fits(model=tiny(), sae=tmp_path / "sae", data=pairs)


def test_a_channel_is_the_frontiers_own_projection_beside_random_ones(tiny, pairs, context):
    parent = engine.run(engine.FrontierConfig(model=tiny(), **FRONTIER))
    plain = called(open_subject, ProbeConfig(model=tiny(), data=pairs, site="resid_post"), context)
    saved = stored_run(parent, "frontier").artifact("calibration")
    basis = torch.linalg.eigh(saved["fisher.1"]).eigenvectors[:, -2:]
    centred = plain.pooled(1) - saved["center.1"]
    behavior, labels = centred @ basis @ basis.T, plain.examples.members[1]
    tables = fits(frontier=parent, data=pairs, channel="identity", channel_k=2)
    dense = tables["probe_channels"].groupby("subspace")["roc_auc"]
    assert dense.size().to_dict() == {"behavior": 1, "full": 1, "identity": 1, "random": 3}
    alone = engine.fit_sparse_probe(behavior, labels, 32, **AS_A_RUN)
    assert dense.mean()["behavior"] == pytest.approx(alone.metrics.roc_auc)
    expected = engine.fit_sparse_probe(
        centred - behavior, labels, 2, **AS_A_RUN
    ).coefficients.tolist()
    assert tables["probe_features"].query("k == 2")["coefficient"].tolist() == pytest.approx(
        expected, rel=1e-3
    )
    space = called(
        open_subject, ProbeConfig(frontier=parent, data=pairs, channel_k=8), context
    ).space
    [moves] = space.writes(1, chosen := torch.tensor([3, 9])).values()
    moved = space.released(
        saved["center.1"].float() + moves, 1
    )  # An ablation stays in the channel.
    torch.testing.assert_close((moved, moved[:, chosen]), (moves, torch.eye(2)), atol=1e-4, rtol=0)
    with pytest.raises(InputError, match="only at layer 1"):
        fits(frontier=parent, data=pairs, channel_k=2, layers=[0])
