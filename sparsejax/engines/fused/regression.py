"""The fused lasso for a general X, as a penalty for the convex engine's proximal gradient steps.

The engine's coefficients are the caller's times one number and a power of two, so runs stay exactly flat.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import select, take
from sparsejax.core.linalg import divide, epsilon, inner, norm
from sparsejax.core.plan import Plan, plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.status import RUNNING
from sparsejax.engines.convex.gradient_rounds import GradientRounds
from sparsejax.engines.convex.path import follow
from sparsejax.engines.convex.task import Limits, Task, make_task, on_grid
from sparsejax.engines.convex.window import Record, with_least_squares
from sparsejax.engines.direct.least_squares import Solution, least_squares
from sparsejax.engines.fused.homotopy import follow_path
from sparsejax.losses.datafit import LeastSquares
from sparsejax.penalties.chain import make_chain
from sparsejax.penalties.fused import Fusion


class Regression(NamedTuple):
    """With no L1 term a shift of all b is free, so `problem` has that direction projected out as well."""

    problem: Problem
    penalty: Fusion
    shift: Array  # (N,), whose product with a residual is the best shift of all b.
    alpha_max: Array  # The least alpha that gives the empty model.


def set_up(batch: Batch, l1_weight: Any) -> Regression:
    return _set_up(batch.design, batch.problems, l1_weight)


def solve(
    batch: Batch, l1_weight: Any, alphas: Any, start: Any, limits: Limits, may_hold_zero: bool
) -> tuple[Problem, Record]:
    """Every point in the caller's order, and the problems whose plain coefficients those are."""
    design, models = batch.design, set_up(batch, l1_weight)
    tasks = on_grid(_tasks(models, limits), alphas)
    plan = plan_for(design, tasks, start, problems=len(alphas))
    rounds = GradientRounds(*plan.fused)
    if start is None and plan.homotopy and not np.any(l1_weight):
        record = _finish_homotopy(plan, design, tasks, follow_path(design, tasks, models.alpha_max), rounds)
    else:
        record = follow(plan, design, tasks, start, rounds)
    direct = least_squares(design, batch.problems, batch.problems.scale, alphas) if may_hold_zero else None
    return _restore(design, batch.problems, models, tasks.order, alphas, record, direct)


def _finish_homotopy(
    plan: Plan, design: Design, tasks: Task, starts: np.ndarray, rounds: GradientRounds
) -> Record:
    """Certify what it found, and solve the other points by gradient steps."""
    record = follow(plan, design, tasks, starts, rounds._replace(capacities=()))
    settled = np.asarray(record.status) != RUNNING
    if settled.all():
        return record
    rest = tasks._replace(skip=jax.device_put(settled))
    return _select(settled, record, follow(plan, design, rest, None, rounds))


_select = kernel()(select)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _set_up(design: Design, problem: Problem, l1_weight: Array) -> Regression:
    chain, longest, rounding = make_chain(problem, l1_weight), problem.scale.max(), epsilon(problem.scale)
    relative = divide(problem.scale, longest)
    # Where the columns sum to a constant, as shares and dummies do, a shift changes nothing.
    flat = problem.project(problem.multiply(design, relative))
    shifts = (chain.l1_weight == 0) & (norm(flat) > 100 * rounding * norm(relative))
    inverse = divide(1.0, norm(flat)) * shifts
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
@jax.vmap
def _tasks(model: Regression, limits: Limits) -> Task:
    return make_task(model.problem, LeastSquares(), model.penalty, limits)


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
    shift = inner(problem.target, model.shift) - inner(coef, problem.correlate(design, model.shift))
    record = record._replace(coef=(divide(coef, lengths) + shift[:, None]) * lengths)
    if direct is None:
        return problem, record
    direct = direct._replace(coef=direct.coef * divide(scale, unscaled.scale))
    return problem, with_least_squares(model.problem.valid & (alphas == 0), direct, record)
