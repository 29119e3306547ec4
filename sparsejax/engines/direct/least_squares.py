"""Ridge regression for a whole grid from one decomposition, and least squares as its limit.

Each answer is refined and then checked against its normal equations. Points that fail go on to a slower and
more careful decomposition:

1. For a large sparse X, Lanczos's approximations to the eigenvectors that y calls for.
2. For a large X, all eigenvectors of its Gram matrix, which squares the condition number.
3. The SVD of a triangular factor: of the columns if X is tall, of the rows if it is wide.
4. For a tall X, a QR decomposition for each α, which is indifferent to the scales of the columns.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import fallbacks, kernel
from sparsejax.core.krylov import quadrature, ritz_pairs
from sparsejax.core.lanes import drive, next_lanes, once, put, select, take
from sparsejax.core.linalg import divide, epsilon, factorize, inner, matmul, norm, root
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.spectrum import random_signs
from sparsejax.core.status import Status

REFINEMENTS = 2
PROBES = 8  # The standard error of a trace t is then at most √t / 2.


class RidgeTask(NamedTuple):
    """‖y − Xb‖² + α Σ (b_j / lengths_j)² in the plain problem, at each of `alphas` that is `wanted`."""

    problem: Problem
    lengths: Array  # (D,), at most 1. A length of 0 excludes a feature.
    alphas: Array  # (L,). 0 gives the least-squares solution of least penalty.
    wanted: Array  # (L,)


class Solution(NamedTuple):
    coef: Array  # (L, D)
    degrees: Array  # (L,) the trace of the hat matrix.
    accurate: Array  # (L,)

    @property
    def status(self) -> Array:
        return jnp.where(self.accurate, Status.CONVERGED, Status.ILL_CONDITIONED).astype(jnp.int32)


class _State(NamedTuple):
    solutions: Solution
    finished: Array  # (P,)


def solve_ridge(design: Design, ridges: RidgeTask) -> Solution:
    """Solve P problems."""
    return _solve(design, ridges, plan_for(design).decompositions)


def least_squares(design: Design, problems: Problem, usable: Array, alphas: Any) -> Solution:
    """One point for each problem, on the columns where `usable` is positive, if `alphas` hold a 0."""
    return _solve(design, _unpenalized(problems, usable, alphas), ("svd",))


@kernel()
def _unpenalized(problems: Problem, usable: Array, alphas: Array) -> RidgeTask:
    wanted = problems.valid[:, None] & (alphas == 0).any(axis=1, keepdims=True)
    lengths = (usable > 0).reshape(problems.scale.shape).astype(alphas.dtype)
    return RidgeTask(problems, lengths, jnp.zeros_like(alphas[:, :1]), wanted)


def _solve(design: Design, ridges: RidgeTask, methods: tuple[str | int, ...]) -> Solution:
    solutions = None
    for method in fallbacks(methods):
        solutions = drive(functools.partial(_advance, design, ridges, method), _begin(ridges, solutions))[0]
    assert solutions is not None
    return solutions


@kernel(donate=("solutions",))
def _begin(ridges: RidgeTask, solutions: Solution | None) -> _State:
    if solutions is None:
        coef = jnp.zeros((*ridges.alphas.shape, ridges.lengths.shape[1]), ridges.alphas.dtype)
        solutions = Solution(coef, jnp.zeros_like(ridges.alphas), ~ridges.wanted)
    return _State(solutions, solutions.accurate.all(axis=1))


@kernel(static=("method",), donate=("state",))
def _advance(design: Design, ridges: RidgeTask, method: str | int, state: _State) -> _State:
    """One problem at a time, since each holds a copy of its columns."""
    index = next_lanes(state.finished, 1)[0][0]
    ridge, old = take((ridges, state.solutions), index)
    whole: dict[Any, Any] = {"gram": _by_gram, "svd": _by_svd, "qr": _by_qr}
    decompose = whole.get(method, functools.partial(_by_lanczos, steps=method))
    new = once(~state.finished[index], lambda: decompose(design, ridge._replace(wanted=~old.accurate)), old)
    rss = jnp.sum((ridge.problem.target - ridge.problem.multiply(design, new.coef)) ** 2, axis=1)
    # An inaccurate answer is worth keeping only if it fits better than no model at all.
    solution = select(~old.accurate & (new.accurate | (rss < 1)), new, old)
    return _State(put(state.solutions, index, solution), state.finished.at[index].set(True))


def _by_lanczos(design: Design, ridge: RidgeTask, steps: Any) -> Solution:
    """The trace of the hat matrix is estimated, from random signs."""
    (rows, features), (problem, lengths, *_) = design.shape, ridge

    def times(vectors: Array) -> Array:
        if features <= rows:
            return lengths * problem.correlate(design, problem.multiply(design, lengths * vectors))
        return problem.multiply(design, lengths**2 * problem.correlate(design, problem.project(vectors)))

    start = lengths * problem.correlate(design, problem.target) if features <= rows else problem.target
    squares, vectors = ritz_pairs(times, start, steps)
    squares = jnp.where(squares > 4 * epsilon(squares) * squares[-1], squares, 0)
    solution = _from_spectrum(design, ridge, squares, vectors, refinements=0)
    signs = random_signs(PROBES, np.ones(len(start), bool)).astype(design.dtype)
    nodes, weights = jax.vmap(lambda probe: quadrature(times, probe, steps // 4))(signs)
    nodes = jnp.where(nodes > 4 * epsilon(nodes) * nodes.max(), nodes, 0).ravel()
    return solution._replace(
        degrees=inner(divide(nodes, nodes + ridge.alphas[:, None]), weights.ravel()) / PROBES
    )


def _by_gram(design: Design, ridge: RidgeTask) -> Solution:
    rows, features = design.shape
    if features <= rows:
        columns = ridge.problem.columns(design, jnp.arange(features)) * ridge.lengths[:, None]
        gram = inner(columns, columns)
    else:
        gram = _over_columns(design, ridge, lambda gram, block: gram + matmul(block.T, block))
    squares, vectors = factorize(jnp.linalg.eigh, gram)
    squares = jnp.where(squares > 4 * epsilon(squares) * squares[-1], squares, 0)
    solution = _from_spectrum(design, ridge, squares, vectors.T)
    # Under a smaller penalty, directions that the Gram matrix has lost would matter.
    resolved = ridge.alphas + squares[0] > 4 * epsilon(gram) * squares[-1]
    return solution._replace(accurate=solution.accurate & resolved)


def _by_svd(design: Design, ridge: RidgeTask) -> Solution:
    rows, features = design.shape
    if features <= rows:
        factor, order = _column_factor(design, ridge)
        unscaled = factorize(jnp.linalg.svd, factor, compute_uv=False)  # The rank is judged at unit lengths.
        _, values, vectors = factorize(jnp.linalg.svd, factor * ridge.lengths[order])
        vectors = vectors[:, jnp.argsort(order)]
    else:
        factor = _over_columns(
            design, ridge, lambda *parts: factorize(jnp.linalg.qr, jnp.concatenate(parts), mode="r")
        )
        _, values, vectors = factorize(jnp.linalg.svd, factor)
        unscaled = values
    spanned = unscaled > unscaled[0] * epsilon(values) * max(16, rows**0.5)
    return _from_spectrum(design, ridge, jnp.where(spanned, values**2, 0), vectors)


def _by_qr(design: Design, ridge: RidgeTask) -> Solution:
    factor, order = _column_factor(design, ridge)
    factor = factor[:, jnp.argsort(order)] * ridge.lengths

    def solve(alpha: Array) -> Solution:
        unit = divide(1.0, root(ridge.lengths**2 + alpha))
        penalty = jnp.diag(jnp.where(unit > 0, root(alpha) * unit, 1))
        triangle = factorize(jnp.linalg.qr, jnp.concatenate([factor * unit, penalty]), mode="r")
        identity = jnp.eye(len(unit), dtype=unit.dtype)
        inverse = unit[:, None] * factorize(jax.scipy.linalg.solve_triangular, triangle, identity)
        coef, accurate = _refine(design, ridge, alpha[None], lambda v: inner(matmul(v, inverse), inverse))
        return Solution(coef[0], jnp.sum(matmul(factor, inverse) ** 2), accurate[0])

    nothing = Solution(jnp.nan * ridge.lengths, jnp.zeros_like(ridge.alphas[0]), jnp.bool_(False))
    return lax.map(lambda point: once(point[1], lambda: solve(point[0]), nothing), ridge[2:])


def _column_factor(design: Design, ridge: RidgeTask) -> tuple[Array, Array]:
    """R (D, D) with RᵀR = XᵀX, and the order of its columns: longest first, which an SVD resolves best."""
    order = jnp.argsort(-ridge.lengths)
    columns = ridge.problem.columns(design, order) * (ridge.lengths[order] > 0)[:, None]
    return factorize(jnp.linalg.qr, columns.T, mode="r"), order


def _over_columns(design: Design, ridge: RidgeTask, absorb: Callable[[Array, Array], Array]) -> Array:
    """An (N, N) matrix that has absorbed the columns times their lengths, a block at a time."""
    rows, features = design.shape
    size = min(features, max(4 * rows, 1024))
    blocks = jnp.pad(jnp.argsort(-ridge.lengths), (0, -features % size), constant_values=features)

    def add(matrix: Array, index: Array) -> tuple[Array, None]:
        lengths = jnp.take(ridge.lengths, index, fill_value=0)
        return absorb(matrix, ridge.problem.columns(design, index) * lengths[:, None]), None

    return lax.scan(add, jnp.zeros((rows, rows), design.dtype), blocks.reshape(-1, size))[0]


def _from_spectrum(
    design: Design, ridge: RidgeTask, squares: Array, vectors: Array, refinements: int = REFINEMENTS
) -> Solution:
    gains = jnp.where(squares > 0, divide(1.0, squares + ridge.alphas[:, None]), 0)
    coef, accurate = _refine(
        design, ridge, ridge.alphas, lambda v: matmul(inner(v, vectors) * gains, vectors), refinements
    )
    return Solution(coef, inner(gains, squares), accurate)


def _refine(
    design: Design,
    ridge: RidgeTask,
    alphas: Array,
    invert: Callable[[Array], Array],
    refinements: int = REFINEMENTS,
) -> tuple[Array, Array]:
    """Iterative refinement with a rough inverse, in the smaller of the two spaces, and the check."""
    (rows, features), (problem, lengths, *_), alphas = design.shape, ridge, alphas[:, None]

    def residual_of(coef: Array) -> Array:
        return problem.project(problem.target - problem.multiply(design, coef))

    def gradient_of(coef: Array) -> Array:
        return lengths * problem.correlate(design, residual_of(coef)) - alphas * divide(coef, lengths)

    def refine(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        dual, coef, _ = state
        if features <= rows:
            move = lengths * invert(gradient_of(coef))
        else:
            step = problem.project(invert(residual_of(coef) - alphas * dual))
            dual, move = dual + step, lengths**2 * problem.correlate(design, step)
        return dual, coef + move, norm(move)

    dual = jnp.zeros((len(alphas), rows * (features > rows)), design.dtype)
    coef = jnp.zeros((len(alphas), features), design.dtype)
    _, coef, last_move = lax.fori_loop(0, 1 + refinements, refine, (dual, coef, alphas[:, 0]))

    # The equations must hold with each column at unit length, and refinement must have stopped moving.
    size, tolerance = norm(coef), epsilon(coef) ** 0.6
    imbalance = jnp.abs(gradient_of(coef)) * divide(1.0, root(lengths**2 + alphas))
    accurate = jnp.all(imbalance <= tolerance * (1 + size[:, None]), axis=1)
    accurate &= not refinements or last_move <= 0.01 * size + tolerance
    return coef, accurate & (size * epsilon(coef) < 0.01)
