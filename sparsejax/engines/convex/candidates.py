"""A lasso's stage on candidate columns of a huge X, with a proof that no other should enter.

A pass over X for every fold at every point would cost far more than the steps. But neighbouring residuals are
nearly linear in each other, so passes are made with only a few of them, the anchors. Any other is a blend of
those plus a remainder e. Its product with a column of unit length is then within ‖e‖ of the same blend of the
anchors' products. A column whose bound is below its penalty adds nothing to the duality gap.

It needs concrete arrays.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import end_rehearsal, kernel, wait
from sparsejax.core.lanes import take
from sparsejax.engines.convex.path import Solve
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record

NEARLY = 0.85  # A feature is a candidate if its last gradient is this share of the stage's least penalty.
ANCHORS = 4


class Anchors(NamedTuple):
    """For P problems, the oldest first."""

    residuals: np.ndarray  # (P, A, N)
    products: np.ndarray  # (P, A, D)

    def bounds(self, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The size (P, L, D) of each column's product with `residuals` (P, L, N), and its error (P, L, 1)."""
        blends, errors = _blends(self.residuals, residuals)
        return np.abs(blends @ self.products), errors

    def after_pass(
        self, design: Design, tasks: Task, residuals: np.ndarray, tolerable: Any
    ) -> tuple["Anchors", tuple[np.ndarray, Any]]:
        """With the middle and the last of `residuals` too, and their `bounds`.

        If those would have errors above what is `tolerable`, the pass finds every product exactly.
        """
        chosen = np.s_[:, [(residuals.shape[1] - 1) // 2, -1]]
        kept = np.hstack([self.residuals, residuals[chosen]])[:, -ANCHORS:]
        is_exact = residuals.shape[1] == 1 or (_blends(kept, residuals)[1] > tolerable).any()
        products = np.asarray(wait(_correlate(design, tasks, residuals if is_exact else residuals[chosen])))
        anchors = Anchors(
            kept, np.hstack([self.products, products[chosen] if is_exact else products])[:, -ANCHORS:]
        )
        return anchors, (np.abs(products), 0) if is_exact else anchors.bounds(residuals)


def _blends(anchors: np.ndarray, residuals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(P, L, A) the blends that are nearest to the `residuals`, and the lengths (P, L, 1) of what is left."""
    blends = residuals @ np.linalg.pinv(anchors.astype(float), rcond=1e-3)
    errors = np.linalg.norm(residuals - blends @ anchors, axis=-1, keepdims=True)
    return blends.astype(residuals.dtype), errors.astype(residuals.dtype)


class Screen(NamedTuple):
    """What one stage leaves for the next."""

    anchors: Anchors
    gradient: np.ndarray | None  # (P, D) its size at the last point; None once the candidates are too many.


def on_candidates(
    capacities: tuple[int, ...], solve: Solve, design: Design, tasks: Task, start: Any, last: Screen | None
) -> tuple[Record, Screen]:
    """`solve` on as few of the `capacities` of columns as will do, or else on all of X."""
    end_rehearsal()
    (anchors, gradient), skip = last or _first_screen(design, tasks), np.asarray(tasks.skip)[..., None]
    if gradient is None:
        return solve(design, tasks, start), Screen(anchors, None)
    limits = np.asarray(tasks.alphas)[..., None] * np.asarray(tasks.penalty.l1)[:, None, :, 0]
    limits = np.where(skip | ~np.asarray(tasks.problem.free)[:, None], np.inf, limits)
    with np.errstate(divide="ignore", invalid="ignore"):
        priority = np.fmin(gradient / limits.min(axis=1), np.inf).max(axis=0)
    priority[np.asarray(start).any(axis=(0, 1))] = np.inf

    while capacity := next((size for size in capacities if size >= np.sum(priority > NEARLY)), 0):
        members = np.sort(np.argsort(-priority, kind="stable")[:capacity]).astype(np.int32)
        narrow, own, first = _restrict(design, tasks, start, members)
        record = solve(narrow, own, first)
        residuals = np.asarray(_residuals(narrow, own, record))
        sizes, errors = anchors.bounds(residuals)
        is_outside = ~np.isin(np.arange(design.shape[1]), members)
        if ((sizes + errors > limits) & is_outside).any():
            tolerable = (1 - NEARLY) * limits.min(axis=-1, keepdims=True)
            anchors, (sizes, errors) = anchors.after_pass(design, tasks, residuals, tolerable)
        if not (doubtful := (sizes + errors > limits).any(axis=(0, 1)) & is_outside).any():
            return _widen(record, members, design.shape[1]), Screen(anchors, sizes[:, -1])
        priority[doubtful] = np.inf
    return solve(design, tasks, start), Screen(anchors, None)


def _first_screen(design: Design, tasks: Task) -> Screen:
    residuals = np.asarray(_null_residuals(tasks))
    none = Anchors(residuals[:, :0], np.zeros((len(residuals), 0, design.shape[1]), design.dtype))
    anchors, (sizes, _) = none.after_pass(design, tasks, residuals, 0)
    return Screen(anchors, sizes[:, -1])


@kernel()
@jax.vmap
def _null_residuals(task: Task) -> Array:
    return task.datafit.null_residual(task.problem, task.null_intercepts)[None]


@kernel()
def _correlate(design: Design, tasks: Task, residuals: Array) -> Array:
    return jax.vmap(lambda problem, own: problem.correlate(design, own))(tasks.problem, residuals)


@kernel()
def _restrict(design: Design, tasks: Task, start: Array, members: Array) -> tuple[Design, Task, Array]:
    problems = tasks.problem.of_columns(members)
    penalties = jax.vmap(lambda penalty: penalty.restrict(members))(tasks.penalty)
    narrow = take(tasks.problem, 0).restrict(design, members, brief=True)[0]
    return narrow, tasks._replace(problem=problems, penalty=penalties), start[..., members]


@kernel()
def _residuals(design: Design, tasks: Task, records: Record) -> Array:
    def one(task: Task, record: Record) -> Array:
        problem, datafit = task.problem, task.datafit
        linear = datafit.linear(problem, problem.multiply(design, record.coef), record.intercepts)
        return jnp.nan_to_num(problem.project(datafit.residual(problem, linear)))

    return jax.vmap(one)(tasks, records)


@kernel(static=("features",))
def _widen(record: Record, members: Array, features: int) -> Record:
    coef = jnp.zeros((*record.coef.shape[:-1], features), record.coef.dtype)
    return record._replace(coef=coef.at[..., members].set(record.coef))
