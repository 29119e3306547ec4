"""Spike and slab by EM (Ročková and George, JASA 109, 2014), with its proposals ranked by the exact evidence.

EM widens the spike to a narrow Gaussian, which makes the posterior mode a reweighted ridge regression. It has
severe local optima, so a ladder of spike widths runs as lanes. Each proposes the features that it puts in
the slab; each γ takes the proposal with the highest exact posterior, and improves it by single changes.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.krylov import solve_symmetric
from sparsejax.core.lanes import drive, progress_span
from sparsejax.core.linalg import divide, inner, matmul
from sparsejax.engines.posterior.local_search import LocalSearch, search_locally
from sparsejax.engines.posterior.setting import Posterior, Setting
from sparsejax.engines.subsets.search import Search

RUNGS = 20
ITERATIONS = 60  # EM only proposes, so it need not converge to the last digit.
ITERATIONS_PER_BLOCK = 6
KRYLOV_STEPS = 6
FIRST_CUT = 112  # Generous, since a good proposal that is cut by even a few can lose to a poor one.
WIDTH_ROUNDS = 4


class _Lane(NamedTuple):
    effect: Any  # (D,)
    in_slab: Any  # (D,) P(slab | effect).
    iterations: Any
    finished: Any


def em_posterior(design: Design, setting: Setting, gammas: np.ndarray) -> Posterior:
    """The best model found at each γ, and the posterior around it."""
    # With nothing better to go on, the slab holds as much information as one row.
    width = float(setting.slab.known_width or setting.evidence.g or setting.problem.samples)
    starts = _best_proposals(design, setting, gammas, width)
    widths = np.full(len(gammas), width)
    for _ in range(WIDTH_ROUNDS):
        found = search_locally(design, setting, gammas, widths, starts)
        posterior, wanted = jax.device_get(_around(design, *found))
        stale = setting.learns_slab & (np.abs(np.log(wanted / widths)) > 0.2)
        if not stale.any():
            break
        widths, starts = np.where(stale, wanted, widths), posterior.map_support
    return posterior


def _best_proposals(design: Design, setting: Setting, gammas: np.ndarray, width: float) -> np.ndarray:
    """(L, D), the proposal with the highest exact posterior at each γ.

    The widest spikes propose hundreds of useless features, which are slow to score. So proposals are cut to
    their largest effects, and the cut is doubled for as long as one that was cut wins.
    """
    effects, cut = _propose(design, setting, width), FIRST_CUT
    ranks = np.argsort(np.argsort(-effects, axis=1), axis=1)
    while True:
        _, scored = search_locally(
            design, setting, np.zeros(RUNGS), np.full(RUNGS, width), effects * (ranks < cut), improve=False
        )
        models, scores = jax.device_get(scored.memory[:2])
        winners = np.argmax(scores + gammas[:, None] * models.sum(axis=1), axis=1)
        if np.count_nonzero(effects[winners], axis=1).max() <= cut or cut >= setting.size_limit:
            return models[winners]
        cut *= 2


def _propose(design: Design, setting: Setting, width: float) -> np.ndarray:
    """(RUNGS, D), the size of each effect that a lane puts in the slab, and 0 elsewhere."""
    spikes = np.geomspace(min(width / 1000, 0.01), min(width / 10, 100), RUNGS, dtype=design.dtype)
    zeros = np.zeros((RUNGS, design.shape[1]), design.dtype)
    lanes = _Lane(zeros, zeros + 0.5, np.zeros(RUNGS, np.int32), np.zeros(RUNGS, bool))
    with progress_span(0, 1):
        lanes = jax.device_get(drive(functools.partial(_advance, design, setting, width, spikes), lanes))
    return np.where(lanes.in_slab > 0.5, np.abs(lanes.effect), 0)


@kernel()
def _advance(design: Design, setting: Setting, width: float, spikes: Array, lanes: _Lane) -> _Lane:
    iterate = jax.vmap(functools.partial(_iterate, design, setting, width))
    return lax.fori_loop(0, ITERATIONS_PER_BLOCK, lambda _, lanes: iterate(spikes, lanes), lanes)


def _iterate(design: Design, setting: Setting, width: float, spike: Array, lane: _Lane) -> _Lane:
    problem, evidence = setting.problem, setting.evidence
    free = jnp.maximum(problem.free.sum(dtype=design.dtype), 1)
    ridge = jnp.where(evidence.g > 0, problem.free, setting.slab.ridge)  # The g-prior knows no units.

    penalty = ridge * (lane.in_slab / width + (1 - lane.in_slab) / spike)
    effect, rss = _toward_ridge(design, setting, penalty, lane.effect)
    noise = (rss + jnp.sum(penalty * effect**2)) * problem.samples / (problem.samples + free)
    noise = jnp.maximum(jnp.where(evidence.known_noise > 0, evidence.known_noise, noise), evidence.floor)
    # One imagined feature on each side keeps the rate from 0 and 1, which it could never leave.
    rate = (jnp.sum(lane.in_slab * problem.free) + 1) / (free + 2)

    log_odds = jax.scipy.special.logit(rate) + setting.offset + jnp.log(spike / width) / 2
    log_odds += ridge * effect**2 * problem.samples / (2 * noise) * (1 / spike - 1 / width)
    in_slab = jax.nn.sigmoid(log_odds) * problem.free
    converged = jnp.max(jnp.abs(in_slab - lane.in_slab)) < 1e-2
    return _Lane(effect, in_slab, lane.iterations + 1, converged | (lane.iterations + 1 >= ITERATIONS))


def _toward_ridge(design: Design, setting: Setting, penalty: Array, effect: Array) -> tuple[Array, Array]:
    """A few Krylov steps on the ridge regression, and the RSS then. Any descent serves EM."""
    problem, unit = setting.problem, lax.rsqrt(1 + penalty)

    def gradient(effect: Array, target: Array | float) -> Array:
        residual = problem.project(problem.multiply(design, effect) - target)
        return unit * (problem.correlate(design, residual) + penalty * effect)

    start = gradient(effect, problem.target)
    effect -= unit * solve_symmetric(lambda move: gradient(unit * move, 0), start, KRYLOV_STEPS, 0)[0]
    return effect, jnp.sum((problem.target - problem.multiply(design, effect)) ** 2)


@kernel()
@functools.partial(jax.vmap, in_axes=(None, 0, 0))
def _around(design: Design, rule: LocalSearch, search: Search) -> tuple[Posterior, Array]:
    """The posterior as far as a model and those one change away can tell, and the width that suits it."""
    setting, problem, subset, evidence = rule.setting, rule.problem, search.subset, rule.evidence
    flips, dual = rule.flips(subset), subset.dual[:, : design.shape[0]]
    coef, variance = inner(dual, problem.target), jnp.sum(subset.dual**2, axis=1)

    # Average the model with its neighbours. Each differs from it by a multiple of one known vector.
    shares = jax.nn.softmax(jnp.append(flips.gain, 0))[:-1]
    entering = jnp.where(flips.inside, 0, divide(shares * subset.correlation, subset.remaining))
    leaving = matmul(divide(shares[subset.members] * coef, variance), subset.dual)
    displaced = inner(dual, problem.multiply(design, entering)) + inner(subset.dual, leaving)

    noise = evidence.noise(subset.rss)
    squares = setting.slab.ridge[subset.members] * (divide(evidence.samples * coef**2, noise) + variance)
    posterior = Posterior(
        coef=entering.at[subset.members].set(coef - displaced) * evidence.shrinkage,
        inclusion=jax.nn.sigmoid(jnp.where(flips.inside, -flips.gain, flips.gain)),
        map_support=flips.inside,
        noise=noise,
        width=rule.width,
        score=search.memory.log_posterior + jnp.sum(jax.nn.softplus(flips.gain)),
        change=jnp.maximum(jnp.max(flips.gain), 0),
        status=search.memory.status,
    )
    return posterior, setting.slab.width_for(squares.sum() / jnp.maximum(subset.filled.sum(), 1))
