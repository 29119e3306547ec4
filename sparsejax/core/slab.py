"""The Gaussian slab, β_j ~ N(0, σ²σ_w²), as the plain problem of `core.problem` sees it.

There it is a ridge λ_j = 1/(d_j σ_w²) on each column, with d_j the column's sum of squares. Solvers work with
the slab's width, d σ_w² for a typical d: the mean square of an effect, in standard errors. It has no units.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import divide, root
from sparsejax.core.problem import Problem

# The least width that is learnt. On data with no signal the slab would otherwise shrink onto the spike, where
# every feature's inclusion is its prior.
NARROWEST = 4.0
LADDER_RATIO = 3  # Between the widths that the exact posterior is tried at.


class Slab(NamedTuple):
    ridge: Array  # (D,) λ at a width of 1; 0 for columns that are not free.
    unit: Array  # The root of the typical d, which is the geometric mean.
    known_width: Array  # 0 if it is to be learnt.

    def width_for(self, mean_square: Array) -> Array:
        """The best width for effects of this expected size."""
        return jnp.where(self.known_width > 0, self.known_width, jnp.maximum(mean_square, NARROWEST))

    def to_width(self, variance: Array) -> Array:
        return (root(variance) * self.unit) ** 2

    def to_variance(self, width: Array) -> Array:
        return divide(jnp.sqrt(width), self.unit) ** 2


def make_slab(problem: Problem, variance: Array, standardize: Array | bool) -> Slab:
    """`variance` is σ_w², for the caller's columns or for standardised ones; or 0 to learn it."""
    log_scale = jnp.log(jnp.where(problem.free, problem.scale / problem.units(standardize), 1))
    typical = jnp.sum(log_scale) / jnp.maximum(problem.free.sum(dtype=log_scale.dtype), 1)
    ridge = jnp.exp(2 * jnp.clip(typical - log_scale, -20, 20)) * problem.free  # In float32's range.
    slab = Slab(ridge, jnp.sqrt(problem.samples) * jnp.exp(typical), variance)
    return slab._replace(known_width=slab.to_width(variance))
