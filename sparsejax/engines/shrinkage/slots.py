"""One sweep of C chains over a genome's summary statistics, at a cost independent of the density of variants.

A block's rows are eigenvectors of its correlations, so the spike only adds τ²λ_k to the noise of row k, and
is integrated out. What is left are the few effects in the slabs. They are a Poisson process over the
variants, and a block holds them in L slots. A visit to a slot takes its effect out, and chooses among no
effect, one at its old place, and one at a new place that is drawn from a fixed proposal q. If the block has n
other effects, slab k at variant j has the odds

    λ_k e^offset_j BF_jk / (2 q_j (L − n)),

which leaves the posterior as it is, whatever q and L are (Carlin and Chib, 1995).
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import ndtri

from sparsejax.core.designs.blocks import BlockDiagonal
from sparsejax.core.linalg import inner
from sparsejax.core.problem import LARGEST_OFFSET
from sparsejax.engines.shrinkage.annotations import Annotations, Enrichment, draw_enrichment
from sparsejax.engines.shrinkage.prior import SLAB_SHAPE, SLABS, Parameters, Prior, draw_factor

UNIFORM_SHARE = 0.25  # The share of proposals that are uniform over their block.
PRIOR_ROWS = 50.0  # The prior on the noise variance is worth this many rows of variance 1.


class Genome(NamedTuple):
    """What does not change. Effects are for standardised variants, in standard deviations of y."""

    design: BlockDiagonal
    offset: Array  # (D,)
    annotations: Annotations | None
    prior: Prior
    levels: Array  # (bins,) the values that λ is rounded to,
    counts: Array  # and how many rows have each.


class Blocks(NamedTuple):
    """G groups of W blocks. Those of a group are visited side by side, and all have L slots."""

    slots: Any  # (G,) L.
    first: Any  # (G, W) the first variant,
    size: Any  # and how many there are; 0 for padding.
    favoured: Any  # (G, W, Q) variants to propose.
    gains: Any  # (G, W, K)
    bins: Any  # (G, W, K) the level of each row.


class Slots(NamedTuple):
    """(G, most slots, W, C)."""

    variant: Any
    component: Any  # The slab, counting from 1; or 0 for an empty slot.
    effect: Any


class State(NamedTuple):
    """The first two fields have an entry for each number of rows K that blocks are padded to."""

    slots: Any
    left: Any  # (G, W, C, K) y less the slabs' effects.
    parameters: Parameters
    enrichment: Enrichment | None


class Tally(NamedTuple):
    """Sums over a sweep's slots."""

    # (D, 3) the sum of effects, their number, and their number in visible slabs. It accumulates over sweeps.
    by_variant: Array
    by_slab: Array  # (C, SLABS)
    annotated: Array  # (C, A) the effects' rows of annotations.
    squares: Array  # (bins, C) of `left`.


def variances(genome: Genome, parameters: Parameters, bins: Array) -> Array:
    """Each row's variance from the noise and the spike, σ² + τ²λ: (..., K) to (..., C, K)."""
    return parameters.noise[:, None] + parameters.width[:, None] * genome.levels[bins][..., None, :]


def log_weights(prior: Prior, odds: Array, score: Array, information: Array) -> tuple[Array, Array]:
    """(SLABS, ...) ln λ_k BF_k, and the effect's variance given each slab. `odds` has a slab axis too."""
    slabs = prior.slabs.reshape(-1, *[1] * score.ndim)
    spread = slabs / (1 + slabs * information)
    return jnp.log(odds) + (score**2 * spread - jnp.log1p(slabs * information)) / 2, spread


