"""A window of lanes that slides along the grid, from sparse to dense, and the record of finished points."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.lanes import next_lanes, select, take
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.convex.stopping import MARGIN, Certificate, goal, separates, verdict
from sparsejax.engines.convex.task import Task
from sparsejax.engines.direct.least_squares import Solution

REDUCTION = 0.003  # A round on a partial working set may end once it has cut the gap by this factor.


class Answer(NamedTuple):
    """Where a round's steps left W lanes."""

    coef: Array  # (D, *outputs, W)
    fitted: Any  # (W, *outputs, N) X @ coef; or None if the steps did not need it.
    intercepts: Array  # (1 + kept, *outputs, W)
    steps: Array
    residual: Any = None  # (W, N) the dual point, if the loss has a kink and so does not determine it.


class Window(NamedTuple):
    """W lanes at the start of a round."""

    position: Array  # (W,) each lane's place in `alphas`; L for an idle lane.
    source: Array  # (W,) the lane of the last round that each one continues.
    alpha: Array  # (W,)
    coef: Array
    fitted: Array | None  # Only a likelihood needs it.
    intercepts: Array
    certificate: Certificate
    age: Array  # The most steps that any lane has taken.
    score: Array  # (D,) each feature's priority for the working set. Above 1, it is in use or a violator.
    used: Array  # (D,) whether some lane has it in its support.


class Record(NamedTuple):
    """Every point of the path."""

    coef: Array  # (L, *outputs, D)
    intercepts: Array  # (L, *outputs, 1 + kept)
    gap: Array  # As a share of the empty model's objective.
    steps: Array
    status: Array


def empty_record(task: Task) -> Record:
    intercepts = jnp.broadcast_to(task.null_intercepts, (len(task.alphas), *task.null_intercepts.shape))
    coef = jnp.zeros((*intercepts.shape[:-1], len(task.problem.scale)), intercepts.dtype)
    status = jnp.where(task.skip, Status.INVALID_INPUT, RUNNING).astype(jnp.int32)
    return Record(coef, intercepts, jnp.full_like(task.alphas, jnp.inf), jnp.zeros_like(status), status)


def open_window(design: Design, task: Task, start: Array | None, width: int) -> tuple[Window, Record, Answer]:
    """The lanes before any step. A `start` (L, *outputs, D) gives each point a lane of its own.

    A `start` with a single row is used by every lane.
    """
    record, problem, points = empty_record(task), task.problem, len(task.alphas)
    width = points if start is not None and len(start) == points else min(points, width)
    zeros = functools.partial(jnp.zeros, dtype=design.dtype)
    position, intercepts = _assign(record, width), record.intercepts[:width]
    coef, fitted = record.coef[:width].T, zeros((*intercepts.shape[:-1], design.shape[0]))
    if start is not None:
        first = problem.standardize(start)[task.order if len(start) > 1 else slice(1)].T
        first = task.penalty.prox(jnp.where(jnp.isfinite(first), first, 0), task.alphas[: len(start)], 0.0)
        fits = problem.multiply(design, first.T)
        coef, fitted = coef + first, fitted + fits
        if not task.datafit.quadratic:
            best = jax.vmap(task.datafit.best_intercepts, (None, 0))(problem, fits)
            intercepts = jnp.broadcast_to(best, intercepts.shape)
    window = Window(
        position=position,
        source=jnp.zeros_like(position),
        alpha=task.alphas[position],
        coef=coef,
        fitted=None if task.datafit.quadratic else fitted,
        intercepts=intercepts.T,
        certificate=Certificate(zeros(coef.shape), *[zeros(width)] * 4)._replace(
            intercept_step=None if task.datafit.quadratic else 0 * intercepts.T
        ),
        age=jnp.int32(0),
        score=zeros(len(coef)),
        used=jnp.zeros(len(coef), bool),
    )
    return window, record, Answer(coef, fitted, window.intercepts, jnp.int32(0))


def round_target(task: Task, window: Window, partial: bool) -> Array:
    """(W,) the gap at which each lane may end this round."""
    target = MARGIN / 2 * goal(task, window.certificate.objective, window.age) * task.null_loss
    if partial:  # The working set may still lack features, so check them all before solving it precisely.
        target = jnp.maximum(target, REDUCTION * window.certificate.gap)
    return jnp.where(window.position < len(task.alphas), target, jnp.inf)


