"""Fitting all rows and every fold as problems of one batch, and scoring them, for any solver."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import pad_to
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import hardware
from sparsejax.core.device.memory import require_memory
from sparsejax.core.driver import Run, concatenate, fetch
from sparsejax.core.lanes import take
from sparsejax.core.linalg import matmul, strongest
from sparsejax.core.loss import Outcome
from sparsejax.core.status import Status
from sparsejax.engines.convex.refit import penalized, ranks_and_traces, refit
from sparsejax.tuning.criteria import CRITERIA
from sparsejax.tuning.folds import Folds

FEW_COLUMNS = (256, 2048)
POINT_AXES = {"path": 1, "grid": 1, "degrees": 1, "status": 2, "distance": 2, "loss": 2, "loss_variance": 2}


# From an outcome, L models' linear predictors, and the weights of other rows that they have seen and of the
# rows to score, to the scores (L,) and their variances over those rows. `Loss.held_out` is one.
Scorer = Callable[[Outcome, np.ndarray, np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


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
    full: "Splits | None" = (
        None  # Those of the real rows, if the data are moments and these are to be scored.
    )


def splits_of(data: Data, folds: Folds | None) -> Splits:
    everything = np.ones((1, (data.design if data.full else data).shape[0]), np.float32)
    parts = (np.vstack([everything, part]) for part in folds or (everything[:0],) * 2)
    train, test = (pad_to(rows, data.design.shape[:1]) for rows in parts)
    splits = Splits(train, test)
    if len(empty := np.argwhere(data.weights @ splits.train.T == 0)):
        target, fold = empty[0]
        raise ValueError(
            f"Fold {fold - 1} leaves target {target} no training row with a positive weight. "
            "Pass another cv, or drop that target."
        )
    return splits


def fit_and_score(
    runs: list[Run], grid: np.ndarray, splits: Splits, scorer: Scorer | None, rule: str | None, strict: bool
) -> Fits | None:
    """The fits at `grid` (T, L), of runs that have each target's splits in turn. See `walk.fit_targets`."""
    described, scored, points, degrees = [], [], grid.shape[1], rule in CRITERIA
    rows, remedy = (splits.full or splits).train.shape[1], "Pass a shorter grid."
    what = f"Scoring {points:,} models on {rows:,} rows"
    require_memory((len(runs[0].chunk) + 4) * points * rows, np.float32, what, remedy, host=True)
    for run in runs:
        batch, (owner, fold) = run.batch, np.divmod(run.chunk, len(splits.train))
        judged = path = run.solve(grid[owner])
        if strict and _lacks_digits(batch, path.status):
            return None
        counts = run.solver.degrees(batch, path) if degrees else None
        if degrees and counts is None:
            support = penalized(batch, path.support) & (path.status <= Status.MAX_STEPS)[..., None]
            judged, zeros = refit(batch, support), np.zeros(support.shape[::2], batch.design.dtype)
            counts = ranks_and_traces(batch, support, zeros, np.zeros(path.status.shape, zeros.dtype))[0]
        if rule is None:  # Nothing is to be chosen, as for a sampler or a given penalty.
            losses, weight = [np.zeros(path.status.shape)] * 2, np.zeros(len(fold))
        else:
            train, test = take((splits.full or splits)[:2], fold)
            data = batch.data.full if batch.data.full and splits.full else batch.data
            *losses, weight = _score(data, batch, judged, train * (fold > 0)[:, None], test, scorer)
        distance = np.asarray(getattr(path, path._measure)) if path._measure else np.zeros(path.status.shape)
        distance = distance.max(axis=tuple(range(2, distance.ndim)))
        scored.append((*take((path.status, distance, *losses), np.s_[:, :points]), weight))
        if len(full := run.returned):
            described.append(_describe(batch, path, full, grid[owner[full]], counts))
        del path, judged  # Or they would stay in memory through the next chunk's solve.

    def by_target(field: np.ndarray) -> np.ndarray:
        return field[: runs[0].total].reshape(len(grid), -1, *field.shape[1:])

    return Fits(*concatenate(described), *map(by_target, concatenate(scored)))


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


