"""A path on a working set with a Gram matrix: bring violators in, iterate, then check all features."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.linalg import matmul
from sparsejax.core.working_set import grow
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.gram import (
    WHOLE,
    WorkingSet,
    add_slots,
    capacities,
    shifted_inverse,
    slots_of,
    swap_block,
    swap_size,
    whole_gram,
)
from sparsejax.engines.convex.penalties import Penalty
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize_together
from sparsejax.engines.convex.rounds import Answer, PathState, Progress, begin, check, round_target
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record, Trial, Window

SWAPS_PER_ROUND = 2
STEPS_PER_ROUND = {"proximal": 40, "cd": 10}  # About what a round's other work costs.
LONG_ROUND = 500
LONGEST_ROUND = 2**33  # Entries of the Gram matrix read: a few seconds, after which Ctrl-C is heard.
CHEAP_CHECK = 64  # Steps. A dearer check is put off until the lanes may be finished.
MANY = 16  # Problems.
PATIENCE = 5  # Rounds, after which a lane's rounds grow with its age.


class _Group(NamedTuple):
    """Consecutive problems that work in step."""

    working: WorkingSet  # One for each, or one that all share.
    dual: Array  # (problems, K, W)


def solve_with_gram(design: Design, tasks: Task, start: Array | None, shared: bool = False) -> Record:
    """Solve P paths, from nothing or from a `start` (P, L, D) for every point.

    Problems with the same plain columns may have a `shared` whole Gram matrix: a step is then one product.
    """
    rows, features = design.shape
    whole = shared or (tasks.loss.shares_gram and features <= WHOLE)
    # Problems that work one at a time still share checks.
    apart = (
        tuning().problems_in_turns
        and features > WHOLE
        and not whole
        and not is_traced((design, tasks, start))
    )
    sizes = capacities(rows, features, whole, apart and len(tasks.levels) >= MANY)
    progress, answer, groups = _init(design, tasks, start, sizes[0], whole, apart, shared)

    def checked(progress: Progress, answer: Answer, groups: list[_Group]) -> PathState:
        gram = groups[0].working.gram if whole else None
        return PathState(check(design, tasks, progress, answer, gram), groups)

    def advance(size: int, state: PathState) -> PathState:
        crowded = size == sizes[-1] and size <= features and not whole
        work = functools.partial(_work, design, tasks, state.progress.window, crowded)
        groups, answers = zip(*(work(first, group) for first, group in enumerate(state.carried)), strict=True)
        return checked(state.progress, _join(answers) if len(answers) > 1 else answers[0], list(groups))

    def widen(size: int, state: PathState) -> PathState:
        if size == sizes[0]:
            return state
        return state._replace(carried=[_widen(group, size, features) for group in state.carried])

    return grow(advance, checked(progress, answer, groups), sizes, swap_size, widen).progress.record


@kernel(static=("capacity", "whole", "apart", "shared"))
def _init(
    design: Design, tasks: Task, starts: Array | None, capacity: int, whole: bool, apart: bool, shared: bool
) -> tuple[Progress, Answer, list[_Group]]:
    rows, features = design.shape
    progress, answer = begin(design, tasks, starts, whole, tuning().window)
    zeros = functools.partial(jnp.zeros, dtype=design.dtype)

    def init(task: Task) -> _Group:
        admm = task.loss.shares_gram and task.method == "proximal"
        if whole:
            working = whole_gram(design, task.problem, capacity)
            if admm and working.gram is not None:
                working = working._replace(inverse=shifted_inverse(working.gram))
        else:
            square = zeros((0, 0))
            empty = WorkingSet(
                jnp.zeros(0, jnp.int32),
                zeros((0, rows)),
                square if task.loss.shares_gram else None,
                square if admm else None,
            )
            working = add_slots(empty, capacity, features)
        return _Group(working, zeros((capacity, answer.coef.shape[-1])))

    if shared:
        working, dual = init(take(tasks, jnp.argmax(tasks.problem.valid)))
        return progress, answer, [_Group(take(working, None), zeros((len(tasks.levels), *dual.shape)))]
    if apart:
        return progress, answer, [take(init(take(tasks, 0)), None)] * len(tasks.levels)
    return progress, answer, [over_problems(init)(tasks)]


@kernel(static=("capacity", "features"))
def _widen(group: _Group, capacity: int, features: int) -> _Group:
    working = jax.vmap(lambda working: add_slots(working, capacity, features))(group.working)
    return _Group(working, jnp.pad(group.dual, ((0, 0), (0, capacity - group.dual.shape[1]), (0, 0))))


@kernel()
def _join(answers: tuple[Answer, ...]) -> Answer:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *answers)


@kernel(static=("crowded",), donate=("group",))
def _work(
    design: Design, tasks: Task, windows: Window, crowded: bool, first: int, group: _Group
) -> tuple[_Group, Answer]:
    """One round. Only if the working set may be `crowded` can features in use be left outside it."""

    def work(task: Task, window: Window, working: WorkingSet, dual: Array) -> tuple[_Group, Answer]:
        before, slot = working.members, slots_of(working, design.shape[1])
        if working.columns is not None:
            working, slot = _admit(design, task, window, working, slot)
        start = _iterate(window, working.members, dual, working.members == before)
        trial = _improve(design, task, window, working, start)

        inside = slot < len(dual)
        coef = jnp.where(inside[:, None], trial.coef[slot], window.coef)
        fitted = None if working.columns is None else matmul(trial.coef.T, working.columns)
        if crowded:
            spilled = jnp.any(window.used & ~inside)
            fitted = lax.cond(spilled, lambda: task.problem.multiply(design, coef.T), lambda: fitted)
        return _Group(working, trial.dual), Answer(coef, fitted, trial.intercepts, trial.steps)

    own = jax.tree.map(
        lambda field: lax.dynamic_slice_in_dim(field, first, len(group.dual)), (tasks, windows)
    )
    if len(group.working.members) < len(group.dual):
        return _work_together(tasks, windows, group)
    if tuning().problems_in_turns and group.working.columns is None and group.dual.shape[1] > 64:
        return lax.map(lambda problem: work(*problem), (*own, *group))  # Each then stops when it is done.
    return over_problems(work)(*own, *group)


def _work_together(tasks: Task, windows: Window, group: _Group) -> tuple[_Group, Answer]:
    """A round of problems that share the whole Gram matrix."""
    (members, _, gram, inverse), features = take(group.working, 0), windows.coef.shape[1]

    def pose(task: Task, window: Window, dual: Array) -> tuple[Penalty, Iterate, Array]:
        start = _iterate(window, members, dual, jnp.ones_like(members, bool))
        return task.penalty.restrict(members), start, round_target(task, window, partial=False)

    penalty, start, target = jax.vmap(pose)(tasks, windows, group.dual)
    assert gram is not None
    budget = jnp.minimum(tasks.limits.max_steps - windows.age, min(LONG_ROUND, LONGEST_ROUND // gram.size))
    end, steps = minimize_together(Quadratic(gram, inverse, penalty, windows.level), start, target, budget)
    return group._replace(dual=end.dual), Answer(end.coef[:, :features], None, windows.intercepts, steps)


def _iterate(window: Window, members: Array, dual: Array, known: Array) -> Iterate:
    """The lanes on a working set. Of its `members`, those that are `known` have last round's `dual`."""
    coef, gradient = (
        jnp.take(part, members, axis=0, fill_value=0) for part in (window.coef, window.gradient)
    )
    # A feature that is new, as all are in the first round, has no better dual estimate than its gradient.
    dual = jnp.where(known[:, None] & dual.any(), dual[:, window.source], gradient)
    return Iterate(coef, gradient, dual, window.loss)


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
        working = swap_block(design, task.problem, state[0], state[1], priority)
        return working, slots_of(working, len(slot)), state[2] + 1

    return lax.while_loop(wanted, swap, (working, slot, 0))[:2]


def _improve(design: Design, task: Task, window: Window, working: WorkingSet, start: Iterate) -> Trial:
    capacity = len(start.coef)
    check_cost = design.entries // capacity**2  # In steps.
    budget: Array | int = LONG_ROUND
    if working.columns is not None:
        budget = STEPS_PER_ROUND[task.method] * (2 if capacity <= WHOLE else 1)
        budget = max(budget, min(check_cost, LONG_ROUND))
        # On a hard problem a short round is a poor guide to the next working set, and undoes its own work.
        budget = jnp.where(window.age > PATIENCE * budget, window.age // 2, budget)
    target = round_target(task, window, partial=working.columns is not None and check_cost < CHEAP_CHECK)
    budget = jnp.minimum(
        budget, jnp.minimum(task.limits.max_steps - window.age, LONGEST_ROUND // capacity**2)
    )
    return task.loss.improve(task, working, window, start, target, budget)
