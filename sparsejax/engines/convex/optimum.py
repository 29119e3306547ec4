"""What a penalised or constrained fit minimises on its support, for `core.derivatives` to differentiate."""

from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import apply_rows, inner
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path
from sparsejax.losses.datafit import Datafit


class Penalized(Optimum):
    """The unknowns are the plain coefficients and then the intercepts, for each output in turn."""

    problem: Problem
    datafit: Datafit
    penalty: Any
    gram: Array | None = None  # If it is given, the energy has the right Hessian and nothing more.

    @property
    def is_sparse(self) -> bool:
        return self.datafit.quadratic or not self.datafit.loss.has_outputs

    def locate(self, design: Design, point: Path, alpha: Array) -> tuple[Array, Array]:
        problem, coef = self.problem, self.problem.standardize(point.coef)
        constant = point.intercept[..., None] * inner(problem.basis, problem.root_weight)
        intercepts = (inner(point.coef, problem.loadings) + constant) / problem.target_unit
        scaling = self.penalty.scaling(coef.T[..., None], alpha)[..., 0].T
        scaling = jnp.broadcast_to(scaling, coef.shape) * problem.free
        # The intercepts of least squares are projected out. Dependent kept columns have none.
        independent = jnp.any(problem.basis != 0, axis=1)
        fitted = jnp.zeros_like(intercepts) + (not self.datafit.quadratic) * independent
        return jnp.concatenate([coef, intercepts], -1).ravel(), jnp.concatenate([scaling, fitted], -1).ravel()

    def energy(self, design: Design, unknowns: Array, alpha: Array) -> Array:
        problem, (coef, intercepts) = self.problem, self._split(unknowns, alpha)
        if self.gram is None:
            linear = self.datafit.linear(problem, problem.multiply(design, coef), intercepts)
            loss = self.datafit.value(problem, linear)
        else:
            loss = _half_form(self.gram, coef)
        return loss + self.penalty.value(coef.T[..., None], alpha)[0]

    def fields(self, design: Design, unknowns: Array, alpha: Array) -> dict[str, Array]:
        coef, intercepts = self._split(unknowns, alpha)
        coef, intercept = self.datafit.with_intercepts(self.problem, intercepts).restore(coef)
        return {"coef": coef, "intercept": intercept}

    def restrict(self, design: Design, members: Array) -> tuple[Design, Self]:
        columns, problem = self.problem.restrict(design, members)
        optimum = self._replace(problem=problem, penalty=self.penalty.restrict(members))
        if not self.datafit.quadratic:
            return columns, optimum
        plain = problem.columns(columns, jnp.arange(len(members)))
        return columns, optimum._replace(gram=inner(plain, plain))

    def _split(self, unknowns: Array, alpha: Array) -> tuple[Array, Array]:
        features = len(self.problem.scale)
        unknowns = unknowns if self.is_sparse else unknowns.reshape(-1, features + len(self.problem.basis))
        coef, intercepts = jnp.split(unknowns, [features], axis=-1)
        return self.penalty.constrain(coef.T[..., None], alpha)[..., 0].T, intercepts


@jax.custom_jvp
def _half_form(gram: Array, coef: Array) -> Array:
    """bᵀGb / 2. Its gradient in b takes one product, where JAX would not know that G is symmetric."""
    return inner(coef, apply_rows(gram, coef)) / 2


_half_form.defjvps(None, lambda change, _, gram, coef: inner(change, apply_rows(gram, coef)))
