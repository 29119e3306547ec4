"""Taking a whole grid of mean-field lanes to their fixed points, for a batch of problems.

Lanes of all problems form one pool. Each block of steps goes to the first few that are unfinished, so sparse
lanes, which converge in a few steps, do not keep stepping beside dense ones. The free energy is linear in γ,
so once all have converged, each γ can cheaply score every other lane's state, adopt a better one, and go on.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel, rehearsing
from sparsejax.core.lanes import (
    block_width,
    lane_block,
    narrowing_threshold,
    next_lanes,
    once,
    put,
    select,
    take,
)
from sparsejax.core.plan import MeanFieldPlan
from sparsejax.core.status import RUNNING, Status
from sparsejax.core.working_set import grow
from sparsejax.engines.mean_field.descent import Descent, begin_descent, descend
from sparsejax.engines.mean_field.model import Model, Point, Variances, undamped_change
from sparsejax.engines.mean_field.restricted import descend_on_working_set, room_wanted

STEPS_PER_BLOCK = 16
# L-BFGS starts each block with no memory, and a slow lane needs that memory most. So once every lane in it
# has begun, a block may go on for this many steps, or until it has read this many entries of X.
MOST_STEPS, MOST_ENTRIES = 256, 2**36
SLOW_STEPS = 32  # A lane that has taken this many goes on with a working set.
STEPS_BETWEEN_WORKING_SETS = 4
ADOPTIONS = 3  # The most times that a lane restarts from another's state.


class Grid(NamedTuple):
    """P problems at L values of γ each."""

    models: Model  # (P,), whose `prior` is the offset that γ is added to.
    gammas: Array  # (P, L)
    mass_limit: Array  # (P,) the Σ m at which a lane counts as interpolating.
    tol: Array  # (P, L)
    max_steps: Array
    enough_steps: Array  # (L,) after this many, a lane counts as converged wherever it is.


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
    adopted_energy: Array  # (P, L) the free energy of the state last adopted, which the next must beat.
    rounds_left: Array
    finished: Array
    demand: Array  # The room that slow lanes want in a working set: 0 if none is slow, −1 if all are done.


def waiting_lanes(effect: Array, variances: Variances, valid: Array) -> Lanes:
    """Lanes that have yet to take a step. Those that are not `valid` never will."""
    one, never = (jnp.full(valid.shape, value, effect.dtype) for value in (1, jnp.inf))
    status = jnp.where(valid, RUNNING, Status.INVALID_INPUT).astype(jnp.int32)
    return Lanes(effect, variances, one, never, jnp.zeros_like(one), never, jnp.zeros_like(status), status)


def solve_grid(plan: MeanFieldPlan, design: Design, grid: Grid, lanes: Lanes, adopts: np.ndarray) -> Lanes:
    """Take the running lanes to fixed points. Only those marked in `adopts` (L,) take on others' states."""
    narrows = plan.narrows
    capacities = plan.capacities if grid.models.switches is None else (0,)  # A working set is of columns.

    def advance(capacity: int, pool: _Pool) -> _Pool:
        count = block_width(pool.finished, plan.width) if narrows else plan.width
        # Run two lanes one after the other, which costs no more and avoids compiling for another width.
        count = 1 if narrows and count == 2 else count
        if narrows and rehearsing():  # Nearly every fit ends with one lane, so compile for that too.
            _advance(design, grid, pool, narrows, 1, 0)
        return _advance(design, grid, pool, narrows, count, capacity * (count <= plan.most_lanes))

    return grow(advance, _init(lanes, adopts), capacities, lambda _: 0).best


@kernel(donate=("lanes",))
def _init(lanes: Lanes, adopts: np.ndarray) -> _Pool:
    adopted_energy = jnp.broadcast_to(jnp.where(adopts, jnp.inf, -jnp.inf), lanes.gain.shape)
    finished = lanes.status != RUNNING
    return _Pool(
        lanes, lanes, adopted_energy.astype(lanes.gain.dtype), jnp.int32(ADOPTIONS), finished, jnp.int32(0)
    )


@kernel(static=("width", "capacity"), donate=("pool",))
def _advance(design: Design, grid: Grid, pool: _Pool, narrows: Array, width: int, capacity: int) -> _Pool:
    # A block lasts as long as its slowest lane. So lanes that have not begun go first, and those that outlast
    # a block then meet in later ones. Next comes the densest γ, whose neighbours need about as many steps.
    priority = 100 * (pool.running.steps == 0) + jnp.arcsinh(grid.gammas)  # arcsinh keeps γ's term below 100.
    index = next_lanes(pool.finished, width, priority)
    # End the block early once only this few lanes are running, if others are waiting or it can be narrowed.
    few = narrowing_threshold(width) * (narrows | (jnp.sum(~pool.finished) > width))
    lanes, demand = _run_block(design, grid, index, take(pool.running, index), few, capacity)
    running = put(pool.running, index, lanes)
    pool = pool._replace(running=running, finished=running.status != RUNNING)
    pool = lax.cond(pool.finished.all(), functools.partial(_adopt, grid.gammas), lambda pool: pool, pool)
    return pool._replace(demand=jnp.where(pool.finished.all(), -1, demand))


