"""Transcoder runs on language models, against plain Transformers."""

import os
import subprocess
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
import torch
import yaml
from safetensors.torch import load_file, save_file
from torch.nn.functional import cross_entropy, kl_div

import engine
from engine.activations import sweep
from engine.activations.windows import Windows
from engine.analyses.transcoder import codes as support
from engine.analyses.transcoder.states import mlp_states
from engine.analyses.transcoder.text import clt_text
from engine.cli.main import main
from engine.core.errors import InputError
from engine.core.sizing import Sizing
from engine.store.queries import run_tables
from engine.text.corpus import read_corpus
from tests.engine.transcoder.conftest import (
    SMALL,
    dense_codes,
    dense_writes,
    opened,
    plain_pass,
    random_clt,
    trained,
    weights_of,
)
from tests.real import SMALLEST
from tests.tiny import FAMILIES, N_TOKENS, reference, save_tiny

PEER = os.environ.get("CIRCUIT_TRACER_PYTHON")


def saved(clt, folder, hook="mlp.hook_in", **config):
    folder.mkdir()
    tensors = clt.tensors()
    for layer in range(clt.n_layers):
        for names in (["W_enc", "b_enc", "b_dec", "threshold"], ["W_dec"]):
            part = {f"{name}_{layer}": tensors[f"{name}_{layer}"] for name in names}
            save_file(part, folder / f"{names[0]}_{layer}.safetensors")
    hooks = {"feature_input_hook": hook, "feature_output_hook": "hook_mlp_out"}
    config = {"model_kind": "cross_layer_transcoder"} | hooks | config
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def held_out(folder, context, **changes):
    config, model = engine.CltConfig(model=folder, **SMALL | changes), opened(folder)
    text = clt_text(Sizing(config), model, read_corpus("english"), model.shape(context.cache))
    return model.with_bos(text.held_out[0].tokens)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_checks_pass_on_every_family(tiny, family):
    _, tables = trained(tiny(family))
    assert tables["checks"]["passed"].all() and len(tables["checks"]) >= 3
    assert len(tables["clt_features"]) == 3 * 48


def test_a_real_parallel_block_model_is_trained_and_traced():
    sizes = {"features": 256, "active": 48, "train_tokens": 4096, "n_prefixes": 0}
    run_id, tables = trained(SMALLEST, **sizes)
    checks = tables["checks"].set_index("name")["passed"]
    assert checks["beats_the_mean"] and checks["sparsity_as_set"]
    graph = run_tables(engine.run(engine.GraphConfig(clt=run_id, prompt="One, two,")), "graph")
    assert graph["checks"]["value"].item() < 1e-3 and 0 < graph["graphs"]["replacement"].item() < 1


