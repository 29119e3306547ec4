"""The loop that solves a convex path: a round of steps, then a check of all features, until it is done."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.linalg import map_blocks
from sparsejax.core.plan import ByGram, Plan, plan_for
from sparsejax.core.status import RUNNING, Status
from sparsejax.core.working_set import grow
from sparsejax.engines.convex.bands import certify_by_bands
from sparsejax.engines.convex.gradient_rounds import GradientRounds
from sparsejax.engines.convex.gram_rounds import GramRounds
from sparsejax.engines.convex.quasi_newton import QuasiNewtonRounds
from sparsejax.engines.convex.splitting_rounds import SplittingRounds
from sparsejax.engines.convex.stopping import certify, certify_at_kink, certify_by_gram
from sparsejax.engines.convex.support import help_slow_lanes
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Record, Window, open_window, record_round, slide

TRIAL_STEPS = 300  # Bounds the work that is lost if gradient steps do not converge.
MANY_LANES = 8  # From this many, a product with a block of genotypes costs more than decoding the block.

Rounds = Any  # `GramRounds`, `GradientRounds`, `QuasiNewtonRounds` or `SplittingRounds`.
Solve = Callable[[Design, Task, Any], Record]  # The last is a start.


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


def follow(plan: Plan, design: Design, tasks: Task, start: Any, rounds: Rounds) -> Record:
    """Solve P paths, from nothing or from a `start` that has a leading axis P."""
    return _follow(plan, design, tasks, start, rounds, None)[0]


def _follow(
    plan: Plan, design: Design, tasks: Task, start: Any, rounds: Rounds, earlier: Any
) -> tuple[Record, Any]:
    """Also what the rounds carried at the end, which an `earlier` stage may hand on."""
    # Problems that impute missing genotypes by different means need twice the arithmetic if they are checked
    # together. With many lanes, it is cheaper to decode X again for each problem.
    imputes = (
        plan.in_turns and not plan.streamed and design.with_common_mean(tasks.problem.mean) is not design
    )
    in_turns = plan.is_ruled_by_rows or (imputes and min(rounds.width, plan.points) >= MANY_LANES)
    by_bands = isinstance(rounds, QuasiNewtonRounds) and tasks.datafit.loss.is_exponential_family

    def checked(progress: Progress, answer: Answer, carried: Any) -> _State:
        gram = rounds.whole_gram(carried)
        how = "bands" if by_bands else "in turns" if in_turns and gram is None else "together"
        return _State(_check(design, tasks, progress, answer, gram, how), carried)

    def advance(capacity: int, state: _State) -> _State:
        answer, carried = rounds.work(design, tasks, state.progress.window, state.carried, capacity)
        answer = help_slow_lanes(design, tasks, state.progress.window, answer, plan.newton_columns)
        return checked(state.progress, answer, carried)

    def widen(capacity: int, state: _State) -> _State:
        return state._replace(carried=rounds.widen(design, tasks, state.carried, capacity))

    progress, answer = _open(design, tasks, start, rounds.width, by_bands)
    anew, capacities = functools.partial(_init, design, tasks, progress.window, rounds), rounds.capacities
    carried, capacities = (
        (anew(), capacities) if earlier is None else rounds.resume(earlier, progress.window, anew)
    )
    if by_bands or rounds.whole_gram(carried) is not None:
        progress = progress._replace(window=progress.window._replace(fitted=None))
        answer = answer._replace(fitted=None)
    state = grow(advance, checked(progress, answer, carried), capacities, rounds.spare, widen)
    return state.progress.record, state.carried


def plan_path(design: Design, tasks: Task, start: Array | None, **options: Any) -> Plan:
    """`options` are the fields of a `Plan` that the tasks do not show."""
    (problems, points), outputs = tasks.alphas.shape, tasks.null_intercepts.shape[1:-1]
    loss = {"quadratic": tasks.datafit.quadratic, "outputs": math.prod(outputs) if outputs else 0}
    loss["straight_parts"] = tasks.datafit.has_straight_parts
    sizes = {"problems": problems, "points": points}
    return plan_for(design, tasks, start, penalty=tasks.penalty.kind, **loss, **sizes, **options)


def solve_path(design: Design, tasks: Task, start: Array | None, plan: Plan | None = None) -> Record:
    """`follow`, with the rounds that the `plan` names. By default it is made from the arguments."""
    plan = plan or plan_path(design, tasks, start)
    if tasks.datafit.has_kink:
        return follow(plan, design, tasks, start, SplittingRounds(*plan.splitting))
    solve = functools.partial(_solve, plan)
    return (_merging_vmap(solve, plan) if plan.convex.merges_vmap else solve)(design, tasks, start)


def solve_stage(
    plan: Plan, design: Design, tasks: Task, start: Array | None, earlier: Any
) -> tuple[Record, Any]:
    """`solve_path`, and the matrices that a later stage of the same problems need not build again."""
    gradients, gram, *_ = plan.convex
    if gradients or not (gram and plan.staged):
        return solve_path(design, tasks, start, plan), None
    return _follow(plan, design, tasks, start, _gram_rounds(gram), earlier)


def _gram_rounds(gram: ByGram) -> Rounds:
    return (QuasiNewtonRounds if gram.quasi_newton else GramRounds)(*gram)


def _solve(plan: Plan, design: Design, tasks: Task, start: Array | None) -> Record:
    """If the plan has both kinds of round, try gradient steps first, which often need no Gram matrix."""
    gradients, gram, *_ = plan.convex

    def by_gram(tasks: Task, start: Array | None) -> Record:
        assert gram is not None
        return follow(plan, design, tasks, start, _gram_rounds(gram))

    if gradients is None:
        return by_gram(tasks, start)
    if gram is None:
        return follow(plan, design, tasks, start, GradientRounds(*gradients))
    brief = tasks.limits._replace(max_steps=jnp.minimum(tasks.limits.max_steps, TRIAL_STEPS))
    record = follow(plan, design, tasks._replace(limits=brief), start, GradientRounds(*gradients))

    def finish(tasks: Task, start: Array | None, record: Record) -> Record:
        return lax.cond(
            jnp.any(record.status == Status.MAX_STEPS), lambda: by_gram(tasks, start), lambda: record
        )

    if plan.problems == 1 or not plan.in_turns:
        return finish(tasks, start, record)
    # A trace allocates memory even for a branch that is not taken. Looping needs only one working set's.
    return lax.map(lambda problem: take(finish(*take(problem, None)), 0), (tasks, start, record))


@kernel(static=("width", "by_bands"))
def _open(
    design: Design, tasks: Task, starts: Array | None, width: int, by_bands: bool
) -> tuple[Progress, Answer]:
    window, record, answer = over_problems(functools.partial(open_window, design, width=width))(tasks, starts)
    if by_bands:
        slopes = window.intercepts[:, :, None] * window.coef[:, None] * 0
        window = window._replace(certificate=window.certificate._replace(intercept_slopes=slopes))
    return Progress(window, record, tasks.skip, jnp.int32(0)), answer


@kernel(static=("rounds",))
def _init(design: Design, tasks: Task, windows: Window, rounds: Rounds) -> Any:
    return rounds.init(design, tasks, windows)


@kernel(static=("how",), donate=("progress",))
def _check(
    design: Design, tasks: Task, progress: Progress, answers: Answer, grams: Array | None, how: str
) -> Progress:
    """Test the lanes on all features, and slide the window. One program serves every capacity."""

    def one(
        task: Task, window: Window, record: Record, answer: Answer, gram: Array | None
    ) -> tuple[Window, Record]:
        if how == "bands":
            certificate = certify_by_bands(design, task, window.alpha, answer.coef, answer.intercepts)
        elif task.datafit.has_kink:
            certificate = certify_at_kink(design, task, window.alpha, answer)
        elif gram is None:
            own = design.with_common_mean(task.problem.mean[None]) if how == "in turns" else design
            certificate = certify(own, task, window.alpha, *answer[:3])
        else:
            certificate = certify_by_gram(design, task, window.alpha, answer.coef, gram)
        record = record_round(task, record, window.position, answer, certificate)
        return slide(task, record, window, answer, certificate), record

    if how == "in turns":
        windows, records = lax.map(lambda problem: one(*problem), (tasks, *progress[:2], answers, None))
    else:
        axis = None if grams is None or len(grams) == 1 else 0  # One Gram matrix may serve all.
        grams = take(grams, 0) if axis is None else grams
        windows, records = jax.vmap(one, (0, 0, 0, 0, axis))(tasks, *progress[:2], answers, grams)
    finished = records.status != RUNNING
    demand = jnp.where(finished.all(), -1, jnp.max(jnp.sum(windows.used, axis=1, dtype=jnp.int32)))
    return Progress(windows, records, finished, demand)


def _merging_vmap(solve: Solve, plan: Plan) -> Solve:
    """`solve`, except that a `vmap` over y alone is solved as one batch, which may share a Gram matrix."""
    wrapped = jax.custom_batching.custom_vmap(lambda *arguments: solve(*arguments))

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *arguments: Any) -> tuple[Record, Record]:
        def merged(lanes: Array) -> Record:
            def merge(is_batched: bool, field: Array) -> Array:
                return lax.collapse(field[lanes] if is_batched else lax.broadcast(field, lanes.shape), 0, 2)

            tasks, starts = jax.tree.map(merge, tuple(batched[1:]), arguments[1:])
            together = plan_path(arguments[0], tasks, starts, method=plan.method, same_rows=True)
            record = solve_path(arguments[0], tasks, starts, together)
            return jax.tree.map(lambda field: field.reshape(len(lanes), -1, *field.shape[1:]), record)

        problem, over_designs = batched[1].problem, any(jax.tree.leaves(batched[0]))
        differ = over_designs or problem.root_weight or problem.basis or problem.scale
        if not (differ or jax.export.is_symbolic_dim(size)):  # A plan needs a concrete number of problems.
            record = map_blocks(merged, jnp.arange(size), plan.signals_at_once(size))
        else:
            record = jax.vmap(solve, jax.tree.map(lambda b: 0 if b else None, batched))(*arguments)
        return record, jax.tree.map(lambda _: True, record)

    return wrapped
