"""From a batch of problems to the logs of their greedy searches, in bounded memory, and on to a result.

Lanes run in chunks. A move costs in proportion to the slots that a lane has room for, so searches that may
end early first run with few. Those that outgrow them are gathered into chunks of their own, and start again.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch
from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, put, stage, take
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.solvers.greedy_rules import Lane
from sparsejax.solvers.greedy_search import Log, Run, empty_log, run

DEFAULT_SIZE = 100
MOVES_PER_SLOT = 6  # Bounds SBR, which needs 2 or so on strongly correlated columns.
FEWEST_SLOTS, ENOUGH_SLOTS, GROWTH = 16, 128, 2.5
CPU_LANES = 256  # Enough for efficient products, and few enough for small problems to stay in the cache.
CHUNK_ENTRIES = 2**26


class Outcome(NamedTuple):
    """What is known of each lane's search."""

    log: Log
    valid: Array
    finished: Array  # If it is false in the end, the search ran out of moves.
    capacity: Array  # That of its latest run.


def default_size(batch: Batch) -> int:
    """The `max_size` of a greedy path that was given none."""
    (rows, features), kept = batch.data.shape, len(batch.data.kept)
    return max(0, min(features - kept, rows - 1 - kept, DEFAULT_SIZE))


def explore(
    batch: Batch, method: str, max_size: int, *, max_rss: Any = None, alphas: Any = None
) -> tuple[Lane, Outcome]:
    """Search every problem up to `max_size`, or until it meets `max_rss` (P,) or settles `alphas` (P, L)."""
    design, count = batch.design, len(batch.targets)
    slots = min(max(max_size, FEWEST_SLOTS), *design.shape)
    if design.shape != batch.data.shape:
        slots = min(design.shape)  # Padded problems share one program, whatever their size.
    max_moves = slots * (MOVES_PER_SLOT if method == "sbr" else 1)
    rows = 1 if max_rss is not None else max_moves + 1
    limits, outcome = _pose(design, batch.problems, min(max_size, slots), max_rss, alphas, rows, slots)
    lanes = Lane(batch.problems, *limits)

    capacities = [slots]
    if max_rss is not None or alphas is not None:
        # Each capacity is compiled apart, which a few lanes do not repay.
        capacities = _ladder(FEWEST_SLOTS if count > CPU_LANES else ENOUGH_SLOTS, slots)
    for capacity in capacities:
        size = _chunk_size(design, count, capacity, capacities[0])

        def next_chunk(outcome: Outcome, capacity: int = capacity, size: int = size) -> Outcome:
            chunk, chunk_lanes = _gather(lanes, outcome, capacity, size)
            with stage(0, 0):
                runs = run(design, chunk_lanes, method, capacity, rows, max_moves)
            return _store(outcome, chunk, runs)

        outcome = drive(next_chunk, outcome, functools.partial(_any_waiting, capacity=capacity))
    return lanes, outcome


def price_of(problem: Problem, alphas: Array) -> Array:
    """From the caller's penalties to the plain problem's price of a feature."""
    return divide(jnp.sqrt(2 * alphas), problem.target_scale) ** 2


def describe(problem: Problem, log: Log, rows: Array, status: Array) -> dict[str, Array]:
    """The fields that all greedy results have, for one lane's subsets at `rows` (L,) of its log."""

    def point(subset: Log, status: Array) -> dict[str, Array]:
        # Restoring only the columns in use leaves the answer as the one array of size D.
        used, capacity = jnp.concatenate([subset.members, problem.kept]), len(subset.members)
        compact = problem._replace(
            scale=problem.scale[used],
            loadings=problem.loadings[:, used],
            kept=jnp.arange(capacity, len(used)),
        )
        values, intercept = compact.restore(jnp.pad(subset.coef, (0, len(problem.kept))))
        valid = status != Status.INVALID_INPUT
        coef = jnp.zeros_like(problem.scale).at[used].set(jnp.where(valid, values, 0))
        return {
            "coef": coef,
            "intercept": jnp.where(valid, intercept, 0),
            "support": coef != 0,
            "status": status.astype(jnp.int32),
            "size": jnp.where(valid, subset.size, 0),
            "rss": jnp.where(valid, subset.rss * problem.samples * problem.target_scale**2, 0),
        }

    return jax.vmap(point)(take(log, rows), status)


def _ladder(first: int, last: int) -> list[int]:
    return [last] if 2 * first > last else [first, *_ladder(int(first * GROWTH), last)]


def _chunk_size(design: Design, count: int, capacity: int, first_capacity: int) -> int:
    rows, features = design.shape
    most = CHUNK_ENTRIES // (2 * capacity * rows + 8 * features)
    if on_cpu():
        most = min(most, CPU_LANES * first_capacity // capacity)
    return int(np.ceil(count / np.ceil(count / max(1, most))))


@kernel(static=("rows", "slots"))
def _pose(
    design: Design,
    problems: Problem,
    max_size: int,
    max_rss: Array | None,
    alphas: Array | None,
    rows: int,
    slots: int,
) -> tuple[Any, Outcome]:
    """Each lane's limits in the plain problem's units, and its outcome before any search."""

    def pose(problem: Problem, max_rss: Array | None, alphas: Array | None) -> tuple[Any, Outcome]:
        valid = problem.valid
        bound = min_price = jnp.zeros_like(problem.samples)
        if max_rss is not None:
            valid &= max_rss >= 0
            bound = divide(jnp.sqrt(max_rss / problem.samples), problem.target_scale) ** 2
        if alphas is not None:
            min_price = jnp.min(jnp.where(alphas >= 0, price_of(problem, alphas), jnp.inf))
        outcome = Outcome(empty_log(design, rows, slots), valid, ~valid, jnp.int32(0))
        return (jnp.int32(max_size), bound, min_price), outcome

    return jax.vmap(pose)(problems, max_rss, alphas)


def _waiting(outcome: Outcome, capacity: int) -> Array:
    return ~outcome.finished & (outcome.capacity < capacity)


@kernel()
def _any_waiting(outcome: Outcome, capacity: int) -> Array:
    return _waiting(outcome, capacity).any()


@kernel(static=("size",))
def _gather(lanes: Lane, outcome: Outcome, capacity: int, size: int) -> tuple[Array, Lane]:
    """The next lanes to run. Indices past the last lane fill the chunk, and have nothing to do."""
    waiting, chunk = lax.top_k(_waiting(outcome, capacity).astype(jnp.float32), size)
    lanes = take(lanes, chunk)
    idle = waiting == 0
    return jnp.where(idle, len(outcome.finished), chunk), lanes._replace(max_size=lanes.max_size * ~idle)


# Not a `kernel`, whose code generator would scatter one lane at a time.
@functools.partial(jax.jit, donate_argnames="outcome")
def _store(outcome: Outcome, chunk: Array, runs: Run) -> Outcome:
    capacity = runs.log.members.shape[-1]
    log = jax.tree.map(
        lambda old, new: lax.dynamic_update_slice(old, new, (0,) * old.ndim),
        take(outcome.log, chunk),
        runs.log,
    )
    finished = runs.search.choice.sign == 0
    return put(outcome, chunk, Outcome(log, outcome.valid[chunk], finished, jnp.int32(capacity)))
