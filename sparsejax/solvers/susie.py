"""SuSiE, the sum of single effects (Wang, Sarkar, Carbonetto and Stephens, JRSS B 82, 2020)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_count
from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import end_rehearsal, kernel
from sparsejax.core.driver import fit_path, one_at_a_time
from sparsejax.core.lanes import take
from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import Problem, with_offset
from sparsejax.core.result import Path, at_floor, finish, result
from sparsejax.core.solver import Iterative
from sparsejax.engines.posterior.resident_effects import solve_on_resident
from sparsejax.engines.posterior.single_effects import (
    BestEffects,
    Fit,
    SumOfEffects,
    describe_effects,
    log_softmax,
    solve_effects,
    uses_all,
)
from sparsejax.engines.preparing import prepare


@result
class SusiePath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean and whose `support` is `inclusion > 1/2`.

    Attributes:
        inclusion: (1, D), the probability that some effect is at each feature; 1 for kept columns.
        effect_inclusion: (1, effects, D), the probability of each position of each effect.
        effect_mean, effect_sd: (1, effects, D), the effect's posterior if it is at that position.
        prior_variance: (1, effects), of an effect per standard deviation. One with 0 is absent.
        noise_variance: (1,), in the units of y squared.
        elbo: (1,), a lower bound on the log evidence.
        change: (1,), what was compared with `tol`.
        steps: (1,) sweeps over the effects; for a large X, rounds of them on a few columns.
    """

    _measure, _attributes = "change", ("steps", "inclusion", "noise_variance", "prior_variance")
    _not_by_feature = ("intercept", "prior_variance")

    inclusion: Array
    effect_inclusion: Array
    effect_mean: Array
    effect_sd: Array
    prior_variance: Array
    noise_variance: Array
    elbo: Array
    change: Array
    steps: Array


def susie(
    X: Matrix,
    y: ArrayLike,
    effects: int = 10,
    *,
    noise_variance: ArrayLike | None = None,
    prior_variance: ArrayLike | None = None,
    gamma_offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: SusiePath | None = None,
    tol: float = 1e-3,
    max_steps: int = 500,
) -> SusiePath:
    """Fit the coefficients as a sum of single effects, each at one unknown position.

    Args:
        X: (N, D). The units of its columns do not matter.
        y: (N,), or (N, T) for T separate problems.
        effects: how many there may be. Those that the data do not need get a prior variance of 0.
        noise_variance: a scalar or (T,), held fixed. By default it is learnt.
        prior_variance: likewise, of each effect per standard deviation of its column, in the units of y
            squared.
        gamma_offset: (D,), added to the prior log-odds that an effect is at each feature. −1000 excludes one.
        tol: bound on a sweep's change in `effect_inclusion`, in each effect in standard errors, and in ln σ².

    The other arguments are those of `garrote_path`.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> bool((sj.susie(X, y).support[0] == (coef != 0)).all())
    True
    """
    solver = Susie(
        None, max_size, init, tol, max_steps, effects, noise_variance, prior_variance, gamma_offset
    )
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class Susie(Iterative):
    """SuSiE as a solver."""

    sweeps = streams = True

    effects: int
    noise_variance: Any
    prior_variance: Any
    gamma_offset: Any
    # Whether `effects` doubles for as long as all are needed. That takes concrete arrays.
    grows: bool = False
    jointly: bool = False  # Whether the effects' sizes are also refitted together, which takes fewer sweeps.

    def __post_init__(self) -> None:
        super().__post_init__()
        check_count("effects", self.effects, 1)

    def solve(self, batch: Batch, grid: Any) -> SusiePath:
        if self.init is None:
            return self.solve_from(batch, None)
        inclusion, mean = (
            batch.from_init(self.init, f"effect_{name}", 1, inner=(self.effects,))
            for name in ("inclusion", "mean")
        )
        return self.solve_from(batch, (inclusion * mean)[:, 0])

    def solve_from(self, batch: Batch, start: Any) -> SusiePath:
        """From each effect's coefficients (P, effects, D), or if that is None from nothing."""
        batch.require_room(2 * self.effects, "effects")
        models = self.optimum(batch, None).model
        fits = self._fits(batch.design, models, start)
        path = _finish(models.problem, fits, self.max_size)
        if self.may_double(batch) and uses_all(models, fits):
            start = None if start is None else np.concatenate([start, 0 * start], axis=1)
            return dataclasses.replace(self, effects=2 * self.effects).solve_from(batch, start)
        return path

    def _fits(self, design: Design, models: SumOfEffects, start: Any) -> Fit:
        count, options = int(self.effects), (self.tol, self.max_steps, self.jointly)
        plan = plan_for(design, models, start, options)
        if not (size := plan.resident_for_effects(count)):
            return solve_effects(design, models, start, count, *options)
        end_rehearsal()
        models, shape = jax.device_get(models), (len(models.known_noise), count, design.shape[1])
        starts = np.zeros(shape, design.dtype) if start is None else np.asarray(start)

        def solve(at: int) -> Fit:
            fit = solve_on_resident(design, jax.device_put(take(models, at)), starts[at], size, *options)
            return take(jax.device_get(fit), None)

        return one_at_a_time(solve, len(starts), plan.jobs_at_once)

    def may_double(self, batch: Batch) -> bool:
        return self.grows and 2 * self.effects <= min(2 * batch.data.shape[1], batch.data.shape[0])

    def optimum(self, batch: Batch, grid: Any) -> BestEffects:
        given = {"noise_variance": self.noise_variance, "prior_variance": self.prior_variance}
        variances = (
            None if value is None else batch.per_target(name, value) for name, value in given.items()
        )
        offset = batch.data.per_feature("gamma_offset", self.gamma_offset, 0)
        return BestEffects(_make_models(batch.problems, offset, *variances))


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None, 0, 0))
def _make_models(problem: Problem, offset: Array, noise: Array | None, prior: Array | None) -> SumOfEffects:
    problem, offset = with_offset(problem, offset)
    valid, variances = problem.valid, list[Array]()
    for given in (noise, prior):
        usable = given is None or jnp.isfinite(given) & (given > 0)
        plain = 0 * problem.samples if given is None else divide(root(given), problem.target_scale) ** 2
        valid, variances = valid & usable, [*variances, jnp.where(usable, plain, 0)]
    return SumOfEffects(
        problem._replace(valid=valid), variances[0], variances[1], log_softmax(problem, offset)
    )


@kernel(static=("max_size",))
def _finish(problems: Problem, fits: Fit, max_size: int | None) -> SusiePath:
    def point(problem: Problem, fit: Fit) -> SusiePath:
        more = describe_effects(problem, fit.effects, fit.fitted, fit.noise)
        more |= {"change": fit.change, "steps": fit.steps}
        # The noise variance is a difference of sums near 1, so it loses digits well before its floor.
        status = at_floor(problem, fit.status, fit.noise < 300 * epsilon(fit.noise))
        coef, status, more = take((fit.effects.coef.sum(axis=0), status, more), None)
        return SusiePath(**finish(problem, coef, status, max_size, **more))

    return jax.vmap(point)(problems, fits)
