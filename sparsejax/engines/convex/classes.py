"""K linear predictors, which the engine solves as one on a `ByClass` design, and the way back to K."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.by_class import ByClass
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import select, take
from sparsejax.core.problem import Problem
from sparsejax.core.result import Path, finish
from sparsejax.core.status import Status
from sparsejax.engines.convex.optimum import Penalized
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record


def restore_classes(problem: Problem, coef: Array, intercepts: Array) -> tuple[Array, Array]:
    """The engine's unknowns as coefficients (..., K, D) and intercepts (..., K) that sum to 0 over classes.

    `problem` is that of one class.
    """
    coef = coef.reshape(*coef.shape[:-1], -1, len(problem.scale))
    intercepts = intercepts.reshape(*coef.shape[:-1], -1)
    intercepts -= intercepts.mean(axis=-2, keepdims=True)
    zero = jnp.zeros_like(problem.samples)
    return problem._replace(target_loadings=intercepts, target_origin=zero, target_scale=zero + 1).restore(
        coef
    )


def one_class(problem: Problem, task: Task) -> Problem:
    """The problem before `by_class`, with the scales that the penalty chose."""
    return problem._replace(scale=task.problem.scale[: len(problem.scale)])


@kernel(static=("max_size",))
def class_fields(problems: Problem, tasks: Task, records: Record, max_size: int | None) -> dict[str, Array]:
    """`rounds.path_fields`, where a feature is in or out for all classes."""

    def fields(problem: Problem, task: Task, record: Record) -> dict[str, Array]:
        problem, record = one_class(problem, task), take(record, jnp.argsort(task.order))
        plain = record.coef.reshape(len(record.coef), -1, len(problem.scale))
        lengths = jnp.sqrt(jnp.sum(plain**2, axis=1))
        capped = finish(
            problem._replace(target_scale=jnp.ones_like(problem.samples)), lengths, record.status, max_size
        )
        plain *= capped["support"][:, None]
        restored = restore_classes(problem, lax.collapse(plain, 1), record.intercepts)
        coef, intercept = select(
            record.status != Status.INVALID_INPUT, restored, (0 * plain, 0 * plain[..., 0])
        )
        more = {"support": (coef != 0).any(axis=1), "gap": record.gap, "steps": record.steps}
        return capped | more | {"coef": coef, "intercept": intercept}

    return jax.vmap(fields)(problems, tasks, records)


class PenalizedClasses(NamedTuple):
    """A `core.derivatives.Optimum` on the design of one class."""

    problem: Problem
    whole: Penalized

    def locate(self, design: Design, point: Path, level: Array) -> tuple[Array, Array]:
        return self.whole.locate(design, point, level)

    def energy(self, design: Design, unknowns: Array, level: Array) -> Array:
        classes = len(self.whole.problem.scale) // design.shape[1]
        return self.whole.energy(ByClass(design, classes), unknowns, level)

    def fields(self, design: Design, unknowns: Array, level: Array) -> dict[str, Array]:
        coef, intercept = restore_classes(self.problem, *jnp.split(unknowns, [len(self.whole.problem.scale)]))
        return {"coef": coef, "intercept": intercept}
