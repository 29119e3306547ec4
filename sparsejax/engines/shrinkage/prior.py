"""The prior, in the plain problem, and the draws of its parameters. Arrays have a leading axis of C chains.

Every effect has a small part N(0, τ²), which is the spike. It may also have a part from one of a few slabs,
whose variances s_k are a geometric ladder. The odds of slab k against none are λ_k, times e^offset for each
feature.

    τ ~ Student's t, of scale √(0.4 / D),    λ_k ~ Gamma, with a mean that gives slab k a variance of 0.15.

The spike has a width so that it can be a dense background. A spike at 0 beside narrow slabs would serve too,
but then a sweep would move the background's size by only 1/√D of itself. τ has a heavy tail because
collinear columns, such as powers of age, may need effects that are far larger than y's spread.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.kernels.gibbs import Mixture

SLABS = 4
WIDEST = 0.3  # Of the variance of y, unless the chains start from effects that are too large for it.
NARROWEST = 3.0  # In sampling variances. The spike can stand for anything less.
VISIBLE = 8.0  # In sampling variances: a slab this wide holds effects that can be found one by one.
SPIKE_SHARE, SPIKE_DEGREES = 0.4, 3
SLAB_SHARE, SLAB_SHAPE = 0.15, 0.3
LATTICE = 16


class Parameters(NamedTuple):
    odds: Array  # (C, SLABS) λ.
    width: Array  # (C,) τ².
    noise: Array  # (C,) σ².


class Prior(NamedTuple):
    slabs: Array  # (SLABS,) s_k.
    samples: Array  # For two classes, as many as would tell as much of a number.
    features: Array  # D, which counts only those that may have an effect,
    exposure: Array  # and the sum of their e^offset.

    @property
    def rates(self) -> Array:
        return SLAB_SHAPE * self.exposure * self.slabs / SLAB_SHARE

    @property
    def variances(self) -> Array:
        """(1 + SLABS,) of the part of an effect that is not from the spike, for each component."""
        return jnp.pad(self.slabs, (1, 0))

    def at_noise(self, noise: Array) -> "Prior":
        """With the ladder reaching down to what this much noise lets be seen."""
        narrowest = jnp.minimum(NARROWEST * noise / self.samples, WIDEST / 27)
        rungs = jnp.linspace(0, 1, SLABS, dtype=noise.dtype)
        return self._replace(slabs=narrowest * (self.slabs[-1] / narrowest) ** rungs)

    def visible(self, parameters: Parameters) -> Array:
        """(1 + SLABS, C, 1) the components whose effects can be found one by one; even the spike's may."""
        spike = parameters.width * (2 * self.features < self.samples)
        return (self.variances[:, None] + spike >= VISIBLE / NARROWEST * self.slabs[0])[..., None]

    def mixture(self, odds: Array, width: Array, error: Array, offset: Array | None) -> Mixture:
        """For a block of features with these offsets (B,), whose estimates have the variance `error`."""
        of_slabs = jnp.log(odds.T)[..., None] + (0 if offset is None else offset)
        log_odds = jnp.concatenate([jnp.zeros_like(of_slabs[:1]), of_slabs])
        return Mixture(log_odds, (self.variances[:, None] + width)[..., None], error)

    def of_log_width(self, width: Array) -> Array:
        """The log of the prior density of ln τ², up to a constant."""
        spread = width * self.features / (SPIKE_SHARE * SPIKE_DEGREES)
        return (jnp.log(width) - (SPIKE_DEGREES + 1) * jnp.log1p(spread)) / 2

    def small_part(self, coef: Array, component: Array, width: Array, normal: Array) -> Array:
        """A draw of how much of each effect (C, B) is from the spike."""
        slab = sum(jnp.where(component == 1 + k, self.slabs[k], 0) for k in range(SLABS))
        share = width[:, None] / (width[:, None] + slab)
        return share * coef + jnp.sqrt(share * slab) * normal

    def least_width(self, like: Array) -> Array:
        return 1e-4 * noise_floor(like) / (self.features * self.samples)


def noise_floor(like: Array) -> float:
    return (100 * epsilon(like)) ** 2


def draw_odds(key: Array, prior: Prior, odds: Array, counts: Array, factors: Array | None) -> Array:
    """λ, given how many effects each slab has. `factors` (..., D) is e^offset, or 0 if one is out.

    An exponential variable for each feature, whose rate is the sum of its odds, makes the draw conjugate.
    """
    first, second = jax.random.split(key)
    if factors is None:
        exposure = jax.random.gamma(first, prior.features, odds.shape[:1], odds.dtype)
        exposure /= 1 + odds.sum(axis=1)
    else:
        waits = jax.random.exponential(first, (len(odds), factors.shape[-1]), odds.dtype)
        exposure = jnp.sum(waits * factors / (1 + odds.sum(axis=1, keepdims=True) * factors), axis=1)
    gammas = jax.random.gamma(second, SLAB_SHAPE + counts, dtype=odds.dtype)
    return jnp.maximum(gammas / (prior.rates + exposure[:, None]), 1e-30)


def draw_width(key: Array, prior: Prior, width: Array, squares: Array) -> Array:
    """τ², given the spike's sum of `squares`. The proposal ignores τ's prior, and Metropolis puts it back."""
    first, second = jax.random.split(key)
    proposed = squares / (2 * jax.random.gamma(first, prior.features / 2, width.shape, width.dtype))
    cost = prior.of_log_width(width) - prior.of_log_width(proposed)
    accepted = (proposed > 0) & (jax.random.exponential(second, width.shape, width.dtype) > cost)
    return jnp.where(accepted, proposed, width)


def draw_stretch(
    key: Array, prior: Prior, width: Array, error: Array, background: Array, residual: Array
) -> Array:
    """(C,) a factor for τ and the spike's effects together (Yu and Meng, 2011), which moves τ by about 1/√N.

    `background` (C, N) is X times those effects. A Gamma variable makes τ's prior normal.
    """
    first, second = jax.random.split(key)
    spread = width * prior.features / SPIKE_SHARE
    gamma = jax.random.gamma(first, (SPIKE_DEGREES + 1) / 2, width.shape, width.dtype)
    precision = jnp.sum(background**2, axis=1) / error + 2 * gamma * spread / (SPIKE_DEGREES + spread)
    mean = jnp.sum(background * (residual + background), axis=1) / error / precision
    return mean + jax.random.normal(second, mean.shape, mean.dtype) / jnp.sqrt(precision)


def draw_factor(
    key: Array, log_density: Callable[[Array], Array], like: Array, widest: Array | float = 1
) -> Array:
    """(C,) a factor for some parameter, given the log density (LATTICE, C) of the log of each factor.

    It is a Gibbs draw among evenly spaced logs, of a random spacing up to `widest`, with the present
    one at a random place.
    """
    first, second, third = jax.random.split(key, 3)
    spacing = widest * 0.01 ** jax.random.uniform(first, like.shape, like.dtype)
    places = jnp.arange(LATTICE)[:, None] - jax.random.randint(second, like.shape, 0, LATTICE)
    factors = jnp.exp(spacing * places.astype(like.dtype))
    chosen = jax.random.categorical(third, jnp.nan_to_num(log_density(factors), nan=-jnp.inf), axis=0)
    return jnp.take_along_axis(factors, chosen[None], axis=0)[0]
