"""From a study with a share P of cases to a population with a share K.

Cases are drawn from the tail of the liability, which spreads the study's genetic values, and makes its probit
only an approximation. So both the explained share and the risks are read off an endless study of a population
in which the probit holds. (Shifting the fitted log-odds would give the top 1% a risk of 53% for a true 32%,
where K is 0.02, P is 0.5 and the share 0.4.)

That serves where the effects are known. If each is far too small to see, the share is the linear one of Lee,
Wray, Goddard and Visscher (2011). How much of the genetic value has been learnt says where between it lies.
"""

import functools
from typing import Any

import numpy as np
from scipy.special import expit, log_ndtr, logit, ndtri

from sparsejax.core.batch import Batch

SHARES = np.linspace(0.002, 0.98, 100)  # The population's, between which the answer is interpolated.
VALUES = np.linspace(-7, 7, 281)  # Of the standardised genetic value, for integrals over it.
NEWTON_STEPS = 30


def for_population(batch: Batch, point: Any, unknown: float, population: float) -> dict[str, Any]:
    """The fitted attributes. `unknown` is the posterior variance of a new row's liability."""
    data, explained = batch.data, point.explained
    counted = data.weights[0] > 0
    study = float(np.average(data.y[0, counted], weights=data.weights[0, counted]))
    total = explained / max(1 - explained, 1e-6)
    known = max(total - unknown, 0)
    of_kept = np.sum((point.coef[data.kept] * batch.first.spread[data.kept]) ** 2)
    shares = population_share(
        np.append(explained, point.explained_interval), study, population, known / (total or 1)
    )
    return {
        "explained_": shares[:1].astype(explained.dtype),
        "explained_interval_": shares[None, 1:].astype(explained.dtype),
        "_risk_line": risk_line((known + of_kept) / (1 + unknown), study, population),
    }


def risk_line(variance: float, study: float, population: float) -> np.ndarray:
    """The slope and the intercept that take the study's probits, of this `variance`, to the population's."""
    shares, (slopes, intercepts) = _endless_study(study, population)
    slope = np.sqrt(SHARES / (1 - SHARES)) / slopes
    line = slope, ndtri(population) / np.sqrt(1 - SHARES) - slope * intercepts
    return np.array([np.interp(variance / (1 + variance), shares, part) for part in line])


def population_share(share: np.ndarray, study: float, population: float, learnt: float) -> np.ndarray:
    """The share of the population's liability that a probit's `share` in the study stands for.

    >>> population_share(np.array([0.3]), 0.1, 0.1, 0.5).round(3).tolist()
    [0.3]
    """
    linear = SHARES * _information(population) / _information(study)
    expected = 1 / (learnt / _endless_study(study, population)[0] + (1 - learnt) / linear)
    return np.interp(share, [0, *expected, max(1, expected[-1])], [0, *SHARES, 1])


def _information(cases: float) -> float:
    """The squared distance between the mean liabilities of cases and of controls."""
    return float(np.exp(-(ndtri(cases) ** 2)) / (2 * np.pi) / (cases * (1 - cases)) ** 2)


@functools.lru_cache(1)
def _endless_study(study: float, population: float) -> tuple[np.ndarray, np.ndarray]:
    """For each of the `SHARES`, a probit on the genetic value: its own share, and its slope and intercept."""
    margins = (ndtri(population) + np.outer(np.sqrt(SHARES), VALUES)) / np.sqrt(1 - SHARES)[:, None]
    sides = np.array([1, -1])[:, None, None]  # Cases and controls.
    weights = np.exp(log_ndtr(sides * margins) - VALUES**2 / 2)
    weights *= expit(sides * logit(study)) / weights.sum(axis=-1, keepdims=True)
    columns, coef = np.vander(VALUES, 2), np.zeros((len(SHARES), 2))
    for _ in range(NEWTON_STEPS):
        margins = sides * (coef @ columns.T)
        slopes = np.exp(-(margins**2) / 2 - log_ndtr(margins)) / np.sqrt(2 * np.pi)
        hessians = np.einsum("csv,vi,vj->sij", weights * slopes * (slopes + margins), columns, columns)
        coef += np.linalg.solve(hessians, (np.sum(weights * sides * slopes, axis=0) @ columns)[..., None])[
            ..., 0
        ]
    everyone = weights.sum(axis=0)
    variances = coef[:, 0] ** 2 * (everyone @ VALUES**2 - (everyone @ VALUES) ** 2)
    return variances / (1 + variances), coef.T
