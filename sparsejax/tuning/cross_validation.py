"""Fitting the full data and every fold as lanes of one batch, for any solver."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch, Data, Solver, rehearsal_key, solve_padded, trim
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, rehearse, wait
from sparsejax.core.device.memory import chunk_entries, require_memory
from sparsejax.core.device.tuning import tuning
from sparsejax.core.families.base import Outcome
from sparsejax.core.lanes import chunks, stage, take
from sparsejax.core.linalg import matmul, strongest
from sparsejax.core.stages import Stages
from sparsejax.core.status import Status
from sparsejax.tuning.folds import Folds

POINTS = 100  # What a chunk of problems reckons with, unless the solver says that it holds fewer.
FEWEST_POINTS = 20  # A solver's own state takes the memory of about this many.
FEW_COLUMNS = 2048
POINT_AXES = {"path": 1, "grid": 1, "degrees": 1, "status": 2, "distance": 2, "loss": 2, "loss_variance": 2}


# From an outcome, L models' linear predictors, and the weights of other rows that they have seen and of the
# rows to score, to the scores (L,) and their variances over those rows. `Family.held_out` is one.
Judge = Callable[[Outcome, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Fits(NamedTuple):
    """What is kept of T targets' fits, in NumPy. Axis 1 of the last five is the full data, then F folds."""

    targets: np.ndarray  # (T,) their positions in the data.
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

    @staticmethod
    def joined(parts: list["Fits"]) -> "Fits":
        """The same targets' fits at the points of all the parts."""

        def join(name: str) -> Any:
            fields = (getattr(part, name) for part in parts)
            return jax.tree.map(lambda *arrays: np.concatenate(arrays, POINT_AXES[name]), *fields)

        return parts[0]._replace(**{name: join(name) for name in POINT_AXES if len(parts) > 1})

    def at_points(self, index: np.ndarray) -> "Fits":
        """With only each target's points at `index` (T, M)."""
        if index.shape[1] == self.grid.shape[1] and (index == np.arange(index.shape[1])).all():
            return self

        def pick(name: str) -> Any:
            axis, rows = POINT_AXES[name], np.arange(len(self.grid))[:, None]
            return jax.tree.map(
                lambda x: x.swapaxes(1, axis)[rows, index].swapaxes(1, axis), getattr(self, name)
            )

        return self._replace(**{name: pick(name) for name in POINT_AXES})


class Splits(NamedTuple):
    """Row weights (1 + F, N) for the full data, and then for each fold."""

    train: np.ndarray
    test: np.ndarray  # The full data are scored on their own rows.


def splits_of(data: Data, folds: Folds | None) -> Splits:
    everything = np.ones((1, data.shape[0]), np.float32)
    parts = (np.vstack([everything, part]) for part in folds or (everything[:0],) * 2)
    splits = Splits(*(pad_to(rows, data.design.shape[:1]) for rows in parts))
    if len(empty := np.argwhere(data.weights @ splits.train.T == 0)):
        target, fold = empty[0]
        raise ValueError(
            f"Fold {fold - 1} leaves target {target} no training row with a positive weight. "
            "Pass another cv, or drop that target."
        )
    return splits


def problems_per_chunk(data: Data, points: int) -> int:
    """If a solver is given this many points at a time."""
    entries = max(FEWEST_POINTS, points) * sum(data.design.shape) * math.prod(data.classes)
    return chunk_entries(data.design) // entries


