"""What the methods that score whole models by their evidence are given, and what they give back.

Enumeration and EM size their work by the data, so they run from Python, one problem at a time.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.arguments import on_host
from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.problem import Problem, support_limit
from sparsejax.core.slab import Slab, make_slab
from sparsejax.engines.posterior.evidence import Evidence, make_evidence


class Setting(NamedTuple):
    """One problem with its prior, but for γ and the slab's width."""

    problem: Problem
    slab: Slab
    evidence: Evidence  # At a width of 1.
    offset: Array  # (D,) added to γ.
    size_limit: Array  # A search adds no feature past this size.

    @property
    def learns_slab(self) -> Array:
        return (self.slab.known_width == 0) & (self.evidence.g == 0)


class Posterior(NamedTuple):
    """The answer in the plain problem. Every field has a leading axis for γ."""

    coef: Any  # (D,) the average over models.
    inclusion: Any  # (D,)
    map_support: Any  # (D,)
    noise: Any
    width: Any  # The slab's.
    score: Any  # ln Σ evidence × prior odds.
    change: Any  # How far one change could raise the log posterior of `map_support`.
    status: Any


def make_settings(
    batch: Batch, slab_variance: Any, g: Any, noise_variance: Any, gamma_offset: Any, standardize: bool
) -> Setting:
    """A `Setting` for each problem, with a leading axis P: in NumPy arrays, unless they are traced."""
    named = {"slab_variance": slab_variance, "g": g, "noise_variance": noise_variance}
    options = [batch.per_target(name, 0 if value is None else value) for name, value in named.items()]
    offset = batch.data.per_feature("gamma_offset", gamma_offset, 0)
    learnt = [value is None for value in named.values()]
    settings = _settings(batch.design, offset, learnt, bool(standardize), batch.problems, *options)
    return jax.tree.map(on_host, settings)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, None, None, None, 0, 0, 0, 0))
def _settings(
    design: Design,
    offset: Array,
    learnt: list[bool],
    standardize: bool,
    problem: Problem,
    slab_variance: Array,
    g: Array,
    noise_variance: Array,
) -> Setting:
    options = jnp.stack([slab_variance, g, noise_variance])
    usable = jnp.all(jnp.array(learnt) | (jnp.isfinite(options) & (options > 0))) & jnp.isfinite(offset).all()
    slab_variance, g, noise_variance = jnp.where(usable, options, 0)
    problem, offset = problem._replace(valid=problem.valid & usable), jnp.where(usable, offset, 0)
    slab = make_slab(problem, slab_variance, standardize)
    evidence = make_evidence(problem, slab.ridge, g, noise_variance)
    # The interpolating models are the largest, and the only ones that would cost more to hold than X.
    limit = jnp.minimum(support_limit(design, problem), problem.free.sum())
    return Setting(problem, slab, evidence, offset, limit)
