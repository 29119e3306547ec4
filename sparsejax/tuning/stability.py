"""Stability selection over complementary half-samples, as lanes of one batch, for any sparse solver.

Meinshausen and Bühlmann (JRSS B 72, 2010), with the pairs of Shah and Samworth (JRSS B 75, 2013).
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch, Data, Solver, pad_to
from sparsejax.core.compiling import kernel
from sparsejax.core.lanes import stage
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.tuning.cross_validation import CHUNK_ENTRIES

POINTS = 16  # Only the order of entry matters, and `_select` fills in what happens between two points.


class Tally(NamedTuple):
    """What is kept of T targets' fits on H half-samples."""

    frequency: np.ndarray  # (T, D) the share of half-samples that selected each feature.
    status: np.ndarray  # (T, H, L)


def false_selection_bound(max_size: int, features: Any, threshold: float) -> Any:
    """The bound on the expected number of false selections.

    >>> round(float(false_selection_bound(10, 1000, 0.6)), 6)
    0.5
    """
    return max_size**2 / ((2 * threshold - 1) * np.maximum(features, 1))


def default_size(features: int, rows: int, threshold: float) -> int:
    """The largest size whose bound is at most 1, short of half the rows in a half-sample."""
    return max(1, min(math.isqrt(int((2 * threshold - 1) * features + 1e-9)), rows // 4))


def half_samples(
    present: np.ndarray, groups: np.ndarray | None, pairs: int, generator: np.random.RandomState
) -> np.ndarray:
    """Masks (2 · pairs, N) of the rows that are `present`. Masks 2i and 2i + 1 share no row and no group."""
    labels = np.flatnonzero(present) if groups is None else groups[present]
    units, unit = np.unique(labels, return_inverse=True)
    if len(units) < 4:
        name = ("sample" if groups is None else "group") + "s" * (len(units) != 1)
        raise ValueError(f"Half-samples cannot be drawn from {len(units)} {name}. Pass at least 4.")
    # An odd one out gets side 2, which is neither.
    sides = np.stack([generator.permutation(len(units)) // (len(units) // 2) for _ in range(pairs)])
    masks = np.zeros((pairs, 2, len(present)), bool)
    masks[..., present] = sides[:, None, unit] == np.arange(2)[:, None]
    return masks.reshape(2 * pairs, -1)


def count_selections(
    solver: Solver, data: Data, halves: np.ndarray, max_size: int, denser: int, thin: bool
) -> Tally:
    """Fit each target on each half. `denser` is 1 if larger values on the solver's grid are denser, else -1.

    Each half has its own default grid: the bound needs its choice to depend on its own rows alone.
    With `thin`, only some of its points are fitted.
    """
    halves = pad_to(halves, data.design.shape[:1])
    if len(empty := np.argwhere(data.weights @ halves.T == 0)):
        raise ValueError(
            f"A half-sample leaves target {empty[0, 0]} no row with a positive weight. Fit it on its own."
        )
    targets, half = np.divmod(np.arange(len(data.y) * len(halves)), len(halves))
    most = max(1, CHUNK_ENTRIES // (100 * sum(data.design.shape)))
    size = math.ceil(len(targets) / math.ceil(len(targets) / most))

    features = data.design.shape[1]
    counts, statuses = np.zeros((len(data.y), features + 1)), []
    for start in range(0, len(targets), size):
        # The last chunk is filled up from the first, so that all share one compiled program.
        chunk, wanted = np.arange(start, start + size) % len(targets), len(targets) - start
        batch = data.batch(targets[chunk], halves[half[chunk]])
        grid = np.asarray(solver.grid(batch))
        if thin and grid.shape[1] > POINTS:
            grid = grid[:, np.linspace(0, grid.shape[1] - 1, POINTS).round().astype(int)]
        with stage(start / len(targets), min(1, (start + size) / len(targets))):
            path = solver.solve(batch, grid)
        chosen = _select(batch.problems, path, grid, denser, min(max_size, features))
        np.add.at(counts, (batch.targets[:wanted, None], np.asarray(chosen)[:wanted]), 1)
        statuses.append(np.asarray(path.status)[:wanted])
    status = np.concatenate(statuses).reshape(len(data.y), len(halves), -1)
    return Tally(counts[:, : data.shape[1]] / len(halves), status)


def refit(batch: Batch, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each target's least-squares coefficients (T, D) on its `support`, and its intercept, in float64."""
    data, means = batch.data, np.asarray(batch.problems.mean)
    coef, intercept = np.zeros(support.shape), np.zeros(len(support))
    for target, index in enumerate(map(np.flatnonzero, support)):
        rows = data.weights[target] > 0
        weights = data.weights[target, rows].astype(np.float64)
        columns = np.asarray(batch.design.columns(index, means[target]), np.float64)[:, rows]
        table = np.vstack([columns, data.y[target, rows]])
        centres = data.fit_intercept * np.average(table, axis=1, weights=weights)
        table = (table - centres[:, None]) * np.sqrt(weights)
        lengths = np.linalg.norm(table[:-1], axis=1, keepdims=True).clip(np.finfo(float).tiny)
        cutoff = 100 * np.finfo(data.design.dtype).eps
        coef[target, index] = np.linalg.lstsq((table[:-1] / lengths).T, table[-1], cutoff)[0] / lengths[:, 0]
        centres += np.append(np.asarray(data.origin)[index], data.y_origin[target])
        intercept[target] = centres[-1] - centres[:-1] @ coef[target, index]
    return coef, intercept


@kernel(static=("size",))
def _select(problems: Problem, paths: Any, grids: Array, denser: int, size: int) -> Array:
    """The first `size` features of each path, as indices (P, size). An index of D fills any places left.

    They are those of the largest solution before the path outgrows `size`. Features that enter together at
    that point compete by the size of their effects for what room remains.
    """

    def one(problem: Problem, path: Any, grid: Array) -> Array:
        density, support = denser * grid, path.support & problem.free
        over = path.status == Status.MAX_SIZE
        first_over = jnp.argmin(jnp.where(over, density, jnp.inf))
        solved = (path.status == Status.CONVERGED) | (path.status == Status.MAX_STEPS)
        solved &= ~over.any() | (density < density[first_over])
        sizes = jnp.where(solved, jnp.sum(support, axis=1), -1)
        last = jnp.argmax(jnp.where(sizes == sizes.max(), density, -jnp.inf))

        entering = support[first_over] & over.any()
        effect = jnp.abs(problem.standardize(path.coef[first_over])).astype(jnp.float32)
        rank = jnp.where(support[last] & solved.any(), jnp.inf, jnp.where(entering, effect, -1))
        rank, index = lax.top_k(rank, size)
        return jnp.where(rank >= 0, index, len(effect))

    return jax.vmap(one)(problems, paths, grids)
