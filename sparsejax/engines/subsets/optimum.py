"""What a subset's fit minimises, for `core.derivatives` to differentiate."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path


class Refit(Optimum):
    """Least squares on each point's support."""

    problem: Problem

    @property
    def is_sparse(self) -> bool:
        return True

    def locate(self, design: Design, point: Path, parameter: Array) -> tuple[Array, Array]:
        coef = self.problem.standardize(point.coef)
        return coef, (coef != 0).astype(coef.dtype)

    def energy(self, design: Design, coef: Array, parameter: Array) -> Array:
        return jnp.sum((self.problem.target - self.problem.multiply(design, coef)) ** 2) / 2

    def fields(self, design: Design, coef: Array, parameter: Array) -> dict[str, Array]:
        rss = 2 * self.energy(design, coef, parameter) * self.problem.samples * self.problem.target_scale**2
        coef, intercept = self.problem.restore(coef)
        return {"coef": coef, "intercept": intercept, "rss": rss}

    def restrict(self, design: Design, members: Array) -> tuple[Design, Self]:
        design, problem = self.problem.restrict(design, members)
        return design, type(self)(problem)
