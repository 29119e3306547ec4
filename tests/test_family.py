"""Each loss agrees with its own derivatives, and a new one needs nothing but its class."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import sparsejax as sj
from sparsejax.core.families import FAMILIES
from sparsejax.core.families.base import Family, Outcome
from sparsejax.tuning.criteria import criteria_of, criterion

SHARES = np.array([0.1, 0.2, 0.3, 0.4])
OUTCOMES = dict.fromkeys(
    ["squared", "logistic", "poisson"], Outcome(np.array([0, 1, 0.3, 1]), None, None)
) | {
    "multinomial": Outcome(np.array([[1, 0, 0.2, 0], [0, 1, 0.5, 0], [0, 0, 0.3, 1]]), None, None),
    "cox": Outcome(np.array([2.0, 1, 2, 3]), None, np.array([1.0, 1, 1, 0])),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_the_parts_of_a_family_agree(x64, name):
    family, outcome = FAMILIES[name], OUTCOMES[name]
    shares, linear = np.resize(SHARES, outcome.y.size), np.sin(np.arange(outcome.y.size)) * 2
    y = family.bind(jax.device_put(outcome), jnp.asarray(shares))

    @jax.jit
    def parts(linear):
        def loss(linear):
            return shares @ family.value(y, linear)

        gradient = family.gradient(y, linear)
        gaps = [shares @ family.dual(y, linear, -gradient, scale) for scale in (1.0, 0.5)]
        return jax.grad(loss)(linear), jax.hessian(loss)(linear), gradient, family.curvature(y, linear), gaps

    slope, hessian, gradient, curvature, gaps = parts(linear)
    assert family.admits(outcome.y).all()
    assert_allclose(shares * gradient, slope, atol=1e-12)
    excess = np.diag(shares * curvature) - hessian
    assert np.abs(excess).max() < 1e-12 if family.separable else np.linalg.eigvalsh(excess).min() > -1e-12
    assert abs(gaps[0]) < 1e-12 < gaps[1]

    # The gap at a dual point bounds what tilting the loss by that point can gain.
    tilted = jax.jit(lambda x: shares @ (family.value(y, x) - gradient / 2 * x))
    assert tilted(linear) - minimize(tilted, linear, jac=jax.jit(jax.grad(tilted))).fun <= gaps[1] + 1e-9


class Exponential(Family):
    def admits(self, y):
        return y > 0

    def value(self, y, linear):
        y = jnp.where(y > 0, y, 1)
        return y * jnp.exp(-linear) + linear - jnp.log(y) - 1

    def gradient(self, y, linear):
        return 1 - y * jnp.exp(-linear)

    def curvature(self, y, linear):
        return y * jnp.exp(-linear)

    def dual(self, y, linear, residual, scale):
        ratio, own = jnp.where(y > 0, y, 1) * jnp.exp(-linear), jnp.maximum(1 + scale * residual, 0)
        return jax.scipy.special.xlogy(own, own / ratio) - own + ratio

    def link(self, mean):
        return jnp.log(mean)

    def error(self, y, linear):
        return np.asarray(self.value(y, linear))


def test_the_lasso_and_the_criteria_take_a_new_family(x64, monkeypatch):
    monkeypatch.setitem(FAMILIES, "exponential", Exponential())
    X, _, coef = sj.datasets.make_regression(100, 12, effects=3)
    y = np.random.default_rng(0).exponential(np.exp(1 + X @ coef / 3))
    path = jax.device_get(sj.lasso_path(X, y, 0.1, loss="exponential", tol=1e-10))
    assert path.converged.all() and 0 < path.support.sum() < 12
    gradient, support = (y * np.exp(-path.predict(X)[0]) - 1) @ X / 100, path.support[0]
    assert_allclose(gradient[support], 0.1 * np.sign(path.coef[0, support]), atol=1e-5)
    assert np.abs(gradient[~support]).max() < 0.1

    sizes = {"null_loss": 1.0, "count": 100, "features": 12, "unpenalized": 1, "rounding": 1e-16}
    assert criterion("bic", Exponential(), 0.6, 3, **sizes) == pytest.approx(120 + 4 * np.log(100))
    assert "mdl" not in criteria_of(Exponential())
