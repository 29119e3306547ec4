"""The horseshoe (Carvalho, Polson and Scott, Biometrika 97, 2010)."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_count, key_words
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.memory import require_memory
from sparsejax.core.driver import fit_path
from sparsejax.core.lanes import take
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, at_floor, finish, result
from sparsejax.core.solver import MonteCarlo
from sparsejax.core.status import Status
from sparsejax.engines.posterior.diagnostics import diagnose
from sparsejax.engines.posterior.horseshoe import Draws, column_units, is_capped, sample
from sparsejax.engines.preparing import prepare


@result
class HorseshoePath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean.

    The `support` is where the central 95% of the draws exclude 0. The status is `MAX_STEPS` if the chains
    disagree, so that some `r_hat` is above 1.1.

    Attributes:
        r_hat, effective_size: (1, D), each coefficient's split R-hat and effective number of draws.
        noise_variance: (1,) the posterior mean of σ², in the units of y squared.
    """

    _measure, _attributes = "r_hat", ("r_hat", "effective_size", "noise_variance")

    r_hat: Array
    effective_size: Array
    noise_variance: Array
    _draws: Array = dataclasses.field(repr=False)

    @property
    def draws(self) -> Array:
        """(chains, draws, D) of the coefficients, after warm-up."""
        return self._draws[..., 0, :, :, :]


def sample_horseshoe(
    key: Array,
    X: Matrix,
    y: ArrayLike,
    *,
    chains: int = 4,
    draws: int = 1000,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
) -> HorseshoePath:
    """Sample the posterior under β_j ~ N(0, σ²τ²λ_j²), τ and each λ_j half-Cauchy. It has no derivatives.

    The prior is on the effect of one standard deviation, so the units of the columns do not matter, and σ²
    has the prior 1/σ². A draw costs min(N, D)² D, and X is expanded.

    Args:
        key: a JAX random key.
        chains: how many run side by side.
        draws: for each chain, after a warm-up of half as many and at least 250.

    The other arguments are those of `garrote_path`.

    >>> import jax, sparsejax as sj
    >>> X, y, _ = sj.datasets.make_regression(100, 4, effects=[1, 0, 0, 1])
    >>> sj.sample_horseshoe(jax.random.key(0), X, y).support[0].tolist()
    [True, False, False, True]
    """
    solver = HorseshoeSampler(key_words(key), chains, draws)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


class HorseshoeSampler(MonteCarlo):
    """The horseshoe as a solver."""

    disagreement = 1.1  # In R-hat.

    def solve(self, batch: Batch, grid: Any) -> HorseshoePath:
        check_count("chains", self.chains, 1)
        check_count("draws", self.draws, 4)
        (rows, features), chains, draws = batch.data.shape, int(self.chains), int(self.draws)
        require_memory(
            len(batch.targets) * features * (rows + 2 * chains * (min(rows, features) + draws)),
            batch.design.dtype,
            f"Drawing {chains} × {draws:,} times from the horseshoe on {rows:,} × {features:,} values",
            "Pass fewer draws, chains or features, or use SuSiE or the spike-and-slab sampler.",
        )
        drawn = sample(batch.design, batch.problems, self.key, chains, draws)
        return _finish(batch.problems, self.key, drawn)


@kernel()
def _finish(problems: Problem, key: Array, draws: Draws) -> HorseshoePath:
    def point(problem: Problem, coef: Array, noise: Array) -> HorseshoePath:
        capped = is_capped(coef, noise)
        coef *= column_units(problem)
        # Given the others, the intercept and the kept columns are least squares plus noise.
        wrapped = jax.random.wrap_key_data(key, impl="threefry2x32")
        normal = jax.random.normal(wrapped, (*noise.shape, len(problem.basis)), noise.dtype)
        error = normal * jnp.sqrt(noise / problem.samples)[..., None] * problem.target_scale
        own = problem._replace(target_loadings=problem.target_loadings + error).restore(coef)[0]
        r_hat, effective_size = diagnose(own)
        agree = jnp.all(r_hat <= HorseshoeSampler.disagreement)
        status = jnp.where(agree, Status.CONVERGED, Status.MAX_STEPS)
        status = jnp.where(jnp.isfinite(own).all(), status, Status.ILL_CONDITIONED)
        status = at_floor(problem, status, capped)
        status = jnp.where(problem.valid, status, Status.INVALID_INPUT)
        more = {"r_hat": r_hat, "effective_size": effective_size, "_draws": own}
        more["noise_variance"] = noise.mean() * problem.target_scale**2
        mean, status, more = take((coef.mean(axis=(0, 1)), status, more), None)
        fields = finish(problem, mean, status, None, **more)
        one_sided = jnp.maximum((own > 0).mean(axis=(0, 1)), (own < 0).mean(axis=(0, 1))) > 0.975
        return HorseshoePath(**fields | {"support": fields["support"] & one_sided.at[problem.kept].set(True)})

    return jax.vmap(point)(problems, draws.coef, draws.noise)
