"""A loss that is not quadratic: proximal Newton steps on a working set, and their certificate.

A Hessian for each lane would cost a Gram matrix for each. Neighbouring penalties have similar ones, so the
lanes share one, built from the largest weight that any busy one gives each row. Each lane scales it by a
stiffness of its own, which rises when a step fails.

The linear predictor is (coef @ columns + offset @ basis) / root_weight, in the plain problem's columns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.family import Family
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.gram import WorkingSet, shifted_inverse
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Trial, Window

NEWTON_STEPS = 10


class NewtonLoss(NamedTuple):
    """The mean of a `Family`'s loss."""

    family: Family
    y: Array  # (N,)

    @property
    def shares_gram(self) -> bool:
        return False

    def null(self, problem: Problem) -> tuple[Array, Array]:
        def step(_: Array, offset: Array) -> Array:
            return offset + self._offset_step(problem, _linear(problem, 0.0, offset))

        intercept = self.family.link(inner(self.y, problem.root_weight**2)) * problem.basis[0].any()
        offset = lax.fori_loop(0, 30, step, jnp.zeros_like(problem.target_loadings).at[0].set(intercept))
        # With one class, or kept columns that separate the classes, there is nothing left to explain.
        return offset, jnp.maximum(self.value(problem, 0.0, offset), 1e-4)

    def null_residual(self, problem: Problem, offset: Array) -> Array:
        linear = _linear(problem, 0.0, offset)
        return problem.project(self.residual(problem, linear)) * jnp.any(problem.target != 0)

    def value(self, problem: Problem, fitted: Array | float, offset: Array) -> Array:
        return inner(self.family.value(self.y, _linear(problem, fitted, offset)), problem.root_weight**2)

    def with_offsets(self, problem: Problem, offsets: Array) -> Problem:
        return problem._replace(target_loadings=offsets, target_origin=jnp.zeros_like(problem.samples))

    def residual(self, problem: Problem, linear: Array) -> Array:
        """Minus the gradient, weighted as the plain problem's residual is."""
        return -problem.root_weight * self.family.gradient(self.y, linear)

    def improve(
        self, task: Task, working: WorkingSet, window: Window, start: Iterate, target: Array, budget: Array
    ) -> Trial:
        problem, columns, level = task.problem, working.columns, window.level
        assert columns is not None and window.fitted is not None
        penalty, shares = task.penalty.restrict(working.members), problem.root_weight**2
        linear = _linear(problem, window.fitted, window.offset.T)

        busy = window.position < len(task.levels)
        weight = jnp.max(busy[:, None] * self.family.curvature(self.y, linear), axis=0)
        weight = jnp.sqrt(divide(weight, jnp.sum(shares * weight)) + 1e-2)
        basis, mixing = orthonormalize(weight * problem.basis)
        loadings = inner(weight * columns, basis)
        weighted = weight * columns - matmul(loadings, basis)
        gram = inner(weighted, weighted)
        inverse = shifted_inverse(gram) if task.method == "proximal" else None

        def newton_step(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
            coef, dual, offset, linear, damping, steps = state
            curvature = self.family.curvature(self.y, linear)
            stiffness = damping * (
                divide(inner(curvature**2, shares), inner(curvature * weight**2, shares)) + 1e-10
            )
            response = self.residual(problem, linear) / weight / stiffness[:, None]
            model = Iterate(coef, inner(weighted, response), dual / stiffness, jnp.ones_like(level))
            quadratic = Quadratic(gram, inverse, penalty, level / stiffness)
            solved, taken = minimize(quadratic, model, target, 1)

            move = solved.coef - coef
            offset_move = matmul(mixing.T, inner(basis, response) - matmul(loadings.T, move))
            shift = _linear(problem, matmul(move.T, columns), offset_move.T)
            terms = self.family.value(self.y, linear + shift) - self.family.value(self.y, linear)
            rounding = 4 * epsilon(linear) * window.loss
            fell = inner(terms, shares) + penalty.rise(coef, move, level) <= rounding
            return (
                jnp.where(fell, solved.coef, coef),
                solved.dual * stiffness,
                jnp.where(fell, offset + offset_move, offset),
                jnp.where(fell[:, None], linear + shift, linear),
                jnp.where(fell, jnp.maximum(1, 0.8 * damping), 3 * damping),
                steps + taken,
            )

        state = (start.coef, start.dual, window.offset, linear, jnp.ones_like(level), jnp.int32(0))
        coef, dual, offset, linear, _, steps = lax.fori_loop(0, NEWTON_STEPS, newton_step, state)
        return Trial(coef, dual, offset + jax.vmap(self._offset_step, (None, 0))(problem, linear).T, steps)

    def certify(
        self, design: Design, task: Task, level: Array, coef: Array, fitted: Array, offset: Array
    ) -> tuple[Array, Array, Array]:
        problem, family, y = task.problem, self.family, self.y
        linear = _linear(problem, fitted, offset.T)
        # A dual point must be orthogonal to the unpenalised columns. A linearised Newton step makes it so.
        shift = _linear(problem, 0.0, jax.vmap(self._offset_step, (None, 0))(problem, linear))
        residual = self.residual(problem, linear) - problem.root_weight * family.curvature(y, linear) * shift
        gradient = problem.correlate(design, problem.project(residual)).T
        scale, share = task.penalty.duality(coef, gradient, level)
        gaps = family.dual(y, linear, scale[:, None] * divide(residual, problem.root_weight))
        return gradient, self.value(problem, fitted, offset.T), inner(gaps, problem.root_weight**2) + share

    def _offset_step(self, problem: Problem, linear: Array) -> Array:
        """Newton's step in the offsets, cut short so that no row's linear predictor moves by more than 1."""
        _, mixing = orthonormalize(jnp.sqrt(self.family.curvature(self.y, linear)) * problem.basis)
        step = matmul(matmul(mixing, inner(problem.basis, self.residual(problem, linear))), mixing)
        return step / jnp.max(jnp.abs(_linear(problem, 0.0, step)), initial=1)


def _linear(problem: Problem, fitted: Array | float, offset: Array) -> Array:
    return (fitted + matmul(offset, problem.basis)) * divide(1.0, problem.root_weight)
