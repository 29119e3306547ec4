"""The fused lasso's exact path for a small X, as a search over subsets of its jumps.

With no L1 term it is a lasso whose coefficients are the jumps, and whose columns are the sums of all later
ones in the chain. Between the knots where a jump opens or closes, the solution is linear in the penalty
(Osborne, Presnell and Turlach, 2000). Gradient steps crawl if neighbours are alike; this takes no notice.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import select, take
from sparsejax.core.linalg import divide, inner, matmul, root
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.task import Task
from sparsejax.engines.subsets.basis import Choice
from sparsejax.engines.subsets.search import Search, search_subsets

KNOTS_PER_SLOT = 20  # Ties could otherwise make it go round for ever.


class Knots(NamedTuple):
    """What the search remembers. It has K slots, and L points to pass."""

    level: Array  # That of the next knot.
    signs: Array  # (K,)
    members: Array  # (L, K) each point's solution, or for now the last knot's.
    coef: Array  # (L, K)


class Homotopy(NamedTuple):
    """A `search.Rule` for the penalty level × Σ price |coef|."""

    problem: Problem
    design: Design
    price: Array  # (D,)
    levels: Array  # (L,)
    start: Knots
    ridge: None = None

    def begin(self, rows: int) -> Knots:
        return self.start

    def choose(self, search: Search, made: Array, candidates: Array) -> tuple[Choice, Array, Knots]:
        subset, (level, signs, *points) = search.subset, search.memory
        # At a level λ, the residual is that of least squares plus λ × `lift`.
        lift = matmul(signs * self.price[subset.members], subset.dual)
        slope, side = inner(subset.dual, lift), jnp.sign(subset.correlation)
        room = self.price - side * self.problem.correlate(self.design, lift)
        opens = divide(jnp.abs(subset.correlation), jnp.where(subset.addable & (room > 0), room, 0))
        closes = jnp.where(signs * subset.coef < 0, divide(subset.coef, slope), 0)
        feature, slot = jnp.argmax(opens), jnp.argmax(closes)
        knot = jnp.minimum(level, jnp.maximum(opens[feature], closes[slot]))

        coef = subset.coef - jnp.maximum(self.levels, knot)[:, None] * slope
        points = select(self.levels < level, [jnp.broadcast_to(subset.members, coef.shape), coef], points)
        closing, going = closes[slot] > opens[feature], knot > self.levels.min()
        choice = Choice(going * jnp.where(closing, -1, 1), jnp.where(closing, slot, subset.vacancy), feature)
        signs = jnp.where(jnp.arange(len(signs)) == subset.vacancy, side[feature], signs)
        return choice, jnp.int32(0), Knots(knot, signs, *points)


def follow_path(design: Design, tasks: Task, alpha_max: Array) -> Array:
    """(P, L, D) a start for every point, which is its solution unless ties have misled the search."""
    with jax.enable_x64(True):  # Neighbouring sums differ in only their last few digits.
        return _join([_follow(design, tasks, alpha_max, problem) for problem in range(len(tasks.levels))])


@kernel()
def _join(paths: list[Array]) -> Array:
    return jnp.stack(paths)


@kernel(scatters=True)
def _follow(design: Design, tasks: Task, alpha_max: Array, index: int) -> Array:
    task = take(tasks, index)
    problem, (chain, lengths, weight), (rows, features) = task.problem, task.penalty, design.shape
    columns = problem.columns(design, chain.order) * (chain.present * lengths[chain.order])[:, None]
    # Jump j raises the chain from place j on. Raising all of it is free, and has been projected out.
    sums = jax.lax.cumsum(columns.astype(jnp.float64), reverse=True).at[0].set(0)
    scale, zeros = root(jnp.sum(sums**2, axis=1)), jnp.zeros((len(task.levels), min(rows, features)))
    plain = problem._replace(
        root_weight=jnp.ones(rows),
        target=problem.target.astype(jnp.float64),
        scale=scale,
        kept=problem.kept[:0],
        basis=jnp.zeros((0, rows)),
    )
    start = Knots(jnp.float64(jnp.inf), zeros[0], zeros.astype(jnp.int32), zeros)
    levels = jnp.where(task.skip, jnp.inf, task.levels.astype(jnp.float64))
    rule = Homotopy(plain, Dense(sums), divide(weight, scale), levels, start)
    search = search_subsets(rule.design, take(rule, None), zeros.shape[1], 1, KNOTS_PER_SLOT * zeros.shape[1])
    members, coef = take(search.memory[2:], 0)

    jumps = jnp.zeros((len(levels), features)).at[jnp.arange(len(levels))[:, None], members].add(coef)
    jumps *= divide(1.0, scale) * (task.levels < alpha_max[index])[:, None]  # Whatever rounding says.
    # Each run reads one sum, so that it is exactly flat.
    heads = jax.lax.cummax(jnp.where(jumps != 0, jnp.arange(features), 0), axis=1)
    values = jnp.take_along_axis(jnp.cumsum(jumps, axis=1), heads[:, chain.place], axis=1)
    values -= divide(inner(values, lengths**2), jnp.sum(lengths**2))[:, None]
    unit = divide(problem.target_scale, jnp.max(divide(problem.scale, lengths)))
    return (unit * values)[jnp.argsort(task.order)].astype(design.dtype)
