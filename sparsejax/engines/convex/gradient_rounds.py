"""Rounds of `kernels.fista`, with no Gram matrix: for several outputs, concave penalties and large supports.

Past 2N features a product with the Gram matrix costs more than two with the columns. So each round gathers
the columns of its working set afresh, and the last and largest working set is X itself.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import apply_rows, divide, fill_blocks, inner, matmul, strongest
from sparsejax.core.plan import ByGradients
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.stopping import squared_gap
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Window, round_target
from sparsejax.kernels import fista
from sparsejax.penalties.base import Penalty

NEARLY = 0.95  # A feature whose gradient is this share of its bound will soon enter.


class Columns(NamedTuple):
    multiply: Callable[[Array], Array]  # From (K, *outputs, W) to (W, *outputs, N),
    correlate: Callable[[Array], Array]  # and back.
    penalty: Penalty


class Buffers(NamedTuple):
    """A working set's columns and their transpose, so that each product has its large operand first.

    Rounds write over them, since fresh memory of this size costs as much as ten steps.
    """

    rows: Array  # (K, N)
    columns: Array  # (N, K)


class Resident(NamedTuple):
    """A working set that all problems share."""

    design: Design
    members: Any  # (K,), padded with D.


class LastRound(NamedTuple):
    position: Array
    coef: Array
    motion: fista.Motion
    buffers: Buffers | None = None


class GradientRounds(ByGradients):
    """The methods that `path.follow` calls. The state between rounds is the `LastRound`."""

    def spare(self, capacity: int) -> int:
        return capacity // 16

    def whole_gram(self, last: LastRound) -> None:
        return None

    def init(self, design: Design, tasks: Task, windows: Window) -> LastRound:
        return LastRound(windows.position, jnp.zeros_like(windows.coef), jax.vmap(fista.init)(windows.coef))

    def widen(self, design: Design, tasks: Task, last: LastRound, capacity: int) -> LastRound:
        needed = capacity < design.shape[1] and self.buffered
        return last._replace(buffers=_buffers(design, len(tasks.alphas), capacity) if needed else None)

    def work(
        self, design: Design, tasks: Task, windows: Window, last: LastRound, capacity: int
    ) -> tuple[Answer, LastRound]:
        members = _shared_members(windows, *self.resident, design.is_streamed) if self.resident else None
        resident = None if members is None else Resident(design.resident(members), members)
        return _work(design, tasks, windows, last, resident, self.steps, capacity, self.in_turns)


def _shared_members(windows: Window, fewest: int, most: int, is_streamed: bool) -> np.ndarray | None:
    """What any problem uses or nearly should, padded with D; or None if that is over the `most`.

    Steps on all of a streamed X are the last resort. Before that, the worst violators take turns.
    """
    used = np.asarray(wait(windows.used)).any(axis=0)
    priority = np.where(used, np.inf, np.nan_to_num(windows.score).max(axis=0))
    members = np.flatnonzero(priority > NEARLY)
    if (capacity := round_up(len(members), 1, fewest)) > most:
        if not (is_streamed and used.sum() < 0.9 * most):
            return None
        members, capacity = np.sort(members[np.argsort(-priority[members], kind="stable")[:most]]), most
    return pad_to(members.astype(np.int32), (capacity,), len(priority))


@kernel(static=("problems", "capacity"))
def _buffers(design: Design, problems: int, capacity: int) -> Buffers:
    sides = capacity, design.shape[0]
    return Buffers(*(jnp.zeros((problems, *shape), design.dtype) for shape in (sides, sides[::-1])))


@kernel(static=("capacity", "in_turns"), donate=("lasts",))
def _work(
    design: Design,
    tasks: Task,
    windows: Window,
    lasts: LastRound,
    resident: Resident | None,
    steps: int,
    capacity: int,
    in_turns: bool,
) -> tuple[Answer, LastRound]:
    def work(task: Task, window: Window, last: LastRound) -> tuple[Answer, LastRound]:
        coef, motion = _resume(task, window, last)
        if resident is not None:
            (own, members), buffers = resident, None
            problem = task.problem.of_columns(members)
            columns = _products(own, problem, task.penalty.restrict(members))
        elif capacity < design.shape[1]:
            members = strongest(jnp.where(window.used, jnp.inf, window.score), capacity)
            columns, buffers = _gather(design, task, members, last.buffers)
        else:
            answer, motion = _descend(
                task, window, _products(design, task.problem, task.penalty), coef, motion, steps
            )
            return answer, LastRound(window.position, answer.coef, motion)

        motion = motion._replace(velocity=_at(motion.velocity, members))
        answer, motion = _descend(task, window, columns, _at(coef, members), motion, steps)
        coef, velocity = (jnp.zeros_like(coef).at[members].set(x) for x in (answer.coef, motion.velocity))
        last = LastRound(window.position, coef, motion._replace(velocity=velocity), buffers)
        return answer._replace(coef=coef), last

    if in_turns:
        return lax.map(lambda problem: work(*problem), (tasks, windows, lasts))
    return over_problems(work)(tasks, windows, lasts)


def _at(values: Array, members: Array) -> Array:
    return jnp.take(values, members, axis=0, fill_value=0)


def _products(design: Design, problem: Problem, penalty: Penalty) -> Columns:
    return Columns(
        lambda coef: problem.multiply(design, coef.T),
        lambda residual: problem.correlate(design, problem.project(residual)).T,
        penalty,
    )


def _resume(task: Task, window: Window, last: LastRound) -> tuple[Array, fista.Motion]:
    """A lane keeps its momentum. A new one has none, and extrapolates from the last window's end points."""
    same, alphas = last.position[window.source] == window.position, task.alphas[last.position]
    motion = jax.tree.map(lambda field: field[..., window.source], last.motion)
    extrapolation = divide(window.alpha - alphas[window.source], alphas[window.source] - alphas[0]).clip(0, 1)
    moving = (window.coef != 0) & (last.position[0] < len(task.alphas))
    trend = jnp.where(moving, window.coef - last.coef[..., :1], 0)
    return window.coef + extrapolation * trend, motion._replace(age=same * motion.age)


