"""Improving a model by single changes, each scored with the exact evidence, until none helps.

This is Single Best Replacement with the log posterior as its score. A ridge is least squares on columns
lengthened by a row of √λ each, so `core.subset` scores every addition and removal in one pass over X.
"""

import functools
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import drive, stage
from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.core.subset import Subset, empty_subset, move
from sparsejax.solvers.evidence import Evidence
from sparsejax.solvers.posterior import Setting

LEAST_CAPACITY = 32
MOVES_PER_BLOCK = 32
MOVES_PER_SLOT = 8  # Every move raises the score, so only rounding could make a search this long.


class Search(NamedTuple):
    """One lane. `inside`, `height` and `status` describe the model before the latest step."""

    subset: Subset
    gamma: Array
    width: Array
    waiting: Array  # (D,) positive for features of the start that are not in yet.
    spent: Array  # The sum of the members' prices.
    moves: Array
    inside: Array  # (D,) the model.
    height: Array  # Its ln(evidence × prior odds).
    status: Array  # TOO_DENSE if a feature would help but there is no room for it.
    finished: Array


class Moves(NamedTuple):
    """What switching each feature would do. Every field is (D,)."""

    inside: Array
    gain: Array  # The rise in the log posterior; −inf if the change cannot be made.
    price: Array  # The rise in the sum of prices.


class _Lengthened(NamedTuple):
    """The plain problem with a row for each slot, which holds √λ of the column in it.

    A column outside the subset has a row of its own that nothing else touches, so it needs none here.
    """

    plain: Problem
    ridge: Array
    members: Array

    @property
    def target(self) -> Array:
        return jnp.pad(self.plain.target, (0, len(self.members)))

    def columns(self, design: Design, feature: Array) -> Array:
        row = root(self.ridge[feature]) * (self.members == feature)
        return jnp.concatenate([self.plain.columns(design, feature), row])

    def correlate(self, design: Design, vector: Array) -> Array:
        upper, lower = jnp.split(vector, [design.shape[0]])
        return (
            self.plain.correlate(design, upper).at[self.members].add(root(self.ridge[self.members]) * lower)
        )


def climb(
    design: Design,
    setting: Setting,
    gammas: np.ndarray,
    widths: np.ndarray,
    starts: np.ndarray,
    improve: bool = True,
) -> Search:
    """Search one problem from W `starts` (W, D), each at its own γ and slab width.

    A start holds the features where it is positive, or the highest of them if there are too many. Without
    `improve`, the starts are only scored.
    """
    gammas, widths, starts = (np.asarray(array, design.dtype) for array in (gammas, widths, starts))
    limit = int(setting.size_limit)
    while True:
        size = min(np.count_nonzero(starts, axis=1).max() + 4, limit)
        capacity = max(LEAST_CAPACITY, 1 << (int(size) - 1).bit_length())
        with stage(1, 1):
            searches = _init(design, setting, gammas, widths, starts, capacity=capacity)
            searches = drive(functools.partial(_advance, design, setting, improve), searches)
        if not improve or capacity >= limit or Status.TOO_DENSE not in np.asarray(searches.status):
            return searches
        starts = np.asarray(searches.inside).astype(design.dtype)  # Out of slots, so go on with more.


@kernel(static=("capacity",))
def _init(
    design: Design, setting: Setting, gammas: Array, widths: Array, starts: Array, capacity: int
) -> Search:
    problem, empty = setting.problem, empty_subset(design, setting.problem, capacity)
    columns, dual, residual = (
        jnp.pad(field, [(0, 0)] * (field.ndim - 1) + [(0, capacity)])
        for field in (empty.columns, empty.dual, empty.residual)
    )

    def begin(gamma: Array, width: Array, start: Array) -> Search:
        remaining = problem.free + setting.evidence.at_width(width).ridge
        subset = empty._replace(columns=columns, dual=dual, residual=residual, remaining=remaining)
        zero, count = jnp.zeros_like(gamma), jnp.int32(0)
        return Search(subset, gamma, width, start, zero, count, start < 0, zero, count, jnp.bool_(False))

    return jax.vmap(begin)(gammas, widths, starts)


@kernel(donate=("searches",))
def _advance(design: Design, setting: Setting, improve: bool, searches: Search) -> Search:
    step = jax.vmap(functools.partial(_step, design, setting, improve))
    return lax.while_loop(
        lambda carry: (carry[0] < MOVES_PER_BLOCK) & ~carry[1].finished.all(),
        lambda carry: (carry[0] + 1, step(carry[1])),
        (0, searches),
    )[1]


def score_moves(setting: Setting, evidence: Evidence, search: Search) -> Moves:
    subset, problem = search.subset, setting.problem
    inside = jnp.zeros_like(problem.free).at[subset.members].set(True)
    lengthened = cast(Problem, _Lengthened(problem, evidence.ridge, subset.members))
    rise = (-subset.gains()).at[subset.members].set(subset.losses(lengthened))
    pivots = subset.remaining.at[subset.members].set(divide(1.0, jnp.sum(subset.dual**2, axis=1)))
    sign = jnp.where(inside, -1, 1)
    price = sign * evidence.price(pivots, evidence.ridge)
    gain = evidence.fit(subset.rss + rise) - evidence.fit(subset.rss) - price
    gain += sign * (search.gamma + setting.offset)
    return Moves(inside, jnp.where(inside | subset.addable, gain, -jnp.inf), price)


def _step(design: Design, setting: Setting, improve: bool, search: Search) -> Search:
    subset, evidence = search.subset, setting.evidence.at_width(search.width)
    moves, capacity = score_moves(setting, evidence, search), len(subset.members)
    room = subset.filled.sum() + 1 <= jnp.minimum(capacity, setting.size_limit)
    gain = jnp.where(moves.inside | room, moves.gain, -jnp.inf)
    waiting = jnp.where(moves.inside | (gain == -jnp.inf), 0, search.waiting)
    loading = jnp.any(waiting > 0)
    feature = jnp.argmax(jnp.where(loading, waiting, gain))
    margin = 1e-6 + 4 * epsilon(gain) * evidence.samples  # A smaller gain may be rounding.
    tired = search.moves >= MOVES_PER_SLOT * capacity
    finished = search.finished | tired | ~(loading | (improve & (gain[feature] > margin)))
    status = jnp.where(jnp.any(moves.gain > margin), Status.TOO_DENSE, Status.CONVERGED)

    remove = moves.inside[feature]
    slot = jnp.argmax(jnp.where(remove, subset.members == feature, ~subset.filled))
    sign = jnp.where(finished, 0, jnp.where(remove, -1, 1)).astype(design.dtype)
    lengthened = _Lengthened(
        setting.problem, evidence.ridge, subset.members.at[slot].set(feature.astype(jnp.int32))
    )
    return search._replace(
        subset=move(design, cast(Problem, lengthened), subset, slot, feature, sign),
        waiting=waiting,
        spent=search.spent + jnp.where(finished, 0, moves.price[feature]),
        moves=search.moves + ~finished,
        inside=moves.inside,
        height=evidence.fit(subset.rss)
        - search.spent
        + jnp.sum(moves.inside * (search.gamma + setting.offset)),
        status=jnp.where(tired, Status.MAX_STEPS, status).astype(jnp.int32),
        finished=finished,
    )
