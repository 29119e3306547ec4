"""Exact steps for a penalised least squares whose columns are collinear. It needs concrete arrays.

First-order steps crawl along the directions that such columns hardly constrain. An active-set method does
not (Osborne, Presnell and Turlach, 2000). It solves for the coefficients in use with their signs held, stops
where one would reach 0 or a bound, and then frees whichever other is pushed hardest. Each solve is on a few
columns, in NumPy and float64. The usual rounds then certify its answers, and finish any that fall short.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax import Array
from scipy.linalg.lapack import dposv

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import progress_span, report, take
from sparsejax.core.problem import Problem, gram_rows
from sparsejax.core.spectrum import LANES
from sparsejax.core.status import Status
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record

FIRST_ORDER_STEPS = 600  # For a point, before exact ones. Most take under 100.
MOST_HELD = 2**26  # Entries of XᵀX, over all problems.
REWEIGHTINGS = 500
SLACK = 1e-7  # Of a feature's penalty: a push that exceeds it by less is ignored.

Solve = Callable[[Task, Any], Record]  # From the tasks and a start.


def with_exact_steps(
    solve: Solve, design: Design, tasks: Task, start: Any, sets: "list[ActiveSet] | None"
) -> tuple[Record, "list[ActiveSet] | None"]:
    """`solve`, with exact answers for a start once any point proves slow. The `sets` serve later stages."""
    if np.min(tasks.limits.max_steps) <= FIRST_ORDER_STEPS:
        return solve(tasks, start), None
    if sets is None:
        brief = tasks.limits._replace(max_steps=np.full(len(tasks.alphas), FIRST_ORDER_STEPS, np.int32))
        record = solve(tasks._replace(limits=brief), start)
        if Status.MAX_STEPS not in np.asarray(record.status):
            return record, None
    on_host = jax.device_get(tasks)
    room = MOST_HELD // (len(on_host.alphas) * design.shape[1])
    problems = [take(on_host, at) for at in range(len(on_host.alphas))]
    sets = sets or [ActiveSet(design, task.problem, room) for task in problems]
    starts = np.zeros((*on_host.alphas.shape, design.shape[1]), design.dtype)
    for at, (task, active) in enumerate(zip(problems, sets, strict=True)):
        problem = task.problem
        coef = np.zeros(design.shape[1]) if start is None else np.asarray(start)[at, 0] * problem.scale
        coef = np.nan_to_num(coef) / (problem.target_scale or 1)
        for point in np.flatnonzero(~task.skip):
            coef = active.minimize(task.penalty, task.alphas[point], coef)
            starts[at, task.order[point]] = (
                coef * problem.target_scale / np.where(problem.free, problem.scale, 1)
            )
        report((at + 1) / len(problems))
    with progress_span(1, 1):
        return solve(tasks, starts), sets


class ActiveSet:
    """One problem's solver. It keeps its last answer, and up to `room` rows of XᵀX."""

    def __init__(self, design: Design, problem: Problem, room: int) -> None:
        self.design, self.problem, self.room = design, jax.device_put(problem), room
        self.covariance = np.asarray(_covariance(design, self.problem), float)  # Xᵀy
        self.members, self.rows = np.zeros(0, int), np.zeros((0, design.shape[1]))
        self.gram, self.coef = np.zeros((0, 0)), np.zeros(design.shape[1])

    def minimize(self, penalty: Any, alpha: Any, near: np.ndarray) -> np.ndarray:
        """(D,) the answer at α. A concave penalty is a sequence of lassos, of which the first is `near`'s."""
        net = penalty if penalty.convex else penalty.net
        l1, ridge, lower, upper = (
            np.asarray(field, float)[:, 0] for field in (net.l1, alpha * net.l2, net.lower, net.upper)
        )
        if penalty.convex:
            return self._solve(alpha * l1, ridge, lower, upper)
        weights = np.full_like(l1, np.inf)
        for _ in range(REWEIGHTINGS):
            before, weights = weights, np.asarray(_weights(penalty, near.astype(alpha.dtype), alpha), float)
            if (np.abs(weights - before) <= 1e-6 * alpha * l1).all():
                break
            near = self._solve(weights, ridge, lower, upper)
        return near

    def _solve(
        self, weights: np.ndarray, ridge: np.ndarray, lower: np.ndarray, upper: np.ndarray
    ) -> np.ndarray:
        """On the members, and then again with any others that should enter."""
        while True:
            own = self.members
            coef = _on_members(
                self.gram,
                self.covariance[own],
                self.coef[own],
                weights[own],
                ridge[own],
                lower[own],
                upper[own],
            )
            self.coef[own], used = coef, np.flatnonzero(coef)
            gradient = self.covariance - coef[used] @ self.rows[used]
            push = np.maximum(*_pushes(gradient, self.coef, weights, lower, upper))
            push[own] = -np.inf
            if push.max() <= 0 or len(own) + LANES > self.room:
                return self.coef.copy()
            self._admit(np.argsort(-push, kind="stable")[: min(LANES, np.count_nonzero(push > -np.inf))])

    def _admit(self, features: np.ndarray) -> None:
        index = np.resize(features, LANES).astype(np.int32)
        rows = np.asarray(gram_rows(self.design, self.problem, index))[: len(features)]
        self.members, self.rows = np.append(self.members, features), np.vstack([self.rows, rows])
        self.gram = self.rows[:, self.members]
        # Duplicate columns, or as many as there are rows, would make it singular.
        self.gram[np.diag_indices_from(self.gram)] += 8 * np.finfo(self.design.dtype).eps


