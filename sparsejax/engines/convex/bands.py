"""A likelihood's duality gaps from one pass over bands of rows, with no array as long as X for a lane.

Let r be the residual, h the curvature, and δ Newton's step in the intercepts. The dual point is s (r − hδ),
where the scale s is known only after the pass. In an exponential family the loss's share of the gap is a
Kullback-Leibler divergence, which has two bounds that need only sums over the rows. With λ² = Σ hδ², they are

    (1 − s)² Σ r²/h + 2λ²  (Pearson's χ²),        (1 − s) loss + λ²  (convexity).
"""

import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, factorize, inner, matmul, root
from sparsejax.engines.convex.stopping import Certificate
from sparsejax.engines.convex.task import Task
from sparsejax.losses.datafit import Likelihood


def certify_by_bands(design: Design, task: Task, alpha: Array, coef: Array, intercepts: Array) -> Certificate:
    problem, datafit, features = task.problem, task.datafit, len(coef)
    inverse_scale = divide(1.0, problem.scale)
    slopes = coef.T * inverse_scale
    levels = intercepts.T - inner(slopes, problem.loadings)  # On the basis, beside the columns as they stand.
    offset = [] if datafit.offset is None else [datafit.offset]
    vectors = jnp.vstack([problem.root_weight, datafit.y, problem.basis, *offset])
    bare = datafit._replace(y=None, offset=None)
    sums = design.sum_over_rows(_sums, vectors, bare, slopes, levels)
    with_columns, with_basis, (loss, pearson, error) = (
        sums[..., :features],
        sums[..., features:-3],
        sums[:, 0, -3:].T,
    )

    slope, hessian = with_basis[:, 0], with_basis[:, 1:]
    ridge = epsilon(coef) * hessian + epsilon(coef) ** 2  # The basis may have rows of zeros.
    hessian += ridge * jnp.eye(len(intercepts), dtype=coef.dtype)
    # The plain problem's columns are these less their parts in the basis.
    with_columns = (with_columns - matmul(with_basis, problem.loadings)) * inverse_scale
    solved = factorize(jnp.linalg.solve, hessian, jnp.concatenate([slope[..., None], with_columns[:, 1:]], 2))
    step, intercept_slopes = solved[..., 0], jnp.moveaxis(solved[..., 1:], 0, -1)
    gradient = (with_columns[:, 0] - jnp.sum(step[..., None] * with_columns[:, 1:], axis=1)).T
    decrement = jnp.sum(step * slope, axis=1)

    scale, share = task.penalty.duality(coef, gradient, alpha)
    divergence = jnp.fmin((1 - scale) ** 2 * pearson + decrement, (1 - scale) * loss) + decrement
    rounding = epsilon(coef) * root(error) * jnp.sum(jnp.abs(coef), axis=0)
    objective = loss + task.penalty.value(coef, alpha)
    return Certificate(gradient, loss, objective, share + divergence, rounding, step.T, intercept_slopes)


def _sums(vectors: Array, rows: Array, datafit: Likelihood, slopes: Array, levels: Array) -> Array:
    """(W, 1 + K, D + K + 3) for W lanes and K intercepts.

    On the middle axis are r, and h times each intercept's column. On the last are their products with the D
    columns and the K, and then three sums: of the loss, of r²/h, and of what rounding η does to r.
    """
    (root_weight, y), (basis, offset) = vectors[:2], jnp.split(vectors[2:], [levels.shape[1]])
    shares, unpenalized = root_weight**2, basis * divide(1.0, root_weight)
    linear = inner(slopes, rows) + sum(offset)
    linear += sum(level[:, None] * column for level, column in zip(levels.T, unpenalized, strict=True))
    linear = jnp.where(shares > 0, linear, 0)
    residual, curvature = -datafit.loss.gradient(y, linear), datafit.loss.curvature(y, linear)

    weighted = shares * jnp.concatenate([residual[:, None], curvature[:, None] * unpenalized], axis=1)
    pearson = jnp.where(residual != 0, residual**2 / curvature, 0)
    terms = datafit.loss.value(y, linear), pearson, (curvature * linear) ** 2
    totals = jnp.stack([inner(term, shares) for term in terms], axis=-1)
    totals = jnp.broadcast_to(totals[:, None], (*weighted.shape[:2], len(terms)))
    return jnp.concatenate([matmul(weighted, rows), inner(weighted, unpenalized), totals], axis=-1)
