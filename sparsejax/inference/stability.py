"""Stability selection over complementary half-samples, as lanes of one batch, for any sparse solver.

Meinshausen and Bühlmann (JRSS B 72, 2010), with the pairs of Shah and Samworth (JRSS B 75, 2013).
"""

import dataclasses
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.batch import Data
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.memory import require_memory
from sparsejax.core.driver import Run, problems_per_chunk, runs
from sparsejax.core.solver import USUAL_POINTS, Solver
from sparsejax.core.status import Status
from sparsejax.engines.convex.solver import ConvexSolver
from sparsejax.engines.posterior.stepwise import clear_effects
from sparsejax.losses.rowwise import Squared

LASSO_STRIDE = 4  # Points at a time. The dense end of its path costs the most, and is seldom reached.
GOES_ON = 0.4  # A guess at the share of the time that is left after each such stride.
MOST_PAIRS = 100_000  # A frequency then has a standard error of 0.001.
POINTS = 16  # Only the order of entry matters, and `first_features` fills in between two points.


class Tally(NamedTuple):
    """What is kept of T targets' fits on half-samples."""

    frequency: np.ndarray  # (T, D) the share of half-samples that selected each feature.
    statuses: list[np.ndarray]  # For each fit, those of its points.


def false_selection_bound(max_size: int, features: Any, threshold: float) -> Any:
    """The bound on the expected number of false selections.

    >>> round(float(false_selection_bound(10, 1000, 0.6)), 6)
    0.5
    """
    return max_size**2 / ((2 * threshold - 1) * np.maximum(features, 1))


def size_for_one_error(features: int, threshold: float) -> int:
    """The largest size whose bound is at most 1."""
    return math.isqrt(int((2 * threshold - 1) * features + 1e-9))


def default_size(data: Data, features: int, threshold: float) -> int:
    """That, or else room for every clear effect; at most N/4."""
    size, clear = size_for_one_error(features, threshold), 0
    y, outputs = data.y.reshape(-1, data.y.shape[-1]), math.prod(data.outputs)
    # Least squares stands in for any loss, with a target for each output.
    plain = dataclasses.replace(data, y=y, weights=np.repeat(data.weights, outputs, axis=0), loss=Squared())
    for targets in np.arange(len(y)).reshape(-1, outputs, 1):
        batches = map(plain.batch, targets)
        found = {j for batch in batches for j in clear_effects(batch.design, batch.first).members}
        clear = max(clear, len(found))
    return max(1, min(max(size, clear + math.ceil(clear / 4)), int(data.weights.any(axis=0).sum()) // 4))


def half_samples(
    present: np.ndarray, groups: np.ndarray | None, pairs: int, generator: np.random.RandomState
) -> np.ndarray:
    """Masks (2 · pairs, N) of the rows that are `present`. Masks 2i and 2i + 1 share no row and no group."""
    require_memory(
        16 * pairs * len(present),
        np.int8,
        f"Drawing {pairs:,} pairs of half-samples",
        "Pass fewer pairs.",
        host=True,
    )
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


def count_selections(solver: Solver, data: Data, halves: np.ndarray, size: int, thin: bool) -> Tally:
    """Count the first `size` features of each path on the `halves`. A default grid is `thin`ned."""
    halves = pad_to(halves, data.design.shape[:1])
    if len(empty := np.argwhere(data.weights @ halves.T == 0)):
        raise ValueError(
            f"A half-sample leaves target {empty[0, 0]} no row with a positive weight. Fit it on its own."
        )
    targets, half = np.divmod(np.arange(len(data.y) * len(halves)), len(halves))
    counts, statuses = np.zeros((len(data.y), data.shape[1])), []
    walk, room = functools.partial(_walk, size=size, thin=thin), problems_per_chunk(data, USUAL_POINTS)
    for run in runs(solver, data, targets, room, walk, lambda chunk: halves[half[chunk]]):
        for target, *path in list(zip(run.batch.targets, *walk(run), strict=True))[: run.wanted]:
            counts[target, first_features(*path, size)] += 1  # type: ignore[call-arg]
            statuses.append(path[-1])
    return Tally(counts / len(halves), statuses)


def first_features(support: np.ndarray, effect: np.ndarray, status: np.ndarray, count: int) -> np.ndarray:
    """The indices of at most `count` features, from a path (L, D) that runs from sparse to dense.

    They are those of the largest solution before the path outgrows `count`. Features that enter together at
    that point compete by the size of their effects for what room remains.
    """
    over = np.flatnonzero(_outgrown(support, status, count))
    sizes = (support.sum(axis=1) * (status != Status.TOO_DENSE))[: min(over, default=None)]
    last = len(sizes) - 1 - np.argmax(sizes[::-1]) if sizes.any() else None
    chosen = np.zeros(0, int) if last is None else np.flatnonzero(support[last])
    if not len(over):
        return chosen
    entering = np.setdiff1d(np.flatnonzero(support[over[0]]), chosen)
    return np.append(chosen, entering[np.argsort(-effect[over[0], entering], kind="stable")])[:count]


def _outgrown(support: np.ndarray, status: np.ndarray, count: int) -> np.ndarray:
    return (status == Status.MAX_SIZE) | ((support.sum(axis=-1) > count) & (status != Status.TOO_DENSE))


def _walk(run: Run, size: int, thin: bool) -> list[np.ndarray]:
    """The supports, absolute standardised effects and statuses of P paths, as far as any is needed."""
    # Each half has its own default grid: the bound needs its choice to depend on its own rows alone.
    solver, batch = run.solver, run.batch
    grid = solver.denser * np.sort(solver.denser * np.asarray(solver.grid(batch)))
    if thin and grid.shape[1] > POINTS:
        grid = grid[:, np.linspace(0, grid.shape[1] - 1, POINTS).round().astype(int)]
    stride = min(LASSO_STRIDE, grid.shape[1]) if isinstance(solver, ConvexSolver) else grid.shape[1]
    grid = np.pad(grid, ((0, 0), (0, -grid.shape[1] % stride)), "edge")

    scale = np.asarray(batch.problems.scale)[:, None]
    parts, ended = [], np.zeros(len(grid), bool)
    shares = (0, 1) if stride == grid.shape[1] else 1 - GOES_ON ** np.arange(grid.shape[1])
    for start, part in zip(range(0, grid.shape[1], stride), itertools.pairwise(shares), strict=False):
        path = run.solve(grid[:, start : start + stride], pad=False, part=part)
        support, status = np.asarray(path.support) & (scale > 0), path.status
        effect = np.abs(np.asarray(path.coef)).reshape(*status.shape, -1, scale.shape[-1]).max(axis=2)
        parts.append((support, effect * scale, status))
        ended |= _outgrown(support, status, size).any(axis=1)
        if ended.all():
            break
    return [np.concatenate(field, axis=1) for field in zip(*parts, strict=True)]
