"""What the fused lasso minimises with its runs held fixed, for `core.derivatives` to differentiate."""

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.identity import Identity
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import divide, root
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path
from sparsejax.penalties.chain import Chain, make_chain
from sparsejax.penalties.total_variation import jumps


class Runs(Optimum):
    """The unknowns are the coefficients in the order of the chain. The first of each run moves all of it."""

    problem: Problem
    chain: Chain

    def locate(self, design: Design, point: Path, alpha: Array) -> tuple[Array, Array]:
        chain, problem = self.chain, self.problem
        values = point.coef[chain.order]
        lengths = chain.present * divide(problem.scale, problem.target_scale)[chain.order]
        curvature = jnp.zeros_like(values).at[self._heads(values, alpha)].add(lengths**2)
        pinned = (values == 0) & (alpha * chain.l1_weight > 0)
        return values, ~pinned * divide(1.0, root(curvature))

    def energy(self, design: Design, unknowns: Array, alpha: Array) -> Array:
        chain, problem = self.chain, self.problem
        values = unknowns[self._heads(unknowns, alpha)]
        residual = problem.target - problem.multiply(design, problem.standardize(values[chain.place]))
        sizes = chain.present * jnp.sign(values) * values
        if isinstance(design, Identity):  # A sample's L1 term has its weight.
            sizes *= problem.samples * problem.root_weight[chain.order] ** 2
        steps = jumps(values)
        steps = (jnp.arange(len(steps)) < chain.length - 1) * jnp.sign(steps) * steps
        penalty = jnp.sum(steps + chain.l1_weight * sizes) / problem.target_scale
        return jnp.sum(residual**2) / 2 + alpha / problem.target_scale * penalty

    def fields(self, design: Design, unknowns: Array, alpha: Array) -> dict[str, Array]:
        coef = unknowns[self._heads(unknowns, alpha)][self.chain.place]
        if isinstance(design, Identity):
            return {"coef": coef}
        coef, intercept = self.problem.restore(self.problem.standardize(coef))
        return {"coef": coef, "intercept": intercept}

    def _heads(self, values: Array, alpha: Array) -> Array:
        """(D,) where each place's run begins."""
        begins = (values != jnp.roll(values, 1)) | (alpha == 0)
        return lax.cummax(jnp.where(begins, jnp.arange(len(values)), 0))


@kernel()
@jax.vmap
def make_runs(problem: Problem, l1_weight: Array) -> Runs:
    return Runs(problem, make_chain(problem, l1_weight))
