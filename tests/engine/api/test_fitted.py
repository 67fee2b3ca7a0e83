"""What runs fit: each object gives its run's own numbers, and works with no store."""

import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file, save_file

import engine
from engine.analyses.privacy.study import prepare
from engine.store import queries
from tests.conftest import called, write_pairs
from tests.engine.transcoder.conftest import SMALL, dense_codes, dense_writes, plain_pass
from tests.tiny import reference, save_tiny

QUICK = {"n_random_subsets": 0, "n_label_shuffles": 0, "n_splits": 0, "ks": [1, 4], "layers": [1]}
LENS = {"train_tokens": 1024, "eval_tokens": 128, "window": 16}
FRONTIER = {"ks": [4], "n_calibration": 64, "n_evaluation": 2, "n_prefixes": 1, "bits": [4, 32]}
STATES = torch.randn(3, 5, 32, generator=torch.Generator().manual_seed(0))


def without_weights(run):
    """The run as an earlier release stored it."""
    for path in queries.find_folder(run.id).glob("*.safetensors"):
        path.unlink()
    return engine.load(run.id)


def sae_folder(folder):
    folder.mkdir()
    weight = torch.randn(32, 40, generator=torch.Generator().manual_seed(0))
    tensors = {"W_enc": weight, "W_dec": weight.T.contiguous()}
    tensors |= {"b_enc": torch.zeros(40), "b_dec": torch.ones(32)}
    save_file(tensors, folder / "sae_weights.safetensors")
    (folder / "cfg.json").write_text(
        '{"architecture": "topk", "k": 9, "hook_name": "blocks.1.hook_resid_post"}'
    )
    return folder


@pytest.mark.parametrize("space", ["neurons", "last", "clt", "sae", "channel"])
def test_a_probe_gives_its_training_texts_the_loss_that_the_fit_stored(
    tiny, tiny_clt, pairs, tmp_path, space
):
    """The stored objective depends on every logit, so it is an oracle for the whole reading."""
    settings = {
        "neurons": lambda: {},
        "last": lambda: {"site": "resid_post", "pool": "last", "bos": False, "max_tokens": 9},
        "clt": lambda: {"clt": engine.load(tiny_clt), "pool": "max"},
        "sae": lambda: {"sae": sae_folder(tmp_path / "sae")},
        "channel": lambda: {"frontier": engine.frontier(model=tiny(), **FRONTIER), "channel_k": 8},
    }[space]()
    run = engine.probe(model=tiny(), data=pairs, l2_strength=0.1, **QUICK, **settings)
    rows = pd.read_csv(pairs).iloc[run.tables["probe_data"]["train_lines"].item() - 2]
    fits = run.tables["probe_fits"].set_index("arm")
    run.probe().save(tmp_path / "saved")
    probe = engine.Probe.load(tmp_path / "saved")
    positive, scores = (rows["label"] == probe.label).to_numpy(), probe.score(rows["text"])
    loss = -(np.log(scores[positive]).mean() + np.log(1 - scores[~positive]).mean()) / 2
    penalty = 0.05 * (run.tables["probe_features"].query("k == 4")["coefficient"] ** 2).sum()
    assert loss + penalty == pytest.approx(fits.loc["probe"].iloc[-1]["objective"], rel=1e-4)

    rows = pd.read_csv(pairs).iloc[run.tables["probe_data"]["test_lines"].item() - 2]
    says = run.probe(k="dense").score(rows["text"]) >= 0.5
    assert (says == (rows["label"] == probe.label)).mean() == fits.loc["dense", "accuracy"]


def test_a_probe_is_chosen_by_label_layer_and_k(tiny, pairs, tmp_path):
    run = engine.probe(model=tiny(), data=pairs, **QUICK)
    both = [run.probe(label).score("abc 123") for label in ("Letters", "digits")]
    assert sum(both) == pytest.approx(1)
    for wrong, message in (({"label": "x"}, "only"), ({"layer": 0}, "layer 1"), ({"k": 3}, "1, 4")):
        with pytest.raises(engine.InputError, match=message):
            run.probe(**wrong)
    with pytest.raises(engine.InputError, match="is a probe run"):
        _ = run.lens
    with pytest.raises(engine.InputError, match="Name one of the labels"):
        engine.probe(model=tiny(), data="language", **QUICK).probe()


def test_a_probe_takes_its_model_from_anywhere_but_no_other(tiny, pairs, tmp_path):
    probe = engine.probe(model=tiny(), data=pairs, **QUICK).probe()
    np.testing.assert_allclose(
        probe.score("abc", *reference(tiny())), probe.score("abc"), rtol=1e-4
    )
    with pytest.raises(engine.InputError, match="other weights"):
        probe.score("abc", save_tiny(tmp_path / "other", seed=1))


def test_a_probe_for_tokens_does_not_score_whole_texts(tiny):
    run = engine.probe(model=tiny(), data="code", battery=True, max_examples=2000, **QUICK)
    with pytest.raises(engine.InputError, match="one token"):
        run.probe("digit").score("12")


def test_a_run_without_an_object_says_what_to_run_and_its_follow_ups_still_run(tiny, pairs):
    probe = engine.probe(model=tiny(), data=pairs, **QUICK)
    frontier = engine.frontier(model=tiny(), **FRONTIER)
    config = engine.InvertConfig(frontier=frontier.id, prompt="Hi you", subspace="pca", k=4, bits=4)
    expected = (
        probe.probe().score("abc"),
        engine.load(engine.run(config)).tables["inversion_tokens"],
    )
    probe, frontier = without_weights(probe), without_weights(frontier)
    assert probe.probe().score("abc") == expected[0]
    found = engine.load(engine.run(config)).tables["inversion_tokens"]
    assert found["recovered_id"].equals(expected[1]["recovered_id"])
    with pytest.raises(engine.InputError, match="again with: layerscope probe"):
        probe.probe(k="dense")
    with pytest.raises(engine.InputError, match="again with: layerscope frontier"):
        frontier.release(subspace="pca", k=4)


