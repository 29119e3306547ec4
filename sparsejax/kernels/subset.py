"""Least squares on a subset of columns that changes one at a time.

The state holds the dual basis B = G⁻¹X_Sᵀ in fixed slots, so that the coefficients are By and the diagonal
of G⁻¹ is ‖B_j‖². A move is a rank-one update and one pass over X. In float32 this is about a hundred times
more accurate than updating G⁻¹ itself. All quantities belong to the plain problem of `core.problem`.

A `ridge` λ (D,) is fitted by augmenting X with the rows of diag(√λ). Only the members' rows are stored, one
for each slot. The row of any other column is orthogonal to the subset, and only adds λ to its squared length.
"""

from typing import NamedTuple

import chex
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, inner, matmul, root
from sparsejax.core.problem import Problem

MAX_INFLATION = 10  # A column is refused if it would raise the trace of G⁻¹ by more than this over ε.


class Subset(NamedTuple):
    """A least-squares fit with room for K columns."""

    members: Array  # (K,) the column in each slot, or D for an empty slot.
    filled: Array  # (K,)
    coef: Array  # (K,)
    columns: Array  # (K, N)
    dual: Array  # (K, N), zero in empty slots.
    residual: Array  # (N,)
    correlation: Array  # (D,) x_jᵀr.
    remaining: Array  # (D,) ‖(I − P) x_j‖², the part of each column that the subset does not span.

    @property
    def size(self) -> Array:
        return self.filled.sum(dtype=jnp.int32)

    @property
    def rss(self) -> Array:
        return jnp.sum(self.residual**2, axis=-1)

    @property
    def addable(self) -> Array:
        """(D,), false for columns that the subset spans, to within the rounding error of `remaining`."""
        return self.remaining > least_remaining(self.remaining)

    @property
    def vacancy(self) -> Array:
        """The first empty slot, or K."""
        slots = jnp.arange(len(self.filled), dtype=jnp.int32)
        return jnp.min(jnp.where(self.filled, len(slots), slots))


class Choice(NamedTuple):
    """A change to a subset."""

    sign: Array  # 1 to fill the slot, -1 to empty it, 0 to change nothing.
    slot: Array
    feature: Array  # What fills it.


class Move(NamedTuple):
    """A choice, worked out as far as is possible without a pass over X."""

    sign: Array
    slot: Array
    entry: Array  # What the slot then holds in `members`.
    column: Array  # (N,) the column that enters.
    direction: Array  # (N,) the unit vector that the span gains or loses.
    overlap: Array  # (K,) how much of `direction` leaves each dual vector.
    along: Array  # How much of `direction` leaves the residual.
    explained: Array  # The product of `direction` with y.


def least_remaining(like: Array) -> float:
    """The least `remaining` d that can be trusted: adding such a column puts errors of ε/√d in the rest."""
    return 5 * epsilon(like) ** (2 / 3)


def empty_subset(design: Design, problem: Problem, ridge: Array | None, capacity: int) -> Subset:
    target = _target(problem, ridge, capacity)
    slots = jnp.zeros((capacity, len(target)), design.dtype)
    return Subset(
        members=jnp.full(capacity, design.shape[1], jnp.int32),
        filled=jnp.zeros(capacity, bool),
        coef=slots[:, 0],
        columns=slots,
        dual=slots,
        residual=target,
        correlation=problem.correlate(design, problem.target),
        remaining=problem.free.astype(design.dtype) + (0 if ridge is None else ridge),
    )


def aim(design: Design, problem: Problem, ridge: Array | None, subset: Subset, choice: Choice) -> Move:
    """The move for a `choice`. Its sign is 0 if no slot is free, or if the subset would become singular."""
    (sign, slot, feature), capacity = choice, len(subset.members)
    sign, here = sign * (slot < capacity), jnp.arange(capacity) == slot
    adding, column = sign > 0, problem.columns(design, feature)
    if ridge is not None:
        column = jnp.concatenate([column, root(ridge[feature]) * here])
    novel, overlap = jnp.where(adding, column, subset.dual[slot]), jnp.zeros_like(subset.coef)
    for _ in range(2):  # The second projection removes the rounding error of the first.
        shares = inner(subset.dual, novel)
        novel -= adding * matmul(shares, subset.columns)
        overlap = adding * overlap + shares

    inverse_length = jnp.abs(sign) * divide(1.0, root(jnp.sum(novel**2)))
    direction, overlap = novel * inverse_length, (overlap - (adding & here)) * inverse_length
    # The rise in the trace of G⁻¹. It catches nearly singular subsets that the test on `remaining` misses.
    inflation = jnp.sum(overlap**2)
    singular = adding & ((inflation == 0) | (inflation > MAX_INFLATION / epsilon(inflation)))
    explained = jnp.sum(direction * _target(problem, ridge, capacity))
    return Move(
        sign=sign * ~singular,
        slot=slot,
        entry=jnp.where(adding, feature, design.shape[1]).astype(jnp.int32),
        column=column,
        direction=direction,
        overlap=overlap,
        along=jnp.where(adding, inner(direction, subset.residual), -explained),
        explained=explained,
    )


def cosines(design: Design, problem: Problem, ridge: Array | None, subset: Subset, move: Move) -> Array:
    """(D,) each column's product with the move's direction: the pass over X."""
    upper, lower = jnp.split(move.direction, [design.shape[0]])
    products = problem.correlate(design, upper)
    # The ridge row of a column that enters does not matter, since `apply` clears its scores.
    return products if ridge is None else products.at[subset.members].add(root(ridge[subset.members]) * lower)


def apply(subset: Subset, move: Move, cosines: Array, candidates: Array) -> Subset:
    """Make a move, given the `cosines` of the `candidates`, which are the columns that the subset scores."""
    chex.assert_equal_shape([cosines, candidates, subset.correlation])
    sign, moving = move.sign, move.sign != 0
    here = moving & (jnp.arange(len(subset.dual)) == move.slot)
    stays = 1 + jnp.minimum(sign, 0) * here  # A factor, since `where` does not vectorise as well.
    # Without the barrier, XLA would fuse these vectors into the update and recompute them for each entry.
    stays, shares, direction = lax.optimization_barrier(
        (stays, stays * moving * move.overlap, move.direction)
    )
    along = moving * move.along
    # Depending on `along` orders the write to `columns` after the read, or XLA would copy them every move.
    entering = (sign > 0) & jnp.isfinite(along)
    # A column that enters, or was refused as singular, gets exact zeros so that it is not chosen again.
    spanned = candidates == move.entry
    return Subset(
        members=jnp.where(here, move.entry, subset.members),
        filled=subset.filled ^ here,
        coef=stays * subset.coef - shares * move.explained,
        columns=subset.columns.at[jnp.where(entering, move.slot, len(here))].set(move.column),
        dual=stays[:, None] * subset.dual - jnp.outer(shares, direction),
        residual=subset.residual - along * move.direction,
        correlation=jnp.where(spanned & moving, 0, subset.correlation - along * cosines),
        remaining=jnp.where(spanned, 0, subset.remaining - sign * cosines**2),
    )


def _target(problem: Problem, ridge: Array | None, capacity: int) -> Array:
    return problem.target if ridge is None else jnp.pad(problem.target, (0, capacity))
