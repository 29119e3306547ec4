"""Over-relaxed ADMM on a Gram matrix G, for all lanes at once.

    b ← prox(z),    z ← z + ω ((G + ρI)⁻¹ (Xᵀy + ρ (2b − z)) − b)

Each step is one product with (G + ρI)⁻¹. So a few large eigenvalues of G, as genotypes have, barely slow it.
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
    """`coef` and `dual` after `count` steps."""
    chex.assert_shape([coef, correlation, dual], (len(inverse), len(alpha)))

    # `point` is z. Since Xᵀy = correlation + G coef, the solve can find a correction to `coef`.
    # Errors in `inverse` then matter less and less as the correction shrinks.
    def step(_: Array, point: Array) -> Array:
        move = penalty.prox(point, alpha, 1 / SHIFT) - coef
        return point + RELAXATION * (matmul(inverse, correlation + SHIFT * (2 * move + coef - point)) - move)

    point = lax.fori_loop(0, count, step, coef + dual / SHIFT)
    new = penalty.prox(point, alpha, 1 / SHIFT)
    return new, SHIFT * (point - new)
