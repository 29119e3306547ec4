"""A path whose supports may be several times N: accelerated proximal gradient, with no Gram matrix.

    a = b + momentum × (last move),    b ← prox(a + Xᵀ(y − Xa) / curvature)

Past 2N features a product with the Gram matrix costs more than two with the columns. So each round gathers
the columns of its working set afresh, and the last and largest working set is X itself.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import divide, inner, matmul, strongest
from sparsejax.core.working_set import grow, ladder
from sparsejax.engines.convex.penalties import Penalty
from sparsejax.engines.convex.quadratic import squared_gap
from sparsejax.engines.convex.rounds import Answer, PathState, Progress, begin, check, round_target
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record, Window

SMALLEST = 1024
CHUNK = 10


class _Motion(NamedTuple):
    """What lanes carry from one step to the next, and from round to round."""

    velocity: Array  # (features, W) the last move.
    age: Array  # (W,) steps since the momentum was last dropped.
    curvature: Array  # (W,) the inverse of the step length.


class _Columns(NamedTuple):
    multiply: Callable[[Array], Array]  # (K, W) to (W, N),
    correlate: Callable[[Array], Array]  # and back.
    penalty: Penalty


def solve_without_gram(
    design: Design,
    tasks: Task,
    start: Array | None,
    sparse: bool,
    width: int | None = None,
    round_steps: int = 5 * CHUNK,
) -> Record:
    """Solve P paths, `width` points at a time. Only a `sparse` penalty gains from a working set."""
    features = design.shape[1]

    def advance(capacity: int, state: PathState) -> PathState:
        answer, *carried = _work(design, tasks, state.progress.window, *state.carried, round_steps, capacity)
        return PathState(check(design, tasks, state.progress, answer, None), carried)

    progress, answer, *carried = _init(design, tasks, start, width or tuning().window)
    state = PathState(check(design, tasks, progress, answer, None), carried)
    capacities = ladder(SMALLEST if sparse else features, features)
    return grow(advance, state, capacities, lambda capacity: capacity // 8).progress.record


@kernel(static=("width",))
def _init(
    design: Design, tasks: Task, starts: Array | None, width: int
) -> tuple[Progress, Answer, _Motion, Array]:
    """Also returns the motion, and the points (P, W) that it belongs to."""
    progress, answer = begin(design, tasks, starts, False, width)
    level = progress.window.level
    motion = _Motion(jnp.zeros_like(answer.coef), jnp.zeros_like(level), jnp.ones_like(level))
    return progress, answer, motion, progress.window.position


@kernel(static=("capacity",), donate=("motions",))
def _work(
    design: Design,
    tasks: Task,
    windows: Window,
    motions: _Motion,
    positions: Array,
    steps: int,
    capacity: int,
) -> tuple[Answer, _Motion, Array]:
    def work(task: Task, window: Window, motion: _Motion, position: Array) -> tuple[Answer, _Motion, Array]:
        problem, same = task.problem, position[window.source] == window.position
        motion = jax.tree.map(lambda field: field[..., window.source], motion)
        motion = motion._replace(age=same * motion.age)
        if capacity == design.shape[1]:
            columns = _Columns(
                lambda coef: problem.multiply(design, coef.T),
                lambda residual: problem.correlate(design, problem.project(residual)).T,
                task.penalty,
            )
            return *_descend(task, window, columns, window.coef, motion, steps), window.position

        members = strongest(jnp.where(window.used, jnp.inf, window.claim), capacity)
        rows = problem.columns(design, members)
        columns = _Columns(_multiplier(rows), functools.partial(inner, rows), task.penalty.restrict(members))
        motion = motion._replace(velocity=motion.velocity[members])
        answer, motion = _descend(task, window, columns, window.coef[members], motion, steps)
        coef, velocity = (
            jnp.zeros_like(window.coef).at[members].set(x) for x in (answer.coef, motion.velocity)
        )
        return answer._replace(coef=coef), motion._replace(velocity=velocity), window.position

    return over_problems(work)(tasks, windows, motions, positions)


def _multiplier(rows: Array) -> Callable[[Array], Array]:
    if not tuning().large_operand_first:
        return lambda coef: matmul(coef.T, rows)
    columns = lax.optimization_barrier(lax.optimization_barrier(rows).T)
    return lambda coef: lax.optimization_barrier(matmul(columns, coef)).T


def _descend(
    task: Task, window: Window, columns: _Columns, coef: Array, motion: _Motion, steps: int
) -> tuple[Answer, _Motion]:
    """One round. The step length follows the curvature that steps meet, which is far below the worst in X."""
    (multiply, correlate, penalty), level, target = columns, window.level, task.problem.target
    chex.assert_shape([coef, motion.velocity], (None, len(level)))
    # With every column in hand, the gap seen here is the one that will be checked, and needs less to spare.
    enough = round_target(task, window, partial=True) * (1.9 if len(coef) == len(window.coef) else 1)
    budget = jnp.minimum(steps, task.limits.max_steps - window.age)

    def step(count: Array, state: tuple[Array, Array, Array, _Motion]) -> tuple[Array, Array, Array, _Motion]:
        coef, fitted, fitted_velocity, (velocity, age, curvature) = state
        momentum = age / (age + 3)
        ahead, fitted_ahead = coef + momentum * velocity, fitted + momentum[:, None] * fitted_velocity
        prox = penalty.prox_near(ahead, count) if hasattr(penalty, "prox_near") else penalty.prox
        new = prox(ahead + correlate(target - fitted_ahead) / curvature, level, 1 / curvature)
        change, moved = new - ahead, multiply(new - coef)
        response = moved - momentum[:, None] * fitted_velocity
        met = divide(jnp.sum(response**2, axis=1), jnp.sum(change**2, axis=0))
        met = jnp.minimum(met, len(coef))  # The trace bounds it, whatever rounding says.
        safe, onward = met <= curvature, jnp.sum(change * (new - coef), axis=0) >= 0
        motion = _Motion(
            velocity=jnp.where(safe, new - coef, velocity),
            age=jnp.where(safe, onward * (age + 1), age),
            curvature=jnp.maximum(jnp.where(safe, jnp.where(met > 0, 0.95, 1), 1.5) * curvature, met),
        )
        fitted_velocity = jnp.where(safe[:, None], moved, fitted_velocity)
        return jnp.where(safe, new, coef), fitted + safe[:, None] * moved, fitted_velocity, motion

    def run_chunk(loop: tuple[tuple, Array, Array]) -> tuple[tuple, Array, Array]:
        end = jnp.minimum(loop[2] + CHUNK, budget).astype(jnp.int32)
        state = lax.fori_loop(loop[2], end, step, loop[0])
        residual = target - state[1]
        gap = squared_gap(penalty, level, state[0], correlate(residual), jnp.sum(residual**2, axis=1) / 2)
        return state, jnp.any(gap > enough), end

    start = (coef, multiply(coef), multiply(motion.velocity), motion), jnp.bool_(True), jnp.int32(0)
    (coef, *_, motion), _, steps = lax.while_loop(lambda loop: loop[1] & (loop[2] < budget), run_chunk, start)
    return Answer(coef, multiply(coef), window.intercepts, steps), motion
