"""What a notebook brings with it: training loops, Boolean labels and chains of runs."""

import numpy as np
import pandas as pd
import pytest
import torch

import engine
from tests.tiny import reference

QUICK = {"n_random_subsets": 0, "n_label_shuffles": 0, "n_splits": 0, "ks": [4], "layers": [1]}
TEXTS = ["abc def gab", "1234 56 0123 45"]


@pytest.mark.parametrize("kind", [bool, int])
def test_yes_and_no_labels_score_yes_even_where_no_is_the_rarer(tiny, pairs, kind):
    frame = pd.read_csv(pairs)[1:]
    frame["label"] = (frame["label"] == "digits").astype(kind)
    run = engine.probe(tiny(), frame, **QUICK)
    assert set(run.tables["probe_fits"]["label"]) <= {"0", "false"}
    letters, digits = run.probe().score(TEXTS)
    assert letters < 0.5 < digits
    asked = engine.probe(tiny(), frame, positive_label=kind(0), **QUICK)
    np.testing.assert_allclose(asked.probe().score(TEXTS), [1 - letters, 1 - digits])


def test_a_loaded_model_follows_up_on_a_run_that_supplies_its_name(tiny, pairs):
    model, tokenizer = reference(tiny())
    loaded = {"model": model, "tokenizer": tokenizer}
    frontier = engine.frontier(**loaded, ks=[4], n_calibration=64, n_evaluation=4, n_prefixes=1)
    inversion = engine.run(engine.InvertConfig(frontier=frontier.id, prompt="abc"), **loaded)
    assert engine.load(inversion).config["model"] == frontier.config["model"]
    run = engine.probe(**loaded, data=pairs, frontier=frontier, channel_k=4, **QUICK)
    letters, digits = run.probe("digits").score(TEXTS)
    assert letters < digits
    assert "tensor" not in repr(frontier.release(noise=1))


def test_the_callers_autocast_changes_no_number(tiny, pairs, tmp_path, monkeypatch):
    def numbers():
        probe = engine.probe(tiny(), pairs, **QUICK).probe()
        return probe.weight, probe.score(TEXTS), engine.activations(tiny(), TEXTS)

    with torch.autocast("cpu"):
        inside = numbers()
        assert torch.is_autocast_enabled("cpu")
    monkeypatch.setenv("LAYERSCOPE_HOME", str(tmp_path / "uncached"))
    for found, expected in zip(inside, numbers(), strict=True):
        np.testing.assert_array_equal(found, expected)


def test_a_lens_is_trained_inside_the_callers_inference_mode(tiny):
    sizes = {"train_tokens": 512, "eval_tokens": 128, "window": 16}
    with torch.inference_mode():
        inside = engine.lens(tiny(), **sizes).lens
    torch.testing.assert_close(inside.weight, engine.lens(tiny(), **sizes).lens.weight)


def test_a_failed_call_leaves_no_copy_of_its_data_unless_a_run_uses_it(tiny, pairs, home):
    frame = pd.read_csv(pairs)
    kept = engine.probe(tiny(), frame, **QUICK).config["data"]
    for data in (frame, frame[2:]):
        with pytest.raises(engine.InputError, match="no layer 99"):
            engine.probe(tiny(), data, layers=[99])
    with pytest.raises(engine.InputError, match="too few"):
        engine.lens(tiny(), TEXTS)
    assert list(map(str, (home / "uploads").glob("*/*"))) == [kept]


def test_a_lens_on_a_model_in_bfloat16_is_not_failed_for_rounding(tiny):
    model, tokenizer = reference(tiny("llama"))
    model.model.norm.weight.data *= 8  # Confident predictions, as a trained model makes.
    sizes = {"train_tokens": 512, "eval_tokens": 128, "window": 16}
    checks = engine.lens(model.bfloat16(), tokenizer=tokenizer, **sizes).tables["checks"]
    check = checks.set_index("name").loc["last_layer_is_final"]
    assert check["passed"] and check["value"] > 1e-3


def test_an_imported_probe_looks_for_its_model_folder_and_not_on_the_hub(
    tiny, pairs, tmp_path, monkeypatch
):
    run = engine.probe(tiny(), pairs, **QUICK)
    expected = run.probe().score(TEXTS)
    engine.export_run(run.id, tmp_path / "run.zip")
    monkeypatch.setenv("LAYERSCOPE_HOME", str(tmp_path / "other"))
    engine.import_runs(tmp_path / "run.zip")
    probe = engine.load(run.id).probe()
    with pytest.raises(engine.InputError, match="no model folder"):
        probe.score(TEXTS)
    np.testing.assert_allclose(probe.score(TEXTS, tiny()), expected)
