"""Posterior intervals, from draws."""

import dataclasses
from typing import Any

import numpy as np
import scipy.sparse

from sparsejax.core.problem import Problem

DRAWS = 10_000  # From which a mixture's quantiles are read.


def kept_posterior(problem: Problem, features: int) -> dict[str, np.ndarray]:
    """How the kept columns' coefficients fall as the others rise, and their sd given those, over σ."""
    mixing = np.asarray(problem.mixing)[:, 1:]
    coupling = np.asarray(problem.loadings)[:, :features].T @ mixing
    sd = np.linalg.norm(mixing, axis=0) / problem.samples**0.5
    return {"index": np.asarray(problem.kept), "coupling": coupling, "sd": sd}


def sparse_quantiles(
    point: Any, members: np.ndarray, values: np.ndarray, kept: dict[str, np.ndarray], shares: np.ndarray
) -> np.ndarray:
    """Quantiles (2, D) of draws that are 0 but for `values` (draws, K) at `members`, and the kept columns."""
    count, features = len(members), len(point.coef)
    rows, slots = np.nonzero(values)
    draws = scipy.sparse.csc_array((values[rows, slots], (rows, members[rows, slots])), (count, features))
    quantiles = np.zeros((2, features))
    often = np.flatnonzero(np.diff(draws.indptr) > shares[0] * (count - 1))
    quantiles[:, often] = np.quantile(draws[:, often].toarray(), shares, axis=0)
    shift = draws @ kept["coupling"]
    noise = np.random.default_rng(0).standard_normal(shift.shape) * kept["sd"] * np.sqrt(point.noise_variance)
    deviations = noise - shift + shift.mean(axis=0)
    quantiles[:, kept["index"]] = point.coef[kept["index"]] + np.quantile(deviations, shares, axis=0)
    return quantiles


def about_median_level(path: Any, levels: np.ndarray) -> Any:
    """The horseshoe's result, with the indicators of a category's `levels` (D,) less their median.

    With an indicator for every level, the data cannot tell a shift of them all from the intercept. That shift
    would widen every interval until it held 0, so it is taken out of each draw.
    """
    shift = np.median(path._draws[..., levels], axis=-1, keepdims=True)
    draws, mean = path._draws - shift * levels, shift.mean(axis=(2, 3))
    one_sided = np.maximum((draws > 0).mean(axis=(2, 3)), (draws < 0).mean(axis=(2, 3))) > 0.975
    return dataclasses.replace(
        path,
        coef=path.coef - mean * levels,
        intercept=path.intercept + mean[..., 0],
        support=np.where(levels, one_sided, path.support),
        _draws=draws,
    )
