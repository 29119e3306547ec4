"""A path whose supports may be several times N: accelerated proximal gradient, with no Gram matrix.

Past 2N features a product with the Gram matrix costs more than two with the columns. So each round gathers
the columns of its working set afresh, and the last and largest working set is X itself.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, is_traced, over_problems
from sparsejax.core.linalg import divide, inner, matmul
from sparsejax.solvers.convex.penalties import Penalty
from sparsejax.solvers.convex.quadratic import squared_gap
from sparsejax.solvers.convex.rounds import Answer, Progress, begin, check, fits, round_target
from sparsejax.solvers.convex.window import Record, Task, Window

CAPACITIES = (1024, 2560, 6144, 16384)
CHUNK = 10
STEPS_PER_ROUND = 50


class _Motion(NamedTuple):
    """What lanes carry from one step to the next, and from round to round."""

    velocity: Array  # (features, W) the last move.
    age: Array  # (W,) steps since the momentum was last dropped.
    curvature: Array  # (W,) the inverse of the step length.


class _State(NamedTuple):
    progress: Progress
    motion: _Motion
    position: Array  # (P, W) the points that `motion` belongs to.

    @property
    def finished(self) -> Array:
        return self.progress.finished


class _Columns(NamedTuple):
    multiply: Callable[[Array], Array]  # (K, W) to (W, N),
    correlate: Callable[[Array], Array]  # and back.
    penalty: Penalty


def solve_without_gram(design: Design, tasks: Task, start: Array | None, sparse: bool) -> Record:
    features = design.shape[1]

    def advance(capacity: int, state: _State) -> _State:
        answer, motion, position = _work(
            design, tasks, state.progress.window, state.motion, state.position, capacity
        )
        return _State(check(design, tasks, state.progress, answer, None), motion, position)

    progress, answer, motion, position = _init(design, tasks, start)
    state = _State(check(design, tasks, progress, answer, None), motion, position)
    for size in (*(size for size in CAPACITIES if sparse and 2 * size <= features), features):
        if is_traced(state) or int(state.progress.demand) >= 0:
            room = features if size == features else 7 * size // 8
            state = drive(functools.partial(advance, size), state, functools.partial(fits, room))
    return state.progress.record


@kernel()
def _init(design: Design, tasks: Task, starts: Array | None) -> tuple[Progress, Answer, _Motion, Array]:
    progress, answer = begin(design, tasks, starts, whole=False)
    level = progress.window.level
    motion = _Motion(jnp.zeros_like(answer.coef), jnp.zeros_like(level), jnp.ones_like(level))
    return progress, answer, motion, progress.window.position


@kernel(static=("capacity",), donate=("motions",))
def _work(
    design: Design, tasks: Task, windows: Window, motions: _Motion, positions: Array, capacity: int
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
            return *_descend(task, window, columns, window.coef, motion), window.position

        priority = jnp.where(window.used, jnp.inf, window.claim).astype(jnp.float32)
        members = lax.top_k(priority, capacity)[1]
        rows = problem.columns(design, members)
        columns = _Columns(_multiplier(rows), functools.partial(inner, rows), task.penalty.restrict(members))
        motion = motion._replace(velocity=motion.velocity[members])
        answer, motion = _descend(task, window, columns, window.coef[members], motion)
        coef, velocity = (
            jnp.zeros_like(window.coef).at[members].set(x) for x in (answer.coef, motion.velocity)
        )
        return answer._replace(coef=coef), motion._replace(velocity=velocity), window.position

    return over_problems(work)(tasks, windows, motions, positions)


def _multiplier(rows: Array) -> Callable[[Array], Array]:
    """A CPU multiplies twice as fast with the large operand on the left, which repays a transposed copy."""
    if not on_cpu():
        return lambda coef: matmul(coef.T, rows)
    upright = lax.optimization_barrier(lax.optimization_barrier(rows).T)
    return lambda coef: lax.optimization_barrier(matmul(upright, coef)).T


def _descend(
    task: Task, window: Window, columns: _Columns, coef: Array, motion: _Motion
) -> tuple[Answer, _Motion]:
    """One round. The step length follows the curvature that steps meet, which is far below the worst in X."""
    (multiply, correlate, penalty), level, target = columns, window.level, task.problem.target
    enough = round_target(task, window, partial=True)
    budget = jnp.minimum(STEPS_PER_ROUND, task.limits.max_steps - window.age)

    def step(_: Array, state: tuple[Array, Array, Array, _Motion]) -> tuple[Array, Array, Array, _Motion]:
        coef, fitted, fitted_velocity, (velocity, age, curvature) = state
        momentum = age / (age + 3)
        ahead, fitted_ahead = coef + momentum * velocity, fitted + momentum[:, None] * fitted_velocity
        new = penalty.prox(ahead + correlate(target - fitted_ahead) / curvature, level, 1 / curvature)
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
        state = lax.fori_loop(0, CHUNK, step, loop[0])
        residual = target - state[1]
        gap = squared_gap(penalty, level, state[0], correlate(residual), jnp.sum(residual**2, axis=1) / 2)
        return state, jnp.any(gap > enough), loop[2] + CHUNK

    start = (coef, multiply(coef), multiply(motion.velocity), motion), jnp.bool_(True), jnp.int32(0)
    (coef, *_, motion), _, steps = lax.while_loop(lambda loop: loop[1] & (loop[2] < budget), run_chunk, start)
    return Answer(coef, multiply(coef), window.offset, steps), motion
