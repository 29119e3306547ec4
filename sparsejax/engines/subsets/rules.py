"""The greedy methods as a rule for `search`: when each stops, and what it records on the way.

SBR's subset is stable once no move lowers RSS + price × size. The price then falls until the best addition
would, and the search goes on. So one search has a solution for every price.
"""

from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import put, select
from sparsejax.core.linalg import epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.pytree import Pytree, static
from sparsejax.engines.subsets.search import Search
from sparsejax.kernels.greedy import addition_scores, best_candidate, best_removal
from sparsejax.kernels.subset import Choice, Subset

METHODS = ("sbr", "forward", "omp")

EXACT_FIT = 100  # In machine epsilons: a residual this small is rounding error.


def fits(rss: Array, max_rss: Array | float) -> Array:
    """Whether `rss` is at most `max_rss`, or is no more than rounding error."""
    return rss <= jnp.maximum(max_rss, (EXACT_FIT * epsilon(rss)) ** 2)


class Prices(NamedTuple):
    """What a greedy search remembers."""

    price: Array
    gain: Array  # The score of the best addition; 0 if nothing can be added.
    newest: Array  # The slot that was last filled.
    # SBR's subset in each row of the log is a solution between these prices, unless the first is infinite.
    lowest: Array  # (R,)
    highest: Array  # (R,)


class GreedyRule(Pytree):
    """One of `METHODS` as a `search.Rule`. It logs subsets in the order visited, reusing the last row."""

    problem: Problem
    max_size: Array
    max_rss: Array  # It ends at the first subset that fits this well.
    min_price: Array  # SBR ends at the first subset that is stable at this price.
    method: str = static()
    ridge: ClassVar[None] = None

    def begin(self, rows: int) -> Prices:
        never = jnp.full(rows, jnp.inf, self.min_price.dtype)
        return Prices(never[0], never[0], jnp.int32(-1), never, never)

    def scores(self, subset: Subset, candidates: Array) -> Array:
        return addition_scores(subset, self.method)

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Prices]:
        subset, (price, gain, newest, lowest, highest) = search.subset, search.memory
        price = jnp.where(made > 0, jnp.minimum(price, gain), price)
        newest = jnp.where(made > 0, search.choice.slot, jnp.where(made < 0, -1, newest))
        gain, feature = best_candidate(self.scores(subset, candidates), candidates)
        gain = jnp.where(fits(subset.rss, self.max_rss), 0, gain)
        add = (gain > jnp.minimum(price, self.min_price)) & (subset.size < self.max_size)
        choice, row = Choice(add, subset.vacancy, feature), jnp.minimum(search.moves, len(lowest) - 1)

        if self.method == "sbr":
            remove, slot = best_removal(subset, price, gain, newest)
            choice = select(remove, Choice(jnp.int32(-1), slot, feature), choice)
            stable = ~remove & (gain <= price)
            lowest, highest = put((lowest, highest), row, (jnp.where(stable, gain, jnp.inf), price))
        return choice, row, Prices(price, gain, newest, lowest, highest)
