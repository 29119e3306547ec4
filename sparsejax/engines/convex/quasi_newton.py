"""Rounds for a likelihood on a long X, where a pass over the rows costs more than all other work.

A round takes one proximal quasi-Newton step, and the check that ends it is the only evaluation of the loss.
The lanes share a Hessian, which follows the path by BFGS updates from the gradients that the checks give. It
is found exactly at the start, and again for a lane that is slow. A step that raised the objective is taken
back in the next round, and tried again shorter.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import once, over_problems, take
from sparsejax.core.linalg import divide, epsilon, inner, matmul, orthonormalize, root
from sparsejax.core.plan import ByGram
from sparsejax.core.problem import weigh
from sparsejax.engines.convex.gram_rounds import LONG_ROUND
from sparsejax.engines.convex.quadratic import Iterate, Quadratic, minimize
from sparsejax.engines.convex.stopping import Certificate
from sparsejax.engines.convex.task import Task
from sparsejax.engines.convex.window import Answer, Window, round_target
from sparsejax.engines.convex.working_set import shifted_inverse

# An update changes the curvature along a step by a factor within these limits (as in Powell, 1978).
CURVATURE_FACTORS = (0.2, 10.0)
RETREAT = 4.0  # A step that fails is followed by one this many times shorter.
SLOW_ROUNDS = 4  # On one point.


class Accepted(NamedTuple):
    """Where each of W lanes was when it last lowered its objective."""

    coef: Array  # (D, W)
    intercepts: Array
    certificate: Certificate


class Model(NamedTuple):
    hessian: Array  # (K, K) of the loss with its intercepts at their best. K is D and some padding.
    accepted: Accepted
    damping: Array  # (W,) what each lane multiplies the Hessian by.
    position: Array  # That of the first lane which is unfinished (−1 before any round),
    rounds: Array  # and how many rounds it has had since it began, or since the Hessian was exact.


class QuasiNewtonRounds(ByGram):
    """The methods that `path.follow` calls. The state between rounds is a `Model`."""

    def spare(self, capacity: int) -> int:
        return 0

    def whole_gram(self, models: Model) -> None:
        return None

    def init(self, design: Design, tasks: Task, windows: Window) -> Model:
        def one(window: Window) -> Model:
            hessian, zero = jnp.zeros(self.capacities * 2, design.dtype), jnp.int32(0)
            accepted = Accepted(window.coef, window.intercepts, window.certificate)
            return Model(hessian, accepted, jnp.ones_like(window.alpha), zero - 1, zero)

        return jax.vmap(one)(windows)

    def resume(
        self, earlier: Model, windows: Window, anew: Callable[[], Model]
    ) -> tuple[Model, tuple[int, ...]]:
        return anew()._replace(hessian=earlier.hessian), self.capacities

    def widen(self, design: Design, tasks: Task, models: Model, capacity: int) -> Model:
        return models

    def work(
        self, design: Design, tasks: Task, windows: Window, models: Model, capacity: int
    ) -> tuple[Answer, Model]:
        return _work(design, tasks, windows, models, self.method)


@kernel(static=("method",), donate=("models",))
def _work(design: Design, tasks: Task, windows: Window, models: Model, method: str) -> tuple[Answer, Model]:
    def refreshed(task: Task, window: Window, model: Model) -> Model:
        lane, position = jnp.argmin(window.position), window.position.min()
        is_first = ~model.hessian.any()
        rounds = jnp.where(position == model.position, model.rounds + 1, 0)
        needed = (is_first | (rounds >= SLOW_ROUNDS)) & (position < len(task.alphas))

        def exact() -> Array:
            hessian = _hessian(design, task, *take(model.accepted[:2], (..., lane)))
            return jnp.pad(hessian, (0, len(model.hessian) - len(hessian)))

        return model._replace(
            hessian=once(needed, exact, model.hessian), position=position, rounds=rounds * ~needed
        )

    def answer(task: Task, model: Model, coef: Array, steps: Array) -> Answer:
        (old, intercepts, found), problem, datafit = model.accepted, task.problem, task.datafit
        if found.intercept_slopes is not None:
            move = found.intercept_step / model.damping - jnp.sum(
                found.intercept_slopes * (coef - old), axis=1
            )
            return Answer(coef, None, intercepts + move, steps)
        fitted = problem.multiply(design, coef.T)
        move = jax.vmap(datafit.intercept_move, (None, 0))(
            problem, datafit.linear(problem, fitted, intercepts.T)
        )
        return Answer(coef, fitted, intercepts + move.T, steps)

    # What reads the rows takes one problem at a time, to bound its memory.
    models = over_problems(_updated)(tasks, windows, models)
    models = lax.map(lambda problem: refreshed(*problem), (tasks, windows, models))
    coef, steps = over_problems(functools.partial(_minimize, method=method))(tasks, windows, models)
    return lax.map(lambda problem: answer(*problem), (tasks, models, coef, steps)), models


def _hessian(design: Design, task: Task, coef: Array, intercepts: Array) -> Array:
    """(D, D) at one lane, from each row's own curvature."""
    problem, datafit = task.problem, task.datafit
    weight = root(datafit.step_curvature(datafit.linear(problem, problem.multiply(design, coef), intercepts)))
    basis = orthonormalize(weight * problem.basis)[0]

    def products(vectors: Array, rows: Array, inverse_scale: Array) -> Array:
        columns = weigh(vectors[0], (rows * inverse_scale).T)
        return jnp.concatenate([inner(columns, columns), inner(vectors[1:], columns)])

    vectors = jnp.vstack([weight * problem.root_weight, basis])
    gram, loadings = jnp.split(
        design.sum_over_rows(products, vectors, divide(1.0, problem.scale)), [len(coef)]
    )
    return gram - matmul(loadings.T, loadings) + jnp.diag(16 * epsilon(gram) * jnp.diag(gram))


