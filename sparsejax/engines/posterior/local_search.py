"""Improving a model by single changes, each scored with the exact evidence, until none helps.

This is Single Best Replacement with the log posterior as its score, and the slab as a ridge.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import round_up
from sparsejax.core.lanes import progress_span
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.engines.posterior.evidence import Evidence
from sparsejax.engines.posterior.setting import Setting
from sparsejax.engines.subsets.search import Search, search_subsets
from sparsejax.kernels.greedy import rss_decrease, rss_increase
from sparsejax.kernels.subset import Choice, Subset

LEAST_CAPACITY = 32
MOVES_PER_SLOT = 8  # Every move raises the score, so only rounding could make a search this long.


class Standing(NamedTuple):
    """What a local search remembers of its model."""

    inside: Array  # (D,)
    log_posterior: Array  # ln(evidence × prior odds).
    status: Array  # TOO_DENSE if a feature would help but there is no room for it.
    waiting: Array  # (D,) positive for features of the start that are not in yet.
    spent: Array  # The sum of the members' prices,
    next_price: Array  # and what the chosen move adds to it.


class Flips(NamedTuple):
    """What switching each feature would do. Every field is (D,)."""

    inside: Array
    gain: Array  # The rise in the log posterior; −inf if the change cannot be made.
    price: Array  # The rise in the sum of prices.


class LocalSearch(NamedTuple):
    """A `subsets.search.Rule` that loads a start, and then may `improve` it."""

    setting: Setting
    gamma: Any
    width: Any
    start: Any  # (D,)
    improve: Any

    @property
    def problem(self) -> Problem:
        return self.setting.problem

    @property
    def evidence(self) -> Evidence:
        return self.setting.evidence.at_width(self.width)

    @property
    def ridge(self) -> Array:
        return (self.setting.evidence.ridge.T / self.width).T

    def begin(self, rows: int) -> Standing:
        zero = jnp.zeros_like(self.gamma)
        return Standing(self.start < 0, zero, jnp.int32(0), self.start, zero, zero)

    def flips(self, subset: Subset, least_pivot: Array | float = 0) -> Flips:
        evidence, inside = self.evidence, jnp.zeros_like(self.problem.free).at[subset.members].set(True)
        rise = (-rss_decrease(subset)).at[subset.members].set(rss_increase(subset))
        pivots = subset.remaining.at[subset.members].set(divide(1.0, jnp.sum(subset.dual**2, axis=1)))
        sign = jnp.where(inside, -1, 1)
        price = sign * evidence.price(pivots * (pivots > least_pivot), evidence.ridge)
        gain = evidence.fit(subset.rss + rise) - evidence.fit(subset.rss) - price
        gain += sign * (self.gamma + self.setting.offset)
        return Flips(inside, jnp.where(inside | subset.addable, gain, -jnp.inf), price)

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Standing]:
        subset, before, flips = search.subset, search.memory, self.flips(search.subset)
        room = subset.size + 1 <= jnp.minimum(len(subset.members), self.setting.size_limit)
        gain = jnp.where(flips.inside | room, flips.gain, -jnp.inf)
        waiting = jnp.where(flips.inside | (gain == -jnp.inf), 0, before.waiting)
        loading = jnp.any(waiting > 0)
        feature = jnp.argmax(jnp.where(loading, waiting, gain))
        margin = 1e-6 + 4 * epsilon(gain) * self.evidence.samples  # A smaller gain may be rounding.
        remove = flips.inside[feature]
        sign = jnp.where(remove, -1, 1) * (loading | (self.improve & (gain[feature] > margin)))
        slot = jnp.where(remove, jnp.argmax(subset.members == feature), subset.vacancy)

        status = jnp.where(jnp.any(flips.gain > margin), Status.TOO_DENSE, Status.CONVERGED)
        status = jnp.where(sign != 0, Status.MAX_STEPS, status).astype(jnp.int32)
        spent = before.spent + jnp.where(made != 0, before.next_price, 0)
        prior = jnp.sum(flips.inside * (self.gamma + self.setting.offset))
        log_posterior = self.evidence.fit(subset.rss) - spent + prior
        standing = Standing(flips.inside, log_posterior, status, waiting, spent, flips.price[feature])
        return Choice(sign, slot, feature), jnp.int32(0), standing


def search_locally(
    design: Design, setting: Setting, gammas: Any, widths: Any, starts: Any, improve: bool = True
) -> tuple[LocalSearch, Search]:
    """Search one problem from W `starts` (W, D), each at its own γ and slab width.

    A start holds the features where it is positive, or the highest of them if there are too many. Without
    `improve`, the starts are only scored.
    """
    gammas, widths, starts = (np.asarray(array, design.dtype) for array in (gammas, widths, starts))
    limit, lanes = int(setting.size_limit), len(starts)
    settings = jax.tree.map(lambda field: np.broadcast_to(field, (lanes, *np.shape(field))), setting)
    while True:
        size = min(np.count_nonzero(starts, axis=1).max() + 4, limit)
        capacity = round_up(max(size, LEAST_CAPACITY), 1)
        rules = LocalSearch(settings, gammas, widths, starts, np.full(lanes, improve))
        with progress_span(1, 1):
            searches = search_subsets(design, rules, capacity, 1, MOVES_PER_SLOT * capacity)
        if not improve or capacity >= limit or Status.TOO_DENSE not in np.asarray(searches.memory.status):
            return rules, searches
        starts = np.asarray(searches.memory.inside).astype(design.dtype)  # Out of slots, so go on with more.
