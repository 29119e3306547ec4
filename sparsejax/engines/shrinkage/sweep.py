"""One sweep of C chains on one problem: every effect, and then the prior's parameters.

Two classes are a probit model, in which each row has a liability that is positive for a case (Albert and
Chib, 1993). The liabilities' scale has no meaning. Drawing σ² as usual lets the chains move along it, which
they otherwise hardly could where classes nearly separate (Liu and Wu, 1999). Results are divided by σ.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import log_ndtr, ndtri

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import hardware
from sparsejax.core.linalg import divide, inner, matmul
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage import prior as priors
from sparsejax.engines.shrinkage.prior import Parameters, Prior
from sparsejax.kernels.gibbs import Draw, Mixture, draw, sweep_block

LIABILITY_PRIOR = 0.5, 0.125  # The shape and rate of 1/σ². A signal may be up to some ten times the noise.
RUN = 32  # It divides the length of every locus.


class Model(NamedTuple):
    """What does not change from sweep to sweep."""

    problem: Problem
    offset: Array | None  # (D,) of each feature's log-odds of being in a slab.
    cases: Array | None  # (N,) true or false, for two classes.
    running: Any = None  # If it is false the draws are discarded, so a block need not iterate.


class Chain(NamedTuple):
    """C chains. Effects are (blocks, C, B), as `to_blocks` lays them out."""

    coef: Array
    in_spike: Array
    target: Array  # (C, N) y, or the liabilities.
    residual: Array  # (C, N)
    background: Array  # (C, N) X times the effects in the spike.
    intercepts: Array  # (C, 1 + kept) the target in `problem.basis`.
    parameters: Parameters


class Expected(NamedTuple):
    """Each effect's expectations given all the others, which vary far less than its draws: (blocks, C, B)."""

    coef: Array
    large: Array  # The part of that which is in the visible slabs,
    inclusion: Array  # and the probability of those.