def record_round(
    task: Task, record: Record, position: Array, answer: Answer, certificate: Certificate
) -> Record:
    """Write down the lanes at `position` (W,), with their statuses."""
    points = jnp.arange(len(task.alphas))
    lane = jnp.argmax(points[:, None] == position, axis=1)
    touched = (record.status == RUNNING) & (position[lane] == points)
    gap, steps = jnp.maximum(certificate.gap[lane], 0), record.steps + answer.steps
    status = verdict(task, certificate.objective[lane], gap, certificate.rounding[lane], steps)
    if task.datafit.can_separate:
        separated = separates(task, task.alphas[position], answer.coef, certificate.loss)[lane]
        status = jnp.where(separated, Status.TOO_DENSE, status).astype(jnp.int32)
    intercepts = answer.intercepts.T[lane]
    if not (task.datafit.quadratic or task.datafit.has_straight_parts):
        # The certificate's gradient is that after this step.
        intercepts = select(
            status == Status.CONVERGED, intercepts + certificate.intercept_step.T[lane], intercepts
        )
    found = intercepts, gap / task.null_loss, steps, status
    intercepts, gap, steps, status = select(touched, found, record[1:])

    if task.datafit.can_separate:
        beyond = jnp.cumsum(status == Status.TOO_DENSE) > 0
        status = jnp.where(beyond & (status == RUNNING), Status.TOO_DENSE, status).astype(jnp.int32)
    if task.limits.max_size is not None:
        # A support may shrink again along a path, so give up on denser points only well past `max_size`.
        hopeless = jnp.sum(_over_outputs(answer.coef != 0), axis=0)[lane] > 1.25 * task.limits.max_size + 4
        beyond = points > jnp.min(jnp.where(touched & hopeless & (status != RUNNING), points, len(points)))
        status = jnp.where(beyond & (status == RUNNING), Status.MAX_SIZE, status).astype(jnp.int32)
    return Record(record.coef.at[position].set(answer.coef.T), intercepts, gap, steps, status)


def slide(task: Task, record: Record, window: Window, answer: Answer, certificate: Certificate) -> Window:
    """Move the lanes on to the unfinished points. A new point starts from the densest lane's solution."""
    points, width = len(task.order), len(window.position)
    position = _assign(record, width)
    busy, source = position < points, jnp.arange(width, dtype=jnp.int32)
    if width < points:
        behind = (window.position < points) & (window.position <= position[:, None])
        source = jnp.maximum(jnp.sum(behind, axis=1, dtype=jnp.int32) - 1, 0)
    alpha = jnp.where(busy, task.alphas[position], window.alpha[source])
    last = answer.coef, answer.intercepts, certificate
    coef, intercepts, certificate = take(last, (..., source))
    gap = jnp.where(window.position[source] == position, certificate.gap, task.null_loss)
    violation = task.penalty.violation(coef, certificate.gradient, alpha)
    score = jnp.where(coef != 0, 1 + jnp.abs(violation - 1), violation)
    return Window(
        position=position,
        source=source,
        alpha=alpha,
        coef=coef,
        fitted=None if window.fitted is None or answer.fitted is None else answer.fitted[source],
        intercepts=intercepts,
        certificate=certificate._replace(gap=jnp.where(busy, gap, jnp.inf)),
        age=jnp.max(jnp.where(busy, record.steps[position], 0)),
        score=jnp.max(_over_outputs(jnp.where(busy, score, 0)), axis=1),
        used=jnp.any(_over_outputs((coef != 0) & busy), axis=1),
    )


def _assign(record: Record, width: int) -> Array:
    """Positions (W,) for the lanes: the first unfinished points. With a lane for every point, none moves."""
    points, finished = len(record.status), record.status != RUNNING
    position = jnp.arange(points, dtype=jnp.int32) if width == points else next_lanes(finished, width)[0]
    return jnp.where(finished[position], points, position)


def _over_outputs(values: Array) -> Array:
    return values.max(axis=tuple(range(1, values.ndim - 1)))


def with_least_squares(points: Array, solution: Solution, record: Record) -> Record:
    """One problem's record, with a direct solution at the `points` (L,) that are marked."""
    return record._replace(
        coef=jnp.where(points[:, None], solution.coef, record.coef),
        gap=jnp.where(points, 0, record.gap),
        status=jnp.where(points, solution.status, record.status),
    )
