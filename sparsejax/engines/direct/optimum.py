"""What ridge regression minimises, for `core.derivatives` to differentiate."""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.krylov import solve_or_nan
from sparsejax.core.linalg import divide, inner
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path


class Primal(Optimum):
    """‖y − Xb‖² + alpha × price × Σ (b_j / lengths_j)² in the plain problem. The unknowns are b."""

    problem: Problem
    lengths: Array  # (D,), at most 1.
    price: Array

    def locate(self, design: Design, point: Path, alpha: Array) -> tuple[Array, Array]:
        scaling = divide(self.lengths, jnp.sqrt(self.lengths**2 + alpha * self.price))
        return self.problem.standardize(point.coef), scaling

    def energy(self, design: Design, unknowns: Array, alpha: Array) -> Array:
        rss = jnp.sum((self.problem.target - self.problem.multiply(design, unknowns)) ** 2)
        return (rss + alpha * self.price * jnp.sum(divide(unknowns, self.lengths) ** 2)) / 2

    def fields(self, design: Design, unknowns: Array, alpha: Array) -> dict[str, Array]:
        coef, intercept = self.problem.restore(unknowns)
        return {"coef": coef, "intercept": intercept}


class Dual(Primal):
    """The unknowns are a (N,), with b = lengths² Xᵀa. For a wide X this stays well posed as α falls to 0."""

    def locate(self, design: Design, point: Path, alpha: Array) -> tuple[Array, Array]:
        # a is the residual over α, but a small α leaves that no digits, so it is solved for.
        target = self.problem.target
        unit = divide(1.0, jnp.sum(self.lengths**2) / len(target) + alpha * self.price)
        slope = jax.grad(lambda unknowns: unit * self.energy(design, unknowns, alpha))
        apply = jax.linearize(slope, jnp.zeros_like(target))[1]
        unknowns = lax.custom_linear_solve(apply, unit * target, solve_or_nan, symmetric=True)
        return unknowns, jnp.full_like(target, jnp.sqrt(unit))

    def energy(self, design: Design, unknowns: Array, alpha: Array) -> Array:
        unknowns = self.problem.project(unknowns)
        size = jnp.sum((self.lengths * self.problem.correlate(design, unknowns)) ** 2)
        return (size + alpha * self.price * jnp.sum(unknowns**2)) / 2 - inner(unknowns, self.problem.target)

    def fields(self, design: Design, unknowns: Array, alpha: Array) -> dict[str, Array]:
        coef = self.lengths**2 * self.problem.correlate(design, self.problem.project(unknowns))
        return super().fields(design, coef, alpha)


def ridge_optimum(batch: Batch, standardize: bool, price: Array | float) -> Primal:
    """The optimum of RSS + alpha × price × ‖coef‖², for a `price` that is a scalar or (P,)."""
    rows, features = batch.design.shape
    price = jnp.broadcast_to(price, batch.targets.shape).astype(batch.design.dtype)
    form = Primal if features <= rows else Dual
    return form(batch.problems, *_lengths_and_price(batch.problems, bool(standardize), price))


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None, 0))
def _lengths_and_price(problem: Problem, standardize: bool, price: Array) -> tuple[Array, Array]:
    lengths = divide(problem.scale, problem.units(standardize))
    unit = lax.stop_gradient(jnp.max(lengths))
    return divide(lengths, unit), divide(divide(price / problem.samples, unit), unit)
