"""Drawing the effects with the spike integrated out, which mixes however collinear the columns are.

Rotate the rows to the eigenvectors of XXᵀ, whose eigenvalues are λ. The spike then only adds τ²λ_k to the
noise of row k, which is e = σ²/N. So a sweep draws τ, and then the slabs' sparse effects, from rows of
precision 1 / (e + τ²λ_k). The spike's effects are drawn last, all at once.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import (
    apply_rows,
    divide,
    epsilon,
    factorize,
    inner,
    map_blocks,
    matmul,
    root,
)
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage.prior import Prior, draw_factor, noise_floor
from sparsejax.engines.shrinkage.state import Chain, Expected, Layout, Model, from_blocks
from sparsejax.engines.shrinkage.wide_effects import draw_wide_effects
from sparsejax.kernels.gibbs import sweep_block

COLUMNS_PER_BLOCK = 128
WIDEST_SPACING = 4.0  # Of ln τ². Columns that nearly cancel give it a second mode, far above the first.


class Rotated(NamedTuple):
    """The plain problem's X, on its R = min(N, D) rotated rows. Those that it does not span are zeros."""

    columns: Array  # (blocks × B, R) in the order of the blocks.
    values: Array  # (R,) λ.


@kernel()
def rotate(design: Design, problems: Problem) -> Rotated:
    """With a leading axis P."""
    (rows, features), layout = design.shape, Layout.of(design, True)

    def of_problem(problem: Problem) -> Rotated:
        if features <= rows:
            index = jnp.arange(features)
            gram = map_blocks(
                lambda j: problem.correlate(design, problem.columns(design, j)), index, COLUMNS_PER_BLOCK
            )
            values, vectors = factorize(jnp.linalg.eigh, gram)
            columns = vectors * root(values)
        else:
            columns = problem.columns(design, jnp.arange(features))
            columns = matmul(columns, factorize(jnp.linalg.eigh, matmul(columns.T, columns))[1])
            values = jnp.sum(columns**2, axis=0)
        columns *= (values > 4 * epsilon(values) * values.max()) * problem.free[:, None]
        columns = jnp.take(columns, layout.members(design).ravel(), axis=0, fill_value=0)
        return Rotated(columns, jnp.sum(columns**2, axis=0))

    return lax.map(of_problem, problems)


def best_ridge(
    design: Design, problem: Problem, rotated: Rotated, prior: Prior
) -> tuple[Array, Array, Array]:
    """τ², σ² and the log evidence of the spike alone, against no effects at all."""
    products = Layout.of(design, True).to_blocks(problem.correlate(design, problem.target))
    squares = divide(matmul(products.ravel(), rotated.columns), rotated.values) ** 2
    ratios = jnp.geomspace(1e-3, 1 / epsilon(squares), 64, dtype=squares.dtype)  # τ² / e.
    variances = 1 + ratios[:, None] * rotated.values
    noises = jnp.maximum(1 - squares.sum(), 0) + jnp.sum(squares / variances, axis=1) + noise_floor(squares)
    widths = ratios * noises / problem.samples
    evidence = -((problem.samples - 1) * jnp.log(noises) + jnp.log(variances).sum(axis=1)) / 2
    best = jnp.argmax(evidence := evidence + prior.of_log_width(widths))
    return widths[best], noises[best], evidence[best]


