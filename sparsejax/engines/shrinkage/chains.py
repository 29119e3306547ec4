"""Running C chains on each of P problems, an epoch at a time, until their predictions agree.

At first the slabs' variances are rescaled as large effects are found and the noise variance falls. Once it
has settled they are fixed, a few more epochs warm up, and the rest count. Chains that start alike may agree
before any has converged. So if they share a trend, their draws are discarded and twice as many are taken.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, rehearsing
from sparsejax.core.lanes import block_width, drive, next_lanes, over_problems, put, select, take
from sparsejax.core.linalg import divide, inner
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.engines.shrinkage import collapsed, probit, single_site
from sparsejax.engines.shrinkage.annotations import Enrichment
from sparsejax.engines.shrinkage.prior import SLABS, WIDEST, Parameters, Prior, noise_floor
from sparsejax.engines.shrinkage.state import Chain, Expected, Layout, Model, from_blocks
from sparsejax.engines.shrinkage.sweep import sweep, unit_of

EPOCH = 10  # Sweeps.
WARM_UP, MOST_SETTLING = 3, 30  # Epochs.
FEWEST_DRAWS, ENOUGH_DRAWS, MOST_DRAWS = 80, 4000, 20_000  # For each chain.
# The Monte Carlo variance of a prediction, as a share of the noise variance. Chains stop below the first
# value, and go on beyond ENOUGH_DRAWS only if they are above the second.
AGREEMENT, TOLERABLE = 1e-3, 0.015
DRIFT = 10.0  # Chains drift if their common trend has this many times the variance that chance would give it.
SLOW_MIXING = 1000  # If chains would need more draws than this, the collapsed sampler is faster.
STUCK = (
    500  # If they would need more than this, collapsed chains let their large effects jump between columns.
)
KEPT_DRAWS, KEPT_SHARES = 8, 500  # Draws stored for each chain: of all effects, and of the explained share.


class Sums(NamedTuple):
    """Over the sweeps that count, for each chain. For two classes they are in units of σ."""

    expected: Expected
    residual: Array
    intercepts: Array
    noise: Array
    width: Array
    background: Array  # Its share of the variance.
    explained: Array
    rounding: Array  # How far rounding error moved the RSS, in units of σ²/N.
    enrichment: Array | None  # θ.


class History(NamedTuple):
    """Sums (N,) over the epochs that count, of a mean over the chains."""

    sums: Array  # Of the running sum of predictions. Summing twice gives their linear trend.
    moves: Array  # Of the squared change in a prediction over an epoch.


class Chains(NamedTuple):
    """Each field has a leading axis P."""

    chain: Chain
    prior: Prior
    sums: Sums
    history: History
    draws: Array  # (KEPT_DRAWS, C, D) the last draw of each recent epoch,
    draw_intercepts: Array  # with their intercepts.
    shares: Array  # (KEPT_SHARES, C) the explained share in recent sweeps.
    epochs: Array  # How many have been run.
    first: Array  # The first epoch that counts. It is put off until the noise settles.
    counted: Array  # The sweeps that count so far,
    fewest: Array  # and the fewest that will do.
    disagreement: Array  # The Monte Carlo variance of a prediction, over the noise variance.
    mixes_slowly: Array  # Whether the chains have not mixed, or would need over SLOW_MIXING draws.
    may_move: Array  # Whether they have ever looked stuck.
    progress: Array  # The sweeps made, as a share of the estimated number needed.
    finished: Array


def run_chains(
    design: Design, models: Model, key: Array, count: int, draws: int, same_rows: bool, starts: Any
) -> Chains:
    """`count` chains for each problem, of so many `draws`; or with 0, of as many as they need.

    They start from the plain effects `starts` (P, D) of a least-squares fit, or if that is None from nothing.
    """
    problems, plan = len(models.problem.valid), plan_for(design, models, key)
    design = design if plan.shrinkage.collapse == "always" else single_site.for_sweeps(design)

    def run(is_collapsed: bool, proceed: Callable[[Chains], bool] | None = None) -> Chains:
        prepare = collapsed.rotate if is_collapsed else single_site.find_grams
        prepared = prepare(design, take(models.problem, slice(1)) if same_rows else models.problem)

        def advance(chains: Chains) -> Chains:
            width = block_width(chains.finished, problems) if plan.is_large else problems
            return _epoch(design, models, prepared, key, draws, chains, width)

        chains = _init(design, models, starts, count, Layout.of(design, is_collapsed))
        if is_collapsed and starts is not None and models.cases is None:
            chains = _from_ridge_if_better(design, models, prepared, chains)
        return drive(advance, chains, proceed, progress=lambda chains: chains.progress)

    if plan.shrinkage.collapse != "if slow" or rehearsing():
        return run(plan.shrinkage.collapse == "always")

    def any_slow(chains: Chains) -> bool:
        return bool(np.asarray(chains.mixes_slowly).any())

    chains = run(False, lambda chains: not (np.asarray(chains.finished).all() or any_slow(chains)))
    return run(True) if any_slow(chains) else chains


@kernel(static=("count", "layout"))
def _init(design: Design, models: Model, starts: Array | None, count: int, layout: Layout) -> Chains:
    def init(model: Model, start: Array | None) -> Chains:
        problem, samples = model.problem, model.problem.samples
        zeros, one = functools.partial(jnp.zeros, dtype=design.dtype), jnp.ones((), design.dtype)
        start, fitted = (0 * problem.scale, 0) if start is None else (start, problem.multiply(design, start))
        target, intercepts = problem.target, zeros((count, len(problem.basis)))
        residual = target - fitted
        noise = jnp.where(start.any(), jnp.maximum(jnp.sum(residual**2), noise_floor(one)), 1)
        if model.cases is not None:
            share = jnp.clip(inner(model.cases.astype(design.dtype), problem.root_weight**2), 1e-7, 1 - 1e-7)
            level = jax.scipy.special.ndtri(share)
            intercepts += level * inner(problem.basis, problem.root_weight)
            samples *= (information := probit.information(level))
            # Least squares on the 0s and 1s is the probit's first Newton step, up to this scale.
            start, residual, noise = start / information**0.5, 0 * target, one
            target = 0 * target + fitted / information**0.5
        factors = problem.free * (one if model.offset is None else jnp.exp(model.offset))
        features = jnp.maximum(problem.free.sum(dtype=design.dtype), 1)
        slabs = jnp.full(SLABS, jnp.maximum(WIDEST, jnp.max(start**2) / 2))
        prior = Prior(slabs, samples, features, jnp.maximum(factors.sum(), 1e-20)).at_noise(noise)
        # Chains start apart, so that their agreement means something.
        apart = jnp.geomspace(0.5, 2, count, dtype=design.dtype)
        odds = apart[:, None] * jnp.minimum(0.03 * noise / prior.slabs, 0.2 * features) / prior.exposure
        parameters = Parameters(odds, 0.2 * apart * noise / features, jnp.full(count, noise))
        coef, target, residual = (jnp.tile(each, (count, 1)) for each in (start, target, residual))
        coef = layout.to_blocks(coef)
        nothing, scalars, component = 0 * coef, zeros(count), (SLABS * (coef != 0)).astype(jnp.int8)
        empty = ~problem.valid | (problem.target_scale == 0)
        learnt = None if model.annotations is None else Enrichment.start(count, model.annotations)
        others: Any = *[scalars] * 5, learnt and learnt.effects
        chain = Chain(coef, nothing, component, target, residual, 0 * target, intercepts, parameters, learnt)
        return Chains(
            chain=chain,
            prior=prior,
            sums=Sums(Expected(nothing, nothing, nothing), 0 * target, 0 * intercepts, *others),
            history=History(0 * problem.target, 0 * problem.target),
            draws=zeros((KEPT_DRAWS, count, design.shape[1])),
            draw_intercepts=zeros((KEPT_DRAWS, *intercepts.shape)),
            shares=zeros((KEPT_SHARES, count)),
            epochs=jnp.int32(0),
            first=jnp.int32(1 + WARM_UP),
            counted=jnp.int32(0),
            fewest=jnp.int32(FEWEST_DRAWS),
            disagreement=0 * one,
            mixes_slowly=jnp.bool_(False),
            may_move=jnp.bool_(False),
            progress=empty * one,
            finished=empty,
        )

    return jax.vmap(init)(models, starts)


@kernel(donate=("chains",))
def _from_ridge_if_better(
    design: Design, models: Model, rotated: collapsed.Rotated, chains: Chains
) -> Chains:
    """Start from a ridge fit where its evidence beats the sparse start's.

    Among collinear columns, chains that start from a few huge effects never find the dense explanation.
    """

    def choose(problem: Problem, own: collapsed.Rotated, prior: Prior, chain: Chain) -> Chain:
        width, noise, evidence = collapsed.best_ridge(design, problem, own, prior)
        size, rss = jnp.count_nonzero(chain.coef[:, 0]).astype(noise.dtype), chain.parameters.noise[0]
        occam_penalty = jnp.log(prior.samples) / 2 + jnp.log(prior.features / jnp.maximum(size, 1)) + 1
        of_sparse = -(prior.samples - 1 - size) / 2 * jnp.log(rss) - size * occam_penalty
        ones, nothing = jnp.ones_like(chain.parameters.noise), 0 * chain.coef
        parameters = chain.parameters._replace(width=width * ones, noise=noise * ones)
        dense = chain._replace(
            coef=nothing, component=0 * chain.component, residual=chain.target, parameters=parameters
        )
        return select((size > 0) & (evidence > of_sparse), dense, chain)

    is_shared = len(rotated.values) == 1
    choose_all = jax.vmap(choose, (0, None if is_shared else 0, 0, 0))
    own = take(rotated, 0) if is_shared else rotated
    return chains._replace(chain=choose_all(models.problem, own, chains.prior, chains.chain))


@kernel(static=("width",), donate=("chains",))
def _epoch(
    design: Design, models: Model, prepared: Any, key: Array, draws: Array, chains: Chains, width: int
) -> Chains:
    """An epoch of `width` problems, including all unfinished ones. They may share what was `prepared`."""
    # All use the same random numbers for an epoch, so a problem's draws do not depend on its batch.
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), chains.epochs.max())
    common = take(prepared, 0)

    def one(model: Model, old: Chains, own: Any = common) -> Chains:
        model = model._replace(running=~old.finished, may_move=old.may_move)
        new = lax.fori_loop(
            0, EPOCH, lambda i, new: _sweep(jax.random.fold_in(key, i), design, model, own, draws, new), old
        )
        return select(
            old.finished, old, _end_epoch(design, model, draws, old, new, isinstance(own, collapsed.Rotated))
        )

    each = models, chains, *[prepared] * (len(jax.tree.leaves(prepared)[0]) > 1)
    if width == len(chains.epochs):
        return over_problems(one)(*each)
    index = next_lanes(chains.finished, width)
    return put(chains, index, over_problems(one)(*take(each, index)))


def _sweep(key: Array, design: Design, model: Model, prepared: Any, draws: Array, chains: Chains) -> Chains:
    warming = chains.epochs < chains.first
    chain, expected, rounding = sweep(key, design, model, prepared, chains.prior, chains.chain, warming)
    _, width, noise = chain.parameters
    if not isinstance(prepared, collapsed.Rotated):
        # Cap the spike's width at first, or it would absorb large effects that single-site draws could not
        # move back to a slab.
        settling = (chains.epochs + WARM_UP < chains.first) & (chains.fewest == FEWEST_DRAWS)
        width = jnp.where(settling, jnp.minimum(width, noise / chains.prior.features), width)
        chain = chain._replace(parameters=chain.parameters._replace(width=width))

    unit, signal = unit_of(model, chain), jnp.sum((chain.target - chain.residual) ** 2, axis=1)
    explained = signal / (signal + noise)
    sums = Sums(
        expected=expected,
        residual=chain.residual / unit,
        intercepts=chain.intercepts / unit,
        noise=noise / unit[:, 0] ** 2,
        width=width / noise,
        background=jnp.sum(chain.background**2, axis=1) / (signal + noise),
        explained=explained,
        rounding=rounding,
        enrichment=chain.enrichment and chain.enrichment.effects,
    )
    counts = ~warming & ((draws == 0) | (chains.counted < draws))
    is_slot = jnp.arange(KEPT_SHARES) == chains.counted % KEPT_SHARES
    return chains._replace(
        chain=chain,
        sums=jax.tree.map(lambda total, term: total + counts * term, chains.sums, sums),
        shares=jnp.where(counts & is_slot[:, None], explained, chains.shares),
        counted=chains.counted + counts,
    )


def _end_epoch(
    design: Design, model: Model, draws: Array, old: Chains, new: Chains, is_collapsed: bool
) -> Chains:
    """One pass over X clears the residual's rounding errors, and finds each chain's predictions."""
    chain, count, unit = new.chain, new.counted, unit_of(model, new.chain)
    coef = from_blocks(jnp.stack([chain.coef, chain.small, new.sums.expected.coef], axis=1), design)
    fitted, background, sums = model.problem.multiply(design, coef)
    move = fitted / unit - (old.chain.target - old.chain.residual) / unit_of(model, old.chain)
    history = History(
        old.history.sums + sums.mean(axis=0), old.history.moves + (count > 0) * jnp.mean(move**2, axis=0)
    )
    new = new._replace(
        chain=chain._replace(residual=chain.target - fitted, background=background), history=history
    )
    disagreement, drift, unmixed = _errors(model, new, sums)

    excess = jnp.maximum(disagreement / AGREEMENT, unmixed)
    needed = jnp.clip(count * excess, old.fewest, jnp.maximum(ENOUGH_DRAWS, old.fewest))
    needed = jnp.where(draws > 0, draws, jnp.clip(count * disagreement / TOLERABLE, needed, MOST_DRAWS))
    again = (count >= needed) & (drift > AGREEMENT) & (draws == 0) & (2 * count <= MOST_DRAWS)
    is_stuck = is_collapsed & ~old.may_move & (count >= FEWEST_DRAWS) & (count * excess > STUCK)
    fewest, again = jnp.where(again, 2 * count, old.fewest), again | (is_stuck & (draws == 0))
    finished = (count >= needed) & ~again

    settling = old.epochs + WARM_UP < old.first
    falling = settling & _is_falling(old.prior, old.chain.parameters, chain.parameters)
    falling &= (old.epochs < MOST_SETTLING) & (model.cases is None)
    noise = jnp.exp(jnp.log(chain.parameters.noise).mean())
    slot = jnp.maximum(old.epochs - old.first, 0) % KEPT_DRAWS
    kept = put((old.draws, old.draw_intercepts), slot, (coef[0] / unit, chain.intercepts / unit))
    totals = jax.tree.map(lambda total: total * ~again, (new.sums, history, count))
    done = EPOCH * (old.epochs + 1) / (EPOCH * (old.first + 1) + needed)
    return new._replace(
        prior=select(settling | again, old.prior.at_noise(noise), old.prior),
        sums=totals[0],
        history=totals[1],
        counted=totals[2],
        draws=kept[0],
        draw_intercepts=kept[1],
        epochs=old.epochs + 1,
        first=jnp.where(again, old.epochs + 1 + WARM_UP, old.first + falling),
        fewest=fewest,
        may_move=old.may_move | is_stuck,
        disagreement=jnp.maximum(disagreement, drift),
        mixes_slowly=(count >= FEWEST_DRAWS) & (draws == 0) & ((needed > SLOW_MIXING) | (unmixed > 1)),
        progress=jnp.where(finished, 1, done).astype(disagreement.dtype),
        finished=finished,
    )


def _is_falling(prior: Prior, before: Parameters, after: Parameters) -> Array:
    """Whether large effects are still being found, as shown by a fall in σ² or in σ² + Dτ²."""

    def levels(parameters: Parameters) -> Array:
        _, width, noise = parameters
        return jnp.log(jnp.stack([noise, noise + width * prior.features])).mean(axis=1)

    return jnp.any(levels(after) < levels(before) - 0.3)


def _errors(model: Model, chains: Chains, sums: Array) -> tuple[Array, Array, Array]:
    """Three measures of error, from each chain's `sums` (C, N) of predictions.

    The first is the Monte Carlo variance of a prediction. The second is the square of how far the chains have
    drifted together, or 0 if chance could explain that. Both are over σ². The third is above 1 if the chains
    differ or have drifted by more than they move in an epoch, which shows that they have not mixed.
    """
    count, weights = chains.counted.astype(sums.dtype), jnp.ones((), sums.dtype)
    if model.cases is not None:
        # The more certain a row's class, the less an error in its liability changes its probability.
        weights = probit.information(probit.linear_predictor(model.problem, chains.chain)).mean(axis=0)
        # A prediction for a new row divides the liability by its standard deviation, which shrinks the error.
        weights *= 1 - divide(chains.sums.explained.mean(), count)
    epochs, noise = jnp.ceil(count / EPOCH), divide(chains.sums.noise.mean(), count)
    between = divide(jnp.sum(weights * jnp.var(sums, axis=0, ddof=1)), count**2)
    within = divide(jnp.sum(weights * chains.history.moves), 2 * epochs) + noise_floor(noise)

    # The straight line through the epochs' mean predictions rises by this much. By chance alone, that has 12
    # times the variance of their mean.
    rise = divide(12 * ((epochs + 1) / 2 * sums.mean(axis=0) - chains.history.sums), count * epochs)
    drift, variance = jnp.sum(weights * rise**2) * (count == epochs * EPOCH), between / len(sums)
    is_real = (drift > DRIFT * 12 * variance) & (drift > within)
    return divide(variance, noise), divide(drift, noise) * is_real, (between + drift) / within
