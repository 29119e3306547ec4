"""What every round of a path has in common: it ends with a check of all features, in one product with X.

The check is compiled apart from a round's work, which is compiled once for each capacity that it needs.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.tuning import tuning
from sparsejax.core.lanes import over_problems, take
from sparsejax.core.result import finish
from sparsejax.core.status import RUNNING
from sparsejax.engines.convex.squared import certify_by_gram
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import MARGIN, Record, Window, assign, empty_record, record_round, slide

REDUCTION = 0.003  # How far one round need bring a lane's gap down.
WIDE = 8  # Lanes, whose product with a block of calls costs more than decoding it.


class Progress(NamedTuple):
    window: Window
    record: Record
    finished: Array  # (P, L)
    demand: Array  # The most features that any problem uses; −1 once all have finished.


class PathState(NamedTuple):
    """A `core.working_set.Growing` state."""

    progress: Progress
    carried: Any  # What one round's work leaves for the next.

    @property
    def finished(self) -> Array:
        return self.progress.finished

    @property
    def demand(self) -> Array:
        return self.progress.demand


class Answer(NamedTuple):
    """What a round's work hands to its check."""

    coef: Array  # (D, W)
    fitted: Array | None  # (W, N), unless the Gram matrix is whole.
    intercepts: Array
    steps: Array


def begin(
    design: Design, tasks: Task, starts: Array | None, whole: bool, width: int
) -> tuple[Progress, Answer]:
    """The state before the first check. With `starts` (P, L, D) every point has a lane.

    With `starts` (P, 1, D) the window of lanes sets out from there.
    """
    (rows, features), points = design.shape, tasks.levels.shape[1]
    width = points if starts is not None and starts.shape[1] == points else min(points, width)
    zeros = functools.partial(jnp.zeros, dtype=design.dtype)

    def one(task: Task, start: Array | None) -> tuple[Window, Record, Answer]:
        record = empty_record(task)
        position = assign(record, width)
        coef, fitted = zeros((features, width)), zeros((width, rows))
        if start is not None:
            coef = _usable(
                task, task.problem.standardize(start)[task.order if len(start) > 1 else slice(1)].T
            )
            fitted = jnp.broadcast_to(task.problem.multiply(design, coef.T), fitted.shape)
            coef = jnp.broadcast_to(coef, (features, width))
        intercepts = record.intercepts[:width]
        if start is not None and not task.loss.shares_gram:
            intercepts = jax.vmap(task.loss.best_intercepts, (None, 0))(task.problem, fitted)
        window = Window(
            position=position,
            source=jnp.zeros_like(position),
            level=task.levels[position],
            coef=coef,
            gradient=zeros((features, width)),
            fitted=None if task.loss.shares_gram else fitted,
            intercepts=intercepts.T,
            loss=zeros(width),
            gap=zeros(width),
            age=jnp.int32(0),
            claim=zeros(features),
            used=jnp.zeros(features, bool),
        )
        return window, record, Answer(coef, None if whole else fitted, window.intercepts, jnp.int32(0))

    window, record, answer = over_problems(one)(tasks, starts)
    return Progress(window, record, tasks.skip, jnp.int32(0)), answer


def _usable(task: Task, coef: Array) -> Array:
    """A start (D, L) without what is not finite or breaks a constraint."""
    return task.penalty.prox(jnp.where(jnp.isfinite(coef), coef, 0), task.levels[: coef.shape[1]], 0.0)


def round_target(task: Task, window: Window, partial: bool) -> Array:
    """(W,) the gap at which each lane may end this round."""
    target = MARGIN / 2 * task.limits.goal(window.age, window.gap.dtype) * task.null_loss
    if partial:  # The working set may still lack features, so check on them before a lane has spent much.
        target = jnp.maximum(target, REDUCTION * window.gap)
    return jnp.where(window.position < len(task.levels), target, jnp.inf)


@kernel(donate=("progress",))
def check(design: Design, tasks: Task, progress: Progress, answers: Answer, grams: Array | None) -> Progress:
    # Problems that fill in missing calls differently can share a decoding only at twice the arithmetic.
    in_turns = (
        tuning().problems_in_turns
        and grams is None
        and progress.window.level.shape[1] >= WIDE
        and design.with_common_mean(tasks.problem.mean) is not design
    )

    def one(
        task: Task, window: Window, record: Record, answer: Answer, gram: Array | None
    ) -> tuple[Window, Record]:
        if gram is None:
            own = design.with_common_mean(task.problem.mean[None]) if in_turns else design
            verdict = task.loss.certify(own, task, window.level, *answer[:3])
        else:
            verdict = certify_by_gram(
                task, gram, task.problem.correlate(design, task.problem.target), window.level, answer.coef
            )
        gradient, loss, gap = verdict
        fitted = None if window.fitted is None else answer.fitted
        window = window._replace(
            coef=answer.coef,
            gradient=gradient,
            fitted=fitted,
            intercepts=answer.intercepts,
            loss=loss,
            gap=gap,
        )
        record = record_round(task, record, window, answer.steps)
        return slide(task, record, window), record

    if in_turns:
        windows, records = lax.map(lambda problem: one(*problem), (tasks, *progress[:2], answers, None))
    else:
        axis = None if grams is None or len(grams) == 1 else 0  # One Gram matrix may serve all.
        windows, records = jax.vmap(one, (0, 0, 0, 0, axis))(
            tasks, progress.window, progress.record, answers, take(grams, 0) if axis is None else grams
        )
    finished = records.status != RUNNING
    demand = jnp.where(finished.all(), -1, jnp.max(jnp.sum(windows.used, axis=1, dtype=jnp.int32)))
    return Progress(windows, records, finished, demand)


@kernel(static=("max_size",))
def path_fields(tasks: Task, records: Record, max_size: int | None) -> dict[str, Array]:
    """The fields of a result, in the caller's units and order."""

    def fields(task: Task, record: Record) -> dict[str, Array]:
        record = take(record, jnp.argsort(task.order))
        problem = task.loss.with_intercepts(task.problem, record.intercepts)
        return finish(problem, record.coef, record.status, max_size) | {
            "gap": record.gap,
            "steps": record.steps,
        }

    return jax.vmap(fields)(tasks, records)
