"""The fused lasso for a general X: accelerated proximal gradient, stopped by the duality gap.

A few lanes work down the path together. One that has its certificate takes the next penalty, and starts from
the densest of them. The variables are the caller's coefficients times one number, so runs stay exactly flat.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, is_traced, put, select
from sparsejax.core.limits import Limits
from sparsejax.core.linalg import divide, epsilon, inner, norm
from sparsejax.core.problem import Problem
from sparsejax.solvers.fused_chain import Chain, Points, begin, dual_norm, make_chain
from sparsejax.solvers.least_squares import Solution, least_squares
from sparsejax.solvers.total_variation import denoise_runs, jumps, shrink

STEPS_PER_CHECK = 10
STEPS_PER_SPLIT = 4  # The steps between move whole runs, and so denoise a far shorter chain.


class Regression(NamedTuple):
    """½ ‖target − Ab‖² + penalty (Σ |b_{i+1} − b_i| + l1_weight Σ |b_i|), where coef = b · unit.

    With no L1 term a shift of all b is not penalised, so `problem` has that direction projected out as well.
    """

    chain: Chain
    problem: Problem
    lengths: Array  # (D,) the columns of A are the plain problem's times these; the largest is 1.
    metric: Array  # (D,) in the order of the chain, at least `lengths` squared.
    level: Array  # (N,), whose product with a residual is the best shift of all b.
    unit: Array
    alpha_unit: Array  # alpha = penalty · alpha_unit.
    emptying: Array  # The least alpha that gives the empty model.

    def multiply(self, design: Design, b: Array) -> Array:
        return self.problem.multiply(design, b[self.chain.place] * self.lengths)

    def correlate(self, design: Design, residual: Array) -> Array:
        gradient = self.problem.correlate(design, residual) * self.lengths
        return jnp.where(self.chain.present, gradient[self.chain.order], 0)


class _Lane(NamedTuple):
    point: Array  # L for a lane with nothing to do.
    b: Array  # (D,)
    residual: Array  # (N,)
    velocity: Array  # (D,) the last move.
    fitted_velocity: Array  # (N,) A @ velocity.
    age: Array  # Steps since the momentum was last dropped.
    curvature: Array  # The inverse of the step length.
    steps: Array


class _State(NamedTuple):
    points: Points
    lanes: _Lane
    waiting: Array  # (L,), true for the points that no lane has taken.

    @property
    def finished(self) -> Array:
        return self.points.finished


def pose(batch: Batch, l1_weight: Any) -> Regression:
    return _pose(batch.design, batch.problems, l1_weight)


def solve(
    batch: Batch, models: Regression, alphas: Any, valid: Array, init: Any, limits: Limits
) -> tuple[Points, Array]:
    """Every point, with `coef` in the caller's order and units, and the intercepts."""
    design, (problems, points) = batch.design, alphas.shape
    # More lanes share each pass over X, but start further from their answers.
    width = min(points, max(1, min(8, design.shape[0] // 128) // problems)) if on_cpu() else points
    state = _begin(design, models, alphas, valid, init, width)
    advance = functools.partial(_advance, design, models, alphas, limits, init is not None)
    found = drive(advance, state).points
    unpenalized = is_traced(alphas) or (jax.device_get(alphas) == 0).any()
    direct = least_squares(design, batch.problems, batch.problems.scale, alphas) if unpenalized else None
    return _restore(design, batch.problems, models, alphas, found, direct)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _pose(design: Design, problem: Problem, l1_weight: Array) -> Regression:
    chain, longest, rounding = make_chain(problem, l1_weight), problem.scale.max(), epsilon(problem.scale)
    lengths = divide(problem.scale, longest)
    # Where the columns sum to a constant, as shares and dummies do, a shift changes nothing.
    flat = problem.project(problem.multiply(design, lengths))
    inverse = divide(1.0, norm(flat)) * (chain.l1_weight == 0) * (norm(flat) > 100 * rounding * norm(lengths))
    problem = problem._replace(basis=jnp.concatenate([problem.basis, inverse * flat[None]]))
    target = problem.project(problem.project(problem.target))
    problem = problem._replace(target=target * (norm(target) > 10 * rounding))

    # Powers of two keep the sums of `denoise` exact. Thresholding after it needs a uniform metric.
    metric = jnp.ldexp(jnp.ones_like(lengths), jnp.frexp(jnp.maximum(lengths**2, 10 * rounding))[1])
    metric = chain.present * jnp.where(chain.l1_weight > 0, 1, jnp.minimum(metric, 1)[chain.order])
    units = divide(problem.target_scale, longest), problem.target_scale * longest
    model = Regression(chain, problem, lengths, metric, flat * inverse**2, *units, emptying=longest)
    gradient = model.correlate(design, problem.target)
    return model._replace(emptying=model.alpha_unit * dual_norm(chain, gradient))


@kernel(static=("width",))
def _begin(
    design: Design, models: Regression, alphas: Array, valid: Array, init: Array | None, width: int
) -> _State:
    def one(model: Regression, alphas: Array, valid: Array, init: Array | None) -> _State:
        points = begin(model.chain, alphas, valid, model.emptying)
        if init is not None:
            b = divide(init[:, model.chain.order], model.unit)
            points = points._replace(coef=jnp.where(jnp.isfinite(b) & ~points.finished[:, None], b, 0))
        b, rows = (jnp.zeros((width, size), design.dtype) for size in design.shape[::-1])
        counts, ones = jnp.zeros(width, jnp.int32), jnp.ones(width, design.dtype)
        idle = _Lane(counts + len(alphas), b, rows, b, rows, 0 * ones, ones, counts)
        return _State(points, idle, ~points.finished)

    return jax.vmap(one)(models, alphas, valid, init)


@kernel(static=("own_starts",), donate=("states",))
def _advance(
    design: Design,
    models: Regression,
    alphas: Array,
    limits: Limits,
    own_starts: bool,
    states: _State,
) -> _State:
    """Give idle lanes new points, take a block of steps, and file the points that are finished."""

    def one(model: Regression, alphas: Array, state: _State) -> _State:
        points, lanes, waiting = _assign(state, alphas, own_starts)
        penalties = divide(alphas[lanes.point], model.alpha_unit)
        descend = functools.partial(_descend, design, model, limits.max_steps)
        lanes, gap = jax.vmap(descend)(lanes, penalties, lanes.point < len(alphas))
        done = (gap <= limits.goal(lanes.steps, gap.dtype)) | (lanes.steps >= limits.max_steps)
        filed = Points(lanes.b, gap, lanes.steps, done)
        points = put(points, jnp.where(done, lanes.point, len(alphas)), filed)
        return _State(points, lanes._replace(point=jnp.where(done, len(alphas), lanes.point)), waiting)

    return jax.vmap(one)(models, alphas, states)


def _assign(state: _State, alphas: Array, own_starts: bool) -> _State:
    points, lanes, waiting = state
    idle = lanes.point == len(alphas)
    point = jnp.argsort(jnp.where(waiting, -alphas, jnp.inf))[jnp.cumsum(idle) - 1].astype(jnp.int32)
    taken = idle & waiting[point]
    if own_starts:
        b = points.coef[point]
    else:
        b = lanes.b[jnp.argmax(jnp.sum(jnp.abs(jax.vmap(jumps)(lanes.b)), axis=1))]
    new = lanes._replace(
        point=point, b=jnp.broadcast_to(b, lanes.b.shape), age=0 * lanes.age, steps=0 * lanes.steps
    )
    lanes = select(taken, new, lanes)
    return _State(points, lanes, waiting.at[lanes.point].set(False))


def _descend(
    design: Design, model: Regression, max_steps: int, lane: _Lane, penalty: Array, busy: Array
) -> tuple[_Lane, Array]:
    """A block of steps, and the gap after them."""
    target = model.problem.target
    lane = lane._replace(residual=target - model.multiply(design, lane.b))

    def step(_: Array, lane: _Lane) -> _Lane:
        return _step(design, model, lane, penalty, busy & (lane.steps < max_steps))

    lane = lax.fori_loop(0, STEPS_PER_CHECK, step, lane)

    # The dual point is the residual, shrunk until it is feasible.
    residual, chain = model.problem.project(lane.residual), model.chain
    gradient = model.correlate(design, residual)
    share = divide(penalty, jnp.maximum(penalty, dual_norm(chain, gradient)))
    size = jnp.sum(jnp.abs(jumps(lane.b)) + chain.l1_weight * chain.present * jnp.abs(lane.b))
    gap = (1 - share) ** 2 * jnp.sum(residual**2) + 2 * (penalty * size - share * inner(gradient, lane.b))
    return lane, divide(jnp.maximum(gap, 0), jnp.sum(target**2))


def _step(design: Design, model: Regression, lane: _Lane, penalty: Array, busy: Array) -> _Lane:
    """One step. Its length follows the curvature that steps meet, which is far less than the worst in X."""
    momentum, metric = lane.age / (lane.age + 3), model.metric
    ahead = lane.b + momentum * lane.velocity
    gradient = model.correlate(design, lane.residual - momentum * lane.fitted_velocity)
    proposal = ahead + divide(gradient, lane.curvature * metric)
    threshold = penalty / lane.curvature
    ends = (jumps(ahead) != 0).at[-1].set(True) | (lane.steps % STEPS_PER_SPLIT == 0)
    b = shrink(denoise_runs(proposal, busy * metric, threshold, ends), threshold * model.chain.l1_weight)

    velocity = b - lane.b
    fitted = model.multiply(design, velocity)
    change = velocity - momentum * lane.velocity
    met = divide(jnp.sum((fitted - momentum * lane.fitted_velocity) ** 2), jnp.sum(metric * change**2))
    met = jnp.minimum(met, model.chain.length)  # The trace bounds it, whatever rounding says.
    age = jnp.where(jnp.sum(metric * change * velocity) < 0, 0, lane.age + 1)
    moved = lane._replace(
        b=b, residual=lane.residual - fitted, velocity=velocity, fitted_velocity=fitted, age=age
    )
    safe = met <= lane.curvature
    curvature = jnp.where(
        safe, jnp.maximum(0.95 * lane.curvature, met), jnp.maximum(1.5 * lane.curvature, met)
    )
    curvature = jnp.where(busy & (met > 0), curvature, lane.curvature)
    return select(busy & safe, moved, lane)._replace(curvature=curvature, steps=lane.steps + busy)


@kernel()
def _restore(
    design: Design,
    problems: Problem,
    models: Regression,
    alphas: Array,
    points: Points,
    direct: Solution | None,
) -> tuple[Points, Array]:
    def one(
        problem: Problem, model: Regression, alphas: Array, points: Points, direct: Any
    ) -> tuple[Points, Array]:
        b = points.coef[:, model.chain.place]
        shift = inner(problem.target, model.level) - inner(
            b, problem.correlate(design, model.level) * model.lengths
        )
        b += shift[:, None]
        if direct is not None:
            b = jnp.where(alphas[:, None] == 0, divide(direct.coef, model.lengths), b)
            points = points._replace(gap=jnp.where((alphas == 0) & ~direct.accurate, 1, points.gap))
        coef, intercept = problem.restore(b * model.lengths)
        return points._replace(coef=jnp.where(problem.free, b * model.unit, coef)), intercept

    return jax.vmap(one)(problems, models, alphas, points, direct)
