"""Streamed moments, ridge and whitening against NumPy and SciPy."""

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats
import torch

from engine.numerics.intervals import wilson_interval
from engine.numerics.moments import Moments, Spectrum, damped_inverse


@pytest.fixture
def data():
    draw = np.random.default_rng(0)
    rows = 1000 + draw.normal(size=(500, 12)) @ draw.normal(size=(12, 12))
    targets = (rows - 1000) @ draw.normal(size=(12, 5)) + draw.normal(size=(500, 5))
    return rows.astype(np.float32), targets.astype(np.float32)


@pytest.mark.parametrize("size", [500, 64, 1])
def test_batches_of_any_size_give_the_moments_and_the_ridge_fit_of_all_rows(data, size):
    moments = Moments()
    for rows, targets in zip(*(torch.from_numpy(x).split(size) for x in data), strict=True):
        moments.add(rows, targets)
    rows, targets = (x.astype(np.float64) for x in data)
    np.testing.assert_allclose(moments.mean, rows.mean(0), rtol=1e-5)
    np.testing.assert_allclose(moments.covariance, np.cov(rows.T, bias=True), atol=2e-3)
    padded = np.vstack([rows - rows.mean(0), np.sqrt(0.3 * 500) * np.eye(12)])
    wanted = np.vstack([targets - targets.mean(0), np.zeros((12, 5))])
    np.testing.assert_allclose(moments.ridge(0.3).T, np.linalg.lstsq(padded, wanted)[0], atol=2e-3)


def test_whitening_powers_and_the_damped_inverse(data):
    covariance = np.cov(data[0].T.astype(np.float64))
    spectrum = Spectrum.of(torch.from_numpy(covariance))
    whitening = spectrum.whitening(0).numpy()
    np.testing.assert_allclose(whitening @ covariance @ whitening.T, np.eye(12), atol=1e-8)
    np.testing.assert_allclose(spectrum.power(0.5, 0), scipy.linalg.sqrtm(covariance), atol=1e-8)
    damping = 0.5 * np.linalg.eigvalsh(covariance)[5]
    inverse = damped_inverse(torch.from_numpy(covariance), 0.5).numpy()
    np.testing.assert_allclose(inverse @ (covariance + damping * np.eye(12)), np.eye(12), atol=1e-8)


@pytest.mark.parametrize("hits", [0, 3, 20])
def test_the_wilson_interval_is_scipys_at_whole_counts(hits):
    expected = scipy.stats.binomtest(hits, 20).proportion_ci(method="wilson")
    low, high = wilson_interval(pd.Series([hits / 20]), 20)
    assert (low.item(), high.item()) == pytest.approx(tuple(expected), abs=1e-6)
