"""From a batch of problems to the logs of their greedy searches, in bounded memory, and on to a result.

Lanes run in chunks. A move costs in proportion to the slots that a lane has room for, so searches that may
end early first run with few. Those that outgrow them are gathered into chunks of their own, and start again.
"""

import dataclasses
import functools
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import SMALL, padded_points
from sparsejax.core.device.compiling import fallbacks, kernel
from sparsejax.core.device.memory import chunk_entries
from sparsejax.core.lanes import chunk_size, drive, next_lanes, progress_span, put, take
from sparsejax.core.linalg import divide
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import finish
from sparsejax.core.status import Status
from sparsejax.core.working_set import ladder
from sparsejax.engines.subsets.rules import GreedyRule, Prices
from sparsejax.engines.subsets.search import Log, Search, empty_log, search_subsets

DEFAULT_SIZE = 100
MOVES_PER_SLOT = 6  # A cap on SBR's moves. It needs about 2 for each slot on strongly correlated columns.
FEWEST_SLOTS, ENOUGH_SLOTS = 16, 128


class Searched(NamedTuple):
    """What is known of each lane's search."""

    log: Log
    prices: Prices
    finished: Array  # If it is false in the end, the search ran out of moves.
    capacity: Array  # The number of slots in its latest run.


def largest_size(data: Data) -> int:
    """The largest useful subset: every feature that is not kept, or as many as fit y exactly."""
    (rows, features), kept = data.shape, len(data.kept)
    return max(0, min(features - kept, rows - 1 - kept))


def size_limit(batch: Batch, max_size: int | None) -> int:
    """`max_size`, or its default for a greedy path."""
    return min(largest_size(batch.data), DEFAULT_SIZE) if max_size is None else int(max_size)


def explore(
    batch: Batch, method: str, max_size: int, *, max_rss: Any = None, alphas: Any = None
) -> tuple[GreedyRule, Searched]:
    """Search every problem up to `max_size`, or until it meets `max_rss` (P,) or solves `alphas` (P, L)."""
    design, count, most = batch.design, len(batch.targets), plan_for(batch.design).search.most_lanes
    slots = min(max(padded_points(max_size), FEWEST_SLOTS), *design.shape)
    if design.shape == SMALL:
        slots = min(SMALL)  # Small problems then share one compiled program, whatever their `max_size`.
    max_moves = slots * (MOVES_PER_SLOT if method == "sbr" else 1)
    rows = 1 if max_rss is not None else max_moves + 1
    valid, rules, outcome = _make_rules(
        design, batch.problems, min(max_size, slots), max_rss, alphas, method, rows, slots
    )
    rules = dataclasses.replace(rules, problem=batch.problems._replace(valid=valid))

    capacities = [slots]
    if max_rss is not None or alphas is not None:
        # Each capacity needs its own program, so start small only if there are many lanes to repay that.
        capacities = ladder(FEWEST_SLOTS if count > 16 * FEWEST_SLOTS else ENOUGH_SLOTS, slots)
    for capacity in fallbacks(capacities):
        room = chunk_entries(design) // (2 * capacity * design.shape[0] + 8 * design.shape[1])
        size = chunk_size(count, min(count, room, most * capacities[0] // capacity))

        def next_chunk(outcome: Searched, capacity: int = capacity, size: int = size) -> Searched:
            chunk, chosen, idle = _gather(rules, outcome, capacity, size)
            with progress_span(0, 0):
                return _store(outcome, chunk, search_subsets(design, chosen, capacity, rows, max_moves, idle))

        outcome = drive(next_chunk, outcome, functools.partial(_any_waiting, capacity=capacity))
    return rules, outcome


def price_of(problem: Problem, alphas: Array) -> Array:
    """From the caller's penalties to the plain problem's price of a feature."""
    return divide(jnp.sqrt(2 * alphas), problem.target_scale) ** 2


def describe(problem: Problem, log: Log, rows: Array, status: Array) -> dict[str, Array]:
    """The fields that all greedy results have, for one lane's subsets at `rows` (L,) of its log."""

    def point(subset: Log, status: Array) -> dict[str, Array]:
        # Convert only the columns in use, so that no temporary array of size D is needed.
        used, capacity = jnp.concatenate([subset.members, problem.kept]), len(subset.members)
        compact = problem._replace(
            scale=problem.scale[used],
            loadings=problem.loadings[:, used],
            kept=jnp.arange(capacity, len(used)),
        )
        more = {"size": subset.size, "rss": subset.rss * problem.samples * problem.target_scale**2}
        coef, status, more = take((jnp.pad(subset.coef, (0, len(problem.kept))), status, more), None)
        fields = take(finish(compact, coef, status, None, **more), 0)
        coef = jnp.zeros_like(problem.scale).at[used].set(fields["coef"])
        return fields | {"coef": coef, "support": coef != 0}

    return jax.vmap(point)(take(log, rows), jnp.where(problem.valid, status, Status.INVALID_INPUT))


@kernel(static=("method", "rows", "slots"))
def _make_rules(
    design: Design,
    problems: Problem,
    max_size: int,
    max_rss: Array | None,
    alphas: Array | None,
    method: str,
    rows: int,
    slots: int,
) -> tuple[Array, GreedyRule, Searched]:
    """Whether each lane is valid, its rule without a copy of its problem, and its empty outcome."""

    def pose(
        problem: Problem, max_rss: Array | None, alphas: Array | None
    ) -> tuple[Array, GreedyRule, Searched]:
        valid = problem.valid
        bound = min_price = jnp.zeros_like(problem.samples)
        if max_rss is not None:
            valid &= max_rss >= 0
            bound = divide(jnp.sqrt(max_rss / problem.samples), problem.target_scale) ** 2
        if alphas is not None:
            min_price = jnp.min(jnp.where(alphas >= 0, price_of(problem, alphas), jnp.inf))
        rule = GreedyRule(cast(Problem, None), jnp.int32(max_size), bound, min_price, method)
        return valid, rule, Searched(empty_log(design, rows, slots), rule.begin(rows), ~valid, jnp.int32(0))

    return jax.vmap(pose)(problems, max_rss, alphas)


def _waiting(outcome: Searched, capacity: int) -> Array:
    return ~outcome.finished & (outcome.capacity < capacity)


@kernel()
def _any_waiting(outcome: Searched, capacity: int) -> Array:
    return _waiting(outcome, capacity).any()


@kernel(static=("size",))
def _gather(
    rules: GreedyRule, outcome: Searched, capacity: int, size: int
) -> tuple[Array, GreedyRule, Array]:
    """The next lanes to run, their rules, and which are idle. Idle ones get an out-of-range index."""
    idle = ~_waiting(outcome, capacity)
    (chunk,) = next_lanes(idle, size)
    return jnp.where(idle[chunk], len(idle), chunk), *take((rules, idle), chunk)


@kernel(donate=("outcome",), scatters=True)
def _store(outcome: Searched, chunk: Array, searches: Search) -> Searched:
    log = jax.tree.map(
        lambda old, new: lax.dynamic_update_slice(old, new, (0,) * old.ndim),
        take(outcome.log, chunk),
        searches.log,
    )
    capacity = jnp.int32(searches.log.members.shape[-1])
    return put(outcome, chunk, Searched(log, searches.memory, searches.choice.sign == 0, capacity))
