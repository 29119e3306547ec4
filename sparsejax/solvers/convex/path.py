"""The rounds of a path: bring violators into the working set, iterate on it, then check all features.

The check is one product with X for the whole window. It is compiled apart from the work, which is compiled
once for each capacity that the working set reaches.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.batch import sparse_fields
from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, is_traced, over_problems, take
from sparsejax.core.linalg import matmul
from sparsejax.core.status import Status
from sparsejax.solvers.convex import working_set
from sparsejax.solvers.convex.quadratic import Iterate
from sparsejax.solvers.convex.squared import certify_by_gram
from sparsejax.solvers.convex.window import (
    MARGIN,
    RUNNING,
    Record,
    Task,
    Trial,
    Window,
    assign,
    record_round,
    slide,
)
from sparsejax.solvers.convex.working_set import WorkingSet, capacities, swap_size

SWAPS_PER_ROUND = 2
STEPS_PER_ROUND = {"proximal": 40, "cd": 10}  # About what a round's other work costs.
PATIENCE = 5  # Rounds, after which a lane's rounds grow with its age.
REDUCTION = 0.003  # How far one round need bring a lane's gap down.


class _Progress(NamedTuple):
    window: Window
    record: Record
    finished: Array  # (P, L)
    demand: Array  # The most features that any problem uses; −1 once all have finished.


class _State(NamedTuple):
    progress: _Progress
    working: WorkingSet
    dual: Array  # (P, K, W)

    @property
    def finished(self) -> Array:
        return self.progress.finished


class _Answer(NamedTuple):
    """What a round's work hands to its check."""

    coef: Array  # (D, W)
    fitted: Array | None  # (W, N), unless the Gram matrix is whole.
    offset: Array
    steps: Array


def solve_path(design: Design, tasks: Task, start: Array | None = None) -> Record:
    """Solve P paths, from nothing or from a `start` (P, L, D) for every point."""
    rows, features = design.shape
    sizes = capacities(rows, features)
    whole = tasks.loss.shares_gram and features <= working_set.WHOLE
    progress, answer, working, dual = _init(design, tasks, start, sizes[0], whole)
    gram = working.gram if whole else None
    state = _State(_check(design, tasks, progress, answer, gram), working, dual)

    def advance(crowded: bool, state: _State) -> _State:
        working, dual, answer = _work(
            design, tasks, state.progress.window, state.working, state.dual, crowded
        )
        progress = _check(design, tasks, state.progress, answer, working.gram if whole else None)
        return _State(progress, working, dual)

    for size in sizes:
        if not is_traced(state) and int(state.progress.demand) < 0:
            break
        if size > sizes[0]:
            state = _State(state.progress, *_widen(state.working, state.dual, size, features))
        room = features if size == sizes[-1] else size - swap_size(size)
        crowded = size == sizes[-1] and size <= features and not whole
        state = drive(functools.partial(advance, crowded), state, functools.partial(_fits, room))
    return state.progress.record


@kernel(static=("max_size",))
def path_fields(tasks: Task, records: Record, max_size: int | None) -> dict[str, Array]:
    """The fields of a result, in the caller's units and order."""

    def fields(task: Task, record: Record) -> dict[str, Array]:
        record = take(record, jnp.argsort(task.order))
        problem = task.loss.settled(task.problem, record.offset)
        return sparse_fields(problem, record.coef, record.status, max_size) | {
            "gap": record.gap,
            "steps": record.steps,
        }

    return jax.vmap(fields)(tasks, records)


def _fits(room: int, state: _State) -> Array:
    demand = state.progress.demand if is_traced(state) else jax.device_get(state.progress.demand)
    return (demand >= 0) & (demand <= room)


