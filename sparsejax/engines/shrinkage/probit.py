"""Two classes, by a probit model: each row has a liability that is positive for a case.

Given the liabilities, the effects are drawn as for numbers (Albert and Chib, 1993). But liabilities hold the
effects far more tightly than rare cases do, so such draws alone would crawl. Two more moves use the probit
likelihood itself: a Metropolis step in the intercept and the larger effects, and a change of scale.

That scale has no meaning. It lets a signal be many times the noise, and results are divided by σ.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import log_ndtr, ndtri

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, factorize, inner, matmul, strongest
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage.prior import Prior, draw_factor
from sparsejax.engines.shrinkage.state import Chain, Layout

NOISE_PRIOR = 0.5, 0.125  # The shape and rate of 1/σ². A signal may be up to some ten times the noise.
UNPENALIZED_VARIANCE = 100  # Over σ². A kept level with no cases would otherwise drift for ever.
JOINTLY = 32  # Effects that the Metropolis step moves.
SHORTEST_STEP = 0.03  # Of Newton's.


def information(linear: Array) -> Array:
    """How much a class says of its linear predictor, over how much its liability would."""
    linear = jnp.abs(linear).clip(max=10)
    return jnp.exp(-(linear**2) - log_ndtr(linear) - log_ndtr(-linear)) / (2 * jnp.pi)


def refresh(
    key: Array,
    design: Design,
    layout: Layout,
    problem: Problem,
    cases: Array,
    prior: Prior,
    chain: Chain,
    warming: Array,
) -> tuple[Chain, Array]:
    """The chain with new liabilities, and their sum of squares within rows."""
    keys, side = jax.random.split(key, 4), jnp.where(cases, 1, -1).astype(design.dtype)
    # The effects' draws leave the intercepts at their means.
    normal = jax.random.normal(keys[0], chain.intercepts.shape, design.dtype)
    errors = jnp.sqrt(chain.parameters.noise / problem.samples)[:, None] * normal
    chain = chain._replace(intercepts=chain.intercepts + errors)
    chain = _metropolis(keys[1], design, layout, problem, side, prior, chain, warming)
    return _draw_liabilities(keys[3], problem, side, _rescale(keys[2], prior, chain))


def linear_predictor(problem: Problem, chain: Chain) -> Array:
    """(C, N) over σ."""
    fitted = chain.target - chain.residual + matmul(chain.intercepts, problem.basis)
    return fitted * divide(1.0, problem.root_weight) / jnp.sqrt(chain.parameters.noise)[:, None]


class Expansion(NamedTuple):
    """The log posterior about one point, to second order."""

    value: Array  # (N + M,) its terms. Their differences keep more digits than their sums' would.
    factor: Array  # (M, M) L, where L Lᵀ is minus the Hessian.
    step: Array  # (M,) Lᵀ times Newton's step.


def _metropolis(
    key: Array,
    design: Design,
    layout: Layout,
    problem: Problem,
    side: Array,
    prior: Prior,
    chain: Chain,
    warming: Array,
) -> Chain:
    """The proposal is part of Newton's step, plus the noise that would keep a normal posterior as it is."""
    keys, dtype, count = jax.random.split(key, 3), design.dtype, len(problem.basis)
    free = layout.to_blocks(problem.free)
    priority = free * (chain.component.max(axis=1) + 1 + 2 * jax.random.uniform(keys[0], free.shape))
    block, place = jnp.divmod(strongest(priority.ravel(), min(JOINTLY, free.size)), layout.size)
    columns = problem.padded_columns(design, layout.members(design)[block, place])
    rows = jnp.concatenate([problem.basis, columns]) * divide(1.0, problem.root_weight)
    weights, identity = problem.samples * problem.root_weight**2, jnp.eye(len(rows), dtype=dtype)

    def expand(linear: Array, at: Array, variances: Array) -> Expansion:
        margin = side * linear
        value = log_ndtr(margin)
        slope = jnp.exp(-(margin**2) / 2 - value) / (2 * jnp.pi) ** 0.5
        hessian = inner(rows * (weights * (slope * (slope + margin)).clip(0, 1)), rows)
        hessian += identity * (1 / variances + 100 * epsilon(at) * jnp.diag(hessian))
        factor = factorize(jnp.linalg.cholesky, hessian)
        step = factorize(
            solve_triangular, factor, inner(rows, weights * side * slope) - at / variances, lower=True
        )
        return Expansion(jnp.concatenate([weights * value, -(at**2) / variances / 2]), factor, step)

    def move(key: Array, linear: Array, at: Array, variances: Array) -> Array:
        """All is in units of σ."""
        first, second, third = jax.random.split(key, 3)
        length = SHORTEST_STEP ** (jax.random.uniform(first, (), dtype) ** 2)
        spread, normal = jnp.sqrt(length * (2 - length)), jax.random.normal(second, at.shape, dtype)
        here = expand(linear, at, variances)
        shift = factorize(solve_triangular, here.factor.T, length * here.step + spread * normal)
        there = expand(linear + matmul(shift, rows), at + shift, variances)
        back = (matmul(shift, there.factor) + length * there.step) / spread
        gain = jnp.sum(there.value - here.value)
        proposals = jnp.sum(
            jnp.log(jnp.diag(there.factor) / jnp.diag(here.factor)) + (normal**2 - back**2) / 2
        )
        # Far from the mode the way back is improbable, so in warm-up any gain is taken.
        accepted = (jax.random.exponential(third, (), dtype) > -gain - proposals) | (warming & (gain > 0))
        return jnp.where(accepted & jnp.isfinite(shift).all(), shift, 0)

    (_, width, noise), index = chain.parameters, (block, slice(None), place)
    coef, small, component = (field[index].T for field in chain[:3])
    sd = jnp.sqrt(noise)[:, None]
    variances = (prior.variances[component] + width[:, None]) / sd**2
    variances = jnp.pad(variances, ((0, 0), (count, 0)), constant_values=UNPENALIZED_VARIANCE)
    at = jnp.concatenate([chain.intercepts, coef], axis=1) / sd
    shifts = sd * jax.vmap(move)(
        jax.random.split(keys[1], len(sd)), linear_predictor(problem, chain), at, variances
    )
    coef += shifts[:, count:] * free[block, place]
    new_small = prior.small_part(coef, component, width, jax.random.normal(keys[2], coef.shape, dtype))
    return chain._replace(
        coef=chain.coef.at[index].set(coef.T),
        small=chain.small.at[index].set(new_small.T),
        target=chain.target + matmul(shifts[:, count:], columns),
        background=chain.background + matmul(new_small - small, columns),
        intercepts=chain.intercepts + shifts[:, :count],
    )


