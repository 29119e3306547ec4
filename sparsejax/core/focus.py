"""Mean-field steps on a working set, for a slow lane on a wide X.

A dense lane settles through a long chain of switches turning on, each making room for the next. Nearly all
of them are among the features with the most inclusion. So the others are held still while those take many
cheap steps. That lowers the same free energy, and steps on all of X still decide when a lane has settled.
"""

import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.compiling import on_cpu
from sparsejax.core.design import Design
from sparsejax.core.mean_field import (
    Descent,
    Model,
    Point,
    Variances,
    begin_descent,
    descend,
    undamped_change,
)

SMALLEST, LARGEST = 512, 4096
SAVING = 16  # How many times cheaper a step must be. At 10, a working set only breaks even.
MAX_STEPS = 64
REDUCTION = 0.03  # Of the change. By then, the features held still have fallen behind.


def focus_capacity(design: Design) -> int:
    """The size of the working set, about twice the largest support, or 0 if none would pay.

    Lanes take these steps one after another, which does not suit an accelerator.
    """
    capacity = min(max(design.shape[0], SMALLEST), LARGEST)
    return capacity if on_cpu() and design.entries >= SAVING * capacity * design.shape[0] else 0


def focus(
    design: Design, model: Model, point: Point, mass_limit: Array, change: Array, capacity: int
) -> tuple[Array, Variances]:
    """The effects and variances that a working set reaches from `point`, whose change is `change`."""
    inclusion = model.inclusion(point.effect, point.variances)
    claim = jnp.maximum(inclusion, model.inclusion(point.effect + point.pull, point.wanted))
    members = lax.top_k(claim.astype(jnp.float32), capacity)[1]  # In float64 it is far slower.
    columns, narrow = _restrict(design, model, point, inclusion, members)
    room = mass_limit - point.mass + inclusion[members].sum()

    def proceed(carry: tuple[int, Descent]) -> Array:
        count, reached = carry[0], carry[1].point
        unsettled = (undamped_change(narrow, reached) > REDUCTION * change) & (reached.mass <= room)
        return (count == 0) | (unsettled & (count < MAX_STEPS))

    start = begin_descent(narrow, point.effect[members], point.variances, jnp.ones_like(change))
    end = lax.while_loop(proceed, lambda c: (c[0] + 1, descend(columns, narrow, c[1])), (0, start))[1].point
    return point.effect.at[members].set(end.effect), end.variances


def _restrict(
    design: Design, model: Model, point: Point, inclusion: Array, members: Array
) -> tuple[Design, Model]:
    """The model of `members` alone, with the other features and the slab's width as they are at `point`."""
    columns, problem = model.problem.restrict(design, members)
    target = point.residual + problem.multiply(columns, (inclusion * point.effect)[members])
    errors = inclusion * (model.stiffness(point.variances) - inclusion) * point.effect**2
    slab = model.slab
    if slab is not None:
        slab = slab._replace(ridge=slab.ridge[members], known_width=point.variances.width)
    return columns, model._replace(
        problem=problem._replace(target=target),
        prior=model.prior[members],
        slab=slab,
        error_elsewhere=errors.at[members].set(0).sum(),
    )
