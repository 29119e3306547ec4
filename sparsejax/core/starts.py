"""Good subsets of every size, as starting points for mean-field lanes.

With each switch fully on or off, the free energy is that of least squares plus a price for each feature.
Mean-field updates cannot swap a feature for a correlated, better one, because each is judged with the
others held still. A floating search can: it adds the best feature, and removes one whenever that leaves the
best subset yet seen of its size.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, put, stage
from sparsejax.core.mean_field import Model
from sparsejax.core.subset import Subset, empty_subset, move

CAPACITY = 128  # Larger models grow from the largest start.
MOVES_PER_BLOCK = 16
PATIENCE = 8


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
    advance = functools.partial(_advance, design, models, gamma, size_limit)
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


@kernel(donate=("searches",))
def _advance(design: Design, models: Model, gamma: Array, size_limit: Array, searches: _Search) -> _Search:
    step = jax.vmap(functools.partial(_step, design))
    return lax.while_loop(
        lambda carry: (carry[0] < MOVES_PER_BLOCK) & ~carry[1].finished.all(),
        lambda carry: (carry[0] + 1, step(models, gamma, size_limit, carry[1])),
        (0, searches),
    )[1]


def _misfit(model: Model, rss: Array) -> Array:
    rss = jnp.maximum(rss, 0)
    return model.misfit(rss, model.noise_for(rss))


def _step(design: Design, model: Model, gamma: Array, size_limit: Array, search: _Search) -> _Search:
    subset, starts = search.subset, search.starts
    size, capacity = subset.filled.sum(), len(subset.members)
    offsets = jnp.where(subset.filled, model.prior[subset.members], 0)
    coef = subset.coef(model.problem)
    energy = _misfit(model, subset.rss) - offsets.sum()
    here = Starts(energy, subset.rss, subset.members, coef)
    starts = put(starts, jnp.where(energy < starts.energy[size], size, capacity + 1), here)

    removals = _misfit(model, subset.rss + subset.losses(model.problem)) + offsets - offsets.sum()
    removals = jnp.where(subset.filled, removals, jnp.inf)
    additions = jnp.where(subset.addable, _misfit(model, subset.rss - subset.gains()) - model.prior, jnp.inf)
    remove = jnp.min(removals) < starts.energy[size - 1] - 0.01

    # Features often pay only together, so look well past the best size so far.
    best_size = starts.best_size(gamma)
    room = size + 1 <= jnp.minimum(jnp.minimum(capacity, size_limit), best_size + best_size // 2 + PATIENCE)
    finished = search.finished | (search.moves >= 4 * capacity) | ~(remove | (room & subset.addable.any()))
    sign = jnp.where(finished, 0, jnp.where(remove, -1, 1)).astype(design.dtype)
    slot = jnp.where(remove, jnp.argmin(removals), jnp.argmin(subset.filled))
    subset = move(design, model.problem, subset, slot, jnp.argmin(additions), sign)
    return _Search(subset, starts, search.moves + 1, finished)
