"""Two classes on a background, by penalised quasi-likelihood (Breslow and Clayton, 1993)."""

import numpy as np
from scipy.sparse.linalg import LinearOperator, cg

from sparsejax.core.batch import Data
from sparsejax.core.problem import Problem
from sparsejax.engines.background.kinship import Kinship, kinship_times
from sparsejax.engines.posterior.stepwise import columns_of
from sparsejax.losses.datafit import EFFECT_SCALE
from sparsejax.losses.working import Working, working_problem

NEWTON_STEPS, TOLERANCE = 12, 0.02  # The second is in log-odds.


def approximate(data: Data, target: int, kinship: Kinship, large: np.ndarray, variance: float) -> Working:
    """The log-loss as least squares, about its minimum over the `large` effects and a background.

    `variance` is the background's, in log-odds. The large effects have the logistic garrote's weak prior.
    """
    share = np.average(data.y[target], weights=data.weights[target]) if data.fit_intercept else 0.5
    linear = np.full(data.design.shape[0], np.log(share / (1 - share)))
    for _ in range(NEWTON_STEPS):
        working = working_problem(data, target, linear)
        problem = working.data.batch().first
        lengths = problem.scale / kinship.base.spread.clip(1e-30)
        columns = columns_of(kinship.design, problem, large) * lengths[large, None]
        columns *= EFFECT_SCALE * np.sqrt(problem.samples * working.curvature)
        residual = _weighted_residual(kinship, problem, columns, variance * working.curvature)
        present = problem.root_weight > 0
        error = problem.target_scale * residual[present] / problem.root_weight[present]
        step = (working.data.y[0] - linear)[present] - error
        linear[present] += step * min(1, 4 / max(np.abs(step).max(), TOLERANCE))
        if np.abs(step).max() < TOLERANCE:
            break
    return working_problem(data, target, linear)


def _weighted_residual(kinship: Kinship, problem: Problem, columns: np.ndarray, ratio: float) -> np.ndarray:
    """(I + τK + CᵀC)⁻¹y, which is what a ridge fit with those priors leaves."""

    def covariance(vector: np.ndarray) -> np.ndarray:
        related = np.asarray(kinship_times(kinship, problem, vector.astype(kinship.design.dtype)))
        return vector + ratio * related + (columns @ vector) @ columns

    shape = (len(problem.target),) * 2
    return cg(LinearOperator(shape, covariance, dtype=float), problem.target.astype(float), rtol=1e-4)[0]
