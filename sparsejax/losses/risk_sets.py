"""Sums over the rows at risk: those of one stratum that have entered, and whose time has not passed.

`RiskSets` serves the fit, in JAX. `log_at_risk` serves held-out scores and the baseline hazard, in NumPy.
"""

import functools
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.lanes import take
from sparsejax.core.linalg import divide
from sparsejax.core.loss import Outcome

BLOCK = 16


class _Sum(NamedTuple):
    high: Array
    low: Array  # What rounding took from `high`.
    stratum: Array  # Of its last term.

    def after(self, earlier: Self, exists: Array | bool = True) -> Self:
        """With an earlier sum added if that is of the same stratum, by Knuth's two-sum."""
        high, low = (jnp.where(exists & (earlier.stratum == self.stratum), x, 0) for x in earlier[:2])
        total = self.high + high
        added = total - self.high
        lost = (self.high - (total - added)) + (high - added)
        return self._replace(high=total, low=self.low + low + lost)


class Ties(NamedTuple):
    """What Efron's rule needs to know of a row that is the k-th of d tied events, counted from 0."""

    odds: Array  # k / (d − k),
    mean_odds: Array  # and its mean over the d.
    share: Array  # The mean weight of the d, over the row's own.
    rest: Array  # The place in the order just after them.
    before: Array  # The last place whose tied events this row outlasts.


class RiskSets(NamedTuple):
    """The N rows, in order of stratum and time. An entry is one more row, censored and of negative weight."""

    order: Array  # (M,) where M is N, or 2N with entries.
    first: Array  # (N,) the place in that order where each row's ties begin,
    last: Array  # (M,) and end.
    strata: Array | None  # (M,) in that order. None if a plain running sum will do.
    stratum: Array | None  # (N,) each row's, numbered from 0. None if there are no strata.
    weight: Array  # (N,)
    event: Array
    tied: Array  # The weight of the events at each row's time.
    ties: Ties | None

    @classmethod
    def of(cls, outcome: Outcome, shares: Array, efron: bool) -> Self:
        rows, event = len(shares), outcome.event * (shares > 0)
        time, strata, entry = lax.stop_gradient((outcome.y, outcome.strata, outcome.entry))
        if entry is not None:
            time = jnp.concatenate([time, entry])
            strata = jnp.zeros_like(time) if strata is None else jnp.tile(strata, 2)
        keys, position = [time] if strata is None else [time, strata], jnp.arange(len(time))
        events = jnp.pad(event > 0, (0, len(time) - rows))
        order = jnp.lexsort([~events] * efron + keys)
        ordered, place = jnp.stack(keys)[:, order], jnp.argsort(order)
        begins, ends = (jnp.any(ordered != jnp.roll(ordered, step, 1), axis=0) for step in (1, -1))
        first = lax.cummax(jnp.where(begins, position, 0))[place]
        last = lax.cummin(jnp.where(ends, position, len(time) - 1), reverse=True)[place]

        def over_ties(values: Array) -> Array:
            return jnp.zeros_like(time, shares.dtype).at[first[:rows]].add(event * values)[first[:rows]]

        tied, strata = over_ties(shares), None if strata is None else ordered[1]
        stratum = None if outcome.strata is None else outcome.strata.astype(jnp.int32)
        sets = cls(order, first[:rows], last, strata, stratum, shares, event, lax.stop_gradient(tied), None)
        if not efron:
            return sets

        def within(places: Array) -> Array:
            """A place outside the row's stratum becomes M, where every sum is 0."""
            same = True if strata is None else strata[places] == strata[first[: len(places)]]
            return jnp.where(same & (places >= 0), places, len(time))

        count, rank = over_ties(jnp.ones_like(shares)), event * (place - first)[:rows]
        odds, rest = divide(rank, count - rank), first[:rows] + count.astype(first.dtype)
        share, before = divide(tied, count * shares), jnp.where(events, first - 1, last)
        ties = Ties(odds, divide(over_ties(odds), count), share, within(rest), within(before))
        return sets._replace(ties=ties)

    def at_risk(self, risk: Array, averaged: bool = False) -> Array:
        """S (..., N), the weighted sum of `risk` at each row's time. It may be `averaged` over its ties."""
        values = self.weight * risk
        values = jnp.concatenate([values, -values], -1) if self._has_entries else values
        sums = functools.reduce(jnp.add, _running_sums(values[..., self.order], self.strata, reverse=True))
        if self.ties is None:
            return sums[..., self.first]
        odds = self.ties.mean_odds if averaged else self.ties.odds
        return sums[..., self.first] + odds * _at(sums, self.ties.rest)

    def so_far(self, hazard: Array) -> Array:
        """The transpose: the weighted sum of `hazard` over the times at which each row is at risk."""
        total = self._since_entry(self.weight * hazard, self.last)
        if self.ties is None:
            return total
        return total + self._since_entry(self.weight * self.ties.odds * hazard, self.ties.before)

    def centre(self, linear: Array) -> Array:
        """The loss ignores a shift, and this one keeps the exponentials in range."""
        present = self.weight > 0
        top, bottom = (
            jnp.max(jnp.where(present, x, -jnp.inf), axis=-1, keepdims=True) for x in (linear, -linear)
        )
        return jnp.where(present, linear - lax.stop_gradient(top - bottom) / 2, 0)

    @property
    def _has_entries(self) -> bool:
        return len(self.order) > len(self.first)

    def _since_entry(self, values: Array, places: Array) -> Array:
        if not self._has_entries:
            sums = _running_sums(values[..., self.order], self.strata)[0]
            return sums[..., places] if self.ties is None else _at(sums, places)
        ends, entries = jnp.split(places, 2)
        high, low = _running_sums(_at(values, self.order), self.strata)
        total = (_at(high, ends) - _at(high, entries)) + (_at(low, ends) - _at(low, entries))
        return jnp.where(total < 0, 0, total)