def _run_block(
    design: Design, grid: Grid, index: tuple[Array, ...], lanes: Lanes, few: Array, capacity: int
) -> tuple[Lanes, Array]:
    models, mass_limit = take((grid.models, grid.mass_limit), index[0])
    models = models._replace(prior=models.prior + grid.gammas[index][:, None])

    def step(state: tuple[Descent, Lanes]) -> tuple[Descent, Lanes]:
        descent, lanes = state
        descent = jax.vmap(functools.partial(descend, design))(models, descent)
        point, steps = descent.point, lanes.steps + 1
        change = jax.vmap(undamped_change)(models, point)
        status = jnp.where(steps >= grid.max_steps, Status.MAX_STEPS, RUNNING)
        converged = (change <= grid.tol[index]) | (steps >= grid.enough_steps[index[1]])
        status = jnp.where(converged, Status.CONVERGED, status)
        size = point.mass if point.size is None else point.size
        status = jnp.where(size > mass_limit, Status.TOO_DENSE, status).astype(jnp.int32)
        gain = descent.gain * descent.damping
        stepped = Lanes(
            point.effect, point.variances, gain, point.free_energy, point.mass, change, steps, status
        )
        return descent, select(lanes.status == RUNNING, stepped, lanes)

    def slow(lanes: Lanes) -> Array:
        return (lanes.status == RUNNING) & (lanes.steps >= SLOW_STEPS)

    start = jax.vmap(begin_descent)(models, lanes.effect, lanes.variances, lanes.gain)
    longest = int(np.clip(MOST_ENTRIES // (design.entries * len(lanes.steps)), STEPS_PER_BLOCK, MOST_STEPS))
    running = lanes.status == RUNNING
    length = jnp.where(jnp.any(running & (lanes.steps == 0)), STEPS_PER_BLOCK, longest)
    length = jnp.where(capacity > 0 and slow(lanes).any(), STEPS_BETWEEN_WORKING_SETS, length)
    few = jnp.clip(running.sum() - 1, 0, few)
    descent, lanes = lane_block(
        step, (start, lanes), length, lambda state: jnp.sum(state[1].status == RUNNING) > few
    )
    demand = jnp.max(slow(lanes) * jax.vmap(room_wanted)(models, descent.point))
    if not capacity:
        return lanes, demand

    def restricted(lane: tuple[Model, Point, Array, Lanes]) -> tuple[Array, Variances]:
        model, point, limit, state = lane
        steps = functools.partial(descend_on_working_set, design, model, point, limit, state.change, capacity)
        return once(slow(state), steps, (state.effect, state.variances))

    effect, variances = lax.map(restricted, (models, descent.point, mass_limit, lanes))
    return lanes._replace(effect=effect, variances=variances), demand


def _adopt(gammas: Array, pool: _Pool) -> _Pool:
    """Record what the lanes reached, then restart any for which another's state has a lower free energy."""

    def converged_energy(lanes: Lanes) -> Array:
        return jnp.where(lanes.status == Status.CONVERGED, lanes.free_energy, jnp.inf)

    running = pool.running
    best = select(converged_energy(running) <= converged_energy(pool.best), running, pool.best)
    best = best._replace(steps=running.steps)
    energy = converged_energy(best)
    offers = energy[:, None, :] - (gammas[:, :, None] - gammas[:, None, :]) * best.mass[:, None, :]
    donor, offer = jnp.argmin(offers, axis=2), jnp.min(offers, axis=2)
    margin = 0.01 + 1e-5 * jnp.abs(offer)
    # A lane that went on to interpolate would do so again from any state that is worse than its own.
    own = jnp.where(running.status == Status.TOO_DENSE, jnp.minimum(running.free_energy, energy), energy)
    adopting = (offer + margin < jnp.minimum(own, pool.adopted_energy)) & (pool.rounds_left > 0)
    adopting &= (running.status == Status.CONVERGED) | (running.status == Status.TOO_DENSE)

    donors = take(best, (jnp.arange(len(gammas))[:, None], donor))
    donors = donors._replace(steps=running.steps, status=jnp.full_like(running.status, RUNNING))
    adopted_energy = jnp.where(adopting, offer, pool.adopted_energy)
    running = select(adopting, donors, running)
    return _Pool(running, best, adopted_energy, pool.rounds_left - 1, ~adopting, pool.demand)
