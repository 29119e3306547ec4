"""Weights, the intercept and kept columns, dealt with once so that no solver has to.

Scaling rows by the root of their weight, and projecting out the intercept and the kept columns, turns any
fit into a plain one. Solvers see that plain problem, with the target and every column at unit length.
"""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense, RowMajor
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import over_problems
from sparsejax.core.linalg import divide, epsilon, inner, matmul, norm, orthonormalize, root, strongest
from sparsejax.core.passes import shared

# Thresholds on what projecting leaves of a vector, in machine epsilons of its length before. Less than the
# first is rounding error, and less than the second has too few digits to be trusted.
ROUNDING_LEVEL, PRECISION_LIMIT = 100, 10_000
COLUMNS_PER_MEASUREMENT = 16
EXCLUDED, LARGEST_OFFSET = -100, 30  # A feature whose `gamma_offset` is below the first has no effect at all.


class Problem(NamedTuple):
    """One target under one vector of weights. K is the number of kept columns.

    A loss with several outputs has no single target, and uses only the rest.
    """

    valid: Array  # Whether X, y and the weights are usable. If not, the problem is empty.
    precise: Array  # False if projecting leaves a column, or y, too few digits.
    samples: Array  # N in every formula: the sum of the weights.
    root_weight: Array  # (N,), with squares that sum to 1.
    target: Array  # (N,), of unit length, or zero if nothing is left to explain.
    target_scale: Array  # The target's length before scaling: the standard deviation of y, if K = 0.
    target_origin: Array  # What was subtracted from y before anything else.
    mean: Array  # (D,) column means.
    spread: Array  # (D,) column standard deviations.
    scale: Array  # (D,) column lengths before scaling; 0 for those that `basis` spans or are excluded.
    kept: Array  # (K,) column indices.
    basis: Array  # (1 + K, N), orthonormal, spanning the intercept and the kept columns.
    mixing: Array  # (1 + K, 1 + K), making `basis` from those columns.
    loadings: Array  # (1 + K, D), each column in the basis.
    target_loadings: Array  # (1 + K,), y in the basis.

    @property
    def free(self) -> Array:
        """(D,), true for the columns that a solver may select."""
        return self.scale > 0

    @property
    def target_unit(self) -> Array:
        """`target_scale`, or 1 where there is nothing to explain."""
        return jnp.where(self.target_scale > 0, self.target_scale, 1)

    @property
    def unpenalized(self) -> int:
        """How many independent columns the intercept and the kept ones are. It needs concrete arrays."""
        return int(np.count_nonzero(np.diag(self.mixing)))

    @property
    def degrees(self) -> float:
        """The residual degrees of freedom of the empty model: N less `unpenalized`."""
        return float(self.samples) - self.unpenalized

    def units(self, standardize: Array | bool) -> Array:
        """(D,) what a penalty multiplies each coefficient by. A constant column keeps its own units."""
        return jnp.where(standardize & (self.spread > 0), self.spread, 1)

    def project(self, vectors: Array) -> Array:
        """Remove the intercept and the kept columns from (..., N)."""
        return vectors - matmul(inner(vectors, self.basis), self.basis)

    def multiply(self, design: Design, coef: Array) -> Array:
        """The plain problem's X @ coef: (..., D) to (..., N)."""
        fitted = design.multiply(coef * divide(1.0, self.scale), self.mean)
        return self.project(weigh(self.root_weight, fitted))

    def correlate(self, design: Design, vectors: Array) -> Array:
        """The plain problem's X.T @ vectors, for vectors (..., N) that are already projected."""
        return design.correlate(weigh(self.root_weight, vectors), self.mean) * divide(1.0, self.scale)

    def columns(self, design: Design, index: Array) -> Array:
        """The plain problem's columns at `index` (...), as rows: (..., N)."""
        scaled = design.columns(index, self.mean) * divide(1.0, self.scale[index])[..., None]
        columns = self.project(weigh(self.root_weight, scaled))
        # Project twice: if kept columns explain nearly all of a column, once leaves a large relative error.
        return self.project(columns) if len(self.kept) else columns

    def padded_columns(self, design: Design, members: Array) -> Array:
        """`columns` at `members` (K,), with zeros for padding, whose index is D or more."""
        features = design.shape[1]
        return self.columns(design, jnp.minimum(members, features - 1)) * (members < features)[:, None]

    def of_columns(self, members: Array) -> "Problem":
        """The problem of the columns at `members` alone, but for `kept`. Index D is padding."""
        names = "mean", "spread", "scale", "loadings"
        return self._replace(
            **{name: jnp.take(getattr(self, name), members, -1, fill_value=0) for name in names}
        )

    def restrict(
        self, design: Design, members: Array, brief: bool = False, following: Array | None = None
    ) -> tuple[Design, "Problem"]:
        """A design of some columns, and enough of its problem to multiply by it. Index D is padding.

        Set `brief` if it will serve only a product or two. The columns are then not decoded or transposed,
        and kept ones may be wrong. The members of the `following` call may be read meanwhile.
        """
        index = jnp.minimum(members, design.shape[1] - 1)
        narrow = self._replace(scale=jnp.take(self.scale, members, fill_value=0))
        if brief:
            columns, mean = design.brief_columns(index, self.mean, following)
            return columns or Dense(design.columns(index, self.mean)), narrow._replace(mean=mean)
        return RowMajor(design.columns(index, self.mean).T), narrow

    def standardize(self, coef: Array) -> Array:
        """From coefficients (..., D) in the caller's units to the plain problem's."""
        return coef * divide(self.scale, self.target_scale)

    def restore(self, coef: Array) -> tuple[Array, Array]:
        """From plain coefficients (..., D) to the caller's, kept ones too, and the intercept."""
        coef = coef * divide(self.target_scale, self.scale)
        unpenalized = matmul(self.target_loadings - inner(coef, self.loadings), self.mixing)
        return coef.at[..., self.kept].add(unpenalized[..., 1:]), unpenalized[..., 0] + self.target_origin


