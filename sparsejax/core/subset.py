"""Least squares on a subset of columns that changes one at a time, with every next move scored at once.

The state holds the dual basis B = G⁻¹X_Sᵀ in fixed slots, so that the coefficients are By and the diagonal
of G⁻¹ is ‖B_j‖². A move is a rank-one update and one pass over X. In float32 this is about a hundred times
more accurate than updating G⁻¹ itself. All quantities belong to the plain problem of `core.problem`.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from sparsejax.core.design import Design
from sparsejax.core.linalg import divide, epsilon, inner, matmul, root
from sparsejax.core.problem import Problem


class Subset(NamedTuple):
    """A least-squares fit with room for K columns."""

    members: Array  # (K,) the column in each slot, or D for an empty slot.
    columns: Array  # (K, N)
    dual: Array  # (K, N), zero in empty slots.
    residual: Array  # (N,)
    correlation: Array  # (D,) x_jᵀr.
    remaining: Array  # (D,) ‖(I − P) x_j‖², the part of each column that the subset does not span.

    @property
    def filled(self) -> Array:
        return self.members < self.correlation.shape[-1]

    @property
    def rss(self) -> Array:
        return jnp.sum(self.residual**2, axis=-1)

    @property
    def addable(self) -> Array:
        """(D,), false for columns that the subset spans to within the rounding that `remaining` gathers."""
        return self.remaining > 1000 * epsilon(self.remaining)

    def coef(self, problem: Problem) -> Array:
        """(K,) the coefficient in each slot."""
        return inner(self.dual, problem.target)

    def gains(self) -> Array:
        """(D,) how far the RSS falls on adding each column; 0 where it is not addable."""
        return divide(self.correlation**2, jnp.where(self.addable, self.remaining, 0))

    def losses(self, problem: Problem) -> Array:
        """(K,) how far the RSS rises on emptying each slot; 0 for empty ones."""
        return divide(self.coef(problem) ** 2, jnp.sum(self.dual**2, axis=1))


def empty_subset(design: Design, problem: Problem, capacity: int) -> Subset:
    rows, features = design.shape
    slots = jnp.zeros((capacity, rows), design.dtype)
    return Subset(
        members=jnp.full(capacity, features, jnp.int32),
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
    adding = sign > 0
    column = problem.columns(design, feature)
    novel, overlap = jnp.where(adding, column, subset.dual[slot]), jnp.zeros_like(subset.dual[:, 0])
    for _ in range(2):  # The second projection removes the rounding error of the first.
        shares = inner(subset.dual, novel)
        novel -= adding * matmul(shares, subset.columns)
        overlap = adding * overlap + shares

    # `direction` is the unit vector that the span gains or loses.
    inverse_length = jnp.abs(sign) * divide(1.0, root(jnp.sum(novel**2)))
    direction = novel * inverse_length
    overlap = overlap.at[slot].add(-1.0 * adding)
    dual = subset.dual - jnp.outer(overlap * inverse_length, direction)
    along = inner(direction, jnp.where(adding, subset.residual, -problem.target))
    cosines = problem.correlate(design, direction)
    entry = jnp.where(adding, feature, jnp.where(sign < 0, len(cosines), subset.members[slot]))
    return Subset(
        members=subset.members.at[slot].set(entry.astype(jnp.int32)),
        columns=subset.columns.at[slot].set(jnp.where(adding, column, subset.columns[slot])),
        dual=jnp.where((sign < 0) & (jnp.arange(len(dual)) == slot)[:, None], 0, dual),
        residual=subset.residual - along * direction,
        correlation=subset.correlation - along * cosines,
        remaining=subset.remaining - sign * cosines**2,
    )