def _rescale(key: Array, prior: Prior, chain: Chain) -> Chain:
    """Multiply σ, τ and every effect by one factor. That changes no probability, so only priors judge it."""
    (_, width, noise), (shape, rate) = chain.parameters, NOISE_PRIOR
    in_slabs = jnp.sum(chain.component > 0, axis=(0, 2), dtype=width.dtype)
    squares = jnp.sum(divide((chain.coef - chain.small) ** 2, prior.variances[chain.component]), axis=(0, 2))

    def log_density(factors: Array) -> Array:
        of_noise = -shape * jnp.log(factors) - rate / (factors * noise)
        return (
            of_noise
            + prior.of_log_width(factors * width)
            + (in_slabs * jnp.log(factors) - squares * factors) / 2
        )

    factor = draw_factor(key, log_density, width)
    names = "coef", "small", "target", "residual", "background", "intercepts"
    scaled = {name: getattr(chain, name) * jnp.sqrt(factor)[:, None] for name in names}
    return chain._replace(
        parameters=chain.parameters._replace(width=factor * width, noise=factor * noise), **scaled
    )


def _draw_liabilities(key: Array, problem: Problem, side: Array, chain: Chain) -> tuple[Chain, Array]:
    dtype, sd = chain.residual.dtype, jnp.sqrt(chain.parameters.noise)[:, None]
    fitted = chain.target - chain.residual

    # On the side of 0 that its class says, by the inverse of the distribution function.
    margin = jnp.clip(side * linear_predictor(problem, chain), -10, 10)
    uniform = jax.random.uniform(key, margin.shape, dtype, 1e-7, 1 - 1e-7)
    error = -ndtri(uniform * jnp.exp(log_ndtr(margin)))
    # A row of weight w stands for the mean of w liabilities. This has its first two moments.
    mean = jnp.exp(-(margin**2) / 2 - log_ndtr(margin)) / (2 * jnp.pi) ** 0.5
    deviation = (problem.root_weight > 0) * (error - mean) / jnp.sqrt(problem.samples)
    error = problem.root_weight * mean + deviation
    residual = side * sd * error
    moved = inner(residual, problem.basis)
    residual -= matmul(moved, problem.basis)
    others = problem.samples * problem.root_weight**2 - (problem.root_weight > 0)
    within = chain.parameters.noise * inner((1 - mean * (mean + margin)).clip(0, 1), others)
    return chain._replace(
        target=fitted + residual, residual=residual, intercepts=chain.intercepts + moved
    ), within
