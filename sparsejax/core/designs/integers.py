"""Products of floats with a matrix of small whole numbers, which stays at one byte an entry.

An accelerator spends its time on moving the matrix, and multiplies bytes faster than floats. So each vector
is written as a few digits of a byte each, and those products are exact.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.linalg import divide, inner

DIGITS, BITS = 4, 7  # That is 27 bits and a sign, where float32 has 24.


@jax.custom_jvp
def integer_inner(matrix: Array, vectors: Array) -> Array:
    """`inner(matrix, vectors)` for an int8 matrix (M, K) and float32 vectors (..., K): (M, ...)."""
    largest = jnp.max(jnp.abs(vectors), axis=-1)
    whole = jnp.round(divide(vectors, largest[..., None]) * 2.0 ** (DIGITS * BITS - 1)).astype(jnp.int32)
    # Digits run from −64 to 63, so that a small negative number has no large ones to cancel.
    half, shifts = 2 ** (BITS - 1), BITS * np.arange(DIGITS, dtype=np.int32)
    digits = (whole[..., None, :] + int(np.sum(half << shifts))) >> shifts[:, None]
    digits = jnp.where(shifts[:, None] < shifts[-1], digits % 2**BITS, digits) - half
    contract = (((1,), (digits.ndim - 1,)), ((), ()))
    sums = lax.dot_general(matrix, digits.astype(jnp.int8), contract, preferred_element_type=jnp.int32)
    places = 2 ** (shifts + 1.0 - DIGITS * BITS).astype(vectors.dtype)
    products = jnp.sum(sums.astype(vectors.dtype) * places, axis=-1) * largest
    return jnp.where(jnp.isfinite(vectors).all(axis=-1), products, jnp.nan)


@integer_inner.defjvp
def _change_in_product(primals: tuple[Array, Array], tangents: tuple[Any, Array]) -> tuple[Array, Array]:
    return integer_inner(*primals), inner(primals[0].astype(tangents[1].dtype), tangents[1])
