"""A Gibbs sampler for the horseshoe: β_j ~ N(0, σ²τ²λ_j²), with τ and each λ_j half-Cauchy.

With Z the standardised columns, Λ = diag(λ²) and M = I + τ² Z Λ Zᵀ, one draw updates

1. τ by a Metropolis step on |M|^(−1/2) (yᵀM⁻¹y)^(−n/2), in which β and σ² are integrated out (Johndrow,
   Orenstein and Bhattacharya, JMLR 21, 2020);
2. σ² from its inverse gamma, and β by one solve with M (Bhattacharya, Chakraborty and Mallick, 2016);
3. λ through inverse-gamma auxiliaries (Makalic and Schmidt, 2016).

A tall X is first reduced to its triangular factor, so M never has more than min(N, D + 1) rows.
"""

import functools
from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve, solve_triangular

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import drive, put, select
from sparsejax.core.linalg import divide, epsilon, factorize, inner, lower_gram, matmul
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem

PROPOSAL = 0.8  # The standard deviation of a step in ln τ².
LOCAL_UPDATES = 3  # They cost little, and the auxiliaries make each a short step.
LEAST_WARM_UP = 250
LARGE_SIDE = 128  # Of M. From here a batch of products or factors is slower than one after another.
# A prior variance, times N rounding units. Under more, the identity in M would be lost to rounding.
WIDEST = 0.01
BLOCK_WORK, LONGEST_BLOCK = 2**34, 250  # Multiplications, and draws, after which Ctrl-C is heard.


class Reduced(NamedTuple):
    """One problem, in standard deviations of y."""

    X: Array  # (rows, D)
    target: Array  # (rows,)
    samples: Array
    degrees: Array  # n: the samples, less the intercept and the kept columns.


class Scales(NamedTuple):
    shared: Array  # τ²
    local: Array  # (D,) λ²


class Draws(NamedTuple):
    """C chains for each of P problems."""

    scales: Scales  # (P, C)
    coef: Array  # (P, C, draws, D), on standardised columns.
    noise: Array  # (P, C, draws)
    finished: Array  # A flag for each block of draws.


def sample(design: Design, problems: Problem, key: Array, chains: int, draws: int) -> Draws:
    rows = min(design.shape[0], design.shape[1] + 1)
    work = len(problems.valid) * chains * rows**2 * design.shape[1]
    length, warm_up = min(LONGEST_BLOCK, 1 + BLOCK_WORK // work), max(draws // 2, LEAST_WARM_UP)
    blocks = -(-(warm_up + draws) // length)
    reduced, state = _init(design, problems, chains, draws, blocks)
    in_turns = plan_for(design).in_turns
    return drive(lambda state: _advance(reduced, key, state, length, in_turns), state)


def is_capped(coef: Array, noise: Array) -> Array:
    """Whether the cap on a prior's width has added over 1% to the noise variance of these draws."""
    return jnp.mean(jnp.sum(coef**2, axis=-1)) * epsilon(noise) / WIDEST > 0.01 * noise.mean()


def column_units(problem: Problem) -> Array:
    """(D,) the plain coefficient of one unit of a standardised one."""
    return divide(problem.scale, problem.units(True))


@kernel(static=("chains", "draws", "blocks"))
def _init(design: Design, problems: Problem, chains: int, draws: int, blocks: int) -> tuple[Reduced, Draws]:
    rows, features = design.shape

    def reduce(problem: Problem) -> Reduced:
        columns = problem.columns(design, jnp.arange(features)) * column_units(problem)[:, None]
        table = jnp.where(problem.valid, jnp.vstack([columns, problem.target]), 0) * jnp.sqrt(problem.samples)
        table = factorize(jnp.linalg.qr, table.T, mode="r").T if rows > features + 1 else table
        degrees = jnp.maximum(problem.samples - jnp.sum(jnp.diag(problem.mixing) != 0), 1)
        return Reduced(table[:-1].T, table[-1], problem.samples, degrees)

    lanes = (len(problems.valid), chains)
    # Far-apart starts.
    shared = jnp.geomspace(1e-2, 1, chains, dtype=design.dtype) / problems.samples[:, None]
    coef = jnp.zeros((*lanes, draws, features), design.dtype)
    scales = Scales(shared, jnp.ones((*lanes, features), design.dtype))
    return lax.map(reduce, problems), Draws(scales, coef, coef[..., 0], jnp.zeros(blocks, bool))


@kernel(static=("length", "in_turns"), donate=("state",))
def _advance(reduced: Reduced, key: Array, state: Draws, length: int, in_turns: bool) -> Draws:
    (_, chains, draws, features), done = state.coef.shape, state.finished.sum(dtype=jnp.int32)
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), done)

    def run(problem: Reduced, scales: Scales, key: Array) -> tuple[Scales, tuple[Array, Array]]:
        keys, dtype = jax.random.split(key, 3), scales.local.dtype
        randomness = (
            jax.random.normal(keys[0], (length, 1 + features + len(problem.target)), dtype),
            jax.random.exponential(keys[1], (length, 1 + 2 * LOCAL_UPDATES * features), dtype),
            jax.random.gamma(keys[2], problem.degrees / 2, (length,), dtype),
        )
        return lax.scan(functools.partial(_draw, problem), scales, randomness)

    in_turns &= reduced.target.shape[1] >= LARGE_SIDE
    each_chain = jax.vmap(jax.custom_batching.sequential_vmap(run) if in_turns else run, (None, 0, 0))
    scales, new = jax.vmap(each_chain, (0, 0, None))(reduced, state.scales, jax.random.split(key, chains))
    rows = draws - (len(state.finished) - done) * length + jnp.arange(length)
    rows = jnp.where(rows >= 0, rows, draws)  # Warm-up is dropped.
    coef, noise = put((state.coef, state.noise), np.s_[:, :, rows], new)
    return Draws(scales, coef, noise, state.finished.at[done].set(True))


