"""Adaptive shrinkage: the posterior under a prior that learns how sparse the effects are."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice, check_count, check_limit, key_words
from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import end_rehearsal, kernel, rehearsing
from sparsejax.core.driver import fit_path, one_at_a_time
from sparsejax.core.lanes import take
from sparsejax.core.linalg import divide
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import EXCLUDED, Problem, with_offset
from sparsejax.core.result import Path, at_floor, finish, result
from sparsejax.core.solver import MonteCarlo
from sparsejax.core.status import Status
from sparsejax.data.annotations import read_annotations
from sparsejax.data.tables import is_traced
from sparsejax.engines.posterior.masking import SubsetSearch
from sparsejax.engines.posterior.stepwise import InclusionOdds
from sparsejax.engines.preparing import prepare
from sparsejax.engines.shrinkage.annotations import Annotations
from sparsejax.engines.shrinkage.chains import (
    EPOCH,
    KEPT_DRAWS,
    KEPT_SHARES,
    Chains,
    run_chains,
)
from sparsejax.engines.shrinkage.fewer_rows import with_fewer_rows
from sparsejax.engines.shrinkage.genome_fields import genome_fields
from sparsejax.engines.shrinkage.prior import noise_floor
from sparsejax.engines.shrinkage.state import Layout, Model, from_blocks
from sparsejax.losses.rowwise import Probit


@result
class ShrinkagePath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean and whose `support` is `inclusion > 1/2`.

    Attributes:
        inclusion: (1, D), the probability of being in a slab that is wide enough to be seen; 1 for kept
            columns. Between near-duplicates it has a large Monte Carlo error.
        explained: (1,) the features' share of the variance of y, or of the liability, once the kept columns
            are fitted.
        explained_interval: (1, 2), its central 90% interval.
        noise_variance: (1,) σ², in the units of y squared; 1 for the probit.
        slab_variances: (1, 4), the ladder, in shares of the variance of y.
        disagreement: (1,) the Monte Carlo variance of a prediction, over σ². Above 0.02, the status is
            `MAX_STEPS`.
        steps: (1,) draws of each chain, after warm-up.
        annotation_effects: (1, A), what a unit of each annotation adds to the log-odds of a slab; or None.
    """

    _measure = "disagreement"
    _attributes = ("steps", "explained", "explained_interval", "noise_variance", "disagreement")
    _not_by_feature = (
        "intercept",
        "explained_interval",
        "slab_variances",
        "annotation_effects",
        "_draw_intercepts",
        "_residual",
    )

    inclusion: Array
    explained: Array
    explained_interval: Array
    noise_variance: Array
    slab_variances: Array
    disagreement: Array
    steps: Array
    # A few dozen draws less the mean, scaled so that their products with a row have its variance as sum of
    # squares.
    _draws: Array = dataclasses.field(repr=False)
    _draw_intercepts: Array = dataclasses.field(repr=False)
    # Posterior means in the plain problem, for finding the large effects.
    _large: Array = dataclasses.field(repr=False)
    _residual: Array = dataclasses.field(repr=False)
    _spike_width: Array = dataclasses.field(repr=False)  # In sampling variances.
    _spike_share: Array = dataclasses.field(repr=False)
    annotation_effects: Array | None = None