@kernel(static=("capacity", "whole"))
def _init(
    design: Design, tasks: Task, starts: Array | None, capacity: int, whole: bool
) -> tuple[_Progress, _Answer, WorkingSet, Array]:
    (rows, features), points = design.shape, tasks.levels.shape[1]
    width = points if starts is not None else min(points, 16 if on_cpu() else 64)
    zeros = functools.partial(jnp.zeros, dtype=design.dtype)

    def init(task: Task, start: Array | None) -> tuple[Window, Record, _Answer, WorkingSet, Array]:
        status = jnp.where(task.skip, Status.INVALID_INPUT, RUNNING).astype(jnp.int32)
        offsets = jnp.tile(task.null_offset, (points, 1))
        record = Record(
            zeros((points, features)), offsets, zeros(points) + jnp.inf, jnp.zeros_like(status), status
        )
        position = assign(record, width)
        coef = (
            zeros((features, width))
            if start is None
            else _usable(task, task.problem.standardize(start)[task.order].T)
        )
        fitted = zeros((width, rows)) if start is None else task.problem.multiply(design, coef.T)
        window = Window(
            position=position,
            source=jnp.zeros_like(position),
            level=task.levels[position],
            coef=coef,
            gradient=zeros((features, width)),
            fitted=None if task.loss.shares_gram else fitted,
            offset=offsets[:width].T,
            loss=zeros(width),
            gap=zeros(width),
            age=jnp.int32(0),
            claim=zeros(features),
            used=jnp.zeros(features, bool),
        )
        answer = _Answer(coef, None if whole else fitted, window.offset, jnp.int32(0))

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
        return window, record, answer, working, zeros((capacity, width))

    window, record, *rest = over_problems(init)(tasks, starts)
    return _Progress(window, record, tasks.skip, jnp.int32(0)), *rest


def _usable(task: Task, coef: Array) -> Array:
    """A start (D, L) without what is not finite or breaks a constraint."""
    return task.penalty.prox(jnp.where(jnp.isfinite(coef), coef, 0), task.levels, 0.0)


@kernel(static=("capacity", "features"))
def _widen(working: WorkingSet, dual: Array, capacity: int, features: int) -> tuple[WorkingSet, Array]:
    working = jax.vmap(lambda working: working_set.widen(working, capacity, features))(working)
    return working, jnp.pad(dual, ((0, 0), (0, capacity - dual.shape[1]), (0, 0)))


@kernel(static=("crowded",), donate=("working", "dual"))
def _work(
    design: Design, tasks: Task, windows: Window, working: WorkingSet, dual: Array, crowded: bool
) -> tuple[WorkingSet, Array, _Answer]:
    """One round. Only if the working set may be `crowded` can features in use be left outside it."""

    def work(
        task: Task, window: Window, working: WorkingSet, dual: Array
    ) -> tuple[WorkingSet, Array, _Answer]:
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
        return working, trial.dual, _Answer(coef, fitted, trial.offset, trial.steps)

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
    target, budget = MARGIN / 2 * task.tol * task.null_loss, 500
    if working.columns is not None:
        # The working set may still lack features, so check on them before a lane has spent much.
        target = jnp.maximum(target, REDUCTION * window.gap)
        budget = STEPS_PER_ROUND[task.method] * (2 if len(start.coef) <= working_set.WHOLE else 1)
        # On a hard problem a short round is a poor guide to the next working set, and undoes its own work.
        budget = jnp.where(window.age > PATIENCE * budget, window.age // 2, budget)
    target = jnp.where(window.position < len(task.levels), target, jnp.inf)
    return task.loss.improve(
        task, working, window, start, target, jnp.minimum(budget, task.max_steps - window.age)
    )


@kernel(donate=("progress",))
def _check(
    design: Design, tasks: Task, progress: _Progress, answers: _Answer, grams: Array | None
) -> _Progress:
    def check(
        task: Task, window: Window, record: Record, answer: _Answer, gram: Array | None
    ) -> tuple[Window, Record]:
        if gram is None:
            verdict = task.loss.certify(design, task, window.level, *answer[:3])
        else:
            verdict = certify_by_gram(
                task, gram, task.problem.correlate(design, task.problem.target), window.level, answer.coef
            )
        gradient, loss, gap = verdict
        fitted = None if window.fitted is None else answer.fitted
        window = window._replace(
            coef=answer.coef, gradient=gradient, fitted=fitted, offset=answer.offset, loss=loss, gap=gap
        )
        record = record_round(task, record, window, answer.steps)
        return slide(task, record, window), record

    windows, records = jax.vmap(check)(tasks, progress.window, progress.record, answers, grams)
    finished = records.status != RUNNING
    demand = jnp.where(finished.all(), -1, jnp.max(jnp.sum(windows.used, axis=1, dtype=jnp.int32)))
    return _Progress(windows, records, finished, demand)
