"""Making a background's noise white, and adding its effects back to a fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import apply_rows, divide, matmul, norm
from sparsejax.core.passes import shared
from sparsejax.core.problem import Problem
from sparsejax.core.spectrum import LANES, in_blocks, lanczos, random_signs
from sparsejax.engines.background.kinship import Kinship, Spectrum

MOST_TERMS = 256
ACCURACY = 3e-3  # Of the series for V^(−1/2).
BOUNDING_STEPS = 16
COLUMNS_PER_BLOCK = 256


class Series(NamedTuple):
    """M^(−1/2) as a sum of Chebyshev polynomials in M, whose eigenvalues are within `radius` of `centre`."""

    centre: Array
    radius: Array
    coefficients: Any  # (MOST_TERMS,)
    terms: Any


class Whitener(NamedTuple):
    """F, for one problem.

    G = I + Uᵀ diag(`gains`) U shrinks the eigenvectors U of K. If they are all known, F is G, and G is
    V^(−1/2). If only the leading ones are, G brings those down to the level of the rest. M = G V G is then
    well conditioned, and F = M^(−1/2) G takes a short series of products with K.
    """

    kinship: Kinship
    problem: Problem
    ratio: Any  # τ
    vectors: Array
    gains: Any
    series: Series | None = None

    def apply(self, vectors: Array) -> Array:
        """F times (..., N)."""
        return self._inverse_root(self._shrink(vectors))

    def transposed(self, vectors: Array) -> Array:
        return self._shrink(self._inverse_root(vectors))

    def squared_lengths(self, vectors: Array) -> Array:
        """Of F times unit vectors."""
        if self.series is None:
            return 1 + matmul(apply_rows(self.vectors, vectors) ** 2, self.gains * (2 + self.gains))
        return jnp.sum(self.apply(vectors) ** 2, axis=-1)

    def remainder(self, vectors: Array) -> Array:
        """M times (..., N)."""
        vectors = self._shrink(vectors)
        return self._shrink(vectors + self.ratio * self.kinship.times(self.problem, vectors))

    def _shrink(self, vectors: Array) -> Array:
        return vectors + matmul(apply_rows(self.vectors, vectors) * self.gains, self.vectors)

    def _inverse_root(self, vectors: Array) -> Array:
        if (series := self.series) is None:
            return vectors

        def add_term(k: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            total, before, last = state
            scaled = (self.remainder(last) - series.centre * last) / series.radius
            term = jnp.where(k == 1, scaled, 2 * scaled - before)
            return total + series.coefficients[k] * term, last, term

        first = series.coefficients[0] * vectors, vectors, vectors
        return lax.fori_loop(1, series.terms, add_term, first)[0]


class Whitened(Design):
    """F times a problem's projected columns, in the caller's units, with the weights undone."""

    design: Design
    whitener: Whitener

    @property
    def shape(self) -> tuple[int, int]:
        return self.design.shape

    @property
    def dtype(self) -> np.dtype:
        return self.design.dtype

    @property
    def entries(self) -> int:
        return self.design.entries

    @property
    def problem(self) -> Problem:
        """As it was before."""
        return self.whitener.problem

    def multiply(self, coef: Array, mean: Array) -> Array:
        return self._whiten(self.problem.multiply(self.design, coef * self.problem.scale))

    def correlate(self, vectors: Array, mean: Array) -> Array:
        white = self.whitener.transposed(vectors * divide(1.0, self.problem.root_weight))
        return self.problem.correlate(self.design, self.problem.project(white)) * self.problem.scale

    def columns(self, index: Array, mean: Array) -> Array:
        return self._whiten(self.problem.columns(self.design, index)) * self.problem.scale[index][..., None]

    def moments(self, weights: Array) -> tuple[Array, Array]:
        raise TypeError("A whitened design serves only the problem that `white_problem` gives with it.")

    def _whiten(self, vectors: Array) -> Array:
        return self.whitener.apply(vectors) * divide(1.0, self.problem.root_weight)


def whiten(design: Design, problem: Problem, kinship: Kinship, spectrum: Spectrum, ratio: float) -> Whitened:
    """The problem's design, whitened at τ = `ratio`."""
    variances = 1 + ratio * np.asarray(spectrum.values, float)
    gains = np.sqrt((1 if spectrum.whole else variances.min()) / variances) - 1
    gains, scalar = gains.astype(design.dtype), np.asarray(ratio, design.dtype)
    whitener = Whitener(kinship, jax.device_put(problem), scalar, spectrum.vectors, gains)
    return Whitened(design, whitener if spectrum.whole else whitener._replace(series=_series(whitener)))


