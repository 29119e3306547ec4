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

from sparsejax.core.arguments import check_limits
from sparsejax.core.batch import Batch, fit_path, largest, prepare
from sparsejax.core.compiling import kernel
from sparsejax.core.design import Design
from sparsejax.core.lanes import take
from sparsejax.core.linalg import divide, epsilon
from sparsejax.core.mean_field import Model
from sparsejax.core.problem import Problem, support_limit
from sparsejax.core.result import Path, result
from sparsejax.core.settle import Grid, Lanes, settle
from sparsejax.core.starts import Starts, find_starts
from sparsejax.core.status import Status

GRID_POINTS = 50
SCOUTS = 2
SCOUT_TOL = 0.05


@result
class GarrotePath(Path):
    """A `Path` whose `coef` is the mean m·w, not thresholded, and whose `support` is `inclusion > 1/2`.

    Attributes:
        gammas: (L,) prior log-odds of inclusion.
        inclusion: (L, D), m. It is 1 for kept columns, and is not a calibrated probability.
        noise_variance: (L,), in the units of y squared.
        free_energy: (L,). It compares states at one γ, and cannot choose γ.
        change: (L,), what was compared with `tol`.
        steps: (L,) steps taken, each of two products with X.
    """

    gammas: Array
    inclusion: Array
    noise_variance: Array
    free_energy: Array
    change: Array
    steps: Array


