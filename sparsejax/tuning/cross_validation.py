"""Fitting the full data and every fold as lanes of one batch, for any solver."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch, Data, Solver, rehearsal_key, solve_padded, trim
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, rehearse, wait
from sparsejax.core.device.memory import chunk_entries, require_memory
from sparsejax.core.device.tuning import tuning
from sparsejax.core.families.base import Outcome
from sparsejax.core.lanes import chunks, stage, take
from sparsejax.core.status import Status
from sparsejax.tuning.folds import Folds

POINTS, FEWEST_POINTS = 100, 20  # What a chunk reckons with. A solver's own state is worth about 20 points.


# From an outcome, L models' linear predictors, and the weights of other rows that they have seen and of the
# rows to score, to the scores (L,) and their variances over those rows. `Family.held_out` is one.
Judge = Callable[[Outcome, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Fits(NamedTuple):
    """What is kept of T targets' fits, in NumPy. Axis 1 of the last five is the full data, then F folds."""

    path: Any  # The full data's result: every field has leading axes (T, L).
    grid: np.ndarray  # (T, L)
    mean: np.ndarray  # (T, D) each column's mean,
    spread: np.ndarray  # (T, D) and its standard deviation.
    free: np.ndarray  # (T,) how many columns could be selected.
    null_loss: np.ndarray  # (T,) the mean squared error of the empty model.
    degrees: np.ndarray | None  # (T, L) degrees of freedom, if asked for.
    status: np.ndarray  # (T, 1 + F, L)
    distance: np.ndarray  # (T, 1 + F, L) what was compared with `tol`, or 0.
    loss: np.ndarray  # (T, 1 + F, L) the mean over training rows for the full data, held-out rows for folds.
    loss_variance: np.ndarray  # (T, 1 + F, L) the variance over those rows.
    weight: np.ndarray  # (T, 1 + F) the weight of those rows.