def _pushes(
    gradient: np.ndarray, coef: np.ndarray, weights: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """How fast the objective falls as each coefficient rises, and as it falls, beyond rounding."""
    slack = SLACK * weights + 1e-15 * (1 + np.abs(coef).sum())
    rising = np.where(coef < upper, gradient - np.where(coef < 0, -weights, weights) - slack, -np.inf)
    return rising, np.where(coef > lower, -gradient - np.where(coef > 0, -weights, weights) - slack, -np.inf)


def _on_members(
    gram: np.ndarray,
    covariance: np.ndarray,
    coef: np.ndarray,
    weights: np.ndarray,
    ridge: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
) -> np.ndarray:
    """Minimise ½ bᵀGb − cᵀb + Σ weight |b| + ridge b²/2 within the bounds, from `coef`."""
    signs = np.sign(coef) * ((coef > lower) & (coef < upper))  # Of those that are free, and otherwise 0.
    gradient = covariance - coef @ gram - ridge * coef
    for _ in range(20 * len(coef)):  # Rounding could make it cycle.
        if len(free := np.flatnonzero(signs)):
            rows, own = gram[free], coef[free]
            *_, step, failed = dposv(
                rows[:, free] + np.diag(ridge[free]), gradient[free] - (weights * signs)[free]
            )
            if failed:
                break
            ends = np.where(step * signs[free] < 0, 0, np.where(step > 0, upper[free], lower[free]))
            lengths = np.divide(ends - own, step, out=np.full(len(free), np.inf), where=step != 0)
            length = lengths[first := lengths.argmin()]
            step *= min(length, 1)
            coef[free] += step
            gradient -= step @ rows
            gradient[free] -= ridge[free] * step
            if length < 1:
                coef[free[first]], signs[free[first]] = ends[first], 0
                continue
        rising, falling = _pushes(gradient, coef, weights, lower, upper)
        push = np.where(signs == 0, np.maximum(rising, falling), 0)
        if push[best := push.argmax()] <= 0:
            break
        signs[best] = np.sign(coef[best]) or (1 if rising[best] > falling[best] else -1)
    return coef


@kernel()
def _covariance(design: Design, problem: Problem) -> Array:
    return problem.correlate(design, problem.target)


@kernel()
def _weights(penalty: Any, coef: Array, alpha: Array) -> Array:
    return alpha * penalty.near(coef[:, None], alpha[None]).l1[:, 0]
