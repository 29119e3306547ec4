"""A loss on one problem: the term of the objective that fits the data.

Below, `fitted` is the plain problem's X @ coef. Least squares has its intercept and kept columns projected
out. Any other loss fits them as `intercepts`, which are coefficients on `problem.basis`.
"""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, inner, matmul, norm, orthonormalize, root
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem
from sparsejax.core.pytree import Pytree

INTERCEPT_STEPS = 40
# Separable classes have no finite fit, so where no penalty holds them, log-odds per standard deviation have
# a normal prior this wide.
EFFECT_SCALE = 5.0


class LeastSquares(Pytree):
    """Half the RSS. Its linear predictor is `fitted` itself, and its intercepts stay 0."""

    quadratic = True
    can_separate = False
    has_straight_parts = False
    has_kink = False
    stiffness = None

    def linear(self, problem: Problem, fitted: Any, intercepts: Any = None) -> Array:
        return fitted

    def value(self, problem: Problem, linear: Array) -> Array:
        return jnp.sum((problem.target - linear) ** 2, axis=-1) / 2

    def increase(self, problem: Problem, linear: Array, moved: Array) -> Array:
        return jnp.sum(moved * (moved / 2 + linear - problem.target), axis=-1)

    def residual(self, problem: Problem, linear: Array) -> Array:
        return problem.target - linear

    def curvature(self, linear: Array) -> Array:
        return jnp.ones_like(linear)

    def null_curvature(self, problem: Problem) -> Array:
        return jnp.ones_like(problem.samples)

    def null(self, problem: Problem) -> tuple[Array, Array]:
        return jnp.zeros_like(problem.target_loadings), jnp.full_like(problem.samples, 0.5)

    def null_residual(self, problem: Problem, intercepts: Array) -> Array:
        return problem.target

    def with_intercepts(self, problem: Problem, intercepts: Array) -> Problem:
        return problem