def sample_shrinkage(
    key: Array,
    X: Matrix,
    y: ArrayLike,
    *,
    loss: str = "squared",
    chains: int = 4,
    draws: int | None = None,
    gamma_offset: ArrayLike | None = None,
    annotations: Any = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> ShrinkagePath:
    """Sample the posterior under a narrow spike and four slabs of learnt weights. It has no derivatives.

    The one prior covers a few large effects, a dense background of small ones, and all between. It is on the
    effect of one standard deviation, so the units of the columns do not matter.

    Args:
        key: a JAX random key.
        loss: "squared", or "probit" for a y of 0 or 1.
        chains: at least 2, since their differences say when to stop.
        draws: for each chain, after warm-up. None runs until the chains' predictions agree.
        gamma_offset: (D,), added to each feature's prior log-odds of a slab. −1000 excludes a feature.
        annotations: (D, A), a table that describes the features. Those log-odds also gain a learnt linear
            function of it. It cannot be traced.

    The other arguments are those of `garrote_path`.

    >>> import jax, sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> bool((sj.sample_shrinkage(jax.random.key(0), X, y).support[0] == (coef != 0)).all())
    True
    """
    check_choice("loss", loss, ("squared", "probit"))
    data = prepare(X, y, sample_weight, keep, fit_intercept, loss=Probit() if loss == "probit" else loss)
    table = None if annotations is None else read_annotations(annotations, data.names, data.shape[1])[0]
    return fit_path(ShrinkageSampler(key_words(key), chains, draws, gamma_offset, table), data)


def is_small(design: Design) -> bool:
    """Whether an estimator can search X for effects, and whiten it, in less time than it takes to sample."""
    plan = plan_for(design)
    return design.shape[1] <= plan.largest_kinship or not plan.is_large


@dataclasses.dataclass(frozen=True)
class ShrinkageSampler(MonteCarlo):
    """For the squared loss or the probit."""

    disagreement, streams = 0.02, True

    gamma_offset: Any
    annotations: np.ndarray | None  # (D, A)
    search: SubsetSearch | None = None  # An estimator's, for the chains' start.

    def __post_init__(self) -> None:
        check_count("chains", self.chains, 2)
        check_limit("draws", self.draws, 1)

    def solve(self, batch: Batch, grid: Any) -> ShrinkagePath:
        data, y = batch.data, batch.outcome.y
        offset, table = data.per_feature("gamma_offset", self.gamma_offset, 0), None
        if self.annotations is not None:
            is_free = np.arange(len(offset)) < data.shape[1]
            is_free[data.kept] = False
            known = np.zeros(offset.shape, offset.dtype) if is_traced(offset) else np.nan_to_num(offset)
            table = Annotations.of(self.annotations, known, is_free)
        if batch.design.is_genome:
            return self._of_genome(batch, offset, table)
        gram = Layout.of(batch.design, False).size
        batch.require_room(self.chains * (KEPT_DRAWS + 6) + gram // (2 * len(batch.targets)), "chains")
        if (
            y is not None
            and not is_traced((y, data.weights))
            and ((y % 1 != 0) & (data.weights[batch.targets] > 0)).any()
        ):
            raise ValueError(
                "y holds a proportion. The probit takes 0 or 1; give each class a row, with its weight."
            )
        given = None if self.gamma_offset is None and table is None else offset
        if y is None or not plan_for(batch.design, self.key, offset, batch.problems, y).groups_rows:
            return self._sample(batch, given, table)

        def on_fewer_rows(at: int) -> ShrinkagePath:
            own = data.batch(batch.targets[[at]])
            if own.first.valid:
                own = with_fewer_rows(own, own.first.free & (offset > EXCLUDED))
            return self._sample(own, given, table)

        return one_at_a_time(on_fewer_rows, len(batch.targets))

    def _sample(self, batch: Batch, offset: Any, table: Annotations | None) -> ShrinkagePath:
        models, count = _make_models(batch.problems, offset, batch.outcome.y, table), int(self.chains)
        starts = self._starts(batch, models)
        chains = run_chains(batch.design, models, self.key, count, self.draws or 0, batch.same_rows, starts)
        return _finish(batch.design, models, chains)

    def _of_genome(self, batch: Batch, offset: np.ndarray, table: Annotations | None) -> ShrinkagePath:
        end_rehearsal()
        if is_traced((self.key, offset, batch.problems)):
            raise ValueError("A genome is sampled in stages that its data decide. Call this outside jax.jit.")
        if len(batch.data.kept):
            raise ValueError(
                "A genome of summary statistics takes no kept variants. Drop keep, or pass one locus."
            )
        fields = genome_fields(batch, self.key, offset, table, int(self.chains), self.draws or 0)
        status = Status.CONVERGED if fields["disagreement"] <= self.disagreement else Status.MAX_STEPS
        fields["status"] = np.array(status, np.int32)
        return ShrinkagePath(**take(fields, (None, None)))

    def _starts(self, batch: Batch, models: Model) -> np.ndarray | None:
        """(P, D) the most probable few effects. Chains from nothing may miss some that mask each other."""
        if self.search is None or not is_small(batch.design):
            return None
        starts = np.zeros((len(batch.targets), batch.design.shape[1]), batch.design.dtype)
        offset = batch.data.per_feature("gamma_offset", self.gamma_offset, 0)
        for at, start in enumerate([] if rehearsing() else starts):
            if (problem := take(jax.device_get(models.problem), at)).valid:
                evidence = InclusionOdds.of(problem, offset)
                fit = self.search.best(batch.design, problem, evidence, np.zeros(0, int), prune=True)
                start[fit.members] = fit.coef
        return starts


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None, 0, None))
def _make_models(problem: Problem, offset: Array | None, y: Array | None, table: Annotations | None) -> Model:
    if offset is not None:
        problem, offset = with_offset(problem, offset)
    if y is None:
        return Model(problem, offset, None, table)
    valid = problem.valid & jnp.all((y == 0) | (y == 1) | (problem.root_weight == 0))
    scale = (problem.target_scale > 0).astype(y.dtype)
    return Model(
        problem._replace(valid=valid, target_scale=scale, target_origin=0 * scale), offset, y == 1, table
    )


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _finish(design: Design, model: Model, chains: Chains) -> ShrinkagePath:
    problem, count, ran = model.problem, chains.counted, chains.counted > 0
    expected = jax.tree.map(lambda field: from_blocks(field, design), chains.sums.expected)
    sums = chains.sums._replace(expected=expected)
    means = jax.tree.map(lambda field: field.mean(axis=0) / jnp.maximum(count, 1), sums)

    # Given the effects, the intercept and the kept columns are least squares plus noise.
    filled = jnp.repeat(jnp.arange(KEPT_DRAWS) * EPOCH < count, len(sums.noise))[:, None]
    shifts = filled * (lax.collapse(chains.draws, 0, 2) - means.expected.coef)
    moves = filled * (lax.collapse(chains.draw_intercepts, 0, 2) - means.intercepts)
    moves *= model.cases is not None
    sd = jnp.sqrt(means.noise / problem.samples) * problem.target_scale
    errors = sd * jnp.eye(len(problem.basis), dtype=design.dtype)
    shifts, moves = (divide(part, jnp.sqrt(filled.sum(dtype=design.dtype))) for part in (shifts, moves))
    loadings = jnp.concatenate([moves, errors])
    spread = problem._replace(target_loadings=loadings, target_origin=0 * problem.samples)
    draws, draw_intercepts = spread.restore(jnp.pad(shifts, ((0, len(errors)), (0, 0))))
    if model.cases is not None:
        intercepts = jnp.where(ran, means.intercepts, chains.chain.intercepts[0])
        problem = problem._replace(target_loadings=intercepts)

    shares = jnp.sort(jnp.where(jnp.arange(KEPT_SHARES)[:, None] < count, chains.shares, jnp.inf).ravel())
    ends = np.array([0.05, 0.95], np.float32) * (jnp.minimum(count, KEPT_SHARES) * len(sums.noise) - 1)
    agree = chains.disagreement <= ShrinkageSampler.disagreement
    status = jnp.where(agree, Status.CONVERGED, Status.MAX_STEPS)
    floor = noise_floor(means.noise)
    # Skip the convergence test when the noise variance is about 0.
    status = jnp.where(means.noise < 4 * floor, Status.CONVERGED, status)
    status = at_floor(problem, status, ran & ((means.noise < 100 * floor) | (means.rounding > 1)))
    more = {
        "explained": means.explained,
        "explained_interval": jnp.where(ran, shares[jnp.round(ends).astype(jnp.int32)], 0),
        "noise_variance": means.noise * problem.target_scale**2,
        "slab_variances": chains.prior.slabs,
        "disagreement": chains.disagreement,
        "steps": count,
        "_draws": draws,
        "_draw_intercepts": draw_intercepts,
        "_large": means.expected.large,
        "_residual": means.residual,
        "_spike_width": means.width * problem.samples,
        "_spike_share": means.background,
    }
    if model.annotations is not None:
        more["annotation_effects"] = means.enrichment / model.annotations.spreads
    status = jnp.where(problem.valid, status, Status.INVALID_INPUT)
    coef, status, inclusion, more = take((means.expected.coef, status, means.expected.inclusion, more), None)
    return ShrinkagePath(**finish(problem, coef, status, None, inclusion, **more))