def test_error_scores_and_replacements_match_plain_transformers(tiny, context, tmp_path):
    clt, (model, _) = random_clt(), reference(tiny())
    clt.thresholds[0, 0], clt.thresholds[0, 1] = 99, 2.7  # One never fires, one hardly.
    for decoder in clt.decoders:
        decoder[2:6] = 0.3  # Layer norms do not see a shift of every coordinate.
    sizes = {"eval_tokens": 256, "intervention_tokens": 256}
    _, tables = trained(tiny(), checkpoint=saved(clt, tmp_path / "clt"), threshold=1e-4, **sizes)
    windows = held_out(tiny(), context, **sizes)
    tokens, targets = windows[:, :-1], windows[:, 2:]
    logits, inputs, outputs = plain_pass(model, tokens)
    inputs, outputs = (x[:, :, 1:].flatten(1, 2) for x in (inputs, outputs))
    codes = dense_codes(clt, inputs)

    def changed(writes):
        shift = torch.nn.functional.pad(writes.unflatten(1, targets.shape), (0, 0, 1, 0))
        return plain_pass(model, tokens, lambda n, _, output: output + shift[n])[0]

    def kl(other):
        p, q = (x[:, 1:].flatten(0, 1).log_softmax(-1) for x in (logits, other))
        return float(kl_div(q, p, log_target=True, reduction="batchmean"))

    missed = dense_writes(clt, codes) + clt.decoder_bias[:, None] - outputs
    nmse = missed.square().sum((1, 2)) / (outputs.var(1, correction=0).sum(1) * 256)
    assert tables["clt_layers"]["nmse"].tolist() == pytest.approx(nmse.tolist(), rel=1e-3)

    kept = torch.zeros_like(codes, requires_grad=True)
    shifted = changed(dense_writes(clt, kept * codes))[:, 1:].flatten(0, 1)
    cross_entropy(shifted, targets.flatten(), reduction="sum").backward()
    counts = codes.count_nonzero(1).flatten()
    features = tables["clt_features"].sort_values(["layer", "feature"])
    expected = (kept.grad.abs().sum(1).flatten() / counts).tolist()
    assert features["fire_count"].tolist() == counts.tolist()
    assert features["score"].tolist() == pytest.approx(expected, rel=1e-2, abs=1e-5, nan_ok=True)
    assert 0 < counts[1] < 10 and features["class"].tolist()[:2] == ["dead", "unmeasured"]
    measured = features[features["fire_count"] >= 10]
    silent = measured["feature"].between(2, 5)
    assert silent.sum() >= 5 and (measured["class"] == "scaffold").equals(silent)

    ablations = tables["clt_ablations"].set_index(["ablated", "whole"])
    backbone = torch.tensor((features["class"] == "backbone").to_numpy()).view(3, 1, 20)
    real = kl(changed(-dense_writes(clt, codes * backbone)))
    assert ablations.at[("backbone", True), "kl"] == pytest.approx(real, rel=1e-2)
    assert ablations.at[("scaffold", True), "kl"] < 1e-5
    assert ablations.xs(False, level="whole")["features"].tolist() == [silent.sum()] * 3

    def replace(layer, seen, output):
        rows = torch.stack(seen)[:, :, 1:].flatten(1, 2)
        rebuilt = dense_writes(clt, dense_codes(clt, rows))[layer] + clt.decoder_bias[layer]
        return torch.cat([output[:, :1], rebuilt.view(*targets.shape, -1)], dim=1)

    costs = tables["clt_replacements"].fillna({"layer": -1}).set_index(["layer", "replacement"])
    only_second = torch.tensor([0, 1, 0])[:, None, None]
    assert costs["kl"][[(1, "clt"), (1, "mean"), (-1, "clt")]].tolist() == pytest.approx(
        [
            kl(changed(missed * only_second)),
            kl(changed((outputs.mean(1, keepdim=True) - outputs) * only_second)),
            kl(plain_pass(model, tokens, replace)[0]),
        ],
        rel=1e-2,
    )

    portrait = engine.query("FROM clt_portraits WHERE layer = 1 AND feature = 9").iloc[-1]
    places = portrait["windows"] * 16 + portrait["positions"]
    assert places.tolist() == codes[1, :, 9].topk(4).indices.tolist()
    write = clt.decoders[1][9].sum(0)
    direct = model.lm_head.weight[:N_TOKENS] @ (
        (write - write.mean()) * model.transformer.ln_f.weight
    )
    for column, sign in (("promotes", 1), ("suppresses", -1)):
        best = (sign * direct).topk(4).indices.tolist()
        assert list(portrait[column]) == list(map(opened(tiny()).token_label, best))


def test_margins_and_pairwise_distances_equal_brute_force(tiny, context, monkeypatch):
    monkeypatch.setattr(sweep, "PER_ROW", 16)  # Many chunks, so that later ones are pruned.
    monkeypatch.setattr(opened(tiny()), "batch_tokens", 30)
    clt, model, (plain, _) = random_clt(threshold=1.5), opened(tiny()), reference(tiny())
    tokens = (
        torch.randperm(N_TOKENS - 1, generator=torch.Generator().manual_seed(0))[:35].view(5, 7) + 1
    )
    tokens[1, :3] = tokens[0, :3]  # Three prompts that are in two windows count once.
    text = Windows(tokens, torch.arange(5))
    codes = clt.codes(mlp_states(model, tokens[:, :-1], "mlp_in")[0][:2])
    tables, medians = support.code_tables(model, codes, text, 99, 0)
    rows = dense_codes(clt, plain_pass(plain, model.with_bos(tokens))[1][:2, :, 1:-1].flatten(1, 2))
    own = torch.cat([rows[1, :6], rows[1, 9:]])
    pairs = pd.DataFrame(
        (int(((a != 0) != (b != 0)).sum()), float((a - b).norm())) for a, b in combinations(own, 2)
    )
    counts = (own != 0).unique(dim=0, return_counts=True)[1]
    summary = tables["clt_codes"].iloc[0]
    assert (summary["positions"], summary["unique_positions"]) == (27, int((counts == 1).sum()))
    assert len(tables["clt_collisions"].query("scope == 'layer'")) == counts[counts > 1].sum() > 0
    assert summary["spearman"] == pytest.approx(pairs.rank().corr().iloc[0, 1], abs=1e-3)
    assert medians[1:3] == pytest.approx(pairs.median().tolist(), rel=1e-4)

    first = Windows(tokens[:1], text.documents[:1])
    found = support.margin_tables(model, clt, first, 1, medians, "key", context)
    batch = model.with_bos(tokens[:1]).repeat(N_TOKENS, 1)
    batch[:, -1], true = torch.arange(N_TOKENS), int(tokens[0, -1])
    rows = dense_codes(clt, plain_pass(plain, batch)[1][:2, :, -1])
    hidden = plain(batch, output_hidden_states=True).hidden_states[2][:, -1]
    stack = rows.transpose(0, 1).flatten(1)
    spaces = [(hidden, 2), (rows[1] != 0, 1), (rows[1], 2), (stack != 0, 1), (stack, 2)]
    expected = [
        float((x.float() - x[true].float()).norm(p, dim=1).kthvalue(2).values) for x, p in spaces
    ]
    assert found["clt_margins"]["margin_median"].tolist() == pytest.approx(expected, abs=1e-3)


