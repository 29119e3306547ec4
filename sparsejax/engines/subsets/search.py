"""The one search over subsets. A `Rule` chooses each move, and says which subsets to log.

Each move needs the product of X with one vector, and reading X for a few vectors costs almost as much as for
two dozen. So when lanes are few, each plans its next moves among a pool of its best candidates, and one pass
over X serves the whole plan. The moves are then made for as long as they are what the rule would choose
among all columns. The pool therefore changes the time taken, and never the answer.
"""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import block, block_width, drive, lane_block, next_lanes, put, take
from sparsejax.core.linalg import inner, strongest
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.kernels.subset import Choice, Move, Subset, aim, apply, cosines, empty_subset

VECTORS_PER_PASS = 72  # From here on a pass is limited by arithmetic, and planning saves nothing.
MOVES_PER_BLOCK = 32


class Log(NamedTuple):
    """R subsets, with room for K features each."""

    members: Array  # (R, K)
    coef: Array  # (R, K)
    size: Array  # (R,) -1 in rows not written.
    rss: Array  # (R,)


class Search(NamedTuple):
    """One lane: a subset, and the move that it will make next."""

    subset: Subset
    choice: Choice  # If the search has finished with a sign other than 0, it ran out of slots or moves.
    memory: Any  # The rule's.
    log: Log
    moves: Array
    finished: Array


class Rule(Protocol):
    """One lane's problem and way of choosing, as a pytree."""

    @property
    def problem(self) -> Problem: ...

    @property
    def ridge(self) -> Array | None:
        """As in `kernels.subset`. A search with a ridge does not plan its moves ahead."""

    def begin(self, rows: int) -> Any:
        """The memory, before the empty subset has been seen."""

    def scores(self, subset: Subset, candidates: Array) -> Array:
        """How good each of the `candidates` is to add. Only planning ahead needs it."""

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Any]:
        """The next move, the row of the log that the subset goes in, and the new memory.

        `made` is the sign of the move just made. It is 0 if the subset is unchanged, which must be harmless.
        """


