"""A user's loss on one problem. All that the engine needs is measured from its value and derivatives.

The engine's steps and tolerances suit an η whose residuals are about 1, under a loss whose curvature is about
1. So both are measured at the empty model and divided out. Nothing here assumes a link, a scale, or that a
perfect fit has a value of 0.
"""

import functools
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.batch import Data
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.lanes import block
from sparsejax.core.linalg import divide, epsilon, inner
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.perfect_fit import bisect, gradient_in_domain, perfect_fit
from sparsejax.core.problem import Problem
from sparsejax.losses.datafit import (
    INTERCEPT_STEPS,
    Datafit,
    LeastSquares,
    Likelihood,
    shift_of,
    usable_outcome,
    weighted_step,
)
from sparsejax.losses.quantile import QuantileFit

# In units. So that an outlier cannot loosen `tol`, the objective and its gap look only this far from η.
REACH = 10.0
NEARLY_STRAIGHT = 0.01  # A gradient that bends by less than this share of its change is integrated.
LINE_STEPS, LONGEST_MULTIPLE = 24, 2.0**32  # Of a line search along Newton's step.
GAP_STEPS = 10  # They find a distance to within 4%.


class MeasuredLikelihood(Likelihood):
    """The loss over `stiffness` × `unit`², as a function of η / `unit`."""

    counted: Any = None  # (N,) The other rows are shown to the loss as one that counts,
    stand_in: Any = None  # at this η.
    perfect: Any = None  # (*outputs, N) the η at which each row's loss is least.
    start: Any = None  # The intercepts of a rough constant model,
    empty: Any = None  # and of the empty model.

    @classmethod
    def of(cls, loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Self, Array]:
        outcome, valid = usable_outcome(loss, problem, outcome)
        y, one = loss.bind(outcome, problem.root_weight**2), jnp.ones_like(problem.samples)
        datafit = cls(loss, y, outcome.offset, one, one, problem.root_weight > 0)
        measured, finite = lax.stop_gradient(datafit)._measured(*lax.stop_gradient((problem, outcome)))
        offset = None if outcome.offset is None else outcome.offset / measured.unit
        datafit = measured._replace(loss=loss, y=y, offset=offset)  # With their derivatives again.
        step = datafit.intercept_step(problem, datafit.linear(problem, 0.0, datafit.empty))
        return datafit._replace(empty=datafit.empty + step), valid & finite  # That step is for derivatives.

    def _measured(self, problem: Problem, outcome: Outcome) -> tuple[Self, Array]:
        """With its other fields found, and whether the loss is finite at the start."""
        shares = problem.root_weight**2
        starts, linears, values = _starts(self.loss, problem, outcome)
        totals = inner(values, shares)
        best = jnp.argmin(jnp.where(jnp.isfinite(totals), totals, jnp.inf))
        stand_in = linears[best][..., jnp.argmax(shares), None]
        raw = self._replace(stand_in=stand_in, perfect=perfect_fit(self.loss, self.y, linears[best]))
        empty = raw._descend(problem, 0.0, starts[best])

        linear = raw.linear(problem, 0.0, empty)
        stiffness = inner(raw.step_curvature(linear), shares).mean()
        unit = divide(inner(jnp.abs(raw._gradient(linear)), shares).mean(), stiffness)
        # Residuals that are mostly rounding error say nothing of the scale.
        unit = jnp.maximum(unit, epsilon(unit) ** (1 / 3) * inner(jnp.abs(linear), shares).mean())
        # Log-odds have a scale of their own, by which separation is judged.
        known = (unit > 0) & (stiffness > 0) & jnp.isfinite(unit * stiffness) & (not self.can_separate)
        unit, stiffness = jnp.where(known, unit, 1), jnp.where(known, stiffness, 1)
        measured = raw._replace(unit=unit, stiffness=stiffness, start=starts[best] / unit, empty=empty / unit)
        return measured, jnp.isfinite(totals[best])

    @property
    def has_straight_parts(self) -> bool:
        return True

    def value(self, problem: Problem, linear: Array) -> Array:
        """Above a perfect fit's, within reach; with the derivatives of the whole."""
        frozen, held = lax.stop_gradient((self, linear))
        nearest = jnp.clip(frozen.perfect / frozen.unit - held, -REACH, REACH)
        terms = self.loss.value(self.y, self._shown(linear)) / self._unit / (self._unit * self.stiffness)
        terms = (terms - lax.stop_gradient(terms)) - frozen._rise(held, nearest)
        return inner(terms, problem.root_weight**2)

    def increase(self, problem: Problem, linear: Array, moved: Array) -> Array:
        return inner(self._rise(linear, shift_of(problem, moved)), problem.root_weight**2)

    def residual(self, problem: Problem, linear: Array) -> Array:
        return -problem.root_weight * self._gradient(linear)

    def curvature(self, linear: Array) -> Array:
        curvature = self.loss.curvature(self.y, self._shown(linear)) / self.stiffness
        return jnp.where(jnp.isfinite(curvature) & (curvature > 0), curvature, 0)

    def step_curvature(self, linear: Array) -> Array:
        """At least the gradient's mean slope from the perfect fit, as in reweighted least squares."""
        shown = self._shown(linear)
        rounding = 8 * epsilon(shown) * (jnp.abs(shown) + jnp.abs(self.stand_in))
        distance = (jnp.abs(shown - self.perfect) + rounding) / self._unit
        return jnp.fmax(self.curvature(linear), divide(jnp.abs(self._gradient(linear)), distance))

    def null_curvature(self, problem: Problem) -> Array:
        if self.loss.additive:
            return jnp.ones_like(problem.samples)
        curvature = self.curvature(self.linear(problem, 0.0, self.empty))
        return self.stiffness * inner(curvature, problem.root_weight**2).mean()

    def dual(self, problem: Problem, linear: Array, residual: Array, scale: Array) -> Array:
        """A bound on what each row could gain if it were tilted by the dual point.

        It is convex, so that is at most its slope now, times the distance at which it stops falling.
        """
        tilt = scale * divide(problem.project(residual), problem.root_weight)
        slope = self._gradient(linear) + tilt

        def falls(distance: Array) -> Array:
            moved = self._shown(linear - jnp.sign(slope) * distance)
            return jnp.sign(slope) * (self._scaled(gradient_in_domain(self.loss, self.y, moved)) + tilt) > 0

        reach = jnp.full_like(slope, REACH)
        gaps = jnp.abs(slope) * bisect(falls, epsilon(slope) * reach, reach, GAP_STEPS)[1]
        return inner(self._by_row(gaps), problem.root_weight**2)

    def null_intercepts(self, problem: Problem) -> Array:
        return self.empty

    def first_intercepts(self, problem: Problem) -> Array:
        return self.start

    def best_intercepts(self, problem: Problem, fitted: Array | float) -> Array:
        """They start from the empty model's, or from all on one side of it, should the loss need that."""
        shift = shift_of(problem, fitted)
        shifts = jnp.stack([0 * shift.min(axis=-1), shift.min(axis=-1), shift.max(axis=-1)])
        starts = self.empty - shifts[..., None] * inner(problem.root_weight, problem.basis)
        values = self.loss.value(self.y, self._shown(self.linear(problem, fitted, starts)))
        start = starts[jnp.argmax(jnp.isfinite(values).all(axis=-1))]
        return lax.stop_gradient(self)._descend(*lax.stop_gradient((problem, fitted, start)))

    def intercept_step(self, problem: Problem, linear: Array) -> Array:
        step = self._newton_step(problem, linear)
        return step / jnp.max(jnp.abs(shift_of(problem, 0.0, step)), initial=1)

    def intercept_move(self, problem: Problem, linear: Array) -> Array:
        """Along Newton's step, for as long as the loss falls."""
        step = self._newton_step(problem, linear)
        shift = shift_of(problem, 0.0, step)
        weights = problem.root_weight**2 * divide(shift, jnp.abs(shift).max())

        def falls(multiple: Array) -> Array:
            moved = self._shown(linear + multiple * shift)
            return jnp.sum(weights * gradient_in_domain(self.loss, self.y, moved)) < 0

        longest = jnp.array(LONGEST_MULTIPLE, linear.dtype)
        return jnp.nan_to_num(step) * bisect(falls, 1 / longest, longest, LINE_STEPS)[0]

    def _descend(self, problem: Problem, fitted: Array | float, intercepts: Array) -> Array:
        """Move the intercepts until what is left of their gradient is rounding error."""

        def step(state: tuple[Array, Array]) -> tuple[Array, Array]:
            linear = self.linear(problem, fitted, state[0])
            residual, moved = self.residual(problem, linear), state[0] + self.intercept_move(problem, linear)
            left, whole = inner(residual, problem.basis), inner(jnp.abs(residual), jnp.abs(problem.basis))
            return moved, jnp.any(jnp.abs(left) > epsilon(left) ** 0.5 * whole) & jnp.any(moved != state[0])

        return block(step, (intercepts, jnp.bool_(True)), INTERCEPT_STEPS, lambda state: state[1])[0]

    def _newton_step(self, problem: Problem, linear: Array) -> Array:
        curvature = jnp.maximum(self.curvature(linear), epsilon(linear) ** 0.5 * self.step_curvature(linear))
        return weighted_step(problem, inner(self.residual(problem, linear), problem.basis), curvature)

    def _rise(self, linear: Array, shift: Array) -> Array:
        """Of each row's loss.

        A difference of values has too few digits for a short step, and Simpson's rule on the gradient has too
        few points for a long one.
        """
        before, midway, after = (self._gradient(linear + share * shift) for share in (0, 0.5, 1))
        old, new = (self.loss.value(self.y, self._shown(each)) for each in (linear, linear + shift))
        curved = jnp.abs(before + after - 2 * midway) > NEARLY_STRAIGHT * jnp.abs(after - before)
        parts = shift * (before + 4 * midway + after) / 6, shift * before, shift * after, curved
        simpson, least, most, curved = map(self._by_row, parts)
        difference = jnp.clip(self._scaled(new - old) / self._unit, least, most)  # As convexity requires.
        return jnp.where(jnp.isfinite(new), jnp.where(curved, difference, simpson), jnp.nan)

    def _by_row(self, terms: Array) -> Array:
        return terms.sum(axis=-2) if self.loss.has_outputs else terms

    def _gradient(self, linear: Array) -> Array:
        return self._scaled(self.loss.gradient(self.y, self._shown(linear)))

    def _scaled(self, gradient: Array) -> Array:
        return gradient / (self._unit * self.stiffness)

    def _shown(self, linear: Array) -> Array:
        """η as the loss sees it."""
        return jnp.where(self.counted, self._unit * linear, self.stand_in)


