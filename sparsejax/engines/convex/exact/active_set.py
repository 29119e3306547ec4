"""Least squares with the lasso's penalty or a concave one, from the rows of XᵀX that the path has needed."""

from typing import Any

import jax
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.problem import Problem, gram_rows
from sparsejax.core.spectrum import LANES
from sparsejax.engines.convex.exact.subproblems import Entrywise
from sparsejax.engines.convex.task import Task

REWEIGHTINGS = 500
COLLINEAR = 1e-3  # An eigenvalue of the Gram matrix, below which first-order steps are slow.


class ActiveSet:
    """One problem's solver. It keeps its last answer, and up to `room` rows of XᵀX."""

    def __init__(self, design: Design, task: Task, room: int) -> None:
        self.design, self.problem, self.room = design, jax.device_put(task.problem), room
        self.penalty = task.penalty
        self.net = Entrywise.of(task.penalty if task.penalty.convex else task.penalty.net, design.shape[1:])
        self.covariance = np.asarray(_covariance(design, self.problem), float)  # Xᵀy
        self.members, self.rows = np.zeros(0, int), np.zeros((0, design.shape[1]))
        self.gram, self.coef = np.zeros((0, 0)), np.zeros(design.shape[1])

    def minimize(self, alpha: Any, near: np.ndarray) -> np.ndarray:
        """(D,) the answer at α. A concave penalty is a sequence of lassos, of which the first is `near`'s."""
        net = self.net.times(float(alpha))
        if self.penalty.convex:
            return self._solve(net)
        weights = np.full_like(net.weights, np.inf)
        for _ in range(REWEIGHTINGS):
            before = weights
            weights = np.asarray(_weights(self.penalty, near.astype(alpha.dtype), alpha), float)
            if (np.abs(weights - before) <= 1e-6 * net.weights).all():
                break
            near = self._solve(net._replace(weights=weights))
        return near

    def is_collinear(self) -> bool:
        """Whether the columns that the last answer uses are."""
        used = self.coef[self.members].nonzero()[0]
        return bool(np.linalg.eigvalsh(self.gram[used][:, used]).min(initial=1) < COLLINEAR)

    def _solve(self, net: Entrywise) -> np.ndarray:
        """On the members, and then again with any others that should enter."""
        while True:
            own = self.members
            coef = Entrywise(*(field[own] for field in net)).minimize(
                self.gram, self.covariance[own], self.coef[own]
            )
            self.coef[own], used = coef, coef.nonzero()[0]
            push = net.pushes(self.covariance - coef[used] @ self.rows[used])
            push[own] = -np.inf
            if push.max() <= 0 or len(own) + LANES > self.room:
                return self.coef.copy()
            self._admit(np.argsort(-push, kind="stable")[: min(LANES, len(push) - len(own))])

    def _admit(self, features: np.ndarray) -> None:
        index = np.resize(features, LANES).astype(np.int32)
        rows = np.asarray(gram_rows(self.design, self.problem, index))[: len(features)]
        self.members, self.rows = np.append(self.members, features), np.vstack([self.rows, rows])
        self.gram = self.rows.take(self.members, axis=1)  # Indexing would not leave its rows contiguous.
        # Duplicate columns, or as many as there are rows, would make it singular.
        self.gram[np.diag_indices_from(self.gram)] += 8 * np.finfo(self.design.dtype).eps


@kernel()
def _covariance(design: Design, problem: Problem) -> Array:
    return problem.correlate(design, problem.target)


@kernel()
def _weights(penalty: Any, coef: Array, alpha: Array) -> Array:
    return alpha * penalty.near(coef[:, None], alpha[None]).l1[:, 0]
