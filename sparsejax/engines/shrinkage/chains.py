"""Running C chains on each of P problems, an epoch at a time, until their predictions agree.

At first the spike and the ladder follow the noise down, as large effects are found. Once the noise has
stopped falling the ladder is fixed, a few more epochs warm up, and the rest count.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import block_width, drive, next_lanes, over_problems, put, select, take
from sparsejax.core.linalg import divide, inner
from sparsejax.core.problem import Problem
from sparsejax.data.tables import is_traced
from sparsejax.engines.shrinkage import sweep as sweeps
from sparsejax.engines.shrinkage.prior import SLABS, Parameters, Prior
from sparsejax.engines.shrinkage.sweep import Chain, Expected, Model, from_blocks

EPOCH = 10  # Sweeps.
WARM_UP, MOST_SETTLING = 3, 30  # Epochs.
FEWEST_DRAWS, ENOUGH_DRAWS, MOST_DRAWS = 80, 4000, 20_000  # For each chain.
TOLERABLE = 0.015  # Chains that disagree by more go on beyond ENOUGH_DRAWS.
# Chains agree once the Monte Carlo variance of a prediction is this share of the noise variance. Where sweeps
# are cheap, which is below so many entries of X, they go on to a tenth of it.
AGREEMENT, SMALL_DESIGN = 1e-3, 2**18
KEPT_DRAWS, KEPT_SHARES = 8, 500  # For each chain: of all effects, and of the explained share.
ENTRIES_PER_CALL = 2**28  # Of X, whose Gram matrices are found before Ctrl-C is heard.


class Sums(NamedTuple):
    """Over the sweeps that count, for each chain. For two classes they are in units of σ."""

    expected: Expected
    residual: Array
    intercepts: Array
    noise: Array
    width: Array
    background: Array  # Its share of the variance.
    explained: Array


class Chains(NamedTuple):
    """Each field has a leading axis P."""

    chain: Chain
    prior: Prior
    sums: Sums
    draws: Array  # (KEPT_DRAWS, C, D) the last of recent epochs,
    draw_intercepts: Array  # with their intercepts.
    shares: Array  # (KEPT_SHARES, C) the explained share in recent sweeps.
    epochs: Array  # That have been run,
    first: Array  # and the first that counts. Until the noise settles, it moves ahead.
    counted: Array  # Sweeps.
    disagreement: Array  # The Monte Carlo variance of a prediction, over the noise variance.
    progress: Array  # The share of its sweeps that it has made, as far as can be foreseen.
    finished: Array


def run_chains(design: Design, models: Model, key: Array, count: int, draws: int, same_rows: bool) -> Chains:
    """`count` chains for each problem, of so many `draws`; or with 0, of as many as they need."""
    find_grams = sweeps.run_grams if design.reach else _block_grams
    grams = find_grams(design, take(models.problem, slice(1)) if same_rows else models.problem)
    problems, large = len(models.problem.valid), design.entries >= hardware().cached_entries

    def advance(chains: Chains) -> Chains:
        width = problems
        if large and not is_traced(chains):
            width = block_width(chains.finished, problems)
        return _epoch(design, models, grams, key, draws, chains, width)

    return drive(advance, _init(design, models, count), progress=lambda chains: chains.progress)


def _block_grams(design: Design, problems: Problem) -> Array:
    """(P, blocks, B, B)."""
    blocks, size = sweeps.block_shape(design)
    at_once = min(blocks, max(1, ENTRIES_PER_CALL // (size * design.shape[0])))
    grams = _zeros(problems.samples, (len(problems.valid), blocks, size, size))
    for first in range(0, blocks, at_once):
        grams = wait(_fill_grams(design, problems, grams, np.int32(min(first, blocks - at_once)), at_once))
    return grams


@kernel(static=("shape",))
def _zeros(like: Array, shape: tuple[int, ...]) -> Array:
    """On the devices that hold `like`."""
    return jnp.broadcast_to(0 * like[0], shape)


@kernel(static=("count",), donate=("grams",))
def _fill_grams(design: Design, problems: Problem, grams: Array, first: Array, count: int) -> Array:
    members = lax.dynamic_slice_in_dim(sweeps.members_of(design), first, count)
    found = lax.map(
        lambda problem: lax.map(functools.partial(sweeps.block_gram, design, problem), members), problems
    )
    return lax.dynamic_update_slice_in_dim(grams, found, first, 1)


@kernel(static=("count",))
def _init(design: Design, models: Model, count: int) -> Chains:
    def init(model: Model) -> Chains:
        problem, (blocks, size) = model.problem, sweeps.block_shape(design)
        zeros, one = functools.partial(jnp.zeros, dtype=design.dtype), jnp.ones((), design.dtype)
        factors = problem.free * (one if model.offset is None else jnp.exp(model.offset))
        features = jnp.maximum(problem.free.sum(dtype=design.dtype), 1)
        prior = Prior(zeros(SLABS), problem.samples, features, jnp.maximum(factors.sum(), 1e-20))
        prior = prior.at_noise(one)
        # Chains start apart, so that their agreement means something.
        apart = jnp.geomspace(0.5, 2, count, dtype=design.dtype)
        odds = apart[:, None] * jnp.minimum(0.03 / prior.slabs, 0.2 * features) / prior.exposure
        target = jnp.tile(problem.target * (model.cases is None), (count, 1))
        intercepts = zeros((count, len(problem.basis)))
        if model.cases is not None:
            share = jnp.clip(inner(model.cases.astype(design.dtype), problem.root_weight**2), 1e-5, 1 - 1e-5)
            intercepts += jax.scipy.special.ndtri(share) * inner(problem.basis, problem.root_weight)
        coef, scalars = zeros((blocks, count, size)), zeros(count)
        parameters = Parameters(odds, 0.2 * apart / features, scalars + 1)
        empty = ~problem.valid | (problem.target_scale == 0)
        return Chains(
            chain=Chain(coef, coef > 0, target, target, 0 * target, intercepts, parameters),
            prior=prior,
            sums=Sums(Expected(coef, coef, coef), 0 * target, 0 * intercepts, *[scalars] * 4),
            draws=zeros((KEPT_DRAWS, count, design.shape[1])),
            draw_intercepts=zeros((KEPT_DRAWS, *intercepts.shape)),
            shares=zeros((KEPT_SHARES, count)),
            epochs=jnp.int32(0),
            first=jnp.int32(1 + WARM_UP),
            counted=jnp.int32(0),
            disagreement=0 * one,
            progress=empty * one,
            finished=empty,
        )

    return jax.vmap(init)(models)


@kernel(static=("width",), donate=("chains",))
def _epoch(
    design: Design, models: Model, grams: Array, key: Array, draws: Array, chains: Chains, width: int
) -> Chains:
    """Of `width` problems, among which are all the unfinished ones."""
    # Those are at the same epoch. They share random numbers, and so do not depend on each other.
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), chains.epochs.max())

    def one(model: Model, old: Chains, own: Array = grams[0]) -> Chains:
        model = model._replace(running=~old.finished)
        new = lax.fori_loop(
            0, EPOCH, lambda i, new: _sweep(jax.random.fold_in(key, i), design, model, own, draws, new), old
        )
        return select(old.finished, old, _end_epoch(design, model, draws, old, new))

    each = models, chains, *[grams] * (len(grams) > 1)
    if width == len(chains.epochs):
        return over_problems(one)(*each)
    index = next_lanes(chains.finished, width)
    return put(chains, index, over_problems(one)(*take(each, index)))


def _sweep(key: Array, design: Design, model: Model, grams: Array, draws: Array, chains: Chains) -> Chains:
    chain, expected = sweeps.sweep(key, design, model, grams, chains.prior, chains.chain)
    _, width, noise = chain.parameters
    # While the noise is falling, a free spike would soak up the effects that have yet to be found.
    settling = chains.epochs + WARM_UP < chains.first
    width = jnp.where(settling, jnp.minimum(width, noise / chains.prior.features), width)
    chain = chain._replace(parameters=chain.parameters._replace(width=width))

    unit, before = _unit(model, chain), _unit(model, chains.chain)
    signal = jnp.sum((chain.target - chain.residual) ** 2, axis=1)
    explained = signal / (signal + noise)
    sums = Sums(
        Expected(expected.coef / before, expected.large / before, expected.inclusion),
        chain.residual / unit,
        chain.intercepts / unit,
        noise / unit[:, 0] ** 2,
        width / noise,
        jnp.sum(chain.background**2, axis=1) / (signal + noise),
        explained,
    )
    counts = (chains.epochs >= chains.first) & ((draws == 0) | (chains.counted < draws))
    return chains._replace(
        chain=chain,
        sums=jax.tree.map(lambda total, term: total + counts * term, chains.sums, sums),
        shares=jnp.where(
            counts & (jnp.arange(KEPT_SHARES) == chains.counted % KEPT_SHARES)[:, None],
            explained,
            chains.shares,
        ),
        counted=chains.counted + counts,
    )


def _unit(model: Model, chain: Chain) -> Array:
    """(C, 1)."""
    noise = chain.parameters.noise[:, None]
    return jnp.ones_like(noise) if model.cases is None else jnp.sqrt(noise)


def _end_epoch(design: Design, model: Model, draws: Array, old: Chains, new: Chains) -> Chains:
    """One pass over X clears the residual's rounding errors, and finds each chain's predictions."""
    chain, problem, count = new.chain, model.problem, new.counted
    stacked = jnp.stack([chain.coef, chain.coef * chain.in_spike, new.sums.expected.coef], axis=1)
    coef = from_blocks(stacked, design)
    fitted, background, sums = problem.multiply(design, coef)
    chain = chain._replace(residual=chain.target - fitted, background=background)
    between = jnp.sum(jnp.var(sums, axis=0, ddof=1)) / len(sums)
    disagreement = divide(between, count * new.sums.noise.mean())
    of_linear = disagreement
    if model.cases is not None:  # The surer the classes, the less a liability's error moves a probability.
        disagreement *= (1 - divide(new.sums.explained.mean(), count)) ** 2

    noise, before = (jnp.log(each.parameters.noise).mean() for each in (chain, old.chain))
    settling = old.epochs + WARM_UP < old.first
    falling = settling & (noise < before - 0.3) & (old.epochs < MOST_SETTLING) & (model.cases is None)
    prior = select(settling, old.prior.at_noise(jnp.exp(noise)), old.prior)

    # Where sweeps are cheap, they go on until the coefficients agree as well as the probabilities.
    cheap = design.entries <= SMALL_DESIGN and not design.reach
    excess = (10 * of_linear if cheap else disagreement) / AGREEMENT
    needed = jnp.clip(count * excess, FEWEST_DRAWS, ENOUGH_DRAWS)
    needed = jnp.where(draws > 0, draws, jnp.clip(count * disagreement / TOLERABLE, needed, MOST_DRAWS))
    done = jnp.where(count >= needed, 1, EPOCH * (old.epochs + 1) / (EPOCH * (old.first + 1) + needed))
    slot, unit = jnp.maximum(old.epochs - old.first, 0) % KEPT_DRAWS, _unit(model, chain)
    kept = put((old.draws, old.draw_intercepts), slot, (coef[0] / unit, chain.intercepts / unit))
    return new._replace(
        chain=chain,
        prior=prior,
        draws=kept[0],
        draw_intercepts=kept[1],
        epochs=old.epochs + 1,
        first=old.first + falling,
        disagreement=disagreement,
        progress=done.astype(disagreement.dtype),
        finished=count >= needed,
    )