class Likelihood(Pytree):
    """The weighted mean of any other loss. Its linear predictor is `fitted` with the weights undone."""

    quadratic = False

    loss: Loss
    y: Any  # As the loss binds it.
    offset: Array | None
    unit: Array | None = None  # What an additive loss's linear predictor is measured in.
    stiffness: Any = None  # What the loss is divided by, beside the square of that. The penalty must be too.

    @classmethod
    def of(cls, loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Self, Array]:
        """Also whether the problem is valid with this outcome. Rows of weight 0 may hold anything."""
        outcome, valid = usable_outcome(loss, problem, outcome)
        if loss.degree is not None:  # Fit y over its mean, so that no step or tolerance depends on its unit.
            mean = lax.stop_gradient(inner(outcome.y, problem.root_weight**2))
            mean = jnp.where(mean > 0, mean, 1)
            y = loss.bind(outcome._replace(y=outcome.y / mean), problem.root_weight**2)
            offset = (jnp.zeros_like(y) if outcome.offset is None else outcome.offset) - jnp.log(mean)
            return cls(loss, y, offset, stiffness=mean**loss.degree), valid
        y = loss.bind(outcome, problem.root_weight**2)
        if not loss.additive:
            return cls(loss, y, outcome.offset), valid
        typical = problem.project(problem.root_weight * loss.typical(y, outcome))
        unit = lax.stop_gradient(norm(typical.ravel()))
        return cls(loss, y, None, jnp.where(unit > 0, unit, 1)), valid

    @property
    def can_separate(self) -> bool:
        return self.loss.can_separate

    @property
    def has_straight_parts(self) -> bool:
        return self.loss.has_straight_parts

    @property
    def has_kink(self) -> bool:
        return self.loss.has_kink

    def linear(self, problem: Problem, fitted: Any, intercepts: Any = None) -> Array:
        linear = shift_of(problem, fitted, intercepts)
        return linear if self.offset is None else linear + self.offset

    def value(self, problem: Problem, linear: Array) -> Array:
        return inner(self._terms(linear), problem.root_weight**2)

    def increase(self, problem: Problem, linear: Array, moved: Array) -> Array:
        """How far `value` rises when `fitted` changes by `moved`. Summing last keeps the digits."""
        terms = self.loss.increase(self.y, self._unit * linear, self._unit * shift_of(problem, moved))
        return inner(terms / self._unit**2, problem.root_weight**2)

    def residual(self, problem: Problem, linear: Array) -> Array:
        """Minus the gradient, weighted as the plain problem's residual is."""
        return -problem.root_weight * self.loss.gradient(self.y, self._unit * linear) / self._unit

    def curvature(self, linear: Array) -> Array:
        return self.loss.curvature(self.y, self._unit * linear)

    def step_curvature(self, linear: Array) -> Array:
        return self.loss.step_curvature(self.y, self._unit * linear)

    def null_curvature(self, problem: Problem) -> Array:
        """Its mean over the rows, at the model that has only an intercept. An additive loss's counts as 1."""
        if self.loss.additive:
            return jnp.ones_like(problem.samples)
        shares, stiffness = problem.root_weight**2, 1 if self.stiffness is None else self.stiffness
        return stiffness * inner(self.curvature(self.loss.null(self.y, shares)), shares).mean()

    def response(self, problem: Problem, linear: Array, shift: Array) -> Array:
        """How far the residual falls, to first order, when the linear predictor moves by `shift`."""
        if self.loss.separable:
            return problem.root_weight * self.curvature(linear) * shift
        return -jax.jvp(functools.partial(self.residual, problem), [linear], [shift])[1]

    def dual(self, problem: Problem, linear: Array, residual: Array, scale: Array) -> Array:
        """The loss's share of the duality gap at `scale` × `residual`."""
        if self.loss.has_straight_parts:  # No step in the intercepts need have made it orthogonal to them.
            residual = problem.project(residual)
        residual = self._unit * divide(residual, problem.root_weight)
        gaps = self.loss.dual(self.y, self._unit * linear, residual, scale)
        return inner(gaps, problem.root_weight**2) / self._unit**2

    def null(self, problem: Problem) -> tuple[Array, Array]:
        """The intercepts of the empty model, and its loss."""
        intercepts = self.null_intercepts(problem)
        # With one class, or kept columns that separate the classes, there is nothing left to explain.
        return intercepts, jnp.maximum(self.value(problem, self.linear(problem, 0.0, intercepts)), 1e-4)

    def null_intercepts(self, problem: Problem) -> Array:
        return self.best_intercepts(problem, 0.0)

    def null_residual(self, problem: Problem, intercepts: Array) -> Array:
        residual = problem.project(self.residual(problem, self.linear(problem, 0.0, intercepts)))
        if not self.loss.separable or self.loss.has_outputs:
            return residual
        is_level = self.offset is None or jnp.ptp(self.offset) == 0
        return jnp.where(is_level & jnp.all(problem.target == 0), 0, residual)

    def with_intercepts(self, problem: Problem, intercepts: Array) -> Problem:
        """The problem whose `restore` gives the unpenalised coefficients of these `intercepts`."""
        loadings = self._unit * self.loss.identified(intercepts)
        return problem._replace(target_loadings=loadings, target_origin=jnp.zeros_like(problem.samples))

    def has_intercepts(self, problem: Problem) -> bool:
        """False if the loss ignores a common shift, and no column is kept."""
        return self.loss.has_intercept or len(problem.basis) > 1

    def first_intercepts(self, problem: Problem) -> Array:
        """Roughly those of a model that has only an intercept."""
        linear = self.loss.null(self.y, problem.root_weight**2) / self._unit
        offset = 0 if self.offset is None else self.offset
        return inner(problem.root_weight * (linear - offset), problem.basis)

    def best_intercepts(self, problem: Problem, fitted: Array | float) -> Array:
        """The intercepts that suit one fit. Only the last Newton step is differentiated, which is exact."""
        datafit, frozen, held = lax.stop_gradient((self, problem, fitted))
        start = datafit.first_intercepts(frozen)
        intercepts = datafit.improved_intercepts(frozen, held, start, epsilon(start) ** (1 / 3))
        return intercepts + self.intercept_move(problem, self.linear(problem, fitted, intercepts))

    def improved_intercepts(self, problem: Problem, fitted: Any, start: Array, tolerance: float) -> Array:
        """By Newton's steps until one is below `tolerance`. The error is then about the square of that."""

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            move = self.intercept_move(problem, self.linear(problem, fitted, state[0]))
            return state[0] + move, jnp.max(jnp.abs(move)) > tolerance

        return block(step, (start, jnp.bool_(True)), INTERCEPT_STEPS, lambda state: state[1])[0]

    def intercept_hessian(self, problem: Problem, linear: Array) -> Array:
        """A square matrix, over the intercepts of all outputs."""
        shape = (*linear.shape[:-1], len(problem.basis))
        count = linear.size // linear.shape[-1] * len(problem.basis)
        shifts = shift_of(problem, 0.0, jnp.eye(count, dtype=linear.dtype).reshape(count, *shape))
        responses = jax.vmap(functools.partial(self.response, problem, linear))(shifts)
        return inner(responses, problem.basis).reshape(count, count)

    def intercept_step(self, problem: Problem, linear: Array) -> Array:
        """Newton's step in the intercepts, cut short so that no linear predictor moves by more than 1."""
        if not self.has_intercepts(problem):
            return jnp.zeros_like(linear[..., :1])
        gradient, curvature = inner(self.residual(problem, linear), problem.basis), self.curvature(linear)
        if self.loss.separable:
            step = weighted_step(problem, gradient, curvature)
        else:
            # Such a loss may ignore a common shift, and then its Hessian is singular.
            ridge = epsilon(linear) ** (2 / 3) * inner(curvature, problem.basis**2) + epsilon(linear) ** 2
            hessian = self.intercept_hessian(problem, linear) + jnp.diag(ridge.ravel())
            step = jnp.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape)
        return step / jnp.max(jnp.abs(shift_of(problem, 0.0, step)), initial=1)

    def intercept_move(self, problem: Problem, linear: Array) -> Array:
        """That step, unless straight parts mislead it and one by `step_curvature` gains more."""
        newton = self.intercept_step(problem, linear)
        if not self.loss.has_straight_parts:
            return newton
        gradient = inner(self.residual(problem, linear), problem.basis)
        safe = weighted_step(problem, gradient, self.step_curvature(linear))
        rises = self.increase(problem, linear, matmul(jnp.stack([newton, safe]), problem.basis))
        return jnp.where(rises[0] <= rises[1] + epsilon(linear) * self.value(problem, linear), newton, safe)

    @property
    def _unit(self) -> Array | float:
        return 1.0 if self.unit is None else self.unit

    def _terms(self, linear: Array) -> Array:
        return self.loss.value(self.y, self._unit * linear) / self._unit**2