@kernel()
def plain_columns(design: Design, problem: Problem, index: Array) -> Array:
    return problem.columns(design, index)


@shared
@kernel()
def plain_product(design: Design, problem: Problem, coef: Array) -> Array:
    return problem.multiply(design, coef)


@shared
@kernel()
def gram_rows(design: Design, problem: Problem, index: Array) -> Array:
    """Those rows of the plain problem's XᵀX. An index of D or more gives zeros."""
    return problem.correlate(design, problem.padded_columns(design, index))


def with_offset(problem: Problem, offset: Array) -> tuple[Problem, Array]:
    """The problem without the features that a `gamma_offset` excludes, and that offset in a safe range."""
    valid = problem.valid & jnp.isfinite(offset).all()
    problem = problem._replace(valid=valid, scale=problem.scale * (offset > EXCLUDED))
    return problem, jnp.nan_to_num(offset).clip(-LARGEST_OFFSET, LARGEST_OFFSET)


def weigh(root_weight: Array, vectors: Array) -> Array:
    """Scale the rows of (..., N). One of weight 0 becomes 0, even if its value has overflowed."""
    return root_weight * jnp.where(root_weight > 0, vectors, 0)


@shared
@kernel(static=("fit_intercept",))
def make_problems(design: Design, y: Array, weights: Array, kept: Array, fit_intercept: bool) -> Problem:
    """P problems, from `y` (P, N) and `weights` (P, N) or (N,). An index of D in `kept` is padding."""
    chex.assert_shape([y, weights], (..., design.shape[0]))
    # If the weights are constants, XLA would otherwise spend seconds summing them at compile time.
    weights = lax.optimization_barrier(weights)

    def one(y: Array, own: Array | None) -> Problem:
        return _make_problem(design, y, weights if own is None else own, kept, fit_intercept)

    return over_problems(one)(y, weights if weights.ndim == 2 else None)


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
        loadings = design.correlate(weigh(root_weight, basis), mean)

    constant_loadings = inner(root_weight, basis)
    unspanned = norm(root_weight - matmul(constant_loadings, basis))
    has_constant = fit_intercept | (unspanned < ROUNDING_LEVEL * rounding)

    def length_after(removed: Array) -> Array:
        return jnp.where(valid, magnitude * root(1 - jnp.sum(divide(removed, magnitude) ** 2, axis=0)), 0)

    # A length from a difference of squares loses twice the digits that projecting does. So where little of a
    # column is left, it is projected and measured directly.
    lengths = jnp.stack([length_after(mean[None]), length_after(loadings)])
    unsure = valid & (lengths.min(axis=0) < rounding ** (1 / 6) * magnitude)
    measured = _measure(*lax.stop_gradient((design, mean, root_weight, basis, lengths)), has_constant, unsure)
    spread, scale = measured + (lengths - lax.stop_gradient(lengths))
    spread = jnp.where(measured[0] > 0, spread, 0)
    scale = jnp.where(measured[1] > 0, scale, 0).at[kept].set(0)

    # With no constant to project out, columns that share a large offset are nearly one column.
    flat = spread < jnp.where(has_constant, PRECISION_LIMIT * rounding, 3 * rounding ** (1 / 3)) * magnitude
    imprecise = flat & (spread > 0) & (has_constant | (flat.sum() > 1))
    imprecise |= (scale > 0) & (scale < PRECISION_LIMIT * rounding * magnitude)
    # A column that is huge and nearly constant after centring suggests that its centre came from outliers.
    imprecise |= fit_intercept & flat & (magnitude * rounding > 1)

    # Nothing above depends on y, so a `vmap` over y alone computes it once.
    mean, loadings = jnp.where(valid, mean, 0), jnp.where(valid, loadings, 0)
    y = jnp.where(weights > 0, y, 0)
    valid &= jnp.all(jnp.isfinite(y))
    y = jnp.where(valid, y, 0)

    # Subtracting one of its own values makes a constant y exactly zero, and dividing keeps squares in range.
    origin = lax.stop_gradient(y[jnp.argmax(weights)]) * has_constant
    weighted = root_weight * (y - origin)
    unit = lax.stop_gradient(jnp.max(jnp.abs(weighted)))
    target_loadings = inner(weighted, basis)
    target = divide(weighted - matmul(target_loadings, basis), unit)
    target -= matmul(inner(target, basis), basis)  # Removes the rounding error of the first projection.
    length = root(jnp.sum(target**2))
    explained = norm(divide(target_loadings, unit))
    length *= valid & (length > 4 * rounding * explained)
    if not fit_intercept:
        target_loadings, origin = target_loadings + origin * constant_loadings, 0 * origin
    faint = length * unit < PRECISION_LIMIT * rounding * norm(target_loadings)

    return Problem(
        valid=valid,
        precise=~imprecise.any() & ~(faint & (length > 16 * rounding * explained)),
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


def _measure(
    design: Design,
    mean: Array,
    root_weight: Array,
    basis: Array,
    lengths: Array,
    has_constant: Array,
    which: Array,
) -> Array:
    """`lengths` (2, D) after centring and after projecting, measured directly for the columns in `which`."""

    def remove(vectors: Array, basis: Array) -> Array:
        return vectors - matmul(inner(vectors, basis), basis)

    def measure(state: tuple[Array, Array]) -> tuple[Array, Array]:
        lengths, which = state
        index = strongest(which, min(len(which), COLUMNS_PER_MEASUREMENT))
        columns = design.columns(index, mean)
        shifted = weigh(root_weight, columns - columns[:, jnp.argmax(root_weight), None])
        before = jnp.where(has_constant, shifted, weigh(root_weight, columns))
        left = norm(remove(remove(before, basis), basis))
        left = jnp.where(left > ROUNDING_LEVEL * epsilon(left) * norm(before), left, 0)
        found = jnp.stack([norm(remove(shifted, root_weight[None])), left])
        return lengths.at[:, index].set(found), which.at[index].set(False)

    return lax.while_loop(lambda state: state[1].any(), measure, (lengths, which))[0]


def support_limit(design: Design, problem: Problem) -> Array:
    """The size past which a model counts as interpolating; infinite if there are too few columns for that.

    It is half the number of distinct rows, so that a repeated row is the same as a weight of 2. Rows are told
    apart by one arbitrary combination of X and y, which in float32 undercounts from about 10,000 rows up.
    """
    arbitrary = jnp.sin(jnp.arange(1, design.shape[1] + 1, dtype=design.dtype))
    signature = design.multiply(arbitrary * divide(1.0, problem.spread), problem.mean)
    signature += divide(problem.target, problem.root_weight)
    signature = jnp.sort(jnp.where(problem.root_weight > 0, signature, jnp.inf))
    rounding = max(8 * epsilon(signature), 1e-10)  # The floor allows for errors from whitening.
    steps = signature[1:] - signature[:-1] > rounding * (1 + jnp.abs(signature[0]))
    distinct = 1 + jnp.sum(steps & (signature[1:] < jnp.inf), dtype=design.dtype)
    unpenalized, free = jnp.sum(jnp.diag(problem.mixing) != 0), problem.free.sum()
    exact = distinct - unpenalized
    # Allow three features, however few the rows, unless they would fit exactly.
    limit = jnp.maximum((exact + 1) / 2, jnp.minimum(exact - 0.5, 3.5))
    # With just enough columns to interpolate, replicated rows make that fit ordinary least squares.
    saturated = (free == exact) & (problem.samples < 1.5 * distinct)
    return jnp.where((free > exact) | saturated, limit, jnp.inf)


@shared
@kernel()
def support_limits(design: Design, problems: Problem) -> Array:
    return jax.vmap(support_limit, (None, 0))(design, problems)
