"""A path of mean-field fits, from the caller's options to the fields of the result.

The garrote and paired mean field share all of this. They differ in having a slab, and in their default grids.
"""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, rehearsing
from sparsejax.core.lanes import put, select, take
from sparsejax.core.loss import Loss
from sparsejax.core.plan import Plan, plan_for
from sparsejax.core.problem import Problem, support_limit
from sparsejax.core.result import at_floor, finish
from sparsejax.core.solver import Iterative, Resumable
from sparsejax.core.status import Status, mark_imprecise
from sparsejax.core.switches import Sharing
from sparsejax.engines.mean_field.grid import Grid, Lanes, solve_grid, waiting_lanes
from sparsejax.engines.mean_field.model import Model, Variances
from sparsejax.engines.mean_field.optimum import FixedPoint, from_result, scalar_fields
from sparsejax.engines.mean_field.options import SlabOption, make_models, outcome_of
from sparsejax.engines.mean_field.shared_starts import find_shared_starts, shared_start
from sparsejax.engines.mean_field.starts import Starts, find_starts, with_masked_effects
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.losses.working import as_least_squares

RESTARTS = 2
RESTART_TOL = 0.05
# A restart that drifts towards interpolation can take a thousand steps, which only a small X makes cheap.
RESTART_STEPS = 48


class Stage(NamedTuple):
    """What one stage of a path leaves for the next."""

    starts: Starts
    lanes: Lanes | None
    sharing: Sharing | None


@dataclasses.dataclass(frozen=True)
class MeanField(Resumable, Iterative):
    """The options of a mean-field solver, and its work."""

    denser, matrix_free = 1, True
    result: ClassVar[type]  # The method's `Path`.

    noise_variance: Any
    gamma_offset: Any
    restarts: bool = dataclasses.field(default=True, kw_only=True)
    # How many features screening removed from X, or from each problem's.
    passed_over: Any = dataclasses.field(default=0, kw_only=True)
    # An estimator's, for further starts.
    search: SubsetSearch | None = dataclasses.field(default=None, kw_only=True)

    def resume(self, batch: Batch, gammas: Any, state: Stage | None) -> tuple[Any, Stage | None]:
        design, points, slab = batch.design, gammas.shape[1], self.slab(batch)
        restarts = RESTARTS if self.init is None and self.restarts else 0
        sharing = self.sharing(batch) if state is None else state.sharing
        options = (*self.options(batch), slab, sharing, gammas, self.tol, self.max_steps, self.passed_over)
        grid, valid, overfitting_gamma = _make_grid(
            design, batch.problems, *outcome_of(batch), *options, restarts=restarts
        )
        sizes = {"problems": len(gammas), "points": points + restarts, "outputs": sum(batch.data.outputs)}
        plan = plan_for(design, grid, self.init, **sizes)
        if self.init is None:
            state = state or Stage(self._find_starts(batch, plan, grid, overfitting_gamma), None, sharing)
            lanes = _from_starts(grid, state.starts, valid, overfitting_gamma, restarts)
            if state.lanes is not None:
                lanes = _after_stage(grid, lanes, state.lanes, restarts)
        else:
            coef = batch.from_init(self.init, "coef", points, inner=batch.data.outputs)
            inclusion = batch.from_init(self.init, "inclusion", points)
            noise = batch.from_init(self.init, "noise_variance", points, False, batch.data.outputs)
            slab_variance = slab and batch.from_init(self.init, "slab_variance", points, per_feature=False)
            lanes = _from_init(grid.models, valid, coef, inclusion, noise, slab_variance)
        # A warm start stays on its own branch, and restarts only offer their states.
        may_adopt = np.repeat([self.init is None, False], [points, restarts])
        lanes = solve_grid(plan.mean_field, design, grid, lanes, may_adopt)
        path = self.result(**_finish(design, grid.models, grid.gammas, gammas, lanes, self.max_size))
        return path, state._replace(lanes=lanes) if state and (
            restarts or batch.outcome.y is not None
        ) else state

    def _find_starts(self, batch: Batch, plan: Plan, grid: Grid, gamma: Array) -> Starts:
        """They are subsets that pay at `gamma` (P,), under least squares whatever the loss."""
        gaussian = grid.models._replace(slab=None, likelihood=None)
        if grid.models.likelihood is not None:  # The noise is then learnt.
            batch, zeros = as_least_squares(batch), np.zeros(plan.problems, batch.design.dtype)
            problems = batch.problems._replace(valid=gaussian.problem.valid)
            gaussian = gaussian._replace(problem=problems, known_noise=zeros)
        find = find_starts if gaussian.switches is None else find_shared_starts
        starts = find(batch.design, gaussian, gamma, grid.mass_limit, plan.mean_field.starts)
        if self.search is None or gaussian.switches is not None or rehearsing() or plan.screens:
            return starts
        return with_masked_effects(batch, gaussian, gamma, starts, self.search)

    def optimum(self, batch: Batch, grid: Any) -> FixedPoint:
        options = *self.options(batch), self.slab(batch), self.sharing(batch)
        return FixedPoint(make_models(batch.problems, *outcome_of(batch), *options))

    def sharing(self, batch: Batch) -> Sharing | None:
        return None

    def slab(self, batch: Batch) -> SlabOption | None:
        return None

    def options(self, batch: Batch) -> tuple[Any, Any]:
        """The offset (D,), and the noise variance (P, *outputs) if it is given."""
        read = batch.per_output if batch.data.outputs else batch.per_target
        noise = None if self.noise_variance is None else read("noise_variance", self.noise_variance)
        return batch.data.per_feature("gamma_offset", self.gamma_offset, 0), noise


