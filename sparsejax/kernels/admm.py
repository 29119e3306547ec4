"""Over-relaxed ADMM on a Gram matrix G, for all lanes at once.

    b ← prox(z),    z ← z + ω ((G + ρI)⁻¹ (Xᵀy + ρ (2b − z)) − b)

Each step is one product with the shifted inverse, which makes it nearly indifferent to the strong common
directions of genotypes.
"""

import chex
from jax import Array, lax

from sparsejax.core.linalg import matmul
from sparsejax.penalties.base import Penalty

SHIFT = 0.25  # ρ, for columns of unit length.
RELAXATION = 1.8  # ω


def admm_steps(
    inverse: Array, penalty: Penalty, alpha: Array, coef: Array, correlation: Array, dual: Array, count: int
) -> tuple[Array, Array]:
    """New `coef` and `dual`, found as a correction to `coef` so that errors in the inverse shrink with it."""
    chex.assert_shape([coef, correlation, dual], (len(inverse), len(alpha)))

    # `point` is z. Since Xᵀy = correlation + G coef, the solve gives a correction to `coef`.
    def step(_: Array, point: Array) -> Array:
        move = penalty.prox(point, alpha, 1 / SHIFT) - coef
        return point + RELAXATION * (matmul(inverse, correlation + SHIFT * (2 * move + coef - point)) - move)

    point = lax.fori_loop(0, count, step, coef + dual / SHIFT)
    new = penalty.prox(point, alpha, 1 / SHIFT)
    return new, SHIFT * (point - new)
