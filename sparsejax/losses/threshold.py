"""Huber's threshold, from the residuals of a sparse fit.

The fit and the noise are estimated in turn, as in the scaled lasso (Sun and Zhang, 2012), starting from the
spread of y. The fit is an MCP, because what the lasso shrinks off large effects would pass for noise.

Where most of y is one value, a robust fit passes through all those rows. Their residuals are then 0, and say
nothing of the noise. So in each spread, the rows that share the commonest value of y count for less.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import shaped
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.driver import fit_path, problems_per_chunk
from sparsejax.core.lanes import progress_span
from sparsejax.core.linalg import divide, inner, matmul, orthonormalize, root
from sparsejax.core.problem import Problem
from sparsejax.core.solver import Solver
from sparsejax.data.tables import is_traced
from sparsejax.losses.huber import EFFICIENT, Huber, middle, robust_scale

TURNS, REWEIGHTINGS = 5, 20
LEVEL = 0.75  # Of the α that keeps pure noise out under the squared loss. Huber's gradients are 0.84 of its.
LEAST_NOISE = 1e-3  # Of the spread of y. As the threshold vanishes, so does the curvature that steps rely on.
FEW_TIES = 0.1  # Of the other rows. So many residuals of 0 hardly move a robust spread.


class Pilot(NamedTuple):
    """The sparse fit so far. It serves as the next one's `init`."""

    coef: Any  # (T, 1, D)
    noise: Any  # (T,) the robust standard deviation of its residuals.


def with_threshold(data: Data, solver: Callable[[Any, Pilot], Solver]) -> Data:
    """The data, with a threshold for each target. `solver` makes the sparse fit's, from its α and `init`."""
    assert isinstance(data.loss, Huber)
    if (given := data.loss.threshold) is None:
        return dataclasses.replace(data, loss=Huber(EFFICIENT * _noise(data, solver)))
    by_target = data.by_target("threshold", given)
    threshold = shaped("threshold", by_target, data.design.dtype, (), data.target_shape)
    if not is_traced(threshold) and not np.all(Huber(threshold).admits(0)):
        raise ValueError(f"threshold is {given}. Pass a positive number, or None to have it estimated.")
    return dataclasses.replace(data, loss=Huber(threshold * np.ones(len(data.y), threshold.dtype)))


def _noise(data: Data, solver: Callable[[Any, Pilot], Solver]) -> Any:
    batch, count = data.batch(), len(data.y)
    shares, spread, level = _start(batch.problems, data.y, data.fit_intercept)
    # Fits to these come back in the units and the shape of the design.
    bare = dataclasses.replace(
        data,
        shape=data.design.shape,
        origin=np.zeros(data.design.shape[1]),
        y_origin=np.zeros(count),
        target_shape=(count,),
        names=None,
        fingerprints=None,
    )

    def turn(last: Pilot, level: Any) -> Pilot:
        own = dataclasses.replace(bare, loss=Huber(EFFICIENT * last.noise))
        path = fit_path(solver((level * last.noise)[:, None], last), own, max(1, problems_per_chunk(data, 1)))
        fit = path.coef, path.intercept
        return Pilot(path.coef, _residual_scale(batch.design, batch.problems, data.y, *fit, shares, spread))

    pilot = Pilot(np.zeros((count, 1, data.design.shape[1]), data.design.dtype), spread)
    if tracing():
        return lax.fori_loop(0, TURNS, lambda _, last: turn(last, level), pilot).noise
    pilot = jax.device_get(pilot)
    if np.asarray(batch.problems.valid).all():  # Otherwise the fit itself will say what is wrong.
        with progress_span(0, 0):
            for _ in range(TURNS):
                pilot = jax.device_get(turn(pilot, np.asarray(level)))
    return pilot.noise


@kernel()
def _start(problems: Problem, y: Array, centred: bool) -> tuple[Array, Array, Array]:
    """The rows' shares in a spread, y's spread about its unpenalised columns, and the α for noise of 1."""

    def one(problem: Problem, y: Array) -> tuple[Array, Array, Array]:
        y = _counted(problem, y)
        shares = _without_excess_ties(y, problem.root_weight**2)
        y = _less_kept(problem, y, shares) if len(problem.kept) else y - centred * middle(y, shares)
        spread, features = robust_scale(y, shares), jnp.maximum(problem.free.sum(), 2).astype(y.dtype)
        level = LEVEL * jnp.sqrt(2 * jnp.log(features) / problem.samples)
        return shares, jnp.where(spread > 0, spread, 1), level

    return jax.vmap(one)(problems, y)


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

    return _counted(problem, lax.fori_loop(0, REWEIGHTINGS, reweight, residual(jnp.ones_like(y))))


@kernel()
def _residual_scale(
    design: Design, problems: Problem, y: Array, coef: Array, intercept: Array, shares: Array, spread: Array
) -> Array:
    def one(problem: Problem, y: Array, coef: Array, intercept: Array, shares: Array) -> Array:
        residual = _counted(problem, y - intercept - design.multiply(coef, problem.mean))
        fitted = jnp.sum(coef != 0, dtype=y.dtype) + (problem.mixing[0, 0] != 0)
        left = jnp.maximum(1 - fitted / problem.samples, 0.25)
        return robust_scale(residual, shares) / jnp.sqrt(left)

    return jnp.maximum(jax.vmap(one)(problems, y, coef[:, 0], intercept[:, 0], shares), LEAST_NOISE * spread)


def _counted(problem: Problem, values: Array) -> Array:
    return jnp.where(problem.valid & (problem.root_weight > 0), values, 0)
