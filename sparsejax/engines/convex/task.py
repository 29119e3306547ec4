"""What the engine is asked to do for one problem."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.problem import Problem
from sparsejax.losses.datafit import Datafit


class Limits(NamedTuple):
    """When a point may stop. `stopping` says how each is used."""

    tol: Any
    max_steps: Any
    max_size: Any
    differentiated: Any
    slack: Any


class Task(NamedTuple):
    """One problem's path. In a batch, every array has a leading axis P."""

    problem: Problem
    datafit: Datafit
    penalty: Any
    alphas: Array  # (L,) from sparse to dense,
    order: Array  # (L,) and where each is in the caller's grid.
    skip: Array  # (L,) true for points that are invalid, or solved elsewhere.
    null_intercepts: Array  # (*outputs, 1 + kept) the empty model in `problem.basis`,
    null_loss: Array  # and its loss.
    limits: Limits


def make_task(
    problem: Problem,
    datafit: Datafit,
    penalty: Any,
    alphas: Array,
    limits: Limits,
    direct: Any = True,
    denser: int = -1,
) -> Task:
    """It skips invalid values, and 0 if that is solved `direct`ly. `denser` is 1 for a grid of bounds."""
    skip = ~(problem.valid & (alphas >= 0) & (jnp.isfinite(alphas) | (denser > 0))) | (direct & (alphas == 0))
    _, alphas, order, skip = jax.lax.sort(
        (denser * alphas, jnp.where(skip, 1, alphas), jnp.arange(len(alphas)), skip), is_stable=True
    )
    intercepts, null_loss = datafit.null(problem)
    return Task(problem, datafit, penalty, alphas, order, skip, intercepts, null_loss, limits)
