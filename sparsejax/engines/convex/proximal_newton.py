"""A loss that is not quadratic: proximal Newton steps on a working set.

A Hessian for each lane would cost a Gram matrix for each. Neighbouring penalties have similar ones, so the
lanes share one, built from the largest weight that any busy one gives each row. Each lane scales it by a
multiple of its own, which rises when a step fails. Momentum makes up for much of what that Hessian misses.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize
from sparsejax.engines.convex.stopping import squared_gap
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Window
from sparsejax.engines.convex.working_set import shifted_inverse
from sparsejax.losses.datafit import shift_of

NEWTON_STEPS, MOST_INNER_STEPS = 10, 100
LONGEST_SHIFT = 8.0  # Of any row's linear predictor, in one step.


class _Move(NamedTuple):
    coef: Array
    intercepts: Array
    linear: Array


class _Newton(NamedTuple):
    coef: Array  # (K, W)
    dual: Array
    intercepts: Array
    linear: Array  # (W, N)
    damping: Array
    steps: Array
    last: _Move
    age: Array  # Steps since the momentum was last dropped.
    unfinished: Array


def newton_steps(
    task: Task, members: Array, columns: Array, window: Window, start: Iterate, target: Array, method: str
) -> tuple[Iterate, Array, Array]:
    """One round. Returns the lanes, their intercepts, and how many steps the inner solver took."""
    problem, datafit, alpha = task.problem, task.datafit, window.alpha
    assert window.fitted is not None
    penalty, shares = task.penalty.restrict(members), problem.root_weight**2
    linear = datafit.linear(problem, window.fitted, window.intercepts.T)

    busy = window.position < len(task.alphas)
    weight = jnp.max(busy[:, None] * datafit.step_curvature(linear), axis=0)
    weight = jnp.sqrt(divide(weight, jnp.sum(shares * weight)) + 1e-2)
    columns = datafit.loss.contrasts(datafit.y, columns, weight**2)
    basis, mixing = orthonormalize(weight * problem.basis)
    loadings = inner(weight * columns, basis)
    weighted = weight * columns - matmul(loadings, basis)
    gram = inner(weighted, weighted)
    inverse = shifted_inverse(gram) if method == "admm" else None
    # Where rows are many, a Newton step costs far more than solving its quadratic well.
    inner_steps = max(1, min(columns.shape[1] // len(columns), MOST_INNER_STEPS))

    def newton_step(state: _Newton) -> _Newton:
        coef, dual, intercepts, linear, damping, steps, last, age, _ = state
        momentum = age / (age + 3)
        drift = _Move(momentum * last.coef, momentum * last.intercepts, momentum[:, None] * last.linear)
        ahead = linear + drift.linear
        curvature = datafit.step_curvature(ahead)
        ratio = divide(inner(curvature**2, shares), inner(curvature * weight**2, shares))
        multiple = damping * (ratio + 1e-10)
        response = datafit.residual(problem, ahead) / weight / multiple[:, None]
        model = Iterate(coef + drift.coef, inner(weighted, response), dual / multiple, jnp.ones_like(alpha))
        quadratic = Quadratic(gram, inverse, penalty.near(model.coef, alpha), alpha / multiple)
        solved, taken = minimize(quadratic, model, target / multiple, inner_steps, method)
        # The gap before this step, as if the loss were squared error. The check finds the true one.
        gap = squared_gap(penalty, alpha, model.coef, multiple * model.correlation, window.certificate.loss)

        move, further = solved.coef - coef, solved.coef - model.coef
        in_basis = inner(basis, response) - matmul(loadings.T, further)
        intercept_move = drift.intercepts + matmul(mixing.T, in_basis)
        shift = shift_of(problem, matmul(move.T, columns), intercept_move.T)
        # The model of an exponential holds only nearby.
        share = LONGEST_SHIFT / jnp.max(jnp.abs(shift), axis=1, initial=LONGEST_SHIFT)
        move, intercept_move, shift = share * move, share * intercept_move, share[:, None] * shift
        rounding = 4 * epsilon(linear) * window.certificate.loss
        increase = datafit.increase(problem, linear, problem.root_weight * shift)
        fell = increase + penalty.increase(coef, move, alpha) <= rounding
        # Coordinate descent has momentum of its own, and with both it stalls short of a tight gap.
        onward = fell & (jnp.sum(further * move, axis=0) > 0) & (inverse is not None)
        made = (jnp.where(jnp.isfinite(part), part, 0) for part in (move, intercept_move, shift))
        return _Newton(
            coef=jnp.where(fell, jnp.where(share < 1, coef + move, solved.coef), coef),
            dual=solved.dual * multiple,
            intercepts=jnp.where(fell, intercepts + intercept_move, intercepts),
            linear=jnp.where(fell[:, None], linear + shift, linear),
            damping=jnp.where(fell, jnp.maximum(1, 0.8 * damping), jnp.where(age > 0, 1.5, 3) * damping),
            steps=steps + taken,
            last=_Move(*made),
            age=onward * (age + 1),
            unfinished=jnp.any(~(gap <= 2 * target)),
        )

    still = _Move(*map(jnp.zeros_like, (start.coef, window.intercepts, linear)))
    ones = jnp.ones_like(alpha)
    where = start.coef, start.dual, window.intercepts, linear
    state = _Newton(*where, ones, jnp.int32(0), still, 0 * ones, jnp.bool_(True))
    state = block(newton_step, state, NEWTON_STEPS, lambda state: state.unfinished)
    coef, dual, intercepts, linear, _, steps, *_ = state
    intercepts += jax.vmap(datafit.intercept_move, (None, 0))(problem, linear).T
    return start._replace(coef=coef, dual=dual), intercepts, steps
