"""A likelihood on a long X, which takes quasi-Newton steps and is checked a band of rows at a time."""

import jax
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, xlogy
from sklearn import linear_model

import sparsejax as sj
from tests.outcomes.reference import residual
from tests.outcomes.test_paths import assert_optimal

ROWS = 2500


def awkward(seed, loss):
    """A rare dummy, a skewed column, near-duplicates, a large mean; and an offset and weights."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(ROWS, 8))
    X[:, 1], X[:, 2], X[:, 3] = rng.random(ROWS) < 0.01, np.exp(X[:, 2]), X[:, 0] + X[:, 3] / 30
    offset, weights = rng.normal(0, 0.3, ROWS), rng.poisson(1.5, ROWS)
    linear = (
        rng.uniform(0.3, 2) * (X[:, 0] + 2 * X[:, 1] - X[:, 2] / 2 + X[:, 7]) + rng.uniform(-4, 2) + offset
    )
    y = rng.random(ROWS) < expit(linear) if loss == "logistic" else rng.poisson(np.exp(linear.clip(max=9)))
    return X + 20 * (np.arange(8) == 4), y * 1.0, offset, weights


def objectives(path, loss, X, y, offset, weights, keep):
    linear = np.asarray(path.coef, float) @ X.T + np.asarray(path.intercept, float)[:, None] + offset
    terms = np.logaddexp(0, linear) if loss == "logistic" else np.exp(linear) + xlogy(y, y) - y
    penalty = np.asarray(path.alphas, float) * np.abs(np.delete(path.coef, keep, axis=1)).sum(axis=1)
    return (terms - y * linear) @ weights / weights.sum() + penalty


@pytest.mark.parametrize("loss", ["logistic", "poisson"])
@given(st.integers(0, 10_000))
@settings(max_examples=5)
def test_the_gap_bounds_the_distance_from_the_least_objective(loss, seed):
    X, y, offset, weights = awkward(seed, loss)
    options = {"loss": loss, "offset": offset, "sample_weight": weights, "keep": [7]}
    with jax.enable_x64(True):
        path = jax.device_get(sj.lasso_path(X, y, **options))
        # A sparse X takes another route, with the exact gap.
        best = jax.device_get(
            sj.lasso_path(scipy.sparse.csr_array(X), y, path.alphas[::9], tol=1e-8, **options)
        )
    found, least = (objectives(each, loss, X, y, offset, weights, [7]) for each in (path, best))
    assert path.converged.all() and best.converged.all() and path.support[-1].sum() > 3
    assert (found[::9] - least <= path.gap[::9] * least[0] + 1e-10).all()
    assert path.gap.max() <= 1e-4


@pytest.mark.parametrize("traced", [False, pytest.param(True, marks=pytest.mark.thorough)])
@pytest.mark.parametrize("loss", ["logistic", "poisson", "cox"])
def test_a_float32_path_is_optimal(loss, traced):
    rng = np.random.default_rng(1)
    X, signal, _ = sj.datasets.make_regression(ROWS, 12, effects=3, correlation=0.6, noise=0)
    arguments = {
        "logistic": {"y": 1.0 * (rng.random(ROWS) < expit(signal - 2))},
        "poisson": {"y": 1.0 * rng.poisson(np.exp(signal / 3))},
        "cox": {"y": rng.exponential(np.exp(-signal)), "event": rng.random(ROWS) < 0.7},
    }[loss]

    def fit(X):
        return sj.lasso_path(X, loss=loss, **arguments)

    path = jax.device_get((jax.jit(fit) if traced else fit)(X))
    assert path.converged.all() and path.support[-1].sum() > 3
    for point in range(0, 100, 11):
        found = residual(loss, X @ path.coef[point] + path.intercept[point], **arguments) / ROWS
        assert_optimal(found[None] @ X, path.coef[point, None], path.alphas[point], 1e-3)


def test_classes_that_separate_and_a_far_first_penalty_converge():
    X = np.random.default_rng(2).normal(size=(ROWS, 8))
    path = sj.lasso_path(X, 1.0 * (X[:, 0] > 1), [1e-4, 1e-5], loss="logistic")
    assert path.converged.all()
    assert ((X @ path.coef[1] + path.intercept[1] > 0) == (X[:, 0] > 1)).mean() > 0.998


@pytest.mark.thorough
def test_a_logistic_garrote_on_a_long_x_ends_at_the_best_fit_of_the_true_features():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(6000, 12))
    y = generator.random(6000) < 1 / (1 + np.exp(1 - X[:, [1, 4, 9]] @ [2, -1, 0.5]))
    model = sj.LogisticGarrote().fit(X, y)
    expected = linear_model.LogisticRegression(C=1e6, tol=1e-10).fit(X[:, [1, 4, 9]], y)
    assert np.flatnonzero(model.support_).tolist() == [1, 4, 9]
    np.testing.assert_allclose(model.coef_[[1, 4, 9]], expected.coef_[0], atol=0.005)
    np.testing.assert_allclose(model.intercept_, expected.intercept_[0], atol=0.005)
