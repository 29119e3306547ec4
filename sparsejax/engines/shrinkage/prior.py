"""The prior, in the plain problem, and the draws of its parameters. Arrays have a leading axis of C chains.

An effect is N(0, τ²), which is the spike, or else belongs to one of a few slabs, whose variances s_k are a
geometric ladder. The odds of slab k against the spike are λ_k, times e^offset for each feature.

    τ ~ N(0, ½ / D),        λ_k ~ Gamma, with a mean that gives slab k a variance of 0.15 in all.

The spike has a width so that it can be a dense background. A spike at 0 beside narrow slabs would serve too,
but then a sweep would move the background's size by only 1/√D of itself. τ moves by about 1/√N, since it can
also be drawn with the effects held in proportion to it (Yu and Meng, 2011).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.kernels.gibbs import Mixture

SLABS = 4
WIDEST = 0.3  # Of the variance of y.
NARROWEST = 3.0  # In sampling variances. The spike can stand for anything less.
VISIBLE = 8.0  # In sampling variances: a slab this wide holds effects that can be found one by one.
SPIKE_SHARE, SLAB_SHARE, SLAB_SHAPE = 0.5, 0.15, 0.3


class Parameters(NamedTuple):
    odds: Array  # (C, SLABS) λ.
    width: Array  # (C,) τ².
    noise: Array  # (C,) σ².


class Prior(NamedTuple):
    slabs: Array  # (SLABS,) s_k.
    samples: Array
    features: Array  # D, which counts only those that may have an effect,
    exposure: Array  # and the sum of their e^offset.

    @property
    def rates(self) -> Array:
        return SLAB_SHAPE * self.exposure * self.slabs / SLAB_SHARE

    def at_noise(self, noise: Array) -> "Prior":
        """With the ladder reaching down to what this much noise lets be seen."""
        narrowest = jnp.minimum(NARROWEST * noise / self.samples, WIDEST / 27)
        rungs = jnp.linspace(0, 1, SLABS, dtype=noise.dtype)
        return self._replace(slabs=narrowest * (WIDEST / narrowest) ** rungs)

    def visible(self, parameters: Parameters) -> Array:
        """(1 + SLABS, C, 1) the components whose effects can be found one by one; even the spike's may."""
        least = VISIBLE / NARROWEST * self.slabs[0]
        spike = (parameters.width >= least) & (2 * self.features < self.samples)
        return jnp.vstack([spike, jnp.tile(self.slabs[:, None] >= least, len(spike))])[..., None]

    def mixture(self, parameters: Parameters, offset: Array | None) -> Mixture:
        """For a block of features with these offsets (B,)."""
        odds, width, noise = parameters
        of_slabs = jnp.log(odds.T)[..., None] + (0 if offset is None else offset)
        log_odds = jnp.concatenate([jnp.zeros_like(of_slabs[:1]), of_slabs])
        variances = jnp.concatenate([width[None], jnp.broadcast_to(self.slabs[:, None], odds.T.shape)])
        return Mixture(log_odds, variances[..., None], noise[:, None] / self.samples)


def noise_floor(like: Array) -> float:
    return (100 * epsilon(like)) ** 2


def draw_odds(key: Array, prior: Prior, odds: Array, counts: Array, factors: Array | None) -> Array:
    """λ, given how many effects each slab has. `factors` (D,) is e^offset, or 0 for a feature that is out.

    An exponential variable for each feature, whose rate is the sum of its odds, makes the draw conjugate.
    """
    first, second = jax.random.split(key)
    if factors is None:
        exposure = jax.random.gamma(first, prior.features, odds.shape[:1], odds.dtype)
        exposure /= 1 + odds.sum(axis=1)
    else:
        waits = jax.random.exponential(first, (len(odds), len(factors)), odds.dtype)
        exposure = jnp.sum(waits * factors / (1 + odds.sum(axis=1, keepdims=True) * factors), axis=1)
    gammas = jax.random.gamma(second, SLAB_SHAPE + counts, dtype=odds.dtype)
    return jnp.maximum(gammas / (prior.rates + exposure[:, None]), 1e-30)


def draw_width(key: Array, prior: Prior, width: Array, count: Array, squares: Array) -> Array:
    """τ², given the spike's effects. The proposal ignores τ's prior, and a Metropolis step puts it back."""
    first, second = jax.random.split(key)
    proposed = squares / (2 * jax.random.gamma(first, jnp.maximum(count - 1, 1) / 2, dtype=width.dtype))
    cost = (proposed - width) * prior.features / (2 * SPIKE_SHARE)
    allowance = jax.random.exponential(second, width.shape, width.dtype)
    accepted = (count > 1) & (proposed > 0) & (allowance > cost)
    return jnp.where(accepted, proposed, width)


def draw_stretch(
    key: Array, prior: Prior, parameters: Parameters, background: Array, residual: Array
) -> Array:
    """(C,) a factor for τ and the spike's effects together. `background` (C, N) is X times those effects."""
    _, width, noise = parameters
    weight = prior.samples / noise
    precision = weight * jnp.sum(background**2, axis=1) + width * prior.features / SPIKE_SHARE
    mean = weight * jnp.sum(background * (residual + background), axis=1) / precision
    return mean + jax.random.normal(key, mean.shape, mean.dtype) / jnp.sqrt(precision)