def test_an_export_imports_with_the_same_results_but_not_on_other_weights(tiny, tiny_clt, tmp_path):
    run_id, tables = tiny_clt, run_tables(tiny_clt, "clt")
    main(["export-clt", run_id, str(tmp_path / "clt")])
    again, imported = trained(tiny(), checkpoint=tmp_path / "clt")
    for name in ("clt_layers", "clt_features", "clt_margins"):
        found, expected = (run[name].drop(columns="run_id") for run in (imported, tables))
        pd.testing.assert_frame_equal(found, expected, rtol=1e-6, atol=1e-6)
    torch.testing.assert_close(weights_of(again).tensors(), weights_of(run_id).tensors())
    with pytest.raises(InputError, match="other weights"):
        trained(save_tiny(tmp_path / "other", seed=1), checkpoint=tmp_path / "clt")
    with pytest.raises(SystemExit, match="not empty"):
        main(["export-clt", run_id, str(tmp_path / "clt")])


@pytest.mark.parametrize("hook", ["hook_resid_mid", "ln2.hook_normalized"])
def test_other_input_hooks_are_read_and_traced(tiny, tmp_path, context, hook):
    clt, (model, _) = random_clt(), reference(tiny())
    run_id, tables = trained(tiny(), checkpoint=saved(clt, tmp_path / "clt", hook))
    seen = []
    model.transformer.h[0].ln_2.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model(held_out(tiny(), context)[:, :-1])
    rows = seen[0][:, 1:].flatten(0, 1)
    rows = torch.layer_norm(rows, [32]) if "normalized" in hook else rows
    active = dense_codes(clt, rows[None]).count_nonzero() / len(rows)
    assert tables["clt_layers"]["active"][0] == pytest.approx(float(active), rel=1e-2)
    assert engine.run(engine.GraphConfig(clt=run_id, prompt="good food"))


@pytest.mark.parametrize(
    ("family", "clt", "config", "message"),
    [
        ("gpt_neox", {}, {"hook": "hook_resid_mid"}, "this model has mlp.hook_in"),
        ("gpt2", {"depth": 2}, {}, "2 layers"),
        ("gpt2", {"width": 16}, {}, r"W_enc_0 of shape \[20, 32\]"),
        ("gpt2", {}, {"model_kind": "transcoder_set"}, "model_kind"),
    ],
)
def test_a_checkpoint_that_does_not_fit_is_refused(tiny, tmp_path, family, clt, config, message):
    with pytest.raises(InputError, match=message):
        trained(tiny(family), checkpoint=saved(random_clt(**clt), tmp_path / "clt", **config))


def test_a_checkpoint_without_thresholds_is_a_relu_and_a_damaged_one_is_named(tiny, tmp_path):
    folder = saved(random_clt(), tmp_path / "clt")
    for path in folder.glob("W_enc*"):
        save_file({k: v.bfloat16() for k, v in load_file(path).items() if "thr" not in k}, path)
    assert not weights_of(trained(tiny(), checkpoint=folder)[0]).thresholds.any()
    (folder / "W_dec_1.safetensors").write_bytes(b"cut short")
    with pytest.raises(InputError, match="not in circuit-tracer's layout"):
        trained(tiny(), checkpoint=folder)


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"active": 2}, "active"),
        ({"code_layer": 3}, "code_layer"),
        ({"train_tokens": 10**8}, "corpus"),
    ],
)
def test_settings_that_cannot_work_are_named(tiny, changes, field):
    with pytest.raises(InputError) as caught:
        trained(tiny(), **changes)
    assert caught.value.field == field


@pytest.mark.skipif(not PEER, reason="needs CIRCUIT_TRACER_PYTHON, a Python with circuit-tracer")
@pytest.mark.long
def test_circuit_tracer_loads_ours_and_gives_the_same_activations_and_graph(tmp_path):
    run_id, _ = trained("gpt2", features=256, active=48, n_prefixes=0)
    folder, model, prompt = tmp_path / "clt", opened("gpt2"), "The capital of France is"
    main(["export-clt", run_id, str(folder)])
    tokens = torch.tensor([model.encode_prompt(prompt, 9)])
    torch.save(model.with_bos(tokens)[0], folder / "tokens.pt")
    subprocess.run([PEER, Path(__file__).with_name("peer.py"), "gpt2", folder], check=True)
    activations, scores, kept = torch.load(folder / "theirs.pt")
    ours = dense_codes(weights_of(run_id), mlp_states(model, tokens, "mlp_in")[0])
    torch.testing.assert_close(ours, activations[:, 1:], atol=1e-3, rtol=1e-3)
    graph = run_tables(engine.run(engine.GraphConfig(clt=run_id, prompt=prompt)), "graph")
    own = graph["graphs"].iloc[0][["replacement", "completeness"]].tolist()
    assert own == pytest.approx(list(scores), abs=1e-3) and len(graph["graph_nodes"]) == kept
