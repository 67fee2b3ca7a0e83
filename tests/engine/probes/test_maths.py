"""The method's seven validation tests, and TransformerLens as the oracle."""

import math
import random

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformer_lens.tools import analysis as peer

import engine
from engine.analyses.probes.fit import logistic, sweep
from engine.analyses.probes.fit.metrics import METRICS, binary_metrics


def planted(n=300, d=40, columns=(7,), shift=3.0, seed=0, dtype=torch.float64, share=0.4):
    generator = torch.Generator().manual_seed(seed)
    X = torch.randn(n, d, generator=generator, dtype=torch.float64)
    y = (torch.arange(n) < share * n).long()[torch.randperm(n, generator=generator)]
    X[:, list(columns)] += shift * y[:, None]
    return X.to(dtype), y


def stated_objective(X, y, probe):
    """The objective and its largest gradient entry, by autograd on the method's own formula."""
    rows, target = X[probe.train_indices].double(), y[probe.train_indices].double()
    rows = (rows[:, probe.selected_features] - probe.preprocess_mean) / probe.preprocess_scale
    w = probe.coefficients.clone().requires_grad_()
    b = torch.tensor(probe.intercept, dtype=torch.float64, requires_grad=True)
    weight = len(target) / (2 * torch.where(target == 1, target.sum(), (1 - target).sum()))
    loss = torch.nn.functional.binary_cross_entropy_with_logits(rows @ w + b, target, weight)
    loss = loss + probe.settings.l2_strength * w.square().sum() / 2
    loss.backward()
    return loss.item(), max(w.grad.abs().max().item(), abs(b.grad.item()))


def test_selector_is_the_train_only_mean_difference_with_ties_to_the_lower_index():
    X, y = planted()
    X[:, 20], X[:, 3] = X[:, 7], -X[:, 7]
    probe = engine.fit_sparse_probe(X, y, k=6)
    rows, labels = X.numpy()[probe.train_indices], y.numpy()[probe.train_indices]
    scores = rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
    np.testing.assert_allclose(probe.feature_scores, scores, atol=1e-12)
    assert probe.selected_features[:3].tolist() == [3, 7, 20]
    assert probe.selected_features.tolist() == np.argsort(-abs(scores), kind="stable")[:6].tolist()


def test_a_planted_coordinate_is_found_at_k_1():
    probe = engine.fit_sparse_probe(*planted(shift=5), k=1)
    assert probe.selected_features.tolist() == [7]
    assert probe.metrics.f1 > 0.95


def test_a_spread_feature_needs_larger_k():
    X, y = planted(1500, columns=range(16), shift=0.8)
    first, last = engine.sweep_sparse_probe(X, y, ks=[1, 16]).results
    assert last.metrics.f1 > first.metrics.f1 + 0.2


def test_held_out_rows_change_nothing_that_is_learned():
    X, y = planted()
    probe = engine.fit_sparse_probe(X, y, k=3, preprocess="standardize")
    train = X[probe.train_indices][:, probe.selected_features]
    torch.testing.assert_close(probe.preprocess_mean, train.mean(0))
    torch.testing.assert_close(probe.preprocess_scale, train.std(0, correction=0))
    test = (X[probe.test_indices][:, probe.selected_features] - train.mean(0)) / train.std(0, False)
    called = test @ probe.coefficients + probe.intercept >= 0
    assert probe.metrics.true_positives == (called & (y[probe.test_indices] == 1)).sum()

    X[probe.test_indices, 11] = 1e6 * y[probe.test_indices].double()
    X[probe.test_indices, 7] *= -50
    again = engine.fit_sparse_probe(X, y, k=3, preprocess="standardize")
    for name in ("selected_features", "coefficients", "preprocess_mean", "preprocess_scale"):
        assert torch.equal(getattr(again, name), getattr(probe, name))


