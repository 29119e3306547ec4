"""A polygenic background (as in Zhou, Carbonetto and Stephens, PLoS Genetics 9, 2013), in the plain problem.

Every standardised column has a small effect u_j ~ N(0, σ²τ/D). Integrating those out makes the noise's
covariance σ²V, with V = I + τK and K = (N/D) X Xᵀ. Multiplying X and y by V^(−1/2) makes it white again, so
any method can then look for the large effects. τ maximises the restricted likelihood, and E[u] = τ (N/D)
XᵀV⁻¹r.
"""

import dataclasses
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.krylov import solve_symmetric
from sparsejax.core.lanes import take
from sparsejax.core.linalg import apply_rows, divide, factorize, inner, map_blocks, matmul, norm
from sparsejax.core.problem import Problem
from sparsejax.core.spectrum import leading_eigenpairs, relate

# τ / (1 + τ), the background's share of what the large effects leave. The likelihood is flat over a step.
SHARES = np.concatenate([np.arange(0, 0.9, 0.025), [0.9, 0.92, 0.94, 0.96, 0.98]])
RATIOS = SHARES / (1 - SHARES)
EXACT_ROWS = 4096  # With more, K is taken to be isotropic beyond its leading eigenvectors.
RANK, LANCZOS_STEPS, REFINEMENTS = 256, 3, 6
COLUMNS_PER_BLOCK = 1024


class Kinship(NamedTuple):
    """K = `rest` I + Uᵀ diag(`values` − `rest`) U."""

    vectors: Array  # U (R, N)
    values: Array  # (R,)
    rest: Array

    def power(self, ratio: Array, exponent: float, vectors: Array) -> Array:
        """V to a power, times `vectors` (..., N)."""
        own, common = (1 + ratio * self.values) ** exponent, (1 + ratio * self.rest) ** exponent
        return common * vectors + matmul(apply_rows(self.vectors, vectors) * (own - common), self.vectors)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Whitened(Design):
    """V^(−1/2) times a problem's projected columns, in the caller's units, with the weights undone."""

    design: Design
    problem: Problem
    kinship: Kinship
    ratio: Any  # τ

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape

    @property
    def dtype(self) -> np.dtype:
        return self.design.dtype

    @property
    def entries(self) -> int:
        return self.design.entries

    def multiply(self, coef: Array, mean: Array) -> Array:
        return self._whiten(self.problem.multiply(self.design, coef * self.problem.scale))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        white = self.kinship.power(self.ratio, -0.5, vectors * divide(1.0, self.problem.root_weight))
        return self.problem.correlate(self.design, self.problem.project(white)) * self.problem.scale

    def columns(self, index: Array, mean: Array) -> Array:
        return self._whiten(self.problem.columns(self.design, index)) * self.problem.scale[index][..., None]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        raise TypeError("A whitened design serves only the problem that `whiten` gives with it.")

    def _whiten(self, vectors: Array) -> Array:
        return self.kinship.power(self.ratio, -0.5, vectors) * divide(1.0, self.problem.root_weight)


def kinship_of(design: Design, problem: Problem) -> tuple[Kinship, Array]:
    """K, and each column's squared length (ratios, D) once whitened at each of `RATIOS`."""
    rows, samples = design.shape[0], float(problem.samples)
    free = max(1, int(np.count_nonzero(problem.scale)))
    vectors: Any
    values: Any
    if rows <= EXACT_ROWS:
        values, vectors = _eigenpairs(design, problem)
        values, rest = np.maximum(values, 0) * samples / free, 0.0
    else:
        values, vectors = leading_eigenpairs(design, problem, RANK, RANK, LANCZOS_STEPS, 0)
        values, vectors = np.maximum(values, 0) * samples / free, vectors.astype(design.dtype)
        rest = max(samples - values.sum(), 0) / max(_dimensions(problem) - len(values), 1)  # K's trace is N.
    kinship = jax.device_put(
        Kinship(vectors, *(cast(Any, np.asarray(part, design.dtype)) for part in (values, rest)))
    )
    return kinship, _whitened_lengths(design, problem, kinship)


