"""SuSiE on a large X, where a pass for each effect in each sweep would cost too much.

A round takes two passes, which serve all effects. It picks a few columns, and fixes how each effect would be
spread over all the others. With q that spread and b̂ the effect's estimates, those others then act as one
more column, the blend Σ q b̂ x / √(Σ q b̂²), whose prior probability is exp(−KL(q, π)). The ELBO on the few
columns and the blends is exactly that on all of X, and the sweeps need only their Gram matrix.

It needs concrete arrays.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg.lapack import dpstrf

from sparsejax.core.designs.base import Design
from sparsejax.core.designs.dense import Dense
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.lanes import progress_span, report, take
from sparsejax.core.linalg import divide, epsilon, inner, map_blocks, matmul, root, strongest
from sparsejax.core.passes import shared
from sparsejax.core.problem import Problem, plain_product
from sparsejax.core.status import RUNNING, Status
from sparsejax.engines.posterior.single_effects import (
    NEVER,
    Effect,
    Fit,
    SumOfEffects,
    best_effect,
    largest_change,
    solve_effects,
)

COLUMNS_PER_BLOCK = 64


class Round(NamedTuple):
    """For E effects and K columns. The small problem has those columns, and then the E blends."""

    members: Array  # (K,)
    spread: Array  # (E, D) q, which is 0 at the members.
    direction: Array  # (E, D) b̂ / √(Σ q b̂²)
    log_share: Array  # (E, K + E)
    start: Array  # (E, K + E)


def solve_on_resident(
    design: Design, model: SumOfEffects, start: Any, size: int, tol: Any, max_steps: int, jointly: bool
) -> Fit:
    """One problem's fit, from coefficients (E, D), on `size` columns at a time. Its steps are rounds."""
    fit = _begin(design, model, start)
    while not fit.finished:
        with progress_span(1, 1):
            chosen = _choose(model, fit, _estimates(design, model.problem, fit.fitted), size)
            blends = plain_product(design, model.problem, _blend_weights(chosen))
            gram = np.asarray(wait(_gram(design, model.problem, chosen.members, blends)), float)
            short, own = _short_problem(model, chosen, _rows_with(gram).astype(design.dtype))
            together = jointly or bool(fit.steps)
            found = solve_effects(short, own, take(chosen.start, None), len(start), tol, max_steps, together)
        fit = wait(_end_round(design, model, fit, chosen, blends, found, tol, max_steps))
        report(1 - 0.7 ** int(fit.steps))
    return fit


def _rows_with(gram: np.ndarray) -> np.ndarray:
    """A square matrix whose rows have these inner products."""
    factor, order, rank, _ = dpstrf(gram, lower=True)
    return (np.tril(factor) * (np.arange(len(gram)) < rank))[np.argsort(order)]


