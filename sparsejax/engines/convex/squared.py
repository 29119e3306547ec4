"""The squared loss: improving a window of lanes on a working set, and certifying them."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import matmul
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.gram import WorkingSet
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize, squared_gap
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Trial, Window, hidden_gap


class SquaredLoss(NamedTuple):
    """Half the RSS. The intercept and kept columns are already projected out, so the intercepts stay 0."""

    @property
    def shares_gram(self) -> bool:
        return True

    def null(self, problem: Problem) -> tuple[Array, Array]:
        return jnp.zeros_like(problem.target_loadings), jnp.full_like(problem.samples, 0.5)

    def null_residual(self, problem: Problem, intercepts: Array) -> Array:
        return problem.target

    def value(self, problem: Problem, fitted: Array, intercepts: Array) -> Array:
        return jnp.sum((problem.target - fitted) ** 2) / 2

    def with_intercepts(self, problem: Problem, intercepts: Array) -> Problem:
        """The problem whose `restore` gives the unpenalised coefficients of these `intercepts`."""
        return problem

    def improve(
        self, task: Task, working: WorkingSet, window: Window, start: Iterate, target: Array, budget: Array
    ) -> Trial:
        assert working.gram is not None
        quadratic = Quadratic(
            working.gram, working.inverse, task.penalty.restrict(working.members), window.level
        )
        iterate, steps = minimize(quadratic, start, target, budget)
        return Trial(iterate.coef, iterate.dual, window.intercepts, steps)

    def certify(
        self, design: Design, task: Task, level: Array, coef: Array, fitted: Array, intercepts: Array
    ) -> tuple[Array, Array, Array]:
        residual = task.problem.project(task.problem.target - fitted)
        gradient, loss = task.problem.correlate(design, residual).T, jnp.sum(residual**2, axis=1) / 2
        return gradient, loss, _gap(task, level, coef, gradient, loss)


def certify_by_gram(
    task: Task, gram: Array, covariance: Array, level: Array, coef: Array
) -> tuple[Array, Array, Array]:
    """`SquaredLoss.certify` with no pass over X, from the whole Gram matrix and Xᵀy (D,)."""
    gradient = covariance[:, None] - matmul(gram[: len(coef), : len(coef)], coef)
    loss = (jnp.sum(task.problem.target**2) - jnp.sum(coef * (covariance[:, None] + gradient), axis=0)) / 2
    return gradient, loss, _gap(task, level, coef, gradient, loss)


def _gap(task: Task, level: Array, coef: Array, gradient: Array, loss: Array) -> Array:
    return squared_gap(task.penalty, level, coef, gradient, loss) + hidden_gap(coef)
