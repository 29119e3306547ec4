"""The exact spike-and-slab posterior, by visiting every subset of the free columns.

Subsets are the leaves of a binary tree. Each level decides one column, and one step of Gauss-Jordan
elimination on the Gram matrix serves every subset below it, so a leaf costs tens of operations, not k³. The
last levels are one batch, and the levels above them are counted through in a loop: memory does not grow with
the number of subsets. Totals are kept for each model size, from which every γ follows at no further cost.

A Gram matrix loses half the digits of its columns, so this step is always in float64. It cannot be traced.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from sparsejax.core.designs.base import Design
from sparsejax.core.device.compiling import kernel
from sparsejax.core.device.hardware import in_float64
from sparsejax.core.lanes import select
from sparsejax.core.linalg import epsilon, inner, matmul
from sparsejax.core.plan import plan_for
from sparsejax.core.problem import plain_columns
from sparsejax.core.slab import LADDER_RATIO, NARROWEST
from sparsejax.core.status import Status
from sparsejax.engines.posterior.evidence import Evidence
from sparsejax.engines.posterior.setting import Posterior, Setting

LIMIT = 25  # Free columns. Smaller problems are padded to this, so that all share one program.
BLOCKS_PER_CALL = 512  # Between calls, Ctrl-C is heard.
WIDEST = 1e9  # Only noise-free data get this far. A wider slab's ridge would be lost in rounding.


class Tally(NamedTuple):
    """Sums over the subsets of each size, weighted by evidence times prior at γ = 0, over exp(`peak`)."""

    peak: Any  # The log weight of the best subset.
    best: Any  # (LIMIT,) that subset.
    total: Any
    inclusion: Any  # (LIMIT,)
    coef: Any  # (LIMIT,)


def enumerate_posterior(design: Design, setting: Setting, gammas: np.ndarray) -> Posterior:
    """The posterior at each γ. A slab that is to be learnt takes, at each, the best width on a ladder."""
    free = np.flatnonzero(setting.problem.scale)
    if len(free) > LIMIT:
        raise ValueError(
            f"method='exact' can enumerate at most {LIMIT} free features, but X has {len(free)}. "
            "Pass method='mean_field', or fewer columns; those in keep do not count."
        )
    columns = plain_columns(design, setting.problem, np.append(free, np.zeros(LIMIT - len(free), int)))
    vectors = np.vstack([np.asarray(columns)[: len(free)], setting.problem.target], dtype=np.float64)
    gram, offset, gammas = vectors @ vectors.T, setting.offset[free].astype(float), gammas.astype(float)
    evidence = jax.tree.map(np.float64, setting.evidence._replace(ridge=setting.evidence.ridge[free]))

    levels = plan_for(design).enumerated_levels

    def at(width: float) -> Posterior:
        with in_float64():
            tally = _tally_subsets(gram, evidence.at_width(width), offset, levels)
        posterior = _mix(tally, gammas, width)
        # Each model's error is yᵀy − yᵀXβ, which is linear in its coefficients.
        error = np.maximum(gram[-1, -1] - posterior.coef @ gram[-1, :-1], 0)
        noise = evidence.known_noise or error * evidence.samples / max(evidence.degrees, 1)
        return posterior._replace(noise=np.broadcast_to(noise, gammas.shape))

    width = float(setting.slab.known_width) or NARROWEST
    best = last = at(width)
    while setting.learns_slab and width < WIDEST:
        width *= LADDER_RATIO
        previous, last = last, at(width)
        best = _better(last, best)
        if (last.score <= previous.score + 1e-9).all():
            break

    def widen(field: np.ndarray) -> np.ndarray:
        wide = np.zeros((len(gammas), design.shape[1]), field.dtype)
        wide[:, free] = field
        return wide

    return jax.tree.map(lambda field: widen(field) if field.ndim == 2 else field, best)


def _mix(tally: Tally, gammas: np.ndarray, width: float) -> Posterior:
    """Weigh the sizes by their prior at each γ."""
    peaks = tally.peak + gammas[:, None] * np.arange(len(tally.peak))
    top = peaks.max(axis=1)
    weights = np.exp(peaks - top[:, None])
    total = weights @ tally.total
    weights /= total[:, None]
    return Posterior(
        coef=weights @ tally.coef,
        inclusion=np.minimum(weights @ tally.inclusion, 1),
        map_support=tally.best[peaks.argmax(axis=1)],
        noise=None,
        width=np.full(len(gammas), width),
        score=top + np.log(total),
        change=np.zeros(len(gammas)),
        status=np.full(len(gammas), Status.CONVERGED, np.int32),
    )


def _better(new: Posterior, old: Posterior) -> Posterior:
    """At each γ, whichever has the higher score."""
    return jax.tree.map(lambda a, b: np.where(new.score > old.score + 1e-9, a.T, b.T).T, new, old)


def _tally_subsets(gram: np.ndarray, evidence: Evidence, offset: Any, levels: int) -> Tally:
    """Visit all subsets of k columns. Each field of the result has a leading axis for sizes 0 to `LIMIT`.

    Args:
        gram: (k + 1, k + 1), the inner products of the plain problem's columns and then its target.
        evidence: whose `ridge` is that of these k columns.
        offset: (k,) prior log-odds.
        levels: two to this many subsets are scored at once.
    """
    count = len(offset)
    padding = (LIMIT - count, 0)
    ridge: Any = np.pad(evidence.ridge, padding)
    evidence = evidence._replace(ridge=ridge)
    table = np.pad(gram, padding) + np.diag(np.append(evidence.ridge, [0]))
    offset = np.pad(offset, padding, constant_values=-np.inf)

    rows, sums = np.zeros(LIMIT + 1), np.zeros((LIMIT + 1, LIMIT))
    tally = Tally(rows - np.inf, sums > 0, rows, sums, sums)
    blocks = 2 ** max(count - levels, 0)
    for first in range(0, blocks, BLOCKS_PER_CALL):
        last = min(first + BLOCKS_PER_CALL, blocks)
        tally = jax.device_get(_visit(table, evidence, offset, tally, first, last, levels=levels))
    return Tally(*(field[:, LIMIT - count :] if field.ndim == 2 else field for field in tally))


@kernel(static=("levels",))
def _visit(
    table: Array, evidence: Evidence, offset: Array, tally: Tally, first: int, last: int, levels: int
) -> Tally:
    def add_block(block: Array, tally: Tally) -> Tally:
        chosen = (block >> jnp.arange(LIMIT - levels)[::-1]) % 2 == 1
        size = chosen.sum()
        old = jax.tree.map(lambda field: lax.dynamic_slice_in_dim(field, size, levels + 1), tally)
        merged = _merge(old, _tally_block(table, evidence, offset, chosen))
        return jax.tree.map(
            lambda field, part: lax.dynamic_update_slice_in_dim(field, part, size, 0), tally, merged
        )

    return lax.fori_loop(first, last, add_block, tally)


def _tally_block(table: Array, evidence: Evidence, offset: Array, chosen: Array) -> Tally:
    """The subsets that hold just the `chosen` ones of the upper columns, by how many lower ones they hold."""
    upper, levels = len(chosen), LIMIT - len(chosen)

    def decide(level: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, score = state
        inverse, gain = _enter(table[level, level], evidence, offset, level)
        row = table[level] * inverse * chosen[level]
        swept = (table - jnp.outer(table[:, level], row)).at[level].set(row)
        return swept, score + jnp.where(chosen[level], gain, 0)

    table, score = lax.fori_loop(0, upper, decide, (table, jnp.zeros_like(offset[0])))

    # The last axis of `lower` runs over subsets, and each level uses up its first column.
    lower, scores = table[upper:, upper:, None], score[None]
    for level in range(levels):
        inverse, gain = _enter(lower[level, 0], evidence, offset, upper + level)
        row = lower[level, 1:] * inverse
        here = (np.arange(levels + 1) == level)[:, None, None]
        without = jnp.where(here, 0, lower[:, 1:])
        within = jnp.where(here, row, lower[:, 1:] - lower[:, :1] * row)
        lower, scores = jnp.concatenate([without, within], axis=2), jnp.concatenate([scores, scores + gain])
    coef, scores = lower[:-1, 0], scores + evidence.fit(lower[-1, 0])

    members = (np.arange(2**levels) >> np.arange(levels)[:, None]) % 2 == 1
    sizes = members.sum(axis=0)
    of_size = sizes == np.arange(levels + 1)[:, None]
    best = jnp.argmax(jnp.where(of_size, scores, -jnp.inf), axis=1)
    best_members = jnp.asarray(members.T)[best]
    # A size that only padding could fill has no best, and `argmax` gives the empty subset.
    peak = jnp.where(best_members.sum(axis=1) == np.arange(levels + 1), scores[best], -jnp.inf)
    weights = of_size * _ratio(scores, peak[sizes])
    total, coef = weights.sum(axis=1), inner(weights, coef)
    # The upper coefficients are linear in the lower ones, so their sums follow from these sums.
    upper_coef = jnp.outer(total, table[:upper, -1]) - inner(coef, table[:upper, upper:-1])
    return Tally(
        peak=peak,
        best=jnp.hstack([jnp.tile(chosen, (levels + 1, 1)), best_members]),
        total=total,
        inclusion=jnp.hstack([jnp.outer(total, chosen), matmul(weights, members.T.astype(weights.dtype))]),
        coef=jnp.hstack([upper_coef, coef]) * evidence.shrinkage,
    )


def _enter(pivot: Array, evidence: Evidence, offset: Array, column: Array | int) -> tuple[Array, Array]:
    """One over a column's pivot, or 0 if those before span it, and what it adds to the log weight."""
    novel = pivot > jnp.maximum(evidence.floor, 1e5 * epsilon(pivot))
    price = evidence.price(jnp.where(novel, pivot, 0), evidence.ridge[column])
    return jnp.where(novel, 1 / pivot, 0), offset[column] - price


def _merge(old: Tally, new: Tally) -> Tally:
    leader = select(new.peak > old.peak, new, old)

    def rescaled(part: Tally) -> list[Array]:
        factor = _ratio(part.peak, leader.peak)
        return [part.total * factor, part.inclusion * factor[:, None], part.coef * factor[:, None]]

    return Tally(leader.peak, leader.best, *map(jnp.add, rescaled(old), rescaled(new)))


def _ratio(score: Array, peak: Array) -> Array:
    return jnp.where(score > -jnp.inf, jnp.exp(score - peak), 0)
