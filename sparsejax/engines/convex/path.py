"""The loop that solves a convex path: a round of steps, then a check of all features, until it is done."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.sparse import Sparse
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.linalg import map_blocks
from sparsejax.core.status import RUNNING, Status
from sparsejax.core.working_set import grow
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.gradient_rounds import GradientRounds
from sparsejax.engines.convex.gram_rounds import MANY, GramRounds
from sparsejax.engines.convex.stopping import certify, certify_by_gram
from sparsejax.engines.convex.support import help_slow_lanes
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Record, Window, open_window, record_round, slide
from sparsejax.engines.convex.working_set import WHOLE

LARGEST_SHARED = 2048  # Features, in a Gram matrix that many problems share.
LARGEST_DICTIONARY = 2**21  # Entries. Up to here, products for many signals beat a working set for each.
TRIAL_STEPS = 300  # Bounds the work that is lost if gradient steps do not converge.
SPARSEST = 100  # Zeros for each entry. Past that, a working set's dense columns soon outweigh all of X.
WIDE = 8  # Lanes, whose product with a block of genotypes costs more than decoding it.

Rounds = Any  # `GramRounds` or `GradientRounds`.
Solve = Callable[[Design, Task, Array | None], Record]


class Progress(NamedTuple):
    """P paths under way."""

    window: Window
    record: Record
    finished: Array  # (P, L)
    demand: Array  # The most features that any problem uses; −1 once all have finished.


class _State(NamedTuple):
    progress: Progress
    carried: Any  # What one round leaves for the next.

    @property
    def finished(self) -> Array:
        return self.progress.finished

    @property
    def demand(self) -> Array:
        return self.progress.demand


def follow(design: Design, tasks: Task, start: Any, rounds: Rounds) -> Record:
    """Solve P paths, from nothing or from a `start` that has a leading axis P."""

    def advance(capacity: int, state: _State) -> _State:
        answer, carried = rounds.work(design, tasks, state.progress.window, state.carried, capacity)
        answer = help_slow_lanes(design, tasks, state.progress.window, answer)
        return _State(_check(design, tasks, state.progress, answer, rounds.whole_gram(carried)), carried)

    def widen(capacity: int, state: _State) -> _State:
        return state._replace(carried=rounds.widen(design, tasks, state.carried, capacity))

    progress, answer, carried = _init(design, tasks, start, rounds)
    state = _State(_check(design, tasks, progress, answer, rounds.whole_gram(carried)), carried)
    return grow(advance, state, rounds.capacities, rounds.spare, widen).progress.record


def solve_path(
    design: Design,
    tasks: Task,
    start: Array | None,
    method: str = "auto",
    same_rows: bool = False,
    stacked: bool = False,
) -> Record:
    """`follow`, with the rounds that suit. `method` is the caller's `solver`; the flags are a `Batch`'s.

    A plain lasso goes `by_gram`, with ADMM. The rest are special cases, which `docs/solvers.md` lists.
    """
    (rows, features), (problems, points) = design.shape, tasks.alphas.shape
    if method != "cd" and isinstance(design, Sparse) and design.entries * SPARSEST < rows * features:
        return follow(design, tasks, start, GradientRounds.of(design, tasks, False))
    # A gradient step can reweight a concave penalty. ADMM does so ten times less often, or it would cycle.
    no_gram = tasks.penalty.large_supports or not (tasks.penalty.convex or method == "cd")
    if tasks.null_intercepts.ndim > 2 or (no_gram and features > WHOLE) or not design.has_columns:
        sparse = tasks.penalty.sparse and design.has_columns
        return follow(design, tasks, start, GradientRounds.of(design, tasks, sparse))

    def by_gram(design: Design, tasks: Task, start: Array | None, shared: bool = False) -> Record:
        return follow(design, tasks, start, GramRounds.of(design, tasks, start, method, shared))

    if not tasks.datafit.quadratic or tasks.penalty.large_supports:
        return by_gram(design, tasks, start)
    shared = same_rows and _worth_sharing(features, problems, points)
    solve: Solve = functools.partial(by_gram, shared=shared)
    one_alpha = method == "auto" and points == 1 and rows <= features
    mappable = same_rows and is_traced(tasks)  # A `vmap` over y may yet make more problems of these.
    one_of_a_stack = one_alpha and stacked and problems == 1 and features <= WHOLE
    sparse_coding = one_alpha and mappable and design.entries <= LARGEST_DICTIONARY
    if one_of_a_stack or (sparse_coding and problems >= MANY and not shared):
        solve = functools.partial(_gradients_first, by_gram)
    if sparse_coding or (mappable and _worth_sharing(features, LARGEST_SHARED, points)):
        solve = _sharing(solve, method)
    return solve(design, tasks, start)


@kernel(static=("rounds",))
def _init(design: Design, tasks: Task, starts: Array | None, rounds: Rounds) -> tuple[Progress, Answer, Any]:
    opening = functools.partial(open_window, design, width=rounds.width)
    window, record, answer = over_problems(opening)(tasks, starts)
    carried = rounds.init(design, tasks, window)
    answer = answer if rounds.whole_gram(carried) is None else answer._replace(fitted=None)
    return Progress(window, record, tasks.skip, jnp.int32(0)), answer, carried


@kernel(donate=("progress",))
def _check(design: Design, tasks: Task, progress: Progress, answers: Answer, grams: Array | None) -> Progress:
    """It is compiled apart from a round's work, which is compiled once for each capacity that is needed."""
    # Problems that fill in missing calls differently can share a decoding only at twice the arithmetic.
    in_turns = (
        hardware().problems_in_turns
        and grams is None
        and progress.window.alpha.shape[1] >= WIDE
        and design.with_common_mean(tasks.problem.mean) is not design
    )

    def one(
        task: Task, window: Window, record: Record, answer: Answer, gram: Array | None
    ) -> tuple[Window, Record]:
        if gram is None:
            own = design.with_common_mean(task.problem.mean[None]) if in_turns else design
            certificate = certify(own, task, window.alpha, *answer[:3])
        else:
            certificate = certify_by_gram(design, task, window.alpha, answer.coef, gram)
        record = record_round(task, record, window.position, answer, certificate)
        return slide(task, record, window, answer, certificate), record

    if in_turns:
        windows, records = lax.map(lambda problem: one(*problem), (tasks, *progress[:2], answers, None))
    else:
        axis = None if grams is None or len(grams) == 1 else 0  # One Gram matrix may serve all.
        grams = take(grams, 0) if axis is None else grams
        windows, records = jax.vmap(one, (0, 0, 0, 0, axis))(tasks, *progress[:2], answers, grams)
    finished = records.status != RUNNING
    demand = jnp.where(finished.all(), -1, jnp.max(jnp.sum(windows.used, axis=1, dtype=jnp.int32)))
    return Progress(windows, records, finished, demand)


