"""From a caller's loss and penalty to the engine's tasks, in the plain problem."""

from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.device.compiling import kernel
from sparsejax.core.families.base import Family, Outcome
from sparsejax.core.linalg import divide
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.newton import NewtonLoss
from sparsejax.engines.convex.penalties import ElasticNet
from sparsejax.engines.convex.squared import SquaredLoss
from sparsejax.engines.convex.structured import GroupNorms
from sparsejax.engines.convex.task import Limits, Task, penalized_task


class Shrinkage(NamedTuple):
    """The options that every penalty here has. Arrays are (D,)."""

    factor: Array
    l1_ratio: Array | None  # None is exactly 1, which spares a group penalty its ridge term.
    standardize: Any
    direct: Any  # Whether α = 0 is solved elsewhere.


class Bounds(NamedTuple):
    lower: Array
    upper: Array


class Groups(NamedTuple):
    leader: Any  # The first column of each column's group,
    size: Any  # and how many it has.
    l1_share: Array | None  # None is exactly 0.


@kernel(static=("method",))
def pose_tasks(
    problems: Problem,
    family: Family,
    outcome: Outcome | None,
    grid: Array,
    shrinkage: Shrinkage,
    structure: Bounds | Groups,
    limits: Limits,
    method: str,
) -> Task:
    """An elastic net within `Bounds`, or one of `Groups`. The squared loss needs no `outcome`."""

    def pose(problem: Problem, outcome: Outcome | None, alphas: Array) -> Task:
        classes, loss = len(outcome.y) if outcome and family.has_classes else 1, cast(Any, SquaredLoss())
        valid = problem.valid & jnp.all(shrinkage.factor >= 0) & _is_share(shrinkage.l1_ratio)
        if outcome is not None:
            problem = problem._replace(target_scale=jnp.ones_like(problem.samples))
        if isinstance(structure, Bounds):
            valid &= jnp.all((structure.lower <= 0) & (structure.upper >= 0))
            penalty: Any = _elastic_net(problem, valid, shrinkage, structure)
        else:
            valid &= _is_share(structure.l1_share)
            problem, penalty = _group_norms(problem, valid, shrinkage, structure, classes)
        problem = problem._replace(valid=valid)
        if outcome is not None:
            problem = problem.by_class(classes) if family.has_classes else problem
            loss, valid = NewtonLoss.of(family, problem, outcome)
        return penalized_task(
            problem._replace(valid=valid), loss, penalty, alphas, limits, method, shrinkage.direct
        )

    return jax.vmap(pose, (0, outcome and Outcome(0, None, None), 0))(problems, outcome, grid)


def _is_share(value: Array | None) -> Any:
    return value is None or (value >= 0) & (value <= 1)


def _elastic_net(problem: Problem, valid: Array, shrinkage: Shrinkage, bounds: Bounds) -> ElasticNet:
    factor, ratio, standardize, _ = shrinkage
    assert ratio is not None
    usable, y_unit = valid & problem.free & (factor < jnp.inf), _y_unit(problem)
    unit = jnp.where(usable, divide(problem.units(standardize), problem.scale), 0)
    weight = jnp.where(usable, factor, 0) * unit

    def plain(bound: Array) -> Array:
        finite = jnp.where(jnp.isfinite(bound), bound, 0) * problem.scale / y_unit
        return jnp.where(usable, jnp.where(jnp.isfinite(bound), finite, lax.stop_gradient(bound)), 0)

    columns = ratio * weight / y_unit, (1 - ratio) * weight * unit, plain(bounds.lower), plain(bounds.upper)
    return ElasticNet._make((*(column[:, None] for column in columns), ratio < 0.01))


def _group_norms(
    problem: Problem, valid: Array, shrinkage: Shrinkage, groups: Groups, classes: int
) -> tuple[Problem, GroupNorms]:
    (factor, ratio, standardize, _), (leader, size, share) = shrinkage, groups
    # The penalty is round only if a group's columns share a scale. That of the longest keeps all within 1.
    units, usable = problem.units(standardize), valid & (factor < jnp.inf)
    longest = jax.ops.segment_max(lax.stop_gradient(problem.scale / units), leader, len(leader))[leader]
    problem = problem._replace(scale=jnp.where(problem.free & usable, longest * units, 0))
    unit = divide(jnp.where(usable, factor, 0), longest)
    weight = unit / _y_unit(problem) * (1 if ratio is None else ratio)
    columns = (
        weight * jnp.sqrt(size.astype(unit.dtype)) * (1 if share is None else 1 - share),
        None if share is None else weight * share,
        None if ratio is None else divide((1 - ratio) * unit, longest),
    )
    columns = jax.tree.map(lambda column: jnp.tile(column, classes)[:, None], columns)
    mostly_ridge = None if ratio is None else ratio < 0.01
    return problem, GroupNorms._make((jnp.tile(leader, classes), *columns, mostly_ridge))


def _y_unit(problem: Problem) -> Array:
    return jnp.where(problem.target_scale > 0, problem.target_scale, 1)