def best_ratio(problem: Problem, kinship: Kinship, large: np.ndarray) -> tuple[int, float]:
    """Which of `RATIOS` is likeliest, with the columns `large` (k, N) as fixed effects, and σ² there."""
    table = np.vstack([large, problem.target]).astype(np.float64)
    vectors, values, rest = jax.device_get(kinship)
    rotated, degrees = table.astype(vectors.dtype) @ vectors.T, _degrees(problem) - len(large)
    scores = []
    for ratio in RATIOS:
        common = 1 / (1 + ratio * rest)
        gram = common * table @ table.T + (rotated * (1 / (1 + ratio * values) - common)) @ rotated.T
        error = max(gram[-1, -1] - gram[-1, :-1] @ np.linalg.solve(gram[:-1, :-1], gram[:-1, -1]), 1e-12)
        volume = np.log1p(ratio * values).sum() + (_dimensions(problem) - len(values)) * np.log1p(
            ratio * rest
        )
        scores.append((degrees * np.log(error) + volume + np.linalg.slogdet(gram[:-1, :-1])[1], error))
    best = int(np.argmin([score for score, _ in scores]))
    return best, scores[best][1] * float(problem.samples) / max(degrees, 1)


@kernel()
def whiten(problem: Problem, kinship: Kinship, lengths: Array, rung: Array) -> Problem:
    """The problem that goes with `Whitened` at one of `RATIOS`, as a batch of one."""
    target = problem.project(kinship.power(jnp.asarray(RATIOS, lengths.dtype)[rung], -0.5, problem.target))
    white = problem._replace(
        target=divide(target, norm(target)),
        target_scale=problem.target_scale * norm(target),
        scale=problem.scale * jnp.sqrt(lengths[rung]),
    )
    return take(white, None)


@kernel()
def add_background(white: Whitened, coef: Array) -> tuple[Array, Array]:
    """From the large effects (L, D) to all effects and the intercepts, in the caller's units."""
    design, problem, kinship, ratio = white.design, white.problem, white.kinship, white.ratio
    large, weight = problem.standardize(coef), ratio * problem.samples / jnp.maximum(problem.free.sum(), 1)
    residual = kinship.power(ratio, -0.5, problem.project(problem.target - problem.multiply(design, large)))
    if len(kinship.values) < design.shape[0]:  # The true V, with its approximation as the preconditioner.

        def covariance(vector: Array) -> Array:
            vector = kinship.power(ratio, -0.5, vector)
            return kinship.power(ratio, -0.5, vector + weight * relate(design, problem, vector))

        residual = jax.vmap(lambda vector: solve_symmetric(covariance, vector, REFINEMENTS, 1e-2)[0])(
            residual
        )
    small = weight * problem.correlate(design, problem.project(kinship.power(ratio, -0.5, residual)))
    return problem.restore(large + small)


def _degrees(problem: Problem) -> float:
    return float(problem.samples) - np.count_nonzero(np.diag(problem.mixing))


def _dimensions(problem: Problem) -> int:
    return int(np.count_nonzero(problem.root_weight) - np.count_nonzero(np.diag(problem.mixing)))


@kernel()
def _eigenpairs(design: Design, problem: Problem) -> tuple[Array, Array]:
    rows, features = design.shape
    size = min(features, COLUMNS_PER_BLOCK)

    def add(gram: Array, index: Array) -> tuple[Array, None]:
        columns = problem.columns(design, index) * (index < features)[:, None]
        return gram + matmul(columns.T, columns), None

    blocks = jnp.arange(features + -features % size).reshape(-1, size)
    values, vectors = factorize(
        jnp.linalg.eigh, lax.scan(add, jnp.zeros((rows, rows), design.dtype), blocks)[0]
    )
    return values, vectors.T


@kernel()
def _whitened_lengths(design: Design, problem: Problem, kinship: Kinship) -> Array:
    ratios = jnp.asarray(RATIOS, design.dtype)[:, None]
    common = 1 / (1 + ratios * kinship.rest)
    gains = 1 / (1 + ratios * kinship.values) - common

    def of_block(index: Array) -> Array:
        return inner(inner(problem.columns(design, index), kinship.vectors) ** 2, gains)

    return jnp.maximum(common + map_blocks(of_block, jnp.arange(design.shape[1]), COLUMNS_PER_BLOCK).T, 1e-6)
