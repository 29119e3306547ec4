"""Running chains of `tempered_gibbs` as lanes, an epoch at a time, until their answers agree.

Each epoch rebuilds its least-squares fit, so that rounding errors do not accumulate. The first few only warm
up: they learn the slab's width, and how many slots the chains need.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.lanes import progress_span, put, select, take
from sparsejax.core.linalg import divide, root
from sparsejax.core.plan import plan_for
from sparsejax.core.slab import LADDER_RATIO, NARROWEST, Slab
from sparsejax.core.working_set import grow
from sparsejax.engines.posterior.local_search import LocalSearch
from sparsejax.engines.posterior.setting import Setting
from sparsejax.engines.posterior.tempered_gibbs import STRIDE, States, Sums, TemperedGibbs, Walk
from sparsejax.engines.subsets.search import search_subsets

RECORDS = 36  # States that a chain records in an epoch. Those of the last few epochs are kept.
EPOCH, EPOCHS_KEPT, WARM_UP = RECORDS * STRIDE, 14, 3
# With no number of draws given, chains stop at the first of these (draws, Monte Carlo error) that they meet.
GOALS = ((2000, 0.004), (8000, 0.01), (40_000, 1.0))


class Request(NamedTuple):
    """What P problems' chains are asked to do."""

    settings: Setting
    gammas: Array  # (P,)
    learns_rate: Any
    draws: Any  # For each chain; 0 to go by the error.
    key: Array


class Chains(NamedTuple):
    """C chains for each of P problems."""

    inside: Array  # (P, C, D)
    sums: Sums  # (P, C)
    states: States  # (P, C, EPOCHS_KEPT)
    width: Array  # (P,) the slab's.
    epochs: Array  # (P,) epochs run since warm-up; negative during it.
    finished: Array  # (P,)
    demand: Array
    progress: Array  # (P,) the draws made, as a share of the estimated number needed.


def run_chains(design: Design, request: Request, count: int) -> Chains:
    capacities = plan_for(design, request).sampler_capacities

    def advance(capacity: int, chains: Chains) -> Chains:
        rules, idle = _rules(request, chains)
        with progress_span(0, 0):
            walks = search_subsets(design, rules, capacity, 1, capacity + EPOCH, idle).memory
        return _absorb(request, chains, walks, capacity == capacities[-1])

    def widen(capacity: int, chains: Chains) -> Chains:
        if capacity == capacities[0]:
            return chains
        return chains._replace(states=_widen(chains.states, capacity))

    start = _init(request, count, capacities[0])
    return grow(advance, start, capacities, lambda _: 1, widen, lambda chains: chains.progress)


def inclusion_and_error(sums: Sums) -> tuple[Array, Array]:
    """One problem's inclusion (D,), and its standard error from the differences between chains."""
    total, count = sums.weight.sum(), len(sums.weight)
    inclusion = divide(sums.inclusion.sum(axis=0), total)
    deviations = divide(sums.inclusion - sums.weight[:, None] * inclusion, total)
    return jnp.minimum(inclusion, 1), root(jnp.sum(deviations**2, axis=0) * count / (count - 1))


@kernel(static=("count", "capacity"))
def _init(request: Request, count: int, capacity: int) -> Chains:
    problem, slab = request.settings.problem, request.settings.slab
    problems, features = problem.scale.shape

    def zeros(*shape: int, dtype: Any = problem.scale.dtype) -> Array:
        return jnp.zeros((problems, count, *shape), dtype)

    rows = (EPOCHS_KEPT, RECORDS, capacity)
    return Chains(
        inside=zeros(features, dtype=bool),
        sums=Sums(zeros(), zeros(features), zeros(features), *[zeros()] * 4),
        states=States(zeros(*rows[:2]), zeros(*rows, dtype=jnp.int32), zeros(*rows), zeros(*rows)),
        width=slab.width_for(problem.samples),  # Start from a unit-information prior.
        epochs=jnp.full(problems, -WARM_UP, jnp.int32),
        finished=~(problem.valid & jnp.isfinite(request.gammas)),
        demand=jnp.int32(0),
        progress=jnp.zeros(problems, problem.scale.dtype),
    )


