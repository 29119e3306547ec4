"""The floating search of `starts.py`, where a move turns a shared switch on or off.

Each target has a least-squares fit of its own, from `kernels.subset`. A group enters or leaves those a column
at a time.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import block, drive, lane_block, progress_span, put, select, take
from sparsejax.core.linalg import divide, factorize, inner
from sparsejax.core.problem import Problem
from sparsejax.core.switches import Switches
from sparsejax.engines.mean_field.model import Model
from sparsejax.engines.mean_field.starts import LOOK_AHEAD, Starts
from sparsejax.engines.subsets.search import MOVES_PER_BLOCK, Log
from sparsejax.kernels.greedy import best_candidate, rss_decrease, rss_increase
from sparsejax.kernels.subset import Choice, Subset, aim, apply, cosines, empty_subset


class Search(NamedTuple):
    """One lane. A subset's size is its number of switches."""

    subsets: Subset  # Each field has a leading axis T, which is 1 for a single target.
    on: Array  # (G,)
    starts: Starts  # The log's members, coefficients and RSS have an axis T too, and its size is in columns.
    moves: Array
    is_cramped: Array  # Whether it ended for want of slots.
    finished: Array


def find_shared_starts(
    design: Design, models: Model, gamma: Array, size_limit: Array, capacities: Sequence[int]
) -> Starts:
    """As `find_starts`."""
    for capacity in capacities:
        with progress_span(0, 0):
            advance = functools.partial(_advance, design, models, gamma, size_limit)
            searches = drive(advance, _begin(design, models, capacity))
        if capacity == capacities[-1] or not np.asarray(searches.is_cramped).any():
            break
    return searches.starts


def shared_start(model: Model, starts: Starts, size: Array) -> tuple[Array, Array]:
    """The effects and the RSS of the subset of that size."""
    switches, (members, coef, _, rss) = _switches(model), take(starts.log, size)
    columns = (
        jnp.zeros((len(model.prior), len(rss)), rss.dtype).at[members.T, jnp.arange(len(rss))].set(coef.T)
    )
    shape = model.problem.samples.shape
    return switches.from_columns(columns.reshape(-1, *shape)), rss.reshape(shape)


@kernel(static=("capacity",))
def _begin(design: Design, models: Model, capacity: int) -> Search:
    def one(model: Model) -> Search:
        subsets = jax.vmap(lambda problem: empty_subset(design, problem, None, capacity))(_problems(model))
        on, zero = jnp.zeros_like(_switches(model).total(model.prior), bool), jnp.int32(0)
        rows = min(capacity, len(on)) + 1
        empty = Log(subsets.members, subsets.coef, zero, subsets.rss)
        log = jax.tree.map(lambda field: jnp.broadcast_to(field, (rows, *field.shape)), empty)
        starts = Starts(jnp.full(rows, jnp.inf, design.dtype), log)
        return Search(subsets, on, starts, zero, jnp.bool_(False), jnp.bool_(False))

    return jax.vmap(one)(models)


@kernel(donate=("searches",), scatters=True)
def _advance(design: Design, models: Model, gamma: Array, size_limit: Array, searches: Search) -> Search:
    step = functools.partial(jax.vmap(functools.partial(_step, design)), models, gamma, size_limit)
    return lane_block(step, searches, MOVES_PER_BLOCK, lambda searches: ~searches.finished.all())


