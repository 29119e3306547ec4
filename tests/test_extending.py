"""A loss or a penalty is one class, written here as a user would write it."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import sparsejax as sj
from tests.designs.kinds import convert, random_calls
from tests.support import quick

X, Y, COEF = sj.datasets.make_regression(100, 12, effects=3)


class Expectile(sj.Loss):
    additive = True
    share: float

    def value(self, y, linear):
        return jnp.where(y > linear, self.share, 1 - self.share) * (y - linear) ** 2


class Logarithmic(sj.ConcavePenalty):
    knee: float

    def value(self, size, alpha):
        return alpha * self.knee * jnp.log1p(size / self.knee)


def fit(X, y, share=0.8, knee=2.0, alphas=(0.5, 0.2), tol=1e-11, **options):
    options |= {"loss": Expectile(share), "penalty": Logarithmic(knee)}
    return sj.lasso_path(X, y, np.array(alphas), tol=tol, **options)


def test_the_fit_is_a_stationary_point(x64):
    path = jax.device_get(fit(X, 1000 + 3 * Y))
    assert path.converged.all() and 3 <= path.support[0].sum() < 12
    for alpha, coef, residual in zip(path.alphas, path.coef, 1000 + 3 * Y - path.predict(X), strict=True):
        pull = 2 * np.where(residual > 0, 0.8, 0.2) * residual
        gradient, slope = pull @ X / 100, alpha / (1 + np.abs(coef) / 2)
        assert abs(pull.mean()) < 1e-5
        assert_allclose(gradient[coef != 0], (slope * np.sign(coef))[coef != 0], atol=1e-5)
        assert np.abs(gradient[coef == 0]).max() <= alpha


@pytest.mark.thorough
def test_derivatives_reach_their_parameters(x64):
    total = jax.jit(lambda both: fit(X, Y, *both).coef.sum())
    at = np.array([0.8, 2.0])
    expected = [(total(at + step) - total(at - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert np.abs(expected).min() > 0.01
    assert_allclose(jax.grad(total)(at), expected, rtol=5e-3)


@pytest.mark.parametrize("select", quick(["cv", "bic"], "bic"))
def test_an_estimator_tunes_them_and_pickles(select):
    model = sj.Lasso(loss=Expectile(0.8), penalty=Logarithmic(0.3), select=select).fit(X, Y)
    assert_allclose(model.coef_, COEF, atol=0.35)
    residual = Y - pickle.loads(pickle.dumps(model)).predict(X)
    assert np.mean(np.where(residual > 0, 0.8, 0.2) * residual) == pytest.approx(0, abs=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["packed", "sparse", "dense by samples"])
def test_they_serve_every_kind_of_x(kind):
    calls, age = random_calls(60, 519), np.linspace(-1, 1, 60)
    y = convert("dense", calls, age)[:, [3, 300]] @ [3, -3] + np.sin(np.arange(60))
    expected, found = (  # Genotypes always keep their covariates.
        fit(convert(each, calls, age), y, alphas=(0.2, 0.1), tol=1e-5, keep=[519]) for each in ("dense", kind)
    )
    assert expected.support[:, [3, 300]].all()
    assert_allclose(found.coef, expected.coef, atol=5e-3)


def test_a_class_that_is_edited_is_not_served_its_old_program(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARSEJAX_CACHE", str(tmp_path))

    def intercept(shift):
        class Shifted(sj.Loss):
            def value(self, y, linear):
                return (y + shift - linear) ** 2

        return float(sj.lasso_path(np.zeros((2, 1)), [0.0, 1], 1.0, loss=Shifted()).intercept[0])

    assert [intercept(0), intercept(2)] == pytest.approx([0.5, 2.5])
