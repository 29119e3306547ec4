"""Rounds for the quantile loss: `kernels.splitting` on a working set, whose Gram matrix serves the path."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.linalg import epsilon, inner, matmul
from sparsejax.core.plan import ByGram
from sparsejax.engines.convex import working_set
from sparsejax.engines.convex.gram_rounds import LONG_ROUND, admit
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Window
from sparsejax.engines.convex.working_set import WorkingSet
from sparsejax.kernels.admm import SHIFT
from sparsejax.kernels.splitting import RETURN, USUAL_STEP, Program, Split, splitting_steps

SHORTEST_ROUND = 30  # Steps.
ROUND_SHARE = 5  # A longer round has one step for so many that its slowest point has taken.
LEAST_SHIFT = 1000  # In rounding errors of the Gram matrix. Its shifted inverse must keep some digits.


class Lanes(NamedTuple):
    working: WorkingSet
    split: Split
    shift: Array  # ρ


class SplittingRounds(ByGram):
    """The methods that `path.follow` calls. The state between rounds is each problem's `Lanes`."""

    def spare(self, capacity: int) -> int:
        return working_set.swap_size(capacity)

    def whole_gram(self, lanes: Lanes) -> None:
        return None

    def init(self, design: Design, tasks: Task, windows: Window) -> Lanes:
        def one(task: Task, window: Window) -> Lanes:
            problem, capacity = task.problem, self.capacities[0]
            if self.whole:
                working = working_set.all_features(design, problem, capacity, False)
            else:
                working = working_set.empty(design, capacity, True, False)
            linear = task.datafit.linear(problem, window.fitted, window.intercepts.T)
            zeros = jnp.zeros((len(linear), capacity), linear.dtype)
            rows = problem.root_weight * linear, task.datafit.residual(problem, linear)
            return Lanes(working, Split(zeros, zeros, *rows, USUAL_STEP + zeros[:, :1]), SHIFT + zeros[0, 0])

        return over_problems(one)(tasks, windows)

    def widen(self, design: Design, tasks: Task, lanes: Lanes, capacity: int) -> Lanes:
        return lanes if capacity == self.capacities[0] else _widen(lanes, capacity, design.shape[1])

    def work(
        self, design: Design, tasks: Task, windows: Window, lanes: Lanes, capacity: int
    ) -> tuple[Answer, Lanes]:
        crowded = capacity == self.capacities[-1] <= design.shape[1] and not self.whole
        return _work(design, tasks, windows, lanes, crowded, self.in_turns or self.apart)


@kernel(static=("capacity", "features"))
def _widen(lanes: Lanes, capacity: int, features: int) -> Lanes:
    working = jax.vmap(lambda working: working_set.add_slots(working, capacity, features))(lanes.working)
    extra = (0, 0), (0, 0), (0, capacity - lanes.split.coef.shape[-1])
    coef, subgradient = (jnp.pad(part, extra) for part in lanes.split[:2])
    return Lanes(working, lanes.split._replace(coef=coef, subgradient=subgradient), lanes.shift)


@kernel(static=("crowded", "in_turns"))
def _work(
    design: Design, tasks: Task, windows: Window, lanes: Lanes, crowded: bool, in_turns: bool
) -> tuple[Answer, Lanes]:
    """One round. A `crowded` working set cannot grow further, so features in use may lie outside it."""

    def work(task: Task, window: Window, lanes: Lanes) -> tuple[Answer, Lanes]:
        problem, working, split = task.problem, lanes.working, take(lanes.split, window.source)
        before, slot = working.members, working_set.slots_of(working, design.shape[1])
        if working.columns is not None:
            working, slot = admit(design, task, window, working, slot)
        members, columns, gram, _ = working
        assert gram is not None and window.fitted is not None
        columns = problem.padded_columns(design, members) if columns is None else columns
        coef, gradient = (
            jnp.take(part, members, axis=0, fill_value=0).T
            for part in (window.coef, window.certificate.gradient)
        )
        # A feature that is new, as all are in the first round, has no better subgradient than its gradient.
        known = (members == before) & split.subgradient.any()
        outside = window.fitted - matmul(coef, columns) if crowded else 0.0
        split = Split(coef, jnp.where(known, split.subgradient, gradient), split.fitted - outside, *split[3:])

        y, slopes = problem.root_weight * task.datafit.y - outside, task.datafit.slopes(problem)
        shift, busy = lanes.shift, window.position < len(task.alphas)
        inverse = SHIFT / shift * working_set.shifted_inverse(SHIFT / shift * gram)
        penalty = task.penalty.restrict(members)
        program = Program(columns, gram, shift, inverse, problem.basis, y, slopes, penalty, window.alpha)
        steps = jnp.clip(window.age // ROUND_SHARE, SHORTEST_ROUND, LONG_ROUND)
        steps = busy.any() * jnp.minimum(steps, task.limits.max_steps - window.age)
        end, changes = splitting_steps(program, split, steps)
        shift *= changes[jnp.argmin(window.position)] * (SHIFT / shift) ** RETURN
        shift = jnp.maximum(shift, LEAST_SHIFT * epsilon(gram) * jnp.abs(gram).sum(axis=0).max())

        coef = jnp.where((slot < len(members))[:, None], end.coef.T[slot], window.coef)
        fitted, intercepts = matmul(end.coef, columns) + outside, inner(problem.basis, end.fitted)
        answer = Answer(coef, fitted, intercepts, steps.astype(jnp.int32), end.residual)
        return answer, Lanes(working, end._replace(fitted=end.fitted + outside), shift)

    if in_turns:
        return lax.map(lambda problem: work(*problem), (tasks, windows, lanes))
    return over_problems(work)(tasks, windows, lanes)