def _worth_sharing(features: int, problems: int, points: int) -> bool:
    """Past `WHOLE` features, it takes many problems to repay a Gram matrix that is mostly unused."""
    if features <= WHOLE:
        return problems > 1
    return points == 1 and features <= min(LARGEST_SHARED, 8 * problems)


def _gradients_first(fallback: Solve, design: Design, tasks: Task, start: Array | None) -> Record:
    """For one α on a small X, gradient steps usually finish before a Gram matrix could be built."""
    steps = jnp.minimum(tasks.limits.max_steps, TRIAL_STEPS)
    brief = tasks._replace(limits=tasks.limits._replace(max_steps=steps))
    record = follow(design, brief, start, GradientRounds.of(design, tasks, sparse=False))

    def finish(tasks: Task, start: Array | None, record: Record) -> Record:
        unfinished = jnp.any(record.status == Status.MAX_STEPS)
        return lax.cond(unfinished, lambda: fallback(design, tasks, start), lambda: record)

    if len(tasks.alphas) == 1 or not hardware().problems_in_turns:
        return finish(tasks, start, record)
    # A trace holds the memory of a branch that it never takes, so the problems share one working set in turn.
    return lax.map(lambda problem: take(finish(*take(problem, None)), 0), (tasks, start, record))


def _sharing(solve: Solve, method: str) -> Solve:
    """`solve`, except that a `vmap` over y alone becomes more problems of one batch, on one Gram matrix."""
    wrapped = jax.custom_batching.custom_vmap(lambda *arguments: solve(*arguments))

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *arguments: Any) -> tuple[Record, Record]:
        def merged(lanes: Array) -> Record:
            def merge(is_batched: bool, field: Array) -> Array:
                return lax.collapse(field[lanes] if is_batched else lax.broadcast(field, lanes.shape), 0, 2)

            tasks, starts = jax.tree.map(merge, tuple(batched[1:]), arguments[1:])
            record = solve_path(arguments[0], tasks, starts, method, same_rows=True)
            return jax.tree.map(lambda field: field.reshape(len(lanes), -1, *field.shape[1:]), record)

        problem, over_designs = batched[1].problem, any(jax.tree.leaves(batched[0]))
        if not (over_designs or problem.root_weight or problem.basis or problem.scale):
            # With no Gram matrix to share, a few at a time stay in the cache.
            together = _worth_sharing(arguments[0].shape[1], size, arguments[1].alphas.shape[-1])
            at_once = MANY if hardware().problems_in_turns and not together else size
            record = map_blocks(merged, jnp.arange(size), at_once)
        else:
            record = jax.vmap(solve, jax.tree.map(lambda b: 0 if b else None, batched))(*arguments)
        return record, jax.tree.map(lambda _: True, record)

    return wrapped
