"""A path whose supports may be several times N, by `fista`, with no Gram matrix.

Past 2N features a product with the Gram matrix costs more than two with the columns. So each round gathers
the columns of its working set afresh, and the last and largest working set is X itself.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.by_class import ByClass
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import apply_rows, divide, fill_blocks, inner, matmul, strongest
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


class _Room(NamedTuple):
    """A working set's columns both ways round, so that each product has its large operand first.

    Rounds write over them, since fresh memory of this size costs as much as ten steps.
    """

    rows: Array  # (K, N)
    columns: Array  # (N, K)


class _Round(NamedTuple):
    """The lanes as a round left them."""

    position: Array
    coef: Array
    motion: Motion
    room: _Room | None = None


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
        answer, last = _work(design, tasks, state.progress.window, state.carried, round_steps, capacity)
        return PathState(check(design, tasks, state.progress, answer, None), last)

    def widen(capacity: int, state: PathState) -> PathState:
        needed = capacity < features and tuning().large_operand_first
        room = _make_room(design, len(tasks.levels), capacity) if needed else None
        return state._replace(carried=state.carried._replace(room=room))

    progress, answer, last = _init(design, tasks, start, width or tuning().gradient_window)
    state = PathState(check(design, tasks, progress, answer, None), last)
    capacities = ladder(SMALLEST if sparse else features, features)
    return grow(advance, state, capacities, lambda capacity: capacity // 16, widen).progress.record


def certify_starts(design: Design, tasks: Task, starts: ArrayLike) -> Record:
    """A record in which those of the `starts` (P, L, D) that need no steps are finished."""
    progress, answer, _ = _init(design, tasks, starts, 0)
    return check(design, tasks, progress, answer, None).record


@kernel(static=("width",))
def _init(design: Design, tasks: Task, starts: Array | None, width: int) -> tuple[Progress, Answer, _Round]:
    progress, answer = begin(design, tasks, starts, False, width)
    motion = jax.vmap(at_rest)(answer.coef)
    return progress, answer, _Round(progress.window.position, jnp.zeros_like(answer.coef), motion)


@kernel(static=("problems", "capacity"))
def _make_room(design: Design, problems: int, capacity: int) -> _Room:
    sides = capacity // _classes(design), design.shape[0] // _classes(design)
    return _Room(*(jnp.zeros((problems, *shape), design.dtype) for shape in (sides, sides[::-1])))


@kernel(static=("capacity",), donate=("lasts",))
def _work(
    design: Design, tasks: Task, windows: Window, lasts: _Round, steps: int, capacity: int
) -> tuple[Answer, _Round]:
    def work(task: Task, window: Window, last: _Round) -> tuple[Answer, _Round]:
        problem, (coef, motion) = task.problem, _resume(task, window, last)
        if capacity == design.shape[1]:
            columns = Columns(
                lambda coef: problem.multiply(design, coef.T),
                lambda residual: problem.correlate(design, problem.project(residual)).T,
                task.penalty,
            )
            answer, motion = _descend(task, window, columns, coef, motion, steps)
            return answer, _Round(window.position, answer.coef, motion)

        members, columns, room = _gather(design, task, window, capacity, last.room)
        motion = motion._replace(velocity=motion.velocity[members])
        answer, motion = _descend(task, window, columns, coef[members], motion, steps)
        coef, velocity = (jnp.zeros_like(coef).at[members].set(x) for x in (answer.coef, motion.velocity))
        last = _Round(window.position, coef, motion._replace(velocity=velocity), room)
        return answer._replace(coef=coef), last

    return over_problems(work)(tasks, windows, lasts)


def _resume(task: Task, window: Window, last: _Round) -> tuple[Array, Motion]:
    """A lane goes on as it was. A new one starts at rest, on the line through the last round's two ends."""
    same, levels = last.position[window.source] == window.position, task.levels[last.position]
    motion = jax.tree.map(lambda field: field[..., window.source], last.motion)
    reach = divide(window.level - levels[window.source], levels[window.source] - levels[0]).clip(0, 1)
    trend = jnp.where(
        (window.coef != 0) & (last.position[0] < len(task.levels)), window.coef - last.coef[:, :1], 0
    )
    return window.coef + reach * trend, motion._replace(age=same * motion.age)


def _classes(design: Design) -> int:
    return design.classes if isinstance(design, ByClass) else 1


def _gather(
    design: Design, task: Task, window: Window, capacity: int, room: _Room | None
) -> tuple[Array, Columns, _Room | None]:
    """A working set. A feature's classes come in together, and are further lanes of one product."""
    classes, lanes = _classes(design), len(window.level)
    samples, features = (side // classes for side in design.shape)
    chosen = strongest(jnp.where(window.used, jnp.inf, window.claim)[:features], capacity // classes)
    members = (chosen[:, None] + features * jnp.arange(classes, dtype=chosen.dtype)).ravel()

    def read(index: Array) -> Array:
        return task.problem.columns(design, index)[:, :samples]

    rows = read(chosen) if room is None else fill_blocks(room.rows, read, chosen, 128)
    if room is not None:  # Transposing is quickest a cache line at a time.
        room = _Room(rows, fill_blocks(room.columns, jnp.transpose, rows, 16, axis=1))

    def multiply(coef: Array) -> Array:
        coef = coef.reshape(len(rows), -1)
        fitted = matmul(coef.T, rows) if room is None else apply_rows(room.columns, coef.T)
        return fitted.reshape(classes, lanes, -1).swapaxes(0, 1).reshape(lanes, -1)

    def correlate(vectors: Array) -> Array:
        by_class = vectors.reshape(lanes, classes, -1).swapaxes(0, 1).reshape(-1, samples)
        return inner(rows, by_class).reshape(-1, lanes)

    return members, Columns(multiply, correlate, task.penalty.restrict(members)), room


def _descend(
    task: Task, window: Window, columns: Columns, coef: Array, motion: Motion, steps: int
) -> tuple[Answer, Motion]:
    """One round. A likelihood's intercepts are further unknowns, on columns that have no penalty."""
    budget, count = jnp.minimum(steps, task.limits.max_steps - window.age), len(coef)
    if task.loss.shares_gram:
        # With every column in hand, the gap seen here is the one that is checked, and needs less to spare.
        enough = round_target(task, window, partial=True) * (1.9 if count == len(window.coef) else 1)
        objective = _squared_objective(columns, task.problem.target, window.level, enough)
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


def _squared_objective(columns: Columns, target: Array, level: Array, enough: Array) -> Objective:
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
