"""Settling a whole grid of mean-field lanes, for a batch of problems.

Lanes of all problems form one pool. Each block of steps goes to the first few that are unfinished, so sparse
lanes, which settle in a few steps, do not ride along with dense ones. The free energy is linear in γ, so once
all have settled each γ can score every other lane's state for free, adopt a better one, and settle again.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.compiling import kernel, on_cpu
from sparsejax.core.design import Design
from sparsejax.core.focus import focus, focus_capacity
from sparsejax.core.lanes import crew_size, drive, once, put, select, take
from sparsejax.core.mean_field import (
    Descent,
    Model,
    Point,
    Variances,
    begin_descent,
    descend,
    undamped_change,
)
from sparsejax.core.status import Status

RUNNING = -1
STEPS_PER_BLOCK = 16
STEPS_BETWEEN_FOCUSES = 4
ADOPTIONS = 3
LARGE_DESIGN = 2**22  # Entries.


class Grid(NamedTuple):
    """P problems at L values of γ each."""

    models: Model  # (P,), whose `prior` is the offset that γ is added to.
    gammas: Array  # (P, L)
    mass_limit: Array  # (P,) the Σ m at which a lane counts as interpolating.
    tol: Array  # (P, L)
    max_steps: Array
    enough_steps: Array  # (L,) after this many, a lane counts as settled wherever it is.


class Lanes(NamedTuple):
    """A state for each problem and γ: every field has leading axes (P, L)."""

    effect: Array
    variances: Variances
    gain: Array
    free_energy: Array
    mass: Array
    change: Array
    steps: Array
    status: Array


class _Pool(NamedTuple):
    running: Lanes
    best: Lanes
    adopted_energy: Array  # (P, L) what an offer must beat: the last one taken.
    rounds_left: Array
    finished: Array


def settle(
    design: Design, grid: Grid, effect: Array, variances: Variances, valid: Array, adopts: np.ndarray
) -> Lanes:
    """Take lanes from `effect` (P, L, D) and `variances` (P, L) to fixed points.

    Lanes that are not `valid` (P, L) stay put. Only those marked in `adopts` (L,) take on others' states.
    """
    widths = _widths(design, *valid.shape)

    def advance(pool: _Pool) -> _Pool:
        return _advance(design, grid, pool, crew_size(pool.finished, widths))

    return drive(advance, _init(effect, variances, valid, adopts)).best


def _widths(design: Design, problems: int, points: int) -> list[int]:
    """The lanes in a block, and then in one for stragglers if that is worth compiling."""
    if not on_cpu():
        return [min(problems * points, 512)]
    # Four lanes cost little more than one, and a wider block idles behind its slowest lane. Many problems do
    # fill a wider one, which pays once X is too large for the cache.
    widest = min(max(problems, 8), 64) if design.entries >= LARGE_DESIGN else 8
    width = min(problems * points, 4 * problems, widest)
    return [width, 4] if width >= 16 else [width]


@kernel(donate=("effect",))
def _init(effect: Array, variances: Variances, valid: Array, adopts: np.ndarray) -> _Pool:
    one, never = jnp.ones_like(variances.noise), jnp.full_like(variances.noise, jnp.inf)
    status = jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    lanes = Lanes(effect, variances, one, never, jnp.zeros_like(one), never, jnp.zeros_like(status), status)
    return _Pool(lanes, lanes, jnp.where(adopts, never, -never), jnp.int32(ADOPTIONS), ~valid)


@kernel(static=("width",), donate=("pool",))
def _advance(design: Design, grid: Grid, pool: _Pool, width: int) -> _Pool:
    # Densest first, and the same γ of different problems together: neighbours need similar numbers of steps.
    _, chosen = lax.top_k(jnp.where(pool.finished, -jnp.inf, grid.gammas).ravel().astype(jnp.float32), width)
    index = jnp.divmod(chosen, grid.gammas.shape[1])
    running = put(pool.running, index, _run_block(design, grid, index, take(pool.running, index)))
    pool = pool._replace(running=running, finished=running.status != RUNNING)
    return lax.cond(pool.finished.all(), functools.partial(_adopt, grid.gammas), lambda pool: pool, pool)


def _run_block(design: Design, grid: Grid, index: tuple[Array, Array], lanes: Lanes) -> Lanes:
    models, mass_limit = take((grid.models, grid.mass_limit), index[0])
    models = models._replace(prior=models.prior + grid.gammas[index][:, None])

    def step(carry: tuple[int, Descent, Lanes]) -> tuple[int, Descent, Lanes]:
        count, descent, lanes = carry
        descent = jax.vmap(functools.partial(descend, design))(models, descent)
        point, steps = descent.point, lanes.steps + 1
        change = jax.vmap(undamped_change)(models, point)
        status = jnp.where(steps >= grid.max_steps, Status.MAX_STEPS, RUNNING)
        settled = (change <= grid.tol[index]) | (steps >= grid.enough_steps[index[1]])
        status = jnp.where(settled, Status.CONVERGED, status)
        status = jnp.where(point.mass > mass_limit, Status.TOO_DENSE, status).astype(jnp.int32)
        gain = descent.gain * descent.damping
        stepped = Lanes(
            point.effect, point.variances, gain, point.free_energy, point.mass, change, steps, status
        )
        return count + 1, descent, select(lanes.status == RUNNING, stepped, lanes)

    def slow(lanes: Lanes) -> Array:
        return (lanes.status == RUNNING) & (lanes.steps >= STEPS_PER_BLOCK)

    def proceed(carry: tuple[int, Descent, Lanes]) -> Array:
        count, _, lanes = carry
        length = jnp.where(capacity > 0 and slow(lanes).any(), STEPS_BETWEEN_FOCUSES, STEPS_PER_BLOCK)
        return (count < length) & jnp.any(lanes.status == RUNNING)

    capacity = focus_capacity(design)
    start = jax.vmap(begin_descent)(models, lanes.effect, lanes.variances, lanes.gain)
    _, descent, lanes = lax.while_loop(proceed, step, (0, start, lanes))
    if not capacity:
        return lanes

    def hurry(lane: tuple[Model, Point, Array, Lanes]) -> tuple[Array, Variances]:
        model, point, limit, state = lane
        focused = functools.partial(focus, design, model, point, limit, state.change, capacity)
        return once(slow(state), focused, (state.effect, state.variances))

    effect, variances = lax.map(hurry, (models, descent.point, mass_limit, lanes))
    return lanes._replace(effect=effect, variances=variances)


def _adopt(gammas: Array, pool: _Pool) -> _Pool:
    """Record what the lanes reached, then restart each one that another's state would serve better."""

    def converged_energy(lanes: Lanes) -> Array:
        return jnp.where(lanes.status == Status.CONVERGED, lanes.free_energy, jnp.inf)

    running = pool.running
    best = select(converged_energy(running) <= converged_energy(pool.best), running, pool.best)
    best = best._replace(steps=running.steps)
    energy = converged_energy(best)
    offers = energy[:, None, :] - (gammas[:, :, None] - gammas[:, None, :]) * best.mass[:, None, :]
    donor, offer = jnp.argmin(offers, axis=2), jnp.min(offers, axis=2)
    margin = 0.01 + 1e-5 * jnp.abs(offer)
    adopting = (offer + margin < jnp.minimum(energy, pool.adopted_energy)) & (pool.rounds_left > 0)
    adopting &= (running.status == Status.CONVERGED) | (running.status == Status.TOO_DENSE)

    donors = take(best, (jnp.arange(len(gammas))[:, None], donor))
    donors = donors._replace(steps=running.steps, status=jnp.full_like(running.status, RUNNING))
    adopted_energy = jnp.where(adopting, offer, pool.adopted_energy)
    return _Pool(select(adopting, donors, running), best, adopted_energy, pool.rounds_left - 1, ~adopting)