def test_controls_are_seeded_and_stay_below_the_probe():
    X, y = planted(d=200)
    first, same, other = (engine.sweep_sparse_probe(X, y, ks=[1, 4], seed=s) for s in (0, 0, 1))
    for arm in ("random_coordinate_controls", "label_shuffle_controls"):
        for a, b, c in zip(*(getattr(s, arm) for s in (first, same, other)), strict=True):
            assert len(a.f1) == 20 and torch.equal(a.f1, b.f1)
            assert not torch.equal(a.supports, c.supports)
            assert all(len(set(row)) == len(row) for row in a.supports.tolist())
            assert a.f1.median() < first.results[0].metrics.f1 - 0.25
    off = engine.sweep_sparse_probe(X, y, ks=[2], n_random_subsets=0, n_label_shuffles=0)
    assert off.random_coordinate_controls[0].supports.shape == (0, 2)


def test_no_global_random_state_is_read_or_changed():
    X, y = planted()
    results = []
    for seed in (1, 2):
        torch.manual_seed(seed)
        before = torch.get_rng_state(), np.random.get_state()[1].copy(), random.getstate()
        results.append(engine.sweep_sparse_probe(X, y, ks=[2], groups=torch.arange(300) // 2))
        assert torch.equal(before[0], torch.get_rng_state())
        assert (before[1] == np.random.get_state()[1]).all() and before[2] == random.getstate()
    assert torch.equal(*(result.label_shuffle_controls[0].f1 for result in results))


@pytest.mark.parametrize("k", [3, 150], ids=["newton", "lbfgs"])
@pytest.mark.parametrize("case", ["plain", "separable", "scaled", "mixed", "offset", "duplicates"])
def test_both_solvers_reach_the_threshold_of_the_stated_objective(k, case):
    X, y = planted(200, 150, shift=100 if case == "separable" else 1)
    X = {
        "scaled": X * 1e4,
        "mixed": X * torch.logspace(-4, 4, 150),
        "offset": X + 1e4,
        "duplicates": X[:, :10].repeat(1, 15) * 1e4,
    }.get(case, X)
    probe = engine.fit_sparse_probe(X, y, k=k)
    objective, gradient = stated_objective(X, y, probe)
    assert probe.objective == pytest.approx(objective, abs=1e-9)
    assert probe.gradient_inf_norm <= 1e-7 and gradient <= 1.5e-7


def test_lbfgs_alone_gives_newtons_answer(monkeypatch):
    X, y = planted(d=30)
    newton = engine.fit_sparse_probe(X, y, k=30)
    monkeypatch.setattr(logistic, "WIDEST_FOR_NEWTON", 4)
    monkeypatch.setattr(logistic.Problem, "hessian", None)
    lbfgs = engine.fit_sparse_probe(X, y, k=30)
    torch.testing.assert_close(lbfgs.coefficients, newton.coefficients, atol=1e-5, rtol=0)


def test_an_analytic_case():
    """With x = +-1 by class, the intercept is 0 and w solves l2 * w = sigmoid(-w)."""
    y = torch.arange(20) % 2
    probe = engine.fit_sparse_probe(2.0 * y[:, None] - 1, y, k=1, l2_strength=0.1)
    w = probe.coefficients.item()
    assert 0.1 * w == pytest.approx(1 / (1 + math.exp(w)), abs=1e-7)
    assert probe.intercept == pytest.approx(0, abs=1e-9)


def test_a_main_fit_that_does_not_converge_raises():
    with pytest.raises(engine.ConvergenceError, match="did not converge"):
        engine.fit_sparse_probe(*planted(), k=2, max_iter=1)


def test_a_control_that_does_not_converge_is_recorded():
    """Column 1 separates the classes at a scale that the probe's selector ignores."""
    X, y = planted(d=2, columns=(0,), shift=0.5)
    X[:, 0] *= 1e3
    X[:, 1] = 50.0 * y
    result = engine.sweep_sparse_probe(X, y, ks=[1], max_iter=6, n_label_shuffles=0)
    [control] = result.random_coordinate_controls
    assert result.rejections and len(control.f1) + len(result.rejections) == 20
    assert {r.support.item() for r in result.rejections} == {1}
    assert set(control.supports.flatten().tolist()) == {0}
    assert not set(control.repeats.tolist()) & {r.repeat for r in result.rejections}


X_OK, Y_OK = planted(20, 8)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"y": torch.ones(20, dtype=torch.long)}, "two classes"),
        ({"y": torch.arange(20) % 3}, "exactly two"),
        ({"y": Y_OK.float()}, "Booleans or integers"),
        ({"y": Y_OK[:5]}, "one per row"),
        ({"y": (torch.arange(20) == 0)}, "at least two examples"),
        ({"y": np.array(["a", "b"] * 10)}, "numbers"),
        ({"positive_label": 5}, "not among"),
        ({"X": X_OK.index_fill(0, torch.tensor([3]), math.nan)}, "finite"),
        ({"X": X_OK.index_fill(0, torch.tensor([3]), -math.inf)}, "finite"),
        ({"X": X_OK.long()}, "floats"),
        ({"X": X_OK[:, 0]}, "matrix"),
        ({"ks": [0]}, "from 1"),
        ({"ks": [9]}, "from 1"),
        ({"ks": []}, "from 1"),
        ({"ks": [1.5]}, "integer"),
        ({"ks": [2, 2]}, "strictly increasing"),
        ({"ks": [2, 1]}, "strictly increasing"),
        ({"test_fraction": 1}, "test_fraction"),
        ({"l2_strength": 0}, "l2_strength"),
        ({"preprocess": "whiten"}, "preprocess"),
        ({"n_label_shuffles": -1}, "negative"),
        ({"groups": Y_OK}, "one group"),
    ],
)
def test_bad_input_names_its_cause(changes, cause):
    with pytest.raises(ValueError, match=cause):
        engine.sweep_sparse_probe(**{"X": X_OK, "y": Y_OK, "ks": [1]} | changes)


