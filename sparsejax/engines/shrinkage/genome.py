"""Running C chains over a genome's summary statistics until their scores agree. It needs concrete arrays.

During warm-up, a pass over all variants after each epoch finds where effects should be proposed. The
proposals are then fixed, and a sweep reads only the variants that it visits.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.blocks import BlockDiagonal, members_of
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import kernel, wait
from sparsejax.core.device.threads import in_threads
from sparsejax.core.lanes import report, take
from sparsejax.core.plan import Plan, plan_for
from sparsejax.engines.shrinkage.annotations import Annotations, Enrichment
from sparsejax.engines.shrinkage.chains import AGREEMENT, ENOUGH_DRAWS, EPOCH, MOST_SETTLING
from sparsejax.engines.shrinkage.genome_passes import draw_explained, log_intensity, measure, spike_effects
from sparsejax.engines.shrinkage.prior import SLABS, WIDEST, Parameters, Prior
from sparsejax.engines.shrinkage.slots import UNIFORM_SHARE, Blocks, Genome, Slots, State, sweep, variances

LEVELS = 256  # The rows' eigenvalues λ are rounded to this many values, on a log scale.
RANK_STEP = 64  # If there are many blocks, each is padded to a multiple of this many rows.
FEWEST_SLOTS = 32  # The arrays have room for at least this many, so that they seldom grow and recompile.
FEWEST_DRAWS = 40  # For each chain.
FAVOURED = 256  # Proposals for each block.
WARM_UP = 6  # Epochs, at least. They are half as long as those that count.
ANNOTATED_WARM_UP = 24  # The annotations' effects grow slowly from 0, as the others move to suit them.
KEPT_EPOCHS = 4  # The last draw of each of this many final epochs is returned.


class Sample(NamedTuple):
    """Posterior means, unless a field's comment says otherwise."""

    coef: np.ndarray  # (D,) of standardised variants.
    inclusion: np.ndarray  # (D,) the probability of an effect in the visible slabs.
    draws: np.ndarray  # (some, D) of `coef`.
    explained: np.ndarray  # Draws of the share of the variance of y.
    enrichment: np.ndarray | None  # (A,) θ.
    slabs: np.ndarray
    disagreement: float
    steps: int  # Draws of each chain.


@dataclasses.dataclass
class _Run:
    """The chains between epochs, on the host and by block."""

    plan: Plan
    genome: Genome
    target: np.ndarray  # (blocks, K)
    bins: np.ndarray  # (blocks, K)
    first: np.ndarray  # (blocks,) variant,
    size: np.ndarray  # and how many.
    state: State  # Its slots are (blocks, slots, C), and `left` (blocks, C, K).
    slots: np.ndarray  # (blocks,) how many each may fill.
    ranks: dict[int, np.ndarray]  # The blocks that are padded to each number of rows.


