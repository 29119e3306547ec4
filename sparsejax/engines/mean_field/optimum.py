"""Between a mean-field state and the fields of a result, both ways, and the derivatives of a fixed point."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.derivatives import Optimum
from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, root
from sparsejax.core.problem import Problem
from sparsejax.engines.mean_field.model import Model, Variances, evaluate


def from_result(
    model: Model, coef: Array, inclusion: Array, noise_variance: Array, slab_variance: Array | None
) -> tuple[Array, Variances]:
    """The effects and variances of a result's points."""

    def usable(variance: Array) -> Array:
        return jnp.where(jnp.isfinite(variance) & (variance > 0), variance, 1)

    if (switches := model.switches) is None:
        effect = model.problem.standardize(divide(coef, inclusion))
    else:  # Of one point. A column whose m is 0 has no coefficient either.
        standardize = switches.each_target(Problem.standardize, 0, 1)
        effect = switches.from_columns(standardize(model.problem, divide(coef, inclusion)))
    noise = usable(divide(root(noise_variance), model.problem.target_scale) ** 2)
    width = None
    if model.slab is not None and slab_variance is not None:
        width = model.slab.width_for(usable(model.slab.to_width(slab_variance)))
    return jnp.where(jnp.isfinite(effect), effect, 0), Variances(model.noise_for(noise), width)


def scalar_fields(model: Model, variances: Variances, free_energy: Array) -> dict[str, Array]:
    """One point's variances and bound, in the caller's units."""
    problem = model.problem
    if model.likelihood is None:
        units = problem.samples * jnp.log(problem.target_unit)
        free_energy += units.sum() if model.has_targets else units
    else:
        free_energy -= problem.samples / 2 * jnp.log(2 * jnp.pi * variances.noise)
    fields = {"noise_variance": variances.noise * problem.target_scale**2}
    if model.slab is None:
        return fields | {"free_energy": free_energy}
    assert variances.width is not None
    elbo = -free_energy - jnp.sum(jax.nn.softplus(model.prior) * problem.free)
    return fields | {"elbo": elbo, "slab_variance": model.slab.to_variance(variances.width)}


class FixedPoint(Optimum):
    """The free energy. The unknowns are w and the variances' logarithms."""

    model: Model  # At γ = 0.

    def locate(self, design: Design, point: Any, gamma: Array) -> tuple[Array, Array]:
        model = self._at(gamma)
        slab_variance = getattr(point, "slab_variance", None)
        # An inclusion near underflow says nothing of its effect, and has no derivative to speak of.
        live = point.inclusion > epsilon(gamma) ** 2
        switches = point.inclusion * live
        effect, variances = from_result(model, point.coef, switches, point.noise_variance, slab_variance)
        state, samples = evaluate(design, model, effect, variances), model.problem.samples
        if model.switches is not None:  # Some targets may lack a column, and its group may span it.
            live = (live & (model.switches.bases.novel if model.switches.bases else model.problem.free)).T
        curvature = (live * state.metric * jnp.min(samples / variances.noise)).ravel()

        # A variance that was given, or is at its floor, is no unknown. It then ignores a smaller value.
        learnt = model.noise_for(0.99 * variances.noise) < 0.995 * variances.noise
        values, curvatures = [variances.noise], [learnt * samples / 2]
        if model.slab is not None and variances.width is not None:
            learnt = model.slab.width_for(0.99 * variances.width) < 0.995 * variances.width
            values, curvatures = [*values, variances.width], [*curvatures, learnt * state.mass / 2]
        of_logs = jnp.hstack(curvatures)
        logs = jnp.log(jnp.hstack(values)) - (of_logs == 0)  # Below any floor, which then has the say.
        return jnp.concatenate([effect.ravel(), logs]), divide(
            1.0, root(jnp.concatenate([curvature, of_logs]))
        )

    def energy(self, design: Design, unknowns: Array, gamma: Array) -> Array:
        return evaluate(design, self._at(gamma), *self._split(unknowns)).free_energy

    def fields(self, design: Design, unknowns: Array, gamma: Array) -> dict[str, Array]:
        model, (effect, variances) = self._at(gamma), self._split(unknowns)
        inclusion = model.inclusion(effect, variances)
        restore = jax.vmap(Problem.restore) if model.has_targets else Problem.restore
        coef = inclusion * effect
        coef, intercept = restore(model.with_intercepts(design, coef), model.on_columns(coef))
        scalars = scalar_fields(model, variances, self.energy(design, unknowns, gamma))
        return {"coef": coef, "intercept": intercept, "inclusion": inclusion.ravel()} | scalars

    def _at(self, gamma: Array) -> Model:
        return self.model._replace(prior=self.model.prior + gamma)

    def _split(self, unknowns: Array) -> tuple[Array, Variances]:
        model, scale = self.model, self.model.problem.scale
        effect, variances = unknowns[: scale.size].reshape(scale.shape[::-1]), jnp.exp(unknowns[scale.size :])
        width = None if model.slab is None else model.slab.width_for(variances[1])
        return effect, Variances(model.noise_for(variances if model.has_targets else variances[0]), width)
