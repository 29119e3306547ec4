"""Stability selection over complementary half-samples, as lanes of one batch, for any sparse solver.

Meinshausen and Bühlmann (JRSS B 72, 2010), with the pairs of Shah and Samworth (JRSS B 75, 2013).
"""

import dataclasses
import math
from typing import Any, NamedTuple

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data, Solver, rehearsal_key
from sparsejax.core.designs.placing import gather_columns
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import rehearse, wait
from sparsejax.core.device.memory import chunk_entries
from sparsejax.core.fitting import fit_path
from sparsejax.core.lanes import chunks, stage, take
from sparsejax.core.status import Status
from sparsejax.engines.mean_field.fixed_point import EFFECT_SCALE
from sparsejax.solvers.lasso import LassoSolver
from sparsejax.tuning.cross_validation import POINTS as POINTS_HELD

POINTS = 16  # Only the order of entry matters, and `first_features` fills in between two points.


class Plan(NamedTuple):
    """How to find the first `max_size` features of a method's path."""

    solver: Solver
    max_size: int
    denser: int  # 1 if larger values on the solver's grid give denser models, else -1.
    thin: bool  # Whether to fit only `POINTS` of the grid.
    stride: int | None  # How many points to fit before looking whether that is enough. None is all.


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


def count_selections(plan: Plan, data: Data, halves: np.ndarray) -> Tally:
    """Fit each target on each of the `halves`, and count the first features of each path."""
    halves = pad_to(halves, data.design.shape[:1])
    if len(empty := np.argwhere(data.weights @ halves.T == 0)):
        raise ValueError(
            f"A half-sample leaves target {empty[0, 0]} no row with a positive weight. Fit it on its own."
        )
    targets, half = np.divmod(np.arange(len(data.y) * len(halves)), len(halves))
    counts, statuses = np.zeros((len(data.y), data.shape[1])), []
    parts = list(
        chunks(
            len(targets),
            chunk_entries(data.design) // (POINTS_HELD * sum(data.design.shape) * math.prod(data.classes)),
        )
    )
    key, first = rehearsal_key(plan.solver, data, len(targets)), parts[0][0]
    rehearse(key, lambda: _walk(plan, data.batch(targets[first], halves[half[first]])))
    for chunk, wanted in parts:
        batch = data.batch(targets[chunk], halves[half[chunk]])
        with stage(chunk[0] / len(targets), (chunk[-1] + 1) / len(targets)):
            support, effect, status = _walk(plan, batch)
        for problem in range(wanted):
            chosen = first_features(support[problem], effect[problem], status[problem], plan.max_size)
            counts[batch.targets[problem], chosen] += 1
            statuses.append(status[problem])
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


def refit(batch: Batch, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each target's least-squares coefficients (T, D) on its `support`, and its intercept, in float64."""
    data, means = batch.data, np.asarray(batch.problems.mean)
    coef, intercept = np.zeros(support.shape), np.zeros(len(support))
    for target, index in enumerate(map(np.flatnonzero, support)):
        rows = data.weights[target] > 0
        weights = data.weights[target, rows].astype(np.float64)
        padded = gather_columns(batch.design, pad_to(index, (round_up(len(index), 1, 32),)), means[target])
        columns = np.asarray(padded, np.float64)[: len(index), rows]
        table = np.vstack([columns, data.y[target, rows]])
        centres = data.fit_intercept * np.average(table, axis=1, weights=weights)
        table = (table - centres[:, None]) * np.sqrt(weights)
        lengths = np.linalg.norm(table[:-1], axis=1, keepdims=True).clip(np.finfo(float).tiny)
        cutoff = 100 * np.finfo(data.design.dtype).eps
        coef[target, index] = np.linalg.lstsq((table[:-1] / lengths).T, table[-1], cutoff)[0] / lengths[:, 0]
        centres += np.append(np.asarray(data.origin)[index], data.y_origin[target])
        intercept[target] = centres[-1] - centres[:-1] @ coef[target, index]
    return coef, intercept


def refit_likelihood(batch: Batch, support: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The same for another loss. The garrote's weak prior keeps a perfect fit's coefficients finite."""
    fits = []
    for target, selected in enumerate(support):
        data = dataclasses.replace(
            batch.data,
            **take({name: vars(batch.data)[name] for name in ("y", "weights", "y_origin")}, [target]),
        )
        alpha = 1 / (EFFECT_SCALE**2 * data.weights.sum())
        solver = LassoSolver(
            alpha, None, None, 1e-6, 10_000, 0.0, np.where(selected, 1, np.inf), standardize=True
        )
        fits.append(jax.device_get(fit_path(solver, dataclasses.replace(data, target_shape=()))))
    return np.array([fit.coef[0] for fit in fits], float), np.array([fit.intercept[0] for fit in fits], float)


def _outgrown(support: np.ndarray, status: np.ndarray, count: int) -> np.ndarray:
    return (status == Status.MAX_SIZE) | ((support.sum(axis=-1) > count) & (status != Status.TOO_DENSE))


def _walk(plan: Plan, batch: Batch) -> list[np.ndarray]:
    """The supports, absolute standardised effects and statuses of P paths, as far as any is needed."""
    # Each half has its own default grid: the bound needs its choice to depend on its own rows alone.
    grid = np.asarray(plan.solver.grid(batch))
    grid = plan.denser * np.sort(plan.denser * grid)
    if plan.thin and grid.shape[1] > POINTS:
        grid = grid[:, np.linspace(0, grid.shape[1] - 1, POINTS).round().astype(int)]
    stride = min(plan.stride or grid.shape[1], grid.shape[1])
    grid = np.pad(grid, ((0, 0), (0, -grid.shape[1] % stride)), "edge")

    scale = np.asarray(batch.problems.scale)[:, None]
    parts, ended = [], np.zeros(len(grid), bool)
    for start in range(0, grid.shape[1], stride):
        path = wait(plan.solver.solve(batch, grid[:, start : start + stride]))
        support, status = np.asarray(path.support) & (scale > 0), batch.checked(path.status)
        effect = np.abs(np.asarray(path.coef)).reshape(*status.shape, -1, scale.shape[-1]).max(axis=2)
        parts.append((support, effect * scale, status))
        ended |= _outgrown(support, status, plan.max_size).any(axis=1)
        if ended.all():
            break
    return [np.concatenate(field, axis=1) for field in zip(*parts, strict=True)]
