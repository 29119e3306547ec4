"""The log evidence of a model, from its pivots and its penalised RSS.

The slab is a ridge on each column (`core.slab`). The log evidence is a function of the penalised RSS, less a
price for each column that depends only on its pivot: its squared length, ridge included, once the columns
before it are projected out. Enumeration and search both build on that.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.core.problem import Problem


class Evidence(NamedTuple):
    """What turns pivots and a penalised RSS into a log evidence, for one problem."""

    ridge: Array  # (D,) λ; 0 under the g-prior, and for columns that are not free.
    g: Array  # 0 under the slab.
    known_noise: Array  # The noise variance, or 0 to integrate it out.
    samples: Array
    degrees: Array  # N, less the intercept and the kept columns.
    target_scale: Array
    floor: Array  # A squared error below this is rounding.

    @property
    def shrinkage(self) -> Array:
        """The posterior mean over the penalised least-squares fit."""
        return jnp.where(self.g > 0, self.g / (1 + self.g), 1)

    def at_width(self, width: Array | float) -> "Evidence":
        """The same with the slab that many times as wide."""
        return self._replace(ridge=self.ridge / width)

    def price(self, pivot: Array, ridge: Array) -> Array:
        """Minus the log of a column's Occam factor. A pivot of 0 marks one that the others span."""
        slab = jnp.log(jnp.maximum(divide(pivot, ridge), 1))
        return (slab + jnp.log1p(self.g) * (pivot > 0)) / 2

    def error(self, rss: Array) -> Array:
        """yᵀC⁻¹y, where σ²C is the covariance of y."""
        unshrunk = (self.g > 0) * (self.target_scale > 0) / (1 + self.g)
        return jnp.maximum(self.shrinkage * rss + unshrunk, self.floor)

    def noise(self, rss: Array) -> Array:
        """σ², or its estimate in this model."""
        estimate = self.error(rss) * self.samples / jnp.maximum(self.degrees, 1)
        return jnp.where(self.known_noise > 0, self.known_noise, estimate)

    def fit(self, rss: Array) -> Array:
        """The log evidence before the prices."""
        error, varies, known = self.error(rss), self.target_scale > 0, self.known_noise > 0
        noise = jnp.where(known, self.known_noise, 1)
        constant = jnp.log(2 * jnp.pi * noise) + 2 * jnp.log(jnp.where(varies, self.target_scale, 1))
        given = self.samples * (varies * error / noise + constant)
        return -jnp.where(known, given, varies * self.degrees * jnp.log(error)) / 2


def make_evidence(problem: Problem, ridge: Array, g: Array, noise_variance: Array) -> Evidence:
    """`noise_variance` is in the caller's units. A positive `g` replaces the ridge."""
    unit = problem.target_unit
    return Evidence(
        ridge=jnp.where(g > 0, 0, ridge),
        g=g,
        known_noise=(root(noise_variance) / unit) ** 2,
        samples=problem.samples,
        degrees=jnp.maximum(problem.samples - jnp.sum(jnp.diag(problem.mixing) != 0), 0),
        target_scale=problem.target_scale,
        floor=jnp.full_like(unit, (100 * epsilon(unit)) ** 2),
    )