@pytest.mark.parametrize("preprocess", ["none", "standardize"])
def test_a_constant_column_scores_zero_and_gets_no_weight(preprocess):
    X, y = planted(d=8)
    X[:, 2] = 0.1
    probe = engine.fit_sparse_probe(X, y, k=8, preprocess=preprocess)
    assert probe.selected_features[-1] == 2 and probe.constant_features.tolist()[-2:] == [0, 1]
    assert (probe.feature_scores[2], probe.coefficients[-1], probe.preprocess_scale[-1]) == (
        0,
        0,
        1,
    )


@pytest.mark.parametrize("preprocess", ["none", "standardize"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("sparse", [False, True])
def test_transformer_lens_gives_the_same_probes(preprocess, dtype, sparse):
    X, y = planted(400, 160, columns=range(5), shift=0.9, dtype=dtype)
    X, y = X.relu() if sparse else X, 3 - y  # ReLU makes tied logits.
    shared = {"ks": [1, 2, 8, 140], "preprocess": preprocess, "seed": 3, "positive_label": 2}
    ours = engine.sweep_sparse_probe(X, y, n_random_subsets=1, n_label_shuffles=1, **shared)
    for mine, theirs in zip(
        ours.results, peer.sweep_sparse_probe(X, y, **shared).results, strict=True
    ):
        assert torch.equal(mine.train_indices, theirs.train_indices)
        assert torch.equal(mine.test_indices, theirs.test_indices)
        assert torch.equal(mine.selected_features, theirs.selected_features)
        torch.testing.assert_close(mine.coefficients, theirs.coefficients, atol=1e-5, rtol=0)
        assert mine.intercept == pytest.approx(theirs.intercept.item(), abs=1e-5)
        assert vars(mine.metrics) == pytest.approx(vars(theirs.metrics))


@pytest.mark.parametrize("batch", [2**20, 2**11])
def test_each_control_equals_a_single_fit_by_transformer_lens(batch, monkeypatch):
    monkeypatch.setattr("engine.analyses.probes.fit.controls.BATCH_ELEMENTS", batch)
    X, y = planted(columns=range(10), shift=0.7)
    ours = engine.sweep_sparse_probe(X, y, ks=[1, 4], n_random_subsets=5, n_label_shuffles=5)
    train, test = ours.results[0].train_indices, ours.results[0].test_indices
    for control in ours.random_coordinate_controls:
        for repeat, support in enumerate(control.supports):
            theirs = peer.fit_sparse_probe(X[:, support], y, k=len(support)).metrics
            assert {m: getattr(control, m)[repeat].item() for m in METRICS} == pytest.approx(
                vars(theirs)
            )
    control = ours.label_shuffle_controls[1]
    for repeat, order in enumerate(sweep._permutations(5, len(train), seed=2)):
        labels = y[train][order]
        scores = X[train][labels == 1].mean(0) - X[train][labels == 0].mean(0)
        support = scores.abs().argsort(descending=True)[:4]
        assert torch.equal(control.supports[repeat], support)
        fit = peer.sparse_probing._fit_logistic(
            X[train][:, support], labels, class_weight="balanced", l2_strength=1e-2,
            max_iter=200, max_refinement_steps=25, decrement_tolerance=1e-12,
        )  # fmt: skip
        called = X[test][:, support] @ fit.coefficients + fit.intercept >= 0
        assert control.accuracy[repeat] == (called == y[test]).double().mean()


@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), max_size=20))
def test_metrics_match_their_definitions(rows):
    rows = [*rows, (-1, True), (-2, False)]
    scores, truth = (torch.tensor(column) for column in zip(*rows, strict=True))
    got = binary_metrics(scores.double()[None], truth)
    pos, neg = scores[truth], scores[~truth]
    auc = ((pos[:, None] > neg) + 0.5 * (pos[:, None] == neg)).mean()
    precisions = [truth[scores >= threshold].double().mean() for threshold in pos]
    tp, fp, fn = (pos >= 0).sum(), (neg >= 0).sum(), (pos < 0).sum()
    assert got.roc_auc.item() == pytest.approx(auc)
    assert got.average_precision.item() == pytest.approx(np.mean(precisions))
    assert got.f1.item() == pytest.approx(2 * tp / (2 * tp + fp + fn))
    assert got.precision.item() == pytest.approx(tp / (tp + fp) if tp + fp else 0)


