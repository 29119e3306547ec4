"""Learning a loss's own parameter, such as Huber's threshold, from a sparse preliminary fit.

The fit and the parameter are estimated in turn, as in the scaled lasso (Sun and Zhang, 2012), starting from
the empty model. The fit is an MCP, because what the lasso shrinks off large effects would pass for noise.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.arguments import shaped
from sparsejax.core.batch import Data
from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, tracing
from sparsejax.core.driver import fit_path, problems_per_chunk
from sparsejax.core.lanes import progress_span
from sparsejax.core.loss import Loss, Outcome
from sparsejax.core.problem import Problem
from sparsejax.core.solver import Solver
from sparsejax.data.tables import is_traced

TURNS = 5
MOST_USED = 0.75  # A fit counts as having used no more than this share of the degrees of freedom.


class Learnt(Loss):
    """A loss with one positive parameter for each target, which is learnt if it is None.

    The methods that learn it see one problem, whose outcome is 0 in the rows that have no weight.
    """

    parameter: ClassVar[str]  # The name of its field. An estimator's attribute is that, with an underscore.

    def of_target(self, target: Any) -> Self:
        values = getattr(self, self.parameter)
        return self._replace(**{self.parameter: values[target]}) if np.ndim(values) else self

    @abc.abstractmethod
    def first_guess(self, problem: Problem, outcome: Outcome) -> tuple[Self, Any]:
        """The loss that suits the empty model, and whatever `next_guess` will need again."""

    @abc.abstractmethod
    def next_guess(self, problem: Problem, outcome: Outcome, linear: Array, used: Array, kept: Any) -> Self:
        """The loss that suits a fit, which has `used` this share of the degrees of freedom."""

    @abc.abstractmethod
    def gradient_spread(self, problem: Problem, outcome: Outcome) -> Array:
        """About the standard deviation of a row's gradient at the true model. It sets the fit's penalty."""


class Pilot(NamedTuple):
    """The sparse fit so far. It serves as the next one's `init`."""

    coef: Any  # (T, 1, D)
    loss: Any  # With a parameter for each target.
    alphas: Any  # (T, 1) the penalty that keeps pure noise out of the next fit.


def with_parameter(data: Data, solver: Callable[[Pilot], Solver]) -> Data:
    """The data, with the loss's parameter for each target. `solver` makes that of the next sparse fit."""
    assert isinstance(data.loss, Learnt)
    name = data.loss.parameter
    if (given := getattr(data.loss, name)) is None:
        return dataclasses.replace(data, loss=_learn(data, solver))
    values = shaped(name, data.by_target(name, given), data.design.dtype, (), data.target_shape)
    if not is_traced(values) and not np.all((values > 0) & (values < np.inf)):
        raise ValueError(f"{name} is {given}. Pass a positive number, or None to have it estimated.")
    values = values * np.ones(len(data.y), values.dtype)
    return dataclasses.replace(data, loss=data.loss._replace(**{name: values}))


def _learn(data: Data, solver: Callable[[Pilot], Solver]) -> Loss:
    batch, count = data.batch(), len(data.y)
    loss, alphas, kept = _begin(batch.problems, batch.outcome, data.loss)
    # Fits to these come back in the units and the shape of the design.
    bare = dataclasses.replace(
        data,
        shape=data.design.shape,
        origin=np.zeros(data.design.shape[1]),
        y_origin=np.zeros(count),
        target_shape=(count,),
        names=None,
        fingerprints=None,
    )

    def turn(last: Pilot) -> Pilot:
        own = dataclasses.replace(bare, loss=last.loss)
        path = fit_path(solver(last), own, max(1, problems_per_chunk(data, 1)))
        fit = last.loss, path.coef, path.intercept, kept
        return Pilot(path.coef, *_update(batch.design, batch.problems, batch.outcome, *fit))

    pilot = Pilot(np.zeros((count, 1, data.design.shape[1]), data.design.dtype), loss, alphas)
    if tracing():
        return lax.fori_loop(0, TURNS, lambda _, last: turn(last), pilot).loss
    pilot = jax.device_get(pilot)
    if np.asarray(batch.problems.valid).all():  # Otherwise the fit itself will say what is wrong.
        with progress_span(0, 0):
            for _ in range(TURNS):
                pilot = jax.device_get(turn(pilot))
    return pilot.loss


@kernel()
@functools.partial(jax.vmap, in_axes=(0, Outcome(0), None))
def _begin(problem: Problem, outcome: Outcome, loss: Learnt) -> tuple[Learnt, Array, Any]:
    outcome = _counted(problem, outcome)
    loss, kept = loss.first_guess(problem, outcome)
    return loss, _penalty(problem, outcome, loss), kept


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, Outcome(0), 0, 0, 0, 0))
def _update(
    design: Design, problem: Problem, outcome: Outcome, loss: Learnt, coef: Array, intercept: Array, kept: Any
) -> tuple[Learnt, Array]:
    linear = intercept[0] + design.multiply(coef[0], problem.mean)
    outcome, linear = _counted(problem, (outcome, linear + (0 if outcome.offset is None else outcome.offset)))
    fitted = jnp.sum(coef != 0, dtype=linear.dtype) + (problem.mixing[0, 0] != 0)
    loss = loss.next_guess(problem, outcome, linear, jnp.minimum(fitted / problem.samples, MOST_USED), kept)
    return loss, _penalty(problem, outcome, loss)


def _penalty(problem: Problem, outcome: Outcome, loss: Learnt) -> Array:
    features = jnp.maximum(problem.free.sum(), 2).astype(problem.samples.dtype)
    return loss.gradient_spread(problem, outcome)[None] * jnp.sqrt(2 * jnp.log(features) / problem.samples)


def _counted(problem: Problem, by_row: Any) -> Any:
    return jax.tree.map(
        lambda values: jnp.where(problem.valid & (problem.root_weight > 0), values, 0), by_row
    )