def block_shape(design: Design) -> tuple[int, int]:
    """How many blocks there are, and how many features each has."""
    rows, features = design.shape
    if design.reach:
        return design.reach, len(design.member)  # type: ignore[attr-defined]
    # A block's Gram matrix should be small beside its columns, and those should fit in the cache.
    room = min(rows, max(128, rows // 4), hardware().packed_block // rows)
    size = min(hardware().gibbs_block, max(32, room // 16 * 16), features)
    return -(-features // size), size


def to_blocks(values: Array, design: Any, filling: float = 0) -> Array:
    """From (..., D) to (blocks, ..., B). A block's features are far apart, and so seldom correlated.

    For a block-diagonal X, a block has one feature of each locus.
    """
    if design.reach:
        return jnp.moveaxis(jnp.take(values, design.member, axis=-1, fill_value=filling), -1, 0)
    blocks, size = block_shape(design)
    widths = [(0, 0)] * (values.ndim - 1) + [(0, blocks * size - values.shape[-1])]
    values = jnp.pad(values, widths, constant_values=filling)
    return jnp.moveaxis(values.reshape(*values.shape[:-1], size, blocks), -1, 0)


def from_blocks(values: Array, design: Any) -> Array:
    values = lax.collapse(jnp.moveaxis(values, 0, -1), values.ndim - 2)
    return values[..., design.slot] if design.reach else values[..., : design.shape[1]]


def members_of(design: Design) -> Array:
    """(blocks, B) the features of each block, with D for padding."""
    return to_blocks(jnp.arange(design.shape[1], dtype=jnp.int32), design, design.shape[1])


def block_gram(design: Design, problem: Problem, members: Array) -> Array:
    """(B, B) the strict upper triangle of one block's Gram matrix."""
    columns = problem.padded_columns(design, members)
    return jnp.triu(inner(columns, columns), 1)


@kernel()
def run_grams(design: Any, problems: Problem) -> Array:
    """(P, M, RUN, loci) for a block-diagonal X: each feature's products with its run of neighbours."""

    def of_problem(problem: Problem) -> Array:
        weight = problem.root_weight.reshape(len(design.member), 1, -1)

        def gram(run: tuple[Array, Array]) -> Array:
            columns = lax.dynamic_slice_in_dim(design.transposed, run[0], RUN, 1)
            columns = columns * weight * run[1].T[..., None]
            return jax.vmap(inner, out_axes=-1)(columns, columns)

        scales = to_blocks(divide(1.0, problem.scale), design).reshape(-1, RUN, len(weight))
        return lax.collapse(lax.map(gram, (jnp.arange(0, design.reach, RUN), scales)), 0, 2)

    return lax.map(of_problem, problems)


def sweep(
    key: Array, design: Design, model: Model, grams: Array, prior: Prior, chain: Chain
) -> tuple[Chain, Expected]:
    problem, keys, dtype = model.problem, jax.random.split(key, 7), design.dtype
    within: Any = 0
    if model.cases is not None:
        chain, within = _draw_liabilities(keys[0], problem, model.cases, chain)
    uniform = jax.random.uniform(keys[1], chain.coef.shape, dtype)
    randoms = uniform, jax.random.normal(keys[2], chain.coef.shape, dtype)
    draw_effects = _draw_by_locus if design.reach else _draw_by_block
    (residual, background), (coef, in_spike, component, expected) = draw_effects(
        grams, design, model, prior, chain, randoms
    )

    odds, width, _ = chain.parameters
    counts = jnp.stack(
        [jnp.sum(component == 1 + k, axis=(0, 2), dtype=dtype) for k in range(priors.SLABS)], axis=1
    )
    factors = None if model.offset is None else jnp.exp(model.offset) * problem.free
    odds = priors.draw_odds(keys[3], prior, odds, counts, factors)
    spike = in_spike.sum(axis=(0, 2), dtype=dtype), jnp.sum(in_spike * coef**2, axis=(0, 2))
    parameters = chain.parameters._replace(odds=odds, width=priors.draw_width(keys[4], prior, width, *spike))
    stretch = priors.draw_stretch(keys[5], prior, parameters, background, residual)[:, None]
    residual += (1 - stretch) * background
    least = priors.noise_floor(width)
    narrowest = 1e-4 * least / (prior.features * prior.samples)
    width = jnp.maximum(parameters.width * stretch[:, 0] ** 2, narrowest)
    drawn = _draw_noise(keys[6], model, problem.samples * jnp.sum(residual**2, axis=1) + within)
    parameters = Parameters(odds, width, jnp.maximum(drawn, least))
    coef = jnp.where(in_spike, stretch * coef, coef)
    new = Chain(coef, in_spike, chain.target, residual, stretch * background, chain.intercepts, parameters)
    return new, expected


def _draw_by_block(
    grams: Any, design: Design, model: Model, prior: Prior, chain: Chain, randoms: tuple
) -> tuple:
    """The new residual and background, and what `_outcome` says of each block."""
    # In turns, each problem iterates only as often as it needs, with its Gram matrix in the cache.
    solve = jax.custom_batching.sequential_vmap(sweep_block) if hardware().problems_in_turns else sweep_block

    def visit(fits: tuple[Array, Array], block: tuple) -> tuple[tuple[Array, Array], tuple]:
        (residual, background), (members, gram, offset, old, was_in_spike, uniform, normal) = fits, block
        columns, narrow = model.problem.restrict(design, members, brief=True)
        mixture = prior.mixture(chain.parameters, offset)
        estimate = narrow.correlate(columns, residual) + old
        new = solve(mixture, gram, old, estimate, uniform, normal, model.running)
        coef, in_spike, *_ = outcome = _outcome(new, mixture, prior.visible(chain.parameters), narrow.free)
        moved = narrow.multiply(columns, jnp.stack([coef - old, coef * in_spike - old * was_in_spike]))
        return (residual - moved[0], background + moved[1]), outcome

    offsets = None if model.offset is None else to_blocks(model.offset, design)
    blocks = members_of(design), grams, offsets, chain.coef, chain.in_spike, *randoms
    return lax.scan(visit, (chain.residual, chain.background), blocks)


def _draw_by_locus(
    grams: Array, design: Any, model: Model, prior: Prior, chain: Chain, randoms: tuple
) -> tuple:
    """The same for a block-diagonal X. Loci share no rows, so all go side by side, a feature at a time.

    Within a short run of features, their estimates are updated in place of the residual.
    """
    problem, loci, visible = model.problem, len(design.member), prior.visible(chain.parameters)
    weight = problem.root_weight.reshape(loci, 1, -1)

    def visit(moves: Array, feature: tuple) -> tuple[Array, tuple]:
        place, estimate, products, scale, offset, old, uniform, normal = feature
        mixture = prior.mixture(chain.parameters, offset)
        estimate += old + sum(moves[k] * products[k] for k in range(RUN))  # `jnp.sum` is ten times slower.
        new = draw(mixture, estimate, uniform, normal)
        return moves.at[place].set(old - new.coef), _outcome(new, mixture, visible, scale > 0)

    def visit_run(fits: Array, run: tuple) -> tuple[Array, tuple]:
        first, (was_in_spike, gram, scale, offset, old, *randoms) = run
        columns = lax.dynamic_slice_in_dim(design.transposed, first, RUN, 1)
        estimates = jax.vmap(inner, out_axes=-1)(columns, fits[:, : old.shape[1]] * weight) * scale[:, None]
        features = jnp.arange(RUN), estimates, gram, scale, offset, old, *randoms
        moves, outcome = lax.scan(visit, jnp.zeros_like(old), features)
        in_background = outcome[0] * outcome[1] - old * was_in_spike
        moves = jnp.concatenate([moves, in_background], axis=1) * scale[:, None]
        return fits + weight * matmul(moves.T, columns), outcome

    offsets = None if model.offset is None else to_blocks(model.offset, design)
    features = chain.in_spike, grams, to_blocks(divide(1.0, problem.scale), design), offsets, chain.coef
    runs = jax.tree.map(lambda field: field.reshape(-1, RUN, *field.shape[1:]), (*features, *randoms))
    fits = jnp.concatenate([chain.residual, chain.background]).reshape(-1, loci, weight.shape[-1])
    fits, outcome = lax.scan(visit_run, fits.swapaxes(0, 1), (jnp.arange(0, design.reach, RUN), runs))
    outcome = jax.tree.map(lambda field: lax.collapse(field, 0, 2), outcome)
    return jnp.split(lax.collapse(fits.swapaxes(0, 1), 1), 2), outcome


def _outcome(
    new: Draw, mixture: Mixture, visible: Array, free: Array
) -> tuple[Array, Array, Array, Expected]:
    """The effects, whether each is in the spike, its component, and its expectations."""
    weights = mixture.weights(new.estimate)
    weights *= free / weights.sum(axis=0)
    means = weights * mixture.shrinkage * new.estimate
    expected = Expected(
        means.sum(axis=0), jnp.sum(means * visible, axis=0), jnp.sum(weights * visible, axis=0)
    )
    return new.coef * free, (new.component == 0) & free, new.component * free, expected


def _draw_noise(key: Array, model: Model, squares: Array) -> Array:
    """For a y of numbers σ has a flat prior. Under 1/σ², the posterior would be improper for D > N."""
    problem = model.problem
    degrees = problem.samples - jnp.sum(jnp.diag(problem.mixing) != 0)
    shape, rate = (-0.5, 0) if model.cases is None else LIABILITY_PRIOR
    gamma = jax.random.gamma(key, jnp.maximum(degrees / 2 + shape, 1), squares.shape, squares.dtype)
    return (rate + squares / 2) / gamma


def _draw_liabilities(key: Array, problem: Problem, cases: Array, chain: Chain) -> tuple[Chain, Array]:
    """Also their sum of squares within rows. Intercepts come first, as the effects' draws omit them."""
    first, second = jax.random.split(key)
    dtype, sd = chain.residual.dtype, jnp.sqrt(chain.parameters.noise)[:, None]
    normal = jax.random.normal(first, chain.intercepts.shape, dtype)
    intercepts = chain.intercepts + sd / jnp.sqrt(problem.samples) * normal
    fitted = chain.target - chain.residual
    linear = (fitted + matmul(intercepts, problem.basis)) * divide(1.0, problem.root_weight)

    # On the side of 0 that its class says, by the inverse of the distribution function.
    side = jnp.where(cases, 1, -1).astype(dtype)
    margin = jnp.clip(side * linear / sd, -10, 10)
    uniform = jax.random.uniform(second, linear.shape, dtype, 1e-7, 1 - 1e-7)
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
    return chain._replace(target=fitted + residual, residual=residual, intercepts=intercepts + moved), within
