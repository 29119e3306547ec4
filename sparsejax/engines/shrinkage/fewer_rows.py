"""A long X with two classes becomes a short one with the same probit likelihood, over all of the posterior.

With many rows for each column, a row's linear predictor hardly moves from that of the best fit. So rows of
one class whose predictors are close have nearly the same loss, and it is quadratic over their spread. Such a
cell then counts only through its mean and covariance, which about D rows can have (see `core.moments`). A row
whose predictor is less certain, such as a carrier of a rare feature, stays as it is.

It needs concrete arrays.
"""

import dataclasses
from collections.abc import Iterator

import jax
import numpy as np
from scipy.special import log_ndtr

from sparsejax.core.batch import Batch
from sparsejax.core.designs.dense import Dense
from sparsejax.core.designs.placing import HostColumns
from sparsejax.core.device.buckets import pad_to, padded_side
from sparsejax.core.plan import LEAST_SHORTENING
from sparsejax.losses.datafit import EFFECT_SCALE

# Both are in the linear predictor. Effects then move by a few hundredths of a standard error.
CELL_WIDTH, MOST_UNCERTAIN = 0.25, 0.15
FEWEST_ROWS = 64  # For a cell, so that its third moments are near 0.
NEWTON_STEPS = 20


def with_fewer_rows(batch: Batch, usable: np.ndarray) -> Batch:
    """The batch of one problem, on fewer rows if it can be. `usable` (D,) columns may have an effect."""
    data, (target,), features = batch.data, batch.targets, np.arange(batch.data.shape[1])
    y, weights = (np.asarray(field[target], float) for field in (data.y, data.weights))
    present, count = np.flatnonzero(weights), max(FEWEST_ROWS, len(features) + 1)
    X, index = (
        HostColumns.of(batch.design, features),
        np.union1d(np.flatnonzero(usable), data.kept).astype(int),
    )
    if (best := _best_fit(batch, X.only(index), index)) is None:
        return batch
    linear, errors = best
    cells = np.where(errors < MOST_UNCERTAIN, 2 * np.round(linear / CELL_WIDTH) + y[present], np.nan)
    values, sizes = np.unique(cells, return_counts=True)
    values = values[(sizes > 2 * count) & ~np.isnan(values)]
    alone = present[~np.isin(cells, values)]
    if LEAST_SHORTENING * (len(alone) + count * len(values)) > len(present):
        return batch

    generator, parts = np.random.default_rng(0), []
    for rows in (present[cells == value] for value in values):
        stand_ins = _stand_ins(X, rows, weights, count, generator)
        parts.append((stand_ins, np.full(count, y[rows[0]]), np.full(count, weights[rows].sum() / count)))
    for rows, columns in X.bands(alone):
        parts.append((columns, y[rows], weights[rows]))
    short, y, weights = (np.hstack(part).astype(data.design.dtype) for part in zip(*parts, strict=True))
    shape = data.design.shape[1], padded_side(len(y))
    y, weights = (pad_to(field[None], shape[1:]) for field in (y, weights))
    design = Dense(jax.device_put(pad_to(short, shape)))
    return dataclasses.replace(data, design=design, y=y, weights=weights, repeats=None).batch()


def _best_fit(batch: Batch, X: HostColumns, index: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """The linear predictor of each row that has weight, and its standard error; or None if none is found."""
    problem, data, (target,) = batch.first, batch.data, batch.targets
    sides, weights = 2 * np.asarray(data.y[target], float) - 1, np.asarray(data.weights[target], float)
    centre, spread = data.fit_intercept * problem.mean[index, None], problem.units(True)[index, None]

    def bands() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for rows, columns in X.bands(np.flatnonzero(weights)):
            yield (
                rows,
                np.vstack([np.full(len(rows), data.fit_intercept), (columns - centre) / np.asarray(spread)]),
            )

    coef = np.zeros(1 + len(index))
    for _ in range(NEWTON_STEPS):
        gradient, hessian = -coef / EFFECT_SCALE**2, np.eye(len(coef)) / EFFECT_SCALE**2
        for rows, columns in bands():
            margin = sides[rows] * (coef @ columns)
            slope = np.exp(-(margin**2) / 2 - log_ndtr(margin)) / np.sqrt(2 * np.pi)
            gradient += columns @ (weights[rows] * sides[rows] * slope)
            columns *= np.sqrt(weights[rows] * (slope * (slope + margin)).clip(0, 1))
            hessian += columns @ columns.T
        coef += (step := np.linalg.solve(hessian, gradient))
        if step @ gradient < len(coef):  # That step was within the posterior's own spread.
            whitening = np.linalg.inv(np.linalg.cholesky(hessian))
            found = [(coef @ x, np.linalg.norm(whitening @ x, axis=0)) for _, x in bands()]
            linear, errors = np.hstack(found)
            return linear, errors
    return None


def _stand_ins(
    X: HostColumns, rows: np.ndarray, weights: np.ndarray, count: int, generator: np.random.Generator
) -> np.ndarray:
    """(D, count) with the mean and covariance of these `rows`, and otherwise like a normal sample."""
    (_, first), total = next(X.bands(rows[:1])), weights[rows].sum()
    mean, squares = np.zeros(len(first)), np.zeros((len(first), len(first)))
    for band, columns in X.bands(rows):
        columns -= first  # This makes a constant column exactly 0.
        mean += columns @ (weights[band] / total)
        squares += columns * (weights[band] / total) @ columns.T
    lengths = np.sqrt(np.diag(squares))
    unit = np.where(lengths > 0, lengths, 1)
    values, axes = np.linalg.eigh((squares - np.outer(mean, mean)) / unit / unit[:, None])
    values *= values > len(values) * np.finfo(float).eps
    directions = np.hstack([np.ones((count, 1)), generator.standard_normal((count, len(first)))])
    directions = np.linalg.qr(directions)[0][:, 1:]
    return first + mean[:, None] + lengths[:, None] * axes * np.sqrt(count * values) @ directions.T