class Group:
    """Some targets, each on all rows and on each fold, in chunks of at most `room` problems.

    Folds share the full data's grid and nothing else. If the grid is `staged`, each chunk's solver carries
    what it has found from one call of `fit` to the next.
    """

    def __init__(
        self,
        solver: Solver,
        data: Data,
        targets: np.ndarray,
        splits: Splits,
        room: int,
        stages_of: Callable[[np.ndarray], Stages],
        staged: bool,
    ) -> None:
        self.solver, self.splits = solver, splits
        self.owner, self.fold = np.divmod(np.arange(len(targets) * len(splits.train)), len(splits.train))
        self.chunks = list(chunks(len(self.fold), room))

        def batch_of(chunk: np.ndarray) -> Batch:
            batch = data.batch(targets[self.owner[chunk]], splits.train[self.fold[chunk]])
            return dataclasses.replace(batch, carried={} if staged else None)

        def first_kernels() -> None:
            batch = batch_of(self.chunks[0][0])
            stages = stages_of(np.asarray(solver.grid(batch)))
            path, _ = solve_padded(solver, batch, stages.values[:, : stages.ends[0]])
            _predict(batch.design, batch.problems.mean, path.coef, path.intercept)

        rehearse((*rehearsal_key(solver, data, len(self.fold)), staged), first_kernels)
        self.batches = [batch_of(chunk) for chunk, _ in self.chunks]
        self.full = [
            (self.fold[chunk] == 0) & (np.arange(len(chunk)) < count) for chunk, count in self.chunks
        ]

    @property
    def precise(self) -> bool:
        """Whether the dtype has enough digits to pose every problem."""
        return all(np.asarray(batch.problems.precise).all() for batch in self.batches)

    def grid(self) -> np.ndarray:
        """(T, L) the solver's grid for each target, on all rows."""
        pairs = zip(self.batches, self.full, strict=True)
        return np.concatenate(
            [np.asarray(self.solver.grid(batch))[full] for batch, full in pairs if full.any()]
        )

    def fit(self, grid: np.ndarray, judge: Judge, degrees: bool, strict: bool) -> Fits | None:
        """The fits at `grid` (T, L). If `strict`, they are None once the dtype proves to lack digits."""
        full_fits, scored, count = [], [], len(self.fold)
        for (chunk, _), batch, full in zip(self.chunks, self.batches, self.full, strict=True):
            with stage(chunk[0] / count, (chunk[-1] + 1) / count):
                path, points = wait(solve_padded(self.solver, batch, grid[self.owner[chunk]]))
            path = dataclasses.replace(path, status=batch.checked(path.status))
            if strict and _lacks_digits(batch, path.status):
                return None
            distance = np.asarray(getattr(path, "gap", getattr(path, "change", 0 * path.status)))
            train, test = take(self.splits, self.fold[chunk])
            *losses, weight = _score(batch, path, train * (self.fold[chunk] > 0)[:, None], test, judge)
            scored.append((*take((path.status, distance, *losses), np.s_[:, :points]), weight))
            if full.any():
                full_fits.append(_describe(self.solver, batch, path, grid[self.owner[chunk]], full, degrees))
            del path  # Or it would stay in memory through the next chunk's solve.

        def by_target(*parts: np.ndarray) -> np.ndarray:
            return np.concatenate(parts)[:count].reshape(len(grid), -1, *parts[0].shape[1:])

        return Fits(*jax.tree.map(concatenate, *full_fits), *jax.tree.map(by_target, *scored))


def held_out_scores(fits: Fits) -> tuple[np.ndarray, np.ndarray]:
    """The mean held-out loss (T, L) and its standard error: over folds, or over rows for a single split."""
    mean, over_folds, over_rows = _held_out(fits)
    return mean, np.where(np.count_nonzero(fits.weight[:, 1:], axis=1)[:, None] > 1, over_folds, over_rows)


def held_out_margins(fits: Fits) -> np.ndarray:
    """(T, L) the larger of those two standard errors, since a few folds may agree by chance."""
    return np.maximum(*_held_out(fits)[1:])


def _held_out(fits: Fits) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    loss, weight = fits.loss[:, 1:], fits.weight[:, 1:, None]
    total, folds = weight.sum(axis=1), np.count_nonzero(weight, axis=1)
    if not total.all():
        raise ValueError("No held-out row has a positive weight. Pass a cv whose test sets hold some.")
    mean = (weight * loss).sum(axis=1) / total
    between = (weight * (loss - mean[:, None]) ** 2).sum(axis=1) / total / np.maximum(folds - 1, 1)
    within = (weight * fits.loss_variance[:, 1:]).sum(axis=1) / total / np.maximum(total - 1, 1)
    return mean, np.sqrt(between), np.sqrt(within)


def eligible(fits: Fits) -> Any:
    """(T, L), false where the full fit or any fold's is no solution. Too few steps or digits only warn."""
    return np.isin(fits.status, [Status.CONVERGED, Status.MAX_STEPS, Status.ILL_CONDITIONED]).all(axis=1)


def concatenate(*parts: np.ndarray) -> np.ndarray:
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


def require_room_for_results(data: Data, points: int) -> None:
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
    return batch.targets[full], path, grid, mean, spread, np.count_nonzero(scale, axis=1), null_loss, counts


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
    """Where X is large and the models are sparse, from their few columns."""

    def from_all() -> Array:
        return jax.vmap(design.multiply)(coef, mean)

    def from_few(problem: tuple[Array, Array, Array]) -> Array:
        coef, mean, used = problem
        members = strongest(used, FEW_COLUMNS)
        return matmul(coef[..., members], design.columns(members, mean))

    if design.entries < tuning().wide_block_entries or design.shape[1] < 16 * FEW_COLUMNS:
        return from_all() + intercept[..., None]
    used = (coef != 0).reshape(len(coef), -1, coef.shape[-1]).any(axis=1)
    sparse = used.sum(axis=1).max() <= FEW_COLUMNS
    return lax.cond(sparse, lambda: lax.map(from_few, (coef, mean, used)), from_all) + intercept[..., None]
