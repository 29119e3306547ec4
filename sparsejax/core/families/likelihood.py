"""A loss that is not quadratic, on one problem. Its intercept and kept columns cannot be projected out.

They are fitted as `intercepts`, coefficients on `problem.basis`. With `fitted` the plain problem's X @ coef,
the linear predictor is (fitted + intercepts @ basis) / root_weight + offset.
"""

import functools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.families.base import Family, Outcome
from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize, root
from sparsejax.core.problem import Problem

INTERCEPT_STEPS = 40


class Likelihood(NamedTuple):
    """The weighted mean of a `Family`'s loss."""

    family: Family
    y: Any  # As the family binds it.
    offset: Array | None  # (N,)

    @classmethod
    def of(cls, family: Family, problem: Problem, outcome: Outcome) -> tuple[Self, Array]:
        """Also whether the problem is valid with this outcome. Rows of weight 0 may hold anything."""
        counts = problem.root_weight[: outcome.y.shape[-1]] > 0
        admitted = family.admits(outcome.y)
        if outcome.offset is not None:
            admitted &= jnp.isfinite(outcome.offset)
        if outcome.event is not None:
            admitted &= (outcome.event == 0) | (outcome.event == 1)
        valid = problem.valid & jnp.all(admitted | ~counts)
        outcome = jax.tree.map(lambda field: jnp.where(valid & counts, field, 0), outcome)
        offset = None if outcome.offset is None else outcome.offset.ravel()
        return cls(family, family.bind(outcome, problem.root_weight**2), offset), valid

    def linear(self, problem: Problem, fitted: Array | float, intercepts: Array) -> Array:
        linear = shift_of(problem, fitted, intercepts)
        return linear if self.offset is None else linear + self.offset

    def value(self, problem: Problem, fitted: Array | float, intercepts: Array) -> Array:
        terms = self.family.value(self.y, self.linear(problem, fitted, intercepts))
        return inner(terms, problem.root_weight**2)

    def residual(self, problem: Problem, linear: Array) -> Array:
        """Minus the gradient, weighted as the plain problem's residual is."""
        return -problem.root_weight * self.family.gradient(self.y, linear)

    def response(self, problem: Problem, linear: Array, shift: Array) -> Array:
        """How far the residual falls, to first order, when the linear predictor moves by `shift`."""
        if self.family.separable:
            return problem.root_weight * self.family.curvature(self.y, linear) * shift
        return -jax.jvp(functools.partial(self.residual, problem), [linear], [shift])[1]

    def with_intercepts(self, problem: Problem, intercepts: Array) -> Problem:
        """The problem whose `restore` gives the unpenalised coefficients of these."""
        return problem._replace(target_loadings=intercepts, target_origin=jnp.zeros_like(problem.samples))

    def best_intercepts(self, problem: Problem, fitted: Array | float) -> Array:
        """The intercepts that suit one fit. Only the last Newton step is differentiated, which is exact."""
        loss, frozen, held = lax.stop_gradient((self, problem, fitted))
        start = loss.family.null(loss.y, frozen.root_weight**2) - (0 if loss.offset is None else loss.offset)

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            move = loss.intercept_step(frozen, loss.linear(frozen, held, state[0]))
            return state[0] + move, jnp.max(jnp.abs(move)) > epsilon(move) ** (1 / 3)

        state = inner(frozen.root_weight * start, frozen.basis), jnp.bool_(True)
        intercepts = block(step, state, INTERCEPT_STEPS, lambda state: state[1])[0]
        return intercepts + self.intercept_step(problem, self.linear(problem, fitted, intercepts))

    def intercept_step(self, problem: Problem, linear: Array) -> Array:
        """Newton's step in the intercepts, cut short so that no linear predictor moves by more than 1."""
        gradient, curvature = (
            inner(problem.basis, self.residual(problem, linear)),
            self.family.curvature(self.y, linear),
        )
        if self.family.separable:
            _, mixing = orthonormalize(root(curvature) * problem.basis)
            step = matmul(matmul(mixing, gradient), mixing)
        else:
            shifts = problem.basis * divide(1.0, problem.root_weight)
            hessian = inner(
                jax.vmap(functools.partial(self.response, problem, linear))(shifts), problem.basis
            )
            # Such a loss ignores a common shift, so its Hessian is singular.
            ridge = epsilon(linear) ** (2 / 3) * inner(problem.basis**2, curvature) + epsilon(linear) ** 2
            step = jnp.linalg.solve(hessian + jnp.diag(ridge), gradient)
        return step / jnp.max(jnp.abs(shift_of(problem, 0.0, step)), initial=1)


def shift_of(problem: Problem, fitted: Array | float, intercepts: Array) -> Array:
    """The linear predictor without the offset."""
    return (fitted + matmul(intercepts, problem.basis)) * divide(1.0, problem.root_weight)
