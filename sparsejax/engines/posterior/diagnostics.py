"""Whether Markov chains agree, and how much they say (Gelman et al., Bayesian Data Analysis, 2013, 11.4)."""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import divide, map_blocks

BLOCK_ENTRIES = 2**21


def diagnose(draws: Array) -> tuple[Array, Array]:
    """The split R-hat and the effective sample size, each (D,), of `draws` (chains, draws, D)."""
    half = draws.shape[1] // 2

    def of_block(index: Array) -> tuple[Array, Array]:
        halves = jnp.moveaxis(draws[:, : 2 * half, index], -1, 0).reshape(len(index), -1, half)
        halves = divide(halves, jnp.abs(halves).max(axis=(1, 2), keepdims=True))
        means = halves.mean(axis=2, keepdims=True)
        power = jnp.abs(jnp.fft.rfft(halves - means, 2 * half)) ** 2
        covariance = jnp.fft.irfft(power.mean(axis=1))[:, : half - half % 2] / (half - 1)
        within = covariance[:, :1]
        total = within * (half - 1) / half + means.var(axis=1, ddof=1)
        pairs = (1 - divide(within - covariance, total)).reshape(len(index), -1, 2).sum(axis=2)
        # Geyer's rule: sum the pairs of autocorrelations while they are positive and falling.
        time = 2 * jnp.sum(lax.cummin(jnp.maximum(pairs, 0), 1), axis=1) - 1
        varies, count = total[:, 0] > 0, halves[0].size
        r_hat = jnp.where(varies, jnp.sqrt(total / within)[:, 0], 1)
        return r_hat, count / jnp.where(varies, jnp.maximum(time, 0.5), 1)

    return map_blocks(of_block, jnp.arange(draws.shape[2]), max(1, BLOCK_ENTRIES // draws[..., 0].size))