def sample_genome(
    key: Array,
    design: BlockDiagonal,
    target: np.ndarray,
    offset: np.ndarray,
    annotations: Annotations | None,
    count: int,
    draws: int,
) -> Sample:
    """`count` chains of `draws` each, or with 0 until they agree. An offset of −inf excludes a variant."""
    run = _start(design, target, offset, annotations, count)
    generator = np.random.default_rng(np.asarray(key))
    marginal = _next_effect_chances(run)
    interest, epochs, shares = marginal, 0, [0.0]
    warm_up = WARM_UP if annotations is None else ANNOTATED_WARM_UP
    while epochs < warm_up or (epochs < MOST_SETTLING and shares[-1] > 1.1 * shares[-2] + 1e-3):
        by_variant = _advance(run, key, epochs, _proposal(run, interest), generator, EPOCH // 2)[0]
        occupied = _normalize_blocks(run, by_variant[:, 1].astype(float))
        interest = marginal + _next_effect_chances(run) + occupied
        epochs, shares = epochs + 1, [*shares, float(np.sum(run.state.slots.effect**2)) / count]
        report(0.4 * epochs / max(epochs + 1, warm_up))

    proposal, counted, needed, ends = _proposal(run, interest), 0, draws or FEWEST_DRAWS, list[State]()
    sums: Any = 0, 0, 0, 0
    explained, row_shares = [], np.asarray(design.row_shares).reshape(target.shape)[:, None]
    while counted < needed:
        found = _advance(run, key, epochs, proposal, generator, length := min(EPOCH, needed - counted))
        sums = [total + term for total, term in zip(sums, found, strict=True)]
        epochs, counted, ends = epochs + 1, counted + length, [*ends, run.state][-KEPT_EPOCHS:]
        explained.append(draw_explained(run.genome, run.target, run.bins, run.state, key, epochs))
        disagreement = float(np.sum(row_shares[:, 0] * sums[1].var(axis=1, ddof=1))) / counted**2 / count
        needed = draws or int(np.clip(counted * disagreement / AGREEMENT, FEWEST_DRAWS, ENOUGH_DRAWS))
        report(0.4 + 0.5 * counted / max(needed, counted))
    by_variant, _, of_spike, enrichment = (total / counted for total in sums)
    spike, found = jax.device_get(
        spike_effects(run.genome, run.bins, of_spike.mean(axis=1), _joined(ends), key)
    )
    found = found.copy()
    for draw, (end, chain) in zip(found, itertools.product(ends, range(count)), strict=True):
        variant, _, effect = take(end.slots, (..., chain))
        np.add.at(draw, variant.ravel(), effect.ravel())
    return Sample(
        coef=by_variant[:, 0] / count + spike,
        inclusion=(by_variant[:, 2] / count).clip(max=1),
        draws=found,
        explained=np.concatenate(jax.device_get(explained)),
        enrichment=None if annotations is None else enrichment.mean(axis=0),
        slabs=np.asarray(run.genome.prior.slabs),
        disagreement=disagreement,
        steps=counted,
    )


def _start(
    design: BlockDiagonal, target: np.ndarray, offset: np.ndarray, annotations: Any, count: int
) -> _Run:
    host, dtype = jax.device_get(design), design.dtype
    values, largest = jax.device_get(measure(design, target))
    # Level 0 is for padding, and level 1 for rows that no variant spans.
    top = max(float(values.max()), 1e-30)
    steps = np.log(values.clip(1e-30) / top) / np.log(1e6) * (LEVELS - 3)
    bins = np.where(host.gains > 0, (LEVELS - 1 + steps.round()).clip(1), 0).astype(np.int32)
    levels = np.append([0, 0], top * 1e6 ** np.linspace(-1, 0, LEVELS - 2)).astype(dtype)
    counts = np.bincount(bins.ravel(), minlength=LEVELS) * (np.arange(LEVELS) > 0)

    samples, features = np.median(host.gains.max(axis=1)) ** 2, max(np.isfinite(offset).sum(), 1)
    slabs = np.full(SLABS, np.clip(largest, 100 / samples, WIDEST))
    numbers = slabs, samples, features, max(np.exp(offset, dtype=float).sum(), 1e-20)
    prior = _ladder(Prior(*(jnp.asarray(np.asarray(number, dtype)) for number in numbers)))
    genome = Genome(design, *jax.device_put((offset, annotations, prior, levels, counts.astype(dtype))))

    # Chains start apart, so that their agreement means something.
    apart = np.geomspace(0.5, 2, count, dtype=dtype)
    odds = apart[:, None] * np.minimum(0.03 / np.asarray(prior.slabs), 0.02 * features) / numbers[3]
    parameters = Parameters(odds.astype(dtype), (0.02 * apart / features).astype(dtype), 1 + 0 * apart)
    enrichment = None if annotations is None else Enrichment.start(count, annotations)
    first, size = np.array([(own.start, own.stop - own.start) for own in members_of(host)], np.int32).T
    slots = Slots(*(np.zeros((len(size), 0, count), kind) for kind in (np.int32, np.int8, dtype)))
    state = State(slots, np.repeat(target[:, None], count, axis=1), parameters, enrichment)
    plan = plan_for(design)
    step = RANK_STEP if len(size) > 4 * plan.shrinkage.genome_blocks else target.shape[1]
    padded = np.minimum(-(-np.count_nonzero(host.gains, axis=1) // step) * step, target.shape[1]).clip(1)
    ranks = {rank: np.flatnonzero(padded == rank) for rank in np.unique(padded).tolist()}
    return _Run(plan, genome, target, bins, first, size, state, np.zeros(len(size), int), ranks)


def _advance(
    run: _Run, key: Array, epoch: int, proposal: tuple[Any, Any], generator: np.random.Generator, length: int
) -> tuple[Any, ...]:
    """An epoch, and its sums over the sweeps: by variant, of the residual, of the spike's rows and of θ."""
    filled = np.sum(run.state.slots.component > 0, axis=1)
    # Give each block spare slots, so that their number does not cap its effects.
    wanted = np.maximum(1.5 * (mean := filled.mean(axis=1)) + 2 * mean**0.5, filled.max(axis=1)) + 1
    run.slots = np.maximum(np.ceil(wanted).astype(int), 3 * run.slots // 4)
    widest = run.plan.shrinkage.genome_blocks
    orders = {rank: _groups(own, run.slots, widest) for rank, own in run.ranks.items()}
    parts = [_grouped(run, order, rank, proposal[0], generator) for rank, order in orders.items()]
    blocks, slots, left = zip(*parts, strict=True)
    state = run.state._replace(slots=slots, left=left)

    def sweeps(state: State, half: int) -> Any:
        numbers = map(np.int32, (2 * epoch + half, length))
        return jax.device_get(wait(_epoch(run.genome, blocks, proposal[1], state, key, *numbers)))

    can_halve = run.plan.in_turns and filled.shape[1] % 2 == 0
    state, sums = _in_halves(sweeps, state) if can_halve else sweeps(state, 0)
    by_variant, residual, of_spike, enrichment = sums

    def by_block(fields: Any, shape: tuple[int, ...]) -> np.ndarray:
        whole = np.zeros(shape, fields[0].dtype)
        for order, field in zip(orders.values(), fields, strict=True):
            whole[order[order >= 0], : field.shape[2], : field.shape[3]] = field[order >= 0]
        return whole

    shape = len(run.size), run.slots.max(), filled.shape[1]
    by_field = zip(
        *([field[:, : shape[1]].swapaxes(1, 2) for field in own] for own in state.slots), strict=True
    )
    left, *rows = (by_block(fields, run.state.left.shape) for fields in (state.left, residual, of_spike))
    run.state = state._replace(slots=Slots(*(by_block(fields, shape) for fields in by_field)), left=left)
    return by_variant, *rows, 0 if enrichment is None else enrichment


def _in_halves(sweeps: Callable[[State, int], Any], state: State) -> Any:
    """Give each half of the chains a thread, since a sweep's operations are too small to use two cores."""

    def along_chains(function: Callable[..., Any], axes: Any, *trees: Any) -> Any:
        return jax.tree.map(
            lambda axis, *own: jax.tree.map(functools.partial(function, axis), *own), axes, *trees
        )

    def of_half(half: int) -> Any:
        return sweeps(along_chains(lambda axis, x: np.split(np.asarray(x), 2, axis)[half], axes, state), half)

    axes = State(slots=-1, left=2, parameters=0, enrichment=0)  # type: ignore[arg-type]
    (first, (counts, *sums)), (second, (more_counts, *more_sums)) = in_threads(of_half, range(2))
    state, sums = along_chains(
        lambda axis, *x: np.concatenate(x, axis), (axes, [2, 2, 0]), (first, sums), (second, more_sums)
    )
    return state, (counts + more_counts, *sums)


def _groups(blocks: np.ndarray, slots: np.ndarray, widest: int) -> np.ndarray:
    """(G, W) these blocks, those with the most slots first, and −1 for padding."""
    width = min(widest, round_up(len(blocks), 1))
    order = blocks[np.argsort(-slots[blocks], kind="stable")]
    return pad_to(order, (-(-len(order) // width) * width,), -1).reshape(-1, width)


def _grouped(
    run: _Run, order: np.ndarray, rank: int, favoured: np.ndarray, generator: np.random.Generator
) -> tuple[Blocks, Slots, np.ndarray]:
    """What a sweep needs of the blocks in `order`, which have at most `rank` rows."""
    slots = run.slots[order[:, 0]].astype(np.int32)
    most = round_up(max(slots.max(), FEWEST_SLOTS), 1)

    def of_groups(by_block: np.ndarray) -> np.ndarray:
        found = by_block[order]
        found[order < 0] = 0
        return found

    # Put the effects in random slots, as they are under the stationary distribution.
    old = Slots(*(of_groups(field).swapaxes(2, 3) for field in run.state.slots))
    old = Slots(*(pad_to(field, (max(most, field.shape[-1]),)) for field in old))
    sources = np.argsort(old.component == 0, axis=-1, kind="stable")[..., :most]
    places = np.argsort(generator.random(most) + (np.arange(most) >= slots[:, None]), axis=1).argsort(axis=1)
    sources = np.take_along_axis(sources, places[:, None, None], -1)
    new = Slots(*(np.moveaxis(np.take_along_axis(field, sources, -1), -1, 1) for field in old))
    fields = run.first, run.size, favoured, np.asarray(run.genome.design.gains)[:, :rank], run.bins[:, :rank]
    return Blocks(slots, *map(of_groups, fields)), new, of_groups(run.state.left[..., :rank])


def _next_effect_chances(run: _Run) -> np.ndarray:
    """(D,) the chance that a block's next effect is at each variant, tempered if the odds are extreme."""
    logs = np.asarray(log_intensity(run.genome, run.bins, run.state._replace(slots=None)), float).clip(-1e3)
    top = np.repeat(np.maximum.reduceat(logs, run.first), run.size)
    return _normalize_blocks(run, np.exp((logs - top) / np.maximum(top / 10, 1)))


def _normalize_blocks(run: _Run, weights: np.ndarray) -> np.ndarray:
    """`weights` (D,), scaled to sum to 1 in each block where they are not all 0."""
    return weights / np.repeat(np.add.reduceat(weights, run.first).clip(1e-300), run.size)


def _proposal(run: _Run, interest: np.ndarray) -> tuple[np.ndarray, Any]:
    """Each block's favoured variants, at even quantiles of its `interest` (D,); and ln q."""
    points = np.arange(len(run.size))[:, None] + (np.arange(FAVOURED) + 0.5) / FAVOURED
    favoured = np.searchsorted(np.cumsum(_normalize_blocks(run, interest)), points).astype(np.int32)
    chance = np.bincount(favoured.ravel(), minlength=len(interest)) * ((1 - UNIFORM_SHARE) / FAVOURED)
    chance += np.repeat(UNIFORM_SHARE / run.size, run.size)
    return favoured, jax.device_put(np.log(chance).astype(run.target.dtype))


def _joined(states: list[State]) -> State:
    """One state that holds the chains of all `states`, without their slots."""
    parameters = jax.tree.map(lambda *fields: np.concatenate(fields), *(state.parameters for state in states))
    return State(None, np.concatenate([state.left for state in states], axis=1), parameters, None)


@kernel()
def _ladder(prior: Prior) -> Prior:
    return prior.at_noise(jnp.ones_like(prior.samples))


@kernel()
def _epoch(
    genome: Genome,
    blocks: tuple[Blocks, ...],
    log_proposal: Array,
    state: State,
    key: Array,
    epoch: Array,
    length: Array,
) -> tuple[State, tuple[Any, ...]]:
    key = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), epoch)

    def step(at: Array, carry: tuple[State, Any]) -> tuple[State, Any]:
        state, (by_variant, *sums) = carry
        own_key = jax.random.fold_in(key, at)
        state, by_variant = sweep(own_key, genome, blocks, log_proposal, state, by_variant)
        _, width, noise = parameters = state.parameters
        solved = [
            left / variances(genome, parameters, own.bins)
            for left, own in zip(state.left, blocks, strict=True)
        ]
        terms = [noise[:, None] * rows for rows in solved], [width[:, None] * rows for rows in solved]
        learnt = state.enrichment and state.enrichment.effects
        return state, (by_variant, *jax.tree.map(jnp.add, sums, [*terms, learnt]))

    like = [list(state.left)] * 2 + [state.enrichment and state.enrichment.effects]
    nothing = jax.tree.map(jnp.zeros_like, like)
    by_variant = jnp.zeros((len(log_proposal), 3), log_proposal.dtype)
    return lax.fori_loop(0, length, step, (state, (by_variant, *nothing)))
