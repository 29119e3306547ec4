"""Each loss agrees with its own derivatives, and a new one needs nothing but its class."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import sparsejax as sj
from sparsejax.core.family import FAMILIES, Family
from sparsejax.tuning.criteria import criteria_of, criterion


class Poisson(Family):
    def admits(self, y):
        return y >= 0

    def value(self, y, linear):
        return jnp.exp(linear) - y * linear + jax.scipy.special.xlogy(y, y) - y

    def gradient(self, y, linear):
        return jnp.exp(linear) - y

    def curvature(self, y, linear):
        return jnp.exp(linear)

    def dual(self, y, linear, residual):
        return self.value(jnp.maximum(y - residual, 0), linear)

    def link(self, mean):
        return jnp.log(jnp.maximum(mean, 1e-9))

    def mean(self, linear):
        return np.exp(linear)

    def error(self, y, linear):
        return np.asarray(self.value(y, linear))


@pytest.mark.parametrize("family", [*FAMILIES.values(), Poisson()], ids=repr)
def test_the_parts_of_a_family_agree(x64, family):
    y, linear = np.array([0, 1, 0.3, 1]), np.array([-2, 0, 0.5, 3.0])
    slope = jax.grad(family.value, 1)
    assert family.admits(y).all()
    assert_allclose(family.gradient(y, linear), jax.vmap(slope)(y, linear))
    assert_allclose(family.curvature(y, linear), jax.vmap(jax.grad(slope, 1))(y, linear))
    assert_allclose(family.dual(y, linear, -family.gradient(y, linear)), 0, atol=1e-12)
    assert (family.dual(y, linear, y - expit(linear + 1)) > 0).all()
    assert_allclose(family.link(jnp.asarray(family.mean(linear))), linear, atol=1e-12)
    assert_allclose(family.error(y, linear), (1 + family.quadratic) * family.value(y, linear))


def test_the_lasso_and_the_criteria_take_a_new_family(x64, monkeypatch):
    monkeypatch.setitem(FAMILIES, "poisson", Poisson())
    X, _, coef = sj.datasets.make_regression(100, 12, effects=3)
    y = np.random.default_rng(0).poisson(np.exp(1 + X @ coef / 3))
    path = jax.device_get(sj.lasso_path(X, y, 0.3, loss="poisson", tol=1e-10))
    assert path.converged.all() and 0 < path.support.sum() < 12
    gradient, support = (y - np.exp(path.predict(X)[0])) @ X / 100, path.support[0]
    assert_allclose(gradient[support], 0.3 * np.sign(path.coef[0, support]), atol=1e-5)
    assert np.abs(gradient[~support]).max() < 0.3

    sizes = {"null_loss": 1.0, "count": 100, "features": 12, "unpenalized": 1, "rounding": 1e-16}
    assert criterion("bic", Poisson(), 0.6, 3, **sizes) == pytest.approx(120 + 4 * np.log(100))
    assert "mdl" not in criteria_of(Poisson())