def white_lengths(white: Whitened, guess: np.ndarray, measured: int) -> np.ndarray:
    """(D,) the squared length of each plain column, once whitened.

    That of the `measured` columns which are most associated with y is exact. The others are their `guess`
    times a common ratio, as in BOLT-LMM (Loh et al., 2015). It matters little how long a useless column is.
    """
    free, lengths = np.flatnonzero(np.asarray(white.problem.scale)), guess.copy()
    if len(free) > measured:
        association = np.asarray(_association(white))[free] ** 2 / lengths[free]
        sample = free[np.linspace(0, len(free) - 1, COLUMNS_PER_BLOCK // 4).astype(int)]
        free = np.append(sample, free[np.argsort(-association)[: measured - len(sample)]])
    if not len(free):
        return lengths
    found = in_blocks(lambda index: _squared_lengths(white, index), free.astype(np.int32), COLUMNS_PER_BLOCK)
    sampled = slice(COLUMNS_PER_BLOCK // 4)
    lengths *= found[sampled].sum() / lengths[free[sampled]].sum()
    lengths[free] = found
    return np.maximum(lengths, 1e-6)


@kernel()
def white_problem(white: Whitened, lengths: Array) -> Problem:
    """The problem that goes with a whitened design."""
    problem = white.problem
    target = problem.project(white.whitener.apply(problem.target))
    return problem._replace(
        target=divide(target, norm(target)),
        target_scale=problem.target_scale * norm(target),
        scale=problem.scale * jnp.sqrt(lengths),
    )


@shared
@kernel()
def add_background(white: Whitened, coef: Array) -> tuple[Array, Array]:
    """From the large effects (..., D) to all effects and the intercepts, in the caller's units.

    With r what the large effects leave, the small ones have the mean τ (N/D) XᵀV⁻¹r.
    """
    design, problem, whitener = white.design, white.problem, white.whitener
    large = problem.standardize(coef)
    residual = problem.project(problem.target - problem.multiply(design, large))
    weighted = problem.project(whitener.transposed(whitener.apply(residual)))
    variances = whitener.ratio * whitener.kinship.column_variances(problem)
    return problem.restore(large + variances * problem.correlate(design, weighted))


def _series(whitener: Whitener) -> Series:
    """The shortest that is accurate over M's eigenvalues, which a few Lanczos steps bound."""
    probes = random_signs(LANES, np.asarray(whitener.problem.root_weight) > 0).astype(whitener.gains.dtype)
    *_, (nodes, weights) = lanczos(lambda vectors: _remainder(whitener, vectors), probes, BOUNDING_STEPS)
    lowest, highest = 0.9 * nodes[weights > 1e-12].min(), 1.1 * nodes.max()
    rate = (np.sqrt(highest) - np.sqrt(lowest)) / (np.sqrt(highest) + np.sqrt(lowest))
    terms = int(np.clip(np.ceil(np.log(ACCURACY) / np.log(rate)), 2, MOST_TERMS))
    series = np.polynomial.Chebyshev.interpolate(lambda x: x**-0.5, terms - 1, (lowest, highest))
    centre, radius = np.array([highest + lowest, highest - lowest], whitener.gains.dtype) / 2
    coefficients = np.pad(series.coef, (0, MOST_TERMS - terms)).astype(centre.dtype)
    return Series(centre, radius, coefficients, np.int32(terms))


_remainder = kernel()(Whitener.remainder)


@shared
@kernel()
def _association(white: Whitened) -> Array:
    problem, whitener = white.problem, white.whitener
    weighted = whitener.transposed(whitener.apply(problem.target))
    return problem.correlate(white.design, problem.project(weighted))


@kernel()
def _squared_lengths(white: Whitened, index: Array) -> Array:
    return white.whitener.squared_lengths(white.problem.columns(white.design, index))
