"""Good subsets of every size, as starting points for mean-field lanes.

With each switch fully on or off, the free energy is that of least squares plus a price for each feature.
Mean-field updates cannot swap a feature for a correlated, better one, because each is judged with the
others held still. A floating search can: it adds the best feature, and removes one whenever that leaves the
best subset yet seen of its size.

Each move costs a pass over X. If X is huge, moves are planned among a pool of the best candidates, and one
pass serves as many of them as the search over all columns agrees with.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import crew_size, drive, put, select, stage, take
from sparsejax.core.linalg import inner
from sparsejax.core.mean_field import Model
from sparsejax.core.subset import Move, Subset, aim, apply, empty_subset, move

CAPACITY = 128  # Larger models grow from the largest start.
MOVES_PER_BLOCK = 16
PATIENCE = 8
STRAGGLERS = 4  # The last few searches of a large batch go on without the rest.
POOL = 512
VECTORS_PER_PASS = 64
HUGE_DESIGN = 2**26  # Entries. On a smaller X, planning saves less time than it takes to compile.


class Starts(NamedTuple):
    """The best subset found of each size from 0 to K."""

    energy: Array  # (K + 1,) the free energy at γ = 0; infinite for sizes not reached.
    rss: Array  # (K + 1,)
    members: Array  # (K + 1, K)
    coef: Array  # (K + 1, K)

    def best_size(self, gamma: Array) -> Array:
        """The size of the best subset at prior log-odds `gamma`."""
        return jnp.argmin(self.energy - gamma * jnp.arange(len(self.energy)))

    def effects(self, size: Array, features: int) -> Array:
        """(D,) the least-squares coefficients of the subset of that size."""
        return jnp.zeros(features, self.coef.dtype).at[self.members[size]].set(self.coef[size])


class _Search(NamedTuple):
    subset: Subset
    starts: Starts
    moves: Array
    finished: Array


def find_starts(design: Design, models: Model, gamma: Array, size_limit: Array) -> Starts:
    """Search each of P models, whose `prior` is the offset alone, for subsets that pay at `gamma` (P,)."""
    problems, arguments = len(gamma), (design, models, gamma, size_limit)
    depth = min(MOVES_PER_BLOCK, VECTORS_PER_PASS // problems)
    planning = on_cpu() and design.entries >= HUGE_DESIGN and design.shape[1] >= 4 * POOL and depth >= 4
    crews = [problems, STRAGGLERS] if on_cpu() and problems >= 4 * STRAGGLERS else [problems]

    def advance(searches: _Search) -> _Search:
        if planning:
            return _advance_by_plan(depth, *arguments, searches)
        return _advance(crew_size(searches.finished, crews), *arguments, searches)

    with stage(0, 0):
        return drive(advance, _init(design, models)).starts


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0))
def _init(design: Design, model: Model) -> _Search:
    capacity = min(CAPACITY, design.shape[1])
    subset = empty_subset(design, model.problem, capacity)
    starts = Starts(
        energy=jnp.full(capacity + 1, jnp.inf, design.dtype).at[0].set(_misfit(model, subset.rss)),
        rss=jnp.full(capacity + 1, subset.rss),
        members=jnp.full((capacity + 1, capacity), design.shape[1], jnp.int32),
        coef=jnp.zeros((capacity + 1, capacity), design.dtype),
    )
    return _Search(subset, starts, jnp.int32(0), jnp.bool_(False))


@kernel(static=("crew",), donate=("searches",))
def _advance(
    crew: int, design: Design, models: Model, gamma: Array, size_limit: Array, searches: _Search
) -> _Search:
    def run_block(models: Model, gamma: Array, size_limit: Array, searches: _Search) -> _Search:
        step = jax.vmap(functools.partial(_step, design))
        return lax.while_loop(
            lambda carry: (carry[0] < MOVES_PER_BLOCK) & ~carry[1].finished.all(),
            lambda carry: (carry[0] + 1, step(models, gamma, size_limit, carry[1])),
            (0, searches),
        )[1]

    if crew == len(gamma):
        return run_block(models, gamma, size_limit, searches)
    chosen = jnp.argsort(searches.finished)[:crew]
    return put(searches, chosen, run_block(*take((models, gamma, size_limit, searches), chosen)))


@kernel(static=("depth",), donate=("searches",))
def _advance_by_plan(
    depth: int, design: Design, models: Model, gamma: Array, size_limit: Array, searches: _Search
) -> _Search:
    def advance(model: Model, gamma: Array, size_limit: Array, search: _Search) -> _Search:
        problem, subset = model.problem, search.subset
        pool = lax.top_k(-_additions(model, subset, model.prior).astype(jnp.float32), POOL)[1]
        columns = problem.columns(design, pool)

        def imagine(search: _Search, _: None) -> tuple[_Search, Move]:
            search, slot, choice, sign = _decide(model, gamma, size_limit, search, model.prior[pool])
            change = aim(design, problem, search.subset, slot, pool[choice], sign)
            subset = apply(search.subset, change, inner(columns, change.direction))
            return search._replace(subset=subset), change

        pooled = subset._replace(correlation=subset.correlation[pool], remaining=subset.remaining[pool])
        plan = lax.scan(imagine, search._replace(subset=pooled), length=depth)[1]
        cosines = problem.correlate(design, plan.direction)

        def follow(count: Array, carry: tuple[Array, _Search]) -> tuple[Array, _Search]:
            (on_plan, before), change = carry, take(plan, count)
            search, slot, feature, sign = _decide(model, gamma, size_limit, before, model.prior)
            agrees = (sign == change.sign) & (slot == change.slot) & ((sign <= 0) | (feature == change.entry))
            on_plan &= agrees | (count == 0)  # The first can differ only by rounding, and must not stall.
            search = search._replace(subset=apply(search.subset, change, cosines[count]))
            return on_plan, select(on_plan, search, before)

        return lax.fori_loop(0, depth, follow, (jnp.bool_(True), search))[1]

    return jax.vmap(advance)(models, gamma, size_limit, searches)


def _misfit(model: Model, rss: Array) -> Array:
    rss = jnp.maximum(rss, 0)
    return model.misfit(rss, model.noise_for(rss))


def _step(design: Design, model: Model, gamma: Array, size_limit: Array, search: _Search) -> _Search:
    search, *choice = _decide(model, gamma, size_limit, search, model.prior)
    return search._replace(subset=move(design, model.problem, search.subset, *choice))


def _additions(model: Model, subset: Subset, prior: Array) -> Array:
    return jnp.where(subset.addable, _misfit(model, subset.rss - subset.gains()) - prior, jnp.inf)


def _decide(
    model: Model, gamma: Array, size_limit: Array, search: _Search, prior: Array
) -> tuple[_Search, Array, Array, Array]:
    """Record the subset, and choose the next move's slot, candidate and sign. `prior` is the candidates'."""
    subset, starts = search.subset, search.starts
    size, capacity = subset.filled.sum(), len(subset.members)
    offsets = jnp.where(subset.filled, model.prior[subset.members], 0)
    coef = subset.coef(model.problem)
    energy = _misfit(model, subset.rss) - offsets.sum()
    here = Starts(energy, subset.rss, subset.members, coef)
    starts = put(starts, jnp.where(energy < starts.energy[size], size, capacity + 1), here)

    removals = _misfit(model, subset.rss + subset.losses(model.problem)) + offsets - offsets.sum()
    removals = jnp.where(subset.filled, removals, jnp.inf)
    additions = _additions(model, subset, prior)
    remove = jnp.min(removals) < starts.energy[size - 1] - 0.01

    # Features often pay only together, so look well past the best size so far.
    best_size = starts.best_size(gamma)
    room = size + 1 <= jnp.minimum(jnp.minimum(capacity, size_limit), best_size + best_size // 2 + PATIENCE)
    finished = search.finished | (search.moves >= 4 * capacity) | ~(remove | (room & subset.addable.any()))
    sign = jnp.where(finished, 0, jnp.where(remove, -1, 1)).astype(energy.dtype)
    slot = jnp.where(remove, jnp.argmin(removals), jnp.argmin(subset.filled))
    return _Search(subset, starts, search.moves + 1, finished), slot, jnp.argmin(additions), sign