def datafit_of(loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Datafit, Problem]:
    """The datafit, and the problem with its coefficients in the datafit's units."""
    if loss.quadratic:
        return LeastSquares(), problem
    kind: Any = QuantileFit if loss.has_kink else MeasuredLikelihood if _is_measured(loss) else Likelihood
    datafit, valid = kind.of(loss, problem, outcome)
    return datafit, problem._replace(valid=valid, target_scale=jnp.ones_like(problem.samples) * datafit._unit)


def _is_measured(loss: Loss) -> bool:
    return loss.separable and not (loss.is_built_in or loss.quadratic)


def _starts(loss: Loss, problem: Problem, outcome: Outcome) -> tuple[Array, Array, Array]:
    """A few constant models, of which one is finite under any usual link: their intercepts, η and values."""
    shares = problem.root_weight**2
    y, offset = loss.bind(outcome, shares), 0 if outcome.offset is None else outcome.offset
    own, ones = loss.null(y, shares), jnp.ones_like(outcome.y)
    logarithm = jnp.log(inner(jnp.abs(outcome.y), shares))[..., None] * ones
    constants = jnp.stack([own, jnp.where(jnp.isfinite(logarithm), logarithm, 0), 0 * ones, ones, -ones])
    intercepts = inner(problem.root_weight * (constants - offset), problem.basis)
    linear = shift_of(problem, 0.0, intercepts) + offset
    linear = jnp.where(shares > 0, linear, linear[..., jnp.argmax(shares), None])
    return intercepts, linear, loss.value(y, linear)