def test_a_release_costs_what_its_row_says_in_plain_transformers(tiny, context):
    run = engine.frontier(model=tiny(), **FRONTIER)
    ids = called(prepare, engine.FrontierConfig(**run.config), context).evaluation.inputs
    ids, (model, _) = torch.nn.functional.pad(ids, (1, 0)), reference(tiny())
    log_p = model(ids).logits[:, 1:].log_softmax(-1)
    names = ["layer", "subspace", "k", "draw", "bits", "noise", "noise_shape"]
    for _, row in run.tables["frontier_points"].query("noise == 0").iterrows():
        release = run.release(**row[names])

        def hook(module, given, output, release=release):
            output[:, 1:] = release(output[:, 1:])

        with model.transformer.h[release.setting.layer].register_forward_hook(hook):
            log_q = model(ids).logits[:, 1:].log_softmax(-1)
        kl = (log_p.exp() * (log_p - log_q)).sum(-1).mean()
        assert float(kl) == pytest.approx(row["kl"], rel=0.01, abs=1e-5)
    noisy, state = run.release(noise=1), torch.get_rng_state()
    assert not torch.equal(noisy(STATES), noisy(STATES)) and torch.equal(
        state, torch.get_rng_state()
    )
    assert noisy(STATES.bfloat16()).dtype == torch.bfloat16
    with pytest.raises(engine.InputError, match="did not quantise"):
        run.release(subspace="pca", k=5, bits=4)


def test_a_lens_and_a_transcoder_follow_their_definitions(tiny):
    run = engine.lens(model=tiny(), **LENS)
    saved = load_file(queries.find_folder(run.id) / "lens.safetensors")
    expected = STATES @ saved["weight"][0].T + saved["bias"][0]
    torch.testing.assert_close(run.lens(STATES, -1), expected)
    torch.testing.assert_close(run.lens(STATES, 2), STATES)
    with pytest.raises(engine.InputError, match="-1 to 2"):
        run.lens(STATES, 3)
    clt = engine.clt(model=tiny(), **SMALL).transcoder
    inputs = plain_pass(reference(tiny())[0], torch.arange(9)[None])[1]
    codes = dense_codes(clt, inputs[:, 0])
    expected = dense_writes(clt, codes) + clt.decoder_bias[:, None]
    torch.testing.assert_close(clt(inputs)[:, 0], expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(clt.encoder(1)(inputs[1, 0]), codes[1], atol=1e-4, rtol=1e-4)


ELSEWHERE = """
import csv, logging, os, random, sys, warnings
import numpy as np, torch
import engine

def process():
    return (
        dict(os.environ), list(logging.root.handlers), logging.root.level, csv.field_size_limit(),
        random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist(),
        torch.is_grad_enabled(), torch.get_num_threads(), torch.get_default_dtype(),
    )

before, states = process(), torch.load("states.pt")
found = {
    "probe": torch.tensor(engine.Probe.load(".").score(["abc", "123"])),
    "lens": engine.Lens.load(".").to("cpu")(states, 0),
    "release": engine.Release.load(".").to("cpu")(states, torch.Generator().manual_seed(1)),
    "transcoder": engine.Transcoder.load(".").to("cpu")(states),
}
torch.save(found, "found.pt")
assert not os.path.exists(os.environ["LAYERSCOPE_HOME"])
engine.probe(model=sys.argv[1], data=sys.argv[2], layers=[0], n_splits=0)
assert process() == before, [(a, b) for a, b in zip(process(), before) if a != b]
"""


def test_saved_objects_run_in_a_process_with_no_store_and_change_nothing_in_it(
    tiny, tiny_clt, tmp_path
):
    pairs = write_pairs(tmp_path / "pairs.csv")
    probe = engine.probe(model=tiny(), data=pairs, **QUICK).probe(k="dense")
    lens = engine.lens(model=tiny(), **LENS).lens
    release = engine.frontier(model=tiny(), **FRONTIER).release(
        subspace="fisher", k=4, bits=4, noise=1
    )
    transcoder = engine.load(tiny_clt).transcoder
    for fitted in (probe, lens, release, transcoder):
        fitted.save(tmp_path)
    assert probe.to("meta").weight.is_meta and lens.to("meta").weight.is_meta
    assert all(tensor.is_meta for tensor in release.to("meta").tensors().values())
    assert transcoder.to("meta").decoders[0].is_meta
    with pytest.raises(engine.InputError, match="exists already"):
        lens.save(tmp_path)
    torch.save(STATES, tmp_path / "states.pt")
    environment = os.environ | {"LAYERSCOPE_HOME": str(tmp_path / "none")}
    command = [sys.executable, "-c", ELSEWHERE, tiny(), pairs]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    expected = {
        "probe": torch.tensor(probe.score(["abc", "123"])),
        "lens": lens(STATES, 0),
        "release": release(STATES, torch.Generator().manual_seed(1)),
        "transcoder": transcoder(STATES),
    }
    torch.testing.assert_close(torch.load(tmp_path / "found.pt"), expected, atol=1e-5, rtol=1e-4)
