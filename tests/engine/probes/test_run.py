"""From a file and a model to stored tables."""

import json
import shutil
from dataclasses import replace

import pytest
import torch

import engine
from engine import ProbeConfig
from engine.activations.tokens import tokenize
from engine.analyses.probes import run as probe_run
from engine.analyses.probes.checks import probe_checks
from engine.analyses.probes.fit.split import Split
from engine.analyses.probes.inputs import subject
from engine.analyses.probes.inputs.activations import Activations
from engine.analyses.probes.inputs.spaces import Space
from engine.core.errors import InputError
from engine.model.model import Model
from engine.model.opening import open_model
from tests.conftest import called, write_pairs
from tests.real import REAL_MODELS
from tests.tiny import BOS, reference, save_tiny

TEXTS = ["Hello", "A much longer text, which makes the batch pad the others.", "Grüße", "Hello"]
SMALL = {"ks": (1, 4), "n_random_subsets": 5, "n_label_shuffles": 5}


def pooled(folder, context, texts, site="resid_post", pool="mean", layer=1, bos=True):
    model = open_model(folder, None, ProbeConfig())
    tokens = tokenize(model, texts, 100, bos, context.cache)
    widths = {layer: model.shape(context.cache).widths[site][layer]}
    activations = Activations(
        model, tokens, tokens.whole_texts, Space(site, site, widths), pool, context
    )
    activations.extract()
    return activations.layer(layer)


def fits_of(run_id):
    sql = "SELECT * EXCLUDE run_id FROM probe_fits WHERE run_id = ? ORDER BY ALL"
    return engine.query(sql, [run_id]).drop(columns="features")


@pytest.mark.parametrize("padding_side", ["left", "right"])
@pytest.mark.parametrize("pool", ["mean", "last", "max"])
@pytest.mark.parametrize("bos", [True, False])
def test_batched_pooling_equals_each_text_alone(tiny, context, padding_side, pool, bos):
    folder = tiny(padding_side=padding_side)
    model, tokenizer = reference(folder)
    for text, row in zip(TEXTS, pooled(folder, context, TEXTS, pool=pool, bos=bos), strict=True):
        ids = torch.tensor([[0] * bos + tokenizer.encode(text)])
        states = model(ids, output_hidden_states=True).hidden_states[2][0, int(bos) :]
        expected = {"mean": states.mean(0), "last": states[-1], "max": states.amax(0)}[pool]
        torch.testing.assert_close(row, expected, atol=1e-4, rtol=0)


def test_a_typed_bos_is_not_doubled(tiny, context):
    model = open_model(tiny(), None, ProbeConfig())
    tokens = tokenize(model, ["Hello", f"{BOS}Hello"], 100, True, context.cache)
    [ids] = tokens.sequences
    assert ids.tolist().count(model.bos) == 1


def test_a_run_stores_every_arm_and_its_record(tiny, pairs):
    state = torch.get_rng_state()
    run_id = engine.run(ProbeConfig(model=tiny(seed=5), data=pairs, **SMALL))
    assert torch.equal(state, torch.get_rng_state())
    fits = fits_of(run_id)
    assert fits.groupby("arm").size().to_dict() == {
        "probe": 6, "dense": 3, "random_coordinates": 30, "shuffled_labels": 30
    }  # fmt: skip
    assert set(fits["label"]) == {"letters"} and set(fits["n_test"]) == {24}
    assert fits.query("arm == 'dense'")["f1"].min() > 0.9
    assert engine.query("FROM checks WHERE run_id = ?", [run_id])["passed"].tolist() == [True] * 4
    record = engine.query("FROM runs WHERE run_id = ?", [run_id]).iloc[0]
    assert json.loads(record["config"])["ks"] == [1, 4] and "torch" in record["versions"]
    assert record["weights"] and record["data_hash"] and not record["example"]


def test_a_stored_run_equals_the_model_free_sweep(tiny, pairs, context):
    settings = SMALL | {"site": "mlp_out", "layers": [1], "preset": "paper"}
    run_id = engine.run(ProbeConfig(model=tiny(), data=pairs, **settings))
    rows = engine.query("FROM read_csv(?)", [pairs])
    X = pooled(tiny(), context, rows["text"].tolist(), site="mlp_out")
    expected = engine.fit_sparse_probe(X, (rows["label"] == "letters").to_numpy(), k=4)
    stored = engine.query("FROM probe_features WHERE run_id = ? AND k = 4 ORDER BY rank", [run_id])
    assert stored["feature"].tolist() == expected.selected_features.tolist()
    assert stored["coefficient"].tolist() == pytest.approx(expected.coefficients.tolist(), abs=1e-6)


def test_a_second_run_loads_no_model_and_gives_the_same_numbers(tiny, pairs, monkeypatch):
    config = ProbeConfig(model=tiny(), data=pairs, **SMALL)
    first = engine.run(config)
    monkeypatch.setattr(Model, "bridge", property(lambda _: pytest.fail("the model was used")))
    assert fits_of(engine.run(config)).equals(fits_of(first))


def test_changed_weights_or_text_never_hit_an_old_entry(tmp_path, context):
    folder = save_tiny(tmp_path / "model", seed=1)
    before = pooled(folder, context, TEXTS)
    assert not torch.allclose(pooled(folder, context, ["Hullo", *TEXTS[1:]])[0], before[0])
    save_tiny(folder, seed=2)
    assert not torch.allclose(pooled(folder, context, TEXTS), before)


