"""Which engine solves a path, and what becomes of a `vmap` over targets.

It becomes more problems of one batch, which share their Gram matrix.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.by_class import ByClass
from sparsejax.core.status import Status
from sparsejax.data.tables import is_traced
from sparsejax.engines.convex.gram import WHOLE
from sparsejax.engines.convex.gram_path import solve_with_gram
from sparsejax.engines.convex.proximal_gradient import solve_without_gram
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Record

LARGEST_SHARED = 2048
TRIAL_STEPS = 300  # Bounds the work that is lost if gradient steps do not converge.

Solve = Callable[[Design, Task, Array | None], Record]


def solve_path(
    design: Design, tasks: Task, start: Array | None, may_try: bool = False, same_rows: bool = False
) -> Record:
    """Solve P paths whose supports are at most N, from nothing or from a `start` (P, L, D) for every point.

    If it `may_try` them, one small problem gets plain gradient steps first, which usually win there.
    """
    rows, features = design.shape
    same_rows &= tasks.loss.shares_gram
    solve: Solve = functools.partial(
        solve_with_gram, shared=same_rows and _worth_sharing(features, *tasks.levels.shape)
    )
    if may_try and tasks.levels.size == 1 and rows <= features <= WHOLE:
        solve = _try_gradients
    if same_rows and is_traced(tasks) and _worth_sharing(features, LARGEST_SHARED, tasks.levels.shape[1]):
        solve = _sharing(solve)
    return solve(design, tasks, start)


def solve_dense_path(design: Design, tasks: Task, start: Array | None, sparse: bool) -> Record:
    """The same for larger supports. Only a `sparse` penalty gains from a working set."""
    # Newton steps take no account of how a row's classes move together, and crawl if they nearly separate.
    if design.shape[1] <= WHOLE and not isinstance(design, ByClass):
        return solve_path(design, tasks, start)
    return solve_without_gram(design, tasks, start, sparse)


def _worth_sharing(features: int, problems: int, points: int) -> bool:
    """Past `WHOLE` features, it takes many problems to repay a Gram matrix that is mostly unused."""
    if features <= WHOLE:
        return problems > 1
    return points == 1 and features <= min(LARGEST_SHARED, 8 * problems)


def _try_gradients(design: Design, tasks: Task, start: Array | None) -> Record:
    limits = tasks.limits._replace(max_steps=jnp.minimum(tasks.limits.max_steps, TRIAL_STEPS))
    record = solve_without_gram(design, dataclasses.replace(tasks, limits=limits), start, sparse=False)
    failed = jnp.any(record.status == Status.MAX_STEPS)
    return lax.cond(failed, lambda: solve_with_gram(design, tasks, start), lambda: record)


def _sharing(solve: Solve) -> Solve:
    """`solve`, except that the lanes of a `vmap` over y alone share their Gram matrix."""
    wrapped = jax.custom_batching.custom_vmap(lambda *arguments: solve(*arguments))

    @wrapped.def_vmap
    def rule(size: int, batched: list[Any], *arguments: Any) -> tuple[Record, Record]:
        def merge(is_batched: bool, field: Array) -> Array:
            return lax.collapse(field if is_batched else lax.broadcast(field, (size,)), 0, 2)

        problem, over_designs = batched[1].problem, any(jax.tree.leaves(batched[0]))
        if not (over_designs or problem.root_weight or problem.basis or problem.scale):
            merged, starts = jax.tree.map(merge, tuple(batched[1:]), arguments[1:])
            record = solve_path(arguments[0], merged, starts, same_rows=True)
            record = jax.tree.map(lambda field: field.reshape(size, -1, *field.shape[1:]), record)
        else:
            record = jax.vmap(solve, jax.tree.map(lambda b: 0 if b else None, batched))(*arguments)
        return record, jax.tree.map(lambda _: True, record)

    return wrapped