def _draw(
    problem: Reduced, scales: Scales, randomness: tuple[Array, ...]
) -> tuple[Scales, tuple[Array, Array]]:
    (X, target, samples, degrees), (normal, exponential, gamma) = problem, randomness
    chex.assert_shape(X, (len(target), len(scales.local)))
    widest = WIDEST / (epsilon(target) * samples)
    local = jnp.minimum(scales.local, widest / scales.shared)
    gram = lower_gram(X * jnp.sqrt(local))

    def factor(shared: Array) -> tuple[Array, Array, Array, Array]:
        lower, error = factorize(_whiten, jnp.eye(len(gram), dtype=gram.dtype) + shared * gram, target)
        log_density = (jnp.log(shared) - degrees * jnp.log(error)) / 2 - jnp.log1p(shared)
        log_density -= jnp.log(jnp.diag(lower)).sum()
        return shared, lower, error, jnp.where(jnp.isfinite(log_density), log_density, -jnp.inf)

    current, proposed = factor(scales.shared), factor(scales.shared * jnp.exp(PROPOSAL * normal[0]))
    shared, lower, error, _ = select(proposed[-1] - current[-1] > -exponential[0], proposed, current)

    noise, prior = error / (2 * gamma), shared * local
    of_prior, of_noise = jnp.split(normal[1:], [len(prior)])
    effect = jnp.sqrt(prior) * of_prior  # β/σ.
    residual = target / jnp.sqrt(noise) - inner(X, effect) - of_noise
    effect += prior * matmul(factorize(lambda lower, b: cho_solve((lower, True), b), lower, residual), X)

    for first, second in exponential[1:].reshape(LOCAL_UPDATES, 2, -1):
        local = jnp.clip((first / (1 + 1 / local) + effect**2 / (2 * shared)) / (second + 1e-12), 1e-12, 1e24)
    new = select(jnp.isfinite(effect).all(), Scales(shared, local), Scales(shared / 2, scales.local / 2))
    return new, (jnp.sqrt(noise) * effect, noise)


def _whiten(covariance: Array, target: Array) -> tuple[Array, Array]:
    """M's Cholesky factor, and yᵀM⁻¹y."""
    lower = lax.linalg.cholesky(covariance, symmetrize_input=False)
    return lower, jnp.sum(solve_triangular(lower, target, lower=True) ** 2) + epsilon(target) ** 2