def _updated(task: Task, window: Window, model: Model) -> Model:
    """With what the last check found."""
    old, damping = take((model.accepted, model.damping), (..., window.source))
    new = Accepted(window.coef, window.intercepts, window.certificate)
    moves, responses = new.coef - old.coef, old.certificate.gradient - new.certificate.gradient
    rise = new.certificate.loss - old.certificate.loss + task.penalty.increase(old.coef, moves, window.alpha)
    fell = (rise <= 64 * epsilon(rise) * task.null_loss) | (model.position < 0)

    def update(hessian: Array, lane: tuple[Array, Array]) -> tuple[Array, None]:
        move, response = lane
        expected = matmul(hessian, move)
        factor = inner(move, response) / inner(move, expected)
        limited = jnp.clip(factor, *CURVATURE_FACTORS)
        response = expected + jnp.where(factor == limited, 1, (limited - 1) / (factor - 1)) * (
            response - expected
        )
        change = (jnp.outer(response, response) / limited - jnp.outer(expected, expected)) / inner(
            move, expected
        )
        is_above_rounding = inner(expected, expected) > (1000 * epsilon(move)) ** 2
        return hessian + jnp.where(is_above_rounding & jnp.isfinite(change).all(), change, 0), None

    return model._replace(
        hessian=lax.scan(update, model.hessian, (_padded(moves, model).T, _padded(responses, model).T))[0],
        accepted=jax.tree.map(functools.partial(jnp.where, fell), new, old),
        damping=jnp.where(fell, jnp.maximum(1, damping / RETREAT), RETREAT * damping),
    )


def _minimize(task: Task, window: Window, model: Model, method: str) -> tuple[Array, Array]:
    """The coefficients (D, W) that minimise the model of the objective, and the steps that took."""
    features, start = len(window.coef), model.accepted
    unit = jnp.trace(model.hessian) / jnp.maximum(task.problem.free.sum(), 1) + 1e-10
    gram, multiple = model.hessian / unit, unit * model.damping  # ADMM expects a diagonal of about 1.
    coef, gradient = _padded(start.coef, model), _padded(start.certificate.gradient, model) / multiple
    penalty = task.penalty.restrict(jnp.arange(len(gram), dtype=jnp.int32)).near(coef, window.alpha)
    inverse = shifted_inverse(gram) if method == "admm" else None
    quadratic = Quadratic(gram, inverse, penalty, window.alpha / multiple)
    target = round_target(task, window, partial=False) / multiple / 4  # The model's error needs room too.
    budget = jnp.minimum(task.limits.max_steps - window.age, LONG_ROUND)
    iterate = Iterate(coef, gradient, gradient, start.certificate.loss / multiple)
    end, steps = minimize(quadratic, iterate, target, budget, method)
    return end.coef[:features], steps


def _padded(values: Array, model: Model) -> Array:
    return jnp.pad(values, ((0, len(model.hessian) - len(values)), (0, 0)))