def draw_effects(
    key: Array, design: Design, model: Model, rotated: Rotated, prior: Prior, chain: Chain
) -> tuple[Chain, Expected, Array]:
    """τ, and then every effect. Also (C,) how far rounding in the rotation moved the RSS, in units of e."""
    problem, (columns, values), keys = model.problem, rotated, jax.random.split(key, 4)
    layout, error = Layout.of(design, True), (chain.parameters.noise / model.problem.samples)[:, None]
    free = layout.to_blocks(problem.free[None])

    def times(coef: Array) -> Array:
        """From (blocks, C, B) to (C, R)."""
        return matmul(lax.collapse(coef.swapaxes(0, 1), 1), columns)

    def spike_mean(left: Array) -> Array:
        """(blocks, C, B) of the spike's effects, where the slabs' leave this (C, R)."""
        products = apply_rows(columns, precision * left) * width[:, None]
        return products.reshape(len(left), layout.blocks, -1).swapaxes(0, 1)

    # The residual is rotated, and not y, so that rounding errors are in proportion to the noise.
    residual = divide(times(layout.to_blocks(problem.correlate(design, chain.residual))), values)
    left = residual + times(chain.small)
    width = _draw_width(keys[0], prior, chain.parameters.width, values, error, left)
    precision = 1 / (error + width[:, None] * values)
    chain = chain._replace(parameters=chain.parameters._replace(width=width))
    left, large, component, expected = _draw_slabs(
        keys[1], design, model, rotated, prior, chain, precision, left
    )
    spike = spike_mean(left + times(large - expected.coef))
    expected = Expected(
        expected.coef + spike, expected.large + spike * prior.visible(chain.parameters)[0], expected.inclusion
    )
    offsets = 0 * free if model.offset is None else layout.to_blocks(jnp.atleast_2d(model.offset))
    offsets = jnp.where(free, offsets, -jnp.inf).astype(large.dtype) + 0 * large
    left, large, component = draw_wide_effects(
        keys[2], columns, prior.variances, precision, left, large, component, offsets, model.may_move
    )

    # A draw from the prior, moved by the posterior's mean given what it leaves (Matheron's rule).
    first, second = jax.random.split(keys[3])
    small = jnp.sqrt(width)[:, None] * jax.random.normal(first, large.shape, large.dtype) * free
    small += spike_mean(
        left - times(small) - jnp.sqrt(error) * jax.random.normal(second, left.shape, left.dtype)
    )
    moved, background = problem.multiply(
        design, from_blocks(jnp.stack([large + small - chain.coef, small], 1), design)
    )
    after = left - times(small)
    rises = jnp.sum(moved * (moved - 2 * chain.residual), axis=1), jnp.sum(after**2 - residual**2, axis=1)
    new = chain._replace(
        coef=large + small,
        small=small,
        component=component,
        residual=chain.residual - moved,
        background=background,
    )
    return new, expected, jnp.abs(rises[0] - rises[1]) / error[:, 0]


def _draw_width(key: Array, prior: Prior, width: Array, values: Array, error: Array, left: Array) -> Array:
    """τ², given what the slabs' effects leave (C, R)."""

    def log_density(factors: Array) -> Array:
        variances = 1 + (factors * width)[..., None] * values / error
        return (
            prior.of_log_width(factors * width)
            - jnp.sum(jnp.log(variances) + left**2 / error / variances, -1) / 2
        )

    return width * draw_factor(key, log_density, width, WIDEST_SPACING)


def _draw_slabs(
    key: Array,
    design: Design,
    model: Model,
    rotated: Rotated,
    prior: Prior,
    chain: Chain,
    precision: Array,
    left: Array,
) -> tuple[Array, Array, Array, Expected]:
    """One sweep. It gives what is left, the slabs' effects, their components and their expectations."""
    layout, visible = Layout.of(design, True), prior.visible(chain.parameters)

    def visit(left: Array, block: tuple) -> tuple[Array, tuple]:
        columns, offset, old, uniform, normal = block
        gram = inner(precision[:, None] * columns, columns)  # (C, B, B)
        own = inner(precision, columns**2)
        error = 1 / jnp.where(own > 0, own, 1)
        mixture = prior.mixture(chain.parameters.odds, 0 * chain.parameters.width, error, offset)
        estimate = old + error * inner(precision * left, columns)
        new = sweep_block(
            mixture, jnp.triu(gram, 1) * error[:, None], old, estimate, uniform, normal, model.running
        )
        outcome = new.coef * (own > 0), new.component * (own > 0), Expected.of(new, mixture, visible, own > 0)
        return left - matmul(new.coef - old, columns), outcome

    first, second = jax.random.split(key)
    shape, dtype = chain.coef.shape, chain.coef.dtype
    randoms = jax.random.uniform(first, shape, dtype), jax.random.normal(second, shape, dtype)
    offsets = None if model.offset is None else layout.to_blocks(model.offset)
    columns = rotated.columns.reshape(layout.blocks, layout.size, -1)
    large = jnp.where(chain.component > 0, chain.coef - chain.small, 0)
    left, (large, component, expected) = lax.scan(visit, left, (columns, offsets, large, *randoms))
    return left, large, component, expected