def sweep(
    key: Array,
    genome: Genome,
    blocks: tuple[Blocks, ...],
    log_proposal: Array,
    state: State,
    by_variant: Array,
) -> tuple[State, Array]:
    """Draw every slot, and then the prior's parameters. `log_proposal` (D,) is ln q."""
    count, dtype = len(state.parameters.noise), by_variant.dtype
    columns = 0 if genome.annotations is None else len(genome.annotations.spreads)
    shapes = (count, SLABS), (count, columns), (len(genome.levels), count)
    tally, found = Tally(by_variant, *(jnp.zeros(shape, dtype) for shape in shapes)), []
    keys = jax.random.split(key, len(blocks) + 1)

    def of_group(tally: Tally, group: tuple) -> tuple[Tally, tuple[Slots, Array]]:
        return _sweep_group(genome, log_proposal, state, tally, *group)

    for at, groups in enumerate(zip(blocks, state.slots, state.left, strict=True)):
        tally, own = lax.scan(of_group, tally, (jax.random.split(keys[at], len(groups[2])), *groups))
        found.append(own)
    slots, left = zip(*found, strict=True)
    return State(slots, left, *_draw_parameters(keys[-1], genome, state, tally)), tally.by_variant


def _sweep_group(
    genome: Genome,
    log_proposal: Array,
    state: State,
    tally: Tally,
    key: Array,
    blocks: Blocks,
    slots: Slots,
    left: Array,
) -> tuple[Tally, tuple[Slots, Array]]:
    design, table, dtype = genome.design, genome.annotations, left.dtype
    precision, gains = 1 / variances(genome, state.parameters, blocks.bins), blocks.gains[:, None]
    weights, odds = precision * gains**2, state.parameters.odds.T[:, None, None]
    visible = genome.prior.visible(state.parameters._replace(width=0 * state.parameters.width))[:, 0, 0]

    def visit(at: Array, carry: tuple) -> tuple:
        slots, left, filled, by_variant = carry
        old = Slots(*(field[at] for field in slots))
        uniform = jax.random.uniform(jax.random.fold_in(key, at), (4, *old.effect.shape), dtype, 1e-7)
        places = _propose(blocks, uniform[:2])
        places = places.at[0].set(jnp.where(old.component > 0, old.variant, places[0]))
        rows = design.rows_of(places, left.shape[-1])  # (2, W, C, K)
        left += old.effect[..., None] * rows[0] * gains
        score, information = jnp.sum(rows * (left * precision * gains), -1), jnp.sum(rows**2 * weights, -1)
        logs, spread = log_weights(genome.prior, odds, score, information)
        others = filled - (old.component > 0)
        vacant = (blocks.slots - others).astype(dtype)
        logs += genome.offset[places] - log_proposal[places] - jnp.log(2 * vacant)
        if table is not None and state.enrichment is not None:
            learnt = jnp.sum(table.table[places].astype(dtype) * state.enrichment.effects, -1)
            logs += learnt.clip(-LARGEST_OFFSET, LARGEST_OFFSET)
        logs = jnp.where(blocks.size[:, None] > 0, lax.collapse(logs, 0, 2), -jnp.inf)
        choice = _choose(jnp.concatenate([jnp.zeros_like(logs[:1]), logs]), uniform[2])
        component, is_new = (choice + 1) // 2, (choice > 0) & (choice % 2 == 0)
        spreads = lax.collapse(spread, 0, 2)
        variance = sum(jnp.where(choice == 1 + k, each, 0) for k, each in enumerate(spreads))
        effect = variance * jnp.where(is_new, score[1], score[0]) + jnp.sqrt(variance) * ndtri(uniform[3])
        new = Slots(jnp.where(is_new, places[1], places[0]), component.astype(jnp.int8), effect)
        left -= effect[..., None] * jnp.where(is_new[..., None], rows[1], rows[0]) * gains
        terms = jnp.stack([effect, component > 0, visible[component]], -1)
        by_variant = by_variant.at[new.variant].add(terms)
        slots = Slots(*(field.at[at].set(own) for field, own in zip(slots, new, strict=True)))
        return slots, left, others + (component > 0), by_variant

    start = slots, left, jnp.sum(slots.component > 0, axis=0, dtype=jnp.int32), tally.by_variant
    slots, left, _, by_variant = lax.fori_loop(0, blocks.slots, visit, start)

    def annotate(at: Array, total: Array) -> Array:
        rows = table.table[slots.variant[at]].astype(dtype)  # type: ignore[union-attr]
        return total + jnp.sum(rows * (slots.component[at] > 0)[..., None], axis=0)

    by_slab = [jnp.sum(slots.component == 1 + k, axis=(0, 1), dtype=dtype) for k in range(SLABS)]
    return Tally(
        by_variant,
        tally.by_slab + jnp.stack(by_slab, axis=1),
        tally.annotated if table is None else lax.fori_loop(0, blocks.slots, annotate, tally.annotated),
        tally.squares + jnp.zeros_like(tally.squares).at[blocks.bins].add(left.swapaxes(1, 2) ** 2),
    ), (slots, left)