def _step(design: Design, model: Model, gamma: Array, size_limit: Array, search: Search) -> Search:
    """Log the subset if it is the best of its size, and make the next move."""
    switches, (subsets, on, starts, *_) = _switches(model), search
    prior = switches.total(switches.share.ravel() * model.prior)
    widths = switches.total(switches.novel.astype(jnp.int32))
    size, width, capacity = on.sum(), jnp.sum(on * widths, dtype=jnp.int32), subsets.coef.shape[1]

    def energy_at(rss: Array) -> Array:
        rss = jnp.maximum(rss, 0)
        return model.misfit(rss, model.noise_for(rss)).sum(axis=-1) - jnp.sum(on * prior)

    here = energy_at(subsets.rss)
    row = jnp.where(here < starts.energy[size], size, len(starts.energy))
    starts = put(starts, row, Starts(here, Log(subsets.members, subsets.coef, width, subsets.rss)))

    removals = jnp.where(on, energy_at(subsets.rss + _rises(switches, subsets, len(on))) + prior, jnp.inf)
    removes = jnp.min(removals) < starts.energy[size - 1] - 0.01
    gains = here - energy_at(subsets.rss - _falls(model, subsets)) + prior
    addable = ~on & (switches.total(subsets.addable.T) > 0) & (width + widths <= size_limit)
    added = best_candidate(jnp.where(addable, gains, -jnp.inf), jnp.arange(len(on), dtype=jnp.int32))[1]
    best = starts.best_size(gamma)
    is_near = (width < 3 * starts.log.size[best] // 2 + LOOK_AHEAD) | (size < best + 2)
    wanted = ~removes & is_near & addable.any()
    is_cramped = wanted & (width + widths[added] > capacity)
    moving = (removes | (wanted & ~is_cramped)) & ~search.finished & (search.moves < 4 * capacity)

    switch = jnp.where(removes, jnp.argmin(removals), added)
    flipped = moving & (jnp.arange(len(on)) == switch)
    subsets = _flip(design, model, subsets, switches.spread(flipped).ravel(), removes)
    return Search(
        subsets, on ^ flipped, starts, search.moves + moving, search.is_cramped | is_cramped, ~moving
    )


def _flip(design: Design, model: Model, subsets: Subset, columns: Array, removes: Array) -> Subset:
    """Add or remove the columns in a mask (D,)."""
    everything = jnp.arange(design.shape[1], dtype=jnp.int32)

    def move(feature: Array, problem: Problem, subset: Subset) -> Subset:
        slots = subset.members == feature
        sign = jnp.where(removes, -1 * slots.any(), subset.addable[feature]) * columns[feature]
        slot = jnp.where(removes, jnp.argmax(slots), subset.vacancy).astype(jnp.int32)
        aimed = aim(design, problem, None, subset, Choice(sign.astype(design.dtype), slot, feature))
        aimed = aimed._replace(entry=jnp.where(sign != 0, aimed.entry, design.shape[1]))
        return apply(subset, aimed, cosines(design, problem, None, subset, aimed), everything)

    def next_column(state: tuple[Subset, Array]) -> tuple[Subset, Array]:
        feature = jnp.argmax(state[1]).astype(jnp.int32)
        moved = jax.vmap(functools.partial(move, feature))(_problems(model), state[0])
        return moved, state[1] & (everything != feature)

    if _switches(model).groups is None:
        return next_column((subsets, columns))[0]
    return block(next_column, (subsets, columns), len(columns), lambda state: state[1].any())[0]


def _falls(model: Model, subsets: Subset) -> Array:
    """(G, T) how far each switch would lower the RSS.

    For a group this only ranks the candidates: it takes the subset to leave as much of every direction in the
    group as it leaves of the average column.
    """
    switches = _switches(model)
    if switches.groups is None:
        return jax.vmap(rss_decrease)(subsets).T
    products = switches.on_bases(subsets.correlation.T.reshape(-1, *model.problem.samples.shape))
    free = _problems(model).free.T.astype(products.dtype)
    left = divide(switches.within(subsets.addable.T * subsets.remaining.T), switches.within(free))
    return divide(switches.within(products.reshape(free.shape) ** 2), left)


def _rises(switches: Switches, subsets: Subset, count: int) -> Array:
    """(G, T) how far the RSS rises without each switch: βᵀB⁻¹β, where B is its block of G⁻¹."""

    def of_target(subset: Subset) -> Array:
        if switches.groups is None:
            return jnp.zeros(count, subset.coef.dtype).at[subset.members].add(rss_increase(subset))
        owner = jnp.take(switches.groups.group, subset.members, fill_value=count)
        blocks = inner(subset.dual, subset.dual) * (owner[:, None] == owner)
        blocks = select(subset.filled, blocks, jnp.eye(len(owner), dtype=blocks.dtype))
        shares = subset.coef * factorize(jnp.linalg.solve, blocks, subset.coef)
        return jnp.zeros(count, shares.dtype).at[owner].add(shares)

    return jax.vmap(of_target, out_axes=1)(subsets)


def _switches(model: Model) -> Switches:
    assert model.switches is not None
    return model.switches


def _problems(model: Model) -> Any:
    """With a leading axis T, even for a single target."""
    return model.problem if _switches(model).has_targets else take(model.problem, None)