def densest_gamma(problem: Problem) -> Array:
    """Where the prior alone makes Σ m about N/10. From about N/5, lanes drift towards interpolating."""
    free = problem.free.sum(axis=-1, dtype=problem.samples.dtype)
    return -jnp.maximum(1, jnp.log(10 * free / problem.samples))


@kernel(static=("restarts",))
def _make_grid(
    design: Design,
    problems: Problem,
    loss: Loss,
    y: Array | None,
    offset: Array,
    noise_variance: Array | None,
    slab: SlabOption | None,
    sharing: Sharing | None,
    gammas: Array,
    tol: float,
    max_steps: int,
    passed_over: int,
    restarts: int,
) -> tuple[Grid, Array, Array]:
    """The lanes to solve, which of them are valid, and the γ above which useless features would pay.

    After the caller's lanes come restarts, which start from nothing at dense values of γ. Where many features
    matter they find models that the subset search misses, and the caller's lanes can adopt those.
    """
    models = make_models(problems, loss, y, offset, noise_variance, slab, sharing)
    free = problems.free.sum(axis=1, dtype=design.dtype) + passed_over
    # The best of D useless features lowers the free energy by about ln D.
    overfitting_gamma = -jnp.log(1 + free)
    densest = densest_gamma(problems)
    restart_gammas = jnp.linspace(densest, overfitting_gamma, restarts, endpoint=False, axis=1)
    tols = jnp.concatenate([jnp.full_like(gammas, tol), jnp.full_like(restart_gammas, RESTART_TOL)], axis=1)
    patience = jnp.inf if plan_for(design).has_cheap_steps else RESTART_STEPS
    enough = jnp.array([jnp.inf] * gammas.shape[1] + [patience] * restarts, jnp.float32)
    gammas = jnp.concatenate([gammas, restart_gammas], axis=1)
    valid = models.valid[:, None] & jnp.isfinite(gammas)

    # With enough columns to interpolate, F has no lower bound, and a lane this dense is on its way there.
    limits = jax.vmap(functools.partial(support_limit, design))
    mass_limit = jax.vmap(limits)(models.problem).min(axis=1) if models.has_targets else limits(problems)
    if slab is not None:  # With a slab, that takes both variances to be free.
        mass_limit = jnp.where(slab.learnt & (noise_variance is None), mass_limit, jnp.inf)
    grid = Grid(models, jnp.where(valid, gammas, 0), mass_limit, tols, jnp.int32(max_steps), enough)
    return grid, valid, overfitting_gamma


