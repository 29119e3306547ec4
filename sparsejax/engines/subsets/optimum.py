"""What a subset's fit minimises, for `core.derivatives` to differentiate."""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path


class Refit(NamedTuple):
    """Least squares on each point's support, as a `core.derivatives.Optimum`."""

    problem: Problem

    def locate(self, design: Design, point: Path, level: Array) -> tuple[Array, Array]:
        coef = self.problem.standardize(point.coef)
        return coef, (coef != 0).astype(coef.dtype)

    def energy(self, design: Design, coef: Array, level: Array) -> Array:
        return jnp.sum((self.problem.target - self.problem.multiply(design, coef)) ** 2) / 2

    def fields(self, design: Design, coef: Array, level: Array) -> dict[str, Array]:
        rss = 2 * self.energy(design, coef, level) * self.problem.samples * self.problem.target_scale**2
        coef, intercept = self.problem.restore(coef)
        return {"coef": coef, "intercept": intercept, "rss": rss}

    def restrict(self, design: Design, members: Array) -> tuple[Design, Self]:
        design, problem = self.problem.restrict(design, members)
        return design, type(self)(problem)
