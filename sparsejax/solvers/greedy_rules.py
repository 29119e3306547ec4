"""Which move a greedy search makes next, for one lane. All quantities belong to the plain problem.

OMP and forward selection only add. SBR holds a price per feature, and makes the addition or removal that
lowers RSS + price × size the most. When none does, the subset is stable: the price falls until the best
addition pays, and the search goes on. So one search passes through a solution for every price.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import epsilon
from sparsejax.core.problem import Problem
from sparsejax.core.subset import Move, Subset, apply

METHODS = ("sbr", "forward", "omp")

# In rounding units. Scores this close count as equal, so that the first of two duplicates is taken.
TIE = 100
# Also in rounding units: a residual or a correlation this small is rounding error.
EXACT_FIT, UNCORRELATED = 100, 4
MAX_INFLATION = 10  # In inverse rounding units.


class Lane(NamedTuple):
    """A problem, and where its search ends."""

    problem: Problem
    max_size: Array
    max_rss: Array  # It ends at the first subset that fits this well.
    min_price: Array  # SBR ends at the first subset that is stable at this price.


class Choice(NamedTuple):
    """The next move, as the arguments of `core.subset.move`, and what it was chosen on."""

    slot: Array  # K if there is no room.
    feature: Array
    sign: Array
    gain: Array  # The best score of an addition; 0 if nothing can be added.
    stable: Array  # Whether no move pays, at any price from `gain` up to the search's.


class Search(NamedTuple):
    """A subset, with the move that it will make next."""

    subset: Subset
    coef: Array  # (K,)
    price: Array
    newest: Array  # The slot that was last filled.
    choice: Choice

    @property
    def sign(self) -> Array:
        """That of the choice, or 0 if there is no room for it."""
        return self.choice.sign * (self.choice.slot < self.coef.shape[-1])


def begin(method: str, lane: Lane, subset: Subset) -> Search:
    """The search at its empty `subset`."""
    everything = jnp.arange(len(subset.correlation), dtype=jnp.int32)
    price, coef = jnp.full_like(lane.min_price, jnp.inf), jnp.zeros_like(subset.dual[:, 0])
    return _choose(method, lane, subset, coef, price, jnp.int32(-1), everything)


def step(method: str, lane: Lane, search: Search, move: Move, cosines: Array, candidates: Array) -> Search:
    """Make the chosen move and choose the next among `candidates`, the columns that the subset scores.

    A move of sign 0 leaves the search as it is. An addition that would make the subset singular, which
    `remaining` can fail to foresee, only rules that column out.
    """
    inflation = jnp.sum(move.overlap**2)  # What the trace of G⁻¹ would gain.
    singular = (move.sign > 0) & ((inflation == 0) | (inflation > MAX_INFLATION / epsilon(inflation)))
    move = move._replace(sign=move.sign * ~singular)
    adding = move.sign > 0
    price = jnp.where(adding, jnp.minimum(search.price, search.choice.gain), search.price)
    newest = jnp.where(adding, move.slot, jnp.where(move.sign < 0, -1, search.newest))
    subset = apply(search.subset, move, cosines)
    # Exact zeros rule the column out, and clear the rounding error that it had gathered.
    spanned = (adding | singular) & (candidates == move.entry)
    subset = subset._replace(
        correlation=jnp.where(spanned & adding, 0, subset.correlation),
        remaining=jnp.where(spanned, 0, subset.remaining),
    )
    # The update of the dual basis, times y: this saves reading the basis again.
    coef = search.coef - (move.sign != 0) * move.overlap * jnp.sum(move.direction * lane.problem.target)
    return _choose(method, lane, subset, jnp.where(subset.filled, coef, 0), price, newest, candidates)


def scores(method: str, subset: Subset) -> Array:
    """How good each column is to add; 0 if it cannot be added."""
    score = subset.correlation**2 if method == "omp" else subset.gains()
    useful = subset.addable & (jnp.abs(subset.correlation) > UNCORRELATED * epsilon(score))
    return jnp.where(useful, score, 0)


def fits(rss: Array, max_rss: Array | float) -> Array:
    """Whether `rss` is at most `max_rss`, or is no more than rounding error."""
    return rss <= jnp.maximum(max_rss, (EXACT_FIT * epsilon(rss)) ** 2)


def _choose(
    method: str, lane: Lane, subset: Subset, coef: Array, price: Array, newest: Array, candidates: Array
) -> Search:
    score, slots = scores(method, subset), jnp.arange(len(coef), dtype=jnp.int32)
    best, margin = jnp.max(score), TIE * epsilon(score)
    feature = jnp.min(jnp.where(score >= best * (1 - margin), candidates, jnp.iinfo(jnp.int32).max))
    gain = jnp.where(fits(subset.rss, lane.max_rss), 0, best)
    slot = jnp.min(jnp.where(subset.filled, len(slots), slots))
    remove = stable = jnp.bool_(False)
    if method == "sbr":
        # Removing the newest feature would only undo the last move, whatever rounding says.
        losses = jnp.where(subset.filled & (slots != newest), coef**2 / jnp.sum(subset.dual**2, 1), jnp.inf)
        # A removal must pay by more than rounding could account for, or the search might go in circles.
        least = (jnp.sqrt(jnp.min(losses)) * (1 + margin) + UNCORRELATED * epsilon(score)) ** 2
        remove = least < price - jnp.maximum(gain - price, 0)
        slot = jnp.where(remove, jnp.argmin(losses).astype(jnp.int32), slot)
        stable = ~remove & (gain <= price)
    add = (gain > jnp.minimum(price, lane.min_price)) & (subset.filled.sum() < lane.max_size)
    sign = jnp.where(remove, -1, add).astype(coef.dtype)
    return Search(subset, coef, price, newest, Choice(slot, feature, sign, gain, stable))