def search_subsets(
    design: Design, rules: Any, capacity: int, rows: int, max_moves: int, idle: Any = None
) -> Search:
    """Follow each rule that is not `idle` until it ends, outgrows `capacity` or makes `max_moves`."""
    searches = _init(design, rules, idle, capacity, rows)
    lanes, plan = len(searches.moves), plan_for(design)
    length = min(plan.search.moves_ahead, VECTORS_PER_PASS // lanes, capacity)

    def advance(searches: Search) -> Search:
        if length >= 4 and rules.ridge is None:
            return _advance_by_plan(design, rules, max_moves, searches, length, plan.search.pool)
        width = block_width(searches.finished, lanes) if plan.is_large else lanes
        return _advance(design, rules, max_moves, searches, width)

    return drive(advance, searches)


def empty_log(design: Design, rows: int, capacity: int) -> Log:
    members = jnp.full((rows, capacity), design.shape[1], jnp.int32)
    coef = jnp.zeros_like(members, design.dtype)
    return Log(members, coef, jnp.full(rows, -1, jnp.int32), jnp.full(rows, jnp.inf, design.dtype))


@kernel(static=("capacity", "rows"))
def _init(design: Design, rules: Any, idle: Array | None, capacity: int, rows: int) -> Search:
    def start(rule: Rule, idle: Array | None) -> Search:
        subset, zero = empty_subset(design, rule.problem, rule.ridge, capacity), jnp.int32(0)
        log, finished = empty_log(design, rows, capacity), jnp.bool_(False) if idle is None else idle
        search = Search(subset, Choice(zero, zero, zero), rule.begin(rows), log, zero, finished)
        return _choose(rule, 1, search, zero, _everything(design))

    return jax.vmap(start)(rules, idle)


@kernel(static=("width",), donate=("searches",), scatters=True)
def _advance(design: Design, rules: Any, max_moves: Array, searches: Search, width: int) -> Search:
    def step(rule: Rule, search: Search) -> Search:
        move = _aim(design, rule, search)
        products = cosines(design, rule.problem, rule.ridge, search.subset, move)
        return _follow(rule, max_moves, search, move, products, _everything(design))

    def run(rules: Any, searches: Search) -> Search:
        steps = functools.partial(jax.vmap(step), rules)
        return lane_block(steps, searches, MOVES_PER_BLOCK, lambda searches: ~searches.finished.all())

    if width == len(searches.moves):
        return run(rules, searches)
    index = next_lanes(searches.finished, width)
    return put(searches, index, run(*take((rules, searches), index)))


@kernel(static=("length", "size"), donate=("searches",), scatters=True)
def _advance_by_plan(
    design: Design, rules: Any, max_moves: Array, searches: Search, length: int, size: int
) -> Search:
    plans, products = jax.vmap(functools.partial(_plan, design, max_moves, length, size))(rules, searches)
    follow = jax.vmap(_follow, (0, None, 0, 0, 0, None))

    def step(state: tuple[Array, Array, Search]) -> tuple[Array, Array, Search]:
        count, on_plan, searches = state
        moves, following = take(plans, np.s_[:, count]), take(plans, np.s_[:, count + 1])
        entry = jnp.where(on_plan, moves.entry, design.shape[1])
        moves = moves._replace(sign=moves.sign * on_plan, entry=entry)
        searches = follow(rules, max_moves, searches, moves, products[:, count], _everything(design))
        sign, slot, feature = searches.choice
        same_feature = (sign < 0) | (following.entry == feature)
        agrees = (following.sign == sign) & (following.slot == slot) & same_feature
        return count + 1, on_plan & agrees & ~searches.finished, searches

    return block(step, (jnp.int32(0), ~searches.finished, searches), length, lambda state: state[1].any())[2]


def _plan(
    design: Design, max_moves: Array, length: int, size: int, rule: Rule, search: Search
) -> tuple[Move, Array]:
    """The next moves if only a pool of `size` columns could be added, and their cosines."""
    subset = search.subset
    pool = strongest(rule.scores(subset, _everything(design)), size)
    columns = rule.problem.columns(design, pool)

    def trial_move(search: Search, _: None) -> tuple[Search, Move]:
        move = _aim(design, rule, search)
        return _follow(rule, max_moves, search, move, inner(columns, move.direction), pool), move

    pooled = subset._replace(correlation=subset.correlation[pool], remaining=subset.remaining[pool])
    moves = lax.scan(trial_move, search._replace(subset=pooled), length=length)[1]
    return moves, rule.problem.correlate(design, moves.direction)


def _everything(design: Design) -> Array:
    return jnp.arange(design.shape[1], dtype=jnp.int32)


def _aim(design: Design, rule: Rule, search: Search) -> Move:
    choice = search.choice._replace(sign=(search.choice.sign * ~search.finished).astype(design.dtype))
    return aim(design, rule.problem, rule.ridge, search.subset, choice)


def _follow(
    rule: Rule, max_moves: Array, search: Search, move: Move, cosines: Array, candidates: Array
) -> Search:
    subset = apply(search.subset, move, cosines, candidates)
    search = search._replace(subset=subset, moves=search.moves + (move.sign != 0))
    return _choose(rule, max_moves, search, move.sign, candidates)


def _choose(rule: Rule, max_moves: Array | int, search: Search, made: Array, candidates: Array) -> Search:
    subset, (choice, row, memory) = search.subset, rule.choose(search, made, candidates)
    choice = Choice(*(part.astype(jnp.int32) for part in choice))
    log = put(search.log, row, Log(subset.members, subset.coef, subset.size, subset.rss))
    ended = (choice.sign == 0) | (choice.slot >= len(subset.coef)) | (search.moves >= max_moves)
    return Search(subset, choice, memory, log, search.moves, search.finished | ended)
