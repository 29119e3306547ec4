"""From a mean-field solver's options, in the caller's units, to the model that each problem minimises."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.batch import Batch
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import divide, inner
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem
from sparsejax.core.slab import make_slab
from sparsejax.core.switches import Sharing
from sparsejax.engines.mean_field.model import Model
from sparsejax.losses.datafit import Likelihood
from sparsejax.losses.rowwise import Squared


class SlabOption(NamedTuple):
    variance: Any  # (P,), 0 if it is learnt.
    learnt: Any  # (P,)
    standardize: Any = False  # (P,)


def make_model(
    problem: Problem,
    offset: Array,
    noise_variance: Array | None,
    slab: SlabOption | None,
    sharing: Sharing | None = None,
) -> Model:
    """The model at γ = 0. Options that are out of range make its problem invalid."""
    problem, switches = sharing or (problem, None)
    valid = problem.valid & jnp.isfinite(offset).all()
    noise = jnp.zeros_like(problem.samples)
    if noise_variance is not None:
        valid &= jnp.isfinite(noise_variance) & (noise_variance > 0)
        noise = divide(jnp.sqrt(noise_variance), problem.target_scale) ** 2
    prior = None
    if slab is not None:
        prior = make_slab(problem, slab.variance, slab.standardize)
        valid &= slab.learnt | (jnp.isfinite(prior.known_width) & (prior.known_width > 0))
        prior = prior._replace(known_width=jnp.where(valid, prior.known_width, 0))
    if switches is not None:  # A switch takes the mean of its columns' offsets.
        offset = switches.pooled(switches.share.ravel() * offset).ravel() - switches.price
    offset, noise = jnp.where(valid.all(), offset, 0), jnp.where(valid, noise, 0)
    return Model(problem._replace(valid=valid), offset, noise, prior, switches=switches)


@kernel()
def make_models(
    problems: Problem,
    loss: Loss,
    y: Array | None,
    offset: Array,
    noise_variance: Array | None,
    slab: SlabOption | None,
    sharing: Sharing | None,
) -> Model:
    models = jax.vmap(make_model, (0, None, 0, 0, 0))(problems, offset, noise_variance, slab, sharing)
    return models if y is None else jax.vmap(functools.partial(_with_likelihood, loss))(models, y)


def outcome_of(batch: Batch) -> tuple[Loss, Any]:
    """The loss and y of a likelihood. Least squares needs no y beyond its problems, and gets one loss."""
    data = batch.data
    return (Squared(), None) if data.loss.quadratic or data.outputs else (data.loss, data.y[batch.targets])


def _with_likelihood(loss: Loss, model: Model, y: Array) -> Model:
    """The units are those of the first Newton step from the empty model, so least squares is a fair start."""
    problem = model.problem
    datafit, valid = Likelihood.of(loss, problem, Outcome(y))
    null = datafit.linear(problem, 0.0, datafit.best_intercepts(problem, 0.0))
    curvature = jnp.maximum(inner(datafit.curvature(null), problem.root_weight**2), 1e-6)
    scale = jnp.where(problem.target_scale > 0, problem.target_scale / curvature, 1)
    problem = problem._replace(valid=valid, target_scale=scale)
    return model._replace(problem=problem, known_noise=1 / (curvature * scale**2), likelihood=datafit)