def _at(values: Array, places: Array) -> Array:
    """`values[..., places]`, and 0 past the end."""
    return jnp.where(places < values.shape[-1], jnp.take(values, places, axis=-1, mode="clip"), 0)


def _running_sums(values: Array, strata: Array | None, reverse: bool = False) -> tuple[Array, ...]:
    """Cumulative sums that start again in each stratum, and with strata also what rounding took from them.

    Entries are subtracted, so without that second part a few rows at risk would be lost among many that
    enter later. Blocks of rows are summed side by side, and then each gains the total of those before it.
    """
    if strata is None:
        return (lax.cumsum(values, values.ndim - 1, reverse=reverse),)
    rows, blocks = len(strata), jnp.arange(-(-len(strata) // BLOCK))
    index = (BLOCK * blocks + jnp.arange(BLOCK)[:, None]).clip(max=rows - 1)
    index = rows - 1 - index if reverse else index
    own = values.reshape(-1, rows).T[index]
    terms = _Sum(own, jnp.zeros_like(own), strata[index][..., None])

    def double(level: Array, totals: _Sum) -> _Sum:
        return totals.after(take(totals, (blocks - (1 << level)).clip(0)), blocks[:, None] >= 1 << level)

    empty = jax.tree.map(jnp.zeros_like, take(terms, 0))
    totals, sums = lax.scan(lambda total, term: (term.after(total),) * 2, empty, terms)
    totals = lax.fori_loop(0, (len(blocks) - 1).bit_length(), double, totals)
    sums = sums.after(take(totals, (blocks - 1).clip(0)), blocks[:, None] > 0)
    place = jnp.arange(rows)[:: -1 if reverse else 1]
    return tuple(part[place % BLOCK, place // BLOCK].T.reshape(values.shape) for part in sums[:2])


def spans(outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """Number the distinct pairs of stratum and time: each row is at risk from one of them to its own."""
    time = np.asarray(outcome.y, float)
    strata = 0 if outcome.strata is None else outcome.strata
    entry = np.full_like(time, time.min() - 1) if outcome.entry is None else outcome.entry
    pairs, own = np.unique(strata + 1j * time, return_inverse=True)  # Complex numbers sort as pairs do.
    return np.searchsorted(pairs, strata + 1j * entry, "right"), own


def log_at_risk(start: np.ndarray, stop: np.ndarray, logs: np.ndarray, count: int) -> np.ndarray:
    """(..., count) the logarithm of Σ exp(`logs`) at each place, over the rows with start ≤ place < stop."""
    if not start.any():
        order = np.argsort(-stop)
        sums = np.insert(np.logaddexp.accumulate(logs[..., order], axis=-1), 0, -np.inf, axis=-1)
        return sums[..., np.searchsorted(-stop[order], -np.arange(count))]
    # Each span is cut into powers of 2, and pieces are halved down to one place, so nothing is subtracted.
    sums, length = np.full((count, *logs.shape[:-1]), -np.inf), np.maximum(stop - start, 0)
    for size in 2 ** np.arange(int(length.max()).bit_length())[::-1]:
        sums[size:] = np.logaddexp(sums[size:], sums[:-size])
        rows = np.flatnonzero(length & size)
        np.logaddexp.at(sums, (start + length % size)[rows], logs.T[rows])
    return sums.T
