"""The bridge, against scikit-learn at its two convex ends, its stationarity condition and a plain search."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import Lasso, Ridge

import sparsejax as sj
from tests.support import H, Y, a, b

X, y, _ = sj.datasets.make_regression(40, 12, effects=3, correlation=0.5)
ALPHAS = [0.2, 0.02]


@pytest.mark.parametrize(
    ("q", "peer"), [(1, lambda alpha: Lasso(alpha, tol=1e-12)), (2, lambda alpha: Ridge(2 * 40 * alpha))]
)
def test_the_ends_are_the_lasso_and_ridge(x64, q, peer):
    path = sj.bridge_path(X + 1, y, ALPHAS, q=q, tol=1e-12)
    fits = [peer(alpha).fit(X + 1, y) for alpha in ALPHAS]
    assert_allclose(path.coef, [fit.coef_ for fit in fits], atol=1e-5)
    assert_allclose(path.intercept, [fit.intercept_ for fit in fits], atol=1e-5)


@given(seed=st.integers(0, 10**6), q=st.sampled_from([0.1, 0.5, 0.9, 1.3, 1.8]))
def test_every_point_is_stationary(seed, q):
    X, y, _ = sj.datasets.make_regression(40, 12, effects=3, correlation=0.5, seed=seed)
    X *= np.linspace(0.5, 3, 12)
    with jax.enable_x64(True):
        path = jax.device_get(sj.bridge_path(X, y, ALPHAS, q=q, tol=1e-12))
    assert path.converged.all()
    assert path.support[1].any()
    gradient = (y - path.coef @ X.T - path.intercept[:, None]) @ X / len(y)
    slope = q * path.alphas[:, None] * np.abs(np.where(path.support, path.coef, 1)) ** (q - 1)
    assert_allclose(gradient[path.support], (np.sign(path.coef) * slope)[path.support], atol=1e-4)


@pytest.mark.parametrize("q", [0.3, 0.7, 1.5])
def test_orthogonal_columns_get_the_global_minimum(q):
    path = sj.bridge_path(H, Y, q=q, tol=1e-6)
    assert path.converged.all()

    def objective(coef, effect):
        return (coef - effect) ** 2 / 2 + np.asarray(path.alphas)[:, None] * np.abs(coef) ** q

    for coef, effect in zip(np.asarray(path.coef).T, [3, 1, 0], strict=True):
        least = objective(np.linspace(0, 3, 3001), effect).min(axis=1)
        assert_allclose(objective(coef[:, None], effect)[:, 0], least, atol=1e-4)


@pytest.mark.parametrize("q", [0.5, 1.5])
def test_wide_float32_data_with_constant_and_duplicate_columns(q):
    X, y, coef = sj.datasets.make_regression(80, 600, effects=3, noise=0.5)
    X[:, :2], X[:, 2] = 7, X[:, 3]
    path = sj.bridge_path(X, y, [0.1, 0.05], q=q)
    assert path.converged.all()
    assert not path.support[:, :2].any()
    assert set(np.argsort(-np.abs(path.coef[0]))[:3].tolist()) == set(np.flatnonzero(coef))


def test_alpha_zero_is_least_squares():
    assert_allclose(sj.bridge_path(np.c_[a, a + 0.01 * b], Y, 0.0).coef[0], [-97, 100], rtol=1e-3)


@pytest.mark.parametrize("q", [0, -1, 2.5, np.nan, "half", None, [0.5]])
def test_q_out_of_range(q):
    with pytest.raises(ValueError, match="Pass a number above 0 and at most 2"):
        sj.bridge_path(H, Y, q=q)
