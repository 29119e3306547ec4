"""Spike-and-slab regression by paired mean field (Titsias and Lázaro-Gredilla, NeurIPS 2011)."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from sparsejax.core.arguments import Matrix, check_choice
from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.driver import fit_path
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, result
from sparsejax.engines.mean_field.options import SlabOption
from sparsejax.engines.mean_field.solver import MeanField
from sparsejax.engines.preparing import prepare

GRID_POINTS = 20


@result
class SpikeSlabPath(Path):
    """A `Path` whose `coef` is the posterior mean, not thresholded, and whose `support` is `inclusion > 1/2`.

    Attributes:
        gammas: (L,) prior log-odds of inclusion.
        inclusion: (L, D), 1 for kept columns. Among correlated columns it is overconfident.
        noise_variance: (L,) σ², in the units of y squared.
        slab_variance: (L,) σ_w².
        elbo: (L,), a lower bound on ln p(y | γ, σ², σ_w²). It can be compared across γ.
        change: (L,), what was compared with `tol`.
        steps: (L,) steps taken, each of two products with X.
    """

    _grid, _measure = "gammas", "change"
    _attributes = ("steps", "inclusion", "noise_variance", "slab_variance")

    gammas: Array
    inclusion: Array
    noise_variance: Array
    slab_variance: Array
    elbo: Array
    change: Array
    steps: Array

    @property
    def _log_evidence(self) -> Array:
        return self.elbo


def spike_slab_path(
    X: Matrix,
    y: ArrayLike,
    gammas: ArrayLike | None = None,
    *,
    noise_variance: ArrayLike | None = None,
    slab_variance: ArrayLike | None = None,
    gamma_offset: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    keep: Sequence[int] | None = None,
    fit_intercept: bool = True,
    max_size: int | None = None,
    init: SpikeSlabPath | None = None,
    tol: float = 1e-3,
    max_steps: int = 2000,
    standardize: bool = False,
) -> SpikeSlabPath:
    """Approximate the spike-and-slab posterior at every γ, as one batched computation.

    Each effect is N(0, σ²σ_w²) with prior log-odds γ, and otherwise 0; the noise is N(0, σ²). With
    d_j = x_jᵀx_j and r_j the residual without column j, each point is a local maximum of the ELBO, where

        t_j = σ² / (d_j + 1/σ_w²),    μ_j = t_j x_jᵀr_j / σ²,    coef_j = inclusion_j μ_j,
        logit inclusion_j = γ + ½ ln(t_j / σ²σ_w²) + μ_j² / 2t_j.

    Args:
        X: (N, D). All columns share one slab, so give them comparable units or `standardize`.
        y: (N,), or (N, T) for T separate problems.
        gammas: a scalar, (L,) or (T, L); more negative is sparser. By default, 20 from sparse to dense.
        noise_variance: σ², a scalar or (T,), held fixed. By default it is learnt at each point.
        slab_variance: σ_w², likewise. A learnt one is at least 4 over the geometric mean of d_j.
        gamma_offset: (D,), added to each feature's prior log-odds.
        sample_weight: (N,) or (N, T) frequency weights. Where a weight is 0, y may be NaN.
        keep: indices of columns that are always in the model, under a flat prior.
        fit_intercept: whether to fit an intercept.
        max_size: a point that selects more features gets `Status.MAX_SIZE`.
        init: an earlier result of the same shapes. Each point then starts from its own row of it alone.
        tol: bound on the undamped change in `inclusion`, and in each μ measured in standard errors.
        max_steps: a point that needs more steps gets `Status.MAX_STEPS`.
        standardize: whether the slab is on the effect of one standard deviation of each column.

    >>> import sparsejax as sj
    >>> X, y, coef = sj.datasets.make_regression(100, 500, effects=3, seed=0)
    >>> path = sj.spike_slab_path(X, y)
    >>> bool((path.support[path.elbo.argmax()] == (coef != 0)).all())
    True
    """
    prior = noise_variance, gamma_offset, slab_variance, standardize
    solver = PairedMeanField(gammas, max_size, init, tol, max_steps, *prior)
    return fit_path(solver, prepare(X, y, sample_weight, keep, fit_intercept))


@dataclasses.dataclass(frozen=True)
class PairedMeanField(MeanField):
    """Paired mean field as a solver."""

    result = SpikeSlabPath

    slab_variance: Any
    standardize: bool

    def grid(self, batch: Batch) -> Any:
        if self.given_grid is not None:
            return batch.per_point("gammas", self.given_grid)
        return _default_gammas(batch.problems, self.options(batch)[0])

    def slab(self, batch: Batch) -> SlabOption:
        check_choice("standardize", self.standardize, (True, False))
        learnt = self.slab_variance is None
        variance = batch.per_target("slab_variance", 0 if learnt else self.slab_variance)
        return SlabOption(variance, np.full(len(variance), learnt), np.full(len(variance), self.standardize))


@kernel()
@functools.partial(jax.vmap, in_axes=(0, None))
def _default_gammas(problem: Problem, offset: Array) -> Array:
    """Even steps in γ, from a prior that expects e⁻² features to one that expects N/5, or half of all."""
    usable = problem.free & jnp.isfinite(offset)
    offset = jnp.where(usable.any(), jnp.where(usable, offset, -jnp.inf), 0)
    log_count = jnp.where(usable.any(), jax.nn.logsumexp(offset), 0)
    fifth = jnp.log(jnp.maximum(problem.samples / 5, 1)) - log_count
    last = jnp.minimum(fifth, jnp.maximum(-offset.max(), 0))
    return jnp.linspace(jnp.minimum(-log_count, last) - 2, last, GRID_POINTS)
