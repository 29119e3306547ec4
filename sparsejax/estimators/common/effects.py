"""From a point estimate to what an estimator reports: probabilities, effects and their credible sets."""

from typing import Any, NamedTuple

import numpy as np

from sparsejax.core.batch import Batch
from sparsejax.core.problem import Problem
from sparsejax.core.status import Status
from sparsejax.engines.posterior.conditional import effects_of
from sparsejax.engines.posterior.credible_sets import Ranking, rank
from sparsejax.engines.posterior.stepwise import InclusionOdds


class Effects(NamedTuple):
    """Of one target. Kept columns are certain."""

    inclusion: np.ndarray  # (D,) the probability of an effect at each feature.
    existence: np.ndarray  # (D,) for a selection, that of its effect being anywhere; and otherwise 0.
    sets: list[Ranking]


def describe_effects(batch: Batch, judged: Batch, evidence: InclusionOdds, point: Any) -> Effects:
    """For one target's `point`. The `evidence` is that of `judged`, and the sets' purity that of `batch`."""
    problem, features = batch.first, batch.data.shape[1]
    selected = np.flatnonzero((point.inclusion > 0.5) & judged.first.free[:features])
    selected = selected[np.argsort(-np.abs(point.coef * problem.scale[:features])[selected], kind="stable")]
    absent, existence, sets = np.ones(len(problem.scale)), np.zeros(len(problem.scale)), []
    if problem.valid and point.status != Status.INVALID_INPUT:
        for feature, probability in effects_of(judged.design, judged.first, evidence, selected):
            absent *= 1 - probability
            if feature is not None:
                existence[feature] = probability.sum()
            if probability.sum() > 0.5:
                sets.append(rank(batch.design, problem, probability))
    absent[problem.kept], existence[problem.kept] = 0, 1
    dtype = batch.design.dtype
    return Effects((1 - absent)[:features].astype(dtype), existence[:features].clip(0, 1).astype(dtype), sets)


def effect_attributes(targets: list[Effects], threshold: float = 0.5) -> dict[str, Any]:
    """The fitted attributes. `support_` has a feature for each effect more probable than `threshold`."""
    inclusion, existence, sets = zip(*targets, strict=True)
    return {
        "inclusion_": np.array(inclusion),
        "support_": np.array(existence) > threshold,
        "_existence": np.array(existence),
        "_sets": list(sets),
    }


def plain_variance(problem: Problem, variance: Any) -> float:
    """From the units of y squared to those of the plain problem."""
    return float(variance) / float(problem.target_scale or 1) ** 2
