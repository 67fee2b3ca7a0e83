"""Sparse products, training on planted data, and checkpoints."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.functional import normalize

from engine.analyses.transcoder import train
from engine.analyses.transcoder.clt import SquaredError, Transcoder
from engine.analyses.transcoder.learner import Learner
from engine.analyses.transcoder.portraits import largest
from engine.analyses.transcoder.scores import feature_table, firings_of
from engine.analyses.transcoder.train import Checkpoints, Recipe, train_transcoder
from engine.core.cache import Cache
from engine.core.progress import Progress
from engine.numerics.kernels import places_above
from tests.engine.transcoder.conftest import dense_codes, dense_writes, random_clt

DEPTH, PLANTED, WIDTH, SILENT = 3, 24, 32, 8


def planted(n, seed=0):
    """Two of 24 features fire per layer. The first eight write only to the last 16 coordinates."""
    draw = torch.Generator().manual_seed(0)
    reads = normalize(torch.randn(DEPTH, PLANTED, WIDTH, generator=draw), dim=-1)
    writes = [torch.randn(PLANTED, DEPTH - n, WIDTH, generator=draw) for n in range(DEPTH)]
    for rows in writes:
        rows[:SILENT, :, :16] = 0
    draw.manual_seed(seed + 1)
    sizes, chances = torch.rand(2, DEPTH, n, PLANTED, generator=draw)
    codes = (chances < 2 / PLANTED) * (1 + sizes)
    inputs = codes @ reads + 0.02 * torch.randn(DEPTH, n, WIDTH, generator=draw)
    outputs = [sum(codes[n] @ writes[n][:, m - n] for n in range(m + 1)) for m in range(DEPTH)]
    return torch.stack([inputs, torch.stack(outputs)]), writes


def fit(data, recipe, **more):
    shards = data.split(2048, dim=2)
    return train_transcoder(
        shards, data[:, :, :2048], recipe, more.pop("progress", Progress()), **more
    )


def error_of(clt, data):
    error = SquaredError()
    error.add(data[1], clt.decode(clt.codes(data[0])))
    return error.normalised


@given(st.integers(0, 999), st.integers(1, 40), st.sampled_from([-0.5, 0.8, 9.0]))
def test_sparse_products_equal_dense_ones(seed, n, threshold):
    clt, draw = random_clt(seed=seed, threshold=threshold), torch.Generator().manual_seed(seed)
    inputs, vectors = torch.randn(2, 3, n, 32, generator=draw)
    codes, dense = clt.codes(inputs), dense_codes(clt, inputs)
    torch.testing.assert_close(torch.stack([code.dense(20) for code in codes]), dense)
    torch.testing.assert_close(clt.writes(codes), dense_writes(clt, dense))
    slopes = torch.einsum("fmd,mtd->tf", clt.decoders[1], vectors[1:])
    found = codes[1].dots(clt.decoders[1], vectors.transpose(0, 1).contiguous()[:, 1:])
    torch.testing.assert_close(found, slopes[codes[1].tokens, codes[1].features])
    groups = codes[0].by_feature
    sums = (dense[0].T @ vectors[0])[groups.features]
    torch.testing.assert_close(groups.sums(vectors[0], codes[0].values), sums)


@given(st.integers(0, 999), st.floats(-3, 3), st.sampled_from([torch.bfloat16, torch.float32]))
def test_fast_searches_equal_plain_ones(seed, threshold, dtype):
    values = torch.randn(5, 1000, generator=torch.Generator().manual_seed(seed))
    expected = (values.to(dtype).float() > threshold).flatten().nonzero()[:, 0]
    assert torch.equal(places_above(values.to(dtype), threshold), expected)
    assert torch.equal(largest(values, 4), values.topk(4).indices)


def test_training_recovers_planted_features_and_silent_ones_are_scaffold():
    (data, writes), (held_out, _) = planted(32_768), planted(4096, seed=1)
    clt, curve = fit(data, Recipe(features=48, active=7, epochs=8, seed=0))
    assert error_of(clt, held_out).max() < 0.05 and curve["tokens"].max() == 8 * 32_768
    gradients = torch.randn(DEPTH, 4096, WIDTH, generator=torch.Generator().manual_seed(0))
    gradients[..., 16:] = 0  # The loss does not read what the silent features write.
    table = feature_table(firings_of(clt, clt.codes(held_out[0]), gradients), 48, 0.5, 10)
    for layer, own in enumerate(clt.decoders):
        match = (normalize(writes[layer].flatten(1)) @ normalize(own.flatten(1)).T).max(1)
        assert match.values.min() > 0.95
        classes = table["class"][48 * layer + match.indices.numpy()].tolist()
        assert classes == ["scaffold"] * SILENT + ["backbone"] * (PLANTED - SILENT)


@pytest.mark.parametrize("active", [3, 12, 24])
def test_sparsity_follows_the_setting_and_no_code_depends_on_its_batch(active):
    clt, _ = fit(planted(8192)[0], Recipe(64, active, 4, 0))
    inputs = planted(2048, seed=1)[0][0]
    codes = clt.codes(inputs)
    assert sum(len(code.values) for code in codes) / 2048 == pytest.approx(active, rel=0.1)
    assert all(code.values.min() > 0 for code in codes)
    alone = clt.encode(inputs[1, 7:8], 1).dense(64)[0]
    torch.testing.assert_close(alone, codes[1].dense(64)[7])


def test_features_that_were_forced_off_come_back():
    data = planted(8192)[0]
    learner = Learner(*data, n_features=32, active=12, seed=0)
    learner.encoder_bias[:, ::2] -= 8
    for step in range(400):
        learner.step(*data[:, :, step * 128 % 8192 :][:, :, :128], 1 - step / 400)
    assert min(len(code.features.unique()) for code in learner.finish(data[0]).codes(data[0])) >= 30


def test_raw_scale_and_mean_are_folded_into_saved_weights(tmp_path):
    data, recipe = planted(8192)[0], Recipe(32, 9, 6, 0)
    plain, (scaled, _) = error_of(fit(data, recipe)[0], data), fit(50 * data + 7, recipe)
    cache = Cache(tmp_path)
    cache.put("clt", scaled.tensors())
    loaded = Transcoder.from_tensors(cache.get("clt"))
    assert torch.equal(error_of(loaded, 50 * data + 7), error_of(scaled, 50 * data + 7))
    assert error_of(loaded, 50 * data + 7).max() < 0.1 and plain.max() < 0.1


@pytest.mark.parametrize("batch", [1, 7, 500])
def test_predicting_the_mean_scores_one_at_any_batch_size(batch):
    targets = 100 + torch.randn(2, 500, 8, generator=torch.Generator().manual_seed(0))
    error, mean = SquaredError(), targets.mean(1, keepdim=True)
    for part in targets.split(batch, dim=1):
        error.add(part, mean.expand_as(part))
    assert error.normalised.tolist() == pytest.approx([1, 1], abs=1e-4)


@pytest.mark.parametrize("damaged", [False, True])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, monkeypatch, damaged):
    monkeypatch.setattr(train, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(train, "CHECKPOINT_SHARE", 1e9)
    data, recipe, cache = planted(6144)[0], Recipe(32, 6, 3, 0), Cache(tmp_path / "cache")

    def stop(progress):
        if progress.done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(data, recipe, progress=Progress(stop), checkpoints=Checkpoints(cache, "key"))
    assert len(list(cache.folder.iterdir())) == 1 + DEPTH
    if damaged:
        (cache.folder / "key.5.1").write_bytes(b"cut short")
    progress = Progress()
    resumed, curve = fit(data, recipe, progress=progress, checkpoints=Checkpoints(cache, "key"))
    unbroken, whole_curve = fit(data, recipe)
    assert progress.total == (9 if damaged else 4) and curve.equals(whole_curve)
    torch.testing.assert_close(resumed.tensors(), unbroken.tensors(), rtol=0, atol=0)