@given(st.integers(2, 40), st.integers(2, 40), st.floats(0.01, 0.99), st.integers(0, 99))
def test_the_split_holds_out_the_stated_count_of_each_class(n_pos, n_neg, fraction, seed):
    y = torch.tensor([True] * n_pos + [False] * n_neg)
    probe = engine.fit_sparse_probe(torch.zeros(len(y), 1), y, 1, test_fraction=fraction, seed=seed)
    assert sorted(torch.cat([probe.train_indices, probe.test_indices]).tolist()) == [*range(len(y))]
    assert probe.classes.test_positive == min(max(math.ceil(fraction * n_pos), 1), n_pos - 1)
    assert probe.classes.test_negative == (~y[probe.test_indices]).sum()
    assert probe.classes.test_negative == min(max(math.ceil(fraction * n_neg), 1), n_neg - 1)


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), max_size=60), st.integers(0, 99))
def test_a_group_stays_on_one_side_and_each_class_is_on_both(rows, seed):
    rows = [*rows, *((3 * side + label, label) for side in (0, 1) for label in range(3))]
    groups, y = (np.array(column) for column in zip(*rows, strict=True))
    result = engine.sweep_one_vs_rest(
        np.zeros((len(y), 1)), y, [1], groups=groups.astype(str), seed=seed, n_label_shuffles=0
    )
    train, test = result[0].results[0].train_indices, result[0].results[0].test_indices
    assert not set(groups[train]) & set(groups[test])
    assert set(y[train]) == set(y[test]) == {0, 1, 2}


def test_a_split_by_many_groups_is_near_the_fraction():
    X, y = planted(1000)
    probe = engine.fit_sparse_probe(X, y, k=1, groups=torch.arange(1000) // 5)
    assert probe.classes.test_positive / 400 == pytest.approx(0.3, abs=0.03)
    assert probe.classes.test_negative / 600 == pytest.approx(0.3, abs=0.03)


def test_one_vs_rest_finds_each_class_on_one_split_under_a_dense_ceiling():
    X, _ = planted(450, 140, shift=0)
    y = torch.arange(450) % 3 * 10
    X[torch.arange(450), y] += 6
    sweeps = engine.sweep_one_vs_rest(X.numpy(), y.numpy(), ks=[1], dense=True)
    for label, result in sweeps.items():
        assert result.results[0].selected_features.tolist() == [label]
        assert torch.equal(result.dense.test_indices, sweeps[0].results[0].test_indices)
        assert result.dense.k == 140 and result.dense.metrics.f1 > 0.9
        assert stated_objective(X, y == label, result.dense)[1] <= 1.5e-7
