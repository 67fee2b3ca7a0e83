"""The neuron view and the causal check, against plain Transformers."""

from pathlib import Path

import pandas as pd
import pytest
import torch

import engine
from engine import NeuronsConfig, ProbeConfig
from engine.core.errors import InputError
from engine.store.queries import run_tables
from tests.tiny import reference


def test_texts_histograms_and_ablation_match_plain_transformers(tiny, pairs):
    parent = engine.run(ProbeConfig(model=tiny(), data=pairs, ks=[1, 4]))
    config = NeuronsConfig(probe=parent, layer=1, n_random=3, eval_tokens=10**5)
    tables, account = (
        run_tables(engine.run(config), "neurons"),
        run_tables(parent, "probe")["probe_data"],
    )
    (model, tokenizer), rows = reference(tiny()), pd.read_csv(pairs)
    rows.index += 2
    seen, edits = [], []

    def hook(_module, given):
        seen.append(given[0][0, 1:].clone())
        for features, means in edits:
            given[0][0, 1:, features] = means[features]

    def loss(text):
        ids = torch.tensor([0, *tokenizer.encode(text)])
        return float(torch.nn.functional.cross_entropy(model(ids[None]).logits[0, 1:-1], ids[2:]))

    model.transformer.h[1].mlp.c_proj.register_forward_pre_hook(hook)
    rows["loss"] = rows["text"].map(loss)
    states = dict(zip(rows.index, seen, strict=True))
    means = torch.cat([states[line] for line in account["train_lines"].item()]).mean(0)
    test = rows.loc[account["test_lines"].item()]
    ablations, chosen = (
        tables["neuron_ablations"],
        tables["neuron_data"]["features"].item().tolist(),
    )
    for arm in ablations.itertuples():
        edits[:], own = [(arm.features.tolist(), means)], test[test["label"] == arm.label]
        assert arm.change == pytest.approx((own["text"].map(loss) - own["loss"]).mean(), abs=2e-5)
        assert arm.loss == pytest.approx(own["loss"].mean(), abs=1e-4) and arm.examples == len(own)
        assert len(set(arm.features) & set(chosen)) == (4 if arm.arm == "chosen" else 0)
    assert len(ablations) == 2 * 4 and tables["checks"]["passed"].all()

    top = tables["neuron_texts"].query("feature == @chosen[0] and rank == 1").iloc[0]
    assert top["line"] == max(states, key=lambda line: states[line][:, chosen[0]].mean())
    assert top["activations"].max() == pytest.approx(
        float(states[top["line"]][:, chosen[0]].max()), abs=1e-4
    )
    counts = tables["neuron_histograms"].groupby(["feature", "label"])["examples"].sum()
    assert counts[chosen[0]].to_dict() == test["label"].value_counts().to_dict()


@pytest.mark.parametrize(
    "settings",
    [
        {"site": "resid_post", "layers": ["embed"]},
        {"site": "resid_post", "layers": ["last"], "bos": False},
        {
            "site": "attn_out",
            "battery": True,
            "data": "english",
            "max_examples": 3000,
            "layers": [0],
        },
    ],
)
def test_every_site_and_unit_can_be_ablated(tiny, pairs, settings):
    parent = engine.run(
        ProbeConfig(**{"model": tiny("gpt_neox"), "data": pairs, "ks": [2]} | settings)
    )
    tables = run_tables(engine.run(NeuronsConfig(probe=parent, n_random=1)), "neurons")
    assert tables["checks"]["passed"].all() and (tables["neuron_ablations"]["change"] != 0).all()


def test_an_unknown_probe_or_a_changed_file_is_named(tiny, pairs):
    parent = engine.run(ProbeConfig(model=tiny(), data=pairs, ks=[2]))
    for field, value in (("label", "other"), ("layer", 7), ("k", 3)):
        with pytest.raises(InputError) as caught:
            engine.run(NeuronsConfig(probe=parent, **{field: value}))
        assert caught.value.field == field
    Path(pairs).write_text(Path(pairs).read_text() + "one more,digits\n")
    with pytest.raises(InputError, match="no longer reads"):
        engine.run(NeuronsConfig(probe=parent))
