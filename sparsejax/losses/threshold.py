"""The robust centre and spread that Huber's threshold, and the unit of a quantile fit, come from.

Where most of y is one value, a robust fit passes through all those rows. Their residuals are then 0, and say
nothing of the noise. So in each spread, the rows that share the commonest value of y count for less.
"""

from typing import Any

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, inner, matmul, orthonormalize, root
from sparsejax.core.problem import Problem

EFFICIENT = 1.345  # Standard deviations: the threshold that loses 5% of the efficiency on Gaussian noise.
MIDDLE_OF_NORMAL = 0.6769  # `middle` of |z|.
REWEIGHTINGS = 20
FEW_TIES = 0.1  # Of the other rows. So many residuals of 0 hardly move a robust spread.


def middle(values: Any, shares: Any, xp: Any = jnp) -> Any:
    """The mean of the middle fifth, over the last axis. Unlike the median it is continuous in the `shares`.

    >>> import numpy as np
    >>> round(float(middle(np.array([1000.0, 2, 1, 4]), np.full(4, 0.25), np)), 2)
    3.0
    """
    order = xp.argsort(values)
    weights = xp.diff(xp.cumsum(shares[order], axis=-1).clip(0.4, 0.6), prepend=0.4)
    return xp.sum(weights * xp.take_along_axis(values, order, axis=-1), axis=-1) / 0.2


def robust_scale(residual: Any, shares: Any, xp: Any = jnp) -> Any:
    """The standard deviation, if the residuals are Gaussian with mean 0."""
    return middle(xp.abs(residual), shares, xp) / MIDDLE_OF_NORMAL


def spread_about_kept(problem: Problem, y: Array) -> tuple[Array, Array, Array]:
    """y's spread about the unpenalised columns, or 1; the rows' shares in it; and the residuals."""
    shares, has_intercept = _without_excess_ties(y, problem.root_weight**2), problem.mixing[0, 0] != 0
    y = _less_kept(problem, y, shares) if len(problem.kept) else y - has_intercept * middle(y, shares)
    spread = robust_scale(y, shares)
    return jnp.where(spread > 0, spread, 1), shares, y


def _without_excess_ties(y: Array, shares: Array) -> Array:
    """Shares that sum to 1, in which the commonest value of y has no more than the next, or `FEW_TIES`."""
    values, ordered = lax.sort((lax.stop_gradient(y), shares), num_keys=1)
    run = jnp.cumsum(jnp.diff(values, prepend=values[0]) != 0)
    totals = jnp.zeros_like(shares).at[run].add(ordered)[run]
    commonest = values[jnp.argmax(totals)]
    second = jnp.max(jnp.where(values == commonest, 0, totals))
    allowed = jnp.minimum(jnp.maximum(second, FEW_TIES * (1 - totals.max())) / totals.max(), 1)
    shares = jnp.where((y == commonest) & (second > 0), allowed * shares, shares)
    return shares / shares.sum()


def _less_kept(problem: Problem, y: Array, shares: Array) -> Array:
    """The residuals of a Huber fit of the unpenalised columns, by reweighted least squares."""

    def residual(pull: Array) -> Array:
        basis = orthonormalize(pull * problem.basis)[0]
        loadings = inner(pull * problem.root_weight * y, basis)
        return y - divide(matmul(loadings, basis), pull * problem.root_weight)

    def reweight(_: Array, last: Array) -> Array:
        threshold = EFFICIENT * robust_scale(last, shares)
        return residual(jnp.where(jnp.abs(last) > threshold, root(divide(threshold, jnp.abs(last))), 1))

    last = lax.fori_loop(0, REWEIGHTINGS, reweight, residual(jnp.ones_like(y)))
    return jnp.where(problem.valid & (problem.root_weight > 0), last, 0)