def _lacks_digits(batch: Batch, status: np.ndarray) -> bool:
    """Rounding may be what kept a point from `tol`: in a likelihood, or if kept columns all but span one.

    A value may also be out of the dtype's range, or else estimators would have refused it.
    """
    if not np.asarray(batch.problems.valid).all():
        return True
    scale, spread = jax.device_get((batch.problems.scale, batch.problems.spread))
    cancels = ((scale > 0) & (scale < 0.03 * spread)).any() or not batch.data.loss.quadratic
    return Status.ILL_CONDITIONED in status or bool(cancels and Status.MAX_STEPS in status)


def _describe(batch: Batch, path: Any, full: np.ndarray, grid: np.ndarray, degrees: Any) -> tuple[Any, ...]:
    """The first fields of `Fits`, for the problems at `full`."""
    problems, points = batch.problems, grid.shape[1]
    spread, scale, target_scale = (
        np.asarray(x)[full] for x in (problems.spread, problems.scale, problems.target_scale)
    )
    return (
        batch.targets[full],
        fetch(batch, path, full, points),
        grid,
        batch.column_means()[full],
        spread[:, : batch.data.shape[1]],
        np.count_nonzero(scale, axis=1),
        target_scale.astype(np.float64) ** 2,
        None if degrees is None else np.asarray(degrees)[full, :points],
    )


def predict(batch: Batch, path: Any, design: Design | None = None) -> np.ndarray:
    """(P, L, *outputs, N) the linear predictors, without any offset."""
    return np.asarray(_predict(design or batch.design, batch.problems.mean, path.coef, path.intercept))


def _score(
    data: Data, batch: Batch, path: Any, seen: np.ndarray, scored: np.ndarray, scorer: Scorer | None
) -> tuple[np.ndarray, ...]:
    results, design = [], batch.design if data is batch.data else data.design.laid_out()
    for target, linear, *rows in zip(batch.targets, predict(batch, path, design), seen, scored, strict=True):
        weights = data.weights[target].astype(np.float64) * rows
        counts = weights[1] > 0 if data.loss.scores_rows_alone and not scorer else weights.any(axis=0)
        outcome = jax.tree.map(
            lambda field, rows=counts: field[..., rows].astype(np.float64), data.outcome(target)
        )
        linear = linear.compress(counts, axis=-1)
        if not np.isfinite(linear).all():  # A row that counts and has overflowed is as wrong as can be.
            linear = np.nan_to_num(linear, nan=np.finfo(linear.dtype).max)
        linear = linear.astype(np.float64, copy=False)
        linear += 0 if outcome.offset is None else outcome.offset
        score = scorer or data.loss.of_target(target).held_out
        mean, variance = score(outcome, linear, *weights[:, counts])
        # Moments do not say how squared errors vary from row to row, so take the errors to be normal.
        results.append((mean, 2 * mean**2 if data.full else variance, weights[1].sum()))
    return tuple(map(np.array, zip(*results, strict=True)))


@kernel()
def _predict(design: Design, mean: Array, coef: Array, intercept: Array) -> Array:
    """Where X is large and the models are sparse, from their few columns."""

    def from_all() -> Array:
        return jax.vmap(design.multiply)(coef, mean)

    def from_few(count: int) -> Array:
        def one(problem: tuple[Array, Array, Array]) -> Array:
            coef, mean, used = problem
            members = strongest(used, count)
            return matmul(coef[..., members], design.columns(members, mean))

        return lax.map(one, (coef, mean, used))

    large = design.entries >= hardware().wide_block_entries and design.shape[1] >= 16 * FEW_COLUMNS[-1]
    if not (large and design.has_columns) or design.is_streamed:  # That reads only the columns in use.
        return from_all() + intercept[..., None]
    used = (coef != 0).reshape(len(coef), -1, coef.shape[-1]).any(axis=1)
    ways: list[Any] = [*(functools.partial(from_few, count) for count in FEW_COLUMNS), from_all]
    return lax.switch(jnp.sum(used.sum(axis=1).max() > np.array(FEW_COLUMNS)), ways) + intercept[..., None]
