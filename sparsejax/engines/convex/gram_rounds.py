"""Rounds on a working set with a Gram matrix: bring violators in, and minimise there."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.linalg import matmul
from sparsejax.core.plan import WHOLE, ByGram
from sparsejax.engines.convex import working_set
from sparsejax.engines.convex.proximal_newton import newton_steps
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize, minimize_together
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Window, round_target
from sparsejax.engines.convex.working_set import WorkingSet
from sparsejax.penalties.base import Penalty

SWAPS_PER_ROUND = 2
ADMM_STEPS, SWEEPS = 40, 10  # In a round. So many cost about as much as the rest of the round's work.
LONG_ROUND = 500  # Steps.
LONGEST_ROUND = 2**33  # Entries of the Gram matrix read: a few seconds. Ctrl-C works only between rounds.
CHEAP_CHECK = 64  # A check of all features that costs more steps than this waits until the lanes converge.
SHORT_ROUNDS = 5  # After this many rounds on one point, each may take half as many steps as all before it.


class Group(NamedTuple):
    """Consecutive problems whose round is one call."""

    working: WorkingSet  # One for each, or one that all share.
    dual: Array  # (problems, K, W)


class GramRounds(ByGram):
    """The methods that `path.follow` calls. The state between rounds is a list of `Group`s."""

    def spare(self, capacity: int) -> int:
        return working_set.swap_size(capacity)

    def whole_gram(self, groups: list[Group]) -> Array | None:
        return groups[0].working.gram if self.whole else None

    def init(self, design: Design, tasks: Task, windows: Window) -> list[Group]:
        capacity, with_inverse = self.capacities[0], self.method == "admm"

        def one(task: Task) -> WorkingSet:
            if self.whole and not task.datafit.quadratic:  # Each round reads and weighs the columns anew.
                return WorkingSet(jnp.arange(capacity, dtype=jnp.int32), None, None, None)
            if self.whole:
                return working_set.all_features(design, task.problem, capacity, with_inverse)
            return working_set.empty(design, capacity, task.datafit.quadratic, with_inverse)

        problems, width = windows.alpha.shape
        dual = jnp.zeros((problems, capacity, width), design.dtype)
        if self.shared:
            return [Group(take(one(take(tasks, jnp.argmax(tasks.problem.valid))), None), dual)]
        if self.apart:
            return [Group(take(one(take(tasks, 0)), None), dual[:1])] * problems
        return [Group(over_problems(one)(tasks), dual)]

    def resume(self, earlier: list[Group], windows: Window, anew: Any) -> tuple[list[Group], tuple[int, ...]]:
        """An earlier stage's working sets, and the capacities that are left to grow through."""
        problems, capacity, _ = earlier[0].dual.shape
        zeros = np.zeros((problems, capacity, windows.alpha.shape[1]), windows.alpha.dtype)
        groups = [group._replace(dual=jax.device_put(zeros, may_alias=False)) for group in earlier]
        return groups, self.capacities[self.capacities.index(capacity) :]

    def widen(self, design: Design, tasks: Task, groups: list[Group], capacity: int) -> list[Group]:
        if capacity == groups[0].dual.shape[1]:
            return groups
        return [_widen(each, capacity, design.shape[1]) for each in groups]

    def work(
        self, design: Design, tasks: Task, windows: Window, groups: list[Group], capacity: int
    ) -> tuple[Answer, list[Group]]:
        crowded = capacity == self.capacities[-1] <= design.shape[1] and not self.whole
        done = [
            _work(design, tasks, windows, self.method, crowded, self.in_turns, first, each)
            for first, each in enumerate(groups)
        ]
        answers = [answer for answer, _ in done]
        return _join(answers) if len(answers) > 1 else answers[0], [group for _, group in done]


@kernel(static=("capacity", "features"))
def _widen(group: Group, capacity: int, features: int) -> Group:
    working = jax.vmap(lambda working: working_set.add_slots(working, capacity, features))(group.working)
    return Group(working, jnp.pad(group.dual, ((0, 0), (0, capacity - group.dual.shape[1]), (0, 0))))


@kernel()
def _join(answers: list[Answer]) -> Answer:
    return jax.tree.map(lambda *parts: jnp.concatenate(parts), *answers)


