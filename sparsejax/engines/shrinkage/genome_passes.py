"""The passes over all of a genome's variants that its sampler makes between epochs."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.blocks import BlockDiagonal
from sparsejax.core.device.compiling import kernel
from sparsejax.engines.shrinkage.slots import Genome, State, log_weights, variances


@kernel()
def measure(design: BlockDiagonal, target: Array) -> tuple[Array, Array]:
    """Each row's λ, and the largest squared marginal effect."""
    estimates = design.products(target / jnp.where(design.gains > 0, design.gains, 1))
    return design.eigenvalues() * design.gains**2, jnp.max(estimates**2)


@kernel()
def log_intensity(genome: Genome, bins: Array, state: State) -> Array:
    """(D,) the log-odds of one more effect at each variant, at the chains' mean."""
    design, precision = genome.design, 1 / variances(genome, state.parameters, bins).mean(axis=1)
    score = design.products(precision * design.gains * state.left.mean(axis=1))
    information = design.products(precision * design.gains**2, 2)
    logs = log_weights(genome.prior, state.parameters.odds.mean(axis=0)[:, None], score, information)[0]
    offset = genome.offset
    if genome.annotations is not None and state.enrichment is not None:
        offset += genome.annotations.offsets(state.enrichment.effects.mean(axis=0, keepdims=True))[0]
    return jax.nn.logsumexp(logs, axis=0) + offset


@kernel()
def draw_explained(genome: Genome, target: Array, bins: Array, state: State, key: Array, epoch: Any) -> Array:
    """(C,) the variance of the genetic value, with the spike's part of each row drawn."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), 2**30 + epoch)
    noise = state.parameters.noise[:, None]
    of_noise = noise / variances(genome, state.parameters, bins)
    error = jnp.sqrt(noise * (1 - of_noise).clip(0)) * jax.random.normal(key, of_noise.shape, noise.dtype)
    shares = genome.design.row_shares.reshape(target.shape)[:, None]
    return jnp.sum(shares * (target[:, None] - of_noise * state.left + error) ** 2, axis=(0, 2))


@kernel()
def spike_effects(
    genome: Genome, bins: Array, of_spike: Array, ends: State, key: Array
) -> tuple[Array, Array]:
    """The spike's mean effects, and a draw of them for each of the `ends` (Matheron's rule)."""
    design, (_, width, noise) = genome.design, ends.parameters
    first, second = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
    drawn = _signs(first, (len(width), design.shape[1]), design.dtype)
    drawn *= jnp.sqrt(width)[:, None] * jnp.isfinite(genome.offset)
    rows = (
        design.multiply(drawn / design.spread, design.origin).reshape(len(width), *bins.shape).swapaxes(0, 1)
    )
    rows += jnp.sqrt(noise)[:, None] * _signs(second, rows.shape, rows.dtype)
    solved = width[:, None] * (ends.left - rows) / variances(genome, ends.parameters, bins)
    effects = design.products(jnp.concatenate([of_spike[None], solved.swapaxes(0, 1)]) * design.gains)
    return effects[0], drawn + effects[1:]


def _signs(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    """Draws that are only used for their variance need not be normal, and one random bit is far cheaper."""
    words = jax.random.bits(key, (-(-math.prod(shape) // 32), 1), jnp.uint32)
    bits = words >> jnp.arange(32, dtype=jnp.uint32) & 1
    return 1 - 2 * bits.ravel()[: math.prod(shape)].reshape(shape).astype(dtype)
