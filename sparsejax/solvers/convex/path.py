"""A path on a working set with a Gram matrix: bring violators in, iterate, then check all features."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, is_traced, over_problems
from sparsejax.core.linalg import matmul
from sparsejax.solvers.convex import working_set
from sparsejax.solvers.convex.quadratic import Iterate
from sparsejax.solvers.convex.rounds import Answer, Progress, begin, check, fits, round_target
from sparsejax.solvers.convex.window import (
    Record,
    Task,
    Trial,
    Window,
)
from sparsejax.solvers.convex.working_set import WorkingSet, capacities, swap_size

SWAPS_PER_ROUND = 2
STEPS_PER_ROUND = {"proximal": 40, "cd": 10}  # About what a round's other work costs.
PATIENCE = 5  # Rounds, after which a lane's rounds grow with its age.


class _State(NamedTuple):
    progress: Progress
    working: WorkingSet
    dual: Array  # (P, K, W)

    @property
    def finished(self) -> Array:
        return self.progress.finished


def solve_path(design: Design, tasks: Task, start: Array | None = None) -> Record:
    """Solve P paths, from nothing or from a `start` (P, L, D) for every point."""
    rows, features = design.shape
    sizes = capacities(rows, features)
    whole = tasks.loss.shares_gram and features <= working_set.WHOLE
    progress, answer, working, dual = _init(design, tasks, start, sizes[0], whole)
    gram = working.gram if whole else None
    state = _State(check(design, tasks, progress, answer, gram), working, dual)

    def advance(crowded: bool, state: _State) -> _State:
        working, dual, answer = _work(
            design, tasks, state.progress.window, state.working, state.dual, crowded
        )
        progress = check(design, tasks, state.progress, answer, working.gram if whole else None)
        return _State(progress, working, dual)

    for size in sizes:
        if not is_traced(state) and int(state.progress.demand) < 0:
            break
        if size > sizes[0]:
            state = _State(state.progress, *_widen(state.working, state.dual, size, features))
        room = features if size == sizes[-1] else size - swap_size(size)
        crowded = size == sizes[-1] and size <= features and not whole
        state = drive(functools.partial(advance, crowded), state, functools.partial(fits, room))
    return state.progress.record


@kernel(static=("capacity", "whole"))
def _init(
    design: Design, tasks: Task, starts: Array | None, capacity: int, whole: bool
) -> tuple[Progress, Answer, WorkingSet, Array]:
    rows, features = design.shape
    progress, answer = begin(design, tasks, starts, whole)
    zeros = functools.partial(jnp.zeros, dtype=design.dtype)

    def init(task: Task) -> tuple[WorkingSet, Array]:
        admm = task.loss.shares_gram and task.method == "proximal"
        if whole:
            working = working_set.whole(design, task.problem, capacity)
            working = working._replace(inverse=working_set.shifted_inverse(working.gram) if admm else None)
        else:
            square = zeros((0, 0))
            empty = WorkingSet(
                jnp.zeros(0, jnp.int32),
                zeros((0, rows)),
                square if task.loss.shares_gram else None,
                square if admm else None,
            )
            working = working_set.widen(empty, capacity, features)
        return working, zeros((capacity, answer.coef.shape[-1]))

    return progress, answer, *over_problems(init)(tasks)


@kernel(static=("capacity", "features"))
def _widen(working: WorkingSet, dual: Array, capacity: int, features: int) -> tuple[WorkingSet, Array]:
    working = jax.vmap(lambda working: working_set.widen(working, capacity, features))(working)
    return working, jnp.pad(dual, ((0, 0), (0, capacity - dual.shape[1]), (0, 0)))


@kernel(static=("crowded",), donate=("working", "dual"))
def _work(
    design: Design, tasks: Task, windows: Window, working: WorkingSet, dual: Array, crowded: bool
) -> tuple[WorkingSet, Array, Answer]:
    """One round. Only if the working set may be `crowded` can features in use be left outside it."""

    def work(
        task: Task, window: Window, working: WorkingSet, dual: Array
    ) -> tuple[WorkingSet, Array, Answer]:
        before, slot = working.members, working_set.locate(working, design.shape[1])
        if working.columns is not None:
            working, slot = _admit(design, task, window, working, slot)
        coef, gradient = (
            jnp.take(part, working.members, axis=0, fill_value=0) for part in (window.coef, window.gradient)
        )
        dual = jnp.where((working.members == before)[:, None], dual[:, window.source], gradient)
        trial = _improve(task, window, working, Iterate(coef, gradient, dual, window.loss))

        inside = slot < len(coef)
        coef = jnp.where(inside[:, None], trial.coef[slot], window.coef)
        fitted = None if working.columns is None else matmul(trial.coef.T, working.columns)
        if crowded:
            spilled = jnp.any(window.used & ~inside)
            fitted = lax.cond(spilled, lambda: task.problem.multiply(design, coef.T), lambda: fitted)
        return working, trial.dual, Answer(coef, fitted, trial.offset, trial.steps)

    return over_problems(work)(tasks, windows, working, dual)


def _admit(
    design: Design, task: Task, window: Window, working: WorkingSet, slot: Array
) -> tuple[WorkingSet, Array]:
    """Swap blocks until the features in use are inside, and for a while longer if violators are not."""
    capacity = len(working.members)
    protected = window.used & (window.used.sum() < capacity)
    priority = jnp.where(protected, jnp.inf, window.claim)

    def wanted(state: tuple[WorkingSet, Array, int]) -> Array:
        _, slot, swaps = state
        return jnp.any((slot == capacity) & (protected | (window.claim > 1) & (swaps < SWAPS_PER_ROUND)))

    def swap(state: tuple[WorkingSet, Array, int]) -> tuple[WorkingSet, Array, int]:
        working = working_set.swap(design, task.problem, state[0], state[1], priority)
        return working, working_set.locate(working, len(slot)), state[2] + 1

    return lax.while_loop(wanted, swap, (working, slot, 0))[:2]


def _improve(task: Task, window: Window, working: WorkingSet, start: Iterate) -> Trial:
    budget: Array | int = 500
    if working.columns is not None:
        budget = STEPS_PER_ROUND[task.method] * (2 if len(start.coef) <= working_set.WHOLE else 1)
        # On a hard problem a short round is a poor guide to the next working set, and undoes its own work.
        budget = jnp.where(window.age > PATIENCE * budget, window.age // 2, budget)
    target = round_target(task, window, partial=working.columns is not None)
    budget = jnp.minimum(budget, task.limits.max_steps - window.age)
    return task.loss.improve(task, working, window, start, target, budget)
