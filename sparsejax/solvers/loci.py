"""SuSiE on every block of a genome. Each is a small problem of its own."""

import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import expit, softmax

from sparsejax.core.batch import Batch
from sparsejax.core.designs.base import Design
from sparsejax.core.designs.blocks import Marginals, factor_of, members_of
from sparsejax.core.device.buckets import pad_to, round_up
from sparsejax.core.device.compiling import end_rehearsal, kernel, wait
from sparsejax.core.lanes import report, take
from sparsejax.core.problem import EXCLUDED, LARGEST_OFFSET, Problem
from sparsejax.core.result import Path, result
from sparsejax.core.solver import Wrapper
from sparsejax.engines.posterior.credible_sets import Ranking, rank_by
from sparsejax.solvers.susie import SusiePath, susie

NARROWEST = 256  # Variants. Each block is padded to a power of two that is at least this.
CLEAR = 2.0  # A log Bayes factor. Each effect fits its own prior variance, so even noise gets one above 0.
FAINT = 3.5  # A block with no larger z score has no effect that could be found.
LINKED = 0.5  # A correlation with an effect's lead.
SURE = 0.9  # An effect that is this probable is held fixed while the others are placed.
UNEVEN = 2.0  # In log-odds: z scores whose own errors are worth more than this place no effect.
PRIOR_ROWS = 50.0  # Each block learns its noise, as if it had this many more rows with a variance of 1.


class BlockFit(NamedTuple):
    path: SusiePath
    log_bayes_factor: Any  # (effects,) for each effect's being anywhere in the block, given the others.


@result
class LociPath(Path):
    """A `Path` of one point, whose `coef` is the posterior mean and whose `support` is `inclusion > 1/2`.

    Attributes:
        inclusion: (1, D), the probability that some effect is at each variant.
        change, steps: (1,), the largest over the blocks, as for `susie`.
    """

    _measure, _attributes = "change", ("steps", "inclusion")

    inclusion: Array
    change: Array
    steps: Array


@dataclasses.dataclass(frozen=True)
class Loci(Wrapper):
    """`inner` is a `Susie`. It needs concrete arrays, and leaves each effect's `Ranking` in `rankings`."""

    rankings: list[Ranking] = dataclasses.field(default_factory=list)

    def solve(self, batch: Batch, grid: Any) -> LociPath:
        end_rehearsal()
        design: Any = jax.device_get(batch.design)
        offset = batch.data.per_feature("gamma_offset", self.inner.gamma_offset, 0)
        members = members_of(design)
        weights = np.exp(offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET), dtype=float) * (offset > EXCLUDED)
        # Each block's prior number of effects, over that of the average block.
        exposures = np.array([weights[own].sum() for own in members])
        exposures /= exposures.mean() or 1
        z = np.abs(_z_scores(batch.design, batch.problems)) * (weights > 0)
        blocks = [at for at, own in enumerate(members) if z[own].max() > FAINT]
        fits = dict(self._fits(batch, design, offset, blocks, self.inner.effects))
        factors = {block: fit.log_bayes_factor + np.log(exposures[block]) for block, fit in fits.items()}
        rate = _log_rate(np.concatenate([[], *factors.values()]), len(members))
        (coef, inclusion), worst = np.zeros((2, design.shape[1]), design.dtype), np.zeros(3)
        self.rankings.clear()
        for block, (fit, _) in sorted(fits.items()):
            own = members[block]
            present, count = expit(factors[block] + rate), own.stop - own.start
            places, means = fit.effect_inclusion[:, :count], fit.effect_mean[:, :count]
            if (present > 0.5).any():
                columns = factor_of(design, own)
                columns /= np.linalg.norm(columns, axis=1, keepdims=True).clip(1e-30)
                places = _placed_again(
                    design.marginals, block, own, columns, weights[own], places, means, present
                )
                self.rankings.extend(_rankings(columns, own, (present[:, None] * places)[present > 0.5]))
            chances = present[:, None] * places
            coef[own] = np.sum(chances * means, axis=0) / design.spread[own]
            inclusion[own] = 1 - np.prod(1 - chances, axis=0)
            worst = np.maximum(worst, [fit.status, fit.change, fit.steps])
        status, change, steps = np.int32(worst[0]), worst[1].astype(coef.dtype), np.int32(worst[2])
        fields: Any = coef, 0 * coef[0], inclusion > 0.5, status, inclusion, change, steps
        return LociPath(*(jnp.asarray(field)[None, None] for field in fields))

    def _fits(
        self, batch: Batch, design: Any, offset: np.ndarray, blocks: list[int], effects: int
    ) -> Iterator[tuple[int, Any]]:
        """Blocks that use all their effects are fitted again with more, if that is allowed."""
        members, rank, crowded = members_of(design), design.gains.shape[1], []
        targets = batch.data.y.reshape(-1, rank)
        for done, block in enumerate(blocks):
            rows = design.gains[block, :, None] * factor_of(design, members[block]).T
            width = (round_up(rows.shape[1], 1, NARROWEST),)
            given = (
                pad_to(rows, width),
                targets[block],
                design.gains[block] > 0,
                pad_to(offset[members[block]], width),
            )
            found, is_full = jax.device_get(
                wait(_fit_block(*given, self.inner.tol, self.inner.max_steps, effects))
            )
            report((done + 1) / len(blocks))
            if is_full and self.inner.grows and 4 * effects <= rank:
                crowded.append(block)
            else:
                yield block, take(found, 0)
        if crowded:
            yield from self._fits(batch, design, offset, crowded, 2 * effects)


