"""Each method's path on a batch of draws, the point that the validation rows choose, and its measures."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.stats import rankdata
from threadpoolctl import threadpool_limits

import sparsejax as sj
from benchmarks.published_garrote import PublishedGarrote
from benchmarks.study.draws import Draws
from sparsejax.solvers.relaxed_lasso import BLENDS

PATHS: dict[str, Callable[..., Any]] = {
    "garrote": sj.garrote_path,
    "paired mean field": sj.spike_slab_path,
    "SBR": sj.sbr_path,
    "lasso": sj.lasso_path,
    "ridge": sj.ridge_path,
}
METHODS = ("garrote", "paired mean field", "SBR", "relaxed lasso", "lasso", "ridge")


class Candidates(NamedTuple):
    """L models for each of T draws, in NumPy."""

    coef: np.ndarray  # (T, L, D)
    intercept: np.ndarray  # (T, L)
    support: np.ndarray  # (T, L, D)
    status: np.ndarray  # (T, L)

    @classmethod
    def of(cls, path: Any) -> "Candidates":
        return cls(*(np.asarray(getattr(path, field)) for field in cls._fields))


def fit(method: str, draws: Draws, **options: Any) -> Candidates:
    """One call for the whole batch: as targets if the draws share X, and otherwise under `vmap`."""
    X, y, size = draws.X, draws.y, draws.training
    if X.ndim == 3:
        return Candidates.of(_mapped(method)(X[:, :size], y[:, :size], **options))
    if draws.place.ndim == 1:
        return Candidates.of(PATHS[method](X[:size], y.T[:size], **options))
    # Choosing rows by weight gives every sample size one shape, and so one compiled program.
    return Candidates.of(PATHS[method](X, y.T, sample_weight=draws.rows(0, size).T * 1.0, **options))


def fit_all(draws: Draws, options: dict[str, dict[str, Any]] | None = None) -> dict[str, Candidates]:
    fits = {method: fit(method, draws, **(options or {}).get(method, {})) for method in PATHS}
    fits["relaxed lasso"] = relax(fits["lasso"], draws)
    return {method: fits[method] for method in METHODS}


def relax(lasso: Candidates, draws: Draws) -> Candidates:
    """The candidates of `sj.Lasso(relax=True)`, which would itself refit on the validation rows too."""
    coef, intercept = lasso.coef.copy(), lasso.intercept.copy()
    refitted = lasso.support.sum(axis=2) <= 0.8 * draws.training
    with threadpool_limits(1):  # Threads only slow solves of this size.
        for draw, (X, y) in enumerate(_training_sets(draws)):
            used = np.flatnonzero(lasso.support[draw, refitted[draw]].any(axis=0))
            centred = X[:, used] - X[:, used].mean(axis=0)
            # The small ridge lets duplicate SNPs share their effect.
            gram, covariance = centred.T @ centred + 1e-8 * np.eye(len(used)), centred.T @ y
            for point in np.flatnonzero(refitted[draw]):
                on = lasso.support[draw, point, used]
                coef[draw, point, used[on]] = np.linalg.solve(gram[np.ix_(on, on)], covariance[on])
            intercept[draw] = y.mean() - coef[draw] @ X.mean(axis=0)
    blended = [
        Candidates(
            (1 - share) * lasso.coef + share * coef,
            (1 - share) * lasso.intercept + share * intercept,
            lasso.support,
            np.where(refitted | (share == 0), lasso.status, sj.Status.TOO_DENSE),
        )
        for share in BLENDS
    ]
    return Candidates(*(np.concatenate(field, axis=1) for field in zip(*blended, strict=True)))


def published_algorithm(draws: Draws) -> Candidates:
    with threadpool_limits(1):
        garrotes = [PublishedGarrote(X, y) for X, y in _training_sets(draws)]
        paths = [garrote.path(garrote.gammas()) for garrote in garrotes]
    coef, intercept, inclusion, free_energy, _ = map(np.stack, zip(*paths, strict=True))
    status = np.where(np.isfinite(free_energy), sj.Status.CONVERGED, sj.Status.TOO_DENSE)
    return Candidates(coef, intercept, inclusion > 0.5, status)


def true_support(draws: Draws) -> Candidates:
    """Least squares on the features that have an effect: what perfect selection would give."""
    coef, intercept = np.zeros(draws.coef.shape), np.zeros(len(draws.coef))
    for draw, (X, y) in enumerate(_training_sets(draws)):
        on = draws.coef[draw] != 0
        coef[draw, on] = np.linalg.lstsq(X[:, on] - X[:, on].mean(axis=0), y)[0]
        intercept[draw] = y.mean() - coef[draw] @ X.mean(axis=0)
    return Candidates(coef[:, None], intercept[:, None], coef[:, None] != 0, np.zeros((len(coef), 1), int))


def choose(candidates: Candidates, draws: Draws) -> Candidates:
    """The one candidate of each draw with the lowest validation error, among those an estimator allows."""
    errors = _squared_errors(candidates, draws, draws.training, draws.training + draws.validating)
    allowed = np.isin(candidates.status, [sj.Status.CONVERGED, sj.Status.MAX_STEPS])
    best = np.argmin(np.where(allowed, errors, np.inf), axis=1)
    return Candidates(*(field[np.arange(len(best)), best][:, None] for field in candidates))


def measure(fits: dict[str, Candidates], draws: Draws) -> pd.DataFrame:
    """A row for each method and draw."""
    frames, active = [], draws.coef != 0
    positives, negatives = active.sum(axis=1), (~active).sum(axis=1)
    for method, candidates in fits.items():
        chosen = choose(candidates, draws)
        coef, support = chosen.coef[:, 0], chosen.support[:, 0]
        # The ROC area of |coef| is its rank sum over the true features; ties count half.
        ranks = np.sum(rankdata(np.abs(coef), axis=1) * active, axis=1)
        columns = {
            "method": method,
            "test MSE": _squared_errors(chosen, draws, draws.training + draws.validating, np.inf)[:, 0],
            "selected": support.sum(axis=1),
            "error": np.abs(coef - draws.coef).sum(axis=1),
            "ROC area": (ranks - positives * (positives + 1) / 2) / (positives * negatives),
            "exact support": (support == active).all(axis=1),
            "converged": chosen.status[:, 0] == sj.Status.CONVERGED,
        }
        frames.append(pd.DataFrame(columns))
    return pd.concat(frames)


@functools.cache
def _mapped(method: str) -> Callable[..., Any]:
    return jax.jit(jax.vmap(PATHS[method]))


def _training_sets(draws: Draws) -> list[tuple[np.ndarray, np.ndarray]]:
    inputs = np.broadcast_to(draws.X, (len(draws.y), *draws.X.shape[-2:]))
    return [(X[on], y[on]) for X, y, on in zip(inputs, draws.y, draws.rows(0, draws.training), strict=True)]


def _squared_errors(candidates: Candidates, draws: Draws, start: int, stop: float) -> np.ndarray:
    """(T, L), the mean over the rows in that range of places."""
    rows = draws.rows(start, stop)
    used = rows.any(axis=0)
    predictions = candidates.coef @ draws.X[..., used, :].mT + candidates.intercept[..., None]
    return np.mean((predictions - draws.y[:, None, used]) ** 2, axis=2, where=rows[:, None, used])
