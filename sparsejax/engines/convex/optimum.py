"""What a penalised or constrained fit minimises on its support, for `core.derivatives` to differentiate."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import apply_rows, divide, inner
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path


class Penalized(NamedTuple):
    """A loss plus a penalty. The unknowns are the plain coefficients, and then the loss's intercepts."""

    problem: Problem
    loss: Any  # `SquaredLoss` or `NewtonLoss`.
    penalty: Any  # A `Penalty`.
    gram: Array | None = None  # If it is given, the energy has the right Hessian and nothing more.

    def locate(self, design: Design, point: Path, level: Array) -> tuple[Array, Array]:
        problem, coef = self.problem, self.problem.standardize(point.coef.ravel())
        constant = jnp.repeat(point.intercept, len(problem.root_weight) // point.intercept.size)
        intercepts = inner(point.coef.ravel(), problem.loadings) + inner(
            problem.basis, problem.root_weight * constant
        )
        freedom = self.penalty.freedom(coef[:, None], level)[:, 0] * problem.free
        # The squared loss's intercepts are projected out. Dependent kept columns have none.
        intercept_freedom = (not self.loss.shares_gram) * jnp.any(problem.basis != 0, axis=1)
        return jnp.concatenate([coef, intercepts]), jnp.concatenate(
            [freedom, intercept_freedom.astype(coef.dtype)]
        )

    def energy(self, design: Design, unknowns: Array, level: Array) -> Array:
        coef, intercepts = self._split(unknowns, level)
        if self.gram is None:
            loss = self.loss.value(self.problem, self.problem.multiply(design, coef), intercepts)
        else:
            loss = _half_form(self.gram, coef)
        return loss + self.penalty.value(coef[:, None], level)[0]

    def fields(self, design: Design, unknowns: Array, level: Array) -> dict[str, Array]:
        coef, intercepts = self._split(unknowns, level)
        coef, intercept = self.loss.with_intercepts(self.problem, intercepts).restore(coef)
        return {"coef": coef, "intercept": intercept}

    def restrict(self, design: Design, members: Array) -> tuple[Design, Self]:
        columns, problem = self.problem.restrict(design, members)
        optimum = self._replace(problem=problem, penalty=self.penalty.restrict(members))
        if not self.loss.shares_gram:
            return columns, optimum
        plain = problem.columns(columns, jnp.arange(len(members)))
        return columns, optimum._replace(gram=inner(plain, plain))

    def _split(self, unknowns: Array, level: Array) -> tuple[Array, Array]:
        coef, intercepts = jnp.split(unknowns, [len(self.problem.scale)])
        return self.penalty.pin(coef[:, None])[:, 0] if hasattr(self.penalty, "pin") else coef, intercepts


class Constrained(Penalized):
    """Least squares in an `L1Ball`. Where the bound binds, the coefficients are projected on its face."""

    def _split(self, unknowns: Array, level: Array) -> tuple[Array, Array]:
        coef, intercepts = super()._split(unknowns, level)
        normal = self.penalty.weight[:, 0] * jnp.sign(coef)
        room = jnp.where(self.penalty.binds(coef[:, None], level)[0], level - inner(normal, coef), 0)
        return coef + normal * divide(room, inner(normal, normal)), intercepts


@jax.custom_jvp
def _half_form(gram: Array, coef: Array) -> Array:
    """bᵀGb / 2. Its gradient in b takes one product, where JAX would not know that G is symmetric."""
    return inner(coef, apply_rows(gram, coef)) / 2


_half_form.defjvps(None, lambda change, _, gram, coef: inner(change, apply_rows(gram, coef)))
