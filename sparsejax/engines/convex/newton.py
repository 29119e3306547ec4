"""A loss that is not quadratic: proximal Newton steps on a working set, and their certificate.

A Hessian for each lane would cost a Gram matrix for each. Neighbouring penalties have similar ones, so the
lanes share one, built from the largest weight that any busy one gives each row. Each lane scales it by a
stiffness of its own, which rises when a step fails. Momentum makes up for much of what that Hessian misses.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.families.likelihood import Likelihood, shift_of
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.gram import WorkingSet, shifted_inverse
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Trial, Window

NEWTON_STEPS = 10
LONGEST_SHIFT = 8.0  # Of any row's linear predictor, in one step.


class _Move(NamedTuple):
    coef: Array
    intercepts: Array
    linear: Array


class _Newton(NamedTuple):
    coef: Array  # (K, W)
    dual: Array
    intercepts: Array
    linear: Array  # (W, N)
    damping: Array
    steps: Array
    last: _Move
    age: Array  # Steps since the momentum was last dropped.


class NewtonLoss(Likelihood):
    """A likelihood as a loss of this engine."""

    @property
    def shares_gram(self) -> bool:
        return False

    def null(self, problem: Problem) -> tuple[Array, Array]:
        intercepts = self.best_intercepts(problem, 0.0)
        # With one class, or kept columns that separate the classes, there is nothing left to explain.
        return intercepts, jnp.maximum(self.value(problem, 0.0, intercepts), 1e-4)

    def null_residual(self, problem: Problem, intercepts: Array) -> Array:
        residual = problem.project(self.residual(problem, self.linear(problem, 0.0, intercepts)))
        constant = self.family.separable and self.offset is None and jnp.all(problem.target == 0)
        return jnp.where(constant, 0, residual)

    def improve(
        self, task: Task, working: WorkingSet, window: Window, start: Iterate, target: Array, budget: Array
    ) -> Trial:
        problem, columns, level = task.problem, working.columns, window.level
        assert columns is not None and window.fitted is not None
        penalty, shares = task.penalty.restrict(working.members), problem.root_weight**2
        linear = self.linear(problem, window.fitted, window.intercepts.T)

        busy = window.position < len(task.levels)
        weight = jnp.max(busy[:, None] * self.family.curvature(self.y, linear), axis=0)
        weight = jnp.sqrt(divide(weight, jnp.sum(shares * weight)) + 1e-2)
        basis, mixing = orthonormalize(weight * problem.basis)
        loadings = inner(weight * columns, basis)
        weighted = weight * columns - matmul(loadings, basis)
        gram = inner(weighted, weighted)
        inverse = shifted_inverse(gram) if task.method == "proximal" else None

        def newton_step(_: Array, state: _Newton) -> _Newton:
            coef, dual, intercepts, linear, damping, steps, last, age = state
            momentum = age / (age + 3)
            drift = _Move(momentum * last.coef, momentum * last.intercepts, momentum[:, None] * last.linear)
            ahead = linear + drift.linear
            curvature = self.family.curvature(self.y, ahead)
            stiffness = damping * (
                divide(inner(curvature**2, shares), inner(curvature * weight**2, shares)) + 1e-10
            )
            response = self.residual(problem, ahead) / weight / stiffness[:, None]
            model = Iterate(
                coef + drift.coef, inner(weighted, response), dual / stiffness, jnp.ones_like(level)
            )
            quadratic = Quadratic(gram, inverse, penalty, level / stiffness)
            solved, taken = minimize(quadratic, model, target, 1)

            move, further = solved.coef - coef, solved.coef - model.coef
            intercept_move = drift.intercepts + matmul(
                mixing.T, inner(basis, response) - matmul(loadings.T, further)
            )
            shift = shift_of(problem, matmul(move.T, columns), intercept_move.T)
            # The model of an exponential holds only nearby.
            share = LONGEST_SHIFT / jnp.max(jnp.abs(shift), axis=1, initial=LONGEST_SHIFT)
            move, intercept_move, shift = share * move, share * intercept_move, share[:, None] * shift
            terms = self.family.value(self.y, linear + shift) - self.family.value(self.y, linear)
            rounding = 4 * epsilon(linear) * window.loss
            fell = inner(terms, shares) + penalty.rise(coef, move, level) <= rounding
            # Coordinate descent has momentum of its own, and with both it stalls short of a tight gap.
            onward = fell & (jnp.sum(further * move, axis=0) > 0) & (inverse is not None)
            made = (jnp.where(jnp.isfinite(part), part, 0) for part in (move, intercept_move, shift))
            return _Newton(
                coef=jnp.where(fell, jnp.where(share < 1, coef + move, solved.coef), coef),
                dual=solved.dual * stiffness,
                intercepts=jnp.where(fell, intercepts + intercept_move, intercepts),
                linear=jnp.where(fell[:, None], linear + shift, linear),
                damping=jnp.where(fell, jnp.maximum(1, 0.8 * damping), jnp.where(age > 0, 1.5, 3) * damping),
                steps=steps + taken,
                last=_Move(*made),
                age=onward * (age + 1),
            )

        still = _Move(*map(jnp.zeros_like, (start.coef, window.intercepts, linear)))
        ones = jnp.ones_like(level)
        state = _Newton(
            start.coef, start.dual, window.intercepts, linear, ones, jnp.int32(0), still, 0 * ones
        )
        coef, dual, intercepts, linear, _, steps, *_ = lax.fori_loop(0, NEWTON_STEPS, newton_step, state)
        return Trial(
            coef, dual, intercepts + jax.vmap(self.intercept_step, (None, 0))(problem, linear).T, steps
        )

    def certify(
        self, design: Design, task: Task, level: Array, coef: Array, fitted: Array, intercepts: Array
    ) -> tuple[Array, Array, Array]:
        problem, family, y = task.problem, self.family, self.y
        linear = self.linear(problem, fitted, intercepts.T)
        # A dual point must be orthogonal to the unpenalised columns. A linearised Newton step makes it so.
        shift = shift_of(problem, 0.0, jax.vmap(self.intercept_step, (None, 0))(problem, linear))
        residual = self.residual(problem, linear) - self.response(problem, linear, shift)
        gradient = problem.correlate(design, problem.project(residual)).T
        scale, share = task.penalty.duality(coef, gradient, level)
        gaps = family.dual(y, linear, divide(residual, problem.root_weight), scale[:, None])
        return (
            gradient,
            self.value(problem, fitted, intercepts.T),
            inner(gaps, problem.root_weight**2) + share,
        )