@kernel()
def _z_scores(design: Design, problems: Problem) -> Array:
    problem = take(problems, 0)
    return problem.correlate(design, problem.target) * problem.target_scale * jnp.sqrt(problem.samples)


def _log_rate(log_bayes_factors: np.ndarray, blocks: int) -> float:
    """The log of the number of effects in a block, by EM. Judged alone, many would show one by chance."""
    rate, clear = 0.0, log_bayes_factors[log_bayes_factors > CLEAR]
    for _ in range(100):
        rate = np.log((0.5 + expit(clear + rate).sum()) / blocks)
    return rate


def _placed_again(
    marginals: Marginals,
    block: int,
    members: slice,
    columns: np.ndarray,
    prior: np.ndarray,
    places: np.ndarray,
    means: np.ndarray,
    present: np.ndarray,
) -> np.ndarray:
    """The probabilities (effects, M) of each effect's place, shared out anew among its lead's correlates.

    Which of those has an effect depends on their own z scores, and on the panel only through the other
    effects. A block's leading directions miss a little of each variant, which counts beside a strong effect.
    """
    z, own_noise, places = marginals.z[members], marginals.own_noise[members], places.astype(float)
    fitted = (places * means * (present > SURE)[:, None]) @ columns * marginals.samples[block] ** 0.5
    for effect in np.flatnonzero(present > 0.5):
        lead, others = places[effect].argmax(), fitted.sum(axis=0) - fitted[effect]
        near = np.flatnonzero((np.abs(columns @ columns[lead]) > LINKED) & (prior > 0))
        left, uneven = z[near] - columns[near] @ others, own_noise[near]
        # An error of its own in a z score moves z²/2 by |z| times as much. The block's fit averages it out.
        if not len(near) or np.isinf(uneven).any() or np.abs(left).max() * np.sqrt(uneven.mean()) > UNEVEN:
            continue
        noise = 1 + others @ others / marginals.people + marginals.shared_noise[block]
        noise += np.abs(left).max() * np.sqrt(uneven.mean())
        places[effect, near] = places[effect, near].sum() * softmax(
            np.log(prior[near]) + left**2 / (2 * noise)
        )
    return places


def _rankings(columns: np.ndarray, members: slice, effects: np.ndarray) -> list[Ranking]:
    """For the probabilities (effects, M) of each position in a block, whose `columns` have unit length."""
    found = [rank_by(lambda index, others: columns[index] @ columns[others].T, effect) for effect in effects]
    return [ranking | {"members": ranking["members"] + members.start} for ranking in found]


@kernel(static=("max_steps", "effects"))
def _fit_block(
    rows: Array, y: Array, has_weight: Array, offset: Array, tol: Any, max_steps: int, effects: int
) -> tuple[BlockFit, Array]:
    """The fit on standardised variants, and whether it has used all its effects."""
    X, y, weights = jnp.pad(rows, ((0, 1), (0, 0))), jnp.append(y, 1), jnp.append(has_weight, PRIOR_ROWS)
    options: Any = {"sample_weight": weights, "fit_intercept": False, "tol": tol, "max_steps": max_steps}
    path = susie(X, y, effects, gamma_offset=offset, **options)
    # At any position, the Bayes factor is the prior density of 0 over the posterior's (Savage and Dickey).
    spread = jnp.sqrt(jnp.sum(rows**2, axis=0) / weights.sum())
    shares = jax.nn.softmax(
        offset.clip(-LARGEST_OFFSET, LARGEST_OFFSET), where=(spread > 0) & (offset > EXCLUDED)
    )
    lead = path.effect_inclusion.argmax(axis=-1)
    chance, mean, sd = (
        jnp.take_along_axis(field, lead[..., None], -1)[..., 0]
        for field in (path.effect_inclusion, path.effect_mean, path.effect_sd)
    )
    occam = sd * spread[lead] / jnp.sqrt(path.prior_variance) * shares[lead] / chance
    evidence = jnp.where(path.prior_variance > 0, jnp.log(occam) + (mean / sd) ** 2 / 2, -jnp.inf)
    uses_all = path.prior_variance.min() * weights.sum() > 4 * path.noise_variance[0]
    return BlockFit(path, evidence), uses_all
