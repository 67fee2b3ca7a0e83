"""Lens runs, trajectories and checkpoints on language models."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import torch

import engine
from engine import LensConfig, TrajectoryConfig
from engine.analyses.lens import states
from engine.cli.main import main
from engine.core.errors import InputError
from engine.model.opening import open_model
from engine.store.queries import run_tables, stored_run
from tests.real import REAL_MODELS
from tests.tiny import BOS, FAMILIES, reference, save_tiny

SMALL = {"train_tokens": 4096, "eval_tokens": 512, "window": 30}
PEER = os.environ.get("TUNED_LENS_PYTHON")


def fitted(model, **changes):
    run_id = engine.run(LensConfig(model=model, **SMALL | changes))
    return run_id, run_tables(run_id, "lens")


def kl_of(tables, lens):
    return tables["lens_layers"].query("lens == @lens").set_index("layer")["kl"]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_checks_pass_on_every_family(tiny, family):
    _, tables = fitted(tiny(family))
    assert tables["checks"]["passed"].tolist() == [True] * 3
    tuned, logit = kl_of(tables, "tuned"), kl_of(tables, "logit")
    assert tuned.index.tolist() == [-1, 0, 1, 2] and tuned[2] == logit[2] < 1e-6


@pytest.mark.parametrize("model", REAL_MODELS)
def test_the_checks_pass_on_real_models(model):
    run_id, tables = fitted(model, eval_tokens=64, train_tokens=2048, epochs=0.25)
    assert tables["checks"]["passed"].all()
    followed = engine.run(TrajectoryConfig(lens=run_id, prompt="a 猫\n b"))
    shown = "".join(
        run_tables(followed, "trajectory")["trajectory_tokens"].query("lens == 'tuned'")["token"]
    )
    assert shown == r"a␣\xe7\x8c\xab\n␣b"


def test_a_run_repeats_exactly_with_or_without_cached_states(tiny, monkeypatch):
    before, seed = open_model(tiny(), None, LensConfig()).signature, torch.get_rng_state()
    first, second = (fitted(tiny())[1]["lens_layers"].drop(columns="run_id") for _ in range(2))
    monkeypatch.setattr(states, "CACHED_BYTES", 0)
    assert first.equals(second) and first.equals(
        fitted(tiny())[1]["lens_layers"].drop(columns="run_id")
    )
    model = open_model(tiny(), None, LensConfig())
    del model._sample_logits
    assert torch.equal(model.signature, before) and torch.equal(seed, torch.get_rng_state())


def test_the_head_takes_its_norm_statistics_from_the_state(tiny):
    head = open_model(tiny(), None, LensConfig()).head
    state = torch.randn(5, 32, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(head(state), head(10 * state), atol=1e-3, rtol=0)


def test_a_head_that_does_not_give_the_models_output_is_refused(tmp_path):
    folder = save_tiny(tmp_path / "model", "opt", word_embed_proj_dim=16)
    with pytest.raises(InputError, match="cannot be decoded"):
        fitted(folder)


def test_the_toy_model_needs_no_download_and_prints_its_report(capsys):
    main(["lens", "--model", "toy"])
    printed = capsys.readouterr().out
    assert printed.count("PASS") == 3 and "|...." in printed and "untrained" in printed
    assert float(printed.split("right on ")[1].split("%")[0]) > 85


def test_a_trajectory_equals_plain_transformers(tiny):
    run_id, _ = fitted(tiny())
    prompt = "The food was not good"
    tables = run_tables(
        engine.run(TrajectoryConfig(lens=run_id[:9], prompt=BOS + prompt)), "trajectory"
    )
    model, tokenizer = reference(tiny())
    ids = torch.tensor([[0, *tokenizer.encode(prompt)]])
    output, lens = (
        model(ids, output_hidden_states=True),
        stored_run(run_id, "lens").artifact("lens"),
    )
    final = output.logits[0, 1:].log_softmax(-1)
    for name in ("logit", "tuned"):
        tops = []
        for index, state in enumerate(output.hidden_states[:-1]):
            state = (
                state @ lens["weight"][index].T + lens["bias"][index] if name == "tuned" else state
            )
            log_q = model.lm_head(model.transformer.ln_f(state))[0, 1:].log_softmax(-1)
            cells = tables["trajectory_cells"].query(f"lens == '{name}' and layer == {index - 1}")
            order = log_q.argsort(descending=True).tolist()
            tops.append(log_q.argmax(-1))
            assert cells["top_token_id"].tolist() == tops[-1].tolist()
            assert cells["rank"].dropna().tolist() == [
                o.index(t) + 1 for o, t in zip(order, ids[0, 2:], strict=False)
            ]
            assert cells["kl"].tolist() == pytest.approx(
                (final.exp() * (final - log_q)).sum(-1), abs=1e-4
            )
            assert cells["probability"].tolist() == pytest.approx(log_q.exp().amax(-1), abs=1e-4)
        stays = (torch.stack(tops) == final.argmax(-1)).flip(0).cumprod(0).sum(0)
        settles = tables["trajectory_tokens"].query(f"lens == '{name}'")["settles"]
        assert settles.tolist() == (2 - stays).tolist()
    with pytest.raises(InputError, match="must have 1 to 127"):
        engine.run(TrajectoryConfig(lens=run_id, prompt="word " * 200))
    main(["delete", run_id])
    assert engine.query("FROM runs WHERE NOT example").empty


def test_a_checkpoint_comes_back_the_same_and_only_for_its_weights(tmp_path):
    model, folder = save_tiny(tmp_path / "model"), tmp_path / "lens"
    run_id, tables = fitted(model)
    main(["export-lens", run_id, str(folder)])
    with pytest.raises(SystemExit, match="not empty"):
        main(["export-lens", run_id, str(folder)])
    copy = save_tiny(tmp_path / "copy")
    imported = fitted(copy, checkpoint=folder)[1]
    assert kl_of(imported, "tuned").tolist() == pytest.approx(
        kl_of(tables, "tuned").tolist(), abs=1e-5
    )

    save_tiny(model, seed=1)
    with pytest.raises(InputError, match="other weights"):
        engine.run(TrajectoryConfig(lens=run_id, prompt="Hello"))
    with pytest.raises(InputError, match="other weights"):
        fitted(model, checkpoint=folder)
    (folder / "signature.json").unlink()  # Leaves the hash that tuned-lens writes,
    assert fitted(copy, checkpoint=folder)[1]["checks"]["passed"].all()
    with pytest.raises(InputError, match="other weights"):
        fitted(model, checkpoint=folder)
    config = json.loads((folder / "config.json").read_text()) | {"unembed_hash": None}
    (folder / "config.json").write_text(json.dumps(config))  # and then only the name.
    with pytest.raises(InputError, match="other weights"):
        fitted(copy, checkpoint=folder)


def test_no_pickle_is_executed(tiny, tmp_path):
    class Payload:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    main(["export-lens", fitted(tiny())[0], str(tmp_path / "lens")])
    torch.save({"0.weight": Payload()}, tmp_path / "lens" / "params.pt")
    with pytest.raises(InputError, match="more than tensors"):
        fitted(tiny(), checkpoint=tmp_path / "lens")
    assert not (tmp_path / "ran").exists()


@pytest.mark.skipif(not PEER, reason="needs TUNED_LENS_PYTHON, a Python with tuned-lens installed")
@pytest.mark.parametrize("name", ["gpt2", "EleutherAI/pythia-70m"])
@pytest.mark.long
def test_the_tuned_lens_package_loads_ours_and_gives_the_same_logits(name, tmp_path):
    run_id, _ = fitted(name, eval_tokens=64, train_tokens=2048, epochs=0)
    main(["export-lens", run_id, str(tmp_path / "lens")])
    model, tokens = open_model(name, None, LensConfig()), torch.arange(300, 306)[None]
    torch.save(model.with_bos(tokens), tmp_path / "tokens.pt")
    command = [
        PEER,
        "benchmarks/tuned_lens_peer.py",
        "logits",
        name,
        tmp_path / "tokens.pt",
        tmp_path / "lens",
    ]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "hash does not match" not in result.stderr and "Ignoring" not in result.stderr
    theirs, lens = (
        torch.load(tmp_path / "lens" / "logits.pt")[:, 0, 1:],
        stored_run(run_id, "lens").artifact("lens"),
    )
    hidden = states.residual_states(model, tokens)
    ours = model.head(hidden @ lens["weight"].mT + lens["bias"][:, None])[:-1]
    torch.testing.assert_close(ours.log_softmax(-1), theirs.log_softmax(-1), atol=0.02, rtol=0)