@kernel(static=("method", "crowded", "in_turns"), donate=("group",))
def _work(
    design: Design,
    tasks: Task,
    windows: Window,
    method: str,
    crowded: bool,
    in_turns: bool,
    first: int,
    group: Group,
) -> tuple[Answer, Group]:
    """One round. A `crowded` working set cannot grow further, so features in use may lie outside it."""

    def work(task: Task, window: Window, working: WorkingSet, dual: Array) -> tuple[Answer, Group]:
        before, slot = working.members, working_set.slots_of(working, design.shape[1])
        if working.columns is not None:
            working, slot = admit(design, task, window, working, slot)
        start = _iterate(window, working.members, dual, working.members == before)
        target, budget = _goals(design, task, window, working, method == "admm")
        columns = working.columns
        if task.datafit.quadratic:
            penalty = task.penalty.restrict(working.members)
            quadratic = Quadratic(working.gram, working.inverse, penalty, window.alpha)
            (end, steps), intercepts = minimize(quadratic, start, target, budget, method), window.intercepts
        else:
            columns = task.problem.padded_columns(design, working.members) if columns is None else columns
            end, intercepts, steps = newton_steps(
                task, working.members, columns, window, start, target, method
            )

        inside = slot < len(dual)
        coef = jnp.where(inside[:, None], end.coef[slot], window.coef)
        fitted = None if columns is None else matmul(end.coef.T, columns)
        if crowded:
            spilled = jnp.any(window.used & ~inside)
            fitted = lax.cond(spilled, lambda: task.problem.multiply(design, coef.T), lambda: fitted)
        return Answer(coef, fitted, intercepts, steps), Group(working, end.dual)

    if len(group.working.members) < len(group.dual):
        return _work_together(tasks, windows, group, method)
    own = jax.tree.map(
        lambda field: lax.dynamic_slice_in_dim(field, first, len(group.dual)), (tasks, windows)
    )
    if in_turns:
        return lax.map(lambda problem: work(*problem), (*own, *group))
    return over_problems(work)(*own, *group)


def _work_together(tasks: Task, windows: Window, group: Group, method: str) -> tuple[Answer, Group]:
    """A round of problems that share the whole Gram matrix."""
    (members, _, gram, inverse), features = take(group.working, 0), windows.coef.shape[1]

    def begin(task: Task, window: Window, dual: Array) -> tuple[Penalty, Iterate, Array]:
        start = _iterate(window, members, dual, jnp.ones_like(members, bool))
        return task.penalty.restrict(members), start, round_target(task, window, partial=False)

    penalty, start, target = jax.vmap(begin)(tasks, windows, group.dual)
    longest = min(LONG_ROUND, LONGEST_ROUND // len(members) ** 2)
    budget = jnp.minimum(tasks.limits.max_steps - windows.age, longest)
    quadratic = Quadratic(gram, inverse, penalty, windows.alpha)
    end, steps = minimize_together(quadratic, start, target, budget, method)
    return Answer(end.coef[:, :features], None, windows.intercepts, steps), group._replace(dual=end.dual)


def _iterate(window: Window, members: Array, dual: Array, known: Array) -> Iterate:
    """The lanes on a working set. Of its `members`, those that are `known` have last round's `dual`."""
    coef, gradient = (
        jnp.take(part, members, axis=0, fill_value=0) for part in (window.coef, window.certificate.gradient)
    )
    # A feature that is new, as all are in the first round, has no better dual estimate than its gradient.
    dual = jnp.where(known[:, None] & dual.any(), dual[:, window.source], gradient)
    return Iterate(coef, gradient, dual, window.certificate.loss)


def admit(
    design: Design, task: Task, window: Window, working: WorkingSet, slot: Array
) -> tuple[WorkingSet, Array]:
    """Swap in blocks until every feature in use has a slot. Violators get up to `SWAPS_PER_ROUND` swaps."""
    capacity = len(working.members)
    protected = window.used & (window.used.sum() < capacity)
    priority = jnp.where(protected, jnp.inf, window.score)

    def wanted(state: tuple[WorkingSet, Array, int]) -> Array:
        _, slot, swaps = state
        return jnp.any((slot == capacity) & (protected | (window.score > 1) & (swaps < SWAPS_PER_ROUND)))

    def swap(state: tuple[WorkingSet, Array, int]) -> tuple[WorkingSet, Array, int]:
        working = working_set.swap_block(design, task.problem, state[0], state[1], priority)
        return working, working_set.slots_of(working, len(slot)), state[2] + 1

    return lax.while_loop(wanted, swap, (working, slot, 0))[:2]


def _goals(
    design: Design, task: Task, window: Window, working: WorkingSet, admm: bool
) -> tuple[Array, Array]:
    """The gap (W,) at which the round ends, and the most steps that it may take."""
    capacity = len(working.members)
    check_cost = design.entries // capacity**2  # In steps.
    budget: Array | int = LONG_ROUND
    if working.columns is not None:
        usual = (ADMM_STEPS if admm else SWEEPS) * (2 if capacity <= WHOLE else 1)
        budget = max(usual, min(check_cost, LONG_ROUND))
        # Lengthen a hard problem's rounds. Short ones choose the next working set badly, and undo progress.
        budget = jnp.where(window.age > SHORT_ROUNDS * budget, window.age // 2, budget)
    target = round_target(task, window, partial=working.columns is not None and check_cost < CHEAP_CHECK)
    longest = jnp.minimum(task.limits.max_steps - window.age, LONGEST_ROUND // capacity**2)
    return target, jnp.minimum(budget, longest)
