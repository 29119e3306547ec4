"""On collinear columns every loss gets exact answers, which plain NumPy finds optimal."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear
from scipy.special import expit

import sparsejax as sj
from sparsejax.engines.convex.exact.subproblems import Entrywise, Grouped
from tests.outcomes.reference import residual
from tests.plain_call.test_searches import spectra
from tests.support import normal, quick

X, SIGNAL = spectra(80, 150)
X[:, 7] = X[:, 70]
RNG = np.random.default_rng(0)
OUTCOMES = {
    "logistic": {"y": 1.0 * (RNG.random(80) < expit(2 * SIGNAL)), "offset": RNG.normal(0, 0.3, 80)},
    "poisson": {"y": 1.0 * RNG.poisson(np.exp(SIGNAL))},
    "cox": {"y": RNG.exponential(np.exp(-SIGNAL)), "event": RNG.random(80) < 0.8},
    "multinomial": {"y": np.eye(3)[np.digitize(SIGNAL + RNG.normal(0, 0.5, 80), [-0.5, 0.5])]},
}
ALPHAS = np.geomspace(0.03, 1e-3, 8)


def assert_groups_are_optimal(gradient, coef, bound, tolerance):
    """Each row is a group."""
    lengths = np.linalg.norm(coef, axis=1)
    used = lengths > 0
    assert (np.linalg.norm(gradient, axis=1) <= bound * (1 + tolerance)).all()
    assert_allclose(gradient[used], bound * coef[used] / lengths[used, None], atol=tolerance * bound)


@given(st.integers(0, 1000))
def test_bounded_least_squares_is_scipys(seed):
    A, rng = normal(12, 8, seed)
    A[:, 1] = A[:, 0] + 0.01 * A[:, 1]
    y, lower, upper = rng.normal(size=12), -rng.choice([0, 0.2, np.inf], 8), rng.choice([0.1, np.inf], 8)
    start = rng.normal(size=8).clip(lower, upper)
    found = Entrywise(np.zeros(8), np.zeros(8), lower, upper).minimize(A.T @ A, A.T @ y, start)
    assert_allclose(found, lsq_linear(A, y, (lower, upper), "bvls", tol=1e-14).x, atol=1e-6)


@given(st.integers(0, 1000), st.sampled_from([0.0, 0.5]), st.booleans())
def test_groups_are_solved_from_any_start(seed, ridge, from_nothing):
    A, rng = normal(10, 12, seed)
    A, y, start = A[:, :1] + 0.1 * A, rng.normal(size=10), rng.normal(size=12) * (not from_nothing)
    penalty = Grouped(np.full(12, 0.1), np.full(12, ridge), np.arange(12) // 3 * 3)
    coef = penalty.minimize(A.T @ A + 1e-12 * np.eye(12), A.T @ y, start)
    gradient = A.T @ (y - A @ coef) - ridge * coef
    assert_groups_are_optimal(gradient.reshape(4, 3), coef.reshape(4, 3), 0.1, 1e-5)


@pytest.mark.parametrize("loss", quick(OUTCOMES, "logistic"))
def test_a_likelihood_is_optimal_with_no_first_order_step(x64, loss):
    path = sj.lasso_path(X, alphas=ALPHAS, loss=loss, keep=[3], tol=1e-6, **OUTCOMES[loss])
    assert path.converged.all() and not path.steps.any()
    for alpha, coef, intercept in zip(ALPHAS, *map(np.asarray, (path.coef, path.intercept)), strict=True):
        gradient = residual(loss, coef @ X.T + intercept[..., None], **OUTCOMES[loss]) @ X / 80
        assert_allclose(gradient[..., 3], 0, atol=1e-7)
        gradient, coef = (np.delete(each, 3, axis=-1).T.reshape(149, -1) for each in (gradient, coef))
        assert_groups_are_optimal(gradient, coef, alpha, 1e-4)


@pytest.mark.thorough
def test_huber_is_optimal_there(x64):
    y = SIGNAL + 0.1 * RNG.standard_t(2, 80)
    path = sj.lasso_path(X, y, ALPHAS / 10, loss=sj.Huber(threshold=0.1), tol=1e-6)
    assert path.converged.all() and np.median(path.steps) == 0
    gradient = (y - path.predict(X)[-1]).clip(-0.1, 0.1) @ X / 80
    assert_groups_are_optimal(gradient[:, None], path.coef[-1][:, None], ALPHAS[-1] / 10, 1e-3)


def test_groups_are_optimal_with_no_first_order_step(x64):
    weights = np.arange(80) % 3
    path = sj.group_lasso_path(X, SIGNAL, np.arange(150) // 5, ALPHAS / 10, sample_weight=weights)
    assert path.converged.all() and not path.steps.any()
    gradient = weights * (SIGNAL - path.predict(X)[-1]) @ X / weights.sum()
    assert_groups_are_optimal(gradient.reshape(30, 5), path.coef[-1].reshape(30, 5), 5**0.5 * 1e-4, 1e-4)


@pytest.mark.thorough
def test_several_targets_are_optimal_there(x64):
    Y = np.c_[SIGNAL, X[:, 20] - X[:, 90]] + 0.05 * RNG.normal(size=(80, 2))
    model = sj.MultiTaskLasso(alpha=0.003).fit(X, Y)
    assert_groups_are_optimal(X.T @ (Y - model.predict(X)) / 80, model.coef_.T, 0.003, 1e-4)


@pytest.mark.thorough
def test_a_support_that_outgrows_exact_steps_goes_back_to_the_rounds(x64):
    wide, y = spectra(80, 600)
    path = sj.group_lasso_path(wide, y, np.arange(600) // 150, [1e-2, 1e-3])
    assert path.converged.all() and path.support[-1].sum() >= 300 and path.steps.all()
