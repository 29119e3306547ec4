"""Running C chains over a genome's summary statistics until their scores agree. It needs concrete arrays.

During warm-up, a pass over all variants after each epoch finds where effects should be proposed. The
proposals are then fixed, and a sweep reads only the variants that it visits.
"""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.blocks import BlockDiagonal, members_of
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.device.hardware import hardware
from sparsejax.core.lanes import report, take
from sparsejax.engines.shrinkage.annotations import Annotations, Enrichment
from sparsejax.engines.shrinkage.chains import AGREEMENT, ENOUGH_DRAWS, EPOCH, FEWEST_DRAWS, MOST_SETTLING
from sparsejax.engines.shrinkage.prior import SLABS, WIDEST, Parameters, Prior
from sparsejax.engines.shrinkage.slots import (
    EVENLY,
    Blocks,
    Genome,
    Slots,
    State,
    log_weights,
    sweep,
    variances,
)

LEVELS = 256  # That the rows' λ are rounded to, on a log scale.
FAVOURED = 512  # Proposals for each block.
WARM_UP = 5  # Epochs, at least.
KEPT_EPOCHS = 4  # Whose last draws are returned.


class Sample(NamedTuple):
    """Posterior means, unless it says otherwise."""

    coef: np.ndarray  # (D,) of standardised variants.
    inclusion: np.ndarray  # (D,) in the visible slabs.
    draws: np.ndarray  # (some, D) of `coef`.
    explained: np.ndarray  # Draws of the share of the variance of y.
    enrichment: np.ndarray | None  # (A,) θ.
    slabs: np.ndarray
    disagreement: float
    count: int  # Of each chain's draws.


@dataclasses.dataclass
class _Run:
    """The chains between epochs, on the host and by block."""

    genome: Genome
    target: np.ndarray  # (blocks, K)
    bins: np.ndarray  # (blocks, K)
    first: np.ndarray  # (blocks,) variant,
    size: np.ndarray  # and how many.
    state: State  # Its slots are (blocks, slots, C), and `left` (blocks, C, K).
    slots: np.ndarray  # (blocks,) how many each may fill.


def sample_genome(
    key: Array,
    design: BlockDiagonal,
    target: np.ndarray,
    offset: np.ndarray,
    annotations: Annotations | None,
    count: int,
    draws: int,
) -> Sample:
    """`count` chains of so many `draws`; or with 0, of as many as they need. An `offset` of −inf excludes."""
    run, generator = (
        _start(design, target, offset, annotations, count),
        np.random.default_rng(np.asarray(key)),
    )
    marginal = _interest(run)
    interest, epochs, shares = marginal, 0, [0.0]
    while epochs < WARM_UP or (epochs < MOST_SETTLING and shares[-1] > 1.1 * shares[-2] + 1e-3):
        by_variant = _advance(run, key, epochs, _proposal(run, interest), generator, EPOCH)[0]
        interest = marginal + _interest(run) + _by_block(run, by_variant[:, 1].astype(float))
        epochs, shares = epochs + 1, [*shares, float(np.sum(run.state.slots.effect**2)) / count]
        report(0.4 * epochs / max(epochs + 1, WARM_UP))

    proposal, counted, needed, ends = _proposal(run, interest), 0, draws or FEWEST_DRAWS, list[State]()
    sums: Any = 0, 0, 0, 0
    explained, row_shares = [], np.asarray(design.row_shares).reshape(target.shape)[:, None]
    while counted < needed:
        found = _advance(run, key, epochs, proposal, generator, length := min(EPOCH, needed - counted))
        sums = [total + term for total, term in zip(sums, found, strict=True)]
        epochs, counted, ends = epochs + 1, counted + length, [*ends, run.state][-KEPT_EPOCHS:]
        explained.append(_explained(run.genome, run.target, run.bins, run.state, key, epochs))
        disagreement = float(np.sum(row_shares[:, 0] * sums[1].var(axis=1, ddof=1))) / counted**2 / count
        needed = draws or int(np.clip(counted * disagreement / AGREEMENT, FEWEST_DRAWS, ENOUGH_DRAWS))
        report(0.4 + 0.5 * counted / max(needed, counted))
    by_variant, _, of_spike, enrichment = (total / counted for total in sums)
    spike, found = jax.device_get(
        _with_spike(run.genome, run.bins, of_spike.mean(axis=1), _joined(ends), key)
    )
    found = found.copy()
    for at, (variant, _, effect) in enumerate(
        take(end.slots, (..., chain)) for end in ends for chain in range(count)
    ):
        np.add.at(found[at], variant.ravel(), effect.ravel())
    return Sample(
        coef=by_variant[:, 0] / count + spike,
        inclusion=(by_variant[:, 2] / count).clip(max=1),
        draws=found,
        explained=np.concatenate(jax.device_get(explained)),
        enrichment=None if annotations is None else enrichment.mean(axis=0),
        slabs=np.asarray(run.genome.prior.slabs),
        disagreement=disagreement,
        count=counted,
    )


