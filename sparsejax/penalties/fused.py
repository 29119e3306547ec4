"""The fused lasso's penalty, for proximal gradient steps."""

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import divide
from sparsejax.penalties.base import Penalty, soft_threshold
from sparsejax.penalties.chain import Chain, dual_norm
from sparsejax.penalties.total_variation import denoise, denoise_runs, jumps

STEPS_PER_SPLIT = 4  # The steps between move whole runs, and so denoise a far shorter chain.


class Fusion(Penalty):
    """alpha × weight × (Σ |b_{i+1} − b_i| + l1_weight Σ |b_i|) along the chain, with b = coef / lengths."""

    kind = "dense"

    chain: Chain
    lengths: Array  # (D,) powers of two, at most 1; 0 outside the chain.
    weight: Array
    ends: Array | None = None  # (lanes, D). If given, a step may jump only after these places.

    def value(self, coef: Array, alpha: Array) -> Array:
        b = self._values(coef)
        terms = jnp.abs(jax.vmap(jumps)(b)) + self.chain.l1_weight * self.chain.present * jnp.abs(b)
        return alpha * self.weight * terms.sum(axis=1)

    def prox(self, point: Array, alpha: Array, step: Array | float) -> Array:
        if isinstance(step, float) and not step:  # Denoising would round a start's runs apart.
            return point * (self.lengths > 0)[:, None]
        metric = self.chain.present * self.lengths[self.chain.order] ** 2

        def one(values: Array, penalty: Array, ends: Array | None) -> Array:
            terms = values, metric, penalty
            b = denoise(*terms) if ends is None else denoise_runs(*terms, ends)
            return soft_threshold(b, penalty * self.chain.l1_weight)[self.chain.place] * self.lengths

        return jax.vmap(one)(self._values(point), step * alpha * self.weight, self.ends).T

    def near(self, coef: Array, alpha: Array, count: Array | int = 0) -> "Fusion":
        """Most steps keep the runs of `coef` whole."""
        ends = (jax.vmap(jumps)(self._values(coef)) != 0).at[:, -1].set(True)
        return self._replace(ends=ends | (count % STEPS_PER_SPLIT == 0))

    def violation(self, coef: Array, gradient: Array, alpha: Array) -> Array:
        return jnp.zeros_like(coef)

    def duality(self, coef: Array, gradient: Array, alpha: Array) -> tuple[Array, Array]:
        scale = divide(alpha, jnp.maximum(alpha, jax.vmap(self.alpha_max, 1)(gradient)))
        return scale, self.value(coef, alpha) - scale * jnp.sum(coef * gradient, axis=0)

    def alpha_max(self, gradient: Array) -> Array:
        """The least alpha at which the penalty outweighs `gradient` (D,)."""
        along = self.chain.present * (gradient * self.lengths)[self.chain.order]
        return divide(dual_norm(self.chain, along), self.weight)

    def _values(self, coef: Array) -> Array:
        """(lanes, D) b in the order of the chain, whose last value is repeated past its end."""
        places = jnp.minimum(jnp.arange(len(coef)), jnp.maximum(self.chain.length - 1, 0))
        return divide(coef.T, self.lengths)[:, self.chain.order[places]]
