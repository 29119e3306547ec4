"""Dense linear algebra that is safe in float32 on every device."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.device.hardware import hardware

GRAM_BAND = 128  # Rows of a Gram matrix that are computed together.
SMALL_OPERAND = 2**17  # Entries. Repacking so few costs less than transposing their products.


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` at full precision. Every product in the package goes through here.

    JAX's default is TF32 on a GPU and bfloat16 on a TPU, and its context manager for changing that
    does not reach custom derivative rules.
    """
    return _at_full_precision(jnp.matmul, a, b)


def inner(a: Array, b: Array) -> Array:
    """Inner products over the last axes, `matmul(a, b.T)` without the transposed copy of `b`."""
    contract = ((a.ndim - 1,), (b.ndim - 1,))
    product = functools.partial(lax.dot_general, dimension_numbers=(contract, ((), ())))
    return _at_full_precision(product, a, b)


def _at_full_precision(product: Callable[..., Array], a: Array, b: Array) -> Array:
    highest = functools.partial(product, precision=lax.Precision.HIGHEST)
    of_vector = any(np.size(x) in np.shape(x) for x in (a, b))
    if not (hardware().plain_vector_products and of_vector):
        return highest(a, b)
    # A CPU's default is full precision, but the program may be exported for another device. Naming an
    # algorithm instead would keep XLA from simplifying outer products, on which JAX 0.12 then aborts.
    plain = functools.partial(product, precision=lax.Precision.DEFAULT)
    return lax.platform_dependent(a, b, cpu=plain, default=highest)


def apply_rows(matrix: Array, vectors: Array) -> Array:
    """`inner(vectors, matrix)` for a large matrix (M, N): (..., N) to (..., M)."""
    if matrix.size <= SMALL_OPERAND:
        return inner(vectors, matrix)
    products = inner(matrix, vectors)
    if hardware().large_operand_first:  # Or XLA would absorb the transpose below by swapping the operands.
        products = lax.optimization_barrier(products)
    return jnp.moveaxis(products, 0, -1)


def factorize(routine: Callable[..., Any], *matrices: Array, **options: Any) -> Any:
    """Call a routine that is LAPACK's on a CPU, where a `vmap` of it then takes one matrix at a time.

    Given a batch, it would wait for JAX's other threads, and hang for good if they were all waiting likewise.
    """
    routine = functools.partial(routine, **options)
    return (jax.custom_batching.sequential_vmap(routine) if hardware().scalar_loops else routine)(*matrices)


def small_inverse(matrix: Array) -> Array:
    """The inverse of a well-conditioned positive definite block.

    Newton-Schulz needs matrix products only, which a CPU compiles and runs sooner than a factorisation.
    """
    identity = jnp.eye(len(matrix), dtype=matrix.dtype)
    if not hardware().scalar_loops:
        half = lax.linalg.triangular_solve(lax.linalg.cholesky(matrix), identity, left_side=True, lower=True)
        return matmul(half.T, half)

    def refine(state: tuple[Array, Array, int]) -> tuple[Array, Array, int]:
        inverse, _, count = state
        error = identity - matmul(matrix, inverse)
        return inverse + matmul(inverse, error), jnp.sum(error**2), count + 1

    # Each step squares the error, so the one that sees 1e-3 leaves 1e-6.
    start = identity * (1.9 / jnp.sum(jnp.abs(matrix), axis=1))
    unit = jnp.ones((), matrix.dtype)
    inverse = lax.while_loop(lambda state: (state[1] > 1e-6) & (state[2] < 40), refine, (start, unit, 0))[0]
    return (inverse + inverse.T) / 2


def lower_gram(rows: Array) -> Array:
    """The inner products of `rows`, less most of those above the diagonal: a Cholesky factor reads none."""
    if len(rows) < 2 * GRAM_BAND or not hardware().scalar_loops:
        return inner(rows, rows)
    ends = [*range(GRAM_BAND, len(rows), GRAM_BAND), len(rows)]
    bands = (inner(rows[start:end], rows[:end]) for start, end in itertools.pairwise([0, *ends]))
    return jnp.vstack([jnp.pad(band, ((0, 0), (0, len(rows) - band.shape[1]))) for band in bands])


def epsilon(x: Array) -> float:
    """The rounding unit of an array's dtype."""
    return float(jnp.finfo(x.dtype).eps)