def _start(
    design: BlockDiagonal, target: np.ndarray, offset: np.ndarray, annotations: Any, count: int
) -> _Run:
    host, dtype = jax.device_get(design), design.dtype
    values, largest = jax.device_get(_measure(design, target))
    # Level 0 is for padding, and level 1 for rows that no variant spans.
    top = max(float(values.max()), 1e-30)
    steps = np.log(values.clip(1e-30) / top) / np.log(1e6) * (LEVELS - 3)
    bins = np.where(host.gains > 0, (LEVELS - 1 + steps.round()).clip(1), 0).astype(np.int32)
    levels = np.append([0, 0], top * 1e6 ** np.linspace(-1, 0, LEVELS - 2)).astype(dtype)
    counts = np.bincount(bins.ravel(), minlength=LEVELS) * (np.arange(LEVELS) > 0)

    samples, features = np.median(host.gains.max(axis=1)) ** 2, max(np.isfinite(offset).sum(), 1)
    slabs = np.full(SLABS, np.clip(largest, 100 / samples, WIDEST))
    numbers = slabs, samples, features, max(np.exp(offset, dtype=float).sum(), 1e-20)
    prior = _ladder(Prior(*(np.asarray(number, dtype) for number in numbers)))
    genome = Genome(design, *jax.device_put((offset, annotations, prior, levels, counts.astype(dtype))))

    # Chains start apart, so that their agreement means something.
    apart = np.geomspace(0.5, 2, count, dtype=dtype)
    odds = apart[:, None] * np.minimum(0.03 / np.asarray(prior.slabs), 0.02 * features) / numbers[3]
    parameters = Parameters(odds.astype(dtype), (0.02 * apart / features).astype(dtype), 1 + 0 * apart)
    enrichment = None if annotations is None else Enrichment.start(count, annotations)
    first, size = np.array([(own.start, own.stop - own.start) for own in members_of(host)], np.int32).T
    slots = Slots(*(np.zeros((len(size), 0, count), kind) for kind in (np.int32, np.int8, dtype)))
    state = State(slots, np.repeat(target[:, None], count, axis=1), parameters, enrichment)  # type: ignore[arg-type]
    return _Run(genome, target, bins, first, size, state, np.zeros(len(size), int))