@kernel(static=("restarts",))
def _from_starts(grid: Grid, starts: Starts, valid: Array, overfitting_gamma: Array, restarts: int) -> Lanes:
    """Each γ starts from its best subset, short of fitting noise; each restart from the empty one."""

    def lane(
        model: Model, starts: Starts, highest: Array, gamma: Array, tol: Array, valid: Array, empty: Array
    ) -> Lanes:
        guess = Variances(model.known_noise, model.slab and model.slab.width_for(model.problem.samples))
        # The subsets were scored without the slab's price.
        net = gamma if guess.width is None else gamma - jnp.log1p(guess.width) / 2
        size = jnp.where(empty, 0, starts.best_size(jnp.minimum(net, highest)))
        if model.switches is not None:
            effect, rss = shared_start(model, starts, size)
            return waiting_lanes(effect, Variances(model.noise_for(rss), None), valid)
        effect, rss = starts.effects(size, len(model.prior)), starts.log.rss[size]
        variances = model.variances_for(rss, (effect != 0).astype(effect.dtype), effect, guess)
        if model.slab is not None:
            shrunk = effect / model.squared_length(variances)
            error = rss + jnp.sum(model.ridge(variances) * shrunk * effect)
            return waiting_lanes(shrunk, variances._replace(noise=model.noise_for(error)), valid)
        waiting = waiting_lanes(effect, variances, valid)
        if model.likelihood is not None:
            return waiting
        # Where no switch is in doubt, least squares on the subset is the fixed point, and needs no step.
        change = starts.change_bound(model, size, gamma)
        energy, mass = starts.energy[size] - gamma * size, size.astype(effect.dtype)
        converged = jnp.int32(Status.CONVERGED)
        settled = waiting._replace(free_energy=energy, mass=mass, change=change, status=converged)
        return select(valid & ~empty & (change <= tol), settled, waiting)

    empty = jnp.arange(valid.shape[1])[::-1] < restarts
    of_problem = jax.vmap(lane, (None, None, None, 0, 0, 0, 0))
    of_all = jax.vmap(of_problem, (0, 0, 0, 0, 0, 0, None))
    return of_all(grid.models, starts, overfitting_gamma, grid.gammas, grid.tol, valid, empty)


@kernel(static=("restarts",), donate=("lanes",))
def _after_stage(grid: Grid, lanes: Lanes, earlier: Lanes, restarts: int) -> Lanes:
    """With the restarts as an `earlier` stage left them, for this one's points to adopt.

    Least squares is a rough start for a likelihood, so an earlier fit of the same subset replaces it.
    """

    def lane(model: Model, earlier: Lanes, gamma: Array, own: Lanes) -> Lanes:
        inclusion = jax.vmap(model._replace(prior=model.prior + gamma).inclusion)(*earlier[:2])
        same = ((inclusion > 0.5) == (own.effect != 0)).all(axis=1) & (earlier.status == Status.CONVERGED)
        latest = jnp.argmax(same * jnp.arange(1, len(same) + 1))
        return own._replace(effect=jnp.where(same.any(), earlier.effect[latest], own.effect))

    if grid.models.likelihood is not None:
        points = take(earlier, np.s_[:, : earlier.gain.shape[1] - restarts])
        lanes = jax.vmap(jax.vmap(lane, (None, None, 0, 0)))(grid.models, points, grid.gammas, lanes)
    return put(lanes, np.s_[:, -restarts:], take(earlier, np.s_[:, -restarts:])) if restarts else lanes


@kernel()
@jax.vmap
def _from_init(model: Model, valid: Array, coef: Array, inclusion: Array, noise: Array, slab: Any) -> Lanes:
    return waiting_lanes(
        *jax.vmap(functools.partial(from_result, model))(coef, inclusion, noise, slab), valid
    )


@kernel(static=("max_size",))
def _finish(
    design: Design, models: Model, gammas: Array, as_given: Array, lanes: Lanes, max_size: int | None
) -> dict[str, Array]:
    def path(model: Model, gammas: Array, given: Array, lanes: Lanes) -> dict[str, Array]:
        def point(gamma: Array, lane: Lanes) -> tuple[Array, dict[str, Array]]:
            at = model._replace(prior=model.prior + gamma)
            scalars = scalar_fields(at, lane.variances, lane.free_energy)
            return at.inclusion(lane.effect, lane.variances), scalars

        inclusion, more = jax.vmap(point)(gammas, lanes)
        coef, problem = inclusion * lanes.effect, model.problem
        if model.likelihood is not None:
            intercepts = jax.vmap(lambda coef: model.with_intercepts(design, coef).target_loadings)(coef)
            problem = model.likelihood.with_intercepts(problem, intercepts)
        status, each_target, touches = lanes.status, None, lanes.variances.noise <= model.noise_floor
        if model.switches is not None:
            coef, inclusion = jax.vmap(model.on_columns)(coef), inclusion.reshape(len(coef), -1)
            precise = problem.precise.all() & (model.switches.bases or problem).precise.all()
            status = mark_imprecise(status[None], precise[None])[0]
        if model.has_targets:
            touches = (touches & (problem.target_scale > 0)).any(axis=1)
            problem, each_target = take(problem, jnp.argmax(problem.target_scale)), problem
        status = at_floor(problem, status, touches)
        fields = finish(problem, coef, status, max_size, inclusion, each_target, **more)
        return fields | {"gammas": given, "change": lanes.change, "steps": lanes.steps}

    gammas, lanes = take((gammas, lanes), np.s_[:, : as_given.shape[1]])  # Without the restarts.
    return jax.vmap(path)(models, gammas, as_given, lanes)