def _propose(blocks: Blocks, uniform: Array) -> Array:
    """Variants from q, for `uniform` (..., W, C)."""
    size, count = blocks.size[:, None], blocks.favoured.shape[1]
    within = (uniform / UNIFORM_SHARE * size).astype(jnp.int32).clip(0, jnp.maximum(size - 1, 0))
    anywhere = blocks.first[:, None] + within
    place = ((uniform - UNIFORM_SHARE) / (1 - UNIFORM_SHARE) * count).astype(jnp.int32).clip(0, count - 1)
    return jnp.where(
        uniform < UNIFORM_SHARE, anywhere, blocks.favoured[jnp.arange(len(size))[:, None], place]
    )


def _choose(logs: Array, uniform: Array) -> Array:
    """An index on the first axis, with probabilities in proportion to e^logs."""
    weights = jnp.exp(logs - logs.max(axis=0))
    remaining, choice = uniform * weights.sum(axis=0), jnp.int32(0)
    for k in range(1, len(weights)):
        remaining -= weights[k - 1]
        choice = jnp.where((remaining > 0) & (weights[k] > 0), k, choice)
    return choice


def _draw_parameters(
    key: Array, genome: Genome, state: State, tally: Tally
) -> tuple[Parameters, Enrichment | None]:
    prior, table, enrichment = genome.prior, genome.annotations, state.enrichment
    keys, exposure = jax.random.split(key, 3), prior.exposure
    if table is not None and enrichment is not None:
        fixed = genome.offset[table.sampled]
        levels = fixed + jnp.log(state.parameters.odds.sum(axis=1, keepdims=True))
        enrichment = draw_enrichment(keys[0], table, enrichment, tally.annotated, levels, jnp.exp)
        learnt = table._replace(table=table.table[table.sampled]).offsets(enrichment.effects)
        exposure = inner(jnp.exp(fixed + learnt), table.weights)[:, None]
    gammas = jax.random.gamma(keys[1], SLAB_SHAPE + tally.by_slab, dtype=tally.by_slab.dtype)
    odds = jnp.maximum(gammas / (prior.rates + exposure), 1e-30)

    def draw_variances(at: Array, old: tuple[Array, Array]) -> tuple[Array, Array]:
        """τ² or σ² in turn. Their posteriors may be wide or very narrow, so the steps have three sizes."""
        (width, noise), is_width = old, at % 2 == 0
        levels, counts = genome.levels[:, None], genome.counts[:, None]
        before = noise + width * levels

        def log_density(factors: Array) -> Array:
            change = (factors[:, None] - 1) * jnp.where(is_width, width * levels, noise) / before
            fit = counts * jnp.log1p(change) - tally.squares / before * change / (1 + change)
            # σ² may exceed 1, by confounding. It may not fall below, as the panel's smallest eigenvalues
            # would wrongly pull it there.
            of_noise = -PRIOR_ROWS / 2 * (jnp.log(factors) + 1 / (factors * noise))
            of_noise = jnp.where(factors * noise >= 1, of_noise, -jnp.inf)
            return jnp.where(is_width, prior.of_log_width(factors * width), of_noise) - fit.sum(axis=1) / 2

        widest = 2 * 0.15 ** (at // 2).astype(width.dtype)
        factor = draw_factor(jax.random.fold_in(keys[2], at), log_density, width, widest)
        return jnp.where(is_width, width * factor, width), jnp.where(is_width, noise, noise * factor)

    width, noise = lax.fori_loop(0, 6, draw_variances, state.parameters[1:])
    return Parameters(odds, jnp.maximum(width, prior.least_width(width)), noise), enrichment
