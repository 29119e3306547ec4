"""Learning which kinds of feature have effects, as in SBayesRC (Zheng et al., 2024).

Feature j's log-odds of every slab gain a_jᵀθ, where a_j is its row of a standardised table. Each θ has a
Cauchy prior of a common scale that is learnt too, so that a few annotations can matter and the rest do no
harm. Given which features are in a slab, θ is the coefficient of a logistic or a Poisson regression.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import cho_solve, solve_triangular

from sparsejax.core.linalg import factorize, inner, map_blocks, matmul
from sparsejax.core.problem import EXCLUDED, LARGEST_OFFSET

MOST_SAMPLED = 2**14  # Features that stand for all, in a sum over them.
SCALE, LEAST_SCALE = 0.1, 0.005  # Of the Cauchy prior: that of its own half-normal prior, and its floor.
WIDEST = 1.0  # The standard deviation of a normal factor in that prior, without which θ might have no mean.
ROWS_AT_ONCE = 2**16


class Annotations(NamedTuple):
    table: Any  # (D, A) standardised, in float16.
    spreads: Any  # (A,) what its columns were divided by.
    sampled: Any  # (S,) features,
    weights: Any  # and how many each stands for.

    @classmethod
    def of(cls, table: np.ndarray, offset: np.ndarray, is_free: np.ndarray) -> "Annotations":
        """`table` (at most D, A) may hold NaN, which counts as its column's mean."""
        standard, spreads = np.zeros((len(offset), table.shape[1]), np.float16), np.ones(table.shape[1])
        is_free, leverage = is_free & (offset > EXCLUDED), np.ones(len(offset), np.float32)
        for at in range(table.shape[1]):
            column = table[:, at].astype(float)
            if len(known := column[is_free[: len(column)] & ~np.isnan(column)]) and known.min() < known.max():
                spreads[at] = known.std()
                own = np.nan_to_num((column - known.mean()) / spreads[at]).clip(-1e3, 1e3)
                standard[: len(own), at] = own
                leverage[: len(own)] += own**2 / table.shape[1]
        # Features with rare annotations, or high prior odds, are sampled more often.
        odds = np.exp(offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET), dtype=float) * is_free
        importance = leverage * (is_free + odds / (odds.mean() or 1))
        sampled, weights = np.arange(len(offset)), is_free
        if len(offset) > MOST_SAMPLED and importance.any():
            ends = np.cumsum(importance) / importance.sum()
            sampled = np.searchsorted(
                ends, (np.arange(MOST_SAMPLED) + np.random.default_rng(0).random(MOST_SAMPLED)) / MOST_SAMPLED
            )
            weights = importance.sum() / MOST_SAMPLED / importance[sampled]
        return cls(
            standard, spreads.astype(offset.dtype), sampled.astype(np.int32), weights.astype(offset.dtype)
        )

    def offsets(self, effects: Array) -> Array:
        """From θ (C, A) to (C, D)."""
        products = map_blocks(
            lambda rows: inner(rows.astype(effects.dtype), effects), self.table, ROWS_AT_ONCE
        )
        return products.T.clip(-LARGEST_OFFSET, LARGEST_OFFSET)


class Enrichment(NamedTuple):
    """Of C chains."""

    effects: Array  # (C, A) θ.
    variances: Array  # (C, A) given which each is normal.
    scale: Array  # (C,) squared.

    @classmethod
    def start(cls, count: int, annotations: Annotations) -> "Enrichment":
        zeros = jnp.zeros((count, len(annotations.spreads)), annotations.spreads.dtype)
        return cls(zeros, zeros + SCALE**2, zeros[:, 0] + SCALE**2)


def draw_enrichment(
    key: Array,
    annotations: Annotations,
    old: Enrichment,
    totals: Array,
    levels: Array,
    cumulant: Callable[[Array], Array],
) -> Enrichment:
    """`totals` (C, A) sum the rows of the features in a slab. `levels` (C, S) are log-odds at θ = 0.

    The `cumulant` is softplus if a feature has at most one effect, and exp if effects are a Poisson process.
    """
    rows = annotations.table[annotations.sampled].astype(totals.dtype)

    def of_chain(key: Array, old: Enrichment, total: Array, level: Array) -> Enrichment:
        keys, precisions = jax.random.split(key, 4), 1 / old.variances + WIDEST**-2

        def slopes(linear: Array) -> Array:
            return jax.grad(lambda linear: jnp.sum(annotations.weights * cumulant(linear)))(linear)

        def newton(effects: Array) -> tuple[Array, Array, Array]:
            """Each row's term of minus the log-likelihood, the Newton step, and the Hessian's factor."""
            linear = level + inner(rows, effects).clip(-LARGEST_OFFSET, LARGEST_OFFSET)
            slope, curvature = jax.jvp(slopes, (linear,), (jnp.ones_like(linear),))
            hessian = matmul(rows.T * curvature, rows) + jnp.diag(precisions)
            factor = factorize(jnp.linalg.cholesky, hessian)
            gradient = total - matmul(slope, rows) - effects * precisions
            return annotations.weights * cumulant(linear), cho_solve((factor, True), gradient), factor

        def log_proposal(move: Array, step: Array, factor: Array) -> Array:
            error = matmul(move - (1 - memory) * step, factor)
            return jnp.log(jnp.diag(factor)).sum() - jnp.sum(error**2) / (1 - memory**2) / 2

        # A Metropolis step towards the normal approximation. Short ones succeed where that is poor.
        memory = jax.random.uniform(keys[0], (), total.dtype, -0.5, 0.98).clip(0)
        before, step, factor = newton(old.effects)
        noise = solve_triangular(
            factor, jax.random.normal(keys[1], total.shape, total.dtype), lower=True, trans=1
        )
        move = (1 - memory) * step + jnp.sqrt(1 - memory**2) * noise
        after, *back = newton(old.effects + move)
        gain = jnp.sum(move * (total - (old.effects + move / 2) * precisions)) - jnp.sum(after - before)
        gain += log_proposal(-move, *back) - log_proposal(move, step, factor)
        effects = jnp.where(
            jax.random.exponential(keys[2], (), total.dtype) > -gain, old.effects + move, old.effects
        )

        first, second = jax.random.split(keys[3])
        variances = (old.scale + effects**2) / (
            2 * jax.random.exponential(first, total.shape, total.dtype) + 1e-3
        )
        scale = 2 * jax.random.gamma(second, (len(total) + 1) / 2, dtype=total.dtype)
        scale /= SCALE**-2 + jnp.sum(1 / variances)
        return Enrichment(effects, variances, jnp.maximum(scale, LEAST_SCALE**2))

    keys = jax.random.split(key, len(totals))
    return jax.lax.map(lambda own: of_chain(*own), (keys, old, totals, levels))
