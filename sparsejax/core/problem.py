"""Weights, the intercept and kept columns, dealt with once so that no solver has to.

Scaling rows by the root of their weight, and projecting out the intercept and the kept columns, turns any
fit into a plain one. Solvers see that plain problem, with the target and every column at unit length.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design, Upright
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize, root


class Problem(NamedTuple):
    """One target under one vector of weights. K is the number of kept columns."""

    valid: Array  # Whether X, y and the weights are usable. If not, the problem is empty.
    samples: Array  # N in every formula: the sum of the weights.
    root_weight: Array  # (N,), with squares that sum to 1.
    target: Array  # (N,), of unit length, or zero if nothing is left to explain.
    target_scale: Array  # The target's length before scaling: the standard deviation of y, if K = 0.
    target_origin: Array  # What was subtracted from y before anything else.
    mean: Array  # (D,) column means.
    spread: Array  # (D,) column standard deviations.
    scale: Array  # (D,) column lengths before scaling; 0 for kept and constant columns and their like.
    kept: Array  # (K,) column indices.
    basis: Array  # (1 + K, N), orthonormal, spanning the intercept and the kept columns.
    mixing: Array  # (1 + K, 1 + K), making `basis` from those columns.
    loadings: Array  # (1 + K, D), each column in the basis.
    target_loadings: Array  # (1 + K,), y in the basis.

    @property
    def free(self) -> Array:
        """(D,), true for the columns that a solver may select."""
        return self.scale > 0

    def units(self, standardize: bool) -> Array:
        """(D,) what a penalty multiplies each coefficient by. A constant column keeps its own units."""
        return jnp.where(standardize & (self.spread > 0), self.spread, 1)

    def project(self, vectors: Array) -> Array:
        """Remove the intercept and the kept columns from (..., N)."""
        return vectors - matmul(inner(vectors, self.basis), self.basis)

    def multiply(self, design: Design, coef: Array) -> Array:
        """The plain problem's X @ coef: (..., D) to (..., N)."""
        return self.project(self.root_weight * design.multiply(coef * divide(1.0, self.scale), self.mean))

    def correlate(self, design: Design, vectors: Array) -> Array:
        """The plain problem's X.T @ vectors, for vectors (..., N) that are already projected."""
        return design.correlate(self.root_weight * vectors, self.mean) * divide(1.0, self.scale)

    def columns(self, design: Design, index: Array) -> Array:
        """The plain problem's columns at `index` (...), as rows: (..., N)."""
        scaled = design.columns(index, self.mean) * divide(1.0, self.scale[index])[..., None]
        return self.project(self.root_weight * scaled)

    def restrict(self, design: Design, members: Array) -> tuple[Design, "Problem"]:
        """A design of some columns, and enough of its problem to multiply by it. Index D is padding."""
        columns = Upright(design.columns(jnp.minimum(members, design.shape[1] - 1), self.mean).T)
        return columns, self._replace(scale=jnp.take(self.scale, members, fill_value=0))

    def standardize(self, coef: Array) -> Array:
        """From coefficients (..., D) in the caller's units to the plain problem's."""
        return coef * divide(self.scale, self.target_scale)

    def restore(self, coef: Array) -> tuple[Array, Array]:
        """From plain coefficients (..., D) to the caller's, kept ones too, and the intercept."""
        coef = coef * divide(self.target_scale, self.scale)
        unpenalized = matmul(self.target_loadings - inner(coef, self.loadings), self.mixing)
        return coef.at[..., self.kept].add(unpenalized[..., 1:]), unpenalized[..., 0] + self.target_origin


@kernel(static=("fit_intercept",))
def make_problems(design: Design, y: Array, weights: Array, kept: Array, fit_intercept: bool) -> Problem:
    """P problems on one design, from `y` and `weights` (P, N). An index of D in `kept` (K,) is padding."""
    chex.assert_shape([y, weights], (None, design.shape[0]))
    return jax.vmap(lambda y, weights: _make_problem(design, y, weights, kept, fit_intercept))(y, weights)


