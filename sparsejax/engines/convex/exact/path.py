"""When a path takes exact steps: once the usual rounds prove slow, or from the start if the plan says so."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.threads import one_thread
from sparsejax.core.lanes import progress_span, report, take
from sparsejax.core.plan import ExactSteps
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.convex.exact.active_newton import ActiveNewton
from sparsejax.engines.convex.exact.active_set import ActiveSet
from sparsejax.engines.convex.path import Solve
from sparsejax.engines.convex.stopping import certify
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record, open_window, record_round
from sparsejax.penalties.group import GroupNorms

MOST_HELD = 2**26  # Entries of XᵀX, over all problems.


class Exact(NamedTuple):
    """What one stage of a path leaves for the next."""

    solvers: list[Any] | None = None  # Each problem's.
    is_slow: bool = False  # Whether the rounds have proved slow,
    is_dense: bool = False  # and whether a support has outgrown exact steps.


def with_exact_steps(
    plan: ExactSteps, solve: Solve, design: Design, tasks: Task, start: Any, state: Exact | None
) -> tuple[Record, Exact]:
    """`solve`, with exact answers in place of its steps where that is quicker."""
    state, max_steps = state or Exact(), np.asarray(tasks.limits.max_steps).min()
    if state.is_dense or max_steps <= plan.trial_steps or not _has_exact_form(tasks):
        return solve(design, tasks, start), state
    first = jax.device_get(start)
    used = 0 if start is None else np.count_nonzero(first[:, -1].reshape(len(first), -1), axis=1).max()
    if state.solvers and not state.is_slow and used >= plan.first_below:  # Exact steps went first.
        with one_thread():
            state = state._replace(is_slow=state.solvers[0].is_collinear())
    if not state.is_slow and used >= plan.first_below:
        brief = tasks.limits._replace(max_steps=np.full(len(tasks.alphas), plan.trial_steps, np.int32))
        record = solve(design, tasks._replace(limits=brief), start)
        if Status.MAX_STEPS not in np.asarray(record.status):
            return record, state
        state = state._replace(is_slow=True)

    on_host = jax.device_get(tasks)
    problems = [take(on_host, at) for at in range(len(on_host.alphas))]
    solvers = state.solvers or [_solver(design, task, len(problems)) for task in problems]
    answers = []
    for at, (task, solver) in enumerate(zip(problems, solvers, strict=True)):
        with one_thread():
            answers.append(_follow(solver, task, None if start is None else first[at, 0], plan.most_used))
        if answers[-1] is None:
            return solve(design, tasks, start), Exact(is_dense=True)
        report((at + 1) / len(problems))
    starts = np.array(answers, design.dtype)
    record = _certified(design, tasks, starts)
    if RUNNING in np.asarray(record.status):
        with progress_span(1, 1):
            record = solve(design, tasks, starts)
    return record, state._replace(solvers=solvers)


def _has_exact_form(tasks: Task) -> bool:
    """Groups need a weight above 0, and no bound or term on single coefficients."""
    if (penalty := tasks.penalty).kind != "groups":
        return True
    is_plain = type(penalty) is GroupNorms and penalty.l1 is None and penalty.signs is None
    free, weight = np.asarray(tasks.problem.scale) > 0, np.asarray(penalty.weight)
    return is_plain and bool((weight.reshape(*free.shape, -1)[free] > 0).all())


def _solver(design: Design, task: Task, problems: int) -> ActiveSet | ActiveNewton:
    if task.datafit.quadratic and task.penalty.kind != "groups":
        return ActiveSet(design, task, MOST_HELD // (problems * design.shape[1]))
    return ActiveNewton(design, task)


def _follow(solver: Any, task: Task, start: Any, most_used: float) -> np.ndarray | None:
    """(L, *outputs, D) one problem's answers in the caller's units; None if any uses too many."""
    problem = task.problem
    answers = np.zeros((len(task.alphas), *task.null_intercepts.shape[:-1], len(problem.scale)))
    coef = answers[0] if start is None else np.nan_to_num(start * problem.scale)
    coef = coef.T / (problem.target_scale or 1)
    for point in np.flatnonzero(~task.skip):
        coef = solver.minimize(task.alphas[point], coef)
        if np.count_nonzero(coef) > most_used:
            return None
        answers[task.order[point]] = coef.T
    return answers * problem.target_scale / np.where(problem.free, problem.scale, 1)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _certified(design: Design, task: Task, start: Array) -> Record:
    """The path that takes no step from `start` (L, D). Points that fall short are left running."""
    window, record, answer = open_window(design, task, start, len(start))
    certificate = certify(design, task, window.alpha, *answer[:3])
    return record_round(task, record, window.position, answer, certificate)
