"""How far a point is from its minimum, and whether that is near enough.

The measure is the duality gap, or what `Penalty.duality` offers in its place. It must be at most `tol` × the
empty model's objective. That is too lax where the empty model is very poor, as with large counts or one huge
effect. So it must also be at most `tol` × `slack` times the point's own objective.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.linalg import divide, epsilon, inner, matmul, root
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.convex.task import Task
from sparsejax.losses.datafit import shift_of
from sparsejax.penalties.base import Penalty, total

MARGIN = 0.85  # Points finish this far inside `tol`, so that a gap recomputed in float64 still meets it.
# The `slack` of a path function and of a fold. For a point that an estimator may return it is 1.
SLACK = 30.0
# These gaps are shares of the empty model's objective. The test on a point's own objective asks for no less
# than the first, and a derivative needs the second.
RESOLUTION = {"float32": 3e-6, "float64": 1e-13}
GAP_FOR_DERIVATIVES = {"float32": 3e-6, "float64": 1e-10}
PATIENCE = 500  # Steps, after which a point gives up on a gap that rounding may have put out of reach.


class Certificate(NamedTuple):
    """The duality gaps of W lanes, and what else is found in the same pass over X."""

    gradient: Array  # (D, *outputs, W) minus the gradient of the loss.
    loss: Array
    objective: Array
    gap: Array
    rounding: Array  # An estimate of the rounding error in `gap`.
    intercept_step: Any = None  # (1 + kept, *outputs, W) Newton's, for a likelihood.
    # (1 + kept, D, W) how fast the best intercepts fall as each coefficient rises, if the pass gives that.
    intercept_slopes: Any = None


def certify(
    design: Design, task: Task, alpha: Array, coef: Array, fitted: Array, intercepts: Array
) -> Certificate:
    problem, datafit = task.problem, task.datafit
    if datafit.quadratic:
        residual = problem.project(problem.target - fitted)
        gradient = problem.correlate(design, residual).T
        return _least_squares(task.penalty, alpha, coef, gradient, jnp.sum(residual**2, axis=1) / 2)

    linear = datafit.linear(problem, fitted, intercepts.T)
    # A dual point must be orthogonal to the unpenalised columns. A linearised Newton step makes it so.
    step = jax.vmap(datafit.intercept_step, (None, 0))(problem, linear)
    residual = datafit.residual(problem, linear)
    if datafit.has_intercepts(problem):
        residual -= datafit.response(problem, linear, shift_of(problem, 0.0, step))
    gradient, loss = problem.correlate(design, problem.project(residual)).T, datafit.value(problem, linear)
    scale, share = task.penalty.duality(coef, gradient, alpha)
    # The linear predictor is rounded, and the curvature passes that on to the gradient.
    error = epsilon(coef) * root(total(((problem.root_weight * datafit.curvature(linear) * linear) ** 2).T))
    rounding, penalty = error * total(jnp.abs(coef)), task.penalty.value(coef, alpha)
    if datafit.has_straight_parts:
        # Where a loss is linear, the gap grows in proportion to 1 − scale. At a small α, rounding alone would
        # keep that too large, so allow for it.
        scale = jnp.minimum(scale + divide(rounding, penalty), 1)
    gap = share + datafit.dual(problem, linear, residual, jnp.expand_dims(scale, range(1, linear.ndim)))
    return Certificate(gradient, loss, loss + penalty, gap, rounding, step.T)


def certify_at_kink(design: Design, task: Task, alpha: Array, answer: Any) -> Certificate:
    """For the quantile loss, from the `answer`'s own dual point.

    Scaling that point until it is feasible would cost the whole loss times its error over α, which no number
    of steps makes small when α is. So its error is charged for the distance to the solution instead. That is
    taken to be at most the size of the coefficients, plus one unit.
    """
    problem, datafit, coef = task.problem, task.datafit, answer.coef
    linear = datafit.linear(problem, answer.fitted, answer.intercepts.T)
    residual = datafit.residual(problem, linear) if answer.residual is None else answer.residual
    gradient, loss = problem.correlate(design, problem.project(residual)).T, datafit.value(problem, linear)
    error = jnp.abs(task.penalty.prox(coef + gradient, alpha, 1.0) - coef).max(axis=0)
    size, imbalance = total(jnp.abs(coef)) + 1, total(jnp.abs(inner(problem.basis, residual)))
    gap = datafit.slack(problem, linear, residual) + error * size + imbalance
    rounding = epsilon(coef) * (size * (1 + jnp.abs(coef).max(axis=0)) + total(jnp.abs(answer.intercepts)))
    objective = loss + task.penalty.value(coef, alpha)
    return Certificate(gradient, loss, objective, gap, rounding, 0 * answer.intercepts)


def certify_by_gram(design: Design, task: Task, alpha: Array, coef: Array, gram: Array) -> Certificate:
    """For least squares with the whole Gram matrix, which spares the lanes their pass over X."""
    covariance = task.problem.correlate(design, task.problem.target)[:, None]
    gradient = covariance - matmul(gram[: len(coef), : len(coef)], coef)
    loss = (jnp.sum(task.problem.target**2) - total(coef * (covariance + gradient))) / 2
    return _least_squares(task.penalty, alpha, coef, gradient, loss)


def squared_gap(penalty: Penalty, alpha: Array, coef: Array, gradient: Array, loss: Array) -> Array:
    """The duality gap of half the RSS plus the penalty, in a form that is free of cancellation."""
    scale, share = penalty.duality(coef, gradient, alpha)
    return (1 - scale) ** 2 * jnp.maximum(loss, 0) + share


def goal(task: Task, objective: Array, steps: Array) -> Array:
    """The gap at which a point that has taken `steps` may stop, as a share of the empty model's objective.

    A derivative needs a smaller one, since at the default `tol` a feature or two may be wrongly in or out.
    """
    limits, name = task.limits, objective.dtype.name
    patient = steps < jnp.minimum(PATIENCE, limits.max_steps)
    own = jnp.maximum(limits.tol * limits.slack * objective / task.null_loss, RESOLUTION[name])
    own = jnp.where(patient | (name == "float64"), own, 1)
    own = jnp.where(patient & limits.differentiated, jnp.minimum(own, GAP_FOR_DERIVATIVES[name]), own)
    return jnp.minimum(limits.tol, own).astype(objective.dtype)


def verdict(task: Task, objective: Array, gap: Array, rounding: Array, steps: Array) -> Array:
    """The status of points that have taken `steps`."""
    limits, spent = task.limits, steps >= task.limits.max_steps
    status = jnp.where(spent, Status.MAX_STEPS, RUNNING)
    # More steps cannot help a point whose gap is mostly rounding error. Only for least squares is the
    # estimate of that error reliable from the start.
    hopeless = rounding > MARGIN * limits.tol * task.null_loss
    hopeless &= task.datafit.quadratic | (steps > PATIENCE)
    status = jnp.where((hopeless | spent) & (gap <= 5 * rounding), Status.ILL_CONDITIONED, status)
    status = jnp.where(jnp.isnan(gap) & (steps > PATIENCE), Status.ILL_CONDITIONED, status)  # An overflow.
    met = jnp.where(_lacks_digits(task, objective, gap), Status.ILL_CONDITIONED, Status.CONVERGED)
    near_enough = gap <= MARGIN * goal(task, objective, steps) * task.null_loss
    return jnp.where(near_enough, met, status).astype(jnp.int32)


def separates(task: Task, alpha: Array, coef: Array, loss: Array) -> Array:
    """Whether a fit has no finite minimum: it classifies every row correctly, and the penalty is flat."""
    # One row on the wrong side would cost log 2 by itself.
    lightest = jnp.min(jnp.where(task.problem.root_weight > 0, task.problem.root_weight**2, 1))
    return task.penalty.is_flat_at(coef, alpha) & (loss < jnp.log(2) * lightest)


def _lacks_digits(task: Task, objective: Array, gap: Array) -> Array:
    """Whether a float32 gap is still large beside the point's own objective. Float64 always passes."""
    allowed = 10 * jnp.maximum(task.limits.tol, 1e-4) * task.limits.slack
    return (gap.dtype == jnp.float32) & (divide(gap, objective) > allowed)


def _least_squares(penalty: Penalty, alpha: Array, coef: Array, gradient: Array, loss: Array) -> Certificate:
    # The target and the columns have unit length, so only columns that cancel make `coef` longer than 1. The
    # gradient's error grows with that length, and the gap's is ‖coef‖₁ times the gradient's. That is added
    # to the gap, or a favourable rounding error could pass for convergence.
    rounding = 2 * epsilon(coef) * jnp.maximum(jnp.sqrt(total(coef**2)) - 1, 0) * total(jnp.abs(coef))
    gap = squared_gap(penalty, alpha, coef, gradient, loss) + rounding
    return Certificate(gradient, loss, jnp.maximum(loss, 0) + penalty.value(coef, alpha), gap, rounding)