@kernel(static=("capacity",))
def _widen(states: States, capacity: int) -> States:
    widths = [(0, 0)] * 4 + [(0, capacity - states.mean.shape[-1])]
    return States(states.weight, *(jnp.pad(field, widths) for field in states[1:]))


@kernel()
def _rules(request: Request, chains: Chains) -> tuple[TemperedGibbs, Array]:
    """A lane for each chain, and which are idle. A problem's random numbers do not depend on the others."""
    (problems, count, _), dtype = chains.inside.shape, chains.width.dtype
    owner, chain = np.divmod(np.arange(problems * count), count)
    key = jax.random.wrap_key_data(request.key, impl="threefry2x32")
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, chains.epochs + WARM_UP)
    uniform = jax.vmap(lambda key: jax.random.uniform(key, (count, EPOCH, 2), jnp.float32))(keys)
    left = jnp.where((request.draws > 0) & (chains.epochs >= 0), request.draws - EPOCH * chains.epochs, EPOCH)
    by_problem = request.settings, request.gammas, chains.width, jnp.minimum(left, EPOCH), chains.finished
    settings, gammas, width, length, idle = take(by_problem, owner)
    local = LocalSearch(settings, gammas, width, chains.inside[owner, chain].astype(dtype), None)
    blank = jax.tree.map(jnp.zeros_like, take(chains.states, (owner, chain, 0)))
    learns_rate = jnp.full(len(owner), request.learns_rate)
    return TemperedGibbs(local, learns_rate, length, uniform[owner, chain], blank), idle


@kernel(donate=("chains",))
def _absorb(request: Request, chains: Chains, walks: Walk, last: bool) -> Chains:
    """Add an epoch's results, or discard them if a chain ran out of slots below the `last` capacity."""
    walks = jax.tree.map(lambda field: field.reshape(*chains.inside.shape[:2], *field.shape[1:]), walks)
    crowded = (walks.largest.max(axis=1) >= chains.states.mean.shape[-1]) & jnp.logical_not(last)

    def absorb(slab: Slab, old: Chains, walk: Walk, crowded: Array) -> Chains:
        sums = select(old.epochs >= 0, jax.tree.map(jnp.add, old.sums, walk.sums), old.sums)
        # Warm-up's states are written where those of the first epoch will replace them.
        states = put(old.states, np.s_[:, jnp.maximum(old.epochs, 0) % EPOCHS_KEPT], walk.states)
        wanted = jnp.maximum(divide(walk.sums.squares.sum(), walk.sums.size.sum()), NARROWEST)
        rung = NARROWEST * LADDER_RATIO ** jnp.round(jnp.log(wanted / NARROWEST) / math.log(LADDER_RATIO))
        width = jnp.where(old.epochs < 0, slab.width_for(rung), old.width)
        draws, error = EPOCH * (old.epochs + 1), inclusion_and_error(sums)[1].max()
        # The error falls as one over the root of the draws.
        needed = jnp.stack([jnp.fmax(least, draws * (error / most) ** 2) for least, most in GOALS]).min()
        needed = jnp.where(request.draws > 0, request.draws, needed)
        progress = jnp.minimum((draws + EPOCH * WARM_UP) / (needed + EPOCH * WARM_UP), 1).astype(error.dtype)
        new = Chains(walk.inside, sums, states, width, old.epochs + 1, draws >= needed, old.demand, progress)
        return select(old.finished | crowded, old, new)

    demands = walks.largest.max(axis=1)
    chains = jax.vmap(absorb)(request.settings.slab, chains._replace(demand=demands), walks, crowded)
    return chains._replace(demand=jnp.max(jnp.where(chains.finished, -1, demands)))
