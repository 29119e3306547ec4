"""Newton's method on the columns in use: to help slow lanes, and to refit a support with no penalty."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import block, once, over_problems, select
from sparsejax.core.linalg import epsilon, inner, matmul, strongest
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Window
from sparsejax.kernels import newton
from sparsejax.losses.datafit import EFFECT_SCALE, Datafit
from sparsejax.penalties.elastic_net import ElasticNet

SLOW = 400  # Newton steps begin once a lane has taken this many first-order ones.
MOST_COLUMNS = 512  # A larger support is left to the first-order steps.
EXACT_COLUMNS = 128
HELPING_STEPS, REFITTING_STEPS = 12, 50
ROUGH_STEPS, ROUGH_KRYLOV_STEPS = 3, 100  # Above EXACT_COLUMNS, exact steps would cost dozens of rounds.
KRYLOV_STEPS = 4  # For each unknown. One would do in exact arithmetic.
REFITTING_KRYLOV_STEPS = 10_000


def help_slow_lanes(
    design: Design, tasks: Task, windows: Window, answers: Answer, columns: int | None
) -> Answer:
    """Add Newton steps on this many `columns`; or with None, on as many as the slow lanes use.

    First-order steps are slow where a likelihood weighs rows very unevenly, as when classes separate.
    """
    if tasks.datafit.quadratic or tasks.datafit.has_kink or not design.has_columns:
        return answers
    if columns is not None:
        any_slow = jnp.any(windows.age >= SLOW)
        return once(any_slow, lambda: _help(design, tasks, windows, answers, columns), answers)
    sizes = np.asarray(windows.used).sum(axis=1)[np.asarray(windows.age) >= SLOW]
    if not len(sizes) and tasks.datafit.loss.has_straight_parts:
        # Most fits of such a loss need Newton steps at some point, so compile them during the first.
        sizes = np.zeros(1, int)
    if not len(sizes) or sizes.min() > MOST_COLUMNS * 0.75:
        return answers
    capacity = min(round_up(sizes.max() * 4 // 3 + 16, 1, 128), MOST_COLUMNS, design.shape[1])
    return _help(design, tasks, windows, answers, capacity)


@kernel(static=("capacity",))
def _help(design: Design, tasks: Task, windows: Window, answers: Answer, capacity: int) -> Answer:
    def one(task: Task, window: Window, answer: Answer) -> Answer:
        used = (answer.coef != 0).reshape(len(answer.coef), -1).any(axis=1)
        members = strongest(jnp.where(used, jnp.inf, window.score), capacity)
        columns = jnp.concatenate([task.problem.columns(design, members), task.problem.basis])
        helped = (window.position < len(task.alphas)) & (window.age >= SLOW) & (used.sum() <= capacity)

        def lane(alpha: Array, helped: Array, unknowns: Array) -> Array:
            penalty = task.penalty.restrict(members)
            objective = newton.Objective(task.problem, task.datafit, penalty, alpha[None], columns, None)
            count, krylov = HELPING_STEPS, KRYLOV_STEPS * unknowns.size
            if capacity > EXACT_COLUMNS:
                count, krylov = ROUGH_STEPS, ROUGH_KRYLOV_STEPS
            step = functools.partial(newton.step, objective, max_steps=krylov, selects=True)
            return block(step, newton.init(unknowns), helped * count, lambda state: state.fall > 0).unknowns

        start = jnp.concatenate([answer.coef[members], answer.intercepts]).T
        coef, intercepts = jnp.split(jax.vmap(lane)(window.alpha, helped, start), [capacity], axis=-1)
        fitted = answer.fitted
        fitted = None if fitted is None else select(helped, matmul(coef, columns[:capacity]), fitted)
        steps = answer.steps + HELPING_STEPS * helped.any()
        return Answer(answer.coef.at[members].set(coef.T), fitted, intercepts.T, steps)

    return lax.map(lambda problem: one(*problem), (tasks, windows, answers))


def refit(
    design: Design, problem: Problem, datafit: Datafit, members: Array, support: Array, start: Array
) -> tuple[Array, Array, Array]:
    """One problem's unpenalised fits on each `support` (L, K) among `members` (K,). Index D is padding.

    `start` (L, *outputs, D) is in the plain problem's units, as are the coefficients and intercepts that are
    returned with the status. Duplicate columns move equally from `start`. A likelihood's effects get a weak
    normal prior, so that classes which separate have a finite fit.
    """
    columns = problem.padded_columns(design, members)
    columns, count = jnp.concatenate([columns, problem.basis]), len(members)
    gram = inner(columns, columns) if datafit.quadratic else None
    ridge = (problem.units(True) / jnp.where(problem.free, problem.scale, 1))[members] ** 2 / EFFECT_SCALE**2
    ridge *= (not datafit.quadratic and not datafit.loss.additive) / problem.samples

    def lane(support: Array, start: Array) -> tuple[Array, Array, Array]:
        bound, zero = jnp.where(support, jnp.inf, 0 * ridge)[:, None], jnp.zeros_like(ridge)[:, None]
        penalty = ElasticNet(zero, ridge[:, None], -bound, bound, jnp.bool_(True))
        if start.ndim > 1:
            penalty = jax.tree.map(lambda field: field[:, None] if field.ndim else field, penalty)
        objective = newton.Objective(problem, datafit, penalty, jnp.ones(1, ridge.dtype), columns, gram)
        coef = start[..., members] * support
        if datafit.quadratic:
            intercepts = datafit.null(problem)[0]
        else:
            intercepts = datafit.best_intercepts(problem, matmul(coef, columns[:count]))
        step = functools.partial(newton.step, objective, max_steps=REFITTING_KRYLOV_STEPS, selects=False)
        enough = epsilon(ridge) ** (2 / 3 if datafit.quadratic else 1)
        first = newton.init(jnp.concatenate([coef, intercepts], -1))
        end = block(step, first, REFITTING_STEPS, lambda state: state.fall > enough)
        coef = jnp.zeros_like(start).at[..., members].set(end.unknowns[..., :count])
        status = jnp.where(end.fall > enough, Status.MAX_STEPS, Status.CONVERGED)
        return coef, end.unknowns[..., count:], status

    return over_problems(lane)(support, start)
