"""Tempered Gibbs sampling (Zanella and Roberts, JRSS B 81, 2019; Jankowiak, 2023), as a subset search.

From a support, the greedy scores give p_j = P(s_j = 1 | the other switches, y) for every j. One j is flipped,
drawn in proportion to

    t_j = (p_j + ε/D) / P(s_j is as it now is | the others).

A feature that the data insist on is thus taken out as often as any other, which lets a look-alike in. The
state weighs 1 / Σ t_j, and the inclusion is the weighted mean of p.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import put
from sparsejax.core.linalg import divide, root
from sparsejax.core.problem import Problem
from sparsejax.engines.posterior.local_search import LocalSearch
from sparsejax.engines.subsets.search import Search
from sparsejax.kernels.subset import Choice, Subset, least_remaining

EXPLORATION = 5.0  # ε
STRIDE = 7  # Between recorded states. It is odd, since each move changes the size by one.


class Sums(NamedTuple):
    """Weighted sums over a chain's states."""

    weight: Array
    inclusion: Array  # (D,)
    coef: Array  # (D,)
    noise: Array
    size: Array
    squares: Array  # Of the members' effects in standard errors, from which the slab's width is learnt.
    full: Array  # Whether the state had no room for another feature.


class States(NamedTuple):
    """R of a chain's states, with each member's posterior in them. An empty slot's mean and sd are 0."""

    weight: Array  # (R,)
    members: Array  # (R, K)
    mean: Array
    sd: Array


class Walk(NamedTuple):
    """What a chain remembers."""

    inside: Array  # (D,)
    waiting: Array  # (D,) positive for features of the start that are not in yet.
    steps: Array
    largest: Array
    sums: Sums
    states: States


class TemperedGibbs(NamedTuple):
    """A `subsets.search.Rule` that loads the start of `local`, and then makes `length` moves."""

    local: LocalSearch
    learns_rate: Array  # Whether the rate of inclusion has the prior Beta(1, D), in place of γ.
    length: Array
    uniform: Array  # (at least `length`, 2)
    blank: States

    @property
    def problem(self) -> Problem:
        return self.local.problem

    @property
    def jitter(self) -> Array:
        """Under the g-prior a duplicate may enter at no price. This slight ridge lets the basis hold it."""
        return (self.local.setting.evidence.g > 0) * 2 * least_remaining(self.local.gamma)

    @property
    def ridge(self) -> Array:
        return self.local.ridge + self.jitter[..., None] * self.problem.free

    def begin(self, rows: int) -> Walk:
        start, zero = self.local.start, jnp.zeros_like(self.local.gamma)
        sums = Sums(zero, 0 * start, 0 * start, *[zero] * 4)
        return Walk(start < 0, start, jnp.int32(0), jnp.int32(0), sums, self.blank)

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Walk]:
        subset, walk, free = search.subset, search.memory, self.problem.free.sum(dtype=made.dtype)
        inside, gain, _ = self.local.flips(subset, 4 * self.jitter)
        of_size = jnp.where(inside, -_log_odds(subset.size - 1, free), _log_odds(subset.size, free))
        gain += self.learns_rate * of_size
        room = subset.size + 1 <= jnp.minimum(len(subset.members), self.local.setting.size_limit)
        gain = jnp.where(inside | room, gain, -jnp.inf)
        waiting = jnp.where(inside | (gain == -jnp.inf), 0, walk.waiting)
        loading = waiting.max() > 0

        inclusion, top = jax.nn.sigmoid(jnp.where(inside, -gain, gain)), jnp.maximum(gain.max(), 0)
        rates = (inclusion + EXPLORATION / jnp.maximum(free, 1)) * (jnp.exp(-top) + jnp.exp(gain - top))
        drawn, total = _draw(jnp.where(gain > -jnp.inf, rates, 0), self.uniform[walk.steps])
        moving = ~loading & (walk.steps < self.length)
        weight = moving * jnp.where(total > 0, divide(jnp.exp(-top), total), 1)
        sums, state = self._measure(subset, inclusion, weight, ~room & (subset.size < free))

        feature = jnp.where(loading, jnp.argmax(waiting), drawn)
        sign = jnp.where(inside[feature], -1, 1) * (loading | (moving & (total > 0)))
        slot = jnp.where(inside[feature], jnp.argmax(subset.members == feature), subset.vacancy)
        row = jnp.where(moving & (walk.steps % STRIDE == 0), walk.steps // STRIDE, len(self.blank.weight))
        sums, largest = jax.tree.map(jnp.add, walk.sums, sums), jnp.maximum(walk.largest, subset.size)
        walk = Walk(inside, waiting, walk.steps + moving, largest, sums, put(walk.states, row, state))
        return Choice(sign, slot, feature), jnp.int32(0), walk

    def _measure(self, subset: Subset, inclusion: Array, weight: Array, full: Array) -> tuple[Sums, States]:
        evidence = self.local.evidence
        noise, variance = evidence.noise(subset.rss), jnp.sum(subset.dual**2, axis=1)
        second_moments = evidence.samples * subset.coef**2 / noise + variance
        squares = self.local.setting.slab.ridge[subset.members] * second_moments
        mean = subset.coef * evidence.shrinkage
        sd = root(variance * evidence.shrinkage * noise / evidence.samples)
        coef = jnp.zeros_like(inclusion).at[subset.members].set(mean)
        terms = Sums(jnp.ones_like(noise), inclusion, coef, noise, subset.size, squares.sum(), full)
        return jax.tree.map(lambda term: weight * term, terms), States(weight, subset.members, mean, sd)


def _log_odds(others: Array, features: Array) -> Array:
    """Of one more feature, when so many `others` are in and the rate has been integrated out."""
    return jnp.log(jnp.maximum(1 + others, 1) / jnp.maximum(2 * features - 1 - others, 1).astype(jnp.float32))


def _draw(rates: Array, uniform: Array) -> tuple[Array, Array]:
    """An index drawn in proportion to `rates`, and their sum. Two short running sums beat one long one."""

    def pick(rates: Array, uniform: Array) -> Array:
        running = jnp.cumsum(rates)
        passed = (running > uniform * running[-1]) & (rates > 0)
        return jnp.where(passed.any(), jnp.argmax(passed), jnp.argmax(rates))

    side = math.isqrt(len(rates) - 1) + 1
    table = jnp.pad(rates, (0, -len(rates) % side)).reshape(-1, side)
    totals = table.sum(axis=1)
    row = pick(totals, uniform[0])
    return row * side + pick(table[row], uniform[1]), totals.sum()