def _advance(
    run: _Run, key: Array, epoch: int, proposal: tuple[Any, Any], generator: np.random.Generator, length: int
) -> tuple[Any, ...]:
    """Run an epoch. It gives sums over the sweeps: by variant, of the fitted rows, of the spike's, and of θ."""
    filled = np.sum(run.state.slots.component > 0, axis=1)
    # A block has slots to spare, or it would limit its number of effects.
    wanted = np.maximum(
        1.5 * filled.mean(axis=1) + 3 * filled.mean(axis=1) ** 0.5 + 3, filled.max(axis=1) + 2
    )
    run.slots = np.maximum(np.ceil(wanted).astype(int), 3 * run.slots // 4)
    width = min(hardware().blocks_at_once, round_up(len(run.size), 1))
    order = pad_to(np.argsort(-run.slots, kind="stable"), (-(-len(run.size) // width) * width,), -1)
    order, most = order.reshape(-1, width), round_up(run.slots.max(), 1, 64)
    slots = run.slots[order[:, 0]].astype(np.int32)

    def grouped(by_block: np.ndarray) -> np.ndarray:
        found = np.asarray(by_block)[order]
        found[order < 0] = 0
        return found

    # Effects take slots at random, as they would in equilibrium.
    old = Slots(*(pad_to(grouped(field).swapaxes(2, 3), (most,)) for field in run.state.slots))
    sources = np.argsort(old.component == 0, axis=-1, kind="stable")[..., :most]
    places = np.argsort(generator.random(most) + (np.arange(most) >= slots[:, None]), axis=1).argsort(axis=1)
    sources = np.take_along_axis(sources, places[:, None, None], -1)
    new = Slots(*(np.moveaxis(np.take_along_axis(field, sources, -1), -1, 1) for field in old))
    favoured, log_proposal = proposal
    fields = run.first, run.size, favoured, run.genome.design.gains, run.bins
    blocks, state = (
        Blocks(slots, *map(grouped, fields)),
        run.state._replace(slots=new, left=grouped(run.state.left)),
    )
    found = wait(_epoch(run.genome, blocks, log_proposal, state, key, np.int32(epoch), np.int32(length)))
    state, (by_variant, *rows, enrichment) = jax.device_get(found)

    def ungrouped(field: np.ndarray) -> np.ndarray:
        return field.reshape(-1, *field.shape[2:])[np.argsort(order.ravel()[: len(run.size)])]

    own = Slots(*(ungrouped(field[:, : slots.max()].swapaxes(1, 2)) for field in state.slots))
    run.state = state._replace(slots=own, left=ungrouped(state.left))
    return by_variant, *map(ungrouped, rows), enrichment


def _interest(run: _Run) -> np.ndarray:
    """(D,) where in each block a further effect would be, with the odds flattened if they are extreme."""
    logs = np.asarray(_log_intensity(run.genome, run.bins, run.state._replace(slots=None)), float).clip(-1e3)
    top = np.repeat(np.maximum.reduceat(logs, run.first), run.size)
    return _by_block(run, np.exp((logs - top) / np.maximum(top / 10, 1)))


def _by_block(run: _Run, weights: np.ndarray) -> np.ndarray:
    """Scaled to sum to 1 in each block that has any."""
    return weights / np.repeat(np.add.reduceat(weights, run.first).clip(1e-300), run.size)


def _proposal(run: _Run, interest: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each block's favoured variants, spaced evenly through its `interest` (D,); and ln q."""
    points = np.arange(len(run.size))[:, None] + (np.arange(FAVOURED) + 0.5) / FAVOURED
    favoured = np.searchsorted(np.cumsum(_by_block(run, interest)), points).astype(np.int32)
    chance = np.bincount(favoured.ravel(), minlength=len(interest)) * ((1 - EVENLY) / FAVOURED)
    chance += np.repeat(EVENLY / run.size, run.size)
    return favoured, jax.device_put(np.log(chance).astype(run.target.dtype))


def _joined(states: list[State]) -> State:
    """As the chains of one state, without their slots."""
    parameters = Parameters(*map(np.concatenate, zip(*(state.parameters for state in states), strict=True)))
    return State(None, np.concatenate([state.left for state in states], axis=1), parameters, None)  # type: ignore[arg-type]


@kernel()
def _ladder(prior: Prior) -> Prior:
    return prior.at_noise(jnp.ones_like(prior.samples))


@kernel()
def _measure(design: BlockDiagonal, target: Array) -> tuple[Array, Array]:
    """Each row's λ, and the largest squared marginal effect."""
    estimates = design.products(target / jnp.where(design.gains > 0, design.gains, 1))
    return design.eigenvalues() * design.gains**2, jnp.max(estimates**2)


@kernel()
def _log_intensity(genome: Genome, bins: Array, state: State) -> Array:
    """(D,) the log-odds of one more effect at each variant, at the chains' mean."""
    design, precision = genome.design, 1 / variances(genome, state.parameters, bins).mean(axis=1)
    score = design.products(precision * design.gains * state.left.mean(axis=1))
    information = design.products(precision * design.gains**2, 2)
    logs = log_weights(genome.prior, state.parameters.odds.mean(axis=0)[:, None], score, information)[0]
    offset = genome.offset
    if genome.annotations is not None and state.enrichment is not None:
        offset += genome.annotations.offsets(state.enrichment.effects.mean(axis=0, keepdims=True))[0]
    return jax.nn.logsumexp(logs, axis=0) + offset


@kernel()
def _epoch(
    genome: Genome, blocks: Blocks, log_proposal: Array, state: State, key: Array, epoch: Array, length: Array
) -> tuple[State, tuple[Array, ...]]:
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), epoch)

    def step(at: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, (by_variant, residual, of_spike, enrichment) = carry
        state, by_variant = sweep(
            jax.random.fold_in(key, at), genome, blocks, log_proposal, state, by_variant
        )
        _, width, noise = state.parameters
        solved = state.left / variances(genome, state.parameters, blocks.bins)
        enrichment += 0 if state.enrichment is None else state.enrichment.effects
        return state, (
            by_variant,
            residual + noise[:, None] * solved,
            of_spike + width[:, None] * solved,
            enrichment,
        )

    nothing = 0 * (state.parameters.noise if state.enrichment is None else state.enrichment.effects)
    sums = jnp.zeros((len(log_proposal), 3), state.left.dtype), 0 * state.left, 0 * state.left, nothing
    return lax.fori_loop(0, length, step, (state, sums))


@kernel()
def _explained(genome: Genome, target: Array, bins: Array, state: State, key: Array, epoch: Any) -> Array:
    """(C,) the variance of the genetic value, with the spike's part of each row drawn."""
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), 2**30 + epoch)
    noise = state.parameters.noise[:, None]
    of_noise = noise / variances(genome, state.parameters, bins)
    error = jnp.sqrt(noise * (1 - of_noise).clip(0)) * jax.random.normal(key, of_noise.shape, noise.dtype)
    shares = genome.design.row_shares.reshape(target.shape)[:, None]
    return jnp.sum(shares * (target[:, None] - of_noise * state.left + error) ** 2, axis=(0, 2))


@kernel()
def _with_spike(genome: Genome, bins: Array, of_spike: Array, ends: State, key: Array) -> tuple[Array, Array]:
    """The spike's mean effects, and a draw of them for each of the `ends` (Matheron's rule)."""
    design, (_, width, noise) = genome.design, ends.parameters
    first, second = jax.random.split(jax.random.wrap_key_data(key, impl="threefry2x32"))
    drawn = jax.random.normal(first, (len(width), design.shape[1]), design.dtype)
    drawn *= jnp.sqrt(width)[:, None] * jnp.isfinite(genome.offset)
    rows = (
        design.multiply(drawn / design.spread, design.origin).reshape(len(width), *bins.shape).swapaxes(0, 1)
    )
    rows += jnp.sqrt(noise)[:, None] * jax.random.normal(second, rows.shape, rows.dtype)
    solved = width[:, None] * (ends.left - rows) / variances(genome, ends.parameters, bins)
    effects = design.products(jnp.concatenate([of_spike[None], solved.swapaxes(0, 1)]) * design.gains)
    return effects[0], drawn + effects[1:]