@shared
@kernel()
def _begin(design: Design, model: SumOfEffects, start: Array) -> Fit:
    problem, zeros = model.problem, jnp.zeros(len(start), design.dtype)
    coef = jnp.nan_to_num(problem.standardize(start), posinf=0, neginf=0)
    fitted = problem.multiply(design, coef)
    noise = model.noise_for(jnp.sum((problem.target - fitted.sum(axis=0)) ** 2))
    status = jnp.where(problem.valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    effects = Effect((coef != 0).astype(coef.dtype), coef, zeros, jnp.sum(coef**2, axis=1), zeros)
    return Fit(effects, fitted, None, noise, 0 * noise, jnp.int32(0), status)


@shared
@kernel()
def _estimates(design: Design, problem: Problem, fitted: Array) -> Array:
    """(1 + E, D) b̂ for a further effect, and for each that there is."""
    residual = problem.target - fitted.sum(axis=0)
    return problem.correlate(design, problem.project(jnp.vstack([residual, residual + fitted])))


@kernel(static=("size",))
def _choose(model: SumOfEffects, fit: Fit, estimates: Array, size: int) -> Round:
    """Half of the columns are where the effects may be, and half are what the residual points to."""
    problem, gradient, estimates = model.problem, estimates[0], estimates[1:]
    sampling = fit.noise / problem.samples
    prior = jnp.where(fit.effects.prior > 0, fit.effects.prior, best_effect(model, gradient, fit.noise).prior)
    gains = (prior / (prior + sampling))[:, None] * estimates**2 / sampling / 2
    scores = jnp.where(problem.free, model.log_share + gains, NEVER)
    likely = jnp.exp(
        jnp.max(scores - scores.max(axis=1, keepdims=True) + NEVER * (prior == 0)[:, None], axis=0)
    )
    likely = strongest(jnp.maximum(likely, fit.effects.probability.max(axis=0)), size // 2)
    odds = jnp.where(problem.free, model.log_share + gradient**2 / sampling / 2, NEVER)
    members = jnp.sort(strongest(odds.at[likely].set(jnp.inf), size))

    outside = problem.free.at[members].set(False)
    log_spread = jax.nn.log_softmax(jnp.where(outside, scores, NEVER))
    spread = jnp.exp(log_spread)
    spread *= outside & (spread > epsilon(spread) ** 3)  # Subnormal numbers would slow the product.
    divergence = jnp.sum(spread * (log_spread - model.log_share), axis=1)
    direction = divide(estimates, root(jnp.sum(spread * estimates**2, axis=1, keepdims=True))) * outside

    own = jnp.eye(len(estimates), dtype=bool) & outside.any()
    of_members = jnp.broadcast_to(model.log_share[members], (len(own), size))
    log_share = jnp.hstack([of_members, jnp.where(own, -divergence[:, None], NEVER)])
    coef = fit.effects.coef
    start = jnp.hstack([coef[:, members], own * jnp.sum(coef * direction, axis=1, keepdims=True)])
    return Round(members, spread, direction, log_share, start)


@kernel()
def _blend_weights(chosen: Round) -> Array:
    return chosen.spread * chosen.direction


@kernel()
def _gram(design: Design, problem: Problem, members: Array, blends: Array) -> Array:
    """Of the members, the blends and the target."""
    columns, narrow = problem.restrict(design, members, brief=True)
    index, others = jnp.arange(len(members)), jnp.vstack([blends, problem.target])
    square = map_blocks(
        lambda index: narrow.correlate(columns, narrow.columns(columns, index)), index, COLUMNS_PER_BLOCK
    )
    cross = narrow.correlate(columns, others)
    return jnp.block([[(square + square.T) / 2, cross.T], [cross, inner(others, others)]])


@kernel()
def _short_problem(model: SumOfEffects, chosen: Round, rows: Array) -> tuple[Dense, SumOfEffects]:
    """A batch of one problem. The `rows` are its columns, and then its target."""
    free = jnp.any(chosen.log_share > NEVER / 2, axis=0).astype(rows.dtype)
    problem = model.problem._replace(
        root_weight=jnp.ones_like(rows[-1]),
        target=rows[-1],
        target_scale=jnp.ones((), rows.dtype),
        mean=0 * free,
        spread=free,
        scale=free,
        basis=0 * rows[:1],
        loadings=0 * free[None],
    )
    return Dense(rows[:-1]), take(model._replace(problem=problem, log_share=chosen.log_share), None)


@kernel()
def _end_round(
    design: Design,
    model: SumOfEffects,
    old: Fit,
    chosen: Round,
    blends: Array,
    found: Fit,
    tol: Array,
    max_steps: Array,
) -> Fit:
    found, size = take(found, 0), len(chosen.members)

    def widened(field: Array, outside: Array) -> Array:
        return (jnp.diagonal(field[:, size:])[:, None] * outside).at[:, chosen.members].set(field[:, :size])

    effects = found.effects._replace(
        probability=widened(found.effects.probability, chosen.spread),
        mean=widened(found.effects.mean, chosen.direction),
    )
    columns, narrow = model.problem.restrict(design, chosen.members, brief=True)
    coef = found.effects.coef
    fitted = narrow.multiply(columns, coef[:, :size]) + matmul(coef[:, size:], blends)
    change = largest_change(model.problem, old, effects, found.noise)
    status = jnp.where(old.steps + 1 < max_steps, RUNNING, Status.MAX_STEPS)
    status = jnp.where(change <= tol, Status.CONVERGED, status).astype(jnp.int32)
    return Fit(effects, fitted, None, found.noise, change, old.steps + 1, status)
