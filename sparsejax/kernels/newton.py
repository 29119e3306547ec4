"""Newton's method on a support, where the penalty is smooth. Everything here is one lane.

With Z the columns, h the loss's Hessian in the linear predictor and g minus the objective's gradient, a step
solves

    (Zᵀ h Z + ∇²penalty) d = g

for the coefficients that are free, and takes the multiple of d that lowers the objective most. Unlike a
first-order method, it is not slowed when h weighs the rows very unevenly.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.krylov import solve_symmetric
from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, inner, matmul, root
from sparsejax.core.problem import Problem
from sparsejax.losses.datafit import Datafit, shift_of
from sparsejax.penalties.base import Penalty

LENGTHS = (1, 1 / 2, 1 / 8, 1 / 64, 1 / 1024)  # The multiples of d that the line search tries.
DAMPING = 1e-3  # Where a loss is linear, h would be singular. It gets this share of `step_curvature` there.
MOST_SOLVES = 6  # In one step. Each fixes at 0 the coefficients whose sign the one before would change.


class Objective(NamedTuple):
    """The unknowns (*outputs, K + 1 + kept) are K coefficients, and then the intercepts."""

    problem: Problem
    datafit: Datafit
    penalty: Penalty  # Of the K features.
    alpha: Array
    columns: Array  # (K + 1 + kept, N) the features', and then `problem.basis`.
    gram: Array | None  # Of the columns, for least squares.

    def of_coef(self, function: str, *unknowns: Array, intercepts: float = 0, **more: float) -> Array:
        """Call that method of the penalty. A result for each coefficient is padded with `intercepts`."""
        count = len(self.problem.basis)
        of_features = (z[..., :-count].T[..., None] for z in unknowns)
        value = getattr(self.penalty, function)(*of_features, self.alpha, **more)
        if function in ("value", "increase"):
            return value.sum()
        value = jnp.broadcast_to(value[..., 0].T, unknowns[0][..., :-count].shape)
        return jnp.pad(value, [(0, 0)] * (value.ndim - 1) + [(0, count)], constant_values=intercepts)

    def proximal(self, unknowns: Array, step: float | Array) -> Array:
        is_intercept = jnp.arange(len(self.columns))[::-1] < len(self.problem.basis)
        return jnp.where(is_intercept, unknowns, self.of_coef("prox", unknowns, step=step))  # type: ignore[arg-type]


class State(NamedTuple):
    unknowns: Array
    fall: Array  # How far the last step lowered the objective.


def init(unknowns: Array) -> State:
    return State(unknowns, jnp.array(jnp.inf, unknowns.dtype))


def step(objective: Objective, state: State, max_steps: Array | int, selects: bool) -> State:
    """One Newton step. If it `selects`, the worst violators may enter, and coefficients may stop at 0."""
    problem, datafit, _, _, columns, gram = objective
    unknowns, rounding = state.unknowns, epsilon(state.unknowns)
    linear = datafit.linear(problem, matmul(unknowns, columns))
    gradient = inner(datafit.residual(problem, linear), columns)
    damping: Array | float = 0.0
    if not datafit.quadratic:
        damping = DAMPING * (datafit.step_curvature(linear) - datafit.curvature(linear))
    curvature = inner(datafit.curvature(linear) + damping, columns**2)
    if selects:
        violation = objective.of_coef("violation", unknowns, gradient) * (unknowns == 0)
        short = rounding**0.5 / curvature.max()
        unknowns += (violation > (1 + violation.max()) / 2) * objective.proximal(short * gradient, short)

    slope, penalty_hessian = jax.linearize(jax.grad(lambda z: objective.of_coef("value", z)), unknowns)
    free = objective.of_coef("scaling", unknowns, intercepts=not datafit.quadratic) > 0
    scaling = free * divide(1.0, root(curvature + jnp.abs(penalty_hessian(jnp.ones_like(unknowns)))))

    def hessian(move: Array) -> Array:
        if gram is not None:
            return matmul(move, gram) + penalty_hessian(move)
        shift = shift_of(problem, matmul(move, columns))
        response = datafit.response(problem, linear, shift) + problem.root_weight * damping * shift
        return inner(response, columns) + penalty_hessian(move)

    def direction(dropped: Array) -> Array:
        """The Newton direction, constrained to take the `dropped` coefficients to 0."""
        own, forced = scaling * ~dropped, -unknowns * dropped
        target = own * (gradient - slope - hessian(forced) if selects else gradient - slope)
        tolerance = divide(max(1e-12, 16 * rounding), jnp.abs(target).max())
        tolerance = tolerance if gram is not None else jnp.maximum(tolerance, 1e-4)
        solution, _ = solve_symmetric(lambda z: own * hessian(own * z), target, max_steps, tolerance)
        return forced + own * solution

    if selects:
        kinked = objective.of_coef("scaling", 0 * unknowns, intercepts=1) == 0

        def drop(search: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
            dropped, first, _, _ = search
            move = direction(dropped)
            crossed = kinked & (unknowns * (unknowns + move) < 0)
            return dropped | crossed, jnp.where(dropped.any(), first, move), move, crossed.any()

        search = jnp.zeros_like(free), unknowns, unknowns, jnp.bool_(True)
        _, first, last, _ = block(drop, search, MOST_SOLVES, lambda search: search[3])
        to_zero = jnp.where(kinked & (unknowns * first < 0), divide(-unknowns, first), jnp.inf)
        blocked = jnp.where(to_zero == to_zero.min(initial=1), -unknowns, to_zero.min(initial=1) * first)
        moves = jnp.stack([blocked, *(length * move for move in (first, last) for length in LENGTHS)])
    else:
        lengths = jnp.array(LENGTHS if gram is None else [1], unknowns.dtype)
        moves = jnp.multiply.outer(lengths, direction(jnp.zeros_like(free)))

    def outcome(move: Array) -> State:
        new = objective.proximal(unknowns + move, 0.0)
        move = new - state.unknowns
        increase = datafit.increase(problem, linear, matmul(move, columns))
        increase += objective.of_coef("increase", state.unknowns, move)
        return State(new, -jnp.nan_to_num(increase, nan=jnp.inf))

    tried = jax.vmap(outcome)(moves)
    best = jnp.argmax(tried.fall)
    return State(jnp.where(tried.fall[best] > 0, tried.unknowns[best], state.unknowns), tried.fall[best])
