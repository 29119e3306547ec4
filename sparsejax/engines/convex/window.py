"""A window of lanes that slides along the grid, from sparse to dense, and the record of finished points."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import next_lanes, select
from sparsejax.core.linalg import epsilon
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.convex.task import Task

MARGIN = 0.85  # Points finish this far inside `tol`, so that a gap recomputed in float64 still meets it.


class Window(NamedTuple):
    """W lanes, and what the last pass over X said of them."""

    position: Array  # (W,) each lane's place in `levels`; L for an idle lane.
    source: Array  # (W,) the lane of the last round that each one continues.
    level: Array  # (W,)
    coef: Array  # (D, W)
    gradient: Array  # (D, W)
    fitted: Array | None  # (W, N) X @ coef, if the loss needs it.
    intercepts: Array  # (1 + kept, W)
    loss: Array  # (W,)
    gap: Array  # (W,) not yet divided by the empty model's loss.
    age: Array  # The most steps that any lane has taken.
    claim: Array  # (D,) each feature's claim to a place in the working set: above 1, it needs one.
    used: Array  # (D,) whether some lane has it in its support.


class Trial(NamedTuple):
    """The lanes after a round on the working set."""

    coef: Array  # (K, W)
    dual: Array  # (K, W)
    intercepts: Array
    steps: Array


class Record(NamedTuple):
    """Every point of the path."""

    coef: Array  # (L, D)
    intercepts: Array  # (L, 1 + kept)
    gap: Array
    steps: Array
    status: Array


def empty_record(task: Task) -> Record:
    points, zeros = len(task.levels), jnp.zeros_like(task.levels)
    status = jnp.where(task.skip, Status.INVALID_INPUT, RUNNING).astype(jnp.int32)
    coef, intercepts = (
        jnp.zeros((points, len(task.problem.scale)), zeros.dtype),
        jnp.tile(task.null_intercepts, (points, 1)),
    )
    return Record(coef, intercepts, zeros + jnp.inf, jnp.zeros_like(status), status)


def hidden_gap(coef: Array) -> Array:
    """What rounding may hide of the squared loss's gap. Without it a lucky round would pass for a proof.

    The target and the columns have unit length, so only columns that cancel make `coef` longer than 1. The
    gradient's error grows with that length, and the gap's is ‖coef‖₁ times the gradient's.
    """
    cancellation = jnp.maximum(jnp.sqrt(jnp.sum(coef**2, axis=0)) - 1, 0)
    return 2 * epsilon(coef) * cancellation * jnp.sum(jnp.abs(coef), axis=0)


def record_round(task: Task, record: Record, window: Window, steps: Array) -> Record:
    """Write the window's lanes down, with the verdict of their certificates."""
    points = jnp.arange(len(task.levels))
    held = points[:, None] == window.position
    lane, touched = jnp.argmax(held, axis=1), record.status == RUNNING
    touched &= window.position[lane] == points
    gap, steps = jnp.maximum(window.gap[lane], 0) / task.null_loss, record.steps + steps
    status = jnp.where(steps >= task.limits.max_steps, Status.MAX_STEPS, RUNNING)
    if task.loss.shares_gram:  # More steps cannot help a point whose gap is mostly rounding.
        floor = hidden_gap(window.coef)[lane] / task.null_loss
        hopeless = (gap <= 5 * floor) & ((floor > MARGIN * task.limits.tol) | (status != RUNNING))
        status = jnp.where(hopeless, Status.ILL_CONDITIONED, status)
    status = jnp.where(gap <= MARGIN * task.limits.goal(steps, gap.dtype), Status.CONVERGED, status).astype(
        jnp.int32
    )
    intercepts, gap, steps, status = select(
        touched, (window.intercepts.T[lane], gap, steps, status), record[1:]
    )

    if task.limits.max_size is not None:
        # A support may shrink again along a path, but not from far past the cap.
        hopeless = jnp.count_nonzero(window.coef, axis=0)[lane] > 1.25 * task.limits.max_size + 4
        beyond = points > jnp.min(jnp.where(touched & hopeless & (status != RUNNING), points, len(points)))
        status = jnp.where(beyond & (status == RUNNING), Status.MAX_SIZE, status).astype(jnp.int32)
    return Record(record.coef.at[window.position].set(window.coef.T), intercepts, gap, steps, status)


def assign(record: Record, width: int) -> Array:
    """Positions (W,) for the lanes: the first unfinished points. With a lane for every point, none moves."""
    points = len(record.status)
    finished = record.status != RUNNING
    position = jnp.arange(points, dtype=jnp.int32) if width == points else next_lanes(finished, width)[0]
    return jnp.where(finished[position], points, position)


def slide(task: Task, record: Record, window: Window) -> Window:
    """Move the lanes on to the unfinished points. A new point starts where the densest lane stands."""
    points, width = len(task.order), len(window.position)
    position = assign(record, width)
    busy = position < points
    source = jnp.arange(width, dtype=jnp.int32)
    if width < points:
        behind = (window.position < points) & (window.position <= position[:, None])
        source = jnp.maximum(jnp.sum(behind, axis=1, dtype=jnp.int32) - 1, 0)
    level = jnp.where(busy, task.levels[position], window.level[source])
    coef, gradient = window.coef[:, source], window.gradient[:, source]

    violation = task.penalty.violation(coef, gradient, level)
    claim = jnp.where(coef != 0, 1 + jnp.abs(violation - 1), violation)
    gap = jnp.where(window.position[source] == position, window.gap[source], task.null_loss)
    return Window(
        position=position,
        source=source,
        level=level,
        coef=coef,
        gradient=gradient,
        fitted=None if window.fitted is None else window.fitted[source],
        intercepts=window.intercepts[:, source],
        loss=window.loss[source],
        gap=jnp.where(busy, gap, jnp.inf),
        age=jnp.max(jnp.where(busy, record.steps[position], 0)),
        claim=jnp.max(jnp.where(busy, claim, 0), axis=1),
        used=jnp.any((coef != 0) & busy, axis=1),
    )