def test_a_damaged_or_deleted_cache_changes_nothing(tiny, pairs, home):
    config = ProbeConfig(model=tiny(), data=pairs, **SMALL)
    expected = fits_of(engine.run(config))
    for entry in (home / "cache").iterdir():
        entry.write_bytes(entry.read_bytes()[:-4] + b"oops")
    assert fits_of(engine.run(config)).equals(expected)
    shutil.rmtree(home / "cache")
    assert fits_of(engine.run(config)).equals(expected)


def test_rows_are_accounted_for_and_copies_stay_together(tiny, tmp_path, context):
    path = tmp_path / "rows.csv"
    lines = [f"text number {n % 20},{'ab'[n % 2]},g{n % 20 // 2}" for n in range(60)]
    path.write_text("\n".join(["text,label,doc", *lines, ",a,", "long " * 200 + ",b,"]))
    outcome = called(probe_run.run_probe, ProbeConfig(model=tiny(), data=path, **SMALL), context)
    account = outcome.tables["probe_data"].iloc[0]
    assert account.filter(like="rows_").tolist() == [62, 1, 1, 40]
    assert "first 127 tokens" in outcome.notes[-1] and outcome.checks[0].passed

    grouped = ProbeConfig(model=tiny(), data=path, group_column="doc", **SMALL)
    account = called(probe_run.run_probe, grouped, context).tables["probe_data"].iloc[0]
    train, test = (
        {(n - 2) % 20 // 2 for n in account[s] if n < 62} for s in ("train_lines", "test_lines")
    )
    assert train and test and not train & test

    loose = ProbeConfig(model=tiny(), data=path, keep_duplicates_together=False, **SMALL)
    assert not called(probe_run.run_probe, loose, context).checks[0].passed


def test_the_best_layer_ignores_the_test_rows(tiny, pairs, context, tmp_path):
    config = ProbeConfig(model=tiny(), data=pairs, **SMALL)
    first = called(probe_run.run_probe, config, context).tables
    lines = (tmp_path / "pairs.csv").read_text().split("\n")
    for n in first["probe_data"]["test_lines"][0]:
        lines[n - 1] = f"other words {n}," + lines[n - 1].split(",")[1]
    (tmp_path / "pairs.csv").write_text("\n".join(lines))
    second = called(probe_run.run_probe, config, context).tables
    assert second["probe_layers"].equals(first["probe_layers"])
    assert second["probe_layers"]["chosen"].sum() == 1
    assert not second["probe_fits"]["f1"].equals(first["probe_fits"]["f1"])


def test_each_self_check_can_fail(tiny, pairs, context):
    config = ProbeConfig(model=tiny(), data=pairs, **SMALL)
    fits = called(probe_run.run_probe, config, context).tables["probe_fits"]
    fits = fits.assign(roc_auc=0.9, converged=False)
    partition = called(subject.open_subject, config, context).partition
    leaky = replace(partition, split=Split(partition.split.train, partition.split.train))
    assert [check.passed for check in probe_checks(fits, leaky, 1.0)] == [False] * 4


def test_two_rows_per_class_are_enough(tiny, tmp_path, context):
    data = write_pairs(tmp_path / "four.csv", n=4)
    outcome = called(probe_run.run_probe, ProbeConfig(model=tiny(), data=data, **SMALL), context)
    assert "training F1 chose the layer" in outcome.notes[-1]


@pytest.mark.parametrize(
    ("changes", "field"),
    [
        ({"ks": (1, 129)}, "ks"),
        ({"layers": (3,)}, "layers"),
        ({"layers": "embed"}, "layers"),
        ({"positive_label": "other"}, "positive_label"),
        ({"group_column": "label", "label_column": "label"}, "group_column"),
        ({"device": "cuda:99"}, "device"),
        ({"model": "/no/such/model"}, "model"),
    ],
)
def test_a_bad_setting_is_refused_before_any_activation(tiny, pairs, monkeypatch, changes, field):
    monkeypatch.setattr(Activations, "extract", None)
    with pytest.raises(InputError) as caught:
        engine.run(ProbeConfig(**{"model": tiny(), "data": pairs} | changes))
    assert caught.value.field == field


def test_work_that_cannot_fit_is_refused(tiny, pairs, monkeypatch):
    monkeypatch.setattr(subject, "BYTES_PER_VALUE", 10**12)
    with pytest.raises(InputError, match="GB of memory"):
        engine.run(ProbeConfig(model=tiny(), data=pairs))


@pytest.mark.parametrize("model", REAL_MODELS)
def test_real_models_hold_language_in_a_few_neurons(model):
    config = ProbeConfig(model=model, data="language", layers=[2], positive_label="English")
    fits = fits_of(engine.run(config)).query("k == 8").groupby("arm")["f1"].median()
    assert fits["probe"] > 0.9 and fits["shuffled_labels"] < 0.6


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")
def test_cuda_gives_the_numbers_of_the_cpu(tiny, pairs):
    cpu, cuda = (
        fits_of(engine.run(ProbeConfig(model=tiny(), data=pairs, device=device, **SMALL)))
        for device in ("cpu", "cuda")
    )
    assert cuda["f1"].tolist() == pytest.approx(cpu["f1"].tolist(), abs=0.05)
