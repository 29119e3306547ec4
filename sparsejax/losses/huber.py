"""Huber's loss, and the threshold that a preliminary fit gives it."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.loss import Outcome, weighted_moments
from sparsejax.core.problem import Problem
from sparsejax.losses.pilot import Learnt
from sparsejax.losses.threshold import EFFICIENT, middle, robust_scale, spread_about_kept

LEVEL = 0.75  # Of the α that keeps pure noise out under the squared loss. Huber's gradients are 0.84 of its.
LEAST_NOISE = 1e-3  # Of the spread of y. As the threshold vanishes, so does the curvature that steps rely on.
REACH = 10  # Robust standard deviations of y.
SCORED = 3  # Those of the residuals, past which all held-out errors count alike.
EXACT = 1e-3  # Of the threshold. Smaller errors count alike too, so that a path on data with no noise ends.


class Observed(NamedTuple):
    y: Array
    centre: Array
    # Moving an outlier further out changes no fit. So that it cannot loosen `tol` or use up the digits,
    # the objective and its gap count no residual as larger than this.
    reach: Array


class Huber(Learnt):
    """r² / 2 for a residual r within the threshold δ, and δ |r| − δ² / 2 beyond it. Pass it as `loss=`.

    Args:
        threshold: δ, in the units of y: a positive number, or one for each target. None, which is
            `loss="huber"`, is 1.345 times a robust standard deviation of the residuals of a sparse fit.

    >>> import sparsejax as sj
    >>> path = sj.lasso_path([[0], [0], [0]], [1, 1, 1000], 1, loss=sj.Huber(threshold=2))
    >>> round(float(path.intercept[0]), 2)
    2.0
    """

    is_built_in = True
    scores_rows_alone = False
    additive = True
    has_straight_parts = True
    error_name = "robust squared error"
    parameter = "threshold"

    threshold: Any = None

    def admits(self, y: Any) -> Any:
        return (abs(y) < np.inf) & (self.threshold > 0) & (self.threshold < np.inf)

    def bind(self, outcome: Outcome, shares: Array) -> Observed:
        y, shares = lax.stop_gradient((outcome.y, shares))
        centre = middle(y, shares)
        reach = REACH * jnp.maximum(robust_scale(y - centre, shares), self.threshold)
        return Observed(outcome.y, centre, reach)

    def typical(self, y: Observed, outcome: Outcome) -> Array:
        return jnp.clip(y.y, y.centre - y.reach, y.centre + y.reach)

    def null(self, y: Observed, shares: Array) -> Array:
        return y.centre * jnp.ones_like(shares)

    def value(self, y: Observed, linear: Array) -> Array:
        residual, pull = self._counted(y, linear), -self.gradient(y, linear)
        return pull * (residual - pull / 2)

    def gradient(self, y: Observed, linear: Array) -> Array:
        return jnp.clip(linear - y.y, -self.threshold, self.threshold)

    def curvature(self, y: Observed, linear: Array) -> Array:
        return (jnp.abs(y.y - linear) < self.threshold).astype(linear.dtype)

    def step_curvature(self, y: Observed, linear: Array) -> Array:
        """The weights of iteratively reweighted least squares."""
        return self.threshold / jnp.maximum(jnp.abs(y.y - linear), self.threshold)

    def increase(self, y: Observed, linear: Array, shift: Array) -> Array:
        residual = y.y - linear
        old, new = (jnp.clip(r, -self.threshold, self.threshold) for r in (residual, residual - shift))
        return (new - old) * (residual - (new + old) / 2) - new * shift

    def dual(self, y: Observed, linear: Array, residual: Array, scale: Array) -> Array:
        """A dual point that is a little past the threshold is charged as one that falls as far short."""
        own, pull = scale * residual, -self.gradient(y, linear)
        return jnp.abs((pull - own) * (self._counted(y, linear) - (pull + own) / 2))

    def held_out(self, outcome: Outcome, linear: np.ndarray, seen: np.ndarray, scored: np.ndarray) -> Any:
        """Twice the loss, with outliers pulled in. Or they would swamp its standard error."""
        size, weights = np.abs(outcome.y - linear), seen + scored
        if len(weights):
            scale = np.maximum(robust_scale(size, weights / weights.sum(), np), self.threshold / EFFICIENT)
            size = size.clip(EXACT * self.threshold, SCORED * scale[:, None])
        pull = np.minimum(size, self.threshold)
        return weighted_moments(pull * (2 * size - pull), scored)

    def first_guess(self, problem: Problem, outcome: Outcome) -> tuple[Self, tuple[Array, Array]]:
        """From y's spread about its unpenalised columns. That spread and the rows' shares in it are kept."""
        spread, shares, _ = spread_about_kept(problem, outcome.y)
        return self._replace(threshold=EFFICIENT * spread), (shares, spread)

    def next_guess(self, problem: Problem, outcome: Outcome, linear: Array, used: Array, kept: Any) -> Self:
        shares, spread = kept
        noise = robust_scale(outcome.y - linear, shares) / jnp.sqrt(1 - used)
        return self._replace(threshold=EFFICIENT * jnp.maximum(noise, LEAST_NOISE * spread))

    def gradient_spread(self, problem: Problem, outcome: Outcome) -> Array:
        return LEVEL * self.threshold / EFFICIENT

    def _counted(self, y: Observed, linear: Array) -> Array:
        """The residual within its reach, with the derivatives of the whole."""
        residual = y.y - linear
        return lax.stop_gradient(residual.clip(-y.reach, y.reach)) + (residual - lax.stop_gradient(residual))
