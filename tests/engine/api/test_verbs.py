"""The Python verbs: loaded models and data in memory go in, and a Run comes out."""

import inspect
import subprocess
import sys

import datasets
import numpy as np
import pandas as pd
import pytest
import torch

import engine
from engine import keywords
from engine.cli.main import main
from tests.tiny import reference

QUICK = {"n_random_subsets": 2, "n_label_shuffles": 2, "n_splits": 0, "ks": [1, 4], "layers": [1]}
LENS = {"train_tokens": 512, "eval_tokens": 128, "window": 16}
TEXTS = ["abc def", "1234 56 0123 45", "a"]


def trainable(folder):
    model, tokenizer = reference(folder)
    return model.requires_grad_(True).train(), tokenizer


def train_one_step(model):
    ids = torch.arange(1, 20)[None]
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.5).step()


def test_every_kind_of_data_and_model_gives_the_run_of_a_file_and_a_folder(tiny, pairs):
    frame, (model, tokenizer) = pd.read_csv(pairs), trainable(tiny())
    expected = engine.probe(model=tiny(), data=pairs, **QUICK).tables["probe_fits"]
    for data in (
        {"data": frame},
        {"data": datasets.Dataset.from_pandas(frame)},
        {"data": frame["text"].tolist(), "labels": frame["label"].tolist()},
    ):
        run = engine.probe(model=model, tokenizer=tokenizer, **data, **QUICK)
        np.testing.assert_allclose(run.tables["probe_fits"]["roc_auc"], expected["roc_auc"])
    assert run.id in str(run) and "PASS" in str(run) and str(engine.load(run.id[:12])) == str(run)
    stored = engine.query("SELECT model FROM runs WHERE run_id = ?", [run.id])["model"].item()
    assert stored.endswith("(loaded)") and model.training
    train_one_step(model)


def test_an_array_is_probed_and_its_probe_scores_rows():
    X, y = np.random.default_rng(0).normal(size=(80, 6)), np.arange(80) % 2
    X[:, 3] += 12 * y
    probe = engine.probe(data=X, labels=y).probe(k=1)
    assert probe.features.tolist() == [3] and ((probe.score(X) > 0.5) == y).all()
    with pytest.raises(engine.InputError, match="rows"):
        probe.score(TEXTS)


def test_a_training_step_never_hits_the_cache_and_stops_the_old_probe(tiny, pairs):
    model, tokenizer = trainable(tiny())
    before = engine.probe(model=model, tokenizer=tokenizer, data=pairs, **QUICK)
    train_one_step(model)
    after = engine.probe(model=model, tokenizer=tokenizer, data=pairs, **QUICK)
    first, second = (run.tables["probe_features"]["mean"] for run in (before, after))
    assert not np.allclose(first, second)
    with pytest.raises(engine.InputError, match="other weights"):
        before.probe().score(TEXTS)


def test_a_follow_up_of_a_loaded_model_asks_for_it_and_takes_only_that(tiny):
    model, tokenizer = trainable(tiny())
    corpus = pd.read_json(engine.paths.BUNDLED / "corpus" / "english.jsonl", lines=True)[:60]
    lens = engine.lens(model=model, tokenizer=tokenizer, corpus=corpus["text"].tolist(), **LENS)
    config = engine.TrajectoryConfig(lens=lens.id, prompt="good food")
    with pytest.raises(SystemExit, match="model=m, tokenizer=t"):
        main(["trajectory", "--lens", lens.id, "--prompt", "good"])
    cells = engine.load(engine.run(config, model=model, tokenizer=tokenizer)).tables
    assert set(cells["trajectory_cells"]["lens"]) == {"logit", "tuned"}
    train_one_step(model)
    with pytest.raises(engine.InputError, match="trained since"):
        engine.run(config, model=model, tokenizer=tokenizer)


@pytest.mark.parametrize(
    ("given", "field"),
    [
        ({"layer": 1}, "layer"),
        ({"tokenizer": object()}, "tokenizer"),
        ({"labels": [0, 1]}, "labels"),
        ({"data": np.zeros((4, 2)), "labels": [0, 0, 1, 1], "model": "gpt2"}, "model"),
    ],
)
def test_a_keyword_that_would_be_ignored_is_named(given, field):
    with pytest.raises(engine.InputError) as caught:
        engine.probe(**given)
    assert caught.value.field == field


@pytest.mark.parametrize("pool", ["last", "mean", "max"])
def test_activations_are_those_of_transformers_in_the_order_asked(tiny, home, pool):
    model, tokenizer = reference(tiny("llama"))
    found = engine.activations(model, TEXTS, tokenizer=tokenizer, layers=[1, "embed"], pool=pool)
    for n, text in enumerate(TEXTS):
        hidden = model(torch.tensor([[0, *tokenizer.encode(text)]]), output_hidden_states=True)
        states = torch.cat([hidden.hidden_states[layer] for layer in (2, 0)])[:, 1:]
        expected = {"last": states[:, -1], "mean": states.mean(1), "max": states.amax(1)}[pool]
        torch.testing.assert_close(found[:, n], expected, atol=1e-4, rtol=0)
    assert not home.exists()


@pytest.mark.parametrize("texts", [["x" * 500], ["a", ""], ["a", None], pd.DataFrame({"a": ["b"]})])
def test_activations_refuse_what_they_would_have_to_cut_or_guess(tiny, texts):
    with pytest.raises(engine.InputError):
        engine.activations(tiny(), texts)


@pytest.mark.parametrize("kind", ["probe", "lens", "frontier", "clt"])
def test_a_verb_shows_every_setting_to_editors_and_type_checkers(kind):
    fields = set(getattr(engine, f"{kind.capitalize()}Config").model_fields)
    typed = set(getattr(keywords, f"{kind.capitalize()}Keywords").__annotations__)
    assert typed == fields - {"model", "data", "corpus"}
    assert set(inspect.signature(getattr(engine, kind)).parameters) >= fields | {"tokenizer"}


@pytest.mark.long
def test_a_type_checker_sees_the_public_names(tmp_path):
    lines = ["import engine", *(f"engine.{name}" for name in engine.__all__)]
    lines += [
        "engine.activations('gpt2', ['a']).shape",
        "engine.probe(layers=[3]).probe().score('a')",
    ]
    (tmp_path / "use.py").write_text("\n".join([*lines, "engine.lens(epoch=1)"]))
    command = [sys.executable, "-m", "mypy", str(tmp_path / "use.py")]
    root = engine.paths.BUNDLED.parent
    output = subprocess.run(command, cwd=root, capture_output=True, text=True).stdout
    [error] = [line for line in output.splitlines() if ": error:" in line]
    assert 'Unexpected keyword argument "epoch"' in error