Datafit = Any  # Either of the two, or a `MeasuredLikelihood`.


def usable_outcome(loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Outcome, Array]:
    """The outcome with harmless values in the rows of weight 0, and whether the problem is valid with it."""
    counts, admitted = problem.root_weight > 0, loss.admits(outcome.y)
    if outcome.offset is not None:
        admitted &= jnp.isfinite(outcome.offset)
    if outcome.event is not None:
        admitted &= (outcome.event == 0) | (outcome.event == 1)
    valid = problem.valid & jnp.all(admitted | ~counts)

    def fill(field: Array) -> Array:
        # 0 may be outside the domain of a user's loss, and a row that counts is not.
        harmless = 0 if loss.is_built_in else field[..., jnp.argmax(problem.root_weight), None]
        return jnp.where(valid & counts, field, harmless)

    return jax.tree.map(fill, outcome), valid


def weighted_step(problem: Problem, gradient: Array, curvature: Array) -> Array:
    """Newton's step in the intercepts, for a Hessian that is diagonal in the rows and the outputs."""
    if gradient.ndim > 1:
        return jax.vmap(weighted_step, (None, 0, 0))(problem, gradient, curvature)
    _, mixing = orthonormalize(root(curvature) * problem.basis)
    return matmul(matmul(mixing, gradient), mixing)


def shift_of(problem: Problem, fitted: Array | float, intercepts: Array | None = None) -> Array:
    """A likelihood's linear predictor without the offset."""
    total = fitted if intercepts is None else fitted + matmul(intercepts, problem.basis)
    return total * divide(1.0, problem.root_weight)
