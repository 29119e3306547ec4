"""A path whose supports may be several times N, by `fista`, with no Gram matrix.

Past 2N features a product with the Gram matrix costs more than two with the columns. So each round gathers
the columns of its working set afresh, and the last and largest working set is X itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.by_class import ByClass
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import inner, matmul, strongest
from sparsejax.core.working_set import grow, ladder
from sparsejax.engines.convex.fista import CHUNK, Motion, Objective, accelerate, at_rest
from sparsejax.engines.convex.penalties import Penalty
from sparsejax.engines.convex.quadratic import squared_gap
from sparsejax.engines.convex.rounds import Answer, PathState, Progress, begin, check, round_target
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record, Window

SMALLEST = 1024


class Columns(NamedTuple):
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
) -> tuple[Progress, Answer, Motion, Array]:
    """Also returns the motion, and the points (P, W) that it belongs to."""
    progress, answer = begin(design, tasks, starts, False, width)
    return progress, answer, jax.vmap(at_rest)(answer.coef), progress.window.position


@kernel(static=("capacity",), donate=("motions",))
def _work(
    design: Design,
    tasks: Task,
    windows: Window,
    motions: Motion,
    positions: Array,
    steps: int,
    capacity: int,
) -> tuple[Answer, Motion, Array]:
    def work(task: Task, window: Window, motion: Motion, position: Array) -> tuple[Answer, Motion, Array]:
        problem, same = task.problem, position[window.source] == window.position
        motion = jax.tree.map(lambda field: field[..., window.source], motion)
        motion = motion._replace(age=same * motion.age)
        if capacity == design.shape[1]:
            columns = Columns(
                lambda coef: problem.multiply(design, coef.T),
                lambda residual: problem.correlate(design, problem.project(residual)).T,
                task.penalty,
            )
            return *_descend(task, window, columns, window.coef, motion, steps), window.position

        members, columns = _gather(design, task, window, capacity)
        motion = motion._replace(velocity=motion.velocity[members])
        answer, motion = _descend(task, window, columns, window.coef[members], motion, steps)
        coef, velocity = (
            jnp.zeros_like(window.coef).at[members].set(x) for x in (answer.coef, motion.velocity)
        )
        return answer._replace(coef=coef), motion._replace(velocity=velocity), window.position

    return over_problems(work)(tasks, windows, motions, positions)


def _gather(design: Design, task: Task, window: Window, capacity: int) -> tuple[Array, Columns]:
    """A working set. A feature's classes come in together, and are further lanes of one product."""
    classes = design.classes if isinstance(design, ByClass) else 1
    samples, features = (side // classes for side in design.shape)
    chosen = strongest(jnp.where(window.used, jnp.inf, window.claim)[:features], capacity // classes)
    members = (chosen[:, None] + features * jnp.arange(classes, dtype=chosen.dtype)).ravel()
    rows, lanes = task.problem.columns(design, chosen)[:, :samples], len(window.level)

    def multiply(coef: Array) -> Array:
        fitted = matmul(coef.reshape(len(rows), -1).T, rows)
        return fitted.reshape(classes, lanes, -1).swapaxes(0, 1).reshape(lanes, -1)

    def correlate(vectors: Array) -> Array:
        by_class = vectors.reshape(lanes, classes, -1).swapaxes(0, 1).reshape(-1, samples)
        return inner(rows, by_class).reshape(-1, lanes)

    return members, Columns(multiply, correlate, task.penalty.restrict(members))


def _descend(
    task: Task, window: Window, columns: Columns, coef: Array, motion: Motion, steps: int
) -> tuple[Answer, Motion]:
    """One round. A likelihood's intercepts are further unknowns, on columns that have no penalty."""
    budget, count = jnp.minimum(steps, task.limits.max_steps - window.age), len(coef)
    if task.loss.shares_gram:
        # With every column in hand, the gap seen here is the one that is checked, and needs less to spare.
        enough = round_target(task, window, partial=True) * (1.9 if count == len(window.coef) else 1)
        objective = squared_objective(columns, task.problem.target, window.level, enough)
        coef, motion, taken = accelerate(objective, coef, motion, budget)
        return Answer(coef, columns.multiply(coef), window.intercepts, taken), motion
    motion = motion._replace(velocity=jnp.concatenate([motion.velocity, 0 * window.intercepts]))
    objective = _likelihood_objective(task, columns, window.level, count)
    unknowns, motion, taken = accelerate(
        objective, jnp.concatenate([coef, window.intercepts]), motion, budget
    )
    coef, intercepts = jnp.split(unknowns, [count])
    return Answer(coef, columns.multiply(coef), intercepts, taken), motion._replace(
        velocity=motion.velocity[:count]
    )


def squared_objective(columns: Columns, target: Array, level: Array, enough: Array) -> Objective:
    multiply, correlate, penalty = columns

    def prox(point: Array, step: Array, ahead: Array, count: Array) -> Array:
        return (penalty.prox_near(ahead, count) if hasattr(penalty, "prox_near") else penalty.prox)(
            point, level, step
        )

    def unfinished(coef: Array, fitted: Array) -> Array:
        residual = target - fitted
        return jnp.any(
            squared_gap(penalty, level, coef, correlate(residual), jnp.sum(residual**2, axis=1) / 2) > enough
        )

    return Objective(multiply, correlate, lambda fitted: target - fitted, True, prox, unfinished)


def _likelihood_objective(task: Task, columns: Columns, level: Array, count: int) -> Objective:
    problem, loss = task.problem, task.loss

    def prox(point: Array, step: Array, *_: Array) -> Array:
        return jnp.concatenate([columns.penalty.prox(point[:count], level, step), point[count:]])

    return Objective(
        multiply=lambda unknowns: (
            columns.multiply(unknowns[:count]) + matmul(unknowns[count:].T, problem.basis)
        ),
        correlate=lambda residual: jnp.concatenate(
            [columns.correlate(residual), inner(problem.basis, residual)]
        ),
        residual=lambda fitted: loss.residual(
            problem, loss.linear(problem, fitted, 0 * task.null_intercepts)
        ),
        quadratic=False,
        prox=prox,
        unfinished=lambda *_: jnp.bool_(True),  # Its gap is left to the check that ends the round.
    )