def garrote_path(
    X: ArrayLike,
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

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> path = sj.garrote_path(X, y, -10.0)
    >>> bool((path.support[0] == (coef != 0)).all())
    True
    """
    solver = Garrote(gammas, noise_variance, gamma_offset, max_size, init, tol, max_steps)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class Garrote:
    """The garrote as a `core.batch.Solver`."""

    gammas: Any
    noise_variance: Any
    gamma_offset: Any
    max_size: int | None
    init: GarrotePath | None
    tol: float
    max_steps: int

    def __post_init__(self) -> None:
        check_limits(self.max_size, self.tol, self.max_steps)

    def grid(self, batch: Batch) -> Any:
        if self.gammas is not None:
            return batch.per_point("gammas", self.gammas)
        return _default_gammas(batch.design, batch.problems, *self._options(batch))

    def solve(self, batch: Batch, grid: Any) -> GarrotePath:
        design, points = batch.design, grid.shape[1]
        scouts = SCOUTS if self.init is None else 0
        options = (*self._options(batch), grid, self.tol, self.max_steps)
        lanes, valid, noise_level = _pose(design, batch.problems, *options, scouts=scouts)
        if self.init is None:
            starts = find_starts(design, lanes.models, noise_level, lanes.mass_limit)
            effect, noise = _from_starts(lanes.models, starts, lanes.gammas, noise_level)
        else:
            coef, inclusion = (batch.from_init(self.init, name, points) for name in ("coef", "inclusion"))
            noise = batch.from_init(self.init, "noise_variance", points, per_feature=False)
            effect, noise = _from_init(lanes.models, coef, inclusion, noise)
        adopts = np.repeat([self.init is None, False], [points, scouts])
        settled = settle(design, lanes, effect, noise, valid, adopts)
        return _finish(lanes.models, lanes.gammas, grid, settled, self.max_size)

    def _options(self, batch: Batch) -> tuple[Any, Any]:
        noise = (
            None if self.noise_variance is None else batch.per_target("noise_variance", self.noise_variance)
        )
        return batch.per_feature("gamma_offset", self.gamma_offset, 0), noise


def _model(problem: Problem, offset: Array, noise_variance: Array | None) -> Model:
    """The model at γ = 0. Options that are out of range make its problem invalid."""
    valid = problem.valid & jnp.isfinite(offset).all()
    noise = jnp.zeros_like(problem.samples)
    if noise_variance is not None:
        valid &= jnp.isfinite(noise_variance) & (noise_variance > 0)
        noise = divide(jnp.sqrt(noise_variance), problem.target_scale) ** 2
    return Model(problem._replace(valid=valid), jnp.where(valid, offset, 0), jnp.where(valid, noise, 0))


def _densest_gamma(problem: Problem) -> Array:
    """Where the prior alone makes Σ m about N/10. From about N/5, lanes drift towards interpolating."""
    return -jnp.maximum(
        1, jnp.log(10 * problem.free.sum(axis=-1, dtype=problem.samples.dtype) / problem.samples)
    )


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, None, 0))
def _default_gammas(design: Design, problem: Problem, offset: Array, noise_variance: Array | None) -> Array:
    """Geometric in −γ, from where no feature has an inclusion of 0.001 to where the prior alone is dense."""
    model = _model(problem, offset, noise_variance)
    explained = jnp.where(problem.free, problem.correlate(design, problem.target), 0) ** 2
    left = jnp.maximum(1 - explained, 10 * epsilon(explained))
    total = jnp.ones_like(problem.samples)
    evidence = model.misfit(total, model.noise_for(total)) - model.misfit(left, model.noise_for(left))
    first = math.log(999) + jnp.max(jnp.where(problem.free, evidence + model.prior, 0), initial=0)
    last = -_densest_gamma(problem)
    first = jnp.maximum(first, 2 * last)
    return -first * (last / first) ** jnp.linspace(0, 1, GRID_POINTS, dtype=design.dtype)


@kernel(static=("scouts",))
def _pose(
    design: Design,
    problems: Problem,
    offset: Array,
    noise_variance: Array | None,
    gammas: Array,
    tol: float,
    max_steps: int,
    scouts: int,
) -> tuple[Grid, Array, Array]:
    """The lanes to settle, which of them are valid, and the γ above which useless features would pay.

    After the caller's lanes come scouts, which start from nothing at dense values of γ. Where many features
    matter they find models that the subset search misses, and the caller's lanes can adopt those.
    """
    models = jax.vmap(_model, (0, None, 0))(problems, offset, noise_variance)
    free = problems.free.sum(axis=1, dtype=design.dtype)
    noise_level = -jnp.log(1 + free)  # The best of D useless features lowers the free energy by about ln D.
    scouting = jnp.linspace(_densest_gamma(problems), noise_level, scouts, endpoint=False, axis=1)
    tols = jnp.concatenate([jnp.full_like(gammas, tol), jnp.full_like(scouting, SCOUT_TOL)], axis=1)
    gammas = jnp.concatenate([gammas, scouting], axis=1)
    valid = models.problem.valid[:, None] & jnp.isfinite(gammas)

    # With enough columns to interpolate, F has no lower bound, and a lane this dense is on its way there.
    mass_limit = jax.vmap(support_limit, (None, 0))(design, problems)
    return (
        Grid(models, jnp.where(valid, gammas, 0), mass_limit, tols, jnp.int32(max_steps)),
        valid,
        noise_level,
    )


@kernel()
@jax.vmap
def _from_starts(model: Model, starts: Starts, gammas: Array, noise_level: Array) -> tuple[Array, Array]:
    """Each γ starts from its best subset, short of fitting noise; each scout from the empty one."""
    sizes = jax.vmap(starts.best_size)(jnp.minimum(gammas, noise_level)).at[-SCOUTS:].set(0)
    return jax.vmap(lambda size: starts.effects(size, len(model.prior)))(sizes), model.noise_for(
        starts.rss[sizes]
    )


@kernel()
@jax.vmap
def _from_init(model: Model, coef: Array, inclusion: Array, noise_variance: Array) -> tuple[Array, Array]:
    effect = model.problem.standardize(divide(coef, inclusion))
    noise = divide(jnp.sqrt(noise_variance), model.problem.target_scale) ** 2
    noise = jnp.where(jnp.isfinite(noise) & (noise > 0), noise, 1)
    return jnp.where(jnp.isfinite(effect), effect, 0), model.noise_for(noise)


@kernel(static=("max_size",))
def _finish(models: Model, gammas: Array, as_given: Array, lanes: Lanes, max_size: int | None) -> GarrotePath:
    def point(model: Model, gamma: Array, given: Array, lane: Lanes) -> GarrotePath:
        problem, status = model.problem, lane.status
        valid = status != Status.INVALID_INPUT
        inclusion = model._replace(prior=model.prior + gamma).inclusion(lane.effect, lane.noise)
        if max_size is not None:
            over = valid & (jnp.sum(inclusion > 0.5) > max_size)
            status = jnp.where(over, Status.MAX_SIZE, status)
            inclusion *= ~over | largest(jnp.abs(inclusion * lane.effect) * (inclusion > 0.5), max_size)
        coef, intercept = problem.restore(inclusion * lane.effect)
        inclusion = inclusion.at[problem.kept].set(1)
        unit = jnp.where(problem.target_scale > 0, problem.target_scale, 1)
        fields = {
            "coef": coef,
            "intercept": intercept,
            "inclusion": inclusion,
            "noise_variance": lane.noise * problem.target_scale**2,
            "free_energy": lane.free_energy + problem.samples * jnp.log(unit),
        }
        return GarrotePath(
            support=valid & (inclusion > 0.5),
            status=status,
            gammas=given,
            change=lane.change,
            steps=lane.steps,
            **{name: jnp.where(valid, value, 0) for name, value in fields.items()},
        )

    gammas, lanes = take((gammas, lanes), np.s_[:, : as_given.shape[1]])  # Without the scouts.
    return jax.vmap(jax.vmap(point, (None, 0, 0, 0)))(models, gammas, as_given, lanes)
