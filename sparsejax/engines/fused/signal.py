"""The fused lasso with one coefficient for each sample. It is solved exactly, with no matrix."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import drive, next_lanes, put
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.engines.convex.window import Record
from sparsejax.penalties.base import soft_threshold
from sparsejax.penalties.chain import Chain, dual_norm, make_chain
from sparsejax.penalties.total_variation import accumulate, denoise, jumps, previous, refit


class Signal(NamedTuple):
    """The samples of positive weight, in the order of the chain."""

    valid: Array
    chain: Chain
    y: Array  # (N,) as given.
    values: Array  # (N,) (y − centre) / unit.
    weights: Array  # (N,), at most 1.
    samples: Array
    centre: Array
    unit: Array
    null: Array  # Twice the objective of the empty model, in the units of `values` and `weights`.
    alpha_max: Array  # The least alpha that gives the empty model.


class Points(NamedTuple):
    """A path in progress."""

    coef: Array  # (L, D)
    gap: Array  # (L,)
    steps: Array  # (L,)
    finished: Array  # (L,)


def set_up(batch: Batch, l1_weight: Any) -> Signal:
    """Each problem's signal. y is read as given, since the problem's own copy is rounded by scaling."""
    return _set_up(batch.problems, batch.data.y[batch.targets], l1_weight)


def solve(batch: Batch, signals: Signal, alphas: Any, tol: Any) -> tuple[Problem, Record]:
    """Every point, and problems for which plain coefficients are the caller's."""
    points = drive(functools.partial(_advance, signals, alphas), _begin(signals, alphas))
    scale, target_scale = _unit_scales(batch.problems)
    problems = batch.problems._replace(scale=scale, target_scale=target_scale)
    return problems, _record(signals.valid, alphas, points, tol)


@kernel()
def _unit_scales(problems: Problem) -> tuple[Array, Array]:
    return jnp.ones_like(problems.scale), jnp.ones_like(problems.target_scale)


@kernel()
@jax.vmap
def _set_up(problem: Problem, y: Array, l1_weight: Array) -> Signal:
    chain = make_chain(problem, l1_weight)
    y = jnp.where(chain.present, y[chain.order], 0)
    weights = chain.present * (problem.root_weight[chain.order] / problem.root_weight.max()) ** 2
    shares = divide(weights, weights.sum())
    centre = y[0] + jnp.sum(shares * (y - y[0]))  # Exact for a constant signal.
    unit = jnp.max(chain.present * jnp.abs(y - centre))
    unit = jnp.where(unit > 0, unit, 1)
    values = chain.present * (y - centre) / unit
    residual = jnp.where(chain.l1_weight > 0, y / unit, values)
    alpha_max = unit * dual_norm(chain, shares * residual)
    null = jnp.sum(weights * residual**2)
    valid = problem.valid & jnp.isfinite(l1_weight) & (l1_weight >= 0)
    return Signal(valid, chain, y, values, weights, problem.samples, centre, unit, null, alpha_max)


@kernel()
@jax.vmap
def _begin(signal: Signal, alphas: Array) -> Points:
    """The points that need no search are finished at once."""
    searched = signal.valid & (alphas > 0) & (alphas < signal.alpha_max * (1 - 8 * epsilon(alphas)))
    empty = jnp.where(signal.chain.l1_weight > 0, 0, signal.centre)
    exact = jnp.where(alphas[:, None] == 0, signal.y[signal.chain.place], empty)
    return Points(exact, jnp.zeros_like(alphas), jnp.zeros(len(alphas), jnp.int32), ~searched)


@kernel(donate=("points",))
def _advance(signals: Signal, alphas: Array, points: Points) -> Points:
    """Solve one more point of each problem."""

    def one(signal: Signal, alphas: Array, points: Points) -> Points:
        point = next_lanes(points.finished, 1)[0][0]
        solved = Points(*_fit(signal, alphas[point]), jnp.int32(1), jnp.bool_(True))
        return put(points, jnp.where(points.finished[point], len(alphas), point), solved)

    return jax.vmap(one)(signals, alphas, points)


@kernel(donate=("points",))
def _record(valid: Array, alphas: Array, points: Points, tol: Array) -> Record:
    valid = valid[:, None] & jnp.isfinite(alphas) & (alphas >= 0)
    valid &= jnp.isfinite(points.gap) & jnp.isfinite(points.coef).all(axis=-1)
    status = jnp.where(points.gap <= tol, Status.CONVERGED, Status.MAX_STEPS)
    status = jnp.where(valid, status, Status.INVALID_INPUT)
    return Record(points.coef, jnp.zeros_like(points.gap), points.gap, points.steps, status)


def _fit(signal: Signal, alpha: Array) -> tuple[Array, Array]:
    values, weights, chain = signal.values, signal.weights, signal.chain
    penalty = alpha / signal.unit * weights.sum()
    x = denoise(values, weights, penalty)
    duals = penalty * jnp.sign(jumps(x))
    ends = (jumps(x) != 0).at[-1].set(True)
    x = refit(x, values, weights, duals, ends)  # Removes the rounding that a long run gathers.

    # Within each run, integrate the residuals from the dual at its start. What has to be cut off to make
    # that feasible is the mismatch between the residuals and the dual point.
    terms = jnp.stack([weights * (x - values), previous(duals)], axis=1)
    integral, incoming = accumulate(terms, previous(ends)).T
    fixed = ends | (jnp.arange(len(x)) >= chain.length - 1)
    allowed = jnp.clip(integral, -penalty - incoming, penalty - incoming)
    excess = integral - jnp.where(fixed, duals - incoming, allowed)
    mismatch = excess - previous(jnp.where(ends, 0, excess))
    slack = penalty * jnp.abs(jumps(x)) - duals * jumps(x)
    gap = divide(jnp.sum(divide(mismatch**2, weights) + 2 * slack), signal.null)

    # A sample's L1 term has its weight, as a repeated row's would, so thresholding is exact and adds no gap.
    threshold = alpha * chain.l1_weight * signal.samples
    return soft_threshold(signal.centre + signal.unit * x, threshold)[chain.place], gap
