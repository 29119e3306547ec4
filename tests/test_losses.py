"""Each loss agrees with its own derivatives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from sparsejax.core.loss import Outcome
from sparsejax.losses import LOSSES, Huber, NegativeBinomial, Tweedie

SHARES = np.array([0.1, 0.2, 0.3, 0.4])
OUTCOMES = dict.fromkeys(
    ["squared", "logistic", "poisson", "huber", "negative_binomial", "tweedie"],
    Outcome(np.array([0, 1, 0.3, 1]), None, None),
) | {
    "gamma": Outcome(np.array([0.1, 1, 0.3, 5]), None, None),
    "multinomial": Outcome(np.array([[1, 0, 0.2, 0], [0, 1, 0.5, 0], [0, 0, 0.3, 1]]), None, None),
    "multitask": Outcome(np.array([[1, 0, 0.2, 0], [0, -1, 5, 0]]), None, None),
    "cox": Outcome(np.array([2.0, 1, 2, 3]), None, np.array([1.0, 1, 1, 0])),
}
EVERY_LOSS = LOSSES | {
    "huber": Huber(0.8),
    "negative_binomial": NegativeBinomial(2.0),
    "tweedie": Tweedie(1.3),
}


@pytest.mark.parametrize("name", EVERY_LOSS)
def test_the_parts_of_a_loss_agree(x64, name):
    loss, outcome = EVERY_LOSS[name], OUTCOMES[name]
    shares, linear = SHARES, np.sin(np.arange(outcome.y.size)).reshape(outcome.y.shape) * 2
    y = loss.bind(jax.device_put(outcome), jnp.asarray(shares))

    @jax.jit
    def parts(linear):
        def total(linear):
            return shares @ loss.value(y, linear)

        gradient = loss.gradient(y, linear)
        gaps = [shares @ loss.dual(y, linear, -gradient, scale) for scale in (1.0, 0.5)]
        return jax.grad(total)(linear), jax.hessian(total)(linear), gradient, loss.curvature(y, linear), gaps

    slope, hessian, gradient, curvature, gaps = parts(linear)
    assert loss.admits(outcome.y).all()
    assert_allclose(shares * gradient, slope, atol=1e-12)
    excess = np.diag(np.ravel(shares * curvature)) - hessian.reshape(linear.size, -1)
    assert np.abs(excess).max() < 1e-12 if loss.separable else np.linalg.eigvalsh(excess).min() > -1e-12
    rise = loss.value(y, linear / 3) - loss.value(y, linear)
    assert_allclose(loss.increase(y, linear, -2 * linear / 3), rise, atol=1e-12)
    assert abs(gaps[0]) < 1e-12 < gaps[1]

    # The gap at a dual point bounds what tilting the loss by that point can gain.
    tilted = jax.jit(
        lambda x: shares @ loss.value(y, x.reshape(linear.shape)) - jnp.ravel(shares * gradient) @ x / 2
    )
    assert (
        tilted(linear.ravel()) - minimize(tilted, linear.ravel(), jac=jax.jit(jax.grad(tilted))).fun
        <= gaps[1] + 1e-9
    )
