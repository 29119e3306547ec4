"""The Variational Garrote (Kappen and Gómez, Machine Learning 96, 2014)."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice
from sparsejax.core.batch import Batch, Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.linalg import epsilon
from sparsejax.core.passes import shared
from sparsejax.core.plan import FIELD_STAGE, Plan, plan_for
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.core.stages import Stages, rising
from sparsejax.core.switches import Sharing, sharing_of
from sparsejax.data.tables import is_traced
from sparsejax.engines.mean_field.options import make_model
from sparsejax.engines.mean_field.solver import MeanField, densest_gamma
from sparsejax.engines.preparing import prepare
from sparsejax.losses.multitask import OwnNoise, WithGaps
from sparsejax.losses.working import as_least_squares
from sparsejax.penalties.options import group_leaders
from sparsejax.penalties.overlap import lists_columns

GRID_POINTS = 50
HIGHEST = 3.0  # Every switch is then on, and the fit is least squares.


@result
class GarrotePath(Path):
    """A `Path` whose `coef` is the mean m·w, not thresholded, and whose `support` is `inclusion > 1/2`.

    Attributes:
        gammas: (L,) prior log-odds of inclusion.
        inclusion: (L, D), m. It is 1 for kept columns, and is not a calibrated probability.
        noise_variance: (L,), in the units of y squared; for the logistic loss, one over its curvature. For
            the multi-task loss it is (L, T), as `intercept` is, and `coef` is (L, T, D).
        free_energy: (L,). It compares states at one γ, and cannot choose γ.
        change: (L,), what was compared with `tol`.
        steps: (L,) steps taken, each of two products with X.
    """

    _grid, _measure, _attributes = "gammas", "change", ("steps", "inclusion")
    _not_by_feature = "intercept", "noise_variance"

    gammas: Array
    inclusion: Array
    noise_variance: Array
    free_energy: Array
    change: Array
    steps: Array


def garrote_path(
    X: Matrix,
    y: ArrayLike,
    gammas: ArrayLike | None = None,
    *,
    noise_variance: ArrayLike | None = None,
    gamma_offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: GarrotePath | None = None,
    tol: float = 1e-3,
    max_steps: int = 2000,
    loss: str = "squared",
    feature_groups: Any = None,
) -> GarrotePath:
    """Fit the Variational Garrote at every γ, as one batched computation.

    The model is y = Σ s_i w_i x_i + noise, where each switch s_i is 1 with prior log-odds γ. With
    m_i = E s_i, v = m·w and χ_i the variance of column i, each point is a local minimum of

        F = (N/2)(1 + ln 2πE) − γ Σ m_i + Σ [m_i ln m_i + (1 − m_i) ln(1 − m_i)],
        E = ‖y − Xv‖²/N + Σ χ_i m_i (1 − m_i) w_i².

    Args:
        X: (N, D). The units of its columns do not matter.
        y: (N,), or (N, T) for T separate problems.
        gammas: a scalar, (L,) or (T, L); more negative is sparser. By default, 50 from sparse to dense.
        noise_variance: a scalar or (T,), held fixed. By default it is learnt at each point.
        gamma_offset: (D,), added to each feature's prior log-odds.
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model.
        fit_intercept: whether to fit an intercept.
        max_size: a point that selects more features gets `Status.MAX_SIZE`.
        init: an earlier result of the same shapes. Each point then starts from its own row of it alone.
        tol: bound on the undamped change in `inclusion`, and in each w measured in standard errors.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.
        loss: "squared", or "logistic" for a y of 0 or 1. The coefficients are then log-odds. With
            "multitask", the T targets of y share each switch, and a cell of y that is NaN is missing.
        feature_groups: (D,) each column's group, as any labels. A group has one switch, whose offset is the
            mean of its columns'. Kept columns leave their groups.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> path = sj.garrote_path(X, y, -10.0)
    >>> bool((path.support[0] == (coef != 0)).all())
    True
    """
    check_choice("loss", loss, ("squared", "logistic", "multitask"))
    if loss == "logistic" and noise_variance is not None:
        raise ValueError("The logistic loss has no noise variance. Drop noise_variance.")
    solver = Garrote(gammas, max_size, init, tol, max_steps, noise_variance, gamma_offset)
    own_loss = OwnNoise() if loss == "multitask" else loss
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=own_loss)
    refuse_overlaps(feature_groups)
    if feature_groups is not None:
        feature_groups = data.by_feature("feature_groups", feature_groups)
    return fit_path(dataclasses.replace(solver, leaders=switch_leaders(feature_groups, data.shape[1])), data)


def refuse_overlaps(feature_groups: Any) -> None:
    if lists_columns(feature_groups):
        raise ValueError(
            "feature_groups lists columns, but a column has one switch, so the garrote's groups cannot "
            "overlap. Pass one label for each column."
        )


def switch_leaders(feature_groups: Any, features: int) -> np.ndarray | None:
    """For each column, the first of its group; or None if no two share a switch."""
    if feature_groups is None:
        return None
    if len(leaders := group_leaders(feature_groups)) != features:
        raise ValueError(
            f"feature_groups has {len(leaders)} labels, but X has {features} columns. "
            "Pass one label for each column."
        )
    return None if (leaders == np.arange(features)).all() else leaders


@dataclasses.dataclass(frozen=True)
class Garrote(MeanField):
    """The garrote as a solver."""

    result, streams = GarrotePath, True

    leaders: np.ndarray | None = dataclasses.field(default=None, kw_only=True)  # From `switch_leaders`.

    def adapt(self, data: Data) -> Data:
        if self.leaders is not None and not data.design.has_columns:
            raise ValueError(
                "Groups are made orthonormal from the columns of X, and the operator is too large to write "
                "out. Drop feature_groups, or use the group lasso."
            )
        if not data.outputs:
            return data
        if is_traced((data.y, data.weights)):
            return dataclasses.replace(data, loss=WithGaps())
        y, weights = np.asarray(data.y[0], float), np.asarray(data.weights[0], float)
        kind = WithGaps if np.isnan(y[:, weights > 0]).any() else OwnNoise
        return dataclasses.replace(data, loss=kind(_spreads(y, weights)))

    def sharing(self, batch: Batch) -> Sharing | None:
        return sharing_of(batch, self.leaders)

    def points_held(self, plan: Plan) -> int:
        return 4 * FIELD_STAGE  # Two states for each point of a stage, and two fields of its result.

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return batch.per_point("gammas", self.given_grid)
        return _default_gammas(batch.design, batch.problems, *self.options(batch), self.sharing(batch))

    def stages(self, grid: np.ndarray, batch: Batch) -> Stages:
        """Until useless features begin to pay, a rise in the loss may be one unlucky choice in one fold."""
        fewest = np.count_nonzero(grid < -np.log1p(batch.data.shape[1]), axis=1)
        return rising(grid, plan_for(batch.design).mean_field.stage, HIGHEST)._replace(fewest=fewest)

    def selections(self, batch: Batch) -> np.ndarray:
        """One problem's, at the γ where useless features begin to pay. Least squares stands for any loss."""
        batch = as_least_squares(batch)
        gamma = np.full((1, 1), -np.log1p(batch.first.free.sum()), batch.design.dtype)
        path = jax.device_get(dataclasses.replace(self, init=None, max_size=None).solve(batch, gamma))
        return np.flatnonzero(path.support[0, 0] & batch.first.free & path.converged[0, 0])


