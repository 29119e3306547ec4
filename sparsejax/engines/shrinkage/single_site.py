"""Drawing each effect given all the others, for an X of any size. It crawls if columns are collinear."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.linalg import inner
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage.prior import Prior, draw_stretch, draw_width
from sparsejax.engines.shrinkage.state import Chain, Expected, Layout, Model
from sparsejax.kernels.gibbs import Draw, Mixture, sweep_block

ENTRIES_PER_CALL = 2**28  # Of X, whose Gram matrices are found before Ctrl-C is heard.


def find_grams(design: Design, problems: Problem) -> Array:
    """(P, blocks, B, B) the strict upper triangle of each block's Gram matrix."""
    blocks, size, _ = Layout.of(design, False)
    at_once = min(blocks, max(1, ENTRIES_PER_CALL // (size * design.shape[0])))
    grams = _zeros(problems.samples, (len(problems.valid), blocks, size, size))
    for first in range(0, blocks, at_once):
        grams = wait(_fill_grams(design, problems, grams, np.int32(min(first, blocks - at_once)), at_once))
    return grams


def draw_effects(
    key: Array, design: Design, model: Model, grams: Array, prior: Prior, chain: Chain
) -> tuple[Chain, Expected]:
    """Every effect, and then τ."""
    keys, shape, dtype = jax.random.split(key, 4), chain.coef.shape, design.dtype
    randoms = jax.random.uniform(keys[0], shape, dtype), *jax.random.normal(keys[1], (2, *shape), dtype)
    (residual, background), (coef, small, component, expected) = _by_block(
        grams, design, model, prior, chain, randoms
    )

    width = draw_width(keys[2], prior, chain.parameters.width, jnp.sum(small**2, axis=(0, 2)))
    error = chain.parameters.noise / model.problem.samples
    stretch = draw_stretch(keys[3], prior, width, error, background, residual)[:, None]
    new = chain._replace(
        coef=coef + (stretch - 1) * small,
        small=stretch * small,
        component=component,
        residual=residual + (1 - stretch) * background,
        background=stretch * background,
        parameters=chain.parameters._replace(width=width * stretch[:, 0] ** 2),
    )
    return new, expected


@kernel(static=("shape",))
def _zeros(like: Array, shape: tuple[int, ...]) -> Array:
    """On the devices that hold `like`."""
    return jnp.broadcast_to(0 * like[0], shape)


@kernel(static=("count",), donate=("grams",))
def _fill_grams(design: Design, problems: Problem, grams: Array, first: Array, count: int) -> Array:
    def gram(problem: Problem, members: Array) -> Array:
        columns = problem.padded_columns(design, members)
        return jnp.triu(inner(columns, columns), 1)

    members = lax.dynamic_slice_in_dim(Layout.of(design, False).members(design), first, count)
    found = lax.map(lambda problem: lax.map(functools.partial(gram, problem), members), problems)
    return lax.dynamic_update_slice_in_dim(grams, found, first, 1)


def _by_block(grams: Any, design: Design, model: Model, prior: Prior, chain: Chain, randoms: tuple) -> tuple:
    """The new residual and background, and what `_outcome` says of each block."""
    # In turns, each problem iterates only as often as it needs, with its Gram matrix in the cache.
    solve = jax.custom_batching.sequential_vmap(sweep_block) if plan_for(design).in_turns else sweep_block

    def visit(fits: tuple[Array, Array], block: tuple) -> tuple[tuple[Array, Array], tuple]:
        (residual, background), (members, gram, offset, old, old_small, uniform, normal, split) = fits, block
        columns, narrow = model.problem.restrict(design, members, brief=True)
        mixture = _mixture(model, prior, chain, offset)
        estimate = narrow.correlate(columns, residual) + old
        new = solve(mixture, gram, old, estimate, uniform, normal, model.running)
        coef, small, *_ = outcome = _outcome(prior, chain, mixture, new, split, narrow.free)
        moved = narrow.multiply(columns, jnp.stack([coef - old, small - old_small]))
        return (residual - moved[0], background + moved[1]), outcome

    layout = Layout.of(design, False)
    offsets = None if model.offset is None else layout.to_blocks(model.offset)
    blocks = layout.members(design), grams, offsets, chain.coef, chain.small, *randoms
    return lax.scan(visit, (chain.residual, chain.background), blocks)


def _mixture(model: Model, prior: Prior, chain: Chain, offset: Array | None) -> Mixture:
    odds, width, noise = chain.parameters
    return prior.mixture(odds, width, noise[:, None] / model.problem.samples, offset)


def _outcome(
    prior: Prior, chain: Chain, mixture: Mixture, new: Draw, normal: Array, free: Array
) -> tuple[Array, Array, Array, Expected]:
    """The effects, their small parts, their components and their expectations."""
    small = prior.small_part(new.coef, new.component, chain.parameters.width, normal)
    expected = Expected.of(new, mixture, prior.visible(chain.parameters), free)
    return new.coef * free, small * free, new.component * free, expected
