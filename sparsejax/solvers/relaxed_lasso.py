"""What is computed on a lasso path's supports: least-squares refits, and degrees of freedom.

Both work on the Gram matrix of the features that the path uses. Its size depends on the path, so unlike the
path functions these need concrete arrays.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import end_rehearsal, kernel, wait
from sparsejax.core.krylov import solve_symmetric
from sparsejax.core.linalg import divide, epsilon, factorize, inner, matmul
from sparsejax.core.problem import Problem, support_limit
from sparsejax.core.result import finish
from sparsejax.core.stages import Stages
from sparsejax.core.status import Status
from sparsejax.solvers.lasso import LassoPath, LassoSolver

LARGEST_COUNTED = 1024  # A larger support is taken to have as many degrees of freedom as features.


@dataclasses.dataclass(frozen=True)
class RelaxedLasso:
    """A `core.batch.Solver` whose path has a point for each of `blends` at each of the lasso's.

    A blend of 0 is the lasso, and 1 is least squares on its support.
    """

    lasso: LassoSolver
    blends: tuple[float, ...] = (0.0,)

    @property
    def pads_grid(self) -> bool:
        return self.lasso.pads_grid and len(self.blends) == 1

    def grid(self, batch: Batch) -> Any:
        return np.repeat(np.asarray(self.lasso.grid(batch)), len(self.blends), axis=1)

    def stages(self, grid: np.ndarray, data: Data) -> Stages:
        return self.lasso.stages(grid[:, :: len(self.blends)], data).repeated(len(self.blends))

    def solve(self, batch: Batch, grid: Any) -> LassoPath:
        path = self.lasso.solve(batch, grid[:, :: len(self.blends)])
        if not any(self.blends):
            return path
        end_rehearsal()  # The refits are sized by the supports.
        support = _penalized_support(batch, path)
        # Refitting close to interpolation is slow, and never wanted.
        refit = (
            support.sum(axis=2) <= 1.6 * np.asarray(_support_limits(batch.design, batch.problems))[:, None]
        )
        members = _indices((support & refit[..., None]).any(axis=1))
        blends = np.array(self.blends, batch.design.dtype)
        return _relax(batch.design, batch.problems, path, members, refit, blends, self.lasso.max_steps)

    def degrees(self, batch: Batch, path: LassoPath) -> Any:
        """The rank of each support, or for the elastic net the trace of its hat matrix."""
        support = _penalized_support(batch, path)
        if batch.data.classes:  # A feature's coefficients sum to 0.
            return support.sum(axis=2) * (batch.data.classes[0] - 1)
        sizes, samples = support.sum(axis=2), np.asarray(batch.problems.samples)[:, None]
        counted = sizes <= LARGEST_COUNTED
        if self.lasso.l1_ratio == 1 and support.shape[2] > samples.min() / 2:
            counted &= sizes <= 3 * samples / np.log(samples + 1)  # Far past what a criterion may choose.
        ridge = np.asarray(self.lasso.tasks(batch, path.alphas).penalty.l2)[..., 0]
        blends = np.tile(self.blends, sizes.shape[1] // len(self.blends))
        supports, alphas = _indices(support & counted[..., None]), np.asarray(path.alphas)
        counts = [  # A point at a time, so that Ctrl-C is heard.
            wait(_degrees(batch.design, batch.problems, supports[:, point], ridge, alphas[:, point]))
            for point in range(alphas.shape[1])
        ]
        rank, trace = np.moveaxis(np.array(counts), 0, -1)
        return np.where(counted, blends * rank + (1 - blends) * trace, sizes)


def _penalized_support(batch: Batch, path: LassoPath) -> np.ndarray:
    return np.asarray(path.support) & (np.asarray(batch.problems.scale) > 0)[:, None]


def _indices(mask: np.ndarray) -> np.ndarray:
    """Where `mask` (..., D) is true, padded with D to one of a few lengths so that few programs compile."""
    size = round_up(mask.sum(axis=-1).max(initial=32), 1)
    index = np.argsort(~mask, axis=-1, kind="stable")[..., :size]
    return np.where(np.take_along_axis(mask, index, axis=-1), index, mask.shape[-1])


def _gram(design: Design, problem: Problem, members: Array) -> tuple[Array, Array]:
    columns = problem.columns(design, members) * (members < design.shape[1])[:, None]
    return inner(columns, columns), inner(columns, problem.target)


@kernel()
def _support_limits(design: Design, problems: Problem) -> Array:
    return jax.vmap(support_limit, (None, 0))(design, problems)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0, 0, None, None))
def _relax(
    design: Design,
    problem: Problem,
    path: LassoPath,
    members: Array,
    refit: Array,
    blends: Array,
    max_steps: int,
) -> LassoPath:
    gram, covariance = _gram(design, problem, members)
    coef = problem.standardize(path.coef)
    start = jnp.take(coef, members, axis=1, fill_value=0)
    support = (start != 0) & refit[:, None]

    def solve(support: Array, gradient: Array) -> tuple[Array, Array]:
        """The normal equations on one point's support. Duplicate columns share their move."""
        tolerance = divide(max(1e-12, 16 * epsilon(gram)), jnp.max(jnp.abs(gradient)))
        return solve_symmetric(lambda move: support * matmul(move, gram), gradient, max_steps, tolerance)

    move, left = jax.vmap(solve)(support, support * (covariance - matmul(start, gram)))
    move = jnp.zeros_like(coef).at[:, members].set(move)

    status = jnp.where(refit, jnp.where(left == 0, Status.CONVERGED, Status.MAX_STEPS), Status.TOO_DENSE)
    status = jnp.where((path.status == Status.CONVERGED) & (blends[:, None] > 0), status, path.status)
    coef = jnp.concatenate(coef[:, None] + blends[:, None] * move[:, None])
    repeated = jax.tree.map(lambda field: jnp.repeat(field, len(blends), axis=0), path)
    return dataclasses.replace(repeated, **finish(problem, coef, status.T.ravel(), None))


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0, 0, 0))
def _degrees(
    design: Design, problem: Problem, members: Array, ridge: Array, alpha: Array
) -> tuple[Array, Array]:
    values, vectors = factorize(jnp.linalg.eigh, _gram(design, problem, members)[0])
    spanned = values > 30 * epsilon(values) * values[-1]
    # With G = F Fᵀ and Λ the ridge terms, the trace is Σ e / (1 + e) over the eigenvalues of Fᵀ Λ⁻¹ F.
    penalty = alpha * ridge[members]
    factor = vectors * jnp.sqrt(jnp.where(spanned, values, 0)) / jnp.sqrt(jnp.maximum(penalty, 1e-6))[:, None]
    ratios = jnp.maximum(jnp.linalg.eigvalsh(matmul(factor.T, factor)), 0)
    return spanned.sum(), jnp.where(penalty.any(), jnp.sum(ratios / (1 + ratios)), spanned.sum())
