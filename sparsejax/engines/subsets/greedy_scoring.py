"""The greedy kernel: every addition and removal scored at once, and the move that each method makes.

With r the residual, P the projection on the subset and G its Gram matrix, all in the plain problem,

    adding column j lowers the RSS by    (x_jᵀr)² / ‖(I − P) x_j‖²,
    removing member j raises it by       β_j² / (G⁻¹)_jj.

Forward selection adds by the first, and OMP by its numerator. SBR holds a price per feature, and makes the
addition or removal that lowers RSS + price × size the most. When none does, the subset is stable: the price
falls until the best addition pays, and the search goes on. So one search has a solution for every price.
"""

import dataclasses
from typing import ClassVar, NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import put, select
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.problem import Problem
from sparsejax.engines.subsets.basis import Choice, Subset
from sparsejax.engines.subsets.search import Search

METHODS = ("sbr", "forward", "omp")

# In rounding units. Scores this close count as equal, so that the first of two duplicates is taken.
TIE = 100
# Also in rounding units: a residual or a correlation this small is rounding error.
EXACT_FIT, UNCORRELATED = 100, 4


def gains(subset: Subset) -> Array:
    """(D,) how far the RSS falls on adding each column; 0 where it is not addable."""
    chex.assert_equal_shape([subset.correlation, subset.remaining])
    return divide(subset.correlation**2, jnp.where(subset.addable, subset.remaining, 0))


def losses(subset: Subset) -> Array:
    """(K,) how far the RSS rises on emptying each slot; 0 for empty ones."""
    chex.assert_shape(subset.dual, (len(subset.coef), len(subset.residual)))
    return divide(subset.coef**2, jnp.sum(subset.dual**2, axis=1))


def best_candidate(score: Array, candidates: Array) -> tuple[Array, Array]:
    """The highest score, and the first column that ties with it."""
    best = jnp.max(score)
    tied = score >= best - TIE * epsilon(score) * jnp.abs(best)
    return best, jnp.min(jnp.where(tied, candidates, jnp.iinfo(jnp.int32).max))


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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class GreedyRule:
    """One of `METHODS` as a `search.Rule`. It logs subsets in the order visited, reusing the last row."""

    problem: Problem
    max_size: Array
    max_rss: Array  # It ends at the first subset that fits this well.
    min_price: Array  # SBR ends at the first subset that is stable at this price.
    method: str = dataclasses.field(metadata={"static": True})
    ridge: ClassVar[None] = None

    def begin(self, rows: int) -> Prices:
        never = jnp.full(rows, jnp.inf, self.min_price.dtype)
        return Prices(never[0], never[0], jnp.int32(-1), never, never)

    def scores(self, subset: Subset, candidates: Array) -> Array:
        score = subset.correlation**2 if self.method == "omp" else gains(subset)
        useful = subset.addable & (jnp.abs(subset.correlation) > UNCORRELATED * epsilon(score))
        return jnp.where(useful, score, 0)

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Prices]:
        subset, (price, gain, newest, lowest, highest) = search.subset, search.memory
        price = jnp.where(made > 0, jnp.minimum(price, gain), price)
        newest = jnp.where(made > 0, search.choice.slot, jnp.where(made < 0, -1, newest))
        gain, feature = best_candidate(self.scores(subset, candidates), candidates)
        gain = jnp.where(fits(subset.rss, self.max_rss), 0, gain)
        add = (gain > jnp.minimum(price, self.min_price)) & (subset.size < self.max_size)
        choice, row = Choice(add, subset.vacancy, feature), jnp.minimum(search.moves, len(lowest) - 1)

        if self.method == "sbr":
            # Removing the newest feature would only undo the last move, whatever rounding says.
            loss = jnp.where(
                subset.filled & (jnp.arange(len(subset.coef)) != newest), losses(subset), jnp.inf
            )
            # A removal must pay by more than rounding could account for, or the search might go in circles.
            least = (jnp.sqrt(jnp.min(loss)) * (1 + TIE * epsilon(loss)) + UNCORRELATED * epsilon(loss)) ** 2
            remove = least < price - jnp.maximum(gain - price, 0)
            choice = select(remove, Choice(jnp.int32(-1), jnp.argmin(loss), feature), choice)
            stable = ~remove & (gain <= price)
            lowest, highest = put((lowest, highest), row, (jnp.where(stable, gain, jnp.inf), price))
        return choice, row, Prices(price, gain, newest, lowest, highest)