def fit_folds(
    solver: Solver,
    data: Data,
    folds: Folds | None,
    judge: Judge,
    degrees: bool = False,
    single: bool = False,
    strict: bool = False,
) -> Fits | None:
    """Fit each target on all rows and on each fold. Folds share the full data's grid and nothing else.

    With `degrees`, the solver must have a method `degrees(batch, path)` that gives them as (P, L).
    If its grid is a `single` point, more problems fit in a chunk. If `strict`, the result is None as soon
    as the dtype proves to have too few digits.
    """
    everything = np.ones((1, data.shape[0]), np.float32)
    train, test = (np.vstack([everything, part]) for part in folds or (everything[:0],) * 2)
    train, test = (pad_to(rows, data.design.shape[:1]) for rows in (train, test))
    seen = train * (np.arange(len(train)) > 0)[:, None]  # The full data are scored on their own rows.
    targets, fold = np.divmod(np.arange(len(data.y) * len(train)), len(train))
    _require_rows(data, train)
    entries = (FEWEST_POINTS if single else POINTS) * sum(data.design.shape) * math.prod(data.classes)

    grids: dict[int, np.ndarray] = {}
    full_fits, scored = [], []
    parts = list(chunks(len(targets), chunk_entries(data.design) // entries))

    def first_kernels(chunk: np.ndarray = parts[0][0]) -> None:
        batch = data.batch(targets[chunk], train[fold[chunk]])
        path, _ = solve_padded(solver, batch)
        _predict(batch.design, batch.problems.mean, path.coef, path.intercept)

    rehearse(rehearsal_key(solver, data, len(targets)), first_kernels)
    for chunk, wanted in parts:
        batch = data.batch(targets[chunk], train[fold[chunk]])
        if strict and not np.asarray(batch.problems.precise).all():
            return None
        full = (fold[chunk] == 0) & (np.arange(len(chunk)) < wanted)
        if full.any():  # A default grid costs a pass over X.
            grids |= zip(batch.targets[full], np.asarray(solver.grid(batch))[full], strict=True)
        grid = np.stack([grids[target] for target in batch.targets])
        _require_room_for_results(data, grid.shape[1])
        with stage(chunk[0] / len(targets), (chunk[-1] + 1) / len(targets)):
            path, points = wait(solve_padded(solver, batch, grid))
        path = dataclasses.replace(path, status=batch.checked(path.status))
        if strict and _lacks_digits(batch, path.status):
            return None
        distance = np.asarray(getattr(path, "gap", getattr(path, "change", 0 * path.status)))
        *by_point, weight = (
            path.status,
            distance,
            *_score(batch, path, seen[fold[chunk]], test[fold[chunk]], judge),
        )
        scored.append((*take(by_point, np.s_[:, :points]), weight))
        full_fits.append(_describe(solver, batch, path, grid, full, degrees))
        del path  # Or it would stay in memory through the next chunk's solve.

    def by_target(*parts: np.ndarray) -> np.ndarray:
        return np.concatenate(parts)[: len(targets)].reshape(len(data.y), len(train), *parts[0].shape[1:])

    described = jax.tree.map(_concatenate, *full_fits)
    return Fits(*described, *jax.tree.map(by_target, *scored))


def held_out_scores(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The mean held-out loss (T, L) and its standard error: over folds, or over rows for a single split."""
    loss, weight = fits.loss[:, 1:], fits.weight[:, 1:, None]
    total, folds = weight.sum(axis=1), np.count_nonzero(weight, axis=1)
    if not total.all():
        raise ValueError("No held-out row has a positive weight. Pass a cv whose test sets hold some.")
    mean = (weight * loss).sum(axis=1) / total
    between = (weight * (loss - mean[:, None]) ** 2).sum(axis=1) / total / np.maximum(folds - 1, 1)
    within = (weight * fits.loss_variance[:, 1:]).sum(axis=1) / total / np.maximum(total - 1, 1)
    return mean, np.sqrt(np.where(folds > 1, between, within))


def eligible(fits: Fits) -> Any:
    """(T, L), false where the full fit or any fold's is no solution. Too few steps or digits only warn."""
    return np.isin(fits.status, [Status.CONVERGED, Status.MAX_STEPS, Status.ILL_CONDITIONED]).all(axis=1)


def _concatenate(*parts: np.ndarray) -> np.ndarray:
    """A sampler's record of its states is as wide as its largest, which may differ between chunks."""
    widest = max(part.shape[-1] for part in parts)
    return np.concatenate([pad_to(part, (widest,)) if part.ndim > 2 else part for part in parts])


def _lacks_digits(batch: Batch, status: np.ndarray) -> bool:
    """Where kept columns explain nearly all of another, rounding may also be what kept a point from `tol`.

    A value may also be out of the dtype's range, or else estimators would have refused it.
    """
    if not np.asarray(batch.problems.valid).all():
        return True
    scale, spread = jax.device_get((batch.problems.scale, batch.problems.spread))
    cancels = ((scale > 0) & (scale < 0.03 * spread)).any()
    return Status.ILL_CONDITIONED in status or bool(cancels and Status.MAX_STEPS in status)


def _require_rows(data: Data, train: np.ndarray) -> None:
    empty = np.argwhere(data.weights @ train.T == 0)
    if len(empty):
        target, fold = empty[0]
        raise ValueError(
            f"Fold {fold - 1} leaves target {target} no training row with a positive weight. "
            "Pass another cv, or drop that target."
        )


def _require_room_for_results(data: Data, points: int) -> None:
    targets, features = len(data.y), data.shape[1]
    require_memory(
        2 * targets * points * features,  # The chunks, and their concatenation.
        data.design.dtype,
        f"Keeping {targets:,} × {points:,} models (targets × points) over {features:,} features",
        "Pass a shorter grid, or fewer targets at a time.",
        host=True,
    )


def _describe(solver: Any, batch: Batch, path: Any, grid: np.ndarray, full: np.ndarray, degrees: bool) -> Any:
    """The first fields of `Fits`, for the problems that are `full`."""
    problems, data = batch.problems, batch.data
    counts = np.asarray(solver.degrees(batch, path))[:, : grid.shape[1]] if degrees else None
    fields = (grid, problems.spread, problems.scale, problems.target_scale, counts)
    grid, spread, scale, target_scale, counts = jax.tree.map(lambda x: np.asarray(x)[full], fields)
    path = _fetch(path, np.flatnonzero(full))
    # In float64, since the origins of a float32 fit may be far larger than its intercept's precision.
    # Unlike `@`, einsum converts the coefficients a few at a time.
    shift = np.einsum("...d,d->...", path.coef, np.asarray(data.origin, np.float64))
    intercept = path.intercept + (data.y_origin[batch.targets[full]] - shift.T).T
    intercept = np.zeros_like(intercept) if data.family.has_events else intercept
    path = trim(dataclasses.replace(path, intercept=intercept), (len(grid), grid.shape[1], data.shape[1]))
    null_loss = target_scale.astype(np.float64) ** 2
    mean, spread = batch.column_means()[full], spread[:, : data.shape[1]]
    return path, grid, mean, spread, np.count_nonzero(scale, axis=1), null_loss, counts


def _fetch(path: Any, index: np.ndarray) -> Any:
    """Some problems' results in NumPy. The coefficients of the others, the folds, never leave the device."""
    if not tuning().shares_memory and len(index) < len(path.coef):
        path, index = _take(path, pad_to(index, (round_up(len(index), 1),))), np.arange(len(index))
    return take(jax.device_get(path), index)


_take = kernel()(take)


def _score(
    batch: Batch, path: Any, seen: np.ndarray, scored: np.ndarray, judge: Judge
) -> tuple[np.ndarray, ...]:
    data, results = batch.data, []
    predictions = np.asarray(_predict(batch.design, batch.problems.mean, path.coef, path.intercept))
    for target, linear, *rows in zip(batch.targets, predictions, seen, scored, strict=True):
        weights = data.weights[target].astype(np.float64) * rows
        counts = weights.any(axis=0)
        outcome = jax.tree.map(
            lambda field, rows=counts: field[..., rows].astype(np.float64), data.outcome(target)
        )
        # A row that counts and has overflowed is as wrong as can be.
        linear = np.nan_to_num(linear[..., counts], nan=np.finfo(linear.dtype).max).astype(np.float64)
        linear += 0 if outcome.offset is None else outcome.offset
        results.append((*judge(outcome, linear, *weights[:, counts]), weights[1].sum()))
    return tuple(map(np.array, zip(*results, strict=True)))


@kernel()
def _predict(design: Design, mean: Array, coef: Array, intercept: Array) -> Array:
    return jax.vmap(design.multiply)(coef, mean) + intercept[..., None]