def require_finite_start(data: Data) -> None:
    """Refuse a y that is outside a user's loss's domain. Under a trace it gets `Status.INVALID_INPUT`."""
    if tracing() or not _is_measured(data.loss):
        return
    batch = data.batch()
    finite = np.asarray(_finite_rows(batch.problems, batch.targets, data.loss, batch.outcome))
    if len(bad := np.argwhere(~finite & np.asarray(batch.problems.valid)[:, None])):
        target, row = bad[0]
        raise ValueError(
            f"{type(data.loss).__name__} has no finite value at row {row}, where y is "
            f"{data.y[target, ..., row] + data.y_origin[target]}. Drop the rows that are outside its domain; "
            "or if it overflows, use float64, rescale y, or write the loss in a form that does not."
        )


@kernel()
@functools.partial(jax.vmap, in_axes=(0, 0, None, Outcome(0)))
def _finite_rows(problem: Problem, target: Array, loss: Loss, outcome: Outcome) -> Array:
    """At the start that has the most of them."""
    loss = loss.of_target(target)
    values = _starts(loss, problem, usable_outcome(loss, problem, outcome)[0])[2]
    finite = jnp.isfinite(values) | (problem.root_weight == 0)
    return finite[jnp.argmax(finite.sum(axis=-1))]