def _make_problem(design: Design, y: Array, weights: Array, kept: Array, fit_intercept: bool) -> Problem:
    rounding = epsilon(y)
    count = jnp.sum(jnp.where(weights >= 0, weights, jnp.nan))
    valid = jnp.isfinite(count) & (count > 0)
    count = jnp.where(valid, count, len(y))
    shares = jnp.where(valid, weights, 1) / count
    root_weight = root(shares)
    mean, magnitude = design.moments(shares)
    valid &= jnp.all(jnp.isfinite(mean) & jnp.isfinite(magnitude))

    basis, loadings = fit_intercept * root_weight[None], fit_intercept * mean[None]
    mixing = jnp.full((1, 1), fit_intercept, y.dtype)
    if len(kept):
        kept_columns = jnp.where(valid & (kept < len(mean))[:, None], design.columns(kept, mean), 0)
        basis, mixing = orthonormalize(jnp.concatenate([basis, root_weight * kept_columns]))
        loadings = design.correlate(root_weight * basis, mean)

    def length_after(removed: Array) -> Array:
        left = 1 - jnp.sum(divide(removed, magnitude) ** 2, axis=0)
        return jnp.where(valid & (left > 100 * rounding), magnitude * root(left), 0)

    # The columns' side is done. It never saw y, so that `vmap` over y alone computes it once.
    spread, scale = length_after(mean[None]), length_after(loadings).at[kept].set(0)
    mean, loadings = jnp.where(valid, mean, 0), jnp.where(valid, loadings, 0)
    y = jnp.where(weights > 0, y, 0)
    valid &= jnp.all(jnp.isfinite(y))
    y = jnp.where(valid, y, 0)

    # Subtracting one of its own values makes a constant y exactly zero, and dividing keeps squares in range.
    origin = jax.lax.stop_gradient(y[jnp.argmax(weights)]) * fit_intercept
    weighted = root_weight * (y - origin)
    unit = jax.lax.stop_gradient(jnp.max(jnp.abs(weighted)))
    target_loadings = inner(weighted, basis)
    target = divide(weighted - matmul(target_loadings, basis), unit)
    target -= matmul(inner(target, basis), basis)  # Removes the rounding error of the first projection.
    length = root(jnp.sum(target**2))
    length *= valid & (length > 4 * rounding * root(jnp.sum(divide(target_loadings, unit) ** 2)))

    return Problem(
        valid=valid,
        samples=count,
        root_weight=root_weight,
        target=divide(target, length),
        target_scale=length * unit,
        target_origin=origin,
        mean=mean,
        spread=spread,
        scale=scale,
        kept=kept,
        basis=basis,
        mixing=mixing,
        loadings=loadings,
        target_loadings=target_loadings,
    )


def support_limit(design: Design, problem: Problem) -> Array:
    """The size past which a model counts as interpolating; infinite if there are too few columns for that.

    It is half the number of distinct rows, so that a repeated row is the same as a weight of 2. Rows are told
    apart by one arbitrary combination of X and y, which in float32 undercounts from about 10,000 rows up.
    """
    arbitrary = jnp.sin(jnp.arange(1, design.shape[1] + 1, dtype=design.dtype))
    signature = design.multiply(arbitrary * divide(1.0, problem.spread), problem.mean)
    signature += divide(problem.target, problem.root_weight)
    signature = jnp.sort(jnp.where(problem.root_weight > 0, signature, jnp.inf))
    steps = signature[1:] - signature[:-1] > 8 * epsilon(signature) * (1 + jnp.abs(signature[0]))
    distinct = 1 + jnp.sum(steps & (signature[1:] < jnp.inf), dtype=design.dtype)
    unpenalized, free = jnp.sum(jnp.diag(problem.mixing) != 0), problem.free.sum()
    exact = distinct - unpenalized
    limit = jnp.maximum((exact + 1) / 2, jnp.minimum(exact - 0.5, 3.5))  # Half of a handful would be nothing.
    saturated = (free == exact) & (
        problem.samples < 1.5 * distinct
    )  # With replicates, that is least squares.
    return jnp.where((free > exact) | saturated, limit, jnp.inf)
