"""Two classes on a long X are sampled on far fewer rows, which must have the posterior of all."""

import jax
import numpy as np
import pytest
from scipy.special import log_ndtr
from scipy.stats import norm

import sparsejax as sj
from sparsejax.engines.preparing import prepare
from sparsejax.engines.shrinkage.fewer_rows import with_fewer_rows
from sparsejax.losses.rowwise import Probit
from tests.support import normal, quick

ROWS = 40_000


def cases(seed, level):
    """Columns that are skewed, far from 0, repeated and rare."""
    X, generator = normal(ROWS, 7, seed)
    X[:, 1], X[:, 2], X[:, 6] = np.exp(X[:, 1] / 2), X[:, 2] + X[:, 0] + 2000, np.arange(ROWS) < 12
    X[:, 5] = X[:, 4]
    liability = level + X[:, 0] - 0.5 * X[:, 1] + 0.04 * X[:, 3] + generator.normal(size=ROWS)
    return X, (liability > 0) * 1.0, generator


def newton(X, y, weights):
    """The probit's best fit, with the intercept first, and its covariance."""
    X, side, coef = np.c_[np.ones(len(X)), X], 2 * y - 1, np.zeros(1 + X.shape[1])
    for _ in range(15):
        margin = side * (X @ coef)
        slope = np.exp(norm.logpdf(margin) - log_ndtr(margin))
        covariance = np.linalg.inv(X.T * (weights * slope * (slope + margin)) @ X)
        coef += covariance @ X.T @ (weights * side * slope)
    return coef, covariance


@pytest.mark.parametrize("level", [0.5, -2.0])
def test_the_fewer_rows_have_the_same_fit_and_errors_and_keep_rare_carriers(x64, level):
    X, y, generator = cases(0, level)
    weights = generator.choice([0, 1, 3], ROWS) + X[:, 6]
    batch = prepare(X, y, weights, None, True, loss=Probit()).batch()
    short = with_fewer_rows(batch, batch.first.free).data
    rows = np.asarray(short.design.transposed)[:7].T + short.origin[:7]
    assert len(rows) < ROWS / 6 and np.count_nonzero(np.isclose(rows[:, 6], 1)) == 12
    np.testing.assert_allclose(
        np.cov(rows.T, aweights=short.weights[0], ddof=0), np.cov(X.T, aweights=weights, ddof=0), atol=1e-9
    )

    coef, covariance = newton(X[:, :5], y, weights)
    own, own_covariance = newton(rows[:, :5], short.y[0], short.weights[0])
    errors = np.sqrt(np.diag(covariance))
    assert np.abs((own - coef) / errors).max() < 0.1
    np.testing.assert_allclose(np.sqrt(np.diag(own_covariance)), errors, rtol=0.01)


@pytest.mark.parametrize("call", quick(["estimator", "path"]))
def test_the_posterior_mean_is_the_best_fit(call):
    X, y, _ = cases(1, 0.0)
    X = X[:, :5]
    coef, covariance = newton(X, y, 1.0)
    if call == "path":
        found = sj.sample_shrinkage(jax.random.key(0), X, np.c_[y, 1 - y], loss="probit").coef[:, 0]
        found = found * np.array([[1], [-1]])
    else:
        found = (model := sj.AdaptiveShrinkageClassifier().fit(X, y)).coef_
        assert np.flatnonzero(model.support_).tolist() == [0, 1, 3]
    assert np.abs((found - coef[1:]) / np.sqrt(np.diag(covariance))[1:]).max() < 1.5
