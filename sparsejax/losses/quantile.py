"""The quantile loss, and its datafit. It has a kink and no curvature, so `kernels.splitting` minimises it."""

from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.linalg import inner
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem
from sparsejax.losses.datafit import Likelihood, usable_outcome, weighted_step
from sparsejax.losses.threshold import spread_about_kept

# These two are in robust standard deviations of y.
REACH = 10  # So that an outlier cannot loosen `tol`, the objective counts no residual as larger than this.
BEND = 1e-3  # For the empty model and for starts, the kink is rounded off within this distance.
REWEIGHTINGS = 100


class Quantile(Loss):
    """τ r for a residual r above 0, and (τ − 1) r below. Pass it as `loss=`, to predict that quantile of y.

    Args:
        quantile: τ, between 0 and 1: the share of y that should lie below the prediction. The default, 0.5,
            is the median.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0]] * 5, [1, 2, 3, 4, 100], 1, loss=sj.Quantile(0.7))
    >>> round(float(path.intercept[0]), 1)
    4.0
    """

    is_built_in = True
    additive = True
    has_straight_parts = True
    has_kink = True
    error_name = "quantile loss"

    quantile: Any = 0.5

    def admits(self, y: Any) -> Any:
        return (abs(y) < np.inf) & (self.quantile > 0) & (self.quantile < 1)

    def value(self, y: Array, linear: Array) -> Array:
        return (y - linear) * (self.quantile - (y < linear))

    def mean(self, linear: np.ndarray) -> np.ndarray:
        return linear

    def error(self, y: np.ndarray, linear: np.ndarray) -> np.ndarray:
        return (y - linear) * (float(self.quantile) - (y < linear))

    def deviance(self, error: np.ndarray, count: np.ndarray) -> np.ndarray:
        """That of the asymmetric Laplace distribution, whose scale is estimated."""
        return 2 * count * np.log(error)


class QuantileFit(Likelihood):
    """The loss over `unit`, which is y's robust spread. Its `y` and its linear predictor are in that unit."""

    loss: Quantile

    @classmethod
    def of(cls, loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Self, Array]:
        assert isinstance(loss, Quantile)
        outcome, valid = usable_outcome(loss, problem, outcome)
        unit = spread_about_kept(problem, outcome.y)[0]
        loss = loss._replace(quantile=jnp.where(valid, loss.quantile, 0.5).astype(unit.dtype))
        return cls(loss, outcome.y / unit, None, unit, 1 / unit), valid

    def slopes(self, problem: Problem) -> tuple[Array, Array]:
        """(N,) the least and the most that each row's `residual` may be."""
        return problem.root_weight * (self.loss.quantile - 1), problem.root_weight * self.loss.quantile

    def value(self, problem: Problem, linear: Array) -> Array:
        return inner(
            self.loss.value((self.y - linear).clip(-REACH, REACH), 0 * linear), problem.root_weight**2
        )

    def residual(self, problem: Problem, linear: Array) -> Array:
        return jnp.clip(problem.root_weight * (self.y - linear) / BEND, *self.slopes(problem))

    def slack(self, problem: Problem, linear: Array, residual: Array) -> Array:
        """The loss's share of the duality gap, at a `residual` that is within the `slopes`."""
        errors, (least, most) = problem.root_weight * (self.y - linear), self.slopes(problem)
        return jnp.sum(errors * (jnp.where(errors < 0, least, most) - residual), axis=-1)

    def best_intercepts(self, problem: Problem, fitted: Array | float) -> Array:
        """By reweighted least squares, from those of a robust fit."""

        def reweight(_: Array, intercepts: Array) -> Array:
            linear = self.linear(problem, fitted, intercepts)
            gradient = inner(self.residual(problem, linear), problem.basis)
            return intercepts + weighted_step(problem, gradient, 1 / jnp.abs(self.y - linear).clip(BEND))

        rest = self.y - self.linear(problem, fitted)
        start = inner(problem.root_weight * (rest - spread_about_kept(problem, rest)[2]), problem.basis)
        return lax.fori_loop(0, REWEIGHTINGS, reweight, start)
