"""Running a batch of greedy searches, and logging the subsets that they visit.

Each move needs the product of X with one vector, and reading X for a few vectors costs almost as much as for
two dozen. So when lanes are few, each plans its next moves among a pool of its best candidates, and one pass
over X serves the whole plan. The moves are then made for as long as they are what the search would choose
among all columns. The pool therefore changes the time taken, and never the answer.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, put, take
from sparsejax.core.linalg import inner
from sparsejax.core.subset import Move, aim, empty_subset
from sparsejax.solvers.greedy_rules import Lane, Search, begin, scores, step

POOL = 512
LONGEST_PLAN = 24
VECTORS_PER_PASS = 72  # From here on a pass is limited by arithmetic, and planning saves nothing.
LARGE_DESIGN = 2**22  # Entries. A smaller X is read from the cache.
MOVES_PER_BLOCK = 32


class Log(NamedTuple):
    """R subsets in the order visited, with room for K features. A log of one row holds the latest."""

    members: Array  # (R, K)
    coef: Array  # (R, K)
    size: Array  # (R,) -1 in rows not reached.
    rss: Array  # (R,)
    # SBR's subset is a solution at the prices between these two. Where it is none, the first is infinite.
    lowest_price: Array  # (R,)
    highest_price: Array  # (R,)

    @property
    def last(self) -> Array:
        return jnp.sum(self.size >= 0, axis=-1) - 1


class Run(NamedTuple):
    """A search and its log."""

    search: Search
    log: Log
    moves: Array
    finished: Array


def empty_log(design: Design, rows: int, capacity: int) -> Log:
    members = jnp.full((rows, capacity), design.shape[1], jnp.int32)
    never = jnp.full(rows, jnp.inf, design.dtype)
    return Log(
        members, jnp.zeros_like(members, design.dtype), jnp.full(rows, -1, jnp.int32), never, never, never
    )


def run(design: Design, lanes: Lane, method: str, capacity: int, rows: int, max_moves: int) -> Run:
    """Search until each lane ends, needs more than `capacity` slots, or has made `max_moves`."""
    depth = _plan_length(design, len(lanes.max_size), capacity)
    advance = functools.partial(_advance, design, lanes, max_moves, method, depth)
    return drive(advance, _init(design, lanes, method, capacity, rows))


def _plan_length(design: Design, lanes: int, capacity: int) -> int:
    """How many moves share a pass. An accelerator gains less from this than the extra steps cost it."""
    rows, features = design.shape
    depth = min(LONGEST_PLAN, VECTORS_PER_PASS // lanes, capacity)
    worthwhile = on_cpu() and rows * features >= LARGE_DESIGN and features >= 4 * POOL and depth >= 4
    return depth if worthwhile else 1


@kernel(static=("method", "capacity", "rows"))
def _init(design: Design, lanes: Lane, method: str, capacity: int, rows: int) -> Run:
    def start(lane: Lane) -> Run:
        search = begin(method, lane, empty_subset(design, lane.problem, capacity))
        return _record(search, empty_log(design, rows, capacity), jnp.int32(0), 1)

    return jax.vmap(start)(lanes)


# Not a `kernel`: its code generator would fill one lane's slot at a time, which slows many small lanes.
@functools.partial(jax.jit, static_argnames=("method", "depth"), donate_argnames="runs")
def _advance(design: Design, lanes: Lane, max_moves: Array, method: str, depth: int, runs: Run) -> Run:
    everything = jnp.arange(design.shape[1], dtype=jnp.int32)

    @jax.vmap
    def make(lane: Lane, run: Run, move: Move, cosines: Array) -> Run:
        move = move._replace(sign=move.sign * ~run.finished)
        search = step(method, lane, run.search, move, cosines, everything)
        moved = jnp.any(search.subset.filled != run.search.subset.filled)
        return _record(search, run.log, run.moves + moved, max_moves)

    correlate = jax.vmap(lambda lane, vectors: lane.problem.correlate(design, vectors))

    def one_move(carry: tuple[int, Run]) -> tuple[int, Run]:
        count, runs = carry
        moves = jax.vmap(functools.partial(_aim, design))(lanes, runs.search)
        return count + 1, make(lanes, runs, moves, correlate(lanes, moves.direction))

    if depth == 1:
        return lax.while_loop(lambda c: (c[0] < MOVES_PER_BLOCK) & ~c[1].finished.all(), one_move, (0, runs))[
            1
        ]

    plans = jax.vmap(functools.partial(_plan, design, method, depth))(lanes, runs.search)
    cosines = correlate(lanes, plans.direction)

    def planned_move(carry: tuple[int, Array, Run]) -> tuple[int, Array, Run]:
        count, on_plan, runs = carry
        moves = take(plans, (slice(None), count))
        runs = make(lanes, runs, moves._replace(sign=moves.sign * on_plan), cosines[:, count])
        on_plan &= ~runs.finished & _agrees(runs.search, take(plans, (slice(None), count + 1)))
        return count + 1, on_plan, runs

    return lax.while_loop(lambda c: (c[0] < depth) & c[1].any(), planned_move, (0, ~runs.finished, runs))[2]


def _aim(design: Design, lane: Lane, search: Search) -> Move:
    return aim(design, lane.problem, search.subset, search.choice.slot, search.choice.feature, search.sign)


def _plan(design: Design, method: str, depth: int, lane: Lane, search: Search) -> Move:
    """The next `depth` moves if only a pool of columns could be added. The first is already chosen."""
    subset = search.subset
    pool = lax.top_k(scores(method, subset).astype(jnp.float32), POOL)[1]  # In float64 it is far slower.
    columns = lane.problem.columns(design, pool)

    def imagine(search: Search, _: None) -> tuple[Search, Move]:
        move = _aim(design, lane, search)
        return step(method, lane, search, move, inner(columns, move.direction), pool), move

    pooled = subset._replace(correlation=subset.correlation[pool], remaining=subset.remaining[pool])
    return lax.scan(imagine, search._replace(subset=pooled), length=depth)[1]


def _agrees(search: Search, move: Move) -> Array:
    choice = search.choice
    return (
        (move.sign == choice.sign)
        & (move.slot == choice.slot)
        & ((move.sign < 0) | (move.entry == choice.feature))
    )


def _record(search: Search, log: Log, moves: Array, max_moves: Array | int) -> Run:
    subset, choice = search.subset, search.choice
    lowest_price = jnp.where(choice.stable, choice.gain, jnp.inf)
    size = subset.filled.sum(dtype=jnp.int32)
    row = Log(subset.members, search.coef, size, subset.rss, lowest_price, search.price)
    log = put(log, jnp.minimum(moves, len(log.rss) - 1), row)
    return Run(search, log, moves, (search.sign == 0) | (moves >= max_moves))
