import shlex

import pytest
import torch

import engine
from engine import FrontierConfig, InvertConfig
from engine.analyses.privacy import guide, invert
from engine.analyses.privacy.guide import Guide
from engine.cli.main import main
from engine.core.errors import InputError
from engine.store.queries import run_tables
from tests.conftest import called
from tests.real import REAL_MODELS, SMALLEST
from tests.tiny import save_tiny

PROMPT = "Meet at 9, кафе 猫!"


def inverted(context, **settings):
    rank = {"k": 16} if "subspace" in settings else {}
    config = InvertConfig(**{"prompt": PROMPT} | rank | settings)
    outcome = called(invert.run_inversion, config, context)
    assert outcome.checks[0].passed
    return outcome.tables["inversions"].iloc[0], outcome.tables["inversion_tokens"]


@pytest.mark.parametrize("protocol", ["centered", "raw"])
@pytest.mark.parametrize("layer", ["embed", 1, "last"])
@pytest.mark.parametrize("family", ["gpt2", "llama", "bloom"])
def test_clean_states_give_the_prompt(tiny, context, family, layer, protocol):
    summary, tokens = inverted(context, model=tiny(family), layer=layer, protocol=protocol)
    assert (
        summary["exact"] and summary["recovered"] == PROMPT and set(tokens["status"]) == {"exact"}
    )


@pytest.mark.parametrize(
    "release",
    [
        {"subspace": "behavior", "bits": 8},
        {"subspace": "fisher"},
        {"subspace": "identity", "bits": 6},
        {"subspace": "random", "noise": 0.02},
        {"noise": 0.05, "noise_shape": "fisher"},
    ],
)
def test_mild_releases_still_give_the_prompt(tiny, context, release):
    assert inverted(context, model=tiny(), **release)[0]["exact"]


@pytest.mark.parametrize(
    "release",
    [{"subspace": "identity", "k": 32}, {"subspace": "pca", "k": 1, "bits": 2}, {"noise": 20}],
)
def test_a_release_that_hides_the_token_is_never_called_exact(tiny, context, release):
    summary, tokens = inverted(context, model=tiny(), **release)
    assert not summary["exact"] and tokens["status"][0] == "ambiguous"
    assert "exact" not in set(tokens["status"])


def test_a_match_after_a_guess_is_not_called_exact(tiny, context):
    prompt = "The meeting is at noon, behind the old library."
    exact = inverted(context, model=tiny(), layer=2, bits=2, prompt=prompt)[1]["status"] == "exact"
    assert exact.is_monotonic_decreasing and not exact.all()


def test_a_useless_guide_falls_back_on_the_whole_vocabulary(tiny, context, monkeypatch):
    monkeypatch.setattr(Guide, "scores", lambda self, _: torch.arange(len(self.embeddings)).float())
    summary, tokens = inverted(context, model=tiny())
    assert summary["exact"] and tokens["candidates"].max() == 300


def test_states_that_no_prompt_gives_are_reported_as_failed(tiny, context, monkeypatch):
    recover = invert.Search.recover
    monkeypatch.setattr(
        invert.Search, "recover", lambda s, states, start: recover(s, 2 * states, start)
    )
    assert set(inverted(context, model=tiny())[1]["status"]) == {"failed"}


def test_a_frontier_lends_its_release_only_while_its_model_is_unchanged(tmp_path, capsys):
    model = save_tiny(tmp_path / "model")
    parent = engine.run(FrontierConfig(model=model, ks=[16], n_calibration=64, n_prefixes=1))
    arguments = [
        "invert",
        "--frontier",
        parent,
        "--prompt",
        PROMPT,
        "--subspace",
        "pca",
        "--k",
        "16",
    ]
    main(arguments)
    assert f"Recovered: {PROMPT}" in capsys.readouterr().out
    with pytest.raises(InputError, match="not calibrated at layer 0"):
        engine.run(InvertConfig(frontier=parent, prompt=PROMPT, layer=0))
    save_tiny(model, seed=1)
    with pytest.raises(SystemExit, match="have changed"):
        main(arguments)


@pytest.mark.parametrize(
    "flags",
    ["--model gpt2", "--k 8", "--protocol raw", "--corpus sentiment", "--noise-shape fisher"],
)
def test_a_flag_that_would_be_ignored_is_refused(tiny, shared_run, flags):
    parent = shared_run(FrontierConfig(model=tiny(), ks=[4], n_calibration=16, n_prefixes=1))
    with pytest.raises(SystemExit, match=flags.split()[0]):
        main(["invert", "--frontier", parent, "--prompt", "Hi", *flags.split()])


def test_a_follow_up_has_its_parents_dtype_and_full_id_and_its_command_repeats_it(tiny):
    sizes = {"ks": [4], "n_calibration": 16, "n_prefixes": 1}
    parent = engine.run(FrontierConfig(model=tiny(), dtype="bfloat16", **sizes))
    first = engine.run(InvertConfig(frontier=parent[:11], prompt="Hi", subspace="pca", bits=8))
    [command] = engine.query("SELECT command FROM runs WHERE run_id = ?", [first])["command"]
    assert parent in command and "--model" not in command
    main(shlex.split(command)[1:])
    runs = engine.query("FROM runs WHERE parent_id = ?", [parent])
    assert len(runs) == 2 and runs["config"].nunique() == 1
    assert set(runs["dtype"]) == {"bfloat16"} and set(runs["model"]) == {tiny()}


@pytest.mark.parametrize("model", REAL_MODELS)
def test_real_models_give_the_prompt(model, monkeypatch):
    monkeypatch.setattr(guide, "WINDOWS_PER_WIDTH", 0)
    run_id = engine.run(InvertConfig(model=model, layer=2, prompt=PROMPT))
    assert run_tables(run_id, "invert")["inversions"]["exact"].item()


def test_a_frontier_on_a_real_model_passes_its_checks_at_the_last_layer():
    sizes = {"n_calibration": 64, "n_evaluation": 2, "n_prefixes": 1, "ks": [32], "noise": ()}
    config = FrontierConfig(model=SMALLEST, layers="last", subspaces="behavior", **sizes)
    tables = run_tables(engine.run(config), "frontier")
    assert (
        tables["checks"]["passed"].all() and tables["frontier_data"]["vocabulary"].item() == 50_277
    )
