"""Least squares on a subset of columns that changes one at a time, with every next move scored at once.

The state holds the dual basis B = G⁻¹X_Sᵀ in fixed slots, so that the coefficients are By and the diagonal
of G⁻¹ is ‖B_j‖². A move is a rank-one update and one pass over X. In float32 this is about a hundred times
more accurate than updating G⁻¹ itself. All quantities belong to the plain problem of `core.problem`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.design import Design
from sparsejax.core.linalg import divide, epsilon, inner, matmul, root
from sparsejax.core.problem import Problem


class Subset(NamedTuple):
    """A least-squares fit with room for K columns."""

    members: Array  # (K,) the column in each slot, or D for an empty slot.
    filled: Array  # (K,)
    columns: Array  # (K, N)
    dual: Array  # (K, N), zero in empty slots.
    residual: Array  # (N,)
    correlation: Array  # (D,) x_jᵀr.
    remaining: Array  # (D,) ‖(I − P) x_j‖², the part of each column that the subset does not span.

    @property
    def rss(self) -> Array:
        return jnp.sum(self.residual**2, axis=-1)

    @property
    def addable(self) -> Array:
        """(D,), false for columns that the subset spans to within the rounding that `remaining` gathers."""
        # Adding a column with d remaining leaves errors of ε/√d in the others, which must stay below d.
        return self.remaining > 5 * epsilon(self.remaining) ** (2 / 3)

    def coef(self, problem: Problem) -> Array:
        """(K,) the coefficient in each slot."""
        return inner(self.dual, problem.target)

    def gains(self) -> Array:
        """(D,) how far the RSS falls on adding each column; 0 where it is not addable."""
        return divide(self.correlation**2, jnp.where(self.addable, self.remaining, 0))

    def losses(self, problem: Problem) -> Array:
        """(K,) how far the RSS rises on emptying each slot; 0 for empty ones."""
        return divide(self.coef(problem) ** 2, jnp.sum(self.dual**2, axis=1))


class Move(NamedTuple):
    """One change to a subset, worked out as far as is possible without a pass over X."""

    sign: Array  # 1 to fill the slot, -1 to empty it, 0 to change nothing.
    slot: Array
    entry: Array  # What the slot then holds in `members`.
    column: Array  # (N,) the column that enters.
    direction: Array  # (N,) the unit vector that the span gains or loses.
    overlap: Array  # (K,) how much of `direction` leaves each dual vector.
    along: Array  # How much of `direction` leaves the residual.


def empty_subset(design: Design, problem: Problem, capacity: int) -> Subset:
    rows, features = design.shape
    slots = jnp.zeros((capacity, rows), design.dtype)
    return Subset(
        members=jnp.full(capacity, features, jnp.int32),
        filled=jnp.zeros(capacity, bool),
        columns=slots,
        dual=slots,
        residual=problem.target,
        correlation=problem.correlate(design, problem.target),
        remaining=problem.free.astype(design.dtype),
    )


def move(
    design: Design, problem: Problem, subset: Subset, slot: Array, feature: Array, sign: Array
) -> Subset:
    """Put `feature` in the empty `slot` (sign 1), empty `slot` (sign -1), or change nothing (sign 0)."""
    change = aim(design, problem, subset, slot, feature, sign)
    return apply(subset, change, problem.correlate(design, change.direction))


def aim(design: Design, problem: Problem, subset: Subset, slot: Array, feature: Array, sign: Array) -> Move:
    """The first half of `move`."""
    adding = sign > 0
    column = problem.columns(design, feature)
    novel, overlap = jnp.where(adding, column, subset.dual[slot]), jnp.zeros_like(subset.dual[:, 0])
    for _ in range(2):  # The second projection removes the rounding error of the first.
        shares = inner(subset.dual, novel)
        novel -= adding * matmul(shares, subset.columns)
        overlap = adding * overlap + shares

    inverse_length = jnp.abs(sign) * divide(1.0, root(jnp.sum(novel**2)))
    direction = novel * inverse_length
    return Move(
        sign=sign,
        slot=slot,
        entry=jnp.where(adding, feature, design.shape[1]).astype(jnp.int32),
        column=column,
        direction=direction,
        overlap=(overlap - (adding & (jnp.arange(len(overlap)) == slot))) * inverse_length,
        along=inner(direction, jnp.where(adding, subset.residual, -problem.target)),
    )


def apply(subset: Subset, change: Move, cosines: Array) -> Subset:
    """The second half of `move`, given the product of each scored column with `change.direction`."""
    sign, moving = change.sign, change.sign != 0
    here = moving & (jnp.arange(len(subset.dual)) == change.slot)
    stays = 1 + jnp.minimum(sign, 0) * here  # A factor, since `where` does not vectorise as well.
    # Fused into the update, the work behind these vectors would be repeated for each entry of the basis.
    stays, shares, direction = lax.optimization_barrier(
        (stays, stays * moving * change.overlap, change.direction)
    )
    dual = stays[:, None] * subset.dual - jnp.outer(shares, direction)
    along = moving * change.along
    # `along` comes of reading `columns`. Unless the write waits for it too, XLA copies them at every move.
    entering = (sign > 0) & jnp.isfinite(along)
    return Subset(
        members=jnp.where(here, change.entry, subset.members),
        filled=subset.filled ^ here,
        columns=subset.columns.at[jnp.where(entering, change.slot, len(here))].set(change.column),
        dual=dual,
        residual=subset.residual - along * change.direction,
        correlation=subset.correlation - along * cosines,
        remaining=subset.remaining - sign * cosines**2,
    )
