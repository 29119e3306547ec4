"""The fused lasso for a general X, as a penalty for the convex engine's proximal gradient steps.

The engine's coefficients are the caller's times one number and a power of two, so runs stay exactly flat.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import select, take
from sparsejax.core.linalg import divide, epsilon, inner, norm
from sparsejax.core.problem import Problem
from sparsejax.core.status import RUNNING
from sparsejax.engines.convex.fista import CHUNK
from sparsejax.engines.convex.proximal_gradient import certify_starts, solve_without_gram
from sparsejax.engines.convex.solver import with_least_squares
from sparsejax.engines.convex.squared import SquaredLoss
from sparsejax.engines.convex.task import Limits, Task, penalized_task
from sparsejax.engines.convex.window import Record
from sparsejax.engines.direct.least_squares import Solution, least_squares
from sparsejax.engines.fused.chain import Chain, dual_norm, make_chain
from sparsejax.engines.fused.homotopy import follow_path
from sparsejax.engines.fused.total_variation import denoise, denoise_runs, jumps, shrink

FEW_ROWS, FEW_ENTRIES = 256, 2**18
ROUND = 2 * CHUNK  # Steps. Short rounds hand the lane of a finished point on sooner.
STEPS_PER_SPLIT = 4  # The steps between move whole runs, and so denoise a far shorter chain.


class Fusion(NamedTuple):
    """level × weight × (Σ |b_{i+1} − b_i| + l1_weight Σ |b_i|) along the chain, with b = coef / lengths.

    It is a `Penalty` as far as `proximal_gradient` needs one, with no working set.
    """

    chain: Chain
    lengths: Array  # (D,) powers of two, at most 1; 0 outside the chain.
    weight: Array

    def prox(self, point: Array, level: Array, step: Array | float, ends: Array | None = None) -> Array:
        """With `ends` (lanes, D), the answer may jump only after those places."""
        if isinstance(step, float) and not step:  # Denoising would round a start's runs apart.
            return point * (self.lengths > 0)[:, None]
        metric = self.chain.present * self.lengths[self.chain.order] ** 2

        def one(values: Array, penalty: Array, ends: Array | None) -> Array:
            b = (
                denoise(values, metric, penalty)
                if ends is None
                else denoise_runs(values, metric, penalty, ends)
            )
            return shrink(b, penalty * self.chain.l1_weight)[self.chain.place] * self.lengths

        return jax.vmap(one)(self._values(point), step * level * self.weight, ends).T

    def prox_near(self, ahead: Array, count: Array) -> Callable[..., Array]:
        """The proximal step number `count`, which mostly keeps the runs of `ahead` whole."""
        ends = (jax.vmap(jumps)(self._values(ahead)) != 0).at[:, -1].set(True)
        return functools.partial(self.prox, ends=ends | (count % STEPS_PER_SPLIT == 0))

    def violation(self, coef: Array, gradient: Array, level: Array) -> Array:
        return jnp.zeros_like(coef)

    def duality(self, coef: Array, gradient: Array, level: Array) -> tuple[Array, Array]:
        b, chain = self._values(coef), self.chain
        scale = divide(level, jnp.maximum(level, jax.vmap(self.alpha_max, 1)(gradient)))
        size = jnp.sum(jnp.abs(jax.vmap(jumps)(b)) + chain.l1_weight * chain.present * jnp.abs(b), axis=1)
        return scale, level * self.weight * size - scale * jnp.sum(coef * gradient, axis=0)

    def alpha_max(self, gradient: Array) -> Array:
        """The least level at which the penalty outweighs `gradient` (D,)."""
        along = self.chain.present * (gradient * self.lengths)[self.chain.order]
        return divide(dual_norm(self.chain, along), self.weight)

    def _values(self, coef: Array) -> Array:
        """(lanes, D) b in the order of the chain, whose last value is repeated past its end."""
        places = jnp.minimum(jnp.arange(len(coef)), jnp.maximum(self.chain.length - 1, 0))
        return divide(coef.T, self.lengths)[:, self.chain.order[places]]


class Regression(NamedTuple):
    """With no L1 term a shift of all b is free, so `problem` has that direction projected out as well."""

    problem: Problem
    penalty: Fusion
    level: Array  # (N,), whose product with a residual is the best shift of all b.
    alpha_max: Array  # The least alpha that gives the empty model.


def pose(batch: Batch, l1_weight: Any) -> Regression:
    return _pose(batch.design, batch.problems, l1_weight)


def solve(
    batch: Batch, l1_weight: Any, alphas: Any, start: Any, limits: Limits, may_hold_zero: bool
) -> tuple[Problem, Record]:
    """Every point in the caller's order, and the problems whose plain coefficients those are."""
    design, models = batch.design, pose(batch, l1_weight)
    tasks = _tasks(models, alphas, limits)
    width = 2 * tuning().window  # The whole default grid, on an accelerator.
    if tuning().scalar_loops:  # More lanes share each pass over X, but start further from their answers.
        width = max(1, min(tuning().gradient_window, batch.data.shape[0] // 128) // len(alphas))
    if start is None and _suits_homotopy(design, l1_weight):
        record = _finish_homotopy(design, tasks, follow_path(design, tasks, models.alpha_max), width)
    else:
        record = solve_without_gram(design, tasks, start, False, width, ROUND)
    direct = least_squares(design, batch.problems, batch.problems.scale, alphas) if may_hold_zero else None
    return _restore(design, batch.problems, models, tasks.order, alphas, record, direct)


def _suits_homotopy(design: Design, l1_weight: Any) -> bool:
    """It takes a few sequential steps for each row. A trace would have to compile the fallback as well."""
    small = isinstance(design, Dense) and design.shape[0] <= FEW_ROWS and design.entries <= FEW_ENTRIES
    return small and tuning().scalar_loops and not tracing() and not np.any(l1_weight)


def _finish_homotopy(design: Design, tasks: Task, starts: np.ndarray, width: int) -> Record:
    """Certify what it found, and solve the other points by gradient steps."""
    record = certify_starts(design, tasks, starts)
    settled = np.asarray(record.status) != RUNNING
    if settled.all():
        return record
    rest = dataclasses.replace(tasks, skip=jax.device_put(settled))
    return _select(settled, record, solve_without_gram(design, rest, None, False, width, ROUND))


_select = kernel()(select)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _pose(design: Design, problem: Problem, l1_weight: Array) -> Regression:
    chain, longest, rounding = make_chain(problem, l1_weight), problem.scale.max(), epsilon(problem.scale)
    relative = divide(problem.scale, longest)
    # Where the columns sum to a constant, as shares and dummies do, a shift changes nothing.
    flat = problem.project(problem.multiply(design, relative))
    inverse = (
        divide(1.0, norm(flat)) * (chain.l1_weight == 0) * (norm(flat) > 100 * rounding * norm(relative))
    )
    problem = problem._replace(basis=jnp.concatenate([problem.basis, inverse * flat[None]]))
    target = problem.project(problem.project(problem.target))
    left = norm(target) * (norm(target) > 10 * rounding)

    # Powers of two keep the sums of `denoise` exact. Thresholding after it needs them all alike.
    exponent = jnp.frexp(lax.stop_gradient(jnp.maximum(relative, (10 * rounding) ** 0.5)))[1]
    lengths = jnp.ldexp(jnp.ones_like(relative), jnp.where(chain.l1_weight > 0, 0, jnp.minimum(exponent, 0)))
    lengths *= problem.free
    problem = problem._replace(
        valid=problem.valid & jnp.isfinite(l1_weight) & (l1_weight >= 0),
        scale=longest * lengths,
        target=divide(target, left),
        target_scale=problem.target_scale * left,
    )
    penalty = Fusion(chain, lengths, divide(divide(1.0, problem.target_scale), longest))
    alpha_max = penalty.alpha_max(problem.correlate(design, problem.target))
    return Regression(problem, penalty, flat * inverse**2, alpha_max)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None))
def _tasks(model: Regression, alphas: Array, limits: Limits) -> Task:
    return penalized_task(model.problem, SquaredLoss(), model.penalty, alphas, limits)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0, 0, 0, 0))
def _restore(
    design: Design,
    problem: Problem,
    model: Regression,
    order: Array,
    alphas: Array,
    record: Record,
    direct: Solution | None,
) -> tuple[Problem, Record]:
    record, lengths, scale = take(record, jnp.argsort(order)), model.penalty.lengths, model.problem.scale
    unscaled, problem = problem, problem._replace(scale=scale)
    coef = record.coef * divide(model.problem.target_scale, problem.target_scale)
    shift = inner(problem.target, model.level) - inner(coef, problem.correlate(design, model.level))
    record = record._replace(coef=(divide(coef, lengths) + shift[:, None]) * lengths)
    if direct is None:
        return problem, record
    direct = direct._replace(coef=direct.coef * divide(scale, unscaled.scale))
    return problem, with_least_squares(model.problem.valid & (alphas == 0), direct, record)
