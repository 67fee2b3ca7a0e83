"""Each selector against its definition, and all of them on pure noise."""

from itertools import combinations
from typing import get_args

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats.contingency import crosstab

import engine
from engine.analyses.probes.config import Selector
from engine.analyses.probes.fit import subsets, sweep
from engine.analyses.probes.fit.selectors import select
from engine.store.queries import run_tables

SELECTORS = get_args(Selector)


def problem(seed, n=90, width=11):
    draw = np.random.default_rng(seed)
    X = draw.normal(size=(n, width)) @ draw.normal(size=(width, width)) + 50
    y = (X - 50) @ draw.normal(size=width) + 3 * draw.normal(size=n) > 1
    y[:2] = True, False
    return X, y


def chosen(X, y, ks, selector):
    scores, choices = select(
        torch.tensor(X), torch.arange(len(y)), torch.tensor(y)[None], ks, selector
    )
    return scores[0].numpy(), [supports[0].tolist() for supports in choices]


def residual(X, y, subset):
    return np.linalg.lstsq(np.c_[np.ones(len(y)), X[:, list(subset)]], y.astype(float))[1][0]


@given(st.integers(0, 999))
def test_f_and_mutual_information_equal_their_definitions(seed):
    X, y = problem(seed, n=96)
    within = X[y].var(0) * y.sum() + X[~y].var(0) * (~y).sum()
    between = sum(side.sum() * (X[side].mean(0) - X.mean(0)) ** 2 for side in (y, ~y))
    assert chosen(X, y, (1,), "f_statistic")[0] == pytest.approx(between * 94 / within, rel=1e-6)
    expected = []
    for column in X.T:
        bins = np.sort(column)[[0, 3, *range(12, 96, 12), 93, 94]].searchsorted(column)
        joint = crosstab(bins, y).count / len(y)
        apart = joint.sum(0) * joint.sum(1, keepdims=True)
        expected.append((joint[joint > 0] * np.log(joint[joint > 0] / apart[joint > 0])).sum())
    assert chosen(X, y, (1,), "mutual_information")[0] == pytest.approx(expected, abs=1e-9)


def test_mutual_information_finds_a_column_whose_class_means_are_equal():
    draw, y = np.random.default_rng(0), np.arange(600) % 2 == 0
    X = draw.normal(size=(600, 30))
    X[:, 7] *= np.where(y, 3, 0.3)
    assert chosen(X, y, (1,), "mutual_information")[1] == [[7]]
    rare = np.arange(600) % 10 == 0
    scores, _ = chosen(np.c_[rare, ~rare].astype(float), rare, (1,), "mutual_information")
    assert scores == pytest.approx([-0.1 * np.log(0.1) - 0.9 * np.log(0.9)] * 2)


@settings(max_examples=25)
@given(st.integers(0, 999))
def test_best_subset_equals_brute_force_and_no_swap_improves_a_larger_one(seed):
    X, y = problem(seed)
    *exact, swapped = chosen(X, y, (1, 2, 3, 4, 6), "best_subset")[1]
    for found in exact:
        best = min(residual(X, y, subset) for subset in combinations(range(11), len(found)))
        assert residual(X, y, found) == pytest.approx(best, rel=1e-3)
    swaps = [{*swapped, new} - {old} for old in swapped for new in set(range(11)) - set(swapped)]
    assert residual(X, y, swapped) <= min(residual(X, y, subset) for subset in swaps) * 1.001


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_l1_supports_meet_the_optimality_conditions_of_the_lasso(seed):
    """A support is on the path if at some penalty its signs hold and no column pulls more."""
    X, y = problem(seed)
    whole = np.corrcoef(np.c_[X, y].T)
    gram, pull = whole[:-1, :-1] + subsets.RIDGE * np.eye(11), whole[-1, :-1]
    penalties = np.abs(pull).max() * np.geomspace(1, 1e-4, 4000)[:, None]
    for support in chosen(X, y, (1, 2, 3, 5), "l1")[1]:
        inverse, on_path = np.linalg.inv(gram[np.ix_(support, support)]), False
        for bits in range(2 ** len(support)):
            signs = np.array([1 - 2 * (bits >> n & 1) for n in range(len(support))])
            weights = (pull[support] - penalties * signs) @ inverse
            calm = np.abs(pull - weights @ gram[support]) <= penalties * 1.003
            on_path |= ((weights * signs > -1e-3).all(1) & calm.all(1)).any()
        assert on_path


@pytest.mark.parametrize("selector", ["l1", "best_subset"])
def test_a_search_beats_mean_difference_where_columns_are_redundant(selector):
    draw = np.random.default_rng(0)
    first, second = draw.normal(size=(2, 2000))
    X, y = draw.normal(size=(2000, 60)), first + 0.8 * second > 0
    X[:, :6], X[:, 30], X[:, 31], X[:, 32] = first[:, None] + 0.01 * X[:, :6], second, 5, first
    plain, searched = (
        engine.fit_sparse_probe(X, y, 2, selector=s) for s in (SELECTORS[0], selector)
    )
    assert 30 not in plain.selected_features and plain.metrics.f1 < 0.85
    if selector == "best_subset":
        assert 30 in searched.selected_features and searched.metrics.f1 > 0.97
    assert engine.fit_sparse_probe(X, y, 4, selector=selector).metrics.f1 > 0.97


@pytest.mark.parametrize("selector", SELECTORS)
def test_selection_sees_no_test_row_and_is_repeated_in_each_shuffle(selector):
    X, y = problem(0, n=120, width=40)
    options = {"ks": [1, 2, 6], "selector": selector, "n_random_subsets": 2, "n_label_shuffles": 3}
    found = engine.sweep_sparse_probe(X, y, **options)
    train, test = found.results[0].train_indices.numpy(), found.results[0].test_indices.numpy()
    X[test] = 1000 * y[test, None] * np.arange(40)
    again = engine.sweep_sparse_probe(X, y, **options)
    assert all(
        map(torch.equal, *([p.selected_features for p in x.results] for x in (found, again)))
    )
    shuffled = y[train][sweep._permutations(3, len(train), 2)[2]]
    supports = [control.supports[2].tolist() for control in found.label_shuffle_controls]
    assert supports == chosen(X[train], shuffled, (1, 2, 6), selector)[1]


@pytest.mark.parametrize("selector", SELECTORS)
def test_pure_noise_stays_inside_the_bands_at_the_layer_that_the_run_chose(selector, tmp_path):
    """Thirty classes, and four layers to pick a lucky one from. A band leaves about 9% above it."""
    draw = np.random.default_rng(0)
    np.savez(tmp_path / "noise.npz", X=draw.normal(size=(4, 600, 40)), y=np.arange(600) % 30)
    options = {"selector": selector, "ks": (2, 6), "dense": False, "n_splits": 0}
    tables = run_tables(
        engine.run(engine.ProbeConfig(matrix=tmp_path / "noise.npz", **options)), "probe"
    )
    fits = tables["probe_fits"].merge(tables["probe_layers"].query("chosen"))
    tops = fits.groupby(["arm", "label", "k"])["f1"].quantile(0.95)
    for arm in ("shuffled_labels", "random_coordinates"):
        assert (tops["probe"] > tops[arm]).mean() <= 0.25
    assert fits.query("arm == 'probe'")["roc_auc"].mean() == pytest.approx(0.5, abs=0.05)
    assert tables["checks"]["passed"].all()