def divide(a: Array | float, b: Array) -> Array:
    """`a / b`, and 0 where `b` is 0, with finite derivatives there."""
    return jnp.where(b != 0, a / jnp.where(b != 0, b, 1), 0)


def root(x: Array) -> Array:
    """The square root, and 0 where `x` is not positive, with finite derivatives there."""
    return jnp.where(x > 0, jnp.sqrt(jnp.where(x > 0, x, 1)), 0)


def norm(x: Array) -> Array:
    """The Euclidean norm over the last axis, for any magnitude whose square would overflow or vanish."""
    unit = lax.stop_gradient(jnp.max(jnp.abs(x), axis=-1, initial=0))
    return unit * root(jnp.sum(divide(x, unit[..., None]) ** 2, axis=-1))


def banded_squares(x: Array) -> list[Array]:
    """The squares of the tiny, the ordinary and the huge entries, each scaled into range (Blue, 1978).

    Scaling by the largest entry would not do for a weighted sum, in which that one may have no weight.
    """
    edge, size = 2.0 ** (jnp.finfo(x.dtype).maxexp // 3), jnp.abs(x)
    tiny, huge = size < 1 / edge, size > edge
    bands = jnp.where(tiny, x * edge**2, 0), jnp.where(tiny | huge, 0, x), jnp.where(huge, x / edge**2, 0)
    return [band**2 for band in bands]


def banded_root(sums: Array) -> Array:
    """The root of a sum of squares, from the sums (..., 3) of `banded_squares`."""
    edge = 2.0 ** (jnp.finfo(sums.dtype).maxexp // 3)
    return norm(root(sums) * np.array([edge**-2, 1, edge**2], sums.dtype))


def orthonormalize(rows: Array) -> tuple[Array, Array]:
    """Gram-Schmidt on `rows` (K, N): `basis` (K, N) and `mixing` (K, K), with `basis = mixing @ rows`.

    A row that depends on the ones before it gives a zero row in both.
    """
    count = len(rows)
    inverse_length = divide(1.0, norm(rows))

    def extend(k: Array, found: tuple[Array, Array]) -> tuple[Array, Array]:
        basis, mixing = found
        vector = rows[k] * inverse_length[k]
        recipe = jnp.where(jnp.arange(count) == k, inverse_length, 0)
        for _ in range(2):  # The second projection removes the rounding error of the first.
            overlap = inner(vector, basis)
            vector, recipe = vector - matmul(overlap, basis), recipe - matmul(overlap, mixing)
        length = root(jnp.sum(vector**2))
        factor = jnp.where(length > 100 * epsilon(rows), divide(1.0, length), 0)
        return basis.at[k].set(factor * vector), mixing.at[k].set(factor * recipe)

    return lax.fori_loop(0, count, extend, (jnp.zeros_like(rows), jnp.zeros((count, count), rows.dtype)))


def map_blocks(function: Callable[[Array], Any], rows: Array, size: int) -> Any:
    """`function(rows)`, computed `size` rows at a time so that its temporaries stay small.

    Each output of `function` has one leading entry per row.
    """
    total = len(rows)
    if total <= size:
        return function(rows)

    def join(blocks: Array) -> Array:
        return jnp.concatenate([lax.collapse(blocks[:-1], 0, 2), blocks[-1, -total % size :]])

    starts = np.arange(0, total, size).clip(max=total - size)  # The last block overlaps the one before it.
    blocks = lax.map(lambda start: function(lax.dynamic_slice_in_dim(rows, start, size)), starts)
    return jax.tree.map(join, blocks)


def fill_blocks(
    out: Array, function: Callable[[Array], Array], rows: Array, size: int, axis: int = 0
) -> Array:
    """The same for a function of one output, which is written over `out` along `axis`."""
    size = min(size, len(rows))

    def fill(block: Array, out: Array) -> Array:
        part = function(lax.dynamic_slice_in_dim(rows, block * size, size))
        return lax.dynamic_update_slice_in_dim(out, part, block * size, axis)

    return lax.fori_loop(0, -(-len(rows) // size), fill, out)


def strongest(priority: Array, count: int) -> Array:
    """The indices of the `count` largest entries, the first of equals first."""
    return lax.top_k(priority.astype(jnp.float32), count)[1]  # In float64 it is 40 times slower on a CPU.
