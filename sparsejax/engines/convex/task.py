"""What the engine is asked to do for one problem, and when it may stop."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.problem import Problem

SHARP_GAP = {"float32": 3e-6, "float64": 1e-10}
SHARP_STEPS = 500


class Limits(NamedTuple):
    """The caller's keywords, and `Batch.sharp`."""

    tol: Any
    max_steps: Any
    max_size: Any
    sharp: Any

    def goal(self, steps: Array, dtype: Any) -> Array:
        """The gap at which a point may stop, once it has taken `steps`.

        At the default `tol` a feature or two may be wrongly in or out, which ruins a derivative. So a sharp
        fit tries for much less, but not for ever, since rounding may put that out of reach.
        """
        trying = self.sharp & (steps < jnp.minimum(SHARP_STEPS, self.max_steps))
        least = jnp.where(trying, SHARP_GAP[jnp.dtype(dtype).name], 1)
        return jnp.minimum(self.tol, least).astype(dtype)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Task:
    """One problem's path. In a batch, every array has a leading axis P."""

    problem: Problem
    loss: Any  # `SquaredLoss` or `NewtonLoss`.
    penalty: Any  # A `Penalty`.
    levels: Array  # (L,) from sparse to dense,
    order: Array  # (L,) and where each is in the caller's grid.
    skip: Array  # (L,) true for points that are invalid, or solved elsewhere.
    null_intercepts: Array  # (1 + kept,) the empty model in `problem.basis`,
    null_loss: Array  # and its loss.
    limits: Limits
    method: str = dataclasses.field(metadata={"static": True})


def make_task(
    problem: Problem,
    loss: Any,
    penalty: Any,
    levels: Array,
    density: Array,
    skip: Array,
    limits: Limits,
    method: str = "proximal",
) -> Task:
    """`density` (L,) orders the levels."""
    _, levels, order, skip = jax.lax.sort(
        (density, jnp.where(skip, 1, levels), jnp.arange(len(levels)), skip), is_stable=True
    )
    intercepts, null_loss = loss.null(problem)
    return Task(problem, loss, penalty, levels, order, skip, intercepts, null_loss, limits, method)


def penalized_task(
    problem: Problem,
    loss: Any,
    penalty: Any,
    alphas: Array,
    limits: Limits,
    method: str = "proximal",
    direct: Any = True,
) -> Task:
    """The task of a grid of penalties. It skips invalid ones, and α = 0 if that is solved `direct`ly."""
    skip = ~(problem.valid & jnp.isfinite(alphas) & (alphas >= 0)) | (direct & (alphas == 0))
    return make_task(problem, loss, penalty, alphas, -alphas, skip, limits, method)
