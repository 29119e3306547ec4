"""Any loss, with the lasso's penalty or the group lasso's: proximal Newton steps, each solved exactly."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.buckets import round_up
from sparsejax.core.device.compiling import kernel
from sparsejax.core.linalg import inner, matmul
from sparsejax.core.problem import Problem
from sparsejax.engines.convex.exact.subproblems import NEWTON_STEPS, SHORTEST_STEP, Entrywise, Grouped
from sparsejax.engines.convex.task import Task
from sparsejax.kernels.newton import DAMPING
from sparsejax.losses.datafit import Datafit

SPARE = 16  # The fewest features beside those in use that a step may bring in.
SMALLEST_FALL = 1e-10  # Of the empty model's objective. A step that promises less is the last.


class Expansion(NamedTuple):
    """The loss to second order in some features and the intercepts, and to first order in all features."""

    members: np.ndarray  # (K,)
    unknowns: np.ndarray  # (K + 1 + kept, *outputs) their coefficients, and then the intercepts.
    loss: np.ndarray
    gradient: np.ndarray  # Minus the loss's, in the unknowns,
    hessian: np.ndarray
    outside: np.ndarray  # (D, *outputs) and in every feature.


class ActiveNewton:
    """One problem's solver. It keeps the expansion that it made last, which serves any α."""

    def __init__(self, design: Design, task: Task) -> None:
        self.design, (self.problem, self.datafit) = design, jax.device_put((task.problem, task.datafit))
        self.shape = design.shape[1], *task.null_intercepts.shape[:-1]
        form: Any = Grouped if task.penalty.kind == "groups" else Entrywise
        self.penalty, self.rounding = form.of(task.penalty, self.shape), float(np.finfo(design.dtype).eps)
        self.null_loss = float(task.null_loss)
        members = np.arange(self._capacity(0))
        self.model = self._expand(members, np.zeros(self.shape), np.transpose(task.null_intercepts))

    def minimize(self, alpha: Any, near: np.ndarray) -> np.ndarray:
        """(D, *outputs) the answer at α."""
        penalty = self.penalty.times(float(alpha))
        for _ in range(NEWTON_STEPS):
            model, count = self.model, len(self.model.members)
            wanted, fall = self._newton_point(type(penalty)(*(field[model.members] for field in penalty)))
            old, new = np.zeros((2, *self.shape))
            old[model.members], new[model.members] = model.unknowns[:count], wanted[:count]
            push = penalty.pushes(model.outside)
            is_settled = fall <= max(SMALLEST_FALL, self.rounding) * self.null_loss
            if is_settled and np.delete(push, model.members).max(initial=0) <= 0:
                break

            used = penalty.in_use(np.abs(old) + np.abs(new))
            members = np.argsort(-np.where(used, np.inf, push), kind="stable")[: self._capacity(used.sum())]
            share, ceiling = 1.0, model.loss + penalty.value(old) + 4 * self.rounding * self.null_loss
            while share > SHORTEST_STEP:
                coef = old + share * (new - old)
                tried = self._expand(
                    members, coef, (model.unknowns + share * (wanted - model.unknowns))[count:]
                )
                if tried.loss + penalty.value(coef) <= ceiling:
                    break
                share /= 4
            else:
                return old
            self.model = tried
        return new

    def _newton_point(self, penalty: Any) -> tuple[np.ndarray, float]:
        """The unknowns that minimise the expansion plus the members' `penalty`, and how far that falls."""
        members, unknowns, _, gradient, hessian, _ = self.model
        coef, size = unknowns[: len(members)], unknowns[: len(members)].size
        # A loss that ignores a common shift has a singular Hessian, as do duplicate columns.
        hessian = hessian + 8 * self.rounding * hessian.diagonal().max(initial=1e-30) * np.eye(len(hessian))
        # The intercepts follow the coefficients, and leave a smaller quadratic in those.
        solved = np.linalg.solve(hessian[size:, size:], np.c_[hessian[size:, :size], gradient[size:]])
        slopes, shift = solved[:, :-1], solved[:, -1]
        gram = hessian[:size, :size] - hessian[:size, size:] @ slopes
        push = gradient[:size] - hessian[:size, size:] @ shift
        new = penalty.minimize(gram, push + gram @ coef.ravel(), coef)
        move = (new - coef).ravel()
        fall = move @ (push - gram @ move / 2) + gradient[size:] @ shift / 2
        intercepts = unknowns[len(members) :] + (shift - slopes @ move).reshape(-1, *self.shape[1:])
        return np.concatenate([new, intercepts]), fall + penalty.value(coef) - penalty.value(new)

    def _capacity(self, used: int) -> int:
        return min(round_up(used + SPARE, 1, 4 * SPARE if len(self.shape) == 1 else 2 * SPARE), self.shape[0])

    def _expand(self, members: np.ndarray, coef: np.ndarray, intercepts: np.ndarray) -> Expansion:
        unknowns = np.concatenate([coef[members], intercepts])
        point = members.astype(np.int32), unknowns.astype(self.design.dtype)
        found = _derivatives(self.design, self.problem, self.datafit, *point)
        return Expansion(members, unknowns, *(np.asarray(part, float) for part in found))


@kernel()
def _derivatives(
    design: Design, problem: Problem, datafit: Datafit, members: Array, unknowns: Array
) -> tuple[Array, Array, Array, Array]:
    """The last four fields of an `Expansion`."""
    columns = jnp.concatenate([problem.columns(design, members), problem.basis])
    here = datafit.linear(problem, matmul(unknowns.T, columns))

    def gradient(unknowns: Array) -> Array:
        linear = datafit.linear(problem, matmul(unknowns.T, columns))
        residual = datafit.residual(problem, linear)
        if datafit.has_straight_parts:
            damping = DAMPING * (datafit.step_curvature(here) - datafit.curvature(here))
            residual -= problem.root_weight * damping * (linear - here)
        return inner(residual, columns).T.ravel()

    hessian = -jax.jacfwd(gradient)(unknowns).reshape(unknowns.size, -1)
    outside = problem.correlate(design, problem.project(datafit.residual(problem, here))).T
    return datafit.value(problem, here), gradient(unknowns), (hessian + hessian.T) / 2, outside
