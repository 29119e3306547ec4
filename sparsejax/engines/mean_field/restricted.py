"""Mean-field steps on a working set, for a slow lane on a wide X.

A dense lane converges through a long chain of switches turning on, each making room for the next. Nearly all
of them are among the features with the most inclusion. So the others are held still while those take many
cheap steps. That lowers the same free energy, and steps on all of X still decide when a lane has converged.
"""

import functools

import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.lanes import block
from sparsejax.core.linalg import strongest
from sparsejax.engines.mean_field.descent import Descent, begin_descent, descend
from sparsejax.engines.mean_field.model import Model, Point, Variances, undamped_change

MAX_STEPS = 64
REDUCTION = 0.03  # Stop once the change has fallen by this factor, as the features held still are then stale.


def room_wanted(model: Model, point: Point) -> Array:
    """Four slots for each switch that is on. Σ m² counts those, since Σ m includes many tiny inclusions."""
    return 1 + (4 * jnp.sum(model.inclusion(point.effect, point.variances) ** 2)).astype(jnp.int32)


def descend_on_working_set(
    design: Design, model: Model, point: Point, mass_limit: Array, change: Array, capacity: int
) -> tuple[Array, Variances]:
    """The effects and variances that a working set reaches from `point`, whose change is `change`."""
    inclusion = model.inclusion(point.effect, point.variances)
    next_inclusion = model.inclusion(point.effect + point.update, point.wanted)
    members = strongest(jnp.maximum(inclusion, next_inclusion), capacity)
    columns, narrow = _restrict(design, model, point, inclusion, members)
    room = mass_limit - point.mass + inclusion[members].sum()

    def proceed(descent: Descent) -> Array:
        reached = descent.point
        moving = (undamped_change(narrow, reached) > REDUCTION * change) & (reached.mass <= room)
        return jnp.isinf(reached.free_energy) | moving

    start = begin_descent(narrow, point.effect[members], point.variances, jnp.ones_like(change))
    end = block(functools.partial(descend, columns, narrow), start, MAX_STEPS, proceed).point
    return point.effect.at[members].set(end.effect), end.variances


def _restrict(
    design: Design, model: Model, point: Point, inclusion: Array, members: Array
) -> tuple[Design, Model]:
    """The model of `members` alone, with the other features and the slab's width as they are at `point`."""
    columns, problem = model.problem.restrict(design, members)
    held = point.fitted - problem.multiply(columns, (inclusion * point.effect)[members])
    loss = model.likelihood
    if loss is not None:
        loss = loss._replace(offset=loss.linear(problem, problem.target_scale * held))
    errors = inclusion * (model.squared_length(point.variances) - inclusion) * point.effect**2
    slab = model.slab
    if slab is not None:
        slab = slab._replace(ridge=slab.ridge[members], known_width=point.variances.width)
    return columns, model._replace(
        problem=problem._replace(target=problem.target - held),
        likelihood=loss,
        prior=model.prior[members],
        slab=slab,
        error_elsewhere=errors.at[members].set(0).sum(),
    )