def _spreads(y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(T, 1) the standard deviations of the targets (T, N) over the cells that they have; or 1."""
    present = np.isfinite(y) & (weights > 0)
    y, shares = np.where(present, y, 0), np.where(present, weights, 0)
    shares /= shares.sum(axis=1, keepdims=True).clip(1e-300)
    spreads = np.sqrt(np.sum(shares * (y - np.sum(shares * y, axis=1, keepdims=True)) ** 2, axis=1))
    return np.where(spreads > 0, spreads, 1)[:, None]


@shared
@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, None, 0, 0))
def _default_gammas(
    design: Design, problem: Problem, offset: Array, noise_variance: Array | None, sharing: Sharing | None
) -> Array:
    """Geometric in −γ, from where no feature has an inclusion of 0.001 to where the prior alone is dense."""
    model = make_model(problem, offset, noise_variance, None, sharing)
    if (switches := model.switches) is None:
        explained = jnp.where(problem.free, problem.correlate(design, problem.target), 0) ** 2
    else:
        explained = switches.within(model.correlate(design, model.problem.target) ** 2)
    left = jnp.maximum(1 - explained, 10 * epsilon(explained))
    total = jnp.ones_like(model.problem.samples)
    evidence = model.misfit(total, model.noise_for(total)) - model.misfit(left, model.noise_for(left))
    if switches is not None:
        evidence = switches.spread(evidence.reshape(len(evidence), -1).sum(axis=1)).ravel()
    first = math.log(999) + jnp.max(jnp.where(problem.free, evidence + model.prior, 0), initial=0)
    last = -densest_gamma(problem)
    first = jnp.maximum(first, 2 * last)
    return -first * (last / first) ** jnp.linspace(0, 1, GRID_POINTS, dtype=design.dtype)
