"""What the engine is asked to do for one problem."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.device.compiling import kernel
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
    null_intercepts: Array  # (*outputs, 1 + kept) the empty model in `problem.basis`,
    null_loss: Array  # and its loss.
    limits: Limits
    # From `on_grid`. The rest is made apart from these, so that grids of every length share its program.
    alphas: Any = None  # (L,) from sparse to dense,
    order: Any = None  # (L,) and where each is in the caller's grid.
    skip: Any = None  # (L,) true for points that are invalid, or solved elsewhere.


def make_task(problem: Problem, datafit: Datafit, penalty: Any, limits: Limits) -> Task:
    intercepts, null_loss = datafit.null(problem)
    return Task(problem, datafit, penalty, intercepts, null_loss, limits)


def on_grid(tasks: Task, grid: Any, direct: bool = True, denser: int = -1) -> Task:
    """They skip invalid values, and 0 if that is solved `direct`ly. `denser` is 1 for a grid of bounds."""
    _, alphas, order, skip = _sorted(tasks.problem.valid, grid, direct, denser)
    return tasks._replace(alphas=alphas, order=order, skip=skip)


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, None))
def _sorted(valid: Array, alphas: Array, direct: bool, denser: int) -> tuple[Array, ...]:
    skip = ~(valid & (alphas >= 0) & (jnp.isfinite(alphas) | (denser > 0))) | (direct & (alphas == 0))
    return jax.lax.sort((denser * alphas, jnp.where(skip, 1, alphas), jnp.arange(len(alphas)), skip))
