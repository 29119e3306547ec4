"""The fused lasso's exact path for a small X and no L1 term, from knot to knot.

Between the knots where a run splits or two merge, the solution is linear in the penalty (Hoefling, 2010).
Gradient steps crawl if neighbouring columns are alike, and this takes no notice. Each step solves afresh for
the runs' values: updating a basis of jumps would be cheaper, but loses all the digits of float32.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.lanes import block, select, take
from sparsejax.core.linalg import divide, inner, matmul
from sparsejax.engines.convex.task import Task

CAPACITIES = (48, 128, 256)  # Runs. A step's cost grows with the square of this.
KNOTS_PER_RUN = 20  # Ties could otherwise make it go round for ever.


class _State(NamedTuple):
    """Room for K runs, on the way past L points."""

    alpha: Array  # That of the last knot.
    edges: Array  # (K + 1,) where each run begins. Unused ones are at the end of the chain.
    signs: Array  # (K + 1,) of the jump there.
    point_edges: Array  # (L, K + 1) each point's solution, or for now the last knot's.
    point_values: Array  # (L, K)


def follow_path(design: Design, tasks: Task, alpha_max: Array) -> np.ndarray:
    """(P, L, D) every point's solution, up to where the runs are too many or rounding misleads it."""
    return np.stack([wait(_follow(design, tasks, alpha_max, index)) for index in range(len(alpha_max))])


@kernel()
def _follow(design: Design, tasks: Task, alpha_max: Array, index: int) -> Array:
    task = take(tasks, index)
    problem = task.problem
    chain, lengths, weight = task.penalty.chain, task.penalty.lengths, task.penalty.weight
    columns = problem.columns(design, chain.order) * (chain.present * lengths[chain.order])[:, None]
    sums = jnp.pad(jnp.cumsum(columns, axis=0), ((1, 0), (0, 0)))
    alphas, top = jnp.where(task.skip, jnp.inf, weight * task.alphas), weight * alpha_max[index]

    edges, zeros = jnp.stack([0, chain.length]), jnp.zeros((len(alphas), 2), design.dtype)
    state = _State(top, edges, zeros[0], jnp.tile(edges, (len(alphas), 1)), zeros[:, 1:])
    for runs in sorted({min(runs, design.shape[0], design.shape[1] + 1) for runs in CAPACITIES}):
        extra = (0, runs + 1 - len(state.edges))
        wider = (jnp.pad(field, [(0, 0)] * (field.ndim - 1) + [extra], "edge") for field in state[1:])
        state = block(
            functools.partial(_step, sums, problem.target, alphas),
            _State(state.alpha, *wider),
            jnp.minimum(KNOTS_PER_RUN * runs, task.limits.max_steps),
            lambda state: (state.alpha > alphas.min()) & (state.edges[-2] == state.edges[-1]),
        )
    run = jax.vmap(lambda edges: jnp.searchsorted(edges[1:-1], chain.place, "right"))(state.point_edges)
    unit = divide(problem.target_scale, jnp.max(divide(problem.scale, lengths)))
    return unit * jnp.take_along_axis(state.point_values, run, axis=1)[jnp.argsort(task.order)]


def _step(sums: Array, target: Array, alphas: Array, state: _State) -> _State:
    """On to the next knot. Row j of `sums` (D + 1, N) adds up the columns before place j."""
    alpha, edges, signs, *points = state
    (values, slope), residuals = _solve_runs(sums, target, alpha, edges, signs)
    # A run splits where the pull to jump reaches ±alpha, and two merge where their jump reaches 0.
    pull, drift = (-inner(sums, residual) for residual in residuals)
    side = jnp.sign(pull - alpha * drift)
    within = (jnp.arange(len(sums)) < edges[-1]).at[edges].set(False, mode="promise_in_bounds")
    splits = _time_to_close(alpha - side * pull, within * (1 - side * drift))
    merges = _time_to_close(signs[1:-1] * jnp.diff(values), signs[1:-1] * jnp.diff(slope))
    place, edge = jnp.argmin(splits), 1 + jnp.argmin(merges)
    split, merge = splits[place], merges[edge - 1]
    knot = alpha - jnp.minimum(split, merge).clip(0, alpha)

    values += (jnp.clip(alphas, knot, alpha) - alpha)[:, None] * slope
    solved = jnp.isfinite(knot + values.sum())  # Runs that depend on each other end the search.
    points = select(solved & (alphas < alpha), [edges[None], values], points)
    slots, after = jnp.arange(len(edges)), jnp.sum(edges < place)
    source = jnp.where(merge < split, slots + (slots >= edge), slots - (slots > after))
    new = (merge >= split) & (slots == after)
    edges, signs = jnp.where(new, place, edges[source]), jnp.where(new, side[place], signs[source])
    return _State(jnp.where(solved, knot, 0), edges, signs, *points)


def _time_to_close(distance: Array, speed: Array) -> Array:
    return jnp.where(speed > 0, divide(distance, speed), jnp.inf)


def _solve_runs(sums: Array, target: Array, alpha: Array, edges: Array, signs: Array) -> tuple[Array, Array]:
    """The values (2, K) and the residual (2, N): at this alpha, and their slopes in it."""
    columns, widths = jnp.diff(sums[edges], axis=0), jnp.diff(edges).astype(sums.dtype)
    gram = inner(columns, columns)
    # A shift of all values is free, and has been projected out. This holds their mean at 0.
    anchor = widths * lax.rsqrt(widths.sum())
    gram += jnp.outer(anchor, anchor) + jnp.diag(widths == 0)
    factor = lax.linalg.cholesky(gram, symmetrize_input=False)
    targets, prices = jnp.stack([target, 0 * target]), jnp.stack([alpha * jnp.diff(signs), jnp.diff(signs)])
    values, residuals = jnp.zeros_like(prices), targets
    for _ in range(2):  # The second solve removes the rounding error of the first.
        values += cho_solve((factor, True), (inner(residuals, columns) + prices).T).T
        residuals = targets - matmul(values, columns)
    return values, residuals
