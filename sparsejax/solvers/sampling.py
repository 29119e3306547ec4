"""The spike-and-slab posterior at any number of features, by sampling."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_count, check_limit, key_words
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.lanes import take
from sparsejax.core.linalg import divide
from sparsejax.core.result import Path, at_floor, finish, result
from sparsejax.core.solver import MonteCarlo
from sparsejax.core.status import Status
from sparsejax.engines.posterior.chains import EPOCH, Chains, Request, inclusion_and_error, run_chains
from sparsejax.engines.posterior.setting import Setting, make_settings
from sparsejax.engines.posterior.tempered_gibbs import States, Sums
from sparsejax.engines.preparing import prepare
from sparsejax.solvers.evidence import check_one_prior


@result
class SampledPath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean and whose `support` is `inclusion > 1/2`.

    The status is `MAX_STEPS` if the chains disagree, so that some `inclusion_se` is above 0.05.

    Attributes:
        gammas: (1,) the prior log-odds of inclusion; if the rate was integrated out, those of its mean.
        inclusion: (1, D), 1 for kept columns.
        inclusion_se: (1, D), its Monte Carlo error.
        noise_variance: (1,) σ², in the units of y squared.
        slab_variance: (1,) σ_w²; 0 under the g-prior.
        steps: (1,) draws of each chain, after warm-up.
    """

    _grid, _measure = "gammas", "inclusion_se"
    _attributes = ("steps", "inclusion", "inclusion_se", "noise_variance", "slab_variance")
    _not_by_feature = ("intercept", "_weights", "_members", "_means", "_sds")

    gammas: Array
    inclusion: Array
    inclusion_se: Array
    noise_variance: Array
    slab_variance: Array
    steps: Array
    # Some of the states, as in `tempered_gibbs.States`.
    _weights: Array = dataclasses.field(repr=False)
    _members: Array = dataclasses.field(repr=False)
    _means: Array = dataclasses.field(repr=False)
    _sds: Array = dataclasses.field(repr=False)


def sample_spike_slab(
    key: Array,
    X: Matrix,
    y: ArrayLike,
    gamma: ArrayLike | None = None,
    *,
    chains: int = 8,
    draws: int | None = None,
    slab_variance: ArrayLike | None = None,
    g: ArrayLike | None = None,
    noise_variance: ArrayLike | None = None,
    gamma_offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    standardize: bool = False,
) -> SampledPath:
    """Sample the spike-and-slab posterior by tempered Gibbs steps. It has no derivatives.

    Args:
        key: a JAX random key.
        gamma: the prior log-odds of inclusion, a scalar or (T,). None integrates the rate of inclusion out
            under the prior Beta(1, D), which expects one feature and allows many.
        chains: at least 2, since their differences give `inclusion_se`.
        draws: for each chain. None runs until `inclusion_se` is at most 0.01, or for 40,000 draws.
        slab_variance: σ_w²: effects have prior variance σ²σ_w², in the units of X. None learns it in warm-up.
        g: use Zellner's g-prior in place of the slab.
        noise_variance: σ². None integrates it out.

    The other arguments are those of `spike_slab_path`.

    >>> import jax, sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 0, 0, 1])
    >>> sj.sample_spike_slab(jax.random.key(0), X, y, draws=500).support[0].tolist()
    [True, False, False, True]
    """
    prior = gamma, slab_variance, g, noise_variance, gamma_offset
    solver = Sampler(key_words(key), chains, draws, *prior, max_size, standardize)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class Sampler(MonteCarlo):
    """The sampler as a solver."""

    disagreement = 0.05  # In `inclusion_se`.

    gamma: Any
    slab_variance: Any
    g: Any
    noise_variance: Any
    gamma_offset: Any
    max_size: int | None
    standardize: bool = False

    def __post_init__(self) -> None:
        check_one_prior(self.slab_variance, self.g)
        check_count("chains", self.chains, 2)
        check_limit("draws", self.draws, 1)
        check_limit("max_size", self.max_size)

    def solve(self, batch: Batch, grid: Any) -> SampledPath:
        batch.require_room(10 * self.chains, "chains")
        prior = self.slab_variance, self.g, self.noise_variance, self.gamma_offset
        settings = make_settings(batch, *prior, self.standardize)
        gammas = batch.per_target("gamma", 0 if self.gamma is None else self.gamma)
        request = Request(settings, gammas, self.gamma is None, self.draws or 0, self.key)
        return _finish(request, run_chains(batch.design, request, int(self.chains)), self.max_size)


@kernel(static=("max_size",))
def _finish(request: Request, chains: Chains, max_size: int | None) -> SampledPath:
    def point(
        setting: Setting, gamma: Array, sums: Sums, states: States, width: Array, epochs: Array
    ) -> SampledPath:
        problem, (inclusion, error) = setting.problem, inclusion_and_error(sums)
        means = jax.tree.map(lambda field: divide(field.sum(axis=0), sums.weight.sum()), sums)
        status = jnp.where(error.max() > Sampler.disagreement, Status.MAX_STEPS, Status.CONVERGED)
        status = at_floor(problem, status, means.noise < 2 * setting.evidence.floor)
        status = jnp.where(means.full > 0.01, Status.TOO_DENSE, status)
        status = jnp.where(problem.valid & jnp.isfinite(gamma), status, Status.INVALID_INPUT)
        rate = jnp.log((1 + means.size) / jnp.maximum(2 * problem.free.sum() - means.size, 1))
        states = jax.tree.map(lambda field: lax.collapse(field, 0, 3), states)
        units = divide(problem.target_scale, problem.scale)[states.members]
        more = {
            "gammas": jnp.where(request.learns_rate, rate, gamma),
            "inclusion_se": error,
            "noise_variance": means.noise * problem.target_scale**2,
            "slab_variance": setting.slab.to_variance(width) * (setting.evidence.g == 0),
            "steps": jnp.where(request.draws > 0, request.draws, EPOCH * epochs),
            "_weights": states.weight,
            "_members": states.members,
            "_means": states.mean * units,
            "_sds": states.sd * units,
        }
        coef, status, inclusion, more = take((means.coef, status, inclusion, more), None)
        return SampledPath(**finish(problem, coef, status, max_size, inclusion, **more))

    ended = chains.sums, chains.states, chains.width, chains.epochs
    return jax.vmap(point)(request.settings, request.gammas, *ended)