def _gather(
    design: Design, task: Task, members: Array, buffers: Buffers | None
) -> tuple[Columns, Buffers | None]:
    def read(index: Array) -> Array:
        return task.problem.columns(design, index)

    rows = read(members) if buffers is None else fill_blocks(buffers.rows, read, members, 128)
    if buffers is not None:  # Transposing is quickest a cache line at a time.
        buffers = Buffers(rows, fill_blocks(buffers.columns, jnp.transpose, rows, 16, axis=1))

    def multiply(coef: Array) -> Array:
        lanes = coef.reshape(len(rows), -1).T
        fitted = matmul(lanes, rows) if buffers is None else apply_rows(buffers.columns, lanes)
        return fitted.reshape(*coef.shape[1:], -1).swapaxes(0, -2)

    return Columns(multiply, functools.partial(_correlate, rows), task.penalty.restrict(members)), buffers


def _correlate(rows: Array, vectors: Array) -> Array:
    return inner(rows, vectors.swapaxes(0, -2))


def _descend(
    task: Task, window: Window, columns: Columns, coef: Array, motion: fista.Motion, steps: int
) -> tuple[Answer, fista.Motion]:
    """One round. A likelihood's intercepts are further unknowns, on columns that have no penalty."""
    (multiply, correlate, penalty), problem, datafit = columns, task.problem, task.datafit
    budget, count = jnp.minimum(steps, task.limits.max_steps - window.age), len(coef)

    def prox(point: Array, step: Array, ahead: Array, number: Array) -> Array:
        shrunk = penalty.near(ahead[:count], window.alpha, number).prox(point[:count], window.alpha, step)
        return jnp.concatenate([shrunk, point[count:]])

    def residual(fitted: Array) -> Array:
        return datafit.residual(problem, datafit.linear(problem, fitted))

    if datafit.quadratic:
        # On all columns, this gap is the one that the check will find, so the target needs less margin.
        whole = count == len(window.coef)
        enough = round_target(task, window, partial=not whole) * (1.9 if whole else 1)

        def unfinished(coef: Array, fitted: Array) -> Array:
            gradient, loss = correlate(residual(fitted)), datafit.value(problem, fitted)
            gap = squared_gap(penalty, window.alpha, coef, gradient, loss)
            return jnp.any(gap > enough)

        objective = fista.Objective(multiply, correlate, residual, True, prox, unfinished)
        coef, motion, taken = fista.accelerate(objective, coef, motion, budget)
        return Answer(coef, multiply(coef), window.intercepts, taken), motion

    objective = fista.Objective(
        multiply=lambda unknowns: multiply(unknowns[:count]) + matmul(unknowns[count:].T, problem.basis),
        correlate=lambda vectors: jnp.concatenate([correlate(vectors), _correlate(problem.basis, vectors)]),
        residual=residual,
        quadratic=False,
        prox=prox,
        unfinished=lambda *_: jnp.bool_(True),  # Its gap is left to the check that ends the round.
    )
    motion = motion._replace(velocity=jnp.concatenate([motion.velocity, 0 * window.intercepts]))
    unknowns = jnp.concatenate([coef, window.intercepts])
    unknowns, motion, taken = fista.accelerate(objective, unknowns, motion, budget)
    coef, intercepts = jnp.split(unknowns, [count])
    return Answer(coef, multiply(coef), intercepts, taken), motion._replace(velocity=motion.velocity[:count])
