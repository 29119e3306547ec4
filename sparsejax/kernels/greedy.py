"""Greedy search: every addition and removal scored at once, and the move that each method makes.

With r the residual, P the projection on the subset and G its Gram matrix, for columns of unit length,

    adding column j lowers the RSS by    (x_jᵀr)² / ‖(I − P) x_j‖²,
    removing member j raises it by       β_j² / (G⁻¹)_jj.

Forward selection ranks columns by the first, and orthogonal matching pursuit (OMP) by its numerator. Single
best replacement (SBR) has an ℓ0 penalty, the price of a feature, and makes the addition or removal that
lowers RSS + price × size the most. `subset` keeps all these terms up to date.
"""

import chex
import jax.numpy as jnp
from jax import Array

from sparsejax.core.linalg import divide, epsilon
from sparsejax.kernels.subset import Subset

TIE = 100  # In machine epsilons. Scores this close are equal, so that the first of two duplicates is taken.
UNCORRELATED = 4  # In machine epsilons: a correlation this small is rounding error.


def rss_decrease(subset: Subset) -> Array:
    """(D,) how far the RSS falls on adding each column; 0 where it is not addable."""
    chex.assert_equal_shape([subset.correlation, subset.remaining])
    return divide(subset.correlation**2, jnp.where(subset.addable, subset.remaining, 0))


def rss_increase(subset: Subset) -> Array:
    """(K,) how far the RSS rises on emptying each slot; 0 for empty ones."""
    chex.assert_shape(subset.dual, (len(subset.coef), len(subset.residual)))
    return divide(subset.coef**2, jnp.sum(subset.dual**2, axis=1))  # (G⁻¹)_jj is ‖dual_j‖².


def addition_scores(subset: Subset, method: str) -> Array:
    """(D,) the score by which "omp", "forward" or "sbr" ranks columns; 0 for one that would not help."""
    score = subset.correlation**2 if method == "omp" else rss_decrease(subset)
    useful = subset.addable & (jnp.abs(subset.correlation) > UNCORRELATED * epsilon(score))
    return jnp.where(useful, score, 0)


def best_candidate(score: Array, candidates: Array) -> tuple[Array, Array]:
    """The highest score, and the first column that ties with it."""
    best = jnp.max(score)
    tied = score >= best - TIE * epsilon(score) * jnp.abs(best)
    return best, jnp.min(jnp.where(tied, candidates, jnp.iinfo(jnp.int32).max))


def best_removal(subset: Subset, price: Array, gain: Array, newest: Array) -> tuple[Array, Array]:
    """Whether SBR's best move is a removal, and of which slot. The best addition lowers the RSS by `gain`."""
    # Removing the newest feature would only undo the last move, though rounding might favour it.
    removable = subset.filled & (jnp.arange(len(subset.coef)) != newest)
    increase, rounding = jnp.where(removable, rss_increase(subset), jnp.inf), epsilon(subset.coef)
    # A removal must lower the objective by more than rounding error, or the search might cycle.
    least = (jnp.sqrt(jnp.min(increase)) * (1 + TIE * rounding) + UNCORRELATED * rounding) ** 2
    removal_saves, addition_saves = price - least, jnp.maximum(gain - price, 0)
    return removal_saves > addition_saves, jnp.argmin(increase)
