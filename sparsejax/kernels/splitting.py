"""Peaceman-Rachford splitting for the quantile loss, for all lanes at once.

The coefficients b and the fitted values f are separate unknowns, joined by f = Xb. With u and s their dual
variables and δ a lane's step, the state is the pair p = b + δs/ρ and q = f − δu. A step is

    b = prox(p),    u = clip((y − q) / δ, τ − 1, τ),    f = q + δu,
    c = (G + ρI)⁻¹ (Xᵀ(2f − q) + ρ (2b − p)),
    p ← p + 2 (c − b),    q ← q + 2 (Xc − f).

So the kink is in effect a parabola of width δ, which moves with u until the answer is that of the exact loss.
Step k is then averaged with the round's start, at a weight of 1 / (k + 1) (Halpern, 1967). With a restart at
each round, that takes several times fewer steps than ADMM does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.linalg import epsilon, inner, matmul
from sparsejax.penalties.base import Penalty

USUAL_STEP = 4.0  # δ, in robust standard deviations of y.
LEAST_STEP = 2e6  # In machine epsilons. Rounding errors in the fit reach u divided by δ.
LARGEST_CHANGE = 2.0  # Of δ or ρ, in one round.
# How far each round takes ln δ back to the usual. Without that, δ may shrink until the dual point stalls.
RETURN = 0.1


class Program(NamedTuple):
    """The plain problem on K columns. Rows are weighted, as in `core.problem`."""

    columns: Array  # (K, N)
    gram: Array
    shift: Array  # ρ, which the lanes share,
    inverse: Array  # and (G + ρI)⁻¹.
    basis: Array  # (1 + kept, N)
    y: Array  # (N,), or (W, N).
    slopes: tuple[Array, Array]  # (N,) the ends of the range of u.
    penalty: Penalty
    alpha: Array  # (W,)


class Split(NamedTuple):
    """Every field has a leading axis of W lanes."""

    coef: Array  # (W, K) b
    subgradient: Array  # (W, K) s
    fitted: Array  # (W, N) f, with the intercepts' part.
    residual: Array  # (W, N) u
    step: Array  # (W, 1) δ


def splitting_steps(program: Program, start: Split, count: Array) -> tuple[Split, Array]:
    """One round, and the factor (W,) by which each lane would have ρ change.

    Steps are best where a variable and its dual count equally. So δ moves towards the ratio of how far f and
    u went, and δ/ρ towards that of b and s. Collinear columns need a far smaller ρ than others do.
    """
    columns, gram, shift, inverse, basis, y, slopes, penalty, alpha = program
    step = start.step

    def split(p: Array, q: Array) -> Split:
        coef = penalty.prox(p.T, alpha * step[:, 0], 1 / shift).T
        residual = jnp.clip((y - q) / step, *slopes)
        return Split(coef, shift * (p - coef) / step, q + step * residual, residual, step)

    def reflect(p: Array, q: Array) -> tuple[Array, Array]:
        coef, _, fitted, _, _ = split(p, q)
        # As a correction to b, so that errors in the inverse do not change the fixed point.
        wanted = 2 * fitted - q
        move = matmul(inner(wanted, columns) - matmul(coef, gram) + shift * (coef - p), inverse)
        joined = matmul(coef + move, columns) + matmul(inner(wanted, basis), basis)
        return p + 2 * move, q + 2 * (joined - fitted)

    def anchored(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        # The last step is only half a reflection, which is the point to restart from.
        is_last, weight = k == count - 1, 1 / (k + 2).astype(step.dtype)
        return jax.tree.map(
            lambda first, old, new: jnp.where(is_last, (old + new) / 2, new + weight * (first - new)),
            *(anchor, state, reflect(*state)),
        )

    anchor = start.coef + step * start.subgradient / shift, start.fitted - step * start.residual
    end = split(*lax.fori_loop(0, count, anchored, anchor))
    moves = jax.tree.map(lambda new, old: jnp.sum((new - old) ** 2, axis=1, keepdims=True), end, start)
    change = _balance(moves.fitted, step**2 * moves.residual) * (USUAL_STEP / step) ** RETURN
    shift_change = _balance(step**2 * moves.subgradient, shift**2 * moves.coef)
    return end._replace(step=jnp.maximum(step * change, LEAST_STEP * epsilon(step))), shift_change[:, 0]


def _balance(more: Array, less: Array) -> Array:
    """A cautious part of the ratio of two squared distances."""
    ratio = jnp.where((more > 0) | (less > 0), more / less, 1)
    return (ratio ** (1 / 8)).clip(1 / LARGEST_CHANGE, LARGEST_CHANGE)
