"""Drawing each effect given all the others, for an X of any size. It crawls if columns are collinear."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.sparse import Sparse
from sparsejax.core.designs.sparse_blocks import SparseBlocks
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.linalg import divide, inner, matmul
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem, weigh
from sparsejax.engines.shrinkage.prior import Prior, draw_stretch, draw_width
from sparsejax.engines.shrinkage.state import Chain, Expected, Layout, Model, from_blocks
from sparsejax.kernels.gibbs import Draw, Mixture, sweep_block

ENTRIES_PER_CALL = 2**28  # Of X, whose Gram matrices are found before Ctrl-C is heard.

Fits = tuple[Array, Array]  # What a sweep carries from block to block.


class Block(NamedTuple):
    """What a sweep reads of B features, for C chains."""

    number: Array
    members: Array  # (B,)
    gram: Array
    offset: Array | None
    coef: Array  # (C, B)
    small: Array
    randoms: tuple[Array, ...]


def for_sweeps(design: Design) -> Design:
    """The design in the form that sweeps read."""
    return _deal(design, Layout.of(design, False).blocks) if isinstance(design, Sparse) else design


@kernel(static=("blocks",))
def _deal(design: Sparse, blocks: int) -> SparseBlocks:
    return SparseBlocks.of(design, blocks)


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


@kernel(static=("count",), donate=("grams",), scatters=True)
def _fill_grams(design: Design, problems: Problem, grams: Array, first: Array, count: int) -> Array:
    def gram(problem: Problem, block: Array) -> Array:
        members = Layout.of(design, False).members(design)[block]
        if isinstance(design, SparseBlocks):
            inverse_scale, loadings = _standardizing(problem, members)
            table = jnp.zeros((design.shape[0], len(members)), design.dtype)
            table = design.add_block(block, table, jnp.diag(inverse_scale), problem.root_weight**2)
            products = inverse_scale[:, None] * design.correlate_block(block, table, len(members))
            return jnp.triu(products - matmul(loadings.T, loadings), 1)
        columns = problem.padded_columns(design, members)
        return jnp.triu(inner(columns, columns), 1)

    blocks = first + jnp.arange(count, dtype=jnp.int32)
    found = lax.map(lambda problem: lax.map(functools.partial(gram, problem), blocks), problems)
    return lax.dynamic_update_slice_in_dim(grams, found, first, 1)


def _standardizing(problem: Problem, members: Array) -> tuple[Array, Array]:
    """What scales these columns to unit length (B,), and their loadings (1 + kept, B) once scaled."""
    inverse_scale = divide(1.0, jnp.take(problem.scale, members, fill_value=0))
    return inverse_scale, problem.loadings[:, members] * inverse_scale


def _by_block(grams: Any, design: Design, model: Model, prior: Prior, chain: Chain, randoms: tuple) -> tuple:
    """The new residual and background, and what `_outcome` says of each block."""
    # In turns, each problem iterates only as often as it needs, with its Gram matrix in the cache.
    solve = jax.custom_batching.sequential_vmap(sweep_block) if plan_for(design).in_turns else sweep_block
    layout, problem = Layout.of(design, False), model.problem

    def draw(block: Block, products: Array, free: Array) -> tuple[Array, Array, Array, Expected]:
        mixture, (uniform, normal, split) = _mixture(model, prior, chain, block.offset), block.randoms
        new = solve(mixture, block.gram, block.coef, products + block.coef, uniform, normal, model.running)
        return _outcome(prior, chain, mixture, new, split, free)

    def visit(design: Design, problem: Problem, fits: Fits, block: Block) -> tuple[Fits, tuple]:
        (residual, background), (columns, narrow) = fits, problem.restrict(design, block.members, brief=True)
        coef, small, *_ = outcome = draw(block, narrow.correlate(columns, residual), narrow.free)
        moved = narrow.multiply(columns, jnp.stack([coef - block.coef, small - block.small]))
        return (residual - moved[0], background + moved[1]), outcome

    def visit_group(fits: Fits, group: tuple[Block, Array]) -> tuple[Fits, tuple]:
        """Of a streamed X, many blocks are read at once. In the file, their features lie side by side."""
        (blocks, following), last = group, design.shape[1] - 1
        members = blocks.members.T.ravel()
        held = problem.restrict(design, members, True, following.T.ravel().clip(max=last))
        places = jnp.arange(len(members), dtype=jnp.int32).reshape(layout.size, -1).T
        return lax.scan(functools.partial(visit, *held), fits, blocks._replace(members=places))

    def visit_sparse(fits: Fits, block: Block) -> tuple[Fits, tuple]:
        """Centring would touch every row. So the residual is a table of rows, and a part in the basis."""
        assert isinstance(design, SparseBlocks)
        (table, in_basis), (inverse_scale, loadings) = fits, _standardizing(problem, block.members)
        products = design.correlate_block(block.number, table, layout.size).T * inverse_scale
        coef, *_ = outcome = draw(block, products + matmul(in_basis, loadings), inverse_scale > 0)
        move = coef - block.coef
        table = design.add_block(block.number, table, -(move * inverse_scale).T, problem.root_weight**2)
        return (table, in_basis + inner(move, loadings)), outcome

    offsets = None if model.offset is None else layout.to_blocks(model.offset)
    numbers = jnp.arange(layout.blocks, dtype=jnp.int32)
    blocks = Block(numbers, layout.members(design), grams, offsets, chain.coef, chain.small, randoms)
    if groups := plan_for(design).shrinkage.groups:
        blocks = jax.tree.map(lambda field: field.reshape(groups, -1, *field.shape[1:]), blocks)
        each = blocks, jnp.roll(blocks.members, -1, axis=0)
        fits, outcome = lax.scan(visit_group, (chain.residual, chain.background), each)
        return fits, jax.tree.map(lambda field: lax.collapse(field, 0, 2), outcome)
    if not isinstance(design, SparseBlocks):
        return lax.scan(functools.partial(visit, design, problem), (chain.residual, chain.background), blocks)
    start = weigh(problem.root_weight, chain.residual).T, jnp.zeros_like(chain.intercepts)
    coef, small, *_ = outcome = lax.scan(visit_sparse, start, blocks)[1]
    moved, background = problem.multiply(
        design, from_blocks(jnp.stack([coef - chain.coef, small], 1), design)
    )
    return (chain.residual - moved, background), outcome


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
