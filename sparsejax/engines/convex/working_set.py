"""The features that the lanes of a window iterate on, with their Gram matrix and its shifted inverse.

Features come and go a block at a time, so that both matrices are updated and never rebuilt.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import inner, map_blocks, matmul, small_inverse, strongest
from sparsejax.core.plan import ALIGNMENT
from sparsejax.core.problem import Problem
from sparsejax.kernels.admm import SHIFT


class WorkingSet(NamedTuple):
    """K slots. An empty one holds the index D and a column of zeros."""

    members: Array  # (K,)
    columns: Array | None  # (K, N); None if the members are all the features.
    gram: Array | None  # (K, K); None if the loss weights it anew each round.
    inverse: Array | None  # (K, K) of gram + SHIFT × I; None unless ADMM needs it.


def swap_size(capacity: int) -> int:
    return 32 if capacity <= 128 else 64 if capacity < 1024 else 128


def empty(design: Design, capacity: int, with_gram: bool, with_inverse: bool) -> WorkingSet:
    square = jnp.zeros((0, 0), design.dtype) if with_gram else None
    columns = jnp.zeros((0, design.shape[0]), design.dtype)
    no_slots = WorkingSet(jnp.zeros(0, jnp.int32), columns, square, square if with_inverse else None)
    return add_slots(no_slots, capacity, design.shape[1])


def all_features(design: Design, problem: Problem, capacity: int, with_inverse: bool) -> WorkingSet:
    """A working set of every feature. Its Gram matrix is built in blocks, so that X is not copied."""
    members, features = jnp.arange(capacity, dtype=jnp.int32), design.shape[1]
    gram = map_blocks(
        lambda index: problem.correlate(design, problem.columns(design, index)), members[:features], 128
    )
    gram = jnp.pad((gram + gram.T) / 2, (0, capacity - features))
    return WorkingSet(members, None, gram, shifted_inverse(gram) if with_inverse else None)


def add_slots(working: WorkingSet, capacity: int, features: int) -> WorkingSet:
    extra = (0, capacity - len(working.members))
    members = jnp.pad(working.members, extra, constant_values=features)
    columns, gram, inverse = working[1:]
    if inverse is not None:
        diagonal = jnp.pad(jnp.zeros(len(inverse), inverse.dtype), extra, constant_values=1 / SHIFT)
        inverse = jnp.pad(inverse, extra) + jnp.diag(diagonal)
    columns = None if columns is None else jnp.pad(columns, (extra, (0, 0)))
    return WorkingSet(members, columns, None if gram is None else jnp.pad(gram, extra), inverse)


def slots_of(working: WorkingSet, features: int) -> Array:
    """(D,) each feature's slot, or K if it has none."""
    capacity = len(working.members)
    outside = jnp.full(features, capacity, jnp.int32)
    return outside.at[working.members].set(jnp.arange(capacity, dtype=jnp.int32))


def swap_block(
    design: Design, problem: Problem, working: WorkingSet, slot: Array, priority: Array
) -> WorkingSet:
    """Refill the slots of lowest `priority` (D,) with the best features. `slot` is from `slots_of`."""
    capacity, features = len(working.members), len(priority)
    size = min(swap_size(capacity), features)
    slots = strongest(-jnp.take(priority, working.members, fill_value=-1), size)
    # Scatters are slow to compile, so all but the columns are written with `jnp.where`.
    placement = jnp.arange(capacity)[:, None] == slots
    rank = jnp.sum(placement * jnp.arange(1, size + 1, dtype=jnp.int32), axis=1) - 1
    offered = rank >= 0
    candidates = jnp.where(jnp.take(offered, slot, fill_value=True), priority, -1)
    entering = strongest(candidates, size)
    candidates = candidates[entering]
    members = jnp.where(offered, jnp.where(candidates > 0, entering, features)[rank], working.members)
    new = problem.columns(design, entering) * (candidates > 0)[:, None]

    assert working.columns is not None
    columns = working.columns.at[slots].set(new, unique_indices=True, mode="promise_in_bounds")
    gram, inverse = working.gram, working.inverse
    if gram is not None:
        cross = inner(columns, new)
        gram = jnp.where(offered[:, None], cross.T[rank], jnp.where(offered, cross[:, rank], gram))
        if inverse is not None:
            inverse = _replace(inverse, slots, jnp.where(offered[:, None], 0, cross), cross[slots], placement)
    return WorkingSet(members, columns, gram, inverse)


def shifted_inverse(gram: Array) -> Array:
    """(gram + SHIFT × I)⁻¹, by block Gauss-Jordan elimination."""
    size = next(size for size in (128, 64, ALIGNMENT) if len(gram) % size == 0)
    position = jnp.arange(len(gram))
    identities = (position % size == jnp.arange(size)[:, None]).astype(gram.dtype)

    def eliminate(block: Array, matrix: Array) -> Array:
        start = block * size
        rows = lax.dynamic_slice_in_dim(matrix, start, size)
        pivot = lax.dynamic_slice_in_dim(rows, start, size, axis=1)
        others = position // size != block
        rows = jnp.where(others, rows, -identities)
        return matrix * others * others[:, None] - matmul(rows.T, matmul(small_inverse(pivot), rows))

    shifted = gram + SHIFT * jnp.eye(len(gram), dtype=gram.dtype)
    return -lax.fori_loop(0, len(gram) // size, eliminate, shifted)


def _replace(inverse: Array, slots: Array, outside: Array, inside: Array, placement: Array) -> Array:
    """The inverse after new columns take `slots` (B,): one Schur complement removes, and another adds.

    Their products are `outside` (K, B) with the columns that stay, and `inside` (B, B) with each other.
    `placement` (K, B) is `slots` as a mask.
    """
    leaving = inverse[slots]
    removal = matmul(small_inverse(leaving[:, slots]), leaving)
    fitted = matmul(inverse, outside) - matmul(leaving.T, matmul(removal, outside))
    shifted = inside + SHIFT * jnp.eye(len(slots), dtype=inside.dtype)
    addition = small_inverse(shifted - matmul(outside.T, fitted))
    fitted -= placement
    left = jnp.concatenate([fitted, leaving.T], axis=1)
    return inverse + matmul(left, jnp.concatenate([inner(addition, fitted), -removal]))
