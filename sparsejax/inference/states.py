"""Credible sets and intervals from the states that the spike-and-slab sampler recorded.

Enumeration keeps no models. It keeps a small problem that has the same posterior, which is sampled on demand.
"""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from sparsejax.core.batch import Batch, Data, each_problem
from sparsejax.core.designs.placing import gather_columns
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.hardware import in_float64
from sparsejax.core.driver import fit_path
from sparsejax.core.lanes import take
from sparsejax.data.dataset import Dataset
from sparsejax.engines.posterior.credible_sets import Ranking, exclusive_probabilities, rank
from sparsejax.engines.preparing import to_device
from sparsejax.inference.intervals import DRAWS, kept_posterior, sparse_quantiles
from sparsejax.solvers.sampling import Sampler

REDUCED_CHAINS, REDUCED_DRAWS = 16, 3500


def sampled_sets(batch: Batch, point: Any) -> list[Ranking]:
    if not point._weights.any():
        return []
    members, problem = np.where(point._sds > 0, point._members, -1), batch.first
    effects = exclusive_probabilities(members, point._weights, len(point.coef))
    return [rank(batch.design, problem, effect) for effect in effects]


def residual_degrees(data: Data) -> np.ndarray:
    """(T,) those of the empty model, and at least 1."""
    return np.maximum(data.weights.sum(axis=1) - len(data.kept) - data.fit_intercept, 1)


def sampled_quantiles(
    point: Any, kept: dict[str, np.ndarray], degrees: float, shares: np.ndarray
) -> np.ndarray:
    """Given its state, an effect is Student's t. If the noise is known, `degrees` is infinite."""
    generator, running = np.random.default_rng(1), np.cumsum(point._weights, dtype=np.float64)
    states = np.searchsorted(running, (np.arange(4 * DRAWS) + 0.5) / (4 * DRAWS) * running[-1])
    means, sds = point._means[states], point._sds[states]
    errors = (
        generator.standard_t(degrees, means.shape) if degrees < np.inf else generator.normal(size=means.shape)
    )
    values = means + sds * errors
    return sparse_quantiles(point, point._members[states], values, kept, shares)


def reduce(data: Data, gamma_offset: Any, standardize: bool) -> list[dict[str, Any]]:
    """For each target, the triangular factor of the columns that vary, the intercept and y."""
    reduced = []
    for target, batch, problem in each_problem(data):
        used = np.union1d(np.flatnonzero(problem.free), data.kept).astype(np.int32)
        padded = pad_to(used, (round_up(len(used), 1, 32),))
        columns = np.asarray(gather_columns(batch.design, padded, problem.mean))
        weights = data.weights[target].astype(np.float64)
        units = np.where(standardize & (problem.spread > 0), problem.spread, 1)[used].astype(float)
        constant = np.full(len(weights), data.fit_intercept)
        table = np.vstack([columns[: len(used)] / units[:, None], constant, data.y[target]])
        factor = np.linalg.qr((table[:, weights > 0] * np.sqrt(weights[weights > 0])).T, mode="r")
        offset = np.append(batch.data.per_feature("gamma_offset", gamma_offset, 0)[used], [0])
        keep = np.append(np.flatnonzero(np.isin(used, data.kept)), len(used))
        of_columns = {"used": used, "keep": keep, "offset": offset, "units": units}
        reduced.append({"factor": factor, "samples": weights.sum()} | of_columns)
    return reduced


@contextlib.contextmanager
def _sampled(reduced: dict[str, Any], gamma: float, prior: dict[str, Any]) -> Iterator[tuple[Batch, Any]]:
    """A reduced problem's batch and sampled point. Its features are those `used`, and then the intercept."""
    weight = reduced["samples"] / len(reduced["factor"])
    table = reduced["factor"] / np.sqrt(weight)
    with in_float64():
        dataset = Dataset(table[:, :-1], table[:, -1], np.full(len(table), weight))
        data = to_device(dataset, reduced["keep"], False, None)
        options = {"gamma_offset": reduced["offset"], "max_size": None, **prior}
        sampler = Sampler(np.zeros(2, np.uint32), REDUCED_CHAINS, REDUCED_DRAWS, gamma, **options)
        yield data.batch(), take(jax.device_get(fit_path(sampler, data)), 0)


def reduced_sets(
    reduced: dict[str, Any], gamma: float, prior: dict[str, Any], inclusion: np.ndarray
) -> list[Ranking]:
    """Those effects of a reduced problem that the exact `inclusion` (D,) bears out."""
    with _sampled(reduced, gamma, prior) as (batch, point):
        found = [each | {"members": reduced["used"][each["members"]]} for each in sampled_sets(batch, point)]
    return [each for each in found if inclusion[each["members"]].sum() > 0.4]


def reduced_quantiles(
    reduced: dict[str, Any], gamma: float, prior: dict[str, Any], degrees: float, shares: np.ndarray
) -> np.ndarray:
    """(2, used) in the caller's units."""
    with _sampled(reduced, gamma, prior) as (batch, point):
        kept = kept_posterior(batch.first, len(point.coef))
    return sampled_quantiles(point, kept, degrees, shares)[:, :-1] / reduced.get("units", 1)
